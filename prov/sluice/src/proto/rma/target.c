/* RMA and atomics at the target. Every span is checked before any memory is touched. */
#include <rdma/fi_atomic.h>

#include "proto/layout/scheme.h"
#include "proto/rma/rma.h"
#include "proto/transfer/transfer.h"

struct access {
	struct sluice_peer *peer;
	struct sluice_wire_rma header;
	const char *body;
	size_t body_len;
	struct iovec iov[SLUICE_RMA_IOV_LIMIT];
	struct sluice_region *regions[SLUICE_RMA_IOV_LIMIT];
	struct sluice_layout layout;
};

static uint64_t rights_needed(const struct sluice_wire_rma *header)
{
	if (header->type == SLUICE_ENV_READ ||
	    (header->type == SLUICE_ENV_ATOMIC && header->op == FI_ATOMIC_READ))
		return FI_REMOTE_READ;
	if (header->type == SLUICE_ENV_WRITE || header->form == SLUICE_REDUCE_PLAIN)
		return FI_REMOTE_WRITE;
	return FI_REMOTE_READ | FI_REMOTE_WRITE;
}

static enum sluice_wire_status resolve(struct access *access, const struct sluice_wire_span *spans)
{
	struct sluice_engine *engine = access->peer->engine;
	uint64_t rights = rights_needed(&access->header);

	for (int i = 0; i < access->header.spans; i++) {
		struct sluice_wire_span span = spans[i];
		struct sluice_region *region =
			engine->regions ? sluice_table_find(engine->regions, span.key) : NULL;

		if (!region)
			return SLUICE_WIRE_BAD_KEY;
		if (rights & ~(region->access & engine->remote_access))
			return SLUICE_WIRE_DENIED;
		if (span.addr < region->start || span.len > region->len ||
		    span.addr - region->start > region->len - span.len)
			return SLUICE_WIRE_BAD_RANGE;
		access->regions[i] = region;
		access->iov[i] = (struct iovec){
			(void *)((uintptr_t)region->base + span.addr - region->start), span.len
		};
	}
	if (access->header.shape)
		return sluice_scheme_resolve(access->peer, &access->header, access->iov,
					     &access->layout);
	return sluice_layout_iovec(&access->layout, access->iov, access->header.spans) ?
		       SLUICE_WIRE_OK :
		       SLUICE_WIRE_BAD_RANGE;
}

static bool atomic_well_formed(const struct access *access)
{
	const struct sluice_wire_rma *header = &access->header;
	size_t size = header->form <= SLUICE_REDUCE_COMPARE ?
			      sluice_reduce_size(header->datatype, header->op, header->form) :
			      0;
	size_t copies = header->op == FI_ATOMIC_READ	      ? 0 :
			header->form == SLUICE_REDUCE_COMPARE ? 2 :
								1;

	for (int i = 0; size && i < header->spans; i++) {
		if (access->iov[i].iov_len % size)
			return false;
	}
	return size && access->layout.len <= SLUICE_ATOMIC_LIMIT &&
	       access->body_len == copies * access->layout.len;
}

static bool well_formed(const struct access *access)
{
	if (access->header.type == SLUICE_ENV_ATOMIC)
		return atomic_well_formed(access);
	if (access->header.flags & SLUICE_WIRE_INLINE)
		return access->header.type == SLUICE_ENV_WRITE &&
		       access->body_len == access->layout.len;
	return access->body_len ==
	       (access->header.flags & SLUICE_WIRE_KEY ? sizeof(struct sluice_key) : 0);
}

/* The operation keeps the regions from closing, and tells the application of the access. */
static struct sluice_op *begin(const struct access *access)
{
	const struct sluice_wire_rma *header = &access->header;
	bool writes = rights_needed(header) & FI_REMOTE_WRITE;
	uint64_t flags = (header->type == SLUICE_ENV_ATOMIC ? FI_ATOMIC : FI_RMA) |
			 (writes ? FI_REMOTE_WRITE : FI_REMOTE_READ);
	struct sluice_op *op = sluice_op_new(
		access->peer->engine, writes ? SLUICE_OP_REMOTE_WRITE : SLUICE_OP_REMOTE_READ, NULL,
		flags, SLUICE_MARK_INJECT);

	if (!op)
		return NULL;
	if (!sluice_op_set_layout(op, &access->layout)) {
		sluice_op_discard(op);
		return NULL;
	}
	if (writes && header->flags & SLUICE_WIRE_DATA) {
		op->marks |= SLUICE_MARK_REPORT;
		op->entry.flags |= FI_REMOTE_CQ_DATA;
		op->entry.data = header->data;
	}
	sluice_rma_set_state(op, SLUICE_RMA_SERVING);
	for (int i = 0; i < SLUICE_RMA_IOV_LIMIT; i++) {
		op->regions[i] = i < header->spans ? access->regions[i] : NULL;
		if (op->regions[i])
			op->regions[i]->users++;
	}
	op->source = access->peer->incarnation;
	op->entry.len = access->layout.len;
	op->wire_len = access->layout.len;
	op->remote_id = header->id;
	sluice_transfer_begin(op, access->peer);
	sluice_counters_of(op->engine)->rma_served++;
	sluice_counters_of(op->engine)->rma_served_bytes += op->wire_len;
	return op;
}

static void apply_atomic(const struct access *access, char *results)
{
	const struct sluice_wire_rma *header = &access->header;
	size_t size = sluice_reduce_size(header->datatype, header->op, header->form), at = 0;
	const char *compares =
		header->form == SLUICE_REDUCE_COMPARE ? access->body + access->layout.len : NULL;

	for (int i = 0; i < header->spans; at += access->iov[i++].iov_len)
		sluice_reduce(header->datatype, header->op, access->iov[i].iov_base,
			      access->body_len ? access->body + at : NULL,
			      compares ? compares + at : NULL, results ? results + at : NULL,
			      access->iov[i].iov_len / size);
}

/* Serves an access whose request and answer are one envelope each. */
static void serve_at_once(struct access *access, struct sluice_op *op)
{
	struct sluice_route *route = access->peer->route;
	uint8_t type = access->header.type;
	bool fetches = type == SLUICE_ENV_READ ||
		       (type == SLUICE_ENV_ATOMIC && access->header.form != SLUICE_REDUCE_PLAIN);
	size_t len = sizeof(struct sluice_wire_fin) + (fetches ? op->wire_len : 0);
	struct sluice_wire_fin *fin = route->ops->reserve(route, len);

	if (!fin) {
		route->ops->abandon(route, -FI_ENOMEM);
		return;
	}
	*fin = (struct sluice_wire_fin){ .type = SLUICE_ENV_FIN,
					 .your_id = op->remote_id,
					 .away_ns = op->engine->away[SLUICE_OP_RECV].ns };
	if (type == SLUICE_ENV_ATOMIC)
		apply_atomic(access, fetches ? (char *)(fin + 1) : NULL);
	else if (type == SLUICE_ENV_READ)
		sluice_layout_gather(&op->layout, 0, fin + 1, op->wire_len);
	else
		sluice_layout_scatter(&op->layout, 0, access->body, op->wire_len);
	route->ops->commit(route, len, 0);
	sluice_op_finish(op);
}

static void serve(struct access *access, struct sluice_op *op)
{
	const struct sluice_key *key =
		access->header.flags & SLUICE_WIRE_KEY ? (const void *)access->body : NULL;

	if (access->header.type == SLUICE_ENV_READ) {
		if (op->wire_len >
		    access->peer->route->max_envelope - sizeof(struct sluice_wire_fin)) {
			if (sluice_scheme_needed(op))
				sluice_scheme_begin_sending(op);
			sluice_transfer_give(op, key);
		} else {
			serve_at_once(access, op);
		}
	} else if (access->header.type == SLUICE_ENV_ATOMIC ||
		   access->header.flags & SLUICE_WIRE_INLINE) {
		serve_at_once(access, op);
	} else {
		if (sluice_scheme_needed(op))
			sluice_scheme_begin_landing(op, op->wire_len);
		if (key)
			sluice_transfer_take(op, key);
		else
			sluice_transfer_await(op, true);
	}
}

bool sluice_on_rma(struct sluice_peer *peer, const void *envelope, size_t len)
{
	struct access access = { .peer = peer,
				 .header = *(const struct sluice_wire_rma *)envelope };
	size_t header_len =
		sizeof(access.header) + access.header.spans * sizeof(struct sluice_wire_span);
	enum sluice_wire_status status;
	struct sluice_op *op;

	if (access.header.spans > SLUICE_RMA_IOV_LIMIT || len < header_len ||
	    access.header.id & SLUICE_NAME_YOURS)
		return sluice_peer_malformed(peer);
	access.body = (const char *)envelope + header_len;
	access.body_len = len - header_len;
	status = resolve(&access, (const void *)((const char *)envelope + sizeof(access.header)));
	if (status) {
		sluice_transfer_send_fin(peer, access.header.id, status);
		return true;
	}
	if (!well_formed(&access))
		return sluice_peer_malformed(peer);
	op = begin(&access);
	if (op)
		serve(&access, op);
	return op;
}
