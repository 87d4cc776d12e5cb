/* RMA and atomics at the target. Every span is checked before any memory is touched. */
#include <rdma/fi_atomic.h>

#include "proto/layout/scheme.h"
#include "proto/rma/internal.h"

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
	return size && !header->shape && !(header->offset % size) && !(header->piece % size) &&
	       (uint64_t)header->offset + header->piece <= access->layout.len &&
	       (header->form == SLUICE_REDUCE_PLAIN || header->piece <= SLUICE_ATOMIC_PIECE) &&
	       access->body_len == copies * header->piece;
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

static void count(const struct access *access)
{
	struct sluice_counters *counters = sluice_counters_of(access->peer->engine);

	counters->rma_served++;
	counters->rma_served_bytes += access->layout.len;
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
	count(access);
	return op;
}

static void apply_atomic(const struct access *access, char *results)
{
	const struct sluice_wire_rma *header = &access->header;
	size_t size = sluice_reduce_size(header->datatype, header->op, header->form);
	size_t skip = header->offset, at = 0;
	const char *compares =
		header->form == SLUICE_REDUCE_COMPARE ? access->body + header->piece : NULL;

	for (int i = 0; i < header->spans; i++) {
		size_t before = sluice_min(skip, access->iov[i].iov_len);
		size_t len = sluice_min(access->iov[i].iov_len - before, header->piece - at);

		if (len)
			sluice_reduce(header->datatype, header->op,
				      (char *)access->iov[i].iov_base + before,
				      access->body_len ? access->body + at : NULL,
				      compares ? compares + at : NULL,
				      results ? results + at : NULL, len / size);
		skip -= before;
		at += len;
	}
}

/* Does what one envelope asks, and answers in one. False without memory. */
static bool answer(struct access *access, enum sluice_wire_status status)
{
	struct sluice_route *route = access->peer->route;
	uint8_t type = access->header.type;
	bool atomic = type == SLUICE_ENV_ATOMIC;
	bool fetches =
		atomic ? access->header.form != SLUICE_REDUCE_PLAIN : type == SLUICE_ENV_READ;
	size_t len = atomic ? access->header.piece : access->layout.len;
	size_t fin_len = sizeof(struct sluice_wire_fin) + (fetches ? len : 0);
	char results[SLUICE_ATOMIC_PIECE];
	struct sluice_wire_fin *fin;

	/* An atomic instruction would wait for our stores to a ring, so it comes before them. */
	if (atomic)
		apply_atomic(access, fetches ? results : NULL);
	fin = route->ops->reserve(route, fin_len);
	if (!fin) {
		route->ops->abandon(route, -FI_ENOMEM);
		return false;
	}
	*fin = (struct sluice_wire_fin){ .type = SLUICE_ENV_FIN,
					 .status = status,
					 .your_id = access->header.id,
					 .away_ns = access->peer->engine->away[SLUICE_OP_RECV].ns };
	if (atomic && fetches)
		memcpy(fin + 1, results, len);
	else if (fetches)
		sluice_layout_gather(&access->layout, 0, fin + 1, len);
	else if (!atomic)
		sluice_layout_scatter(&access->layout, 0, access->body, len);
	route->ops->commit(route, fin_len, 0);
	return true;
}

static bool takes_one_answer(const struct access *access)
{
	if (access->header.type != SLUICE_ENV_READ)
		return access->header.type == SLUICE_ENV_ATOMIC ||
		       access->header.flags & SLUICE_WIRE_INLINE;
	return access->layout.len <=
	       access->peer->route->max_envelope - sizeof(struct sluice_wire_fin);
}

/* Whether the application is to learn of the access, from a completion or a counter. */
static bool is_observed(const struct access *access)
{
	const struct sluice_sink *sinks = access->peer->engine->sinks;

	return access->header.spans != 1 || access->regions[0]->writes ||
	       access->header.flags & SLUICE_WIRE_DATA ||
	       sinks[SLUICE_OP_REMOTE_WRITE].comp_counter ||
	       sinks[SLUICE_OP_REMOTE_READ].comp_counter;
}

/* Every piece of an atomic operation names all its spans. Only the last reports how it ended. */
static bool is_last_piece(const struct sluice_wire_rma *header,
			  const struct sluice_wire_span *spans)
{
	uint64_t len = 0;

	for (int i = 0; header->type == SLUICE_ENV_ATOMIC && i < header->spans; i++)
		len += spans[i].len;
	return (uint64_t)header->offset + header->piece >= len;
}

static void serve(struct access *access, struct sluice_op *op)
{
	const struct sluice_key *key =
		access->header.flags & SLUICE_WIRE_KEY ? (const void *)access->body : NULL;

	if (takes_one_answer(access)) {
		if (answer(access, SLUICE_WIRE_OK))
			sluice_op_finish(op);
	} else if (access->header.type == SLUICE_ENV_READ) {
		if (sluice_scheme_needed(op))
			sluice_scheme_begin_sending(op);
		sluice_transfer_give(op, key);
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
	const struct sluice_wire_span *spans =
		(const void *)((const char *)envelope + sizeof(access.header));
	enum sluice_wire_status status;
	struct sluice_op *op;
	bool last;

	if (access.header.spans > SLUICE_RMA_IOV_LIMIT || len < header_len ||
	    access.header.id & SLUICE_NAME_YOURS)
		return sluice_peer_malformed(peer);
	access.body = (const char *)envelope + header_len;
	access.body_len = len - header_len;
	last = is_last_piece(&access.header, spans);
	status = resolve(&access, spans);
	if (status) {
		if (last)
			sluice_transfer_send_fin(peer, access.header.id, status);
		return true;
	}
	if (!well_formed(&access))
		return sluice_peer_malformed(peer);
	if (!last) {
		if (access.header.form == SLUICE_REDUCE_PLAIN)
			apply_atomic(&access, NULL);
		else
			answer(&access, SLUICE_WIRE_PARTIAL);
		return true;
	}
	/* Most short accesses need no operation. */
	if (takes_one_answer(&access) && !is_observed(&access) && !access.header.shape &&
	    !(access.header.flags & SLUICE_WIRE_ASK)) {
		answer(&access, SLUICE_WIRE_OK);
		count(&access);
		return true;
	}
	op = begin(&access);
	if (!op)
		return false;
	/* The export goes first, so that the initiator has it when this access completes. */
	if (access.header.flags & SLUICE_WIRE_ASK && access.header.spans)
		sluice_export_offer(peer, access.regions[0]);
	serve(&access, op);
	return true;
}
