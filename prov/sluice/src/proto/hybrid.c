/* hybrid: the sender copies the payload and completes; the receiver fetches the copy. */
#include "proto/protocol.h"

/* Without one-sided reads, the sender's CPU must send the copy, and it may be busy computing. */
#define COMPUTING_SENDER_NS (1 * SLUICE_MS)
/*
 * On RDMA a longer copy does not pay: it needs as much pinned memory again, and the NIC cannot
 * start until the whole copy is made.
 */
#define LONGEST_OFFLOADED (256 * SLUICE_KIB)

static uint64_t hybrid_cost(const struct sluice_case *known)
{
	uint64_t copy_ns = sluice_memcpy_ns(known),
		 trip_ns = 2 * (uint64_t)known->costs->latency_ns;
	struct sluice_effort sender = { copy_ns, copy_ns }, receiver;

	if (!known->may_copy)
		return SLUICE_IMPOSSIBLE;
	if (known->costs->offloaded && known->len > LONGEST_OFFLOADED)
		return SLUICE_IMPOSSIBLE - 1; /* only if forced */
	if (known->costs->copy_ps_per_byte) {
		uint64_t read_ns = sluice_one_sided_ns(known) - known->blocks_ns;

		receiver.elapsed_ns = read_ns + trip_ns;
		receiver.work_ns = known->costs->offloaded ? 0 : read_ns;
	} else {
		receiver.work_ns = sluice_bulk_ns(known);
		receiver.elapsed_ns = receiver.work_ns + trip_ns + COMPUTING_SENDER_NS;
		sender.work_ns += receiver.work_ns;
	}
	receiver.elapsed_ns += copy_ns - sluice_min(copy_ns, known->late_ns);
	if (!known->late_ns)
		receiver.elapsed_ns += known->receiver_away_ns;
	return sluice_cost(known, sender, receiver);
}

static int hybrid_send(struct sluice_departure *departure)
{
	struct sluice_op *op = departure->op;
	bool completes = !(op->marks & SLUICE_MARK_CONFIRM);
	bool is_long = op->layout.len > SLUICE_ALWAYS_BUFFERED;
	int err;

	if (!(op->marks & SLUICE_MARK_STORAGE) && !sluice_op_add_storage(op, op->layout.len)) {
		departure->known.may_copy = false;
		return -FI_EAGAIN;
	}
	sluice_op_use_storage(op, 0);
	/* An exposed copy is fetched without our help. RDMA must pin it, so only if it is long. */
	if (is_long || (op->layout.len && !departure->known.costs->offloaded))
		sluice_transfer_expose(op, op->layout.len, SLUICE_PEER_READS);
	err = sluice_send_rts(departure, SLUICE_HYBRID,
			      completes ? SLUICE_COMMIT_COMPLETES : SLUICE_COMMIT_AWAITED);
	/* No program relies on a long send being buffered, and a retry would copy it again. */
	if (err == -FI_EBUSY && is_long) {
		completes = false;
		err = sluice_send_rts(departure, SLUICE_HYBRID, SLUICE_COMMIT_AWAITED);
	}
	if (err)
		return err;
	op->marks |= SLUICE_MARK_FETCHABLE;
	if (!completes)
		return 0;
	/* A fence must not wait for the copy, which stays until a receive matches it. */
	op->marks &= ~SLUICE_MARK_OUTGOING;
	op->peer->outgoing--;
	op->peer->unfetched++;
	sluice_op_complete_early(op);
	return 0;
}

const struct sluice_protocol_ops sluice_hybrid = { hybrid_cost, hybrid_send, sluice_read_accept };
