/* eager: the payload follows its RTS at once, whether or not a receive is posted. */
#include "proto/protocol.h"

uint64_t sluice_eager_push_cost(const struct sluice_case *known)
{
	uint64_t bulk_ns = sluice_bulk_ns(known);
	struct sluice_effort sender = { bulk_ns, bulk_ns };
	struct sluice_effort receiver = { bulk_ns, bulk_ns + known->costs->latency_ns };

	/* The part beyond `room` moves only while both sides are polling. */
	if (known->len > known->room) {
		sender.elapsed_ns += known->late_ns + known->receiver_away_ns;
		receiver.elapsed_ns += known->sender_away_ns;
	}
	/* On RDMA, each chunk is offered, read and released, and the sender waits for all three. */
	if (known->len > known->room && known->costs->offloaded) {
		sender.elapsed_ns += 4 * (uint64_t)known->costs->latency_ns;
		receiver.elapsed_ns += 2 * (uint64_t)known->costs->latency_ns;
	}
	return sluice_cost(known, sender, receiver);
}

static uint64_t eager_cost(const struct sluice_case *known)
{
	/* An unexpected payload is copied once more, if the receiver polls before it posts. */
	uint64_t risk_ns = sluice_memcpy_ns(known) / (known->late_ns ? 2 : 16);

	return known->budgeted ? sluice_eager_push_cost(known) + risk_ns : SLUICE_IMPOSSIBLE;
}

/* Whether copying the payload frees the buffer sooner than the acknowledgement would. */
static bool worth_copying(const struct sluice_peer *peer, const struct sluice_case *known)
{
	/* In a stream to a receiver that is waiting, the next send hides this one's round trip. */
	if (sluice_peer_under_way(peer) > 1 && known->len > SLUICE_ALWAYS_BUFFERED &&
	    !sluice_answer_delay_ns(known))
		return false;
	return known->may_copy && known->len <= known->room &&
	       sluice_memcpy_ns(known) <
		       2 * (uint64_t)known->costs->latency_ns + sluice_answer_delay_ns(known);
}

int sluice_eager_send_as(struct sluice_departure *departure, enum sluice_protocol protocol)
{
	struct sluice_op *op = departure->op;
	bool injected = op->marks & SLUICE_MARK_STORAGE;
	bool copying = injected || (worth_copying(op->peer, &departure->known) &&
				    sluice_op_add_storage(op, op->layout.len));
	uint32_t id = op->id;
	int err = sluice_send_rts(departure, protocol,
				  SLUICE_COMMIT_MORE | (injected ? SLUICE_COMMIT_COMPLETES : 0));

	if (err)
		return err;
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

static int eager_send(struct sluice_departure *departure)
{
	struct sluice_peer *peer = departure->op->peer;
	int err = sluice_eager_send_as(departure, SLUICE_EAGER);

	if (!err)
		peer->budget -= sluice_budget_price(departure->known.len);
	return err;
}

static void eager_accept(struct sluice_op *op, const struct sluice_wire_rts *rts)
{
	sluice_budget_refund(op->peer, rts->len);
	op->wire_len = rts->len;
	sluice_transfer_await(op, true);
}

const struct sluice_protocol_ops sluice_eager = { eager_cost, eager_send, eager_accept };
