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

/*
 * Where an operation stands in its protocol. Every one starts as SLUICE_OP_NEW and then takes the
 * states of one of these three enums, which share no value. Each enum has one function that changes
 * it, below, and that lists the transitions.
 */
#define SLUICE_OP_NEW 0

enum sluice_send_state {
	SLUICE_SEND_AWAITING_ANSWER = 1, /* its RTS has left, and a CTS or a FIN must come */
	SLUICE_SEND_SENDING,
};

enum sluice_recv_state {
	SLUICE_RECV_POSTED = SLUICE_SEND_SENDING + 1,
	SLUICE_RECV_INVITED,  /* posted, and `peer` has had its RTR */
	SLUICE_RECV_REVOKING, /* invited and cancelled, but the peer may still be writing to it */
	SLUICE_RECV_UNPOSTED, /* it has its message, or has been withdrawn */
};

enum sluice_rma_state {
	SLUICE_RMA_REQUESTED = SLUICE_RECV_UNPOSTED + 1,
	SLUICE_RMA_ANSWERED, /* its FIN has come, though the route may still have its bulk */
	SLUICE_RMA_SERVING,  /* at the target */
};

/* What is happening to the payload, whichever kind of operation has it. */
enum sluice_transfer_state {
	SLUICE_TRANSFER_IDLE,
	SLUICE_TRANSFER_PRIMED,	 /* the pipeline has sent its first chunk, ahead of the CTS */
	SLUICE_TRANSFER_MOVING,	 /* the route, the pipeline or a path has its bulk or its copy */
	SLUICE_TRANSFER_LANDING, /* the peer is to send or write it */
	SLUICE_TRANSFER_SHARING, /* we have read one half, and the peer is writing the other */
};

/* An operation with any mark but REPORT needs more than a place in the queue when it finishes. */
enum sluice_op_marks {
	SLUICE_MARK_REPORT = 1 << 0,	 /* success makes a completion, as failure does */
	SLUICE_MARK_INJECT = 1 << 1,	 /* without REPORT, even failure makes no completion */
	SLUICE_MARK_CONFIRM = 1 << 2,	 /* complete only when the peer has the payload */
	SLUICE_MARK_MULTI = 1 << 3,	 /* a multi-receive buffer */
	SLUICE_MARK_CHILD = 1 << 4,	 /* a part of one, which is `parent` */
	SLUICE_MARK_FAILED = 1 << 5,	 /* `err` and `olen` are set */
	SLUICE_MARK_ACTIVE = 1 << 6,	 /* in engine->active, with `peer` set */
	SLUICE_MARK_OUTGOING = 1 << 7,	 /* counted in peer->outgoing */
	SLUICE_MARK_FETCHABLE = 1 << 8,	 /* has a hybrid copy, which close must wait for */
	SLUICE_MARK_IOV = 1 << 9,	 /* it owns layout.iov, or a reference to layout.shape */
	SLUICE_MARK_TRACED = 1 << 10,	 /* `traced` is set */
	SLUICE_MARK_ACCESS = 1 << 11,	 /* counted in its peer's `accesses` */
	SLUICE_MARK_UNORDERED = 1 << 12, /* and in `unordered` */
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
	uint64_t ignore;
	uint32_t marks;
	uint8_t kind, state;
	uint8_t transfer; /* of enum sluice_transfer_state */
	uint8_t pattern;  /* its entry in matcher->patterns */
	struct sluice_layout layout;

	uint32_t id; /* slab index, plus a generation that sluice_op_rename() advances */
	uint32_t remote_id;
	struct sluice_peer *peer;
	int err;
	size_t olen;
	uint64_t wire_len;	/* bytes that this transfer moves */
	uint64_t missing, high; /* bytes yet to arrive; the highest offset reached */
	uint64_t sent_tag;
	uint64_t posted_ns; /* of a long send or receive */
	struct sluice_op *parent;

	/* What an active operation holds. Each is 0 or NULL when it does not, and in the pool. */
	uint64_t due_ns; /* when a receiver that was not late would have answered */
	void *storage;
	size_t storage_len;
	struct sluice_exposure exposure; /* an invited receive may have one too */
	struct sluice_scheme_state *scheme;
	struct sluice_list named;	/* in peer->named */
	struct sluice_unexpected *held; /* the message whose payload it receives */
	struct sluice_region *regions[SLUICE_RMA_IOV_LIMIT];

	union {
		struct sluice_bulk bulk; /* PRIMED or MOVING */
		struct {
			struct sluice_copy copy;      /* MOVING */
			struct sluice_import *import; /* that a direct access uses */
		};
		struct { /* a posted receive's place in the matcher */
			struct sluice_index_node node, context_node;
			uint64_t order;
			uint32_t children;
		};
	};
	struct sluice_op_trace traced;
};

static inline bool sluice_recv_is_posted(const struct sluice_op *op)
{
	return op->state >= SLUICE_RECV_POSTED && op->state <= SLUICE_RECV_REVOKING;
}

static inline bool sluice_recv_is_invited(const struct sluice_op *op)
{
	return op->state == SLUICE_RECV_INVITED || op->state == SLUICE_RECV_REVOKING;
}

static inline bool sluice_op_is_writable(const struct sluice_op *op)
{
	return op->exposure.path && op->exposure.access == SLUICE_PEER_WRITES;
}

/*
 * NEW             -> AWAITING_ANSWER  its RTS is sent
 * NEW             -> SENDING          it fits one envelope, and waits for that to leave or arrive
 * AWAITING_ANSWER -> SENDING          a CTS comes, or the protocol needs none
 */
static inline void sluice_send_set_state(struct sluice_op *op, enum sluice_send_state to)
{
	assert(op->state < to);
	op->state = to;
}

/*
 * NEW               -> POSTED    no message is waiting for it
 * POSTED            -> INVITED   its RTR is sent
 * INVITED           -> REVOKING  it is cancelled
 * INVITED, REVOKING -> POSTED    a message matches it, or the peer closes
 * NEW, any posted   -> UNPOSTED  a message matches it, or it ends
 */
static SLUICE_INLINE void sluice_recv_set_state(struct sluice_op *op, enum sluice_recv_state to)
{
	assert(to == SLUICE_RECV_POSTED ? op->state == SLUICE_OP_NEW || sluice_recv_is_invited(op) :
	       to == SLUICE_RECV_UNPOSTED ?
					  op->state == SLUICE_OP_NEW || sluice_recv_is_posted(op) :
					  op->state == to - 1);
	op->state = to;
}

/*
 * NEW       -> REQUESTED  at the initiator, it begins
 * REQUESTED -> ANSWERED   the FIN comes
 * NEW       -> SERVING    at the target, the request has passed its checks
 */
static inline void sluice_rma_set_state(struct sluice_op *op, enum sluice_rma_state to)
{
	assert(op->state == (to == SLUICE_RMA_ANSWERED ? SLUICE_RMA_REQUESTED : SLUICE_OP_NEW));
	op->state = to;
}

/*
 * IDLE                  -> PRIMED   a stream's RTS is sent
 * IDLE, PRIMED          -> MOVING   a bulk or a copy starts
 * MOVING                -> MOVING   a bulk replaces a copy that failed
 * IDLE, MOVING, SHARING -> LANDING  a CTS is sent, perhaps after a copy failed; or none is needed
 * LANDING               -> SHARING  the CTS was for one half
 * any                   -> IDLE     it has finished
 */
static inline void sluice_transfer_set_state(struct sluice_op *op, enum sluice_transfer_state to)
{
	assert(to == SLUICE_TRANSFER_PRIMED  ? op->transfer == SLUICE_TRANSFER_IDLE :
	       to == SLUICE_TRANSFER_MOVING  ? op->transfer <= SLUICE_TRANSFER_MOVING :
	       to == SLUICE_TRANSFER_LANDING ? op->transfer != SLUICE_TRANSFER_PRIMED &&
						       op->transfer != to :
	       to == SLUICE_TRANSFER_SHARING ? op->transfer == SLUICE_TRANSFER_LANDING :
					       true);
	op->transfer = to;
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
	uint64_t access;       /* FI_REMOTE_READ, FI_REMOTE_WRITE */
	atomic_uint users;     /* transfers under way, in any endpoint */
	atomic_uint exporters; /* endpoints whose peers may reach it by themselves */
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
