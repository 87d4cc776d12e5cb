/* write: announce; the receiver answers with a key and goes on; the sender writes. */
#include "proto/protocol.h"

static uint64_t write_cost(const struct sluice_case *known)
{
	uint64_t copy_ns = sluice_one_sided_ns(known), latency_ns = known->costs->latency_ns;
	struct sluice_effort sender = { known->costs->offloaded ? 0 : copy_ns,
					copy_ns + 2 * latency_ns };
	struct sluice_effort receiver = { 0, copy_ns + 3 * latency_ns };

	if (!known->costs->copy_ps_per_byte || !known->exposable)
		return SLUICE_IMPOSSIBLE;
	sender.elapsed_ns += sluice_max(known->sender_away_ns, sluice_answer_delay_ns(known));
	receiver.elapsed_ns +=
		known->sender_away_ns - sluice_min(known->sender_away_ns, known->late_ns);
	if (!known->late_ns)
		receiver.elapsed_ns += known->receiver_away_ns;
	return sluice_cost(known, sender, receiver);
}

static int write_send(struct sluice_departure *departure)
{
	return sluice_send_announce(departure, SLUICE_WRITE, false);
}

static void write_accept(struct sluice_op *op, const struct sluice_wire_announce *announce)
{
	if (op->wire_len)
		sluice_transfer_expose(op, op->wire_len, SLUICE_PEER_WRITES);
	sluice_transfer_take(op, NULL);
}

const struct sluice_protocol_ops sluice_write = { write_cost, write_send, write_accept };
