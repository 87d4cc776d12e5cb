/* hybrid: the sender copies the payload and completes; the receiver fetches the copy. */
#include "proto/msg/protocol.h"

static int hybrid_send(struct sluice_long_send *send)
{
	struct sluice_op *op = send->op;
	bool completes = !(op->marks & SLUICE_MARK_CONFIRM);
	bool is_long = op->layout.len > SLUICE_ALWAYS_BUFFERED;
	int err;

	if (!op->storage && !sluice_op_add_storage(op, op->layout.len)) {
		send->inputs.may_copy = false;
		return -FI_EAGAIN;
	}
	sluice_op_use_storage(op, 0);
	/* An exposed copy is fetched without our help. RDMA must pin it, so only if it is long. */
	if (is_long || (op->layout.len && !send->inputs.costs->offloaded))
		sluice_transfer_expose(op, op->layout.len, SLUICE_PEER_READS);
	err = sluice_send_rts(send, SLUICE_HYBRID,
			      completes ? SLUICE_COMMIT_COMPLETES : SLUICE_COMMIT_AWAITED);
	/* No program relies on a long send being buffered, and a retry would copy it again. */
	if (err == -FI_EBUSY && is_long) {
		completes = false;
		err = sluice_send_rts(send, SLUICE_HYBRID, SLUICE_COMMIT_AWAITED);
	}
	if (err)
		return err;
	op->marks |= SLUICE_MARK_FETCHABLE;
	if (!completes)
		return 0;
	/* A fence must not wait for the copy, which stays until a receive matches it. */
	op->marks &= ~SLUICE_MARK_OUTGOING;
	op->peer->outgoing--;
	op->peer->unfetched++;
	sluice_op_complete_early(op);
	return 0;
}

const struct sluice_protocol_ops sluice_hybrid = { hybrid_send, sluice_read_accept };
