/* Brings receives and arriving messages together. */
#include "proto/core/observe.h"
#include "proto/msg/protocol.h"

static SLUICE_INLINE void count_seen(struct sluice_op *op, struct sluice_peer *peer)
{
	if (unlikely(peer->engine->trace))
		sluice_observe_match(op, peer, peer->messages_seen);
	peer->messages_seen++;
}

/* Takes the receive for an arriving message off its queue, if there is one. */
static SLUICE_INLINE struct sluice_op *take_posted(struct sluice_peer *peer,
						   const struct sluice_wire_message *message,
						   uint64_t len, const struct sluice_wire_rts *rts)
{
	struct sluice_matcher *matcher =
		&peer->engine->matchers[message->flags & SLUICE_WIRE_TAGGED];

	for (;;) {
		struct sluice_op *op =
			sluice_match_posted(matcher, peer->incarnation, message->tag);

		if (!op)
			return NULL;
		if (unlikely(sluice_recv_is_invited(op)))
			sluice_invite_settle(op, rts);
		if (likely(!(op->marks & SLUICE_MARK_MULTI))) {
			sluice_match_unpost(matcher, op);
			return op;
		}
		op = sluice_multi_carve(op, len);
		if (op)
			return op;
	}
}

static SLUICE_NOINLINE bool hold_message(struct sluice_peer *peer,
					 const struct sluice_wire_message *message, size_t len)
{
	struct sluice_wire_rts rts = { .message = *message, .protocol = SLUICE_EAGER, .len = len };

	return sluice_unexpected_hold(peer, &rts, message + 1);
}

bool sluice_recv_message(struct sluice_peer *peer, const struct sluice_wire_message *message,
			 size_t len)
{
	struct sluice_op *op = take_posted(peer, message, len, NULL);

	if (!op)
		return hold_message(peer, message, len);
	sluice_recv_describe(op, peer, message, len);
	count_seen(op, peer);
	sluice_layout_scatter(&op->layout, 0, message + 1, op->entry.len);
	sluice_op_finish(op);
	sluice_budget_refund(peer, len);
	return true;
}

bool sluice_on_message(struct sluice_peer *peer, const void *envelope, size_t len)
{
	return sluice_recv_message(peer, envelope, len - sizeof(struct sluice_wire_message));
}

bool sluice_on_rts(struct sluice_peer *peer, const void *envelope, size_t len)
{
	const struct sluice_wire_rts rts = *(const struct sluice_wire_rts *)envelope;
	struct sluice_op *op;

	if (rts.protocol >= SLUICE_PROTOCOLS || rts.id & SLUICE_NAME_YOURS)
		return sluice_peer_malformed(peer);
	op = take_posted(peer, &rts.message, rts.len, &rts);
	if (op) {
		sluice_recv_describe(op, peer, &rts.message, rts.len);
		count_seen(op, peer);
		sluice_recv_accept(op, peer, &rts);
	} else if (!sluice_unexpected_hold(peer, &rts, NULL)) {
		return false;
	}
	if (rts.message.flags & SLUICE_WIRE_STARVED)
		sluice_budget_starved(peer, &rts);
	return true;
}

static SLUICE_NOINLINE void post_multi(struct sluice_matcher *matcher, struct sluice_op *buffer)
{
	uint32_t id = buffer->id;

	buffer->marks |= SLUICE_MARK_MULTI;
	buffer->children = 0;
	sluice_match_post(matcher, buffer);
	while (buffer->id == id && buffer->state == SLUICE_RECV_POSTED) {
		struct sluice_unexpected *message = sluice_match_unexpected(
			matcher, buffer->source, buffer->entry.tag, buffer->ignore);
		struct sluice_op *op =
			message ? sluice_multi_carve(buffer, message->rts.len) : NULL;

		if (!op)
			return;
		sluice_match_release(matcher, message);
		sluice_unexpected_deliver(message, op);
	}
}

static SLUICE_NOINLINE void post_long(struct sluice_engine *engine, struct sluice_op *op)
{
	struct sluice_peer *peer = sluice_peer_table_find(&engine->peers, op->source);

	/* Poll now: if the RTS has arrived, the device can read while the program computes. */
	if (peer && sluice_peer_costs(peer)->offloaded && !sluice_peer_costs(peer)->posting_blocks)
		sluice_engine_poll_once(engine);
	if (peer && op->state == SLUICE_RECV_POSTED && op->entry.flags & FI_TAGGED)
		sluice_invite_offer(op, peer);
	sluice_learn_posted(engine, SLUICE_OP_RECV);
}

static SLUICE_INLINE void give(struct sluice_matcher *matcher, struct sluice_unexpected *message,
			       struct sluice_op *op)
{
	struct sluice_engine *engine = op->engine;
	size_t len = message->rts.len;

	if (unlikely(!message->came_whole || engine->trace ||
		     !sluice_recv_is_plain(engine, op, len))) {
		if (!message->payload)
			sluice_read_ahead(matcher, message);
		sluice_unexpected_deliver(message, op);
		return;
	}
	sluice_recv_finish_plain(engine, op, message->peer, &message->rts.message, message->tiny,
				 len);
	sluice_slab_put(&engine->pools->unexpected, message);
	engine->held_count--;
}

static SLUICE_NOINLINE bool place_by_search(struct sluice_matcher *matcher, struct sluice_op *op)
{
	struct sluice_unexpected *message =
		sluice_match_unexpected(matcher, op->source, op->entry.tag, op->ignore);

	if (!message) {
		sluice_match_post(matcher, op);
		return false;
	}
	sluice_match_release(matcher, message);
	give(matcher, message, op);
	return true;
}

bool sluice_recv_search(struct sluice_matcher *matcher, struct sluice_op *op)
{
	struct sluice_unexpected *message = sluice_match_take_hashed(matcher, op);

	if (!message)
		return place_by_search(matcher, op);
	give(matcher, message, op);
	return true;
}

static int post(struct sluice_engine *engine, uint64_t source, struct sluice_request *request)
{
	struct sluice_matcher *matcher = &engine->matchers[!!(request->flags & FI_TAGGED)];
	struct sluice_op *op;

	if (request->flags & (FI_PEEK | FI_CLAIM))
		return sluice_unexpected_probe(engine, source, request);
	op = sluice_slab_get(&engine->pools->ops);
	if (!op)
		return -FI_ENOMEM;
	sluice_recv_init(op, engine, source, request);
	if (!sluice_op_set_layout(op, &request->layout)) {
		sluice_op_discard(op);
		return -FI_ENOMEM;
	}
	if (request->layout.len > SLUICE_ALWAYS_BUFFERED)
		sluice_learn_long_receive(op);
	if (request->flags & FI_MULTI_RECV) {
		post_multi(matcher, op);
		return 0;
	}
	if (engine->trace)
		sluice_observe_receive(op);
	if (!sluice_recv_place(matcher, op) && request->layout.len >= engine->long_receive)
		post_long(engine, op);
	else if (request->layout.len > SLUICE_ALWAYS_BUFFERED)
		sluice_learn_posted(engine, SLUICE_OP_RECV);
	return 0;
}

static SLUICE_NOINLINE int post_traced(struct sluice_engine *engine, uint64_t source,
				       struct sluice_request *request)
{
	int err;

	sluice_trace_post_begin(engine->trace);
	err = post(engine, source, request);
	sluice_trace_post_end(engine->trace);
	return err;
}

int sluice_recv(struct sluice_engine *engine, uint64_t source, struct sluice_request *request)
{
	return (engine->trace ? post_traced : post)(engine, source, request);
}
