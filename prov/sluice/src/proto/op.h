/* An operation, from its post until its completion is read. */
#pragma once

#include <rdma/fi_eq.h>
#include <stdatomic.h>

#include "base/trace.h"
#include "mem/buffers.h"
#include "mem/slab.h"
#include "proto/index.h"
#include "proto/wire.h"

/* Selects the completion queue and the completion counter that an operation reports to. */
enum sluice_op_kind {
	SLUICE_OP_SEND,
	SLUICE_OP_RECV,
	SLUICE_OP_WRITE,
	SLUICE_OP_READ,
	SLUICE_OP_REMOTE_WRITE,
	SLUICE_OP_REMOTE_READ,
	SLUICE_OP_OWN, /* internal: the application has had its completion, or expects none */
	SLUICE_OP_KINDS
};

/* Changed only by sluice_op_set_state(), which lists the transitions. */
enum sluice_op_state {
	SLUICE_IDLE,
	SLUICE_POSTED,	      /* a receive that has found no message */
	SLUICE_AWAITING_PEER, /* a send or an RMA request whose next step is the peer's */
	SLUICE_MOVING,	      /* the route has its bulk or its one-sided copy */
	SLUICE_LANDING	      /* its payload is to come from the peer */
};

/* A comment that only names fields lists those that are valid only while the mark is set. */
enum sluice_op_marks {
	SLUICE_MARK_REPORT = 1 << 0,  /* success makes a completion, as failure does */
	SLUICE_MARK_INJECT = 1 << 1,  /* without REPORT, even failure makes no completion */
	SLUICE_MARK_CONFIRM = 1 << 2, /* complete only when the peer has the payload */
	SLUICE_MARK_MULTI = 1 << 3,   /* a multi-receive buffer */
	SLUICE_MARK_INVITED = 1 << 4, /* peer */
	SLUICE_MARK_REVOKING = 1 << 5,
	SLUICE_MARK_AWAITS_FIN = 1 << 6,
	SLUICE_MARK_WRITABLE = 1 << 7,	/* the exposure lets the peer write */
	SLUICE_MARK_FETCHABLE = 1 << 8, /* has a hybrid copy, which close must wait for */
	SLUICE_MARK_FAILED = 1 << 9,	/* err, olen */
	SLUICE_MARK_ACTIVE = 1 << 10,	/* peer, link */
	SLUICE_MARK_OUTGOING = 1 << 11, /* counted in peer->outgoing */
	SLUICE_MARK_NAMED = 1 << 12,	/* named */
	SLUICE_MARK_TIMED = 1 << 13,	/* due_ns */
	SLUICE_MARK_STORAGE = 1 << 14,	/* storage, storage_len */
	SLUICE_MARK_IOV = 1 << 15,	/* it owns layout.iov, or a reference to layout.shape */
	SLUICE_MARK_EXPOSED = 1 << 16,	/* exposure */
	SLUICE_MARK_CHILD = 1 << 17,	/* parent */
	SLUICE_MARK_REGIONS = 1 << 18,	/* regions */
	SLUICE_MARK_HOLDER = 1 << 19,	/* held */
	SLUICE_MARK_TRACED = 1 << 20,	/* traced */
	SLUICE_MARK_SCHEME = 1 << 21,	/* scheme */
	SLUICE_MARK_SHARED = 1 << 22,	/* a receive that waits for the sender's half */
};

#define SLUICE_OP_NUMBER_BITS 24

/* What a trace needs to know at an operation's end. */
struct sluice_op_trace {
	struct sluice_trace_mark mark;
	struct sluice_peer *peer;
	uint64_t len;
	uint32_t number, room;
	uint8_t protocol;
	bool any_source;
};

struct sluice_op {
	struct sluice_list link; /* in the posted list, the active list or a completion queue */
	struct fi_cq_tagged_entry entry;
	struct sluice_engine *engine;
	uint64_t source; /* an incarnation, 0 for any; once matched, the sender's */
	union {
		uint64_t ignore;
		uint64_t sent_tag; /* of an active send */
	};
	uint32_t marks;
	uint8_t kind, state;
	uint8_t pattern; /* its entry in matcher->patterns */
	struct sluice_layout layout;

	uint32_t id; /* slab index, plus a generation that sluice_op_rename() advances */
	uint32_t remote_id;
	struct sluice_peer *peer;
	int err;
	size_t olen;
	uint64_t wire_len;	/* bytes that this transfer moves */
	uint64_t missing, high; /* bytes yet to arrive; the highest offset reached */
	uint64_t due_ns;	/* when a receiver that was not late would have answered */
	void *storage;
	size_t storage_len;
	struct sluice_exposure exposure;
	struct sluice_scheme_state *scheme;
	struct sluice_list named; /* in peer->named */
	union {
		struct sluice_op *parent;
		struct sluice_unexpected *held;
		struct sluice_region *regions[SLUICE_RMA_IOV_LIMIT];
	};
	union {
		struct sluice_bulk bulk;
		struct sluice_copy copy;
		struct {
			struct sluice_index_node node, context_node;
			uint64_t order;
			uint32_t children;
		};
	};
	struct sluice_op_trace traced;
};

static inline bool sluice_op_may_become(const struct sluice_op *op, enum sluice_op_state to)
{
	enum sluice_op_state from = op->state;

	switch (to) {
	case SLUICE_IDLE: /* it has finished, or a receive has been matched */
		return true;
	case SLUICE_POSTED:
		return from == SLUICE_IDLE;
	case SLUICE_AWAITING_PEER: /* after MOVING, an RMA write waits for its FIN */
		return from == SLUICE_IDLE || from == SLUICE_MOVING;
	case SLUICE_MOVING: /* after MOVING, a bulk replaces a copy that failed */
		return from == SLUICE_IDLE || from == SLUICE_AWAITING_PEER || from == SLUICE_MOVING;
	case SLUICE_LANDING: /* after MOVING or LANDING, a read or a shared write has failed */
		return from == SLUICE_IDLE || from == SLUICE_MOVING || from == SLUICE_LANDING;
	}
	return false;
}

static SLUICE_INLINE void sluice_op_set_state(struct sluice_op *op, enum sluice_op_state to)
{
	assert(sluice_op_may_become(op, to));
	op->state = to;
}

/* Wakes a thread that sleeps waiting for a completion. */
struct sluice_wait_signal {
	atomic_bool armed;
	void (*raise)(struct sluice_wait_signal *wait_signal);
};

/* Finished operations, oldest first. Each is its own entry, so the queue cannot overflow. */
struct sluice_comp_queue {
	struct sluice_list ops;
	struct sluice_wait_signal wait_signal;
};

/* Several endpoints may count in it, each under its own lock. */
struct sluice_comp_counter {
	_Atomic uint64_t succeeded, failed;
	struct sluice_wait_signal wait_signal;
};

/* Memory open to RMA. `start` is the address by which peers refer to its first byte. */
struct sluice_region {
	char *base;
	uint64_t start, len, key;
	uint64_t access;   /* FI_REMOTE_READ, FI_REMOTE_WRITE */
	atomic_uint users; /* transfers under way, in any endpoint */
	struct sluice_comp_counter *writes;
};

/* An engine's pools. They outlive it, as its unread completions do. */
struct sluice_pools {
	struct sluice_slab ops, unexpected;
	struct sluice_buffers buffers;
};

void sluice_pools_init(struct sluice_pools *pools);
void sluice_pools_free(struct sluice_pools *pools);

static inline void sluice_wait_signal_raise(struct sluice_wait_signal *wait_signal)
{
	if (unlikely(wait_signal->armed))
		wait_signal->raise(wait_signal);
}

static inline struct sluice_op *sluice_comp_queue_first(struct sluice_comp_queue *comp_queue)
{
	if (sluice_list_empty(&comp_queue->ops))
		return NULL;
	sluice_assume(comp_queue->ops.next);
	return sluice_list_first(&comp_queue->ops, struct sluice_op, link);
}

/* Removes an operation from its completion queue once it has been read, and frees it. */
static inline void sluice_comp_queue_drop(struct sluice_pools *pools, struct sluice_op *op)
{
	sluice_list_remove(&op->link);
	sluice_slab_put(&pools->ops, op);
}
