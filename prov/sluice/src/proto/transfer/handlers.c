/* The envelopes that carry a transfer on: CTS, FIN and CHUNK. */
#include "mem/memcheck.h"
#include "proto/choose/choose.h"
#include "proto/transfer/pipeline.h"
#include "proto/transfer/transfer.h"

/* Whether the next step of a send or an RMA request is the peer's. */
static bool awaits_answer(const struct sluice_op *op)
{
	return op->state == SLUICE_SEND_AWAITING_ANSWER || op->state == SLUICE_RMA_REQUESTED;
}

bool sluice_on_cts(struct sluice_peer *peer, const void *envelope, size_t len)
{
	const struct sluice_wire_cts cts = *(const struct sluice_wire_cts *)envelope;
	struct sluice_op *op = sluice_op_find(peer, cts.your_id);

	if (!op || !awaits_answer(op) || op->transfer > SLUICE_TRANSFER_PRIMED || !cts.len ||
	    cts.len > op->layout.len)
		return sluice_peer_malformed(peer);
	peer->away_ns = cts.away_ns;
	sluice_learn_answered(op, cts.age_ns);
	if (cts.flags & SLUICE_WIRE_SHARED) {
		sluice_share_write(op, &cts);
		return true;
	}
	sluice_op_unexpose(op);
	if (op->state == SLUICE_SEND_AWAITING_ANSWER)
		sluice_send_set_state(op, SLUICE_SEND_SENDING);
	op->remote_id = cts.id;
	op->wire_len = cts.len;
	sluice_transfer_give(
		op, cts.flags & SLUICE_WIRE_KEY && op->transfer == SLUICE_TRANSFER_IDLE ? &cts.key :
											  NULL);
	return true;
}

static int status_to_error(uint8_t status)
{
	switch (status) {
	case SLUICE_WIRE_BAD_KEY:
		return -FI_ENOKEY;
	case SLUICE_WIRE_BAD_RANGE:
	case SLUICE_WIRE_DENIED:
		return -FI_EACCES;
	default:
		return -FI_EIO;
	}
}

static bool expects_fin(const struct sluice_op *op, uint8_t status, size_t len)
{
	if (op->transfer == SLUICE_TRANSFER_LANDING && (status || len))
		return op->kind == SLUICE_OP_READ && len <= op->missing;
	if (op->transfer == SLUICE_TRANSFER_LANDING)
		return sluice_op_is_writable(op);
	return !len && awaits_answer(op);
}

bool sluice_on_fin(struct sluice_peer *peer, const void *envelope, size_t len)
{
	const struct sluice_wire_fin *fin = envelope;
	struct sluice_op *op = sluice_op_find(peer, fin->your_id);

	len -= sizeof(*fin);
	if (op && op->transfer == SLUICE_TRANSFER_SHARING) {
		sluice_share_end(op, !fin->status);
		return true;
	}
	if (!op || !expects_fin(op, fin->status, len))
		return sluice_peer_malformed(peer);
	peer->away_ns = fin->away_ns;
	sluice_learn_answered(op, fin->age_ns);
	if (len && fin->status == SLUICE_WIRE_PARTIAL) {
		sluice_layout_scatter(&op->layout, op->wire_len - op->missing, fin + 1, len);
		op->missing -= len;
		return true;
	}
	/*
	 * Results are missing if the region was closed during an atomic operation, and opened
	 * again.
	 */
	if (fin->status || (len && len != op->missing))
		sluice_op_fail(op, status_to_error(fin->status));
	else if (len)
		sluice_layout_scatter(&op->layout, op->wire_len - len, fin + 1, len);
	else if (op->transfer == SLUICE_TRANSFER_LANDING)
		sluice_memcheck_written(&op->layout, op->wire_len);
	if (op->state == SLUICE_RMA_REQUESTED)
		sluice_rma_set_state(op, SLUICE_RMA_ANSWERED);
	/* If the route still has the bulk, bulk_done() finishes the operation. */
	if (op->transfer != SLUICE_TRANSFER_MOVING)
		sluice_op_finish(op);
	return true;
}

bool sluice_on_chunk(struct sluice_peer *peer, const void *envelope, size_t len)
{
	const struct sluice_wire_chunk chunk = *(const struct sluice_wire_chunk *)envelope;
	struct sluice_op *op = sluice_transfer_find(peer, chunk.name);
	bool fits = op && chunk.len && chunk.len <= op->wire_len &&
		    chunk.offset <= op->wire_len - chunk.len;

	if (fits) {
		sluice_pipeline_read(peer, &chunk);
		return true;
	}
	/*
	 * An early chunk must come again after the CTS. No other will be wanted, so it is dropped.
	 */
	if (op && !(chunk.flags & SLUICE_CHUNK_EARLY))
		sluice_peer_malformed(peer);
	sluice_peer_tell_word(peer, SLUICE_ENV_CHUNK_ACK,
			      chunk.flags & SLUICE_CHUNK_EARLY ? SLUICE_CHUNK_FAILED :
								 SLUICE_CHUNK_LAST,
			      chunk.id);
	return true;
}
