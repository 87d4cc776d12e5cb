/* Making operations, and giving them buffers. transfer/finish.h ends them. */
#pragma once

#include "proto/core/state.h"

/* Gives the operation a new id, so that late envelopes and bulks with the old id do not find it. */
void sluice_op_rename(struct sluice_op *op);
/* `err` is negative. The first error is kept, unless it was a truncation. */
void sluice_op_fail(struct sluice_op *op, int err);
bool sluice_op_keep_layout(struct sluice_op *op);
void sluice_op_drop_layout(struct sluice_op *op);
bool sluice_op_add_storage(struct sluice_op *op, size_t len);
void sluice_op_drop_storage(struct sluice_op *op);
/* Copies the payload from `offset` on into the storage, which then replaces the buffer. */
void sluice_op_use_storage(struct sluice_op *op, size_t offset);
/* The operation that a peer named, if it is that peer's and not finished. */
struct sluice_op *sluice_op_find(struct sluice_peer *peer, uint32_t id);

static SLUICE_INLINE struct sluice_op *sluice_op_init(struct sluice_op *op,
						      struct sluice_engine *engine,
						      enum sluice_op_kind kind, void *context,
						      uint64_t flags, uint32_t marks)
{
	op->entry = (struct fi_cq_tagged_entry){ .op_context = context, .flags = flags };
	op->engine = engine;
	op->kind = kind;
	op->state = SLUICE_OP_NEW;
	op->marks = marks;
	op->source = 0;
	return op;
}

static inline struct sluice_op *sluice_op_new(struct sluice_engine *engine,
					      enum sluice_op_kind kind, void *context,
					      uint64_t flags, uint32_t marks)
{
	struct sluice_op *op = sluice_slab_get(&engine->pools->ops);

	return likely(op) ? sluice_op_init(op, engine, kind, context, flags, marks) : NULL;
}

/* Takes over a request's buffer. False without memory. */
static inline bool sluice_op_set_layout(struct sluice_op *op, const struct sluice_layout *layout)
{
	if (likely(layout->kind == SLUICE_CONTIGUOUS)) {
		sluice_layout_contiguous(&op->layout, layout->base, layout->len);
		return true;
	}
	op->layout = *layout;
	return sluice_op_keep_layout(op);
}

static inline uint32_t sluice_marks_for(uint64_t flags)
{
	return flags & FI_COMPLETION ? SLUICE_MARK_REPORT : 0;
}
