/*
 * The engine is one endpoint's protocols, and this header is all that ofi/ and the simulator use of
 * them. It runs under the endpoint's lock and makes no system calls. Flags are libfabric's; errors
 * are negative FI_E* codes.
 */
#pragma once

#include "proto/core/observe.h"
#include "proto/msg/msg.h"
#include "proto/rma/rma.h"

/* Opens the engine with a route to itself, so env->addr.incarnation must already be set. */
int sluice_engine_open(struct sluice_engine *engine, struct sluice_env *env,
		       struct sluice_pools *pools);
/* Takes ownership of the carrier and its lane. A peer gets the first carrier that reaches it. */
void sluice_engine_add_carrier(struct sluice_engine *engine, struct sluice_carrier *carrier);

/*
 * Reads the clock, runs timers, and polls idle carriers too when they are due, or if `thorough`.
 * While the application polls, the owner calls this every few microseconds. Like the other
 * polls, it returns whether anything happened.
 */
bool sluice_engine_progress_by_clock(struct sluice_engine *engine, bool thorough);

/*
 * The application's polls in between. They read the clock only if the chooser is timing something,
 * or an operation is deferred.
 */
static SLUICE_INLINE bool sluice_engine_progress(struct sluice_engine *engine)
{
	if (unlikely(engine->timed | engine->just_posted | engine->holding))
		return sluice_engine_progress_by_clock(engine, false);
	return sluice_engine_poll_once(engine);
}

/* A thorough poll that does not count as the application returning from its computation. */
bool sluice_engine_serve(struct sluice_engine *engine);
/* As arm() and grace() in route.h, for all the carriers. */
uint64_t sluice_engine_arm(struct sluice_engine *engine, enum sluice_events events);
uint64_t sluice_engine_grace(struct sluice_engine *engine);

/*
 * The events that the progress thread must wake for. It wakes for all of them only during a
 * transfer, since each wake-up costs both the sender and the local program time.
 */
static inline enum sluice_events sluice_engine_events_needed(struct sluice_engine *engine)
{
	return sluice_engine_grace(engine) <= SLUICE_GRACE_TRANSFER_NS ? SLUICE_ALL_EVENTS :
									 SLUICE_WAKE_UPS;
}

/*
 * Begins closing. Call sluice_engine_serve() until this is true, or a completed send may be lost.
 */
bool sluice_engine_drained(struct sluice_engine *engine);
/* Drops every unfinished operation without a completion. */
void sluice_engine_close(struct sluice_engine *engine);

/* Finds the peer, or creates it and chooses its route. -FI_EAGAIN asks for progress and a retry. */
int sluice_peer_get(struct sluice_engine *engine, const struct sluice_addr *addr,
		    struct sluice_peer **found);

/* peers.c */

extern const struct sluice_upcalls sluice_engine_upcalls;

/* Has the routes check on the peers that operations are waiting for. */
void sluice_peers_check(struct sluice_engine *engine);
