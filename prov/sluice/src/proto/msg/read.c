/* read: the RTS carries a key; the receiver reads the sender's buffer, then sends a FIN. */
#include "proto/msg/protocol.h"

static int read_send(struct sluice_long_send *send)
{
	if (!sluice_transfer_expose(send->op, send->inputs.len, SLUICE_PEER_READS)) {
		send->inputs.exposable = false;
		return -FI_EAGAIN;
	}
	return sluice_send_rts(send, SLUICE_READ, SLUICE_COMMIT_AWAITED);
}

void sluice_read_accept(struct sluice_op *op, const struct sluice_wire_rts *rts)
{
	sluice_transfer_take(op, rts->message.flags & SLUICE_WIRE_KEY ? &rts->key : NULL);
}

const struct sluice_protocol_ops sluice_read = { read_send, sluice_read_accept };
