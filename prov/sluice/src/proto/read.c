/* read: the RTS carries a key; the receiver reads the sender's buffer, then sends a FIN. */
#include "proto/protocol.h"

static uint64_t read_cost(const struct sluice_case *known)
{
	uint64_t copy_ns = sluice_one_sided_ns(known), latency_ns = known->costs->latency_ns;
	struct sluice_effort sender = { 0,
					sluice_answer_delay_ns(known) + copy_ns + 2 * latency_ns };
	struct sluice_effort receiver = { known->costs->offloaded ? 0 : copy_ns,
					  copy_ns + latency_ns };

	if (!known->costs->copy_ps_per_byte || !known->exposable)
		return SLUICE_IMPOSSIBLE;
	/* A receiver that posted first starts reading only when it next polls. */
	if (!known->late_ns)
		receiver.elapsed_ns += known->receiver_away_ns;
	/*
	 * A late receiver starts the RDMA read at once, but sends the FIN only when it next polls.
	 */
	else if (known->costs->offloaded)
		sender.elapsed_ns += known->receiver_away_ns;
	return sluice_cost(known, sender, receiver);
}

static int read_send(struct sluice_departure *departure)
{
	if (!sluice_transfer_expose(departure->op, departure->known.len, SLUICE_PEER_READS)) {
		departure->known.exposable = false;
		return -FI_EAGAIN;
	}
	return sluice_send_rts(departure, SLUICE_READ, SLUICE_COMMIT_AWAITED);
}

void sluice_read_accept(struct sluice_op *op, const struct sluice_wire_rts *rts)
{
	sluice_transfer_take(op, rts->message.flags & SLUICE_WIRE_KEY ? &rts->key : NULL);
}

const struct sluice_protocol_ops sluice_read = { read_cost, read_send, sluice_read_accept };
