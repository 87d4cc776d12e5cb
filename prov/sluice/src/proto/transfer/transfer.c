/* Moves a payload between two operations that know each other, by bulk or by one-sided copy. */
#include "proto/transfer/transfer.h"

#include "mem/memcheck.h"
#include "proto/layout/scheme.h"
#include "proto/transfer/pipeline.h"
#include "proto/transfer/stripe.h"

void sluice_transfer_begin(struct sluice_op *op, struct sluice_peer *peer)
{
	op->peer = peer;
	op->marks |= SLUICE_MARK_ACTIVE;
	sluice_list_append(&op->engine->active, &op->link);
}

void sluice_transfer_begin_outgoing(struct sluice_op *op, struct sluice_peer *peer)
{
	sluice_transfer_begin(op, peer);
	op->marks |= SLUICE_MARK_OUTGOING;
	peer->outgoing++;
}

bool sluice_transfer_expose(struct sluice_op *op, size_t len, enum sluice_access access)
{
	struct sluice_path *path = sluice_peer_best_path(op->peer);
	bool exposed;

	op->exposure = (struct sluice_exposure){ .access = access };
	if (!path)
		return false;
	exposed = sluice_scheme_needed(op) ?
			  sluice_scheme_expose(op, path, len, access) :
			  !path->lane->ops->expose(path, &op->layout, len, access, &op->exposure);
	op->exposure.path = path;
	op->exposure.key.lane = path->lane->id;
	/* Even if this rail has refused, the others' registration caches must see the reuse. */
	if (sluice_stripe_applies(path, len) && op->layout.kind == SLUICE_CONTIGUOUS &&
	    !op->exposure.key.shape)
		sluice_stripe_expose(&op->exposure, &op->layout, len);
	if (exposed)
		return true;
	sluice_stripe_unexpose(&op->exposure);
	op->exposure.path = NULL;
	return false;
}

static void send_fin(struct sluice_peer *peer, uint32_t id, enum sluice_wire_status status,
		     uint32_t age_ns)
{
	struct sluice_wire_fin fin = { .type = SLUICE_ENV_FIN,
				       .status = status,
				       .your_id = id,
				       .away_ns = peer->engine->away[SLUICE_OP_RECV].ns,
				       .age_ns = age_ns };

	sluice_peer_tell(peer, &fin, sizeof(fin), 0);
}

void sluice_transfer_send_fin(struct sluice_peer *peer, uint32_t id, enum sluice_wire_status status)
{
	send_fin(peer, id, status, UINT32_MAX);
}

void sluice_transfer_finish_and_tell(struct sluice_op *op)
{
	if (op->scheme)
		sluice_scheme_unpack(op);
	send_fin(op->peer, op->remote_id, SLUICE_WIRE_OK, sluice_learn_age(op));
	sluice_op_finish(op);
}

/* The side that has the payload. */

static void bulk_done(struct sluice_bulk *bulk, int err)
{
	struct sluice_op *op = container_of(bulk, struct sluice_op, bulk);

	sluice_learn_delivered(op);
	if (err)
		sluice_op_fail(op, err);
	if (op->state == SLUICE_RMA_REQUESTED && !(op->marks & SLUICE_MARK_FAILED)) {
		sluice_transfer_set_state(op, SLUICE_TRANSFER_IDLE);
		sluice_peer_await(op->peer);
	} else {
		sluice_op_finish(op);
	}
}

static void make_bulk(struct sluice_op *op)
{
	op->layout.scheme = SLUICE_PIPELINE;
	op->bulk = (struct sluice_bulk){ .layout = &op->layout,
					 .confirm = op->marks & SLUICE_MARK_CONFIRM,
					 .done = bulk_done };
}

void sluice_transfer_prime(struct sluice_op *op)
{
	sluice_transfer_set_state(op, SLUICE_TRANSFER_PRIMED);
	make_bulk(op);
	op->bulk.len = op->layout.len;
	op->bulk.name = op->id;
	sluice_pipeline_prime(op->peer, &op->bulk);
}

void sluice_transfer_push(struct sluice_op *op, uint32_t name, bool urgent)
{
	if (op->transfer != SLUICE_TRANSFER_PRIMED)
		make_bulk(op);
	sluice_transfer_set_state(op, SLUICE_TRANSFER_MOVING);
	op->bulk.len = op->wire_len;
	op->bulk.name = name;
	op->bulk.urgent = urgent;
	sluice_pipeline_send(op->peer, &op->bulk);
}

static bool start_copy(struct sluice_op *op, const struct sluice_key *key, bool write,
		       void (*done)(struct sluice_copy *copy, int err))
{
	struct sluice_path *path = key ? sluice_peer_path_on(op->peer, key->lane) : NULL;

	if (!path)
		return false;
	sluice_transfer_set_state(op, SLUICE_TRANSFER_MOVING);
	op->copy = (struct sluice_copy){ .layout = &op->layout,
					 .len = op->wire_len,
					 .key = *key,
					 .write = write,
					 .done = done };
	if ((sluice_scheme_needed(op) || key->shape) && !sluice_scheme_prepare_copy(op))
		return false;
	return !sluice_stripe_copy(path, &op->copy);
}

static void write_done(struct sluice_copy *copy, int err)
{
	struct sluice_op *op = container_of(copy, struct sluice_op, copy);

	if (err)
		sluice_transfer_give(op, NULL);
	else
		sluice_transfer_finish_and_tell(op);
}

void sluice_transfer_give(struct sluice_op *op, const struct sluice_key *key)
{
	if (!start_copy(op, key, true, write_done))
		sluice_transfer_push(op, op->remote_id | SLUICE_NAME_YOURS, true);
}

/* The side that receives the payload. */

static void landed(struct sluice_op *op)
{
	if (op->kind == SLUICE_OP_REMOTE_WRITE)
		sluice_transfer_finish_and_tell(op);
	else
		sluice_op_finish(op);
}

void sluice_transfer_accept_name(struct sluice_op *op)
{
	sluice_list_append(&op->peer->named, &op->named);
}

static void note_buffer(struct sluice_op *op)
{
	struct sluice_paths *paths = sluice_peer_paths(op->peer);
	struct sluice_lane *lane = paths && paths->first ? paths->first->lane : NULL;

	if (lane && lane->ops->note_buffer && op->layout.kind == SLUICE_CONTIGUOUS &&
	    !op->exposure.path)
		lane->ops->note_buffer(lane, op->layout.base,
				       sluice_min(op->wire_len, op->layout.len));
}

void sluice_transfer_await(struct sluice_op *op, bool named)
{
	if (op->kind == SLUICE_OP_RECV && op->wire_len > SLUICE_ALWAYS_BUFFERED)
		note_buffer(op);
	sluice_transfer_set_state(op, SLUICE_TRANSFER_LANDING);
	op->missing = op->wire_len;
	op->high = 0;
	if (!op->missing)
		landed(op);
	else if (named)
		sluice_transfer_accept_name(op);
}

void sluice_transfer_send_cts(struct sluice_op *op, uint8_t flags)
{
	struct sluice_wire_cts cts = { .type = SLUICE_ENV_CTS,
				       .your_id = op->remote_id,
				       .id = op->id,
				       .away_ns = op->engine->away[SLUICE_OP_RECV].ns,
				       .age_ns = sluice_learn_age(op),
				       .len = op->wire_len };

	if (sluice_op_is_writable(op)) {
		cts.flags = SLUICE_WIRE_KEY | flags;
		cts.key = op->exposure.key;
	}
	sluice_transfer_await(op, false);
	sluice_peer_tell(op->peer, &cts, sizeof(cts), SLUICE_COMMIT_AWAITED);
}

static void read_done(struct sluice_copy *copy, int err)
{
	struct sluice_op *op = container_of(copy, struct sluice_op, copy);

	if (err) {
		sluice_transfer_send_cts(op, 0);
		return;
	}
	sluice_memcheck_written(&op->layout, op->wire_len);
	sluice_transfer_finish_and_tell(op);
}

void sluice_transfer_take(struct sluice_op *op, const struct sluice_key *key)
{
	if (!op->wire_len)
		sluice_transfer_finish_and_tell(op);
	else if (!start_copy(op, key, false, read_done))
		sluice_transfer_send_cts(op, 0);
}

struct sluice_op *sluice_transfer_find(struct sluice_peer *peer, uint32_t name)
{
	struct sluice_op *op;

	if (name & SLUICE_NAME_YOURS) {
		op = sluice_op_find(peer, name & ~SLUICE_NAME_YOURS);
		return op && op->transfer == SLUICE_TRANSFER_LANDING ? op : NULL;
	}
	/* Bulks leave in the order of their RTSs, so the match is nearly always the first entry. */
	sluice_list_for_each(&peer->named, op, named) {
		if (op->remote_id == name && op->transfer == SLUICE_TRANSFER_LANDING)
			return op;
	}
	return NULL;
}

bool sluice_transfer_land(struct sluice_peer *peer, uint32_t name, uint64_t offset,
			  const void *data, size_t len)
{
	struct sluice_op *op = sluice_transfer_find(peer, name);

	if (!op)
		return false;
	if (unlikely(len > op->missing || offset > op->wire_len - len))
		return sluice_peer_malformed(peer);
	if (likely(offset < op->layout.len))
		sluice_layout_scatter(&op->layout, offset, data,
				      sluice_min(len, op->layout.len - offset));
	op->high = sluice_max(op->high, offset + len);
	op->missing -= len;
	if (!op->missing)
		landed(op);
	return true;
}
