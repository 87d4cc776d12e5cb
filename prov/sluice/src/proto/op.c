#include "mem/long_copy.h"
#include "mem/shape.h"
#include "proto/observe.h"
#include "proto/scheme.h"

#define NUMBER_MASK ((1U << SLUICE_OP_NUMBER_BITS) - 1)

static void number_op(void *object, uint32_t number)
{
	((struct sluice_op *)object)->id = number;
}

void sluice_pools_init(struct sluice_pools *pools)
{
	*pools = (struct sluice_pools){ 0 };
	sluice_slab_init(&pools->ops, sizeof(struct sluice_op), NUMBER_MASK, number_op);
	sluice_slab_init(&pools->unexpected, sizeof(struct sluice_unexpected), UINT32_MAX, NULL);
}

void sluice_pools_free(struct sluice_pools *pools)
{
	sluice_slab_free(&pools->ops);
	sluice_slab_free(&pools->unexpected);
	sluice_buffers_free(&pools->buffers);
}

struct sluice_op *sluice_op_find(struct sluice_peer *peer, uint32_t id)
{
	struct sluice_op *op = sluice_slab_at(&peer->engine->pools->ops, id & NUMBER_MASK);

	if (!op || op->id != id || !(op->marks & (SLUICE_MARK_ACTIVE | SLUICE_MARK_INVITED)))
		return NULL;
	return op->peer == peer ? op : NULL;
}

void sluice_op_fail(struct sluice_op *op, int err)
{
	/*
	 * FI_ETRUNC implies that the bytes which fit have arrived, so a real failure replaces it.
	 */
	if (op->marks & SLUICE_MARK_FAILED && op->err != -FI_ETRUNC)
		return;
	op->marks |= SLUICE_MARK_FAILED;
	op->err = err;
	op->olen = 0;
}

static size_t iov_bytes(const struct sluice_op *op)
{
	return op->layout.iov_count * sizeof(struct iovec);
}

bool sluice_op_keep_layout(struct sluice_op *op)
{
	if (op->layout.kind == SLUICE_SHAPED) {
		sluice_shape_get(op->layout.shape);
	} else {
		struct iovec *iov = sluice_buffer_get(&op->engine->pools->buffers, iov_bytes(op));

		if (!iov)
			return false;
		op->layout.iov = memcpy(iov, op->layout.iov, iov_bytes(op));
	}
	op->marks |= SLUICE_MARK_IOV;
	return true;
}

void sluice_op_drop_layout(struct sluice_op *op)
{
	sluice_scheme_count(op);
	if (op->layout.kind == SLUICE_SHAPED)
		sluice_shape_put(op->layout.shape);
	else
		sluice_buffer_put(&op->engine->pools->buffers, (void *)op->layout.iov,
				  iov_bytes(op));
	op->marks &= ~SLUICE_MARK_IOV;
}

bool sluice_op_add_storage(struct sluice_op *op, size_t len)
{
	op->storage = sluice_buffer_get(&op->engine->pools->buffers, len);
	if (!op->storage)
		return false;
	op->storage_len = len;
	op->engine->copied_bytes += len;
	op->marks |= SLUICE_MARK_STORAGE;
	return true;
}

void sluice_op_drop_storage(struct sluice_op *op)
{
	sluice_buffer_put(&op->engine->pools->buffers, op->storage, op->storage_len);
	op->engine->copied_bytes -= op->storage_len;
	op->marks &= ~SLUICE_MARK_STORAGE;
}

void sluice_op_use_storage(struct sluice_op *op, size_t offset)
{
	size_t len = op->layout.len;

	sluice_gather_long(&op->layout, offset, (char *)op->storage + offset, len - offset);
	if (op->marks & SLUICE_MARK_IOV)
		sluice_op_drop_layout(op);
	sluice_layout_contiguous(&op->layout, op->storage, len);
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

static void leave_regions(struct sluice_op *op)
{
	for (int i = 0; i < SLUICE_RMA_IOV_LIMIT && op->regions[i]; i++)
		op->regions[i]->users--;
}

void sluice_op_rename(struct sluice_op *op)
{
	op->id = (op->id + NUMBER_MASK + 1) & ~SLUICE_NAME_YOURS;
}

static void undo(struct sluice_op *op)
{
	uint32_t marks = op->marks;

	sluice_transfer_unexpose(op);
	if (marks & SLUICE_MARK_ACTIVE)
		sluice_list_remove(&op->link);
	if (marks & SLUICE_MARK_OUTGOING)
		op->peer->outgoing--;
	else if (marks & SLUICE_MARK_FETCHABLE)
		op->peer->unfetched--;
	if (marks & SLUICE_MARK_NAMED)
		sluice_list_remove(&op->named);
	if (marks & SLUICE_MARK_TIMED)
		op->engine->timed--;
	if (marks & SLUICE_MARK_STORAGE)
		sluice_op_drop_storage(op);
	if (marks & SLUICE_MARK_REGIONS)
		leave_regions(op);
	if (marks & SLUICE_MARK_HOLDER) {
		op->held->holder = NULL;
		op->held->err = marks & SLUICE_MARK_FAILED ? op->err : 0;
	}
	if (marks & SLUICE_MARK_SCHEME)
		sluice_scheme_undo(op);
	if (marks & SLUICE_MARK_IOV)
		sluice_op_drop_layout(op);
	op->marks &= SLUICE_MARK_REPORT | SLUICE_MARK_INJECT | SLUICE_MARK_FAILED;
	sluice_op_set_state(op, SLUICE_IDLE);
	sluice_op_rename(op);
}

void sluice_op_discard(struct sluice_op *op)
{
	undo(op);
	sluice_slab_put(&op->engine->pools->ops, op);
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
	if (unlikely(op->marks & SLUICE_MARK_SCHEME))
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
