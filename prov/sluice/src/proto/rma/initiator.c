/* RMA and atomics at the initiator. Each completes when the target has answered. */
#include "proto/layout/scheme.h"
#include "proto/rma/rma.h"
#include "proto/transfer/transfer.h"

static size_t header_len(const struct sluice_rma_request *request)
{
	return sizeof(struct sluice_wire_rma) +
	       request->span_count * sizeof(struct sluice_wire_span);
}

/* Writes the request's header, and returns where `extra` more bytes go. */
static char *reserve(struct sluice_op *op, uint8_t type, uint8_t flags,
		     const struct sluice_rma_request *request, size_t extra)
{
	struct sluice_route *route = op->peer->route;
	uint8_t shape = request->shape ? sluice_describe(op->peer, request->shape, false) : 0;
	struct sluice_wire_span *spans;
	struct sluice_wire_rma *rma;

	if (request->shape && !shape)
		return NULL;
	rma = route->ops->reserve(route, header_len(request) + extra);
	if (!rma)
		return NULL;
	*rma = (struct sluice_wire_rma){
		.type = type,
		.flags = flags | (request->local.flags & FI_REMOTE_CQ_DATA ? SLUICE_WIRE_DATA : 0),
		.spans = request->span_count,
		.form = request->form,
		.datatype = request->datatype,
		.op = request->op,
		.shape = shape,
		.id = op->id,
		.data = request->local.data,
	};
	spans = (struct sluice_wire_span *)(rma + 1);
	for (size_t i = 0; i < request->span_count; i++)
		spans[i] = (struct sluice_wire_span){ request->spans[i].addr, request->spans[i].len,
						      request->spans[i].key };
	return (char *)(spans + request->span_count);
}

/* Returns 0, or -FI_EAGAIN for an inject that the route refuses. */
static int commit(struct sluice_op *op, const struct sluice_rma_request *request, size_t extra,
		  bool more)
{
	struct sluice_route *route = op->peer->route;
	unsigned int flags = SLUICE_COMMIT_AWAITED | (more ? SLUICE_COMMIT_MORE : 0);

	if ((request->local.flags & (FI_INJECT | FI_COMPLETION)) == FI_INJECT)
		flags |= SLUICE_COMMIT_COMPLETES;
	return route->ops->commit(route, header_len(request) + extra, flags) ? 0 : -FI_EAGAIN;
}

/* Sends a request with no payload in it, and with the key if the buffer is exposed. */
static int ask(struct sluice_op *op, uint8_t type, const struct sluice_rma_request *request,
	       bool more)
{
	size_t extra = op->exposure.path ? sizeof(op->exposure.key) : 0;
	char *body = reserve(op, type, extra ? SLUICE_WIRE_KEY : 0, request, extra);

	if (!body)
		return -FI_ENOMEM;
	memcpy(body, &op->exposure.key, extra);
	return commit(op, request, extra, more);
}

static bool expose_if_faster(struct sluice_op *op, const struct sluice_rma_request *request,
			     enum sluice_access access)
{
	struct sluice_cost_inputs inputs = { .costs = sluice_peer_costs(op->peer),
					     .len = op->layout.len };
	bool faster = sluice_scheme_needed(op) || request->shape ?
			      sluice_scheme_rma_exposes(op, request->shape) :
			      sluice_choose_rma_copy(&inputs);

	return faster && sluice_transfer_expose(op, inputs.len, access);
}

static int start_write(struct sluice_op *op, struct sluice_rma_request *request)
{
	size_t len = request->local.layout.len;
	bool exposed;
	int err;

	if (header_len(request) + len <= op->peer->route->max_envelope) {
		char *body = reserve(op, SLUICE_ENV_WRITE, SLUICE_WIRE_INLINE, request, len);

		if (!body)
			return -FI_ENOMEM;
		sluice_layout_gather(&request->local.layout, 0, body, len);
		return commit(op, request, len, false);
	}
	if (!sluice_op_set_layout(op, &request->local.layout))
		return -FI_ENOMEM;
	if (request->local.flags & FI_INJECT) {
		if (!sluice_op_add_storage(op, len))
			return -FI_ENOMEM;
		sluice_op_use_storage(op, 0);
	}
	if (sluice_scheme_needed(op))
		sluice_scheme_begin_sending(op);
	exposed = expose_if_faster(op, request, SLUICE_PEER_READS);
	err = ask(op, SLUICE_ENV_WRITE, request, !exposed);
	if (!err && !exposed) {
		op->wire_len = len;
		sluice_transfer_push(op, op->id, true);
	}
	return err;
}

static void await_reply(struct sluice_op *op)
{
	op->wire_len = op->layout.len;
	if (op->wire_len)
		sluice_transfer_await(op, false);
}

static int start_read(struct sluice_op *op, struct sluice_rma_request *request)
{
	if (!sluice_op_set_layout(op, &request->local.layout))
		return -FI_ENOMEM;
	if (sluice_scheme_needed(op) && op->layout.len > SLUICE_MIN_ENVELOPE)
		sluice_scheme_begin_landing(op, op->layout.len);
	expose_if_faster(op, request, SLUICE_PEER_WRITES);
	await_reply(op);
	return ask(op, SLUICE_ENV_READ, request, false);
}

static int start_atomic(struct sluice_op *op, struct sluice_rma_request *request)
{
	size_t operands = request->local.layout.len;
	size_t compares = request->form == SLUICE_REDUCE_COMPARE ? operands : 0;
	char *body;

	if (request->form != SLUICE_REDUCE_PLAIN && !sluice_op_set_layout(op, &request->result))
		return -FI_ENOMEM;
	body = reserve(op, SLUICE_ENV_ATOMIC, SLUICE_WIRE_INLINE, request, operands + compares);
	if (!body)
		return -FI_ENOMEM;
	sluice_layout_gather(&request->local.layout, 0, body, operands);
	if (compares)
		sluice_layout_gather(&request->compare, 0, body + operands, compares);
	await_reply(op);
	return commit(op, request, operands + compares, false);
}

static int initiate(struct sluice_peer *peer, struct sluice_rma_request *request, uint64_t flags,
		    int (*start)(struct sluice_op *op, struct sluice_rma_request *request),
		    uint64_t *counter, uint64_t *bytes)
{
	size_t len =
		flags == (FI_ATOMIC | FI_READ) ? request->result.len : request->local.layout.len;
	int err = sluice_peer_admit(peer, request->local.flags);
	struct sluice_op *op;

	if (err)
		return err;
	op = sluice_op_new(peer->engine, flags & FI_READ ? SLUICE_OP_READ : SLUICE_OP_WRITE,
			   request->local.context, flags, sluice_marks_for(request->local.flags));
	if (!op)
		return -FI_ENOMEM;
	sluice_layout_contiguous(&op->layout, NULL, 0);
	sluice_transfer_begin_outgoing(op, peer);
	if (peer->err) {
		sluice_op_fail(op, peer->err);
		sluice_op_finish(op);
		return 0;
	}
	sluice_rma_set_state(op, SLUICE_RMA_REQUESTED);
	err = start(op, request);
	if (err) {
		sluice_op_discard(op);
		return err;
	}
	++*counter;
	*bytes += len;
	return 0;
}

int sluice_rma_write(struct sluice_peer *peer, struct sluice_rma_request *request)
{
	return initiate(peer, request, FI_RMA | FI_WRITE, start_write,
			&sluice_counters_of(peer->engine)->rma_writes,
			&sluice_counters_of(peer->engine)->rma_write_bytes);
}

int sluice_rma_read(struct sluice_peer *peer, struct sluice_rma_request *request)
{
	return initiate(peer, request, FI_RMA | FI_READ, start_read,
			&sluice_counters_of(peer->engine)->rma_reads,
			&sluice_counters_of(peer->engine)->rma_read_bytes);
}

int sluice_rma_atomic(struct sluice_peer *peer, struct sluice_rma_request *request)
{
	return initiate(peer, request,
			FI_ATOMIC | (request->form == SLUICE_REDUCE_PLAIN ? FI_WRITE : FI_READ),
			start_atomic, &sluice_counters_of(peer->engine)->atomics,
			&sluice_counters_of(peer->engine)->atomic_bytes);
}
