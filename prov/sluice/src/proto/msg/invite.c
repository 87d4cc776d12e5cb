/*
 * invite: the receiver sends an RTR when it posts, and the sender moves the payload at once.
 *
 * A receive is offered only if it has one source and no earlier receive could take its messages.
 * So the first message from that source to fit its tag, among those that had not yet arrived, is
 * sure to match it, and the sender can tell which that is. Dropping an invite is always safe.
 */
#include "proto/msg/protocol.h"
#include "proto/transfer/pipeline.h"

/* After this many unused invites in a row, only one receive in RETRY_AFTER is offered. */
#define WASTE_LIMIT 3
#define RETRY_AFTER 32

/* The receiver's side. */

static bool invite_wanted(struct sluice_op *op, struct sluice_peer *peer, bool *to_write)
{
	struct sluice_engine *engine = op->engine;
	int forced = sluice_choose_forced(peer, false, op->entry.tag, op->layout.len);
	struct sluice_cost_inputs inputs = {
		.costs = sluice_costs_for(sluice_peer_costs(peer), op->layout.len),
		.len = op->layout.len,
		.room = sluice_pipeline_room(peer),
		.receiver_away_ns = engine->away[SLUICE_OP_RECV].ns,
		.budgeted = op->layout.len <= (size_t)(peer->share - peer->owed),
		.exposable = true,
	};

	if (forced != SLUICE_UNSET) {
		*to_write = true;
		return forced == SLUICE_INVITE;
	}
	if (!sluice_choose_invite(&inputs))
		return false;
	*to_write = inputs.invited_to_write;
	if (peer->wasted_invites < WASTE_LIMIT)
		return true;
	if (++peer->wasted_invites < WASTE_LIMIT + RETRY_AFTER)
		return false;
	peer->wasted_invites = WASTE_LIMIT - 1;
	return true;
}

void sluice_invite_offer(struct sluice_op *op, struct sluice_peer *peer)
{
	struct sluice_engine *engine = op->engine;
	struct sluice_wire_rtr rtr = { .type = SLUICE_ENV_RTR, .id = op->id };
	bool to_write;

	if (peer->err || !invite_wanted(op, peer, &to_write) ||
	    sluice_match_overlapped(&engine->matchers[true], op))
		return;
	op->peer = peer;
	if (to_write && sluice_transfer_expose(op, op->layout.len, SLUICE_PEER_WRITES)) {
		rtr.flags = SLUICE_WIRE_KEY;
		rtr.key = op->exposure.key;
	} else if (to_write && sluice_choose_forced(peer, false, op->entry.tag, op->layout.len) !=
				       SLUICE_INVITE) {
		return;
	}
	sluice_recv_set_state(op, SLUICE_RECV_INVITED);
	rtr.next_message = peer->messages_seen;
	rtr.away_ns = engine->away[SLUICE_OP_RECV].ns;
	rtr.tag = op->entry.tag;
	rtr.ignore = op->ignore;
	rtr.len = op->layout.len;
	sluice_peer_tell(peer, &rtr, sizeof(rtr), 0);
}

void sluice_invite_settle(struct sluice_op *op, const struct sluice_wire_rts *rts)
{
	struct sluice_peer *peer = op->peer;
	bool used = rts && rts->protocol == SLUICE_INVITE;

	sluice_recv_set_state(op, SLUICE_RECV_POSTED);
	/*
	 * The fast completion path keeps the id, and a late REVOKED must not find this operation.
	 */
	if (!rts)
		sluice_op_rename(op);
	if (used) {
		peer->wasted_invites = 0;
	} else {
		sluice_counters_of(op->engine)->invites_wasted++;
		if (peer->wasted_invites < WASTE_LIMIT)
			peer->wasted_invites++;
	}
	if (!used || !(rts->message.flags & SLUICE_WIRE_KEY))
		sluice_op_unexpose(op);
}

static void invite_accept(struct sluice_op *op, const struct sluice_wire_rts *rts)
{
	if (!(rts->message.flags & SLUICE_WIRE_KEY)) {
		op->wire_len = rts->len;
		sluice_transfer_await(op, true);
	} else if (sluice_op_is_writable(op) && rts->invite_id == op->id) {
		sluice_transfer_await(op, false);
	} else {
		sluice_peer_malformed(op->peer);
		sluice_op_fail(op, -FI_EIO);
		sluice_op_finish(op);
	}
}

/* The sender's side. */

static int invite_send(struct sluice_long_send *send)
{
	struct sluice_op *op = send->op;
	int err;

	if (!send->inputs.invited_to_write)
		return sluice_eager_send_as(send, SLUICE_INVITE);
	if (op->storage)
		sluice_op_use_storage(op, 0);
	send->rts.message.flags |= SLUICE_WIRE_KEY;
	send->rts.invite_id = send->rtr.id;
	err = sluice_send_rts(send, SLUICE_INVITE, 0);
	if (err)
		return err;
	sluice_send_set_state(op, SLUICE_SEND_SENDING);
	op->remote_id = send->rtr.id;
	op->wire_len = sluice_min(op->layout.len, send->rtr.len);
	sluice_transfer_give(op, &send->rtr.key);
	return 0;
}

const struct sluice_protocol_ops sluice_invite = { invite_send, invite_accept };
