/* One end of a shared-memory route, with a clock that only the test moves. */
#pragma once

#include "../lib/clock.h"
#include "../lib/segment.h"
#include "../lib/unit.h"
#include "route/shm/internal.h"

/* The route only passes this type on, so here it is one end. */
struct sluice_peer {
	struct sluice_env env;
	struct sluice_carrier *carrier;
	struct shm_route *route; /* for a test that keeps the route to this end */
	uint32_t sent, received; /* envelopes to this end */
	size_t landed;
	int lost, last_err;
	bool mute; /* it opens no ring back */
};

static struct sluice_settings settings;
static uint64_t incarnations;
/* Ends that open while this is set can be greeted only through their sockets. */
static bool by_socket;

/* As the engine does, it opens the way back if it can. */
static inline bool on_meet(void *owner, struct sluice_route *route)
{
	struct sluice_route *found;

	route->peer = owner;
	if (!route->peer->mute)
		route->carrier->ops->connect(route->carrier, &route->addr, &found);
	return true;
}

static inline void on_lost(struct sluice_peer *end, struct sluice_route *route, int err)
{
	end->lost++;
	end->last_err = err;
}

static inline struct shm *shm_of_end(const struct sluice_peer *end)
{
	return container_of(end->carrier, struct shm, carrier);
}

static inline void open_end_with(struct sluice_peer *end, const struct sluice_upcalls *upcalls)
{
	*end = (struct sluice_peer){ .env.settings = &settings,
				     .env.clock.read = read_still_clock };
	end->env.addr = (struct sluice_addr){ .version = SLUICE_WIRE_VERSION,
					      .incarnation = ++incarnations,
					      .pid = getpid() };
	assert_int_equal(sluice_shm_open(&end->env, &end->carrier), 0);
	assert_true(!by_socket || hide_segment(&end->env.addr));
	end->carrier->up = upcalls;
	end->carrier->owner = end;
}

static inline void close_end(struct sluice_peer *end)
{
	if (end->carrier)
		end->carrier->ops->close(end->carrier);
	end->carrier = NULL;
}

static inline void poll_after(struct sluice_peer *end, uint64_t ns, bool thorough)
{
	end->env.clock.now_ns += ns;
	end->carrier->ops->poll(end->carrier, thorough);
}

static inline void pass(struct sluice_peer *end, uint64_t ns)
{
	poll_after(end, ns, true);
}

static inline void ignore(const char *message)
{
}

#define story(test) cmocka_unit_test_setup_teardown(test, open_ends, close_ends)
