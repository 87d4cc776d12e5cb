/* stream: RTS, CTS, then a bulk. It works on every route and for every buffer. */
#include "proto/protocol.h"

static uint64_t stream_cost(const struct sluice_case *known)
{
	uint64_t bulk_ns = sluice_bulk_ns(known), latency_ns = known->costs->latency_ns;
	struct sluice_effort sender = { bulk_ns, bulk_ns + 2 * latency_ns };
	struct sluice_effort receiver = { bulk_ns, bulk_ns + 3 * latency_ns };

	/* Nothing moves until the sender polls again and sees the CTS. */
	sender.elapsed_ns += sluice_max(known->sender_away_ns, sluice_answer_delay_ns(known));
	if (known->late_ns && known->len > known->room)
		sender.elapsed_ns += known->receiver_away_ns;
	receiver.elapsed_ns +=
		known->sender_away_ns - sluice_min(known->sender_away_ns, known->late_ns);
	return sluice_cost(known, sender, receiver);
}

static int stream_send(struct sluice_departure *departure)
{
	return sluice_send_rts(departure, SLUICE_STREAM, SLUICE_COMMIT_AWAITED);
}

static void stream_accept(struct sluice_op *op, const struct sluice_wire_rts *rts)
{
	sluice_transfer_take(op, NULL);
}

const struct sluice_protocol_ops sluice_stream = { stream_cost, stream_send, stream_accept };
