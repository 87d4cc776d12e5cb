/*
 * Waking a peer that we wait for: one that does not read what we have written, or does not write
 * what it has said is queued. A peer that polls does so in time, and is never disturbed.
 */
#include "route/shm/internal.h"

/* A few times what a wake-up costs the peer. */
#define WAKE_AFTER_NS (30 * SLUICE_US)
/* A peer may be stopped in mid-copy, so its `copying` flag defers a wake-up for only about 1 ms. */
#define MOST_COPY_WAITS 32

void sluice_shm_wake(struct shm_route *route)
{
	struct shm_header *header = route->header;
	unsigned char armed;

	if (!header) {
		sluice_shm_send_wake(route);
		return;
	}
	/* Pairs with shm_arm(), which polls after it sets the flag. */
	armed = atomic_exchange(&header->armed, SHM_WOKEN);
	if (armed != SHM_WOKEN && !sluice_shm_send_wake(route))
		atomic_store(&header->armed, armed);
}

/* Changes whenever the peer reads or writes. */
static uint32_t moves_of(const struct shm_route *route)
{
	return route->consumed + route->in.position;
}

static void start_timer(struct shm *shm, struct shm_route *route, uint64_t now_ns)
{
	route->moves = moves_of(route);
	route->wake_ns = now_ns + WAKE_AFTER_NS;
	sluice_list_append(&shm->waiting, &route->waiting);
	shm->due_ns = sluice_min(shm->due_ns, route->wake_ns);
}

void sluice_shm_wait_for_peer(struct shm_route *route)
{
	struct sluice_env *env = route->route.carrier->env;

	if (!sluice_list_empty(&route->waiting) || route->err)
		return;
	route->copy_waits = 0;
	start_timer(shm_of(route), route, sluice_clock_refresh(&env->clock));
	sluice_env_poll_within(env, SLUICE_GRACE_TRANSFER_NS);
}

void sluice_shm_await(struct sluice_route *base)
{
	struct shm_route *route = shm_route_of(base);

	route->awaited = route->out.position;
	sluice_shm_wait_for_peer(route);
}

static bool is_peers_move(struct shm_route *route)
{
	if (route->out.ring) {
		sluice_shm_look_at_reader(route);
		if (route->awaited - route->consumed - 1 < route->out.position - route->consumed)
			return true;
	}
	return route->in.ring && atomic_load(&route->in.ring->writer_blocked);
}

static bool is_at_work(struct shm_route *route)
{
	if (route->moves != moves_of(route)) {
		route->copy_waits = 0;
		return true;
	}
	return route->header && atomic_load(&route->header->copying) &&
	       route->copy_waits++ < MOST_COPY_WAITS;
}

uint64_t sluice_shm_wake_due(struct shm *shm)
{
	uint64_t now_ns = shm->carrier.env->clock.now_ns;

	while (!sluice_list_empty(&shm->waiting)) {
		struct shm_route *route =
			sluice_list_first(&shm->waiting, struct shm_route, waiting);

		if (route->wake_ns > now_ns)
			return route->wake_ns;
		sluice_list_detach(&route->waiting);
		if (route->err || !is_peers_move(route))
			continue;
		if (is_at_work(route))
			start_timer(shm, route, now_ns);
		else
			sluice_shm_wake(route);
	}
	return SLUICE_NEVER;
}
