/*
 * stream: RTS, CTS, then a bulk. It works on every route and for every buffer. Where the pipeline
 * will move the bulk, its first chunk follows the RTS at once.
 */
#include "proto/msg/protocol.h"
#include "proto/transfer/pipeline.h"

static int stream_send(struct sluice_long_send *send)
{
	struct sluice_op *op = send->op;
	bool primes = !send->inputs.late_ns && sluice_peer_under_way(op->peer) == 1 &&
		      sluice_pipeline_can_prime(op->peer, op->layout.len);
	int err;

	if (primes)
		send->rts.message.flags |= SLUICE_WIRE_INLINE;
	err = sluice_send_rts(send, SLUICE_STREAM, SLUICE_COMMIT_AWAITED);
	if (!err && primes)
		sluice_transfer_prime(op);
	return err;
}

static void stream_accept(struct sluice_op *op, const struct sluice_wire_rts *rts)
{
	if (rts->message.flags & SLUICE_WIRE_INLINE)
		sluice_transfer_accept_name(op);
	sluice_transfer_take(op, NULL);
}

const struct sluice_protocol_ops sluice_stream = { stream_send, stream_accept };
