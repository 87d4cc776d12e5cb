/*
 * The rings in an endpoint's own segment: one for each peer, until that peer has gone. A peer that
 * we merely gave up on may resume and touch its ring, so a ring is reused only once the peer's
 * sockets have vanished.
 */
#include <errno.h>
#include <fcntl.h>

#include "route/shm/internal.h"

/* The first peers are likely the busiest, and 191 rings stay within 1.1 MiB. */
#define LARGE_RINGS 8
#define MIDDLE_RINGS 24
#define MIDDLE_RING (SHM_LARGEST_RING / 4)
/* With more rings held than most hosts have ranks, some may be of peers that died unnoticed. */
#define SUSPECT_FROM 256
/* Ring holders checked for each new ring: more than one, so that reclaiming outpaces allocation. */
#define REVIEWS_PER_RING 2

static uint32_t ring_offset(uint32_t number)
{
	uint32_t large = sluice_min(number, LARGE_RINGS);
	uint32_t middle = sluice_min(number - large, MIDDLE_RINGS);

	return SHM_RINGS_OFFSET + large * SHM_LARGEST_RING + middle * MIDDLE_RING +
	       (number - large - middle) * SHM_SMALLEST_RING;
}

static uint32_t ring_bytes(uint32_t number)
{
	return ring_offset(number + 1) - ring_offset(number);
}

void sluice_shm_reclaim_ring(struct shm *shm, struct shm_route *route)
{
	uint32_t number = route->ring_number;

	if (!route->out.ring || !sluice_shm_peer_exited(route))
		return;
	sluice_shm_pages_collect(route, route->out.position);
	memset(route->out.ring, 0, ring_bytes(number));
	route->out.ring = NULL;
	sluice_list_detach(&route->holder);
	shm->used_rings[number / 64] &= ~((uint64_t)1 << number % 64);
	shm->ring_count--;
}

/* Checks whether the next ring holder has gone. Returns whether a later poll will free its ring. */
static bool review_holder(struct shm *shm)
{
	struct shm_route *route = sluice_list_first(&shm->holders, struct shm_route, holder);

	sluice_list_remove(&route->holder);
	sluice_list_append(&shm->holders, &route->holder);
	if (route->ended)
		sluice_shm_reclaim_ring(shm, route);
	if (route->err || shm->ring_count < SUSPECT_FROM || !sluice_shm_peer_exited(route))
		return false;
	sluice_shm_abandon(&route->route, -ECONNREFUSED);
	return true;
}

/*
 * Picks the lowest free ring, since low numbers are the largest rings. At least one must be free.
 */
static uint32_t first_free_ring(const struct shm *shm)
{
	uint32_t word = 0;

	while (!~shm->used_rings[word])
		word++;
	return 64 * word + __builtin_ctzll(~shm->used_rings[word]);
}

static int introduce_ring(struct shm *shm, struct shm_route *route, uint32_t number)
{
	struct sluice_env *env = shm->carrier.env;
	struct shm_hello hello = { .from = env->addr,
				   .to = route->route.addr.incarnation,
				   .cookie_at = (uintptr_t)&env->addr.incarnation,
				   .ring_offset = ring_offset(number),
				   .ring_bytes = ring_bytes(number) };

	if (fallocate(shm->memfd, 0, hello.ring_offset, hello.ring_bytes))
		return errno == EINTR ? -EAGAIN : -errno;
	return sluice_shm_introduce(shm, &route->route.addr, &hello);
}

int sluice_shm_open_ring(struct shm *shm, struct shm_route *route)
{
	bool freeing = false;
	uint32_t number;
	int err;

	for (int i = 0; i < REVIEWS_PER_RING && shm->ring_count; i++)
		freeing |= review_holder(shm);
	if (shm->ring_count == SHM_MAX_PEERS)
		return freeing ? -EAGAIN : -EMLINK;
	number = first_free_ring(shm);
	err = introduce_ring(shm, route, number);
	if (err)
		return err;
	shm->used_rings[number / 64] |= (uint64_t)1 << number % 64;
	shm->ring_count++;
	sluice_list_append(&shm->holders, &route->holder);
	route->ring_number = number;
	route->out.ring = (struct shm_ring *)((char *)shm->header + ring_offset(number));
	route->out.lines = shm_ring_lines(ring_bytes(number));
	route->route.max_envelope = sluice_min(ring_bytes(number) / 4, SHM_MAX_ENVELOPE);
	if (route->header)
		sluice_shm_offer_doorbell(route);
	/* Wake the peer: its polls seldom check for hellos, since each check is a system call. */
	sluice_shm_wake(route);
	return 0;
}
