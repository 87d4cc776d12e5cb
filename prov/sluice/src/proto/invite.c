/*
 * invite: the receiver sends an RTR when it posts, and the sender moves the payload at once.
 *
 * A receive is offered only if it has one source and no earlier receive could take its messages.
 * So the first message from that source to fit its tag, among those that had not yet arrived, is
 * sure to match it, and the sender can tell which that is. Dropping an invite is always safe.
 */
#include <stdlib.h>

#include "proto/protocol.h"

#define LIVE_INVITES 8
#define RECENT_TAGS 16
/* After this many unused invites in a row, only one receive in RETRY_AFTER is offered. */
#define WASTE_LIMIT 3
#define RETRY_AFTER 32

struct sluice_invites {
	uint32_t live_count;
	uint32_t first_recorded;
	uint64_t recent_tags[RECENT_TAGS]; /* by message number */
	struct sluice_wire_rtr live[LIVE_INVITES];
};

static uint64_t invite_cost(const struct sluice_case *known)
{
	uint64_t copy_ns = sluice_one_sided_ns(known), told_ns = copy_ns;
	struct sluice_case punctual = *known;

	if (!known->invited)
		return SLUICE_IMPOSSIBLE;
	punctual.late_ns = 0;
	if (!known->invited_to_write)
		return sluice_eager_push_cost(&punctual);
	/*
	 * The FIN of an RDMA write leaves only when the sender next polls. The receiver posted
	 * earlier, so assume that half of its computing time has passed by then.
	 */
	if (known->costs->offloaded && known->sender_away_ns > copy_ns)
		told_ns = known->sender_away_ns + known->receiver_away_ns / 2;
	/*
	 * An invited sender is the later side, so CPU time taken from its computing counts double.
	 */
	if (!known->costs->offloaded && known->sender_away_ns)
		copy_ns *= 2;
	return sluice_cost(known,
			   (struct sluice_effort){ known->costs->offloaded ? 0 : copy_ns, copy_ns },
			   (struct sluice_effort){ 0, told_ns + known->costs->latency_ns });
}

/* The receiver's side. */

/*
 * Whether an invite beats the protocol that the sender would probably choose without one. Sets
 * `known` to the better kind of invite.
 */
static bool invite_pays(struct sluice_case *known)
{
	uint64_t without = sluice_protocols[sluice_choose(known, SLUICE_UNSET)]->cost(known), with;

	known->invited = true;
	with = invite_cost(known);
	if (known->costs->copy_ps_per_byte) {
		known->invited_to_write = true;
		known->invited_to_write = invite_cost(known) < with;
		with = invite_cost(known);
	}
	/* The RTR costs an envelope, and may be wasted. RDMA latency is mostly not CPU time. */
	with += (known->costs->offloaded ? 1 : 2) * (uint64_t)known->costs->latency_ns;
	return with < without - without / 10;
}

static bool invite_wanted(struct sluice_op *op, struct sluice_peer *peer, bool *to_write)
{
	struct sluice_engine *engine = op->engine;
	int forced = sluice_choose_forced(peer, false, op->entry.tag, op->layout.len);
	struct sluice_case known = {
		.costs = peer->route->costs,
		.len = op->layout.len,
		.room = peer->route->ops->room(peer->route),
		.receiver_away_ns = engine->away[SLUICE_OP_RECV].ns,
		.budgeted = op->layout.len <= (size_t)(peer->share - peer->owed),
		.exposable = true,
	};

	if (forced != SLUICE_UNSET) {
		*to_write = true;
		return forced == SLUICE_INVITE;
	}
	if (!invite_pays(&known))
		return false;
	*to_write = known.invited_to_write;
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
	struct sluice_wire_rtr invite = { .type = SLUICE_ENV_RTR, .id = op->id };
	bool to_write;

	if (peer->err || !invite_wanted(op, peer, &to_write) ||
	    sluice_match_overlapped(&engine->matchers[true], op))
		return;
	op->peer = peer;
	if (to_write && sluice_transfer_expose(op, op->layout.len, SLUICE_PEER_WRITES)) {
		invite.flags = SLUICE_WIRE_KEY;
		invite.key = op->exposure.key;
	} else if (to_write && sluice_choose_forced(peer, false, op->entry.tag, op->layout.len) !=
				       SLUICE_INVITE) {
		return;
	}
	op->marks |= SLUICE_MARK_INVITED;
	invite.next_message = peer->messages_seen;
	invite.away_ns = engine->away[SLUICE_OP_RECV].ns;
	invite.tag = op->entry.tag;
	invite.ignore = op->ignore;
	invite.len = op->layout.len;
	sluice_peer_tell(peer, &invite, sizeof(invite), 0);
}

void sluice_invite_settle(struct sluice_op *op, const struct sluice_wire_rts *rts)
{
	struct sluice_peer *peer = op->peer;
	bool used = rts && rts->protocol == SLUICE_INVITE;

	op->marks &= ~(SLUICE_MARK_INVITED | SLUICE_MARK_REVOKING);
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
		sluice_transfer_unexpose(op);
}

static void invite_accept(struct sluice_op *op, const struct sluice_wire_rts *rts)
{
	if (!(rts->message.flags & SLUICE_WIRE_KEY)) {
		op->wire_len = rts->len;
		sluice_transfer_await(op, true);
	} else if (op->marks & SLUICE_MARK_WRITABLE && rts->invite_id == op->id) {
		sluice_transfer_await(op, false);
	} else {
		sluice_peer_malformed(op->peer);
		sluice_op_fail(op, -FI_EIO);
		sluice_op_finish(op);
	}
}

bool sluice_on_revoked(struct sluice_peer *peer, const void *envelope, size_t len)
{
	const struct sluice_wire_word *revoked = envelope;
	struct sluice_op *op = sluice_op_find(peer, revoked->value);

	if (op && op->marks & SLUICE_MARK_REVOKING)
		sluice_recv_abort(op, -FI_ECANCELED);
	return true;
}

/* The sender's side. */

static bool invite_fits(const struct sluice_wire_rtr *invite, uint64_t tag)
{
	return !((invite->tag ^ tag) & ~invite->ignore);
}

static void invite_drop(struct sluice_invites *invites, struct sluice_wire_rtr *invite)
{
	*invite = invites->live[--invites->live_count];
}

/* Whether a message that crossed the RTR in flight may have matched its receive. */
static bool invite_crossed(const struct sluice_peer *peer, const struct sluice_wire_rtr *invite)
{
	const struct sluice_invites *invites = peer->invites;
	uint32_t crossing = peer->messages_sent - invite->next_message;

	if (crossing > sluice_min(peer->messages_sent - invites->first_recorded, RECENT_TAGS))
		return true;
	for (uint32_t number = invite->next_message; number != peer->messages_sent; number++) {
		if (invite_fits(invite, invites->recent_tags[number % RECENT_TAGS]))
			return true;
	}
	return false;
}

bool sluice_on_rtr(struct sluice_peer *peer, const void *envelope, size_t len)
{
	const struct sluice_wire_rtr *invite = envelope;

	peer->away_ns = invite->away_ns;
	if (!peer->invites) {
		peer->invites = calloc(1, sizeof(*peer->invites));
		if (!peer->invites)
			return true;
		peer->invites->first_recorded = peer->messages_sent;
	}
	if (peer->invites->live_count < LIVE_INVITES && !invite_crossed(peer, invite))
		peer->invites->live[peer->invites->live_count++] = *invite;
	return true;
}

bool sluice_on_revoke(struct sluice_peer *peer, const void *envelope, size_t len)
{
	const struct sluice_wire_word *revoke = envelope;
	struct sluice_invites *invites = peer->invites;

	for (uint32_t i = 0; invites && i < invites->live_count; i++) {
		if (invites->live[i].id == revoke->value)
			invite_drop(invites, &invites->live[i]);
	}
	if (revoke->flags & SLUICE_WIRE_KEY)
		sluice_peer_tell_word(peer, SLUICE_ENV_REVOKED, 0, revoke->value);
	return true;
}

struct sluice_wire_rtr *sluice_invite_find(struct sluice_peer *peer, bool tagged, uint64_t tag)
{
	struct sluice_invites *invites = peer->invites;

	for (uint32_t i = 0; tagged && i < invites->live_count; i++) {
		if (invite_fits(&invites->live[i], tag))
			return &invites->live[i];
	}
	return NULL;
}

void sluice_invite_note_send(struct sluice_peer *peer, bool tagged, uint64_t tag)
{
	struct sluice_wire_rtr *invite = sluice_invite_find(peer, tagged, tag);

	peer->invites->recent_tags[peer->messages_sent % RECENT_TAGS] = tag;
	if (invite)
		invite_drop(peer->invites, invite);
}

static int invite_send(struct sluice_departure *departure)
{
	struct sluice_op *op = departure->op;
	int err;

	if (!departure->known.invited_to_write)
		return sluice_eager_send_as(departure, SLUICE_INVITE);
	if (op->marks & SLUICE_MARK_STORAGE)
		sluice_op_use_storage(op, 0);
	departure->rts.message.flags |= SLUICE_WIRE_KEY;
	departure->rts.invite_id = departure->invite.id;
	err = sluice_send_rts(departure, SLUICE_INVITE, 0);
	if (err)
		return err;
	op->remote_id = departure->invite.id;
	op->wire_len = sluice_min(op->layout.len, departure->invite.len);
	sluice_transfer_give(op, &departure->invite.key);
	return 0;
}

const struct sluice_protocol_ops sluice_invite = { invite_cost, invite_send, invite_accept };
