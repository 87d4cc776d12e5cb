/* Ending a posted receive without a message. */
#include "proto/msg/internal.h"

void sluice_recv_abort(struct sluice_op *op, int err)
{
	sluice_op_fail(op, err);
	if (op->marks & SLUICE_MARK_MULTI) {
		sluice_multi_retire(op);
		return;
	}
	sluice_match_unpost(&op->engine->matchers[!!(op->entry.flags & FI_TAGGED)], op);
	sluice_op_finish(op);
}

void sluice_recv_cancel(struct sluice_op *op)
{
	bool writable = sluice_op_is_writable(op);

	if (sluice_recv_is_invited(op))
		sluice_peer_tell_word(op->peer, SLUICE_ENV_REVOKE, writable ? SLUICE_WIRE_KEY : 0,
				      op->id);
	if (writable) {
		sluice_recv_set_state(op, SLUICE_RECV_REVOKING);
		sluice_peer_await(op->peer);
	} else {
		sluice_recv_abort(op, -FI_ECANCELED);
	}
}

bool sluice_on_revoked(struct sluice_peer *peer, const void *envelope, size_t len)
{
	const struct sluice_wire_word *revoked = envelope;
	struct sluice_op *op = sluice_op_find(peer, revoked->value);

	if (op && op->state == SLUICE_RECV_REVOKING)
		sluice_recv_abort(op, -FI_ECANCELED);
	return true;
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
