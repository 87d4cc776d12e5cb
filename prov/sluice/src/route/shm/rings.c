/*
 * Allocating the rings of a segment. A peer that we merely gave up on may resume and touch its
 * ring, so a ring is reused only once the peer's sockets have vanished.
 */
#include <errno.h>
#include <fcntl.h>

#include "route/shm/internal.h"

/* With more holders than most hosts have ranks, some may be peers that died unnoticed. */
#define SUSPECT_FROM 256
/* Holders checked for each new ring: more than one, so that reclaiming outpaces allocation. */
#define REVIEWS_PER_RING 2

/*
 * Takes the lowest free number below `end`, since those are the largest rings. The first access is
 * a write: a read fault would also map the fifteen pages after the header.
 */
static int claim_number(struct shm_header *header, int end)
{
	for (int word = 0; 64 * word < end; word++) {
		uint64_t bits = 0;

		while (~bits && 64 * word + __builtin_ctzll(~bits) < end) {
			if (atomic_compare_exchange_weak(&header->claimed[word], &bits,
							 bits | (bits + 1)))
				return 64 * word + __builtin_ctzll(~bits);
		}
	}
	return -EMLINK;
}

int sluice_shm_ring_claim_preferred(struct shm_header *header, uint32_t preferred)
{
	uint64_t bit = (uint64_t)1 << preferred % 64;
	int large = claim_number(header, SHM_LARGE_RINGS);

	if (large >= 0)
		return large;
	return atomic_fetch_or(&header->claimed[preferred / 64], bit) & bit ? -1 : (int)preferred;
}

void sluice_shm_ring_release(struct shm_header *header, uint32_t number)
{
	atomic_fetch_and(&header->claimed[number / 64], ~((uint64_t)1 << number % 64));
}

/* Touching a page that the kernel then cannot supply would be a SIGBUS. */
int sluice_shm_ring_claim(struct shm_header *header, int memfd)
{
	int number = claim_number(header, SHM_MAX_PEERS);

	if (number < 0 || !fallocate(memfd, 0, shm_ring_offset(number), shm_ring_bytes(number)))
		return number;
	sluice_shm_ring_release(header, number);
	return errno == EINTR ? -EAGAIN : -errno;
}

void sluice_shm_add_holder(struct shm *shm, struct shm_route *route)
{
	if (!sluice_list_empty(&route->holder))
		return;
	sluice_list_append(&shm->holders, &route->holder);
	shm->holder_count++;
}

static void free_ring(struct shm *shm, struct shm_cursor *cursor)
{
	if (cursor->held == SHM_NO_RING)
		return;
	memset((char *)shm->header + shm_ring_offset(cursor->held), 0,
	       shm_ring_bytes(cursor->held));
	sluice_shm_ring_release(shm->header, cursor->held);
	cursor->held = SHM_NO_RING;
}

void sluice_shm_reclaim(struct shm *shm, struct shm_route *route)
{
	if (sluice_list_empty(&route->holder) || !sluice_shm_peer_exited(route))
		return;
	sluice_shm_pages_collect(route, route->out.position);
	sluice_shm_spare_free(route);
	free_ring(shm, &route->in);
	free_ring(shm, &route->out);
	sluice_list_detach(&route->holder);
	shm->holder_count--;
}

static bool review_next_holder(struct shm *shm)
{
	struct shm_route *route = sluice_list_first(&shm->holders, struct shm_route, holder);

	sluice_list_remove(&route->holder);
	sluice_list_append(&shm->holders, &route->holder);
	if (route->ended)
		sluice_shm_reclaim(shm, route);
	if (route->err || shm->holder_count < SUSPECT_FROM || !sluice_shm_peer_exited(route))
		return false;
	sluice_shm_abandon(&route->route, -ECONNREFUSED);
	return true;
}

bool sluice_shm_review_holders(struct shm *shm)
{
	bool freeing = false;

	for (int i = 0; i < REVIEWS_PER_RING && shm->holder_count; i++)
		freeing |= review_next_holder(shm);
	return freeing;
}
