/* Starts a send: in one envelope if it fits, otherwise by the protocol that the chooser picks. */
#include "proto/observe.h"
#include "proto/plain.h"
#include "proto/scheme.h"

static bool fits_envelope(const struct sluice_peer *peer, size_t len)
{
	return len <= peer->message_limit && sluice_budget_price(len) <= peer->budget;
}

static SLUICE_INLINE int send_whole(struct sluice_peer *peer, struct sluice_request *request,
				    unsigned int commit_flags)
{
	size_t len = request->layout.len;
	struct sluice_wire_message *message =
		peer->route->ops->reserve(peer->route, sizeof(*message) + len);

	if (!message)
		return -FI_ENOMEM;
	sluice_send_describe(message, SLUICE_ENV_MESSAGE, request);
	sluice_layout_gather(&request->layout, 0, message + 1, len);
	if (!sluice_send_commit(peer->engine, peer, request, commit_flags))
		return -FI_EAGAIN;
	peer->budget -= sluice_budget_price(len);
	return 0;
}

/* Sends an empty bulk after the envelope, to learn when it has left or, with CONFIRM, arrived. */
static int send_and_follow(struct sluice_op *op, struct sluice_request *request)
{
	int err = send_whole(op->peer, request, SLUICE_COMMIT_MORE);

	if (err)
		return err;
	op->wire_len = 0;
	sluice_transfer_push(op, op->id, true);
	return 0;
}

int sluice_send_rts(struct sluice_departure *departure, enum sluice_protocol protocol,
		    unsigned int commit_flags)
{
	const struct sluice_wire_message *message = &departure->rts.message;
	bool asks = message->flags & SLUICE_WIRE_ASK;
	struct sluice_op *op = departure->op;
	struct sluice_route *route = op->peer->route;
	struct sluice_wire_rts *rts = route->ops->reserve(route, sizeof(*rts));

	if (!rts)
		return -FI_ENOMEM;
	*rts = departure->rts;
	rts->protocol = protocol;
	if (op->marks & SLUICE_MARK_EXPOSED) {
		rts->message.flags |= SLUICE_WIRE_KEY;
		rts->key = op->exposure.key;
	}
	if (!route->ops->commit(route, sizeof(*rts), commit_flags))
		return -FI_EBUSY;
	sluice_op_set_state(op, SLUICE_AWAITING_PEER);
	op->peer->asked_for_budget |= asks;
	sluice_send_count(sluice_counters_of(op->engine), op->peer,
			  message->flags & SLUICE_WIRE_TAGGED, message->tag, op->layout.len);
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

static void look_for_invite(struct sluice_departure *departure)
{
	struct sluice_peer *peer = departure->op->peer;
	const struct sluice_wire_message *message = &departure->rts.message;
	const struct sluice_wire_rtr *invite =
		sluice_invite_find(peer, message->flags & SLUICE_WIRE_TAGGED, message->tag);

	if (!invite)
		return;
	departure->invite = *invite;
	departure->known.invited = true;
	departure->known.invited_to_write =
		invite->flags & SLUICE_WIRE_KEY && peer->route->costs->copy_ps_per_byte;
	departure->known.late_ns = 0;
}

static void survey(struct sluice_departure *departure, struct sluice_op *op,
		   const struct sluice_request *request)
{
	struct sluice_peer *peer = op->peer;
	size_t len = request->layout.len;

	departure->op = op;
	departure->rts = (struct sluice_wire_rts){ .id = op->id, .len = len };
	sluice_send_describe(&departure->rts.message, SLUICE_ENV_RTS, request);
	departure->known = (struct sluice_case){
		.costs = peer->route->costs,
		.len = len,
		.room = peer->route->ops->room(peer->route),
		.late_ns = peer->late.ns,
		.sender_away_ns = op->engine->away[SLUICE_OP_SEND].ns,
		.receiver_away_ns = peer->away_ns,
		.budgeted = sluice_budget_price(len) <= peer->budget,
		.may_copy = !(op->marks & SLUICE_MARK_CONFIRM) &&
			    sluice_budget_may_copy(op->engine, len),
		.exposable = len > 0,
	};
	if (!departure->known.budgeted)
		departure->rts.message.flags |=
			SLUICE_WIRE_STARVED | (needs_budget(peer, request) ? SLUICE_WIRE_ASK : 0) |
			(sluice_budget_is_flood(op->engine, len) ? SLUICE_WIRE_FLOOD : 0);
	if (request->flags & FI_MATCH_COMPLETE)
		departure->known.budgeted = false;
	else if (peer->invites)
		look_for_invite(departure);
}

/* An inject's buffer must be free on return, which only these two protocols allow. */
static enum sluice_protocol choose_for_inject(const struct sluice_case *known, int forced)
{
	return known->budgeted && forced != SLUICE_HYBRID ? SLUICE_EAGER : SLUICE_HYBRID;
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
static void watch(struct sluice_departure *departure, struct sluice_engine *engine,
		  enum sluice_protocol protocol)
{
	const struct sluice_case *known = &departure->known;
	struct sluice_op *op = departure->op;
	uint64_t expected_ns = 4 * (uint64_t)known->costs->latency_ns;

	sluice_learn_posted(engine, SLUICE_OP_SEND);
	if (op->id != departure->rts.id || protocol == SLUICE_INVITE)
		return;
	if (op->marks & SLUICE_MARK_EXPOSED && protocol != SLUICE_WRITE)
		expected_ns += sluice_max(2 * sluice_one_sided_ns(known),
					  known->costs->offloaded ? known->receiver_away_ns : 0);
	else if (protocol == SLUICE_EAGER)
		expected_ns += 2 * sluice_bulk_ns(known);
	sluice_learn_start(op, expected_ns);
}

static int send_long(struct sluice_op *op, struct sluice_request *request)
{
	struct sluice_engine *engine = op->engine;
	int forced = sluice_choose_forced(op->peer, true, request->tag, request->layout.len), err;
	bool inject = request->flags & FI_INJECT;
	struct sluice_departure departure;
	enum sluice_protocol protocol;

	if (!sluice_op_set_layout(op, &request->layout))
		return -FI_ENOMEM;
	survey(&departure, op, request);
	if (inject && !departure.known.budgeted &&
	    !sluice_budget_admit_inject(engine, op->layout.len))
		return -FI_EAGAIN;
	if (inject && !sluice_op_add_storage(op, op->layout.len))
		return -FI_ENOMEM;
	if (sluice_scheme_needed(op) && !inject)
		forced = sluice_scheme_depart(op, &departure.known, forced);
	do {
		protocol = inject ? choose_for_inject(&departure.known, forced) :
				    sluice_choose(&departure.known, forced);
		if (unlikely(op->marks & SLUICE_MARK_TRACED))
			sluice_observe_choice(op, protocol, departure.known.room);
		err = sluice_protocols[protocol]->send(&departure);
	} while (err == -FI_EAGAIN);
	if (err)
		return err == -FI_EBUSY ? -FI_EAGAIN : err;
	count_protocol(sluice_counters_of(engine), protocol);
	if (departure.known.len > SLUICE_ALWAYS_BUFFERED)
		watch(&departure, engine, protocol);
	return 0;
}

static struct sluice_op *new_send(struct sluice_engine *engine,
				  const struct sluice_request *request)
{
	return sluice_op_new(engine, SLUICE_OP_SEND, request->context,
			     sluice_entry_flags(FI_SEND, request),
			     sluice_marks_for(request->flags));
}

static SLUICE_NOINLINE int send_slowly(struct sluice_peer *peer, struct sluice_request *request)
{
	bool inject =
		(request->flags & (FI_INJECT | FI_COMPLETION | SLUICE_CONFIRM_FLAGS)) == FI_INJECT;
	size_t len = request->layout.len;
	struct sluice_op *op;
	int err;

	/* An invite or a refund may have arrived. */
	if ((peer->invites && len > peer->message_limit && !sluice_peer_under_way(peer)) ||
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
	op = new_send(peer->engine, request);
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
	} else if (!fits_envelope(peer, len) || request->flags & FI_MATCH_COMPLETE) {
		err = send_long(op, request);
	} else if (op->marks & SLUICE_MARK_CONFIRM) {
		err = send_and_follow(op, request);
	} else {
		err = send_whole(peer, request, SLUICE_COMMIT_COMPLETES);
		if (!err)
			sluice_op_finish(op);
		else if (err == -FI_EAGAIN && request->flags & FI_COMPLETION)
			err = send_and_follow(op, request);
	}
	if (err)
		sluice_op_discard(op);
	return err;
}

static SLUICE_NOINLINE int send_traced(struct sluice_peer *peer, struct sluice_request *request)
{
	int err;

	sluice_trace_post_begin(peer->engine->trace);
	err = send_slowly(peer, request);
	sluice_trace_post_end(peer->engine->trace);
	return err;
}

/* The send is finished on return, so it needs an operation only for a completion or a counter. */
static int send_short(struct sluice_engine *engine, struct sluice_peer *peer,
		      struct sluice_request *request)
{
	struct sluice_op *op = NULL;
	int err;

	if (request->flags & FI_COMPLETION || engine->sinks[SLUICE_OP_SEND].comp_counter) {
		op = new_send(engine, request);
		if (unlikely(!op))
			return -FI_ENOMEM;
	}
	err = send_whole(peer, request, SLUICE_COMMIT_COMPLETES);
	if (op && unlikely(err))
		sluice_op_discard(op);
	else if (op)
		sluice_op_finish(op);
	return err;
}

int sluice_send(struct sluice_peer *peer, struct sluice_request *request)
{
	struct sluice_engine *engine = peer->engine;
	int err;

	if (unlikely(engine->trace))
		return send_traced(peer, request);
	if (!fits_envelope(peer, request->layout.len) ||
	    request->flags & (SLUICE_CONFIRM_FLAGS | FI_FENCE) || peer->err ||
	    peer->route->congested)
		return send_slowly(peer, request);
	if (sluice_send_is_plain(engine, peer, request) && sluice_sends_can_be_plain(engine))
		err = sluice_send_plain(engine, peer, request) ? 0 : -FI_EAGAIN;
	else
		err = send_short(engine, peer, request);
	/* A refused send can still be queued, if it has a completion that can be delayed. */
	return err == -FI_EAGAIN && request->flags & FI_COMPLETION ? send_slowly(peer, request) :
								     err;
}
