/* Moves a payload between two operations that know each other, by bulk or by one-sided copy. */
#include "mem/memcheck.h"
#include "proto/scheme.h"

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
	struct sluice_route *route = op->peer->route;

	op->exposure.key.shape = 0;
	if (!route->costs->copy_ps_per_byte ||
	    (sluice_scheme_needed(op) ?
		     !sluice_scheme_expose(op, len, access) :
		     route->ops->expose(route, &op->layout, len, access, &op->exposure)))
		return false;
	op->marks |=
		SLUICE_MARK_EXPOSED | (access == SLUICE_PEER_WRITES ? SLUICE_MARK_WRITABLE : 0);
	return true;
}

void sluice_transfer_unexpose(struct sluice_op *op)
{
	if (!(op->marks & SLUICE_MARK_EXPOSED))
		return;
	if (op->exposure.key.shape)
		sluice_describe_release(op->peer, op->exposure.key.shape);
	op->peer->route->ops->unexpose(op->peer->route, &op->exposure);
	op->marks &= ~(SLUICE_MARK_EXPOSED | SLUICE_MARK_WRITABLE);
}

void sluice_transfer_send_fin(struct sluice_peer *peer, uint32_t id, enum sluice_wire_status status)
{
	struct sluice_wire_fin fin = { .type = SLUICE_ENV_FIN,
				       .status = status,
				       .your_id = id,
				       .away_ns = peer->engine->away[SLUICE_OP_RECV].ns };

	sluice_peer_tell(peer, &fin, sizeof(fin), 0);
}

void sluice_transfer_finish_and_tell(struct sluice_op *op)
{
	if (op->marks & SLUICE_MARK_SCHEME)
		sluice_scheme_unpack(op);
	sluice_transfer_send_fin(op->peer, op->remote_id, SLUICE_WIRE_OK);
	sluice_op_finish(op);
}

/* The side that has the payload. */

static void bulk_done(struct sluice_bulk *bulk, int err)
{
	struct sluice_op *op = container_of(bulk, struct sluice_op, bulk);

	sluice_learn_answered(op);
	if (err)
		sluice_op_fail(op, err);
	if (!err && op->marks & SLUICE_MARK_AWAITS_FIN) {
		sluice_op_set_state(op, SLUICE_AWAITING_PEER);
		sluice_peer_await(op->peer);
	} else {
		sluice_op_finish(op);
	}
}

void sluice_transfer_push(struct sluice_op *op, uint32_t name, bool urgent)
{
	sluice_op_set_state(op, SLUICE_MOVING);
	op->layout.scheme = SLUICE_PIPELINE;
	op->bulk = (struct sluice_bulk){ .layout = &op->layout,
					 .len = op->wire_len,
					 .name = name,
					 .confirm = op->marks & SLUICE_MARK_CONFIRM,
					 .urgent = urgent,
					 .done = bulk_done };
	op->peer->route->ops->send_bulk(op->peer->route, &op->bulk);
}

static bool start_copy(struct sluice_op *op, const struct sluice_key *key, bool write,
		       void (*done)(struct sluice_copy *copy, int err))
{
	struct sluice_route *route = op->peer->route;

	if (!key || !route->costs->copy_ps_per_byte)
		return false;
	sluice_op_set_state(op, SLUICE_MOVING);
	op->copy = (struct sluice_copy){ .layout = &op->layout,
					 .len = op->wire_len,
					 .key = *key,
					 .write = write,
					 .done = done };
	if ((sluice_scheme_needed(op) || key->shape) && !sluice_scheme_prepare_copy(op))
		return false;
	return !route->ops->copy(route, &op->copy);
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

bool sluice_on_cts(struct sluice_peer *peer, const void *envelope, size_t len)
{
	const struct sluice_wire_cts cts = *(const struct sluice_wire_cts *)envelope;
	struct sluice_op *op = sluice_op_find(peer, cts.your_id);

	if (!op || op->state != SLUICE_AWAITING_PEER || !cts.len || cts.len > op->layout.len)
		return sluice_peer_malformed(peer);
	peer->away_ns = cts.away_ns;
	sluice_learn_answered(op);
	if (cts.flags & SLUICE_WIRE_SHARED) {
		sluice_share_write(op, &cts);
		return true;
	}
	sluice_transfer_unexpose(op);
	op->remote_id = cts.id;
	op->wire_len = cts.len;
	sluice_transfer_give(op, cts.flags & SLUICE_WIRE_KEY ? &cts.key : NULL);
	return true;
}

/* The side that receives the payload. */

static void landed(struct sluice_op *op)
{
	if (op->kind == SLUICE_OP_REMOTE_WRITE)
		sluice_transfer_finish_and_tell(op);
	else
		sluice_op_finish(op);
}

void sluice_transfer_await(struct sluice_op *op, bool named)
{
	sluice_op_set_state(op, SLUICE_LANDING);
	op->missing = op->wire_len;
	op->high = 0;
	if (!op->missing) {
		landed(op);
	} else if (named) {
		op->marks |= SLUICE_MARK_NAMED;
		sluice_list_append(&op->peer->named, &op->named);
	}
}

void sluice_transfer_send_cts(struct sluice_op *op)
{
	struct sluice_wire_cts cts = { .type = SLUICE_ENV_CTS,
				       .your_id = op->remote_id,
				       .id = op->id,
				       .away_ns = op->engine->away[SLUICE_OP_RECV].ns,
				       .len = op->wire_len };

	if (op->marks & SLUICE_MARK_WRITABLE) {
		cts.flags =
			SLUICE_WIRE_KEY | (op->marks & SLUICE_MARK_SHARED ? SLUICE_WIRE_SHARED : 0);
		cts.key = op->exposure.key;
	}
	sluice_transfer_await(op, false);
	sluice_peer_tell(op->peer, &cts, sizeof(cts), SLUICE_COMMIT_AWAITED);
}

static void read_done(struct sluice_copy *copy, int err)
{
	struct sluice_op *op = container_of(copy, struct sluice_op, copy);

	if (err) {
		sluice_transfer_send_cts(op);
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
		sluice_transfer_send_cts(op);
}

static struct sluice_op *find_landing(struct sluice_peer *peer, uint32_t name)
{
	struct sluice_op *op;

	if (name & SLUICE_NAME_YOURS) {
		op = sluice_op_find(peer, name & ~SLUICE_NAME_YOURS);
		return op && op->state == SLUICE_LANDING ? op : NULL;
	}
	/* Bulks leave in the order of their RTSs, so the match is nearly always the first entry. */
	sluice_list_for_each(&peer->named, op, named) {
		if (op->remote_id == name)
			return op;
	}
	return NULL;
}

bool sluice_transfer_land(struct sluice_peer *peer, uint32_t name, uint64_t offset,
			  const void *data, size_t len)
{
	struct sluice_op *op = find_landing(peer, name);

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

/* Either side. */

static int status_to_error(uint8_t status)
{
	switch (status) {
	case SLUICE_WIRE_BAD_KEY:
		return -FI_ENOKEY;
	case SLUICE_WIRE_BAD_RANGE:
	case SLUICE_WIRE_DENIED:
		return -FI_EACCES;
	default:
		return -FI_EIO;
	}
}

static bool expects_fin(const struct sluice_op *op, uint8_t status, size_t len)
{
	if (op->state == SLUICE_LANDING && (status || len))
		return op->kind == SLUICE_OP_READ && (status || len == op->wire_len);
	if (op->state == SLUICE_LANDING)
		return op->marks & SLUICE_MARK_WRITABLE;
	return !len && (op->state == SLUICE_AWAITING_PEER || op->marks & SLUICE_MARK_AWAITS_FIN);
}

bool sluice_on_fin(struct sluice_peer *peer, const void *envelope, size_t len)
{
	const struct sluice_wire_fin *fin = envelope;
	struct sluice_op *op = sluice_op_find(peer, fin->your_id);

	len -= sizeof(*fin);
	if (op && op->marks & SLUICE_MARK_SHARED) {
		sluice_share_end(op, !fin->status);
		return true;
	}
	if (!op || !expects_fin(op, fin->status, len))
		return sluice_peer_malformed(peer);
	peer->away_ns = fin->away_ns;
	sluice_learn_answered(op);
	if (fin->status)
		sluice_op_fail(op, status_to_error(fin->status));
	else if (len)
		sluice_layout_scatter(&op->layout, 0, fin + 1, len);
	else if (op->state == SLUICE_LANDING)
		sluice_memcheck_written(&op->layout, op->wire_len);
	op->marks &= ~SLUICE_MARK_AWAITS_FIN;
	/* If the route still has the bulk, bulk_done() finishes the operation. */
	if (op->state != SLUICE_MOVING)
		sluice_op_finish(op);
	return true;
}
