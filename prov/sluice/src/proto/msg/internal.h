/* What the files of msg/ call in one another, and what the engine calls in them. */
#pragma once

#include "proto/msg/budget.h"
#include "proto/msg/msg.h"
#include "proto/transfer/transfer.h"

sluice_handler sluice_on_message, sluice_on_rts, sluice_on_rtr, sluice_on_revoke, sluice_on_revoked,
	sluice_on_fetch;

/* Delivers an envelope that is known to be a whole message, of `len` bytes of payload. */
bool sluice_recv_message(struct sluice_peer *peer, const struct sluice_wire_message *message,
			 size_t len);

/* These two fill in the completion of a receive that matched a message. */
static SLUICE_INLINE void sluice_recv_describe_whole(struct sluice_engine *engine,
						     struct sluice_op *op, struct sluice_peer *peer,
						     const struct sluice_wire_message *message,
						     uint64_t len)
{
	struct sluice_counters *counters = sluice_counters_of(engine);

	op->source = peer->incarnation;
	op->entry.tag = message->tag;
	op->entry.len = len;
	if (message->flags & SLUICE_WIRE_DATA) {
		op->entry.flags |= FI_REMOTE_CQ_DATA;
		op->entry.data = message->data;
	}
	counters->recvs++;
	counters->recv_bytes += len;
}

static SLUICE_INLINE void sluice_recv_describe(struct sluice_op *op, struct sluice_peer *peer,
					       const struct sluice_wire_message *message,
					       uint64_t len)
{
	sluice_recv_describe_whole(peer->engine, op, peer, message, len);
	if (unlikely(len > op->layout.len)) {
		sluice_op_fail(op, -FI_ETRUNC);
		op->entry.len = op->layout.len;
		op->olen = len - op->layout.len;
	}
}

/*
 * Whether a receive that has matched `len` bytes needs only a copy and a place in the completion
 * queue.
 */
static SLUICE_INLINE bool sluice_recv_is_plain(const struct sluice_engine *engine,
					       const struct sluice_op *op, size_t len)
{
	return op->marks == SLUICE_MARK_REPORT && likely(len <= op->layout.len) &&
	       sluice_sink_is_plain(&engine->sinks[SLUICE_OP_RECV]);
}

static SLUICE_INLINE void sluice_recv_finish_plain(struct sluice_engine *engine,
						   struct sluice_op *op, struct sluice_peer *peer,
						   const struct sluice_wire_message *message,
						   const void *payload, size_t len)
{
	sluice_recv_describe_whole(engine, op, peer, message, len);
	sluice_list_append(&engine->sinks[SLUICE_OP_RECV].comp_queue->ops, &op->link);
	sluice_copy_tiny(op->layout.base, payload, len);
}

/*
 * As sluice_recv_message(), for a tiny one. It makes no call if the message is tagged, and matches
 * the oldest receive, and that is plain.
 */
static SLUICE_INLINE bool sluice_recv_tiny(struct sluice_peer *peer,
					   const struct sluice_wire_message *message, size_t len)
{
	struct sluice_engine *engine = peer->engine;
	struct sluice_matcher *matcher = &engine->matchers[1];
	struct sluice_op *op = sluice_list_first(&matcher->posted, struct sluice_op, link);

	if (unlikely(!(message->flags & SLUICE_WIRE_TAGGED) || !matcher->posted_count ||
		     matcher->posted_hashed || op->state != SLUICE_RECV_POSTED ||
		     !sluice_match_accepts(op, peer->incarnation, message->tag) ||
		     !sluice_recv_is_plain(engine, op, len)))
		return sluice_recv_message(peer, message, len);
	sluice_match_unlink(matcher, op);
	peer->messages_seen++;
	sluice_recv_finish_plain(engine, op, peer, message, message + 1, len);
	return true;
}

/* accept.c and cancel.c */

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

/* readahead.c */

/*
 * For a message that has just left the matcher's queue, and whose link still names its neighbours.
 */
void sluice_read_ahead(struct sluice_matcher *matcher, struct sluice_unexpected *message);
/* Lets the sender of a message that was read ahead free its copy. */
void sluice_read_ahead_finish(struct sluice_unexpected *message);

/* invite.c and rtr.c */

/* Sends an RTR for a receive that was just posted, if that is safe and worthwhile. */
void sluice_invite_offer(struct sluice_op *op, struct sluice_peer *peer);
/* Ends the invite of a receive that has matched. `rts` is NULL for a message in one envelope. */
void sluice_invite_settle(struct sluice_op *op, const struct sluice_wire_rts *rts);
/* The live invite that a message would use. */
struct sluice_wire_rtr *sluice_invite_find(struct sluice_peer *peer, bool tagged, uint64_t tag);
