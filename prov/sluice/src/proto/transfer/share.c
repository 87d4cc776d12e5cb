/*
 * A shared write, for paths on which the CPU does one-sided copies: the sender writes the first
 * half while the receiver reads the second. If either fails, a new CTS asks for the whole payload.
 */
#include "mem/memcheck.h"
#include "proto/transfer/transfer.h"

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
	const struct sluice_path *path = op->exposure.path;

	return path && path->lane->id == key->lane && !path->costs->offloaded &&
	       op->layout.kind == SLUICE_CONTIGUOUS && !key->shape;
}

static bool copy_part(struct sluice_op *op, const struct sluice_key *key, size_t offset, size_t len,
		      bool write)
{
	struct sluice_path *path = op->exposure.path;
	struct sluice_layout layout;
	struct part part = { .copy = { .layout = &layout,
				       .len = len,
				       .key = *key,
				       .write = write,
				       .shared = true,
				       .done = part_done } };

	sluice_layout_contiguous(&layout, op->layout.base + offset, len);
	part.copy.key.addr += offset;
	return !path->lane->ops->copy(path, &part.copy) && !part.err;
}

bool sluice_share_begin(struct sluice_op *op, const struct sluice_key *key)
{
	size_t whole = op->wire_len, half = whole / 2 / PART_ALIGN * PART_ALIGN;

	if (!half || !can_share(op, key))
		return false;
	op->wire_len = half;
	sluice_transfer_send_cts(op, SLUICE_WIRE_SHARED);
	sluice_transfer_set_state(op, SLUICE_TRANSFER_SHARING);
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
	if (written && op->missing < op->wire_len) {
		sluice_memcheck_written(&op->layout, op->wire_len);
		sluice_transfer_finish_and_tell(op);
	} else {
		sluice_op_unexpose(op);
		sluice_transfer_send_cts(op, 0);
	}
}
