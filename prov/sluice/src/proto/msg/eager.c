/* eager: the payload follows its RTS at once, whether or not a receive is posted. */
#include "proto/msg/protocol.h"

/* Whether copying the payload frees the buffer sooner than the acknowledgement would. */
static bool worth_copying(const struct sluice_peer *peer, const struct sluice_cost_inputs *inputs)
{
	/* In a stream to a receiver that is waiting, the next send hides this one's round trip. */
	if (sluice_peer_under_way(peer) > 1 && inputs->len > SLUICE_ALWAYS_BUFFERED &&
	    !sluice_answer_delay_ns(inputs))
		return false;
	return inputs->may_copy && inputs->len <= inputs->room &&
	       sluice_memcpy_ns(inputs) <
		       2 * (uint64_t)inputs->costs->latency_ns + sluice_answer_delay_ns(inputs);
}

int sluice_eager_send_as(struct sluice_long_send *send, enum sluice_protocol protocol)
{
	struct sluice_op *op = send->op;
	bool injected = op->storage;
	bool copying = injected || (worth_copying(op->peer, &send->inputs) &&
				    sluice_op_add_storage(op, op->layout.len));
	uint32_t id = op->id;
	int err = sluice_send_rts(send, protocol,
				  SLUICE_COMMIT_MORE | (injected ? SLUICE_COMMIT_COMPLETES : 0));

	if (err)
		return err;
	sluice_send_set_state(op, SLUICE_SEND_SENDING);
	op->wire_len = op->layout.len;
	sluice_transfer_push(op, id, !copying || op->marks & SLUICE_MARK_CONFIRM);
	if (op->id != id || !copying)
		return 0;
	/* Completing now would leave the unsent bytes to the progress thread, so do not copy. */
	if (op->bulk.sent < op->wire_len && !injected) {
		op->bulk.urgent = true;
		sluice_peer_await(op->peer);
		sluice_op_drop_storage(op);
		return 0;
	}
	/* The copy is only for resending, so it is made while the receiver is already at work. */
	sluice_op_use_storage(op, op->bulk.released);
	if (!(op->marks & SLUICE_MARK_CONFIRM))
		sluice_op_complete_early(op);
	return 0;
}

static int eager_send(struct sluice_long_send *send)
{
	struct sluice_peer *peer = send->op->peer;
	int err = sluice_eager_send_as(send, SLUICE_EAGER);

	if (!err)
		peer->budget -= sluice_budget_price(send->inputs.len);
	return err;
}

static void eager_accept(struct sluice_op *op, const struct sluice_wire_rts *rts)
{
	sluice_budget_refund(op->peer, rts->len);
	op->wire_len = rts->len;
	sluice_transfer_await(op, true);
}

const struct sluice_protocol_ops sluice_eager = { eager_send, eager_accept };
