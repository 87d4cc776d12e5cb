#include "proto/transfer/finish.h"

#include "proto/core/observe.h"
#include "proto/layout/scheme.h"
#include "proto/transfer/pipeline.h"
#include "proto/transfer/stripe.h"

void sluice_op_unexpose(struct sluice_op *op)
{
	struct sluice_path *path = op->exposure.path;

	if (!path)
		return;
	if (op->exposure.key.shape)
		sluice_describe_release(op->peer, op->exposure.key.shape);
	if (path->lane->ops->unexpose)
		path->lane->ops->unexpose(path->lane, &op->exposure);
	sluice_stripe_unexpose(&op->exposure);
	op->exposure.path = NULL;
}

static void leave_regions(struct sluice_op *op)
{
	for (int i = 0; i < SLUICE_RMA_IOV_LIMIT && op->regions[i]; i++)
		op->regions[i]->users--;
	op->regions[0] = NULL;
}

static void undo(struct sluice_op *op)
{
	uint32_t marks = op->marks;

	sluice_op_unexpose(op);
	if (marks & SLUICE_MARK_ACTIVE)
		sluice_list_remove(&op->link);
	if (marks & SLUICE_MARK_OUTGOING)
		op->peer->outgoing--;
	else if (marks & SLUICE_MARK_FETCHABLE)
		op->peer->unfetched--;
	if (marks & SLUICE_MARK_ACCESS) {
		op->peer->paths->accesses--;
		op->peer->paths->unordered -= !!(marks & SLUICE_MARK_UNORDERED);
	}
	if (op->transfer == SLUICE_TRANSFER_PRIMED)
		sluice_pipeline_forget(op->peer, &op->bulk);
	if (op->named.next)
		sluice_list_remove(&op->named);
	op->named.next = NULL;
	op->engine->timed -= !!op->due_ns;
	op->due_ns = 0;
	if (op->storage)
		sluice_op_drop_storage(op);
	leave_regions(op);
	if (op->held) {
		op->held->holder = NULL;
		op->held->err = marks & SLUICE_MARK_FAILED ? op->err : 0;
		op->held = NULL;
	}
	if (op->scheme)
		sluice_scheme_undo(op);
	if (marks & SLUICE_MARK_IOV)
		sluice_op_drop_layout(op);
	op->marks &= SLUICE_MARK_REPORT | SLUICE_MARK_INJECT | SLUICE_MARK_FAILED;
	op->state = SLUICE_OP_NEW;
	sluice_transfer_set_state(op, SLUICE_TRANSFER_IDLE);
	sluice_op_rename(op);
}

void sluice_op_discard(struct sluice_op *op)
{
	undo(op);
	sluice_slab_put(&op->engine->pools->ops, op);
}

/*
 * If no message's completion can carry FI_MULTI_RECV, the buffer gets an uncounted one of its own.
 */
void sluice_multi_prepare_release(struct sluice_op *buffer)
{
	if (buffer->marks & SLUICE_MARK_FAILED)
		buffer->entry.flags |= FI_MULTI_RECV;
	else
		buffer->entry.flags = FI_MULTI_RECV;
	buffer->marks |= SLUICE_MARK_REPORT;
}

struct sluice_op *sluice_multi_leave(struct sluice_op *op)
{
	struct sluice_op *buffer = op->parent;

	op->marks &= ~SLUICE_MARK_CHILD;
	if (--buffer->children || buffer->state == SLUICE_RECV_POSTED)
		return NULL;
	if (buffer->marks & SLUICE_MARK_FAILED) {
		sluice_multi_prepare_release(buffer);
		return buffer;
	}
	op->entry.flags |= FI_MULTI_RECV;
	op->marks |= SLUICE_MARK_REPORT;
	sluice_op_discard(buffer);
	return NULL;
}

static void count(struct sluice_comp_counter *comp_counter, const struct sluice_op *op)
{
	/* A probe that misses is an answer, not a failure. */
	if (!(op->marks & SLUICE_MARK_FAILED))
		comp_counter->succeeded++;
	else if (op->err != -FI_ENOMSG)
		comp_counter->failed++;
	sluice_wait_signal_raise(&comp_counter->wait_signal);
}

/* Counts a remote write once for each region, however many of its spans lie there. */
static void count_in_regions(const struct sluice_op *op)
{
	for (int i = 0; i < SLUICE_RMA_IOV_LIMIT && op->regions[i]; i++) {
		int first = 0;

		while (op->regions[first] != op->regions[i])
			first++;
		if (first == i && op->regions[i]->writes)
			count(op->regions[i]->writes, op);
	}
}

static void finish_one(struct sluice_op *op)
{
	struct sluice_engine *engine = op->engine;
	struct sluice_sink *sink = &engine->sinks[op->kind];
	bool reported =
		op->marks & SLUICE_MARK_REPORT ||
		(op->marks & (SLUICE_MARK_FAILED | SLUICE_MARK_INJECT)) == SLUICE_MARK_FAILED;

	if (unlikely(op->marks & SLUICE_MARK_TRACED))
		sluice_observe_finish(op);
	if (unlikely(op->scheme))
		sluice_scheme_unpack(op);
	if (sink->comp_counter && !(op->marks & SLUICE_MARK_MULTI))
		count(sink->comp_counter, op);
	if (op->kind == SLUICE_OP_REMOTE_WRITE && !(op->marks & SLUICE_MARK_FAILED))
		count_in_regions(op);
	if (!reported || !sink->comp_queue) {
		sluice_op_discard(op);
		return;
	}
	undo(op);
	sluice_op_report(op, sink->comp_queue);
}

void sluice_op_finish_slowly(struct sluice_op *op)
{
	struct sluice_op *buffer = op->marks & SLUICE_MARK_CHILD ? sluice_multi_leave(op) : NULL;

	finish_one(op);
	if (buffer)
		finish_one(buffer);
}

void sluice_op_complete_early(struct sluice_op *op)
{
	struct sluice_op *stand_in = sluice_op_new(op->engine, op->kind, op->entry.op_context,
						   op->entry.flags, op->marks & SLUICE_MARK_REPORT);

	if (!stand_in)
		return;
	if (unlikely(op->marks & SLUICE_MARK_TRACED))
		sluice_observe_finish(op);
	op->kind = SLUICE_OP_OWN;
	sluice_op_finish(stand_in);
}
