/*
 * write: RTS; the receiver answers with a CTS that has a key, and may go on computing; the sender
 * writes, then sends a FIN. An RTS with a key asks the receiver to copy half: see share.c.
 */
#include "proto/msg/protocol.h"

static int write_send(struct sluice_long_send *send)
{
	const struct sluice_cost_inputs *inputs = &send->inputs;

	if (sluice_sharing_pays(inputs))
		sluice_transfer_expose(send->op, inputs->len, SLUICE_PEER_READS);
	return sluice_send_rts(send, SLUICE_WRITE, SLUICE_COMMIT_AWAITED);
}

static void write_accept(struct sluice_op *op, const struct sluice_wire_rts *rts)
{
	if (op->wire_len)
		sluice_transfer_expose(op, op->wire_len, SLUICE_PEER_WRITES);
	if (!(rts->message.flags & SLUICE_WIRE_KEY) || !sluice_share_begin(op, &rts->key))
		sluice_transfer_take(op, NULL);
}

const struct sluice_protocol_ops sluice_write = { write_send, write_accept };
