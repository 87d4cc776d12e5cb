/* What the files of proto/ call in one another. */
#pragma once

#include <rdma/fi_errno.h>

#include "proto/engine.h"

#define SLUICE_CONFIRM_FLAGS (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE)

/*
 * Handles an envelope whose type and minimum length have been checked. Returns false, having done
 * nothing, if out of memory.
 */
typedef bool sluice_handler(struct sluice_peer *peer, const void *envelope, size_t len);

sluice_handler sluice_on_message, sluice_on_rts, sluice_on_cts, sluice_on_fin, sluice_on_rtr,
	sluice_on_revoke, sluice_on_revoked, sluice_on_budget, sluice_on_fetch, sluice_on_rma;

static inline struct sluice_counters *sluice_counters_of(struct sluice_engine *engine)
{
	return &engine->env->counters;
}

/* op.c */

/* Gives the operation a new id, so that late envelopes and bulks with the old id do not find it. */
void sluice_op_rename(struct sluice_op *op);
void sluice_op_finish_slowly(struct sluice_op *op);
/* `err` is negative. The first error is kept, unless it was a truncation. */
void sluice_op_fail(struct sluice_op *op, int err);
/* Frees the operation without a completion. */
void sluice_op_discard(struct sluice_op *op);
bool sluice_op_keep_layout(struct sluice_op *op);
void sluice_op_drop_layout(struct sluice_op *op);
bool sluice_op_add_storage(struct sluice_op *op, size_t len);
void sluice_op_drop_storage(struct sluice_op *op);
/* Copies the payload from `offset` on into the storage, which then replaces the buffer. */
void sluice_op_use_storage(struct sluice_op *op, size_t offset);
/*
 * Reports the completion of a send whose buffer is free, while the transfer continues internally.
 * Without memory, the send completes at the end of the transfer instead.
 */
void sluice_op_complete_early(struct sluice_op *op);
/* The operation that a peer named, if it is that peer's and not finished. */
struct sluice_op *sluice_op_find(struct sluice_peer *peer, uint32_t id);

static SLUICE_INLINE struct sluice_op *sluice_op_init(struct sluice_op *op,
						      struct sluice_engine *engine,
						      enum sluice_op_kind kind, void *context,
						      uint64_t flags, uint32_t marks)
{
	op->entry = (struct fi_cq_tagged_entry){ .op_context = context, .flags = flags };
	op->engine = engine;
	op->kind = kind;
	op->marks = marks;
	op->source = 0;
	return op;
}

static inline struct sluice_op *sluice_op_new(struct sluice_engine *engine,
					      enum sluice_op_kind kind, void *context,
					      uint64_t flags, uint32_t marks)
{
	struct sluice_op *op = sluice_slab_get(&engine->pools->ops);

	return likely(op) ? sluice_op_init(op, engine, kind, context, flags, marks) : NULL;
}

/* Takes over a request's buffer. False without memory. */
static inline bool sluice_op_set_layout(struct sluice_op *op, const struct sluice_layout *layout)
{
	if (likely(layout->kind == SLUICE_CONTIGUOUS)) {
		sluice_layout_contiguous(&op->layout, layout->base, layout->len);
		return true;
	}
	op->layout = *layout;
	return sluice_op_keep_layout(op);
}

static inline uint32_t sluice_marks_for(uint64_t flags)
{
	return flags & FI_COMPLETION ? SLUICE_MARK_REPORT : 0;
}

static inline void sluice_op_report(struct sluice_op *op, struct sluice_comp_queue *comp_queue)
{
	sluice_list_append(&comp_queue->ops, &op->link);
	sluice_wait_signal_raise(&comp_queue->wait_signal);
}

/* Whether a completion need only be put in the completion queue. */
static inline bool sluice_sink_is_plain(const struct sluice_sink *sink)
{
	return sink->comp_queue && !sink->comp_counter && !sink->comp_queue->wait_signal.armed;
}

static inline void sluice_op_finish(struct sluice_op *op)
{
	struct sluice_engine *engine = op->engine;
	struct sluice_sink *sink = &engine->sinks[op->kind];

	if (likely(op->marks == SLUICE_MARK_REPORT && sink->comp_queue && !sink->comp_counter))
		sluice_op_report(op, sink->comp_queue);
	else
		sluice_op_finish_slowly(op);
}

/* peer.c */

extern const struct sluice_upcalls sluice_engine_upcalls;

/* Checks an envelope's type and length, and gives it to its handler. */
bool sluice_peer_dispatch(struct sluice_peer *peer, const void *envelope, size_t len);
/* Sends an envelope that must not fail: without memory, the peer is abandoned. */
void sluice_peer_tell(struct sluice_peer *peer, const void *envelope, size_t len,
		      unsigned int commit_flags);
void sluice_peer_tell_word(struct sluice_peer *peer, uint8_t type, uint8_t flags, uint32_t value);
/* Counts and drops an envelope that makes no sense. Returns true, as a handler would. */
bool sluice_peer_malformed(struct sluice_peer *peer);
/* 0 if a new operation with these flags may start now; -FI_EAGAIN if not. */
int sluice_peer_admit(struct sluice_peer *peer, uint64_t flags);
/* Has the routes check on the peers that operations are waiting for. */
void sluice_peers_check(struct sluice_engine *engine);

/* Notes that we wait for the peer to read what we sent, so that it is woken if it is computing. */
static inline void sluice_peer_await(struct sluice_peer *peer)
{
	peer->route->ops->await(peer->route);
}

/* Our sends and RMA that the peer has not finished with. */
static inline uint32_t sluice_peer_under_way(const struct sluice_peer *peer)
{
	return peer->outgoing + peer->unfetched;
}

/* transfer.c: the steps that long messages and RMA are built from. Each may finish `op`. */

void sluice_transfer_begin(struct sluice_op *op, struct sluice_peer *peer);
void sluice_transfer_begin_outgoing(struct sluice_op *op, struct sluice_peer *peer);
bool sluice_transfer_expose(struct sluice_op *op, size_t len, enum sluice_access access);
void sluice_transfer_unexpose(struct sluice_op *op);
/* Sends wire_len bytes as a bulk. */
void sluice_transfer_push(struct sluice_op *op, uint32_t name, bool urgent);
/* Sends wire_len bytes to the peer's remote_id: by a write if there is a key, else as a bulk. */
void sluice_transfer_give(struct sluice_op *op, const struct sluice_key *key);
/* Fetches wire_len bytes from the peer's remote_id: by a read if there is a key, else by a CTS. */
void sluice_transfer_take(struct sluice_op *op, const struct sluice_key *key);
void sluice_transfer_send_cts(struct sluice_op *op);
/* Waits for wire_len bytes, sent under our own id or, if `named`, under the peer's remote_id. */
void sluice_transfer_await(struct sluice_op *op, bool named);
void sluice_transfer_send_fin(struct sluice_peer *peer, uint32_t id,
			      enum sluice_wire_status status);
void sluice_transfer_finish_and_tell(struct sluice_op *op);
bool sluice_transfer_land(struct sluice_peer *peer, uint32_t name, uint64_t offset,
			  const void *data, size_t len);

/* share.c */

/*
 * Sends a CTS for the first half of an exposed receive, and reads the second half. Returns false,
 * having done nothing, if the transfer cannot be shared.
 */
bool sluice_share_begin(struct sluice_op *op, const struct sluice_key *key);
void sluice_share_write(struct sluice_op *op, const struct sluice_wire_cts *cts);
/* Handles the sender's FIN, which says whether it wrote its half. */
void sluice_share_end(struct sluice_op *op, bool written);

/* recv.c */

/* The entry point for every arriving envelope, which has not been validated yet. */
bool sluice_on_envelope(struct sluice_peer *peer, const void *envelope, size_t envelope_len);
/* Gives a new receive the oldest message that it matches, or posts it. True if it matched. */
bool sluice_recv_place(struct sluice_matcher *matcher, struct sluice_op *op);

/* Fills in the completion of a receive that matched a message. */
void sluice_recv_describe(struct sluice_op *op, struct sluice_peer *peer,
			  const struct sluice_wire_message *message, uint64_t len);
void sluice_recv_accept(struct sluice_op *op, struct sluice_peer *peer,
			const struct sluice_wire_rts *rts);
/* Ends a posted receive with an error. */
void sluice_recv_abort(struct sluice_op *op, int err);
/* Cancels a posted receive as soon as no peer can be writing to it. */
void sluice_recv_cancel(struct sluice_op *op);

/* multi.c */

/*
 * Carves a receive for `len` bytes out of a multi-receive buffer, and retires the buffer once it is
 * used up. NULL if the buffer was retired instead, for lack of room or of memory.
 */
struct sluice_op *sluice_multi_carve(struct sluice_op *buffer, uint64_t len);
void sluice_multi_retire(struct sluice_op *buffer);
/*
 * Detaches a carved receive from its buffer, before the receive is reported. Returns the buffer if
 * that needs a completion of its own afterwards.
 */
struct sluice_op *sluice_multi_leave(struct sluice_op *op);

/* unexpected.c */

/*
 * Queues an unexpected message. `payload` is set if it came in the envelope. False without memory.
 */
bool sluice_unexpected_hold(struct sluice_peer *peer, const struct sluice_wire_rts *rts,
			    const void *payload);
/* Gives a message that is on no list to a receive, and frees it. */
void sluice_unexpected_deliver(struct sluice_unexpected *message, struct sluice_op *op);
void sluice_unexpected_free(struct sluice_unexpected *message);
/* A receive with FI_PEEK or FI_CLAIM. */
int sluice_unexpected_probe(struct sluice_engine *engine, uint64_t source,
			    struct sluice_request *request);

/* budget.c */

#define SLUICE_FIRST_BUDGET (8 * SLUICE_KIB)

/* The initial budget: bytes that may be sent to a new peer ahead of its receives. */
uint32_t sluice_budget_first(const struct sluice_engine *engine);
/* Resizes the peer's share, and refunds what it is owed if that is worth an envelope. */
void sluice_budget_review(struct sluice_peer *peer);
/* As sluice_budget_review(), for a peer whose RTS says that it had no budget for the message. */
void sluice_budget_starved(struct sluice_peer *peer, const struct sluice_wire_rts *rts);
/* Whether an inject that has no budget may be copied now. If not, the caller must retry. */
bool sluice_budget_admit_inject(struct sluice_engine *engine, size_t len);
/* Whether copies for injects of this length threaten to fill the pool. */
bool sluice_budget_is_flood(const struct sluice_engine *engine, size_t len);
bool sluice_budget_may_copy(struct sluice_engine *engine, size_t len);

static inline uint64_t sluice_budget_price(uint64_t len)
{
	return len > SLUICE_TINY ? len : 0;
}

/* Refunds the budget of an eager payload that has matched a receive. */
static inline void sluice_budget_refund(struct sluice_peer *peer, uint64_t len)
{
	if (likely(len <= SLUICE_TINY))
		return;
	peer->owed = sluice_min(peer->owed + sluice_min(len, peer->share), peer->share);
	if (peer->owed >= peer->share / 4)
		sluice_budget_review(peer);
}

/* invite.c */

struct sluice_wire_rtr;

/* Sends an RTR for a receive that was just posted, if that is safe and worthwhile. */
void sluice_invite_offer(struct sluice_op *op, struct sluice_peer *peer);
/* Ends the invite of a receive that has matched. `rts` is NULL for a message in one envelope. */
void sluice_invite_settle(struct sluice_op *op, const struct sluice_wire_rts *rts);
/* The live invite that a message would use. */
struct sluice_wire_rtr *sluice_invite_find(struct sluice_peer *peer, bool tagged, uint64_t tag);
/*
 * Must be called for every message to a peer that has ever sent an RTR, before messages_sent is
 * incremented.
 */
void sluice_invite_note_send(struct sluice_peer *peer, bool tagged, uint64_t tag);
