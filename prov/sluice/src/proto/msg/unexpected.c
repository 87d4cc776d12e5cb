/* Messages that arrive before their receive: holding, probing and handing them over. */
#include "proto/core/observe.h"
#include "proto/msg/protocol.h"

static bool comes_unasked(const struct sluice_wire_rts *rts)
{
	return rts->protocol == SLUICE_EAGER ||
	       (rts->protocol == SLUICE_INVITE && !(rts->message.flags & SLUICE_WIRE_KEY));
}

static bool add_payload(struct sluice_unexpected *message)
{
	struct sluice_engine *engine = message->peer->engine;
	struct sluice_counters *counters = sluice_counters_of(engine);
	uint64_t len = message->rts.len;

	if (len <= SLUICE_TINY) {
		message->payload = message->tiny;
		return true;
	}
	message->payload =
		len <= PTRDIFF_MAX ? sluice_buffer_get(&engine->pools->buffers, len) : NULL;
	if (!message->payload)
		return false;
	engine->held_bytes += len;
	counters->unexpected_peak = sluice_max(counters->unexpected_peak, engine->held_bytes);
	return true;
}

/* Sets up a holder: an internal operation that receives the payload. The caller starts it. */
static bool add_holder(struct sluice_unexpected *message)
{
	struct sluice_op *op = sluice_op_new(message->peer->engine, SLUICE_OP_OWN, NULL, 0, 0);

	if (!op)
		return false;
	if (!add_payload(message)) {
		sluice_op_discard(op);
		return false;
	}
	sluice_layout_contiguous(&op->layout, message->payload, message->rts.len);
	sluice_recv_set_state(op, SLUICE_RECV_UNPOSTED);
	op->held = message;
	op->remote_id = message->rts.id;
	op->wire_len = message->rts.len;
	message->holder = op;
	sluice_transfer_begin(op, message->peer);
	return true;
}

/*
 * Whether the application takes its messages one receive at a time, and waits for nothing else from
 * the peer. Further messages are then better left in the route: each that we hold is copied twice,
 * which would put the application further behind.
 */
static bool runs_ahead(const struct sluice_peer *peer)
{
	const struct sluice_engine *engine = peer->engine;

	return sluice_engine_is_receiving(engine) && !peer->outgoing &&
	       !engine->matchers[0].posted_count && !engine->matchers[1].posted_count;
}

bool sluice_unexpected_hold(struct sluice_peer *peer, const struct sluice_wire_rts *rts,
			    const void *payload)
{
	struct sluice_engine *engine = peer->engine;
	struct sluice_unexpected *message = sluice_slab_get(&engine->pools->unexpected);

	if (!message)
		return false;
	message->peer = peer;
	message->source = peer->incarnation;
	message->payload = NULL;
	message->holder = NULL;
	message->err = 0;
	message->rts = *rts;
	message->read_ahead = false;
	message->came_whole = payload && rts->len <= SLUICE_TINY;
	if (payload ? !add_payload(message) : comes_unasked(rts) && !add_holder(message)) {
		sluice_slab_put(&engine->pools->unexpected, message);
		return false;
	}
	message->number = peer->messages_seen++;
	if (payload)
		sluice_copy_bytes(message->payload, payload, rts->len);
	else if (message->holder)
		sluice_transfer_await(message->holder, true);
	sluice_match_hold(&engine->matchers[rts->message.flags & SLUICE_WIRE_TAGGED], message);
	sluice_counters_of(engine)->unexpected++;
	engine->held_count++;
	if (rts->len <= SLUICE_TINY)
		return true;
	engine->env->ran_ahead = message->payload && runs_ahead(peer);
	if (!peer->reviewed)
		sluice_budget_review(peer);
	return true;
}

void sluice_unexpected_free(struct sluice_unexpected *message)
{
	struct sluice_engine *engine = message->peer->engine;

	if (message->payload && message->payload != message->tiny) {
		sluice_buffer_put(&engine->pools->buffers, message->payload, message->rts.len);
		engine->held_bytes -= message->rts.len;
	}
	sluice_slab_put(&engine->pools->unexpected, message);
	engine->held_count--;
}

/* The peer knows the transfer by the holder's id, so the holder becomes the receive. */
static void take_over(struct sluice_op *holder, struct sluice_op *op)
{
	sluice_layout_scatter(&op->layout, 0, holder->layout.base,
			      sluice_min(holder->high, op->layout.len));
	holder->entry = op->entry;
	holder->source = op->source;
	holder->kind = op->kind;
	holder->layout = op->layout;
	holder->err = op->err;
	holder->olen = op->olen;
	holder->parent = op->parent;
	holder->held = NULL;
	holder->marks |= op->marks;
	if (unlikely(op->marks & SLUICE_MARK_TRACED))
		sluice_observe_handover(holder, op);
	op->marks = 0;
	sluice_op_discard(op);
}

void sluice_unexpected_deliver(struct sluice_unexpected *message, struct sluice_op *op)
{
	const struct sluice_wire_rts *rts = &message->rts;
	struct sluice_peer *peer = message->peer;

	if (op->kind == SLUICE_OP_RECV)
		sluice_recv_describe(op, peer, &rts->message, rts->len);
	if (unlikely(peer->engine->trace) && op->kind == SLUICE_OP_RECV)
		sluice_observe_match(op, peer, message->number);
	if (message->holder) {
		take_over(message->holder, op);
	} else if (unlikely(message->err || (!message->payload && peer->err))) {
		sluice_op_fail(op, message->err ? message->err : peer->err);
		sluice_op_finish(op);
	} else if (message->payload) {
		sluice_layout_scatter(&op->layout, 0, message->payload, op->entry.len);
		sluice_op_finish(op);
	} else {
		sluice_recv_accept(op, peer, rts);
	}
	if (rts->protocol == SLUICE_EAGER)
		sluice_budget_refund(peer, rts->len);
	else if (message->read_ahead)
		sluice_read_ahead_finish(message);
	sluice_unexpected_free(message);
}

static bool fetch_all(struct sluice_list *messages, struct sluice_peer *peer)
{
	struct sluice_unexpected *message;

	sluice_list_for_each(messages, message, link) {
		if (message->peer == peer && message->read_ahead)
			sluice_read_ahead_finish(message);
		if (message->peer != peer || message->payload ||
		    message->rts.protocol != SLUICE_HYBRID)
			continue;
		if (!add_holder(message))
			return false;
		sluice_transfer_take(message->holder, NULL);
	}
	return true;
}

/* The peer is closing, and holds copies for sends that have completed. */
bool sluice_on_fetch(struct sluice_peer *peer, const void *envelope, size_t len)
{
	struct sluice_engine *engine = peer->engine;

	return fetch_all(&engine->matchers[0].unexpected, peer) &&
	       fetch_all(&engine->matchers[1].unexpected, peer) &&
	       fetch_all(&engine->claimed, peer);
}

static void claim(struct sluice_engine *engine, struct sluice_unexpected *message, void *context)
{
	sluice_list_append(&engine->claimed, &message->link);
	sluice_index_add(&engine->claimed_by_context, &message->node, (uintptr_t)context, 0);
}

static struct sluice_unexpected *find_claimed(struct sluice_engine *engine, void *context)
{
	struct sluice_index_node *node =
		sluice_index_oldest(&engine->claimed_by_context, (uintptr_t)context, 0);

	return node ? container_of(node, struct sluice_unexpected, node) : NULL;
}

static void unclaim(struct sluice_engine *engine, struct sluice_unexpected *message)
{
	sluice_list_remove(&message->link);
	sluice_index_remove(&engine->claimed_by_context, &message->node);
}

static void report_peek(struct sluice_op *op, const struct sluice_unexpected *message)
{
	const struct sluice_wire_message *header = &message->rts.message;

	op->source = message->source;
	op->entry.len = message->rts.len;
	op->entry.tag = header->tag;
	if (header->flags & SLUICE_WIRE_DATA) {
		op->entry.flags |= FI_REMOTE_CQ_DATA;
		op->entry.data = header->data;
	}
	op->marks |= SLUICE_MARK_REPORT;
	sluice_op_finish(op);
}

/* Discarding is a receive of our own into no buffer, so that the sender still completes. */
static struct sluice_op *new_drain(struct sluice_engine *engine)
{
	struct sluice_op *drain = sluice_op_new(engine, SLUICE_OP_OWN, NULL, 0, 0);

	if (drain)
		sluice_layout_contiguous(&drain->layout, NULL, 0);
	return drain;
}

int sluice_unexpected_probe(struct sluice_engine *engine, uint64_t source,
			    struct sluice_request *request)
{
	struct sluice_matcher *matcher = &engine->matchers[!!(request->flags & FI_TAGGED)];
	bool peek = request->flags & FI_PEEK, discard = request->flags & FI_DISCARD;
	struct sluice_op *op, *drain = NULL;
	struct sluice_unexpected *message;

	if (peek) {
		message = sluice_match_unexpected(matcher, source, request->tag, request->ignore);
		sluice_observe_probe(engine, source, request->tag, message);
	} else {
		message = find_claimed(engine, request->context);
		if (!message)
			return -FI_EINVAL;
	}
	op = sluice_op_new(engine, SLUICE_OP_RECV, request->context,
			   FI_RECV | (request->flags & (FI_MSG | FI_TAGGED)),
			   sluice_marks_for(request->flags));
	if (!op)
		return -FI_ENOMEM;
	if (!message) {
		op->entry.tag = request->tag;
		sluice_op_fail(op, -FI_ENOMSG);
		sluice_op_finish(op);
		return 0;
	}
	if (discard ? !(drain = new_drain(engine)) :
		      !peek && !sluice_op_set_layout(op, &request->layout)) {
		sluice_op_discard(op);
		return -FI_ENOMEM;
	}
	if (!peek)
		unclaim(engine, message);
	else if (request->flags & (FI_CLAIM | FI_DISCARD))
		sluice_match_release(matcher, message);
	if (peek || discard)
		report_peek(op, message);
	if (discard || !peek)
		sluice_unexpected_deliver(message, discard ? drain : op);
	else if (request->flags & FI_CLAIM)
		claim(engine, message, request->context);
	return 0;
}
