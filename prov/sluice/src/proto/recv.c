/* Brings receives and arriving messages together. */
#include "proto/observe.h"
#include "proto/plain.h"
#include "proto/scheme.h"

static SLUICE_INLINE struct sluice_matcher *matcher_of(struct sluice_op *op)
{
	return &op->engine->matchers[!!(op->entry.flags & FI_TAGGED)];
}

static SLUICE_INLINE void describe_whole(struct sluice_engine *engine, struct sluice_op *op,
					 struct sluice_peer *peer,
					 const struct sluice_wire_message *message, uint64_t len)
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

static SLUICE_INLINE void describe(struct sluice_op *op, struct sluice_peer *peer,
				   const struct sluice_wire_message *message, uint64_t len)
{
	describe_whole(peer->engine, op, peer, message, len);
	if (unlikely(len > op->layout.len)) {
		sluice_op_fail(op, -FI_ETRUNC);
		op->entry.len = op->layout.len;
		op->olen = len - op->layout.len;
	}
}

static SLUICE_INLINE void count_seen(struct sluice_op *op, struct sluice_peer *peer)
{
	if (unlikely(peer->engine->trace))
		sluice_observe_match(op, peer, peer->messages_seen);
	peer->messages_seen++;
}

void sluice_recv_describe(struct sluice_op *op, struct sluice_peer *peer,
			  const struct sluice_wire_message *message, uint64_t len)
{
	describe(op, peer, message, len);
}

void sluice_recv_accept(struct sluice_op *op, struct sluice_peer *peer,
			const struct sluice_wire_rts *rts)
{
	sluice_transfer_begin(op, peer);
	op->remote_id = rts->id;
	op->wire_len = sluice_min(rts->len, op->layout.len);
	if (sluice_scheme_needed(op))
		sluice_scheme_begin_landing(op, op->wire_len);
	sluice_protocols[rts->protocol]->accept(op, rts);
}

/* Takes the receive for an arriving message off its queue, if there is one. */
static SLUICE_INLINE struct sluice_op *
take_posted(struct sluice_peer *peer, const struct sluice_wire_message *message, uint64_t len)
{
	struct sluice_matcher *matcher =
		&peer->engine->matchers[message->flags & SLUICE_WIRE_TAGGED];

	for (;;) {
		struct sluice_op *op =
			sluice_match_posted(matcher, peer->incarnation, message->tag);

		if (!op)
			return NULL;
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

static SLUICE_NOINLINE bool match_message(struct sluice_peer *peer,
					  const struct sluice_wire_message *message, size_t len)
{
	struct sluice_op *op = take_posted(peer, message, len);

	if (!op)
		return hold_message(peer, message, len);
	if (unlikely(op->marks & SLUICE_MARK_INVITED))
		sluice_invite_settle(op, NULL);
	describe(op, peer, message, len);
	count_seen(op, peer);
	sluice_layout_scatter(&op->layout, 0, message + 1, op->entry.len);
	sluice_op_finish(op);
	sluice_budget_refund(peer, len);
	return true;
}

/*
 * Whether a receive that has matched `len` bytes needs only a copy and a place in the completion
 * queue.
 */
static SLUICE_INLINE bool is_plain(const struct sluice_engine *engine, const struct sluice_op *op,
				   size_t len)
{
	return op->marks == SLUICE_MARK_REPORT && likely(len <= op->layout.len) &&
	       sluice_sink_is_plain(&engine->sinks[SLUICE_OP_RECV]);
}

static SLUICE_INLINE void finish_plain(struct sluice_engine *engine, struct sluice_op *op,
				       struct sluice_peer *peer,
				       const struct sluice_wire_message *message,
				       const void *payload, size_t len)
{
	describe_whole(engine, op, peer, message, len);
	sluice_list_append(&engine->sinks[SLUICE_OP_RECV].comp_queue->ops, &op->link);
	sluice_copy_tiny(op->layout.base, payload, len);
}

/*
 * Fast path: a tiny tagged message that matches the oldest receive, if plain, is delivered inline.
 */
bool sluice_on_envelope(struct sluice_peer *peer, const void *envelope, size_t envelope_len)
{
	const struct sluice_wire_message *message = envelope;
	size_t len = envelope_len - sizeof(*message);
	struct sluice_engine *engine = peer->engine;
	struct sluice_matcher *matcher = &engine->matchers[1];
	struct sluice_op *op;

	if (unlikely(len > SLUICE_TINY || message->type != SLUICE_ENV_MESSAGE))
		return sluice_peer_dispatch(peer, envelope, envelope_len);
	op = sluice_list_first(&matcher->posted, struct sluice_op, link);
	if (unlikely(!(message->flags & SLUICE_WIRE_TAGGED) || !matcher->posted_count ||
		     matcher->posted_hashed ||
		     !sluice_match_accepts(op, peer->incarnation, message->tag) ||
		     !is_plain(engine, op, len)))
		return match_message(peer, message, len);
	sluice_match_unlink(matcher, op);
	peer->messages_seen++;
	finish_plain(engine, op, peer, message, message + 1, len);
	return true;
}

bool sluice_on_message(struct sluice_peer *peer, const void *envelope, size_t len)
{
	return match_message(peer, envelope, len - sizeof(struct sluice_wire_message));
}

bool sluice_on_rts(struct sluice_peer *peer, const void *envelope, size_t len)
{
	const struct sluice_wire_rts rts = *(const struct sluice_wire_rts *)envelope;
	struct sluice_op *op;

	if (rts.protocol >= SLUICE_PROTOCOLS || rts.id & SLUICE_NAME_YOURS)
		return sluice_peer_malformed(peer);
	op = take_posted(peer, &rts.message, rts.len);
	if (op) {
		if (op->marks & SLUICE_MARK_INVITED)
			sluice_invite_settle(op, &rts);
		describe(op, peer, &rts.message, rts.len);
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
	while (buffer->id == id && buffer->state == SLUICE_POSTED) {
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
	if (peer && peer->route->costs->offloaded)
		sluice_engine_poll_once(engine);
	if (peer && op->state == SLUICE_POSTED && op->entry.flags & FI_TAGGED)
		sluice_invite_offer(op, peer);
	sluice_learn_posted(engine, SLUICE_OP_RECV);
}

static SLUICE_INLINE void give(struct sluice_unexpected *message, struct sluice_op *op)
{
	struct sluice_engine *engine = op->engine;
	size_t len = message->rts.len;

	if (unlikely(!message->came_whole || engine->trace || !is_plain(engine, op, len))) {
		sluice_unexpected_deliver(message, op);
		return;
	}
	finish_plain(engine, op, message->peer, &message->rts.message, message->tiny, len);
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
	give(message, op);
	return true;
}

bool sluice_recv_place(struct sluice_matcher *matcher, struct sluice_op *op)
{
	struct sluice_unexpected *message = sluice_match_take_hashed(matcher, op);

	if (!message)
		return place_by_search(matcher, op);
	give(message, op);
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
	if (request->layout.len >= sluice_plain_receive_limit(engine) ||
	    !sluice_recv_is_plain(engine, request))
		return (engine->trace ? post_traced : post)(engine, source, request);
	sluice_recv_plain(engine, source, request);
	return 0;
}

void sluice_recv_abort(struct sluice_op *op, int err)
{
	sluice_op_fail(op, err);
	if (op->marks & SLUICE_MARK_MULTI) {
		sluice_multi_retire(op);
		return;
	}
	sluice_match_unpost(matcher_of(op), op);
	sluice_op_finish(op);
}

void sluice_recv_cancel(struct sluice_op *op)
{
	bool writable = op->marks & SLUICE_MARK_WRITABLE;

	if (op->marks & SLUICE_MARK_INVITED)
		sluice_peer_tell_word(op->peer, SLUICE_ENV_REVOKE, writable ? SLUICE_WIRE_KEY : 0,
				      op->id);
	if (writable) {
		op->marks |= SLUICE_MARK_REVOKING;
		sluice_peer_await(op->peer);
	} else {
		sluice_recv_abort(op, -FI_ECANCELED);
	}
}

bool sluice_cancel(struct sluice_engine *engine, void *context)
{
	for (int tagged = 1; tagged >= 0; tagged--) {
		struct sluice_op *op = sluice_match_by_context(&engine->matchers[tagged], context);

		if (op) {
			sluice_recv_cancel(op);
			return true;
		}
	}
	return false;
}
