/* Starts a send: in one envelope if it fits, otherwise by the protocol that the chooser picks. */
#include "proto/core/defer.h"
#include "proto/core/observe.h"
#include "proto/layout/scheme.h"
#include "proto/msg/protocol.h"
#include "proto/transfer/pipeline.h"

/* Sends an empty bulk after the envelope, to learn when it has left or, with CONFIRM, arrived. */
static int send_and_follow(struct sluice_op *op, struct sluice_request *request)
{
	int err = sluice_send_whole(op->engine, op->peer, request, SLUICE_COMMIT_MORE);

	if (err)
		return err;
	sluice_send_set_state(op, SLUICE_SEND_SENDING);
	op->wire_len = 0;
	sluice_transfer_push(op, op->id, true);
	return 0;
}

/*
 * A short message without budget goes as a hybrid copy that the receiver must fetch, which is slow
 * once the sender computes. So only the first goes that way at once, and asks for budget. Later
 * injects wait for the answer, and go as copies only if the receiver has no budget to give.
 */
static bool needs_budget(const struct sluice_peer *peer, const struct sluice_request *request)
{
	size_t len = request->layout.len;
	int forced;

	if (sluice_budget_price(len) <= peer->budget || len > SLUICE_ALWAYS_BUFFERED ||
	    peer->denied_budget || peer->err || request->flags & SLUICE_CONFIRM_FLAGS)
		return false;
	forced = sluice_choose_forced(peer, true, request->tag, len);
	return forced == SLUICE_UNSET || forced == SLUICE_EAGER;
}

static void look_for_invite(struct sluice_long_send *send)
{
	struct sluice_peer *peer = send->op->peer;
	const struct sluice_wire_message *message = &send->rts.message;
	const struct sluice_wire_rtr *rtr =
		sluice_invite_find(peer, message->flags & SLUICE_WIRE_TAGGED, message->tag);

	if (!rtr)
		return;
	send->rtr = *rtr;
	send->inputs.invited = true;
	send->inputs.invited_to_write =
		rtr->flags & SLUICE_WIRE_KEY && sluice_peer_costs(peer)->copy_ps_per_byte;
	send->inputs.late_ns = 0;
}

static void gather_inputs(struct sluice_long_send *send, struct sluice_op *op,
			  const struct sluice_request *request)
{
	struct sluice_peer *peer = op->peer;
	size_t len = request->layout.len;

	send->op = op;
	send->rts = (struct sluice_wire_rts){ .id = op->id, .len = len };
	sluice_send_describe(&send->rts.message, SLUICE_ENV_RTS, request);
	send->inputs = (struct sluice_cost_inputs){
		.costs = sluice_costs_for(sluice_peer_costs(peer), len),
		.len = len,
		.room = sluice_pipeline_room(peer),
		.late_ns = peer->late.ns,
		.sender_away_ns = op->engine->away[SLUICE_OP_SEND].ns,
		.receiver_away_ns = peer->away_ns,
		.budgeted = sluice_budget_price(len) <= peer->budget,
		.may_copy = !(op->marks & SLUICE_MARK_CONFIRM) &&
			    sluice_budget_may_copy(op->engine, len),
		.exposable = len > 0,
		.exchanges = len > SLUICE_ALWAYS_BUFFERED && sluice_learn_exchanges(peer),
		.fans_out = len > SLUICE_ALWAYS_BUFFERED && !sluice_scheme_needed(op) &&
			    sluice_learn_fan_out(peer),
	};
	if (send->inputs.may_copy && len > SLUICE_ALWAYS_BUFFERED)
		send->inputs.may_copy = sluice_learn_copy_pays(peer, len);
	if (!send->inputs.budgeted)
		send->rts.message.flags |=
			SLUICE_WIRE_STARVED | (needs_budget(peer, request) ? SLUICE_WIRE_ASK : 0) |
			(sluice_budget_is_flood(op->engine, len) ? SLUICE_WIRE_FLOOD : 0);
	if (request->flags & FI_MATCH_COMPLETE)
		send->inputs.budgeted = false;
	else if (peer->invites)
		look_for_invite(send);
}

/* An inject's buffer must be free on return, which only these two protocols allow. */
static enum sluice_protocol choose_for_inject(const struct sluice_cost_inputs *inputs, int forced)
{
	return inputs->budgeted && forced != SLUICE_HYBRID ? SLUICE_EAGER : SLUICE_HYBRID;
}

static void count_protocol(struct sluice_counters *counters, enum sluice_protocol protocol)
{
	static_assert(offsetof(struct sluice_counters, invite) -
				      offsetof(struct sluice_counters, eager) ==
			      SLUICE_INVITE * sizeof(uint64_t),
		      "the counters are in the order of enum sluice_protocol");
	(*(uint64_t *)((char *)counters + offsetof(struct sluice_counters, eager) +
		       protocol * sizeof(uint64_t)))++;
}

/* Learns how long the application computes after it posts, and how late the receiver is. */
static void start_learning(struct sluice_long_send *send, struct sluice_engine *engine,
			   enum sluice_protocol protocol)
{
	const struct sluice_cost_inputs *inputs = &send->inputs;
	struct sluice_op *op = send->op;
	uint64_t expected_ns = 4 * (uint64_t)inputs->costs->latency_ns;

	sluice_learn_posted(engine, SLUICE_OP_SEND);
	if (op->id != send->rts.id || protocol == SLUICE_INVITE)
		return;
	if (protocol == SLUICE_EAGER)
		expected_ns += 2 * sluice_bulk_ns(inputs);
	sluice_learn_start(op, expected_ns);
}

static int send_long(struct sluice_op *op, struct sluice_request *request)
{
	struct sluice_engine *engine = op->engine;
	int forced = sluice_choose_forced(op->peer, true, request->tag, request->layout.len), err;
	bool inject = request->flags & FI_INJECT;
	struct sluice_long_send send;
	enum sluice_protocol protocol;

	if (!sluice_op_set_layout(op, &request->layout))
		return -FI_ENOMEM;
	if (op->layout.len > SLUICE_ALWAYS_BUFFERED)
		op->posted_ns = sluice_clock_refresh(&engine->env->clock);
	gather_inputs(&send, op, request);
	if (inject && !send.inputs.budgeted && !sluice_budget_admit_inject(engine, op->layout.len))
		return -FI_EAGAIN;
	if (inject && !sluice_op_add_storage(op, op->layout.len))
		return -FI_ENOMEM;
	if (sluice_scheme_needed(op) && !inject)
		forced = sluice_scheme_plan_send(op, &send.inputs, forced);
	do {
		protocol = inject ? choose_for_inject(&send.inputs, forced) :
				    sluice_choose(&send.inputs, forced);
		if (unlikely(op->marks & SLUICE_MARK_TRACED))
			sluice_observe_choice(op, protocol, send.inputs.room);
		err = sluice_protocols[protocol]->send(&send);
	} while (err == -FI_EAGAIN);
	if (err)
		return err == -FI_EBUSY ? -FI_EAGAIN : err;
	count_protocol(sluice_counters_of(engine), protocol);
	if (send.inputs.len > SLUICE_ALWAYS_BUFFERED)
		start_learning(&send, engine, protocol);
	return 0;
}

/* -FI_EBUSY if it must be deferred. */
static int send_now(struct sluice_peer *peer, struct sluice_request *request)
{
	bool inject =
		(request->flags & (FI_INJECT | FI_COMPLETION | SLUICE_CONFIRM_FLAGS)) == FI_INJECT;
	size_t len = request->layout.len;
	struct sluice_op *op;
	int err;

	/* An invite or a refund may have arrived. */
	if ((peer->invites && len > sluice_send_limit(peer) && !sluice_peer_under_way(peer)) ||
	    (!peer->asked_for_budget && needs_budget(peer, request)) ||
	    (request->flags & FI_INJECT && peer->denied_budget))
		sluice_engine_poll_once(peer->engine);
	err = sluice_peer_admit(peer, request->flags);
	if (err)
		return err;
	if (peer->err && inject)
		return peer->err;
	if (request->flags & FI_INJECT && peer->asked_for_budget && needs_budget(peer, request)) {
		sluice_peer_await(peer);
		return -FI_EAGAIN;
	}
	op = sluice_op_new(peer->engine, SLUICE_OP_SEND, request->context,
			   sluice_entry_flags(FI_SEND, request), sluice_marks_for(request->flags));
	if (!op)
		return -FI_ENOMEM;
	op->marks |= (inject ? SLUICE_MARK_INJECT : 0) |
		     (request->flags & SLUICE_CONFIRM_FLAGS ? SLUICE_MARK_CONFIRM : 0);
	op->sent_tag = request->tag;
	sluice_transfer_begin_outgoing(op, peer);
	if (unlikely(peer->engine->trace))
		sluice_observe_send(op, len);
	if (peer->err) {
		sluice_op_fail(op, peer->err);
		sluice_op_finish(op);
	} else if (!sluice_send_fits_envelope(peer, len) || request->flags & FI_MATCH_COMPLETE) {
		err = send_long(op, request);
	} else if (op->marks & SLUICE_MARK_CONFIRM) {
		err = send_and_follow(op, request);
	} else {
		err = sluice_send_whole(peer->engine, peer, request, SLUICE_COMMIT_COMPLETES);
		if (!err)
			sluice_op_finish(op);
		else if (err == -FI_EAGAIN && request->flags & FI_COMPLETION)
			err = send_and_follow(op, request);
	}
	if (err)
		sluice_op_discard(op);
	return err;
}

struct deferred_send {
	struct sluice_deferred base;
	struct sluice_request request;
};

static int start_deferred(struct sluice_peer *peer, struct sluice_deferred *deferred)
{
	return send_now(peer, &container_of(deferred, struct deferred_send, base)->request);
}

static SLUICE_NOINLINE int send_slowly(struct sluice_peer *peer, struct sluice_request *request)
{
	struct sluice_deferred *deferred;
	struct deferred_send *send;
	int err = send_now(peer, request);

	if (err != -FI_EBUSY && (err != -FI_EAGAIN || !(request->flags & FI_FENCE)))
		return err;
	err = sluice_defer(peer, request->flags, sizeof(*send),
			   sluice_deferred_bytes(&request->layout, request->flags), &deferred);
	if (err)
		return err;
	send = container_of(deferred, struct deferred_send, base);
	deferred->start = start_deferred;
	send->request = *request;
	send->request.flags |= SLUICE_RELEASED;
	sluice_deferred_keep(deferred, &send->request.layout, request->flags);
	return 0;
}

static SLUICE_NOINLINE int send_traced(struct sluice_peer *peer, struct sluice_request *request)
{
	int err;

	sluice_trace_post_begin(peer->engine->trace);
	err = send_slowly(peer, request);
	sluice_trace_post_end(peer->engine->trace);
	return err;
}

int sluice_send(struct sluice_peer *peer, struct sluice_request *request)
{
	struct sluice_engine *engine = peer->engine;
	int err;

	if (unlikely(engine->trace))
		return send_traced(peer, request);
	if (!sluice_send_is_short(peer, request) || peer->route->congested)
		return send_slowly(peer, request);
	if (!sluice_slab_has_spare(&engine->pools->ops))
		sluice_slab_grow(&engine->pools->ops);
	err = sluice_send_short(engine, peer, request, engine->sinks[SLUICE_OP_SEND].comp_counter);
	/* A refused send can still be queued, if it has a completion that can be delayed. */
	return err == -FI_EAGAIN && request->flags & FI_COMPLETION ? send_slowly(peer, request) :
								     err;
}
