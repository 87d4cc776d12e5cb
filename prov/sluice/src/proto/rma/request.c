/* RMA and atomics by message. Each completes when the target has answered. */
#include "proto/core/defer.h"
#include "proto/layout/scheme.h"
#include "proto/rma/internal.h"

/* A complex number of two long doubles. Every other element's size divides this. */
#define LARGEST_ELEMENT 32

static size_t header_len(const struct sluice_rma_request *request)
{
	return sizeof(struct sluice_wire_rma) +
	       request->span_count * sizeof(struct sluice_wire_span);
}

bool sluice_rma_fits_envelope(const struct sluice_peer *peer,
			      const struct sluice_rma_request *request, bool write)
{
	size_t len = request->local.layout.len;

	return write ? header_len(request) + len <= peer->route->max_envelope :
		       sizeof(struct sluice_wire_fin) + len <= SLUICE_MIN_ENVELOPE;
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

	if (request->local.flags & FI_MORE) {
		sluice_defer_flush(op->peer);
		flags = SLUICE_COMMIT_MORE;
	}
	if ((request->local.flags & (FI_INJECT | FI_COMPLETION)) == FI_INJECT)
		flags |= SLUICE_COMMIT_COMPLETES;
	return route->ops->commit(route, header_len(request) + extra, flags) ? 0 : -FI_EAGAIN;
}

/* Sends a request with no payload in it, and with the key if the buffer is exposed. */
static int ask(struct sluice_op *op, uint8_t type, uint8_t flags,
	       const struct sluice_rma_request *request, bool more)
{
	size_t extra = op->exposure.path ? sizeof(op->exposure.key) : 0;
	char *body = reserve(op, type, flags | (extra ? SLUICE_WIRE_KEY : 0), request, extra);

	if (!body)
		return -FI_ENOMEM;
	memcpy(body, &op->exposure.key, extra);
	return commit(op, request, extra, more);
}

static void expose_if_faster(struct sluice_op *op, const struct sluice_rma_request *request,
			     enum sluice_access access)
{
	struct sluice_cost_inputs inputs = {
		.costs = sluice_costs_for(sluice_peer_costs(op->peer), op->layout.len),
		.len = op->layout.len,
	};
	bool faster = sluice_scheme_needed(op) || request->shape ?
			      sluice_scheme_rma_exposes(op, request->shape) :
			      sluice_choose_rma_copy(&inputs);

	if (faster)
		sluice_transfer_expose(op, inputs.len, access);
}

bool sluice_rma_take_buffer(struct sluice_op *op, const struct sluice_rma_request *request)
{
	if (!sluice_op_set_layout(op, &request->local.layout))
		return false;
	if (!(request->local.flags & FI_INJECT))
		return true;
	if (!sluice_op_add_storage(op, op->layout.len))
		return false;
	sluice_op_use_storage(op, 0);
	return true;
}

/* Sends the request for a write of `len` bytes, and behind it the payload unless it is exposed. */
static int ask_to_write(struct sluice_op *op, const struct sluice_rma_request *request,
			uint8_t flags, size_t len)
{
	bool exposed = op->exposure.path;
	int err = ask(op, SLUICE_ENV_WRITE, flags, request, !exposed);

	if (!err && !exposed) {
		op->wire_len = len;
		sluice_transfer_push(op, op->id, true);
	}
	return err;
}

int sluice_rma_request_write(struct sluice_op *op, struct sluice_rma_request *request,
			     uint8_t flags)
{
	size_t len = request->local.layout.len;

	if (sluice_rma_fits_envelope(op->peer, request, true)) {
		char *body =
			reserve(op, SLUICE_ENV_WRITE, flags | SLUICE_WIRE_INLINE, request, len);

		if (!body)
			return -FI_ENOMEM;
		sluice_layout_gather(&request->local.layout, 0, body, len);
		return commit(op, request, len, false);
	}
	if (!sluice_rma_take_buffer(op, request))
		return -FI_ENOMEM;
	if (sluice_scheme_needed(op))
		sluice_scheme_begin_sending(op);
	expose_if_faster(op, request, SLUICE_PEER_READS);
	return ask_to_write(op, request, flags, len);
}

static void await_reply(struct sluice_op *op, size_t len)
{
	op->wire_len = len;
	if (len)
		sluice_transfer_await(op, false);
}

int sluice_rma_request_read(struct sluice_op *op, struct sluice_rma_request *request, uint8_t flags)
{
	if (!sluice_op_set_layout(op, &request->local.layout))
		return -FI_ENOMEM;
	if (sluice_scheme_needed(op) && op->layout.len > SLUICE_MIN_ENVELOPE)
		sluice_scheme_begin_landing(op, op->layout.len);
	expose_if_faster(op, request, SLUICE_PEER_WRITES);
	await_reply(op, op->layout.len);
	return ask(op, SLUICE_ENV_READ, flags, request, false);
}

int sluice_rma_request_part(struct sluice_op *op, uint64_t key, uint64_t addr, size_t len,
			    bool expose)
{
	struct sluice_rma_request request = { .spans = &(struct fi_rma_iov){ addr, len, key },
					      .span_count = 1 };
	bool write = op->kind == SLUICE_OP_WRITE;

	sluice_transfer_set_state(op, SLUICE_TRANSFER_IDLE);
	sluice_op_unexpose(op);
	if (expose)
		sluice_transfer_expose(op, op->layout.len,
				       write ? SLUICE_PEER_READS : SLUICE_PEER_WRITES);
	if (write)
		return ask_to_write(op, &request, 0, len);
	await_reply(op, len);
	return ask(op, SLUICE_ENV_READ, 0, &request, false);
}

/* Results come back in envelopes too, and the peer's may be shorter than ours. */
static size_t piece_len(const struct sluice_op *op, const struct sluice_rma_request *request)
{
	size_t room = op->peer->route->max_envelope - header_len(request);

	if (request->form == SLUICE_REDUCE_PLAIN)
		return room / LARGEST_ELEMENT * LARGEST_ELEMENT;
	return SLUICE_ATOMIC_PIECE / (request->form == SLUICE_REDUCE_COMPARE ? 2 : 1);
}

static int send_piece(struct sluice_op *op, struct sluice_rma_request *request, size_t offset,
		      size_t len, bool more)
{
	size_t operands = request->local.layout.len ? len : 0;
	size_t compares = request->form == SLUICE_REDUCE_COMPARE ? len : 0;
	char *body =
		reserve(op, SLUICE_ENV_ATOMIC, SLUICE_WIRE_INLINE, request, operands + compares);
	struct sluice_wire_rma *rma;

	if (!body)
		return -FI_ENOMEM;
	rma = (struct sluice_wire_rma *)(body - header_len(request));
	rma->offset = offset;
	rma->piece = len;
	if (operands)
		sluice_layout_gather(&request->local.layout, offset, body, operands);
	if (compares)
		sluice_layout_gather(&request->compare, offset, body + operands, compares);
	return commit(op, request, operands + compares, more);
}

/* All the pieces are committed at once, so that no later atomic operation can come between them. */
int sluice_rma_request_atomic(struct sluice_op *op, struct sluice_rma_request *request)
{
	bool fetches = request->form != SLUICE_REDUCE_PLAIN;
	size_t total = fetches ? request->result.len : request->local.layout.len;
	size_t piece = piece_len(op, request), len = sluice_min(piece, total);
	int err;

	if (fetches && !sluice_op_set_layout(op, &request->result))
		return -FI_ENOMEM;
	await_reply(op, op->layout.len);
	err = send_piece(op, request, 0, len, len < total);
	/* Once it has begun, the route may not refuse it. */
	if (!err)
		request->local.flags &= ~FI_INJECT;
	for (size_t offset = len; !err && offset < total; offset += len) {
		len = sluice_min(piece, total - offset);
		if (send_piece(op, request, offset, len, offset + len < total)) {
			op->peer->route->ops->abandon(op->peer->route, -FI_ENOMEM);
			break;
		}
	}
	return err;
}
