#include "proto/core/op.h"

#include "mem/shape.h"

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

	if (!op || op->id != id || !(op->marks & SLUICE_MARK_ACTIVE || sluice_recv_is_invited(op)))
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

/* Counts the scheme that moved a buffer, when the operation releases the buffer. */
static void count_scheme(const struct sluice_op *op)
{
	struct sluice_counters *counters = sluice_counters_of(op->engine);
	uint8_t scheme = op->layout.scheme;

	/* The peer was offered a one-sided copy, and sent a bulk. */
	if (op->transfer == SLUICE_TRANSFER_LANDING && op->high && scheme != SLUICE_PACK)
		scheme = SLUICE_PIPELINE;
	counters->layout_pack += scheme == SLUICE_PACK;
	counters->layout_pipeline += scheme == SLUICE_PIPELINE;
	counters->layout_sgl += scheme == SLUICE_SGL;
	counters->layout_umr += scheme == SLUICE_UMR;
}

void sluice_op_drop_layout(struct sluice_op *op)
{
	count_scheme(op);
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
	return true;
}

void sluice_op_drop_storage(struct sluice_op *op)
{
	sluice_buffer_put(&op->engine->pools->buffers, op->storage, op->storage_len);
	op->engine->copied_bytes -= op->storage_len;
	op->storage = NULL;
}

void sluice_op_use_storage(struct sluice_op *op, size_t offset)
{
	size_t len = op->layout.len;

	sluice_layout_gather(&op->layout, offset, (char *)op->storage + offset, len - offset);
	if (op->marks & SLUICE_MARK_IOV)
		sluice_op_drop_layout(op);
	sluice_layout_contiguous(&op->layout, op->storage, len);
}

void sluice_op_rename(struct sluice_op *op)
{
	op->id = (op->id + NUMBER_MASK + 1) & ~SLUICE_NAME_YOURS;
}
