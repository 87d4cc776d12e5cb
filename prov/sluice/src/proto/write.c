/*
 * write: RTS; the receiver answers with a CTS that has a key, and may go on computing; the sender
 * writes, then sends a FIN. An RTS with a key asks the receiver to copy half: see share.c.
 */
#include "proto/protocol.h"

static uint64_t cost_of(const struct sluice_case *known, uint64_t copy_ns, bool shared)
{
	uint64_t latency_ns = known->costs->latency_ns;
	struct sluice_effort sender = { known->costs->offloaded ? 0 : copy_ns,
					copy_ns + (shared ? 4 : 2) * latency_ns };
	struct sluice_effort receiver = { shared ? copy_ns : 0, copy_ns + 3 * latency_ns };

	sender.elapsed_ns += sluice_max(known->sender_away_ns, sluice_answer_delay_ns(known));
	receiver.elapsed_ns +=
		known->sender_away_ns - sluice_min(known->sender_away_ns, known->late_ns);
	if (!known->late_ns)
		receiver.elapsed_ns += known->receiver_away_ns;
	/*
	 * In a shared write, the sender completes only after the receiver polls again and answers.
	 */
	else if (shared)
		sender.elapsed_ns += known->receiver_away_ns;
	return sluice_cost(known, sender, receiver);
}

static uint64_t whole_cost(const struct sluice_case *known)
{
	return cost_of(known, sluice_one_sided_ns(known), false);
}

static uint64_t shared_cost(const struct sluice_case *known)
{
	if (known->costs->offloaded || known->blocks_ns)
		return SLUICE_IMPOSSIBLE;
	return cost_of(known, (sluice_one_sided_ns(known) + known->costs->copy_setup_ns) / 2, true);
}

static uint64_t write_cost(const struct sluice_case *known)
{
	if (!known->costs->copy_ps_per_byte || !known->exposable)
		return SLUICE_IMPOSSIBLE;
	return sluice_min(whole_cost(known), shared_cost(known));
}

static int write_send(struct sluice_departure *departure)
{
	const struct sluice_case *known = &departure->known;

	if (shared_cost(known) < whole_cost(known))
		sluice_transfer_expose(departure->op, known->len, SLUICE_PEER_READS);
	return sluice_send_rts(departure, SLUICE_WRITE, SLUICE_COMMIT_AWAITED);
}

static void write_accept(struct sluice_op *op, const struct sluice_wire_rts *rts)
{
	if (op->wire_len)
		sluice_transfer_expose(op, op->wire_len, SLUICE_PEER_WRITES);
	if (!(rts->message.flags & SLUICE_WIRE_KEY) || !sluice_share_begin(op, &rts->key))
		sluice_transfer_take(op, NULL);
}

const struct sluice_protocol_ops sluice_write = { write_cost, write_send, write_accept };
