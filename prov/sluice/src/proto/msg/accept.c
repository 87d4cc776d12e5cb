/* Starts the protocol of a message that has met its receive. */
#include "proto/layout/scheme.h"
#include "proto/msg/protocol.h"

const struct sluice_protocol_ops *const sluice_protocols[SLUICE_PROTOCOLS] = {
	[SLUICE_EAGER] = &sluice_eager,	  [SLUICE_HYBRID] = &sluice_hybrid,
	[SLUICE_STREAM] = &sluice_stream, [SLUICE_READ] = &sluice_read,
	[SLUICE_WRITE] = &sluice_write,	  [SLUICE_INVITE] = &sluice_invite,
};

void sluice_recv_accept(struct sluice_op *op, struct sluice_peer *peer,
			const struct sluice_wire_rts *rts)
{
	if (op->state == SLUICE_OP_NEW)
		sluice_recv_set_state(op, SLUICE_RECV_UNPOSTED);
	sluice_transfer_begin(op, peer);
	op->remote_id = rts->id;
	op->wire_len = sluice_min(rts->len, op->layout.len);
	if (sluice_scheme_needed(op))
		sluice_scheme_begin_landing(op, op->wire_len);
	sluice_protocols[rts->protocol]->accept(op, rts);
}
