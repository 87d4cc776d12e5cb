/* Ending an operation: releasing what it holds, and reporting its completion. */
#pragma once

#include "proto/core/op.h"

void sluice_op_finish_slowly(struct sluice_op *op);
/* Frees the operation without a completion. */
void sluice_op_discard(struct sluice_op *op);
/*
 * Reports the completion of a send whose buffer is free, while the transfer continues internally.
 * Without memory, the send completes at the end of the transfer instead.
 */
void sluice_op_complete_early(struct sluice_op *op);
void sluice_op_unexpose(struct sluice_op *op);
/*
 * Detaches a carved receive from its buffer, before the receive is reported. Returns the buffer if
 * that needs a completion of its own afterwards.
 */
struct sluice_op *sluice_multi_leave(struct sluice_op *op);
/* Readies a multi-receive buffer for a completion of its own, which releases it. */
void sluice_multi_prepare_release(struct sluice_op *buffer);

static inline void sluice_op_report(struct sluice_op *op, struct sluice_comp_queue *comp_queue)
{
	sluice_list_append(&comp_queue->ops, &op->link);
	sluice_wait_signal_raise(&comp_queue->wait_signal);
}

/* Whether a completion need only be put in the completion queue. */
static inline bool sluice_sink_is_plain(const struct sluice_sink *sink)
{
	return sink->comp_queue && !sink->comp_counter && !sink->comp_queue->wait_signal.armed;
}

static inline void sluice_op_finish(struct sluice_op *op)
{
	struct sluice_engine *engine = op->engine;
	struct sluice_sink *sink = &engine->sinks[op->kind];

	if (likely(op->marks == SLUICE_MARK_REPORT && sink->comp_queue && !sink->comp_counter))
		sluice_op_report(op, sink->comp_queue);
	else
		sluice_op_finish_slowly(op);
}
