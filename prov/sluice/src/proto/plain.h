/*
 * The fast path for posting a plain message: a tiny send or a short receive, contiguous, with
 * nothing to trace, count or confirm. It is inline so that each libfabric call's constant flags are
 * folded in. Everything else goes through sluice_send() and sluice_recv(), which try this path
 * first.
 */
#pragma once

#include "proto/internal.h"

static SLUICE_INLINE void sluice_send_describe(struct sluice_wire_message *message, uint8_t type,
					       const struct sluice_request *request)
{
	message->type = type;
	message->flags = (request->flags & FI_TAGGED ? SLUICE_WIRE_TAGGED : 0) |
			 (request->flags & FI_REMOTE_CQ_DATA ? SLUICE_WIRE_DATA : 0);
	message->tag = request->tag;
	message->data = request->data;
}

static SLUICE_INLINE void sluice_send_count(struct sluice_counters *counters,
					    struct sluice_peer *peer, bool tagged, uint64_t tag,
					    size_t len)
{
	counters->sends++;
	counters->send_bytes += len;
	if (unlikely(peer->invites))
		sluice_invite_note_send(peer, tagged, tag);
	peer->messages_sent++;
}

/* Commits a message that is entirely in the envelope just reserved. False if the route refuses. */
static SLUICE_INLINE bool sluice_send_commit(struct sluice_engine *engine, struct sluice_peer *peer,
					     const struct sluice_request *request,
					     unsigned int commit_flags)
{
	struct sluice_counters *counters = sluice_counters_of(engine);
	size_t len = request->layout.len;

	if (unlikely(!peer->route->ops->commit(
		    peer->route, sizeof(struct sluice_wire_message) + len, commit_flags)))
		return false;
	counters->eager++;
	sluice_send_count(counters, peer, request->flags & FI_TAGGED, request->tag, len);
	return true;
}

static SLUICE_INLINE uint64_t sluice_entry_flags(uint64_t direction,
						 const struct sluice_request *request)
{
	return direction | (request->flags & (FI_MSG | FI_TAGGED));
}

/* The answer is fixed once the engine is set up, so the owner may cache it. */
static inline bool sluice_sends_can_be_plain(const struct sluice_engine *engine)
{
	return !engine->trace && !engine->sinks[SLUICE_OP_SEND].comp_counter;
}

/* Only a receive shorter than this can be plain. The owner may cache this too. */
static inline size_t sluice_plain_receive_limit(const struct sluice_engine *engine)
{
	return engine->trace ? 0 : engine->long_receive;
}

static_assert(sizeof(struct sluice_wire_message) + SLUICE_TINY <= SLUICE_SPOT_BYTES, "fits a spot");

static SLUICE_INLINE bool sluice_send_is_plain(const struct sluice_engine *engine,
					       const struct sluice_peer *peer,
					       const struct sluice_request *request)
{
	return request->layout.len <= SLUICE_TINY && request->layout.kind == SLUICE_CONTIGUOUS &&
	       !(request->flags & (SLUICE_CONFIRM_FLAGS | FI_FENCE)) && !peer->err &&
	       peer->route->spot &&
	       (!(request->flags & FI_COMPLETION) || sluice_slab_has_spare(&engine->pools->ops));
}

/* False if the route refuses the send. */
static SLUICE_INLINE bool sluice_send_plain(struct sluice_engine *engine, struct sluice_peer *peer,
					    const struct sluice_request *request)
{
	struct sluice_wire_message *message = peer->route->spot;

	sluice_send_describe(message, SLUICE_ENV_MESSAGE, request);
	sluice_copy_tiny((char *)(message + 1), request->layout.base, request->layout.len);
	if (unlikely(!sluice_send_commit(engine, peer, request, SLUICE_COMMIT_COMPLETES)))
		return false;
	if (request->flags & FI_COMPLETION)
		sluice_op_finish(sluice_op_init(sluice_slab_take(&engine->pools->ops), engine,
						SLUICE_OP_SEND, request->context,
						sluice_entry_flags(FI_SEND, request),
						SLUICE_MARK_REPORT));
	return true;
}

/* The layout is left to the caller. */
static SLUICE_INLINE void sluice_recv_init(struct sluice_op *op, struct sluice_engine *engine,
					   uint64_t source, const struct sluice_request *request)
{
	sluice_op_init(op, engine, SLUICE_OP_RECV, request->context,
		       sluice_entry_flags(FI_RECV, request), sluice_marks_for(request->flags));
	op->source = source;
	op->entry.tag = request->tag;
	op->ignore = request->ignore;
}

static SLUICE_INLINE bool sluice_recv_is_plain(const struct sluice_engine *engine,
					       const struct sluice_request *request)
{
	return request->layout.kind == SLUICE_CONTIGUOUS &&
	       !(request->flags & (FI_PEEK | FI_CLAIM | FI_MULTI_RECV)) &&
	       sluice_slab_has_spare(&engine->pools->ops);
}

static SLUICE_INLINE void sluice_recv_plain(struct sluice_engine *engine, uint64_t source,
					    const struct sluice_request *request)
{
	struct sluice_matcher *matcher = &engine->matchers[!!(request->flags & FI_TAGGED)];
	struct sluice_op *op = sluice_slab_take(&engine->pools->ops);

	sluice_recv_init(op, engine, source, request);
	sluice_layout_contiguous(&op->layout, request->layout.base, request->layout.len);
	if (unlikely(matcher->unexpected_count))
		sluice_recv_place(matcher, op);
	else
		sluice_match_post(matcher, op);
}
