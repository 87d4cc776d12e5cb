/* Multi-receive buffers. The last completion from one carries FI_MULTI_RECV, which releases it. */
#include "proto/msg/internal.h"

static void unpost(struct sluice_op *buffer)
{
	sluice_match_unpost(&buffer->engine->matchers[!!(buffer->entry.flags & FI_TAGGED)], buffer);
}

void sluice_multi_retire(struct sluice_op *buffer)
{
	unpost(buffer);
	if (buffer->children)
		return;
	sluice_multi_prepare_release(buffer);
	sluice_op_finish(buffer);
}

struct sluice_op *sluice_multi_carve(struct sluice_op *buffer, uint64_t len)
{
	struct sluice_layout *rest = &buffer->layout;
	bool used = buffer->entry.buf;
	struct sluice_op *op = NULL;

	/* Only a message too long for a whole buffer is truncated. */
	if (len <= rest->len || !used)
		op = sluice_op_new(buffer->engine, SLUICE_OP_RECV, buffer->entry.op_context,
				   buffer->entry.flags,
				   SLUICE_MARK_CHILD | (buffer->marks & SLUICE_MARK_REPORT));
	if (!op) {
		sluice_multi_retire(buffer);
		return NULL;
	}
	len = sluice_min(len, rest->len);
	op->parent = buffer;
	op->entry.buf = rest->base;
	buffer->entry.buf = rest->base;
	buffer->children++;
	sluice_layout_contiguous(&op->layout, rest->base, len);
	sluice_layout_contiguous(rest, sluice_layout_at(rest, len), rest->len - len);
	if (rest->len < sluice_max(buffer->engine->min_multi_recv, 1))
		unpost(buffer);
	return op;
}
