/*
 * The engine is one endpoint's protocols: all that ofi/ and the simulator call. It runs under the
 * endpoint's lock and makes no system calls. Flags are libfabric's; errors are negative FI_E*
 * codes.
 */
#pragma once

#include <rdma/fi_rma.h>

#include "base/peer_table.h"
#include "base/profile.h"
#include "mem/reduce.h"
#include "proto/match.h"

/* Above the inject limit, MPICH and Intel MPI make each blocking send wait for its delivery. */
#define SLUICE_INJECT_LIMIT 16384
#define SLUICE_MAX_CARRIERS 4

/* The smaller of the last two samples: it follows a change quickly and ignores one outlier. */
struct sluice_estimate {
	uint32_t ns, last_ns;
};

struct sluice_peer {
	struct sluice_route *route; /* we send on this route, and receive on all */
	struct sluice_engine *engine;
	uint64_t incarnation;
	uint32_t messages_sent, messages_seen;
	uint16_t message_limit; /* a payload up to this goes in its envelope, without the chooser */
	int16_t err;		/* nonzero once the peer has closed or died */
	uint32_t budget;	/* bytes that we may send ahead of the peer's receives */
	uint32_t share : 24;	/* bytes that the peer may send ahead of our receives */
	uint8_t unfetched;	/* completed hybrid sends; may wrap, as only the chooser looks */
	uint32_t owed : 24;	/* the part of `share` that we have yet to refund */
	bool asked_for_budget : 1, denied_budget : 1, reviewed : 1, asked_to_fetch : 1;
	bool flooding : 1; /* the peer's last STARVED RTS had FLOOD, so it gets no refunds */
	uint32_t outgoing : SLUICE_OP_NUMBER_BITS; /* our sends and RMA that a fence waits for */
	uint8_t wasted_invites;
	uint32_t away_ns; /* how long the peer says that it computes after posting a receive */
	struct sluice_estimate late;
	struct sluice_invites *invites; /* RTRs from the peer; NULL until its first */
	struct sluice_list named;	/* operations that await a bulk named by the peer's id */
};

/* The sources that probes have missed since the last successful probe, for status snapshots. */
struct sluice_probes {
	unsigned int count;
	struct sluice_missed_probe {
		uint64_t source, tag, missed_ns;
	} missed[8];
};

/* Lets injects exceed the limit on sender-side copies: see budget.c. */
struct sluice_overdraft {
	size_t allowed_bytes;
	size_t stalled_bytes; /* copied_bytes, which has not changed since stalled_ns */
	uint64_t stalled_ns;
};

struct sluice_sink {
	struct sluice_comp_queue *comp_queue;
	struct sluice_comp_counter *comp_counter;
};

struct sluice_engine {
	struct sluice_env *env;
	struct sluice_pools *pools;
	struct sluice_carrier *carriers[SLUICE_MAX_CARRIERS], *busy;
	int carrier_count;

	/* The owner sets these; each may stay NULL or 0. */
	struct sluice_sink sinks[SLUICE_OP_KINDS];
	struct sluice_trace *trace;
	const struct sluice_profile *profile;
	const struct sluice_table *regions; /* by key */
	size_t min_multi_recv;
	uint64_t remote_access; /* FI_REMOTE_READ, FI_REMOTE_WRITE */

	uint32_t timed;	       /* operations that wait to learn how late their receiver is */
	uint32_t just_posted;  /* kinds of long operation posted since the last progress, as bits */
	uint32_t long_receive; /* from this length on, a receive is worth an invite */
	uint64_t posted_ns, polled_ns, tick_ns;
	struct sluice_estimate away[2]; /* from a long send's or receive's post to the next poll */
	size_t held_bytes, copied_bytes, raised_bytes, held_count;
	struct sluice_overdraft overdraft;
	bool closing;
	struct sluice_list active, claimed;
	struct sluice_index claimed_by_context;
	struct sluice_table neighbours;	  /* the set of processes that env->host_peers counts */
	struct sluice_table descriptions; /* of shapes, by peer */
	struct sluice_peer_table peers;
	struct sluice_autotuners *autotuners; /* NULL until a layout is first tuned */
	struct sluice_matcher matchers[2];    /* untagged, tagged */
	struct sluice_probes probes;
};

/*
 * Flags: FI_MSG or FI_TAGGED, FI_COMPLETION, and for a send FI_INJECT, FI_REMOTE_CQ_DATA, FI_FENCE
 * and a completion level; for a receive FI_MULTI_RECV, FI_PEEK, FI_CLAIM and FI_DISCARD.
 */
struct sluice_request {
	struct sluice_layout layout;
	uint64_t flags;
	uint64_t tag; /* 0 if untagged */
	union {
		uint64_t data;
		uint64_t ignore; /* of a receive */
	};
	void *context;
};

struct sluice_rma_request {
	struct sluice_request local;	/* of an atomic operation, the operands */
	const struct fi_rma_iov *spans; /* in bytes, which add up to the transfer's */
	size_t span_count;
	struct sluice_shape *shape; /* NULL, or the bytes to access within the only span */
	/* The rest is for atomic operations. */
	enum sluice_reduce_form form;
	unsigned int datatype, op;
	struct sluice_layout compare, result;
};

/* Opens the engine with a route to itself, so env->addr.incarnation must already be set. */
int sluice_engine_open(struct sluice_engine *engine, struct sluice_env *env,
		       struct sluice_pools *pools);
/* Takes ownership. A peer gets the first carrier added that reaches it. */
void sluice_engine_add_carrier(struct sluice_engine *engine, struct sluice_carrier *carrier);

/* Polls the carriers that are not idle. Returns whether anything happened, as do the next three. */
static SLUICE_INLINE bool sluice_engine_poll_once(struct sluice_engine *engine)
{
	bool worked = false;

	for (struct sluice_carrier *carrier = engine->busy; carrier; carrier = carrier->next_busy)
		worked |= carrier->ops->poll(carrier, false);
	return worked;
}

/*
 * Reads the clock, runs timers, and polls idle carriers too when they are due, or if `thorough`.
 * While the application polls, the owner calls this every few microseconds.
 */
bool sluice_engine_progress_by_clock(struct sluice_engine *engine, bool thorough);

/*
 * The application's polls in between. They read the clock only if the chooser is timing something.
 */
static SLUICE_INLINE bool sluice_engine_progress(struct sluice_engine *engine)
{
	if (unlikely(engine->timed | engine->just_posted))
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

/*
 * For all of these, -FI_EAGAIN asks for progress and a retry; any error means nothing began. After
 * a send that leaves its route `overdue`, the caller clears that and makes progress: a program that
 * only sends would otherwise never learn that the window has opened.
 */
int sluice_send(struct sluice_peer *peer, struct sluice_request *request);
/* `source` is an incarnation, or 0 for any. */
int sluice_recv(struct sluice_engine *engine, uint64_t source, struct sluice_request *request);
int sluice_rma_write(struct sluice_peer *peer, struct sluice_rma_request *request);
int sluice_rma_read(struct sluice_peer *peer, struct sluice_rma_request *request);
int sluice_rma_atomic(struct sluice_peer *peer, struct sluice_rma_request *request);

/*
 * Returns whether a posted receive had that context. The receive may still match before the cancel
 * takes effect.
 */
bool sluice_cancel(struct sluice_engine *engine, void *context);
