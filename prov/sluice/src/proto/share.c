/*
 * A shared write, for routes on which the CPU does one-sided copies: the sender writes the first
 * half while the receiver reads the second. If either fails, a new CTS asks for the whole payload.
 */
#include "mem/memcheck.h"
#include "proto/scheme.h"

#define PART_ALIGN (4 * SLUICE_KIB)

struct part {
	struct sluice_copy copy;
	int err;
};

static void part_done(struct sluice_copy *copy, int err)
{
	container_of(copy, struct part, copy)->err = err;
}

static bool can_share(const struct sluice_op *op, const struct sluice_key *key)
{
	const struct sluice_costs *costs = op->peer->route->costs;

	return op->marks & SLUICE_MARK_EXPOSED && op->layout.kind == SLUICE_CONTIGUOUS &&
	       !key->shape && costs->copy_ps_per_byte && !costs->offloaded;
}

static bool copy_part(struct sluice_op *op, const struct sluice_key *key, size_t offset, size_t len,
		      bool write)
{
	struct sluice_route *route = op->peer->route;
	struct sluice_layout layout;
	struct part part = { .copy = { .layout = &layout,
				       .len = len,
				       .key = *key,
				       .write = write,
				       .done = part_done } };

	sluice_layout_contiguous(&layout, op->layout.base + offset, len);
	part.copy.key.addr += offset;
	return !route->ops->copy(route, &part.copy) && !part.err;
}

bool sluice_share_begin(struct sluice_op *op, const struct sluice_key *key)
{
	size_t whole = op->wire_len, half = whole / 2 / PART_ALIGN * PART_ALIGN;

	if (!half || !can_share(op, key))
		return false;
	op->marks |= SLUICE_MARK_SHARED;
	op->wire_len = half;
	sluice_transfer_send_cts(op);
	op->wire_len = whole;
	op->missing = copy_part(op, key, half, whole - half, false) ? half : whole;
	return true;
}

void sluice_share_write(struct sluice_op *op, const struct sluice_wire_cts *cts)
{
	bool written = can_share(op, &cts->key) && copy_part(op, &cts->key, 0, cts->len, true);

	sluice_transfer_send_fin(op->peer, cts->id, written ? SLUICE_WIRE_OK : SLUICE_WIRE_DENIED);
	sluice_peer_await(op->peer);
}

void sluice_share_end(struct sluice_op *op, bool written)
{
	op->marks &= ~SLUICE_MARK_SHARED;
	if (written && op->missing < op->wire_len) {
		sluice_memcheck_written(&op->layout, op->wire_len);
		sluice_transfer_finish_and_tell(op);
	} else {
		sluice_transfer_unexpose(op);
		sluice_transfer_send_cts(op);
	}
}
