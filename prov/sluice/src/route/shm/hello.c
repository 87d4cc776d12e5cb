/*
 * First contact. A writer opens the reader's segment through /proc and claims a ring there, which
 * takes no system call or wake-up on the reader's side. Where /proc does not lead to the reader, as
 * between containers, the writer takes a ring of its own segment and sends that segment to the
 * reader's socket. Either way the writer needs no answer, and what it writes outlives it.
 */
#include <errno.h>
#include <unistd.h>

#include "base/log.h"
#include "mem/buffers.h"
#include "route/shm/internal.h"

/* Segments that are mapped ahead of use: those of a full node. */
#define MOST_PREPARED 256
/* A node's ranks start together, so their process IDs seldom differ by a multiple of this. */
#define PREFERRED_RINGS 1021
/* Even a sleeping peer's heartbeat is younger than this. */
#define ALIVE_NS (2 * SLUICE_TICK_NS)

/*
 * Tests cross-memory attach. `verified` says that /proc has shown `pid` to be the peer. One test
 * stands for all such peers: should the kernel refuse one of them, its copies fall back to bulk.
 */
static void probe_attach(struct shm_route *route, pid_t pid, const struct shm_owner *owner,
			 bool verified)
{
	struct shm *shm = shm_of(route);

	route->pid = pid;
	route->cookie_at = owner->cookie_at;
	if (!(verified && shm->attach_works) && !sluice_shm_can_attach(route))
		return;
	shm->attach_works |= verified;
	sluice_shm_costs_attach(route);
}

static int send_hello(struct shm_route *route, uint32_t ring_offset, uint32_t ring_bytes)
{
	struct shm *shm = shm_of(route);
	struct shm_hello hello = { .from = shm->carrier.env->addr,
				   .to = route->route.addr.incarnation,
				   .ring_offset = ring_offset,
				   .ring_bytes = ring_bytes };
	int err = sluice_shm_introduce(shm, &route->route.addr, &hello);

	route->shared |= !err;
	return err;
}

bool sluice_shm_share_segment(struct shm_route *route)
{
	return shm_peer_has_segment(route) || !send_hello(route, 0, 0);
}

/* Called whenever a route gains a ring or the peer's segment. */
static void finish_contact(struct shm *shm, struct shm_route *route)
{
	sluice_shm_add_holder(shm, route);
	sluice_carrier_mark_busy(&shm->carrier);
	if (!route->out.ring)
		return;
	if (route->header)
		atomic_store(&route->out.home->can_ring, true);
	/* A peer that could not open our segment needs it for the doorbell. */
	if (route->in.ring && !shm_peer_has_segment(route) && !send_hello(route, 0, 0))
		sluice_shm_wake(route);
}

/* The writer's side. */

/* The small ring that we try first in any reader's segment, so that it can be mapped ahead. */
static uint32_t preferred_ring(const struct shm *shm)
{
	return SHM_LARGE_RINGS + shm->carrier.env->addr.pid % PREFERRED_RINGS;
}

/*
 * The mappings take no memory until they are touched, and spare first contact the system calls that
 * are half of its cost.
 */
void sluice_shm_prepare(struct shm *shm, const struct sluice_addr *addr)
{
	struct shm_owner owner;
	struct shm_route *route;
	int memfd;

	if (shm->prepared_count == MOST_PREPARED ||
	    sluice_peer_table_find(&shm->routes, addr->incarnation))
		return;
	shm->prepared_count++;
	memfd = sluice_shm_segment_open(shm, addr, &owner);
	if (memfd < 0)
		return;
	route = sluice_shm_route(shm, addr);
	if (route && sluice_shm_segment_map(route, memfd)) {
		route->prepared = sluice_shm_segment_map_alone(
			memfd, shm_ring_offset(preferred_ring(shm)), SHM_SMALLEST_RING);
		probe_attach(route, addr->pid, &owner, true);
	}
	close(memfd);
}

/* A mapping outlasts its owner, so one that was made earlier may be of a peer that has gone. */
static bool seems_alive(const struct shm_route *route)
{
	uint64_t now_ns = sluice_clock_refresh(&route->route.carrier->env->clock);

	return !atomic_load(&route->header->closed) &&
	       shm_heartbeat_within(atomic_load(&route->header->heartbeat), now_ns, ALIVE_NS);
}

/* Returns the number of the ring that `out` now is, or a negative number. */
static int claim_prepared_ring(struct shm_route *route)
{
	int number = sluice_shm_ring_claim_preferred(route->header, preferred_ring(shm_of(route)));
	struct shm_cursor out;

	if (number < 0)
		return number;
	out = number < SHM_LARGE_RINGS ?
		      shm_cursor_at(route->header, shm_ring_offset(number), SHM_LARGEST_RING) :
		      shm_cursor_at(route->prepared, 0, SHM_SMALLEST_RING);
	/* Backing a ring through its mapping needs Linux 5.14, and pages no larger than ours. */
	if (madvise(out.ring, shm_ring_bytes(number), MADV_POPULATE_WRITE) || !seems_alive(route)) {
		sluice_shm_ring_release(route->header, number);
		return -1;
	}
	out.own_mapping = out.ring == route->prepared;
	if (out.own_mapping)
		route->prepared = NULL;
	route->out = out;
	return number;
}

/* As claim_prepared_ring(), for any ring. */
static int open_and_claim_ring(struct shm *shm, struct shm_route *route)
{
	struct shm_owner owner;
	int memfd = sluice_shm_segment_open(shm, &route->route.addr, &owner), number;

	if (memfd < 0)
		return memfd;
	if (!route->header && sluice_shm_segment_map(route, memfd))
		probe_attach(route, route->route.addr.pid, &owner, true);
	number = route->header ? sluice_shm_ring_claim(route->header, memfd) : -ENOMEM;
	if (number >= 0 &&
	    !sluice_shm_segment_map_ring(route, &route->out, memfd, shm_ring_offset(number),
					 shm_ring_bytes(number))) {
		sluice_shm_ring_release(route->header, number);
		number = -ENOMEM;
	}
	close(memfd);
	return number;
}

static bool open_in_readers_segment(struct shm *shm, struct shm_route *route)
{
	int number = route->prepared ? claim_prepared_ring(route) : -1;

	if (number < 0)
		number = open_and_claim_ring(shm, route);
	if (number < 0)
		return false;
	route->out.ring->writer = route->route.carrier->env->addr;
	atomic_store_explicit(&route->out.ring->can_ring, true, memory_order_relaxed);
	/* Pairs with the exchange in sluice_shm_read_hellos(). */
	atomic_fetch_or(&route->header->hellos[number / 64], (uint64_t)1 << number % 64);
	sluice_shm_ring_bit(route, SHM_HELLO_BIT);
	return true;
}

static int open_in_own_segment(struct shm *shm, struct shm_route *route)
{
	int number = sluice_shm_ring_claim(shm->header, shm->memfd), err;

	if (number < 0)
		return number;
	err = send_hello(route, shm_ring_offset(number), shm_ring_bytes(number));
	if (err) {
		sluice_shm_ring_release(shm->header, number);
		return err;
	}
	route->out = shm_cursor_at(shm->header, shm_ring_offset(number), shm_ring_bytes(number));
	route->out.held = number;
	/* Wake the peer: its polls seldom check the socket, since each check is a system call. */
	sluice_shm_wake(route);
	sluice_shm_expect_hellos(shm);
	return 0;
}

int sluice_shm_open_ring(struct shm *shm, struct shm_route *route)
{
	bool freeing = sluice_shm_review_holders(shm);
	int err = open_in_readers_segment(shm, route) ? 0 : open_in_own_segment(shm, route);
	size_t ring_bytes;

	route->checked_ns = shm->carrier.env->clock.now_ns;
	if (err)
		return err == -EMLINK && freeing ? -EAGAIN : err;
	ring_bytes = sizeof(struct shm_ring) + (size_t)route->out.lines * SHM_LINE;
	route->route.max_envelope = sluice_min(ring_bytes / 4, SHM_MAX_ENVELOPE);
	finish_contact(shm, route);
	return 0;
}

/* The reader's side. */

static bool is_peer(const struct shm *shm, const struct sluice_addr *addr)
{
	return addr->version == SLUICE_WIRE_VERSION && addr->incarnation &&
	       addr->incarnation != shm->carrier.env->addr.incarnation;
}

/* False without memory. */
static bool read_hello(struct shm *shm, uint32_t number)
{
	struct shm_cursor in =
		shm_cursor_at(shm->header, shm_ring_offset(number), shm_ring_bytes(number));
	struct sluice_addr writer = in.ring->writer;
	struct shm_route *route;

	if (!is_peer(shm, &writer)) {
		shm->carrier.env->counters.strays++;
		return true;
	}
	route = sluice_shm_route(shm, &writer);
	if (!route)
		return false;
	if (route->in.ring || route->in.held != SHM_NO_RING)
		return true;
	if (!route->ended) {
		route->in = in;
		sluice_shm_start_reading(shm, route);
	}
	route->in.held = number;
	finish_contact(shm, route);
	return true;
}

void sluice_shm_read_hellos(struct shm *shm)
{
	for (uint32_t word = 0; word < SHM_MAX_PEERS / 64; word++) {
		_Atomic uint64_t *hellos = &shm->header->hellos[word];

		if (!atomic_load(hellos))
			continue;
		for (uint64_t bits = atomic_exchange(hellos, 0); bits; bits &= bits - 1) {
			if (read_hello(shm, 64 * word + __builtin_ctzll(bits)))
				continue;
			sluice_log_waiting_for_memory();
			atomic_fetch_or(hellos, bits);
			shm_doorbell_set(shm->header, SHM_HELLO_BIT);
			return;
		}
	}
}

static bool ring_is_sound(const struct shm_hello *hello)
{
	return hello->ring_bytes >= SHM_SMALLEST_RING && hello->ring_bytes <= SHM_LARGEST_RING &&
	       hello->ring_offset >= SHM_RINGS_OFFSET && !(hello->ring_offset % SHM_PAGE) &&
	       !(hello->ring_bytes % SHM_LINE) &&
	       hello->ring_offset <= SHM_SEGMENT_BYTES - hello->ring_bytes;
}

static bool map_writer(struct shm_route *route, const struct shm_hello *hello, int memfd, pid_t pid,
		       const struct shm_owner *owner)
{
	if (!route->header) {
		if (!sluice_shm_segment_map(route, memfd))
			return false;
		probe_attach(route, pid, owner, false);
	}
	if (!hello->ring_bytes || route->in.ring)
		return true;
	if (!sluice_shm_segment_map_ring(route, &route->in, memfd, hello->ring_offset,
					 hello->ring_bytes))
		return false;
	sluice_shm_start_reading(shm_of(route), route);
	sluice_shm_expect_hellos(shm_of(route));
	return true;
}

void sluice_shm_on_hello(struct shm *shm, const struct shm_hello *hello, int memfd, pid_t pid)
{
	char text[SLUICE_ADDR_TEXT];
	struct shm_owner owner;
	struct shm_route *route;

	if (!is_peer(shm, &hello->from) || hello->to != shm->carrier.env->addr.incarnation ||
	    (hello->ring_bytes && !ring_is_sound(hello)) ||
	    !sluice_shm_segment_check(memfd, &owner)) {
		shm->carrier.env->counters.strays++;
		return;
	}
	route = sluice_shm_route(shm, &hello->from);
	if (route && route->ended)
		return;
	if (route && map_writer(route, hello, memfd, pid, &owner)) {
		finish_contact(shm, route);
		return;
	}
	sluice_log_once("cannot map the shared memory of %s, so its messages are lost; raise "
			"ulimit -v or vm.max_map_count, or leave shm out of FI_SLUICE_LINKS",
			sluice_addr_describe(&hello->from, text));
	if (route)
		sluice_shm_abandon(&route->route, -ENOMEM);
}
