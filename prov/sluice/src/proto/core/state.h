/*
 * The state that the parts of proto/ share: an engine, its peers, and the requests that it takes.
 */
#pragma once

#include <rdma/fi_errno.h>

#include "base/peer_table.h"
#include "base/profile.h"
#include "proto/match/match.h"

/* Above the inject limit, MPICH and Intel MPI make each blocking send wait for its delivery. */
#define SLUICE_INJECT_LIMIT 16384
/* Self, shared memory, UDP, and a flow and a lane for each rail. */
#define SLUICE_MAX_CARRIERS (3 + 2 * SLUICE_MAX_RAILS)

/* The smaller of the last two samples: it follows a change quickly and ignores one outlier. */
struct sluice_estimate {
	uint32_t ns, last_ns;
};

/* What a peer has only after a long transfer or RMA: its bulk paths, and the work on them. */
struct sluice_paths {
	struct sluice_peer *peer;
	struct sluice_path *first;
	const struct sluice_carrier *asked_for; /* the route's carrier when lanes were last asked */
	struct sluice_list bulks;		/* with bytes that no chunk has taken yet */
	struct sluice_list chunks, reads;	/* ours, and the peer's that we are reading */
	struct sluice_list turn;		/* in the pipeline's senders while it has bulks */
	uint32_t read_count;
	struct sluice_list stripes; /* copies that are divided among rails: see stripe.c */

	/* Our RMA and atomics that are under way, and those whose payloads are not in envelopes. */
	uint32_t accesses, unordered;
	struct sluice_table imports; /* the peer's regions, by key: see rma/import.c */
	struct sluice_list deferred,
		deferring; /* see defer.c; the second is in engine->deferring */
	uint32_t deferred_count;
};

struct sluice_pipeline {
	struct sluice_list senders; /* of struct sluice_paths */
	struct sluice_list chunks;  /* in bounce buffers */
	uint32_t sender_count, last_id;
	uint64_t spill_ns; /* when to use the routes instead, if no bounce buffer comes back */
	bool clogged;	   /* that time has come, and still none has */
};

struct sluice_peer {
	struct sluice_route *route; /* we send on this route, and receive on all */
	struct sluice_paths *paths; /* NULL until the first long transfer */
	struct sluice_engine *engine;
	uint64_t incarnation;
	uint32_t messages_sent, messages_seen;
	union {
		struct {
			int16_t err;	/* nonzero once the peer has closed or died */
			bool deferring; /* new operations must queue behind a deferred one */
		};
		uint32_t slow_path;
	};
	uint32_t budget;     /* bytes that we may send ahead of the peer's receives */
	uint32_t share : 24; /* bytes that the peer may send ahead of our receives */
	uint8_t unfetched;   /* completed hybrid sends; may wrap, as only the chooser looks */
	uint32_t owed : 24;  /* the part of `share` that we have yet to refund */
	bool asked_for_budget : 1, denied_budget : 1, reviewed : 1, asked_to_fetch : 1;
	bool awaited : 1; /* a long receive has been posted for it since our last long send to it */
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
	bool ordered;		/* a peer sees our reads, writes and atomics in their order */

	uint32_t timed;	       /* operations that wait to learn how late their receiver is */
	uint32_t just_posted;  /* kinds of long operation posted since the last progress, as bits */
	uint32_t holding;      /* operations that are deferred, plus one for `unflushed` */
	uint32_t long_receive; /* from this length on, a receive is worth an invite */
	uint32_t fan_out;      /* long sends in a row, each to another peer, that overlap */
	uint32_t fresh_copies; /* see sluice_learn_copy_pays() */
	const struct sluice_peer *last_long_peer;
	uint64_t posted_ns, tick_ns;
	uint64_t polled_recvs; /* counters.recvs after the last poll that read the clock */
	uint64_t receiving_until_ns;
	struct sluice_estimate away[2]; /* from a long send's or receive's post to the next poll */
	size_t held_bytes, copied_bytes, raised_bytes, read_ahead_bytes, held_count;
	struct sluice_overdraft overdraft;
	struct sluice_pipeline pipeline;
	bool closing;
	bool fetch_due;		      /* there may be copies that no peer has been asked to fetch */
	bool deferred_refused;	      /* a deferred operation found its route full */
	struct sluice_list deferring; /* of struct sluice_paths */
	struct sluice_peer *unflushed; /* its last access had FI_MORE, and may not have left */
	struct sluice_table exports;   /* by region key: see rma/export.c */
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

#define SLUICE_CONFIRM_FLAGS (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE)

/*
 * Handles an envelope whose type and minimum length have been checked. Returns false, having done
 * nothing, if out of memory.
 */
typedef bool sluice_handler(struct sluice_peer *peer, const void *envelope, size_t len);

static inline struct sluice_counters *sluice_counters_of(struct sluice_engine *engine)
{
	return &engine->env->counters;
}

/* Whether the application has just had a receive matched, so that it is likely to post another. */
static inline bool sluice_engine_is_receiving(const struct sluice_engine *engine)
{
	return engine->polled_recvs != engine->env->counters.recvs ||
	       engine->env->clock.now_ns < engine->receiving_until_ns;
}

static inline void sluice_engine_set_receiving(struct sluice_engine *engine, uint64_t until_ns)
{
	engine->polled_recvs = engine->env->counters.recvs;
	engine->receiving_until_ns = until_ns;
}

/* Polls the carriers that are not idle. Returns whether anything happened. */
static SLUICE_INLINE bool sluice_engine_poll_once(struct sluice_engine *engine)
{
	bool worked = false;

	for (struct sluice_carrier *carrier = engine->busy; carrier; carrier = carrier->next_busy)
		worked |= carrier->ops->poll(carrier, false);
	return worked;
}
