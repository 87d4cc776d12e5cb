/*
 * Posting sends and receives. The short ones are inline, so that a caller which has tested for a
 * tiny contiguous message, and has constant flags, gets the same code without the other cases.
 */
#pragma once

#include "proto/msg/budget.h"
#include "proto/transfer/finish.h"

/*
 * -FI_EAGAIN asks for progress and a retry; any error means nothing began. After a send that leaves
 * its route `overdue`, the caller clears that and makes progress: a program that only sends would
 * otherwise never learn that the window has opened.
 */
int sluice_send(struct sluice_peer *peer, struct sluice_request *request);
/* `source` is an incarnation, or 0 for any. */
int sluice_recv(struct sluice_engine *engine, uint64_t source, struct sluice_request *request);
/*
 * Returns whether a posted receive had that context. The receive may still match before the cancel
 * takes effect.
 */
bool sluice_cancel(struct sluice_engine *engine, void *context);

/*
 * Must be called for every message to a peer that has ever sent an RTR, before messages_sent is
 * incremented.
 */
void sluice_invite_note_send(struct sluice_peer *peer, bool tagged, uint64_t tag);
/*
 * Gives the receive the oldest unexpected message that it matches, or posts it. True if it matched.
 */
bool sluice_recv_search(struct sluice_matcher *matcher, struct sluice_op *op);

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

static SLUICE_INLINE uint64_t sluice_entry_flags(uint64_t direction,
						 const struct sluice_request *request)
{
	return direction | (request->flags & (FI_MSG | FI_TAGGED));
}

static_assert(sizeof(struct sluice_wire_message) + SLUICE_TINY <= SLUICE_RESERVED_BYTES,
	      "it fits the room that is reserved");

/* A payload up to this goes in its envelope, without the chooser, if there is budget for it. */
static inline size_t sluice_send_limit(const struct sluice_peer *peer)
{
	int forced = peer->engine->env->settings->protocol;

	return forced == SLUICE_UNSET || forced == SLUICE_EAGER ?
		       peer->route->max_envelope - sizeof(struct sluice_wire_message) :
		       SLUICE_TINY;
}

static SLUICE_INLINE bool sluice_send_fits_envelope(const struct sluice_peer *peer, size_t len)
{
	return len <= SLUICE_TINY || (len <= sluice_send_limit(peer) && len <= peer->budget);
}

/* Sends a message that fits one envelope. -FI_EAGAIN if the route refuses it. */
static SLUICE_INLINE int sluice_send_whole(struct sluice_engine *engine, struct sluice_peer *peer,
					   struct sluice_request *request,
					   unsigned int commit_flags)
{
	struct sluice_counters *counters = sluice_counters_of(engine);
	struct sluice_wire_message *message = peer->route->reserved;
	size_t len = request->layout.len;

	if (likely(message && len <= SLUICE_TINY && request->layout.kind == SLUICE_CONTIGUOUS)) {
		sluice_send_describe(message, SLUICE_ENV_MESSAGE, request);
		sluice_copy_tiny((char *)(message + 1), request->layout.base, len);
	} else {
		/* A copy, so that an inlined `request` can stay in registers. */
		struct sluice_layout layout = request->layout;

		message = peer->route->ops->reserve(peer->route, sizeof(*message) + len);
		if (!message)
			return -FI_ENOMEM;
		sluice_send_describe(message, SLUICE_ENV_MESSAGE, request);
		sluice_layout_gather(&layout, 0, message + 1, len);
	}
	if (unlikely(!peer->route->ops->commit(peer->route, sizeof(*message) + len, commit_flags)))
		return -FI_EAGAIN;
	peer->budget -= sluice_budget_price(len);
	counters->eager++;
	sluice_send_count(counters, peer, request->flags & FI_TAGGED, request->tag, len);
	return 0;
}

/* Whether a send in an untraced engine can be over when it returns, if the route has room. */
static SLUICE_INLINE bool sluice_send_is_short(const struct sluice_peer *peer,
					       const struct sluice_request *request)
{
	return sluice_send_fits_envelope(peer, request->layout.len) &&
	       !(request->flags & (SLUICE_CONFIRM_FLAGS | FI_FENCE)) && !peer->slow_path;
}

/* A short send needs an operation only for a completion, or if it is `counted`. */
static SLUICE_INLINE int sluice_send_short(struct sluice_engine *engine, struct sluice_peer *peer,
					   struct sluice_request *request, bool counted)
{
	bool reported = request->flags & FI_COMPLETION || counted;
	int err;

	if (reported && unlikely(!sluice_slab_has_spare(&engine->pools->ops)))
		return -FI_ENOMEM;
	err = sluice_send_whole(engine, peer, request, SLUICE_COMMIT_COMPLETES);
	if (likely(!err) && reported)
		sluice_op_finish(sluice_op_init(sluice_slab_take(&engine->pools->ops), engine,
						SLUICE_OP_SEND, request->context,
						sluice_entry_flags(FI_SEND, request),
						sluice_marks_for(request->flags)));
	return err;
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

/* As sluice_recv_search(), with no call if no message is waiting. */
static SLUICE_INLINE bool sluice_recv_place(struct sluice_matcher *matcher, struct sluice_op *op)
{
	if (unlikely(matcher->unexpected_count))
		return sluice_recv_search(matcher, op);
	sluice_match_post(matcher, op);
	return false;
}

/*
 * All that sluice_recv() does for an ordinary contiguous receive, shorter than
 * engine->long_receive, in an untraced engine. False, having done nothing, if the pool of
 * operations must grow.
 */
static SLUICE_INLINE bool sluice_recv_short(struct sluice_engine *engine, uint64_t source,
					    const struct sluice_request *request)
{
	struct sluice_op *op;

	if (unlikely(!sluice_slab_has_spare(&engine->pools->ops)))
		return false;
	op = sluice_slab_take(&engine->pools->ops);
	sluice_recv_init(op, engine, source, request);
	sluice_layout_contiguous(&op->layout, request->layout.base, request->layout.len);
	sluice_recv_place(&engine->matchers[!!(request->flags & FI_TAGGED)], op);
	return true;
}
