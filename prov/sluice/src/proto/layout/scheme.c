/* Chooses and sets up the scheme for a buffer that is not contiguous: see scheme.h. */
#include "proto/layout/scheme.h"

#include "mem/shape.h"

/*
 * The largest ratio of span to payload that is pinned, since pinning covers the gaps too. It allows
 * any face of a grid of 256 cells a side.
 */
#define MAX_SPARSENESS 512
/* In bench/layouts, a packed exchange costs up to about this many memcpys, plus this per block. */
#define COPIES_IN_PACKING 16
#define PACKING_BLOCK_NS 10

struct sluice_scheme_state {
	struct sluice_layout remote; /* the peer's exposed buffer, at its addresses */
	struct sluice_shape *remote_shape;
	struct sluice_layout unpacked; /* the application's layout, while `packed` receives */
	char *packed;
	size_t packed_len;
	bool landing;
};

static struct sluice_buffers *buffers_of(const struct sluice_op *op)
{
	return &op->engine->pools->buffers;
}

static const struct sluice_costs *costs_of(const struct sluice_op *op)
{
	return sluice_costs_for(sluice_peer_costs(op->peer), op->layout.len);
}

/* NULL without memory. */
static struct sluice_scheme_state *state_of(struct sluice_op *op)
{
	if (op->scheme)
		return op->scheme;
	op->scheme = sluice_buffer_get(buffers_of(op), sizeof(*op->scheme));
	if (op->scheme)
		*op->scheme = (struct sluice_scheme_state){ 0 };
	return op->scheme;
}

/* The user's scheme if the route has it, or SLUICE_UNSET. */
static int scheme_forced(const struct sluice_op *op)
{
	int scheme = op->engine->env->settings->layout;

	if ((scheme == SLUICE_SGL && !costs_of(op)->copy_ps_per_byte) ||
	    (scheme == SLUICE_UMR && !costs_of(op)->window_block_ns))
		return SLUICE_UNSET;
	return scheme;
}

/* Whether visiting each block, at `block_ns`, is cheaper than the copy that it saves. */
static bool blocks_pay(size_t blocks, size_t len, uint32_t block_ns)
{
	return len / blocks * SLUICE_MEMCPY_PS_PER_BYTE >= block_ns * (uint64_t)1000;
}

/* Whether `scheme` is forced or, with none forced, beats copying at `block_ns` for each block. */
static bool scheme_wins(const struct sluice_op *op, enum sluice_scheme scheme, uint32_t block_ns)
{
	int forced = scheme_forced(op);

	if (forced != SLUICE_UNSET)
		return forced == (int)scheme;
	return block_ns &&
	       blocks_pay(sluice_layout_block_count(&op->layout), op->layout.len, block_ns);
}

static struct iovec span_of(const struct sluice_layout *layout)
{
	uintptr_t low = UINTPTR_MAX, high = 0;

	if (layout->kind != SLUICE_IOVEC)
		return sluice_layout_extent(layout);
	for (const struct iovec *iov = layout->iov; iov < layout->iov + layout->iov_count; iov++) {
		if (iov->iov_len) {
			low = sluice_min(low, (uintptr_t)iov->iov_base);
			high = sluice_max(high, (uintptr_t)iov->iov_base + iov->iov_len);
		}
	}
	return (struct iovec){ (void *)low, high - low };
}

static bool too_sparse_to_pin(const struct sluice_op *op)
{
	return costs_of(op)->offloaded &&
	       span_of(&op->layout).iov_len / MAX_SPARSENESS > op->layout.len;
}

/* Iovecs are pinned one by one, and a shape from its first byte to its last. */
static bool device_can_reach(const struct sluice_op *op)
{
	return op->layout.kind == SLUICE_IOVEC || !too_sparse_to_pin(op);
}

/* pack */

static bool add_packed(struct sluice_op *op, size_t len)
{
	struct sluice_scheme_state *state = len ? state_of(op) : NULL;

	if (!state)
		return false;
	state->packed = sluice_buffer_get(buffers_of(op), len);
	state->packed_len = len;
	return state->packed;
}

static bool land_packed(struct sluice_op *op, size_t len)
{
	if (!add_packed(op, len))
		return false;
	op->layout.scheme = SLUICE_PACK;
	op->scheme->unpacked = op->layout;
	op->scheme->landing = true;
	sluice_layout_contiguous(&op->layout, op->scheme->packed, len);
	return true;
}

void sluice_scheme_unpack(struct sluice_op *op)
{
	struct sluice_scheme_state *state = op->scheme;

	if (!state->landing || (op->marks & SLUICE_MARK_FAILED && op->err != -FI_ETRUNC))
		return;
	op->layout = state->unpacked;
	state->landing = false;
	sluice_layout_scatter(&op->layout, 0, state->packed, state->packed_len);
}

void sluice_scheme_undo(struct sluice_op *op)
{
	struct sluice_scheme_state *state = op->scheme;

	if (state->landing)
		op->layout = state->unpacked;
	if (state->packed)
		sluice_buffer_put(buffers_of(op), state->packed, state->packed_len);
	sluice_shape_put(state->remote_shape);
	sluice_buffer_put(buffers_of(op), state, sizeof(*state));
	op->scheme = NULL;
}

void sluice_scheme_begin_sending(struct sluice_op *op)
{
	size_t len = op->layout.len;

	/* Count as packed, unless a bulk or a one-sided copy later reads the buffer in place. */
	op->layout.scheme = SLUICE_PACK;
	if (scheme_forced(op) != SLUICE_PACK || !add_packed(op, len))
		return;
	sluice_layout_gather(&op->layout, 0, op->scheme->packed, len);
	sluice_op_drop_layout(op);
	sluice_layout_contiguous(&op->layout, op->scheme->packed, len);
}

void sluice_scheme_begin_landing(struct sluice_op *op, size_t len)
{
	if (op->exposure.path)
		return;
	op->layout.scheme = SLUICE_PIPELINE;
	if (scheme_forced(op) == SLUICE_PACK)
		land_packed(op, len);
}

/* Bulk or one-sided copy: chosen by cost, including the blocks', unless the autotuner decides. */

static uint64_t exposed_blocks_ns(const struct sluice_op *op)
{
	const struct sluice_costs *costs = costs_of(op);

	return sluice_layout_block_count(&op->layout) *
	       (costs->window_block_ns ? costs->window_block_ns : costs->remote_block_ns);
}

static bool worth_exposing(const struct sluice_op *op)
{
	return scheme_wins(op, SLUICE_UMR, costs_of(op)->window_block_ns) ||
	       scheme_wins(op, SLUICE_SGL, costs_of(op)->remote_block_ns);
}

/*
 * Whether to free the buffer early by packing it. A receiver that is busy unpacking also looks
 * late, and a full copy at each end would make it later still. So the expected wait must exceed the
 * cost of a packed exchange.
 */
static bool copy_pays(const struct sluice_op *op, const struct sluice_cost_inputs *inputs)
{
	return sluice_answer_delay_ns(inputs) + 2 * (uint64_t)inputs->costs->latency_ns >
	       COPIES_IN_PACKING * sluice_memcpy_ns(inputs) +
		       PACKING_BLOCK_NS * sluice_layout_block_count(&op->layout);
}

int sluice_scheme_plan_send(struct sluice_op *op, struct sluice_cost_inputs *inputs, int forced)
{
	int scheme = scheme_forced(op);

	sluice_scheme_begin_sending(op);
	if (!sluice_scheme_needed(op))
		return forced;
	inputs->exposable &= worth_exposing(op);
	inputs->blocks_ns = inputs->exposable ? exposed_blocks_ns(op) : 0;
	if (inputs->len > SLUICE_ALWAYS_BUFFERED &&
	    (scheme == SLUICE_PIPELINE || (forced == SLUICE_UNSET && !copy_pays(op, inputs))))
		inputs->may_copy = false;
	if (forced != SLUICE_UNSET)
		return forced;
	if (inputs->exposable && scheme == SLUICE_UNSET)
		inputs->way = sluice_choose_way(op, 1);
	return scheme == SLUICE_SGL || scheme == SLUICE_UMR ? SLUICE_READ : SLUICE_UNSET;
}

bool sluice_scheme_rma_exposes(const struct sluice_op *op, const struct sluice_shape *remote)
{
	struct sluice_cost_inputs inputs = { .costs = costs_of(op), .len = op->layout.len };
	int scheme = scheme_forced(op);

	if (scheme == SLUICE_SGL || scheme == SLUICE_UMR || scheme == SLUICE_PIPELINE)
		return scheme != SLUICE_PIPELINE && inputs.len > SLUICE_MIN_ENVELOPE;
	if (sluice_scheme_needed(op)) {
		if (!worth_exposing(op))
			return false;
		inputs.blocks_ns = exposed_blocks_ns(op);
	}
	if (remote && scheme != SLUICE_PACK) {
		if (!blocks_pay(remote->blocks, remote->len, inputs.costs->local_block_ns))
			return false;
		inputs.blocks_ns += remote->blocks * inputs.costs->local_block_ns;
	}
	if (scheme == SLUICE_UNSET)
		inputs.way = sluice_choose_way(op, remote ? remote->blocks : 1);
	return sluice_choose_rma_copy(&inputs);
}

enum sluice_wire_status sluice_scheme_resolve(const struct sluice_peer *peer,
					      const struct sluice_wire_rma *request,
					      const struct iovec *span,
					      struct sluice_layout *layout)
{
	struct sluice_shape *shape = sluice_describe_find(peer, request->shape);

	if (!shape || request->type == SLUICE_ENV_ATOMIC || request->spans != 1 ||
	    span->iov_len != (size_t)(shape->high - shape->low))
		return SLUICE_WIRE_BAD_RANGE;
	sluice_layout_shaped(layout, (void *)((uintptr_t)span->iov_base - shape->low), shape);
	return SLUICE_WIRE_OK;
}

/* sgl and umr, at the end that is exposed */

static struct sluice_shape *shape_of(const struct sluice_layout *layout)
{
	struct sluice_part parts[SLUICE_IOV_LIMIT];
	struct sluice_shape *shape;

	if (layout->kind == SLUICE_SHAPED)
		return sluice_shape_get(layout->shape);
	assert(layout->iov_count <= SLUICE_IOV_LIMIT);
	for (size_t i = 0; i < layout->iov_count; i++)
		parts[i] = (struct sluice_part){ (ptrdiff_t)layout->iov[i].iov_base,
						 layout->iov[i].iov_len, NULL };
	return sluice_shape_indexed(parts, layout->iov_count, &shape) ? NULL : shape;
}

/* Exposes the span from the first block to the last, and describes the shape to the peer. */
static bool expose_described(struct sluice_op *op, struct sluice_path *path,
			     enum sluice_access access)
{
	const struct sluice_lane_ops *ops = path->lane->ops;
	struct iovec span = span_of(&op->layout);
	struct sluice_layout whole;
	struct sluice_shape *shape;

	/*
	 * The gaps between iovecs may hold unrelated data, so a device must not get write access.
	 */
	if (too_sparse_to_pin(op) || (path->costs->offloaded && op->layout.kind == SLUICE_IOVEC &&
				      access == SLUICE_PEER_WRITES))
		return false;
	sluice_layout_contiguous(&whole, span.iov_base, span.iov_len);
	if (ops->expose(path, &whole, whole.len, access, &op->exposure))
		return false;
	shape = shape_of(&op->layout);
	op->exposure.key.shape = shape ? sluice_describe(op->peer, shape, true) : 0;
	sluice_shape_put(shape);
	if (!op->exposure.key.shape && ops->unexpose)
		ops->unexpose(path->lane, &op->exposure);
	return op->exposure.key.shape;
}

bool sluice_scheme_expose(struct sluice_op *op, struct sluice_path *path, size_t len,
			  enum sluice_access access)
{
	uint8_t before = op->layout.scheme;

	if (scheme_wins(op, SLUICE_UMR, path->costs->window_block_ns) && device_can_reach(op)) {
		op->layout.scheme = SLUICE_UMR;
		if (!path->lane->ops->expose(path, &op->layout, len, access, &op->exposure))
			return true;
	}
	if (scheme_wins(op, SLUICE_SGL, path->costs->remote_block_ns) &&
	    expose_described(op, path, access)) {
		op->layout.scheme = SLUICE_SGL;
		return true;
	}
	op->layout.scheme = before;
	return false;
}

/* sgl and umr, at the end that copies */

static bool take_remote_shape(struct sluice_op *op)
{
	struct sluice_shape *shape = sluice_describe_find(op->peer, op->copy.key.shape);
	struct sluice_scheme_state *state;

	if (!shape || shape->len < op->copy.len) {
		sluice_peer_malformed(op->peer);
		return false;
	}
	state = state_of(op);
	if (!state)
		return false;
	sluice_shape_put(state->remote_shape);
	state->remote_shape = sluice_shape_get(shape);
	sluice_layout_shaped(&state->remote, (void *)(op->copy.key.addr - shape->low), shape);
	op->copy.remote = &state->remote;
	return true;
}

bool sluice_scheme_prepare_copy(struct sluice_op *op)
{
	const struct sluice_costs *costs = costs_of(op);

	if (op->copy.key.shape && !take_remote_shape(op))
		return false;
	if (!sluice_scheme_needed(op))
		return true;
	if (device_can_reach(op)) {
		op->layout.scheme = SLUICE_UMR;
		if (scheme_wins(op, SLUICE_UMR, costs->window_block_ns))
			return true;
		op->layout.scheme = SLUICE_SGL;
		if (scheme_wins(op, SLUICE_SGL, costs->local_block_ns))
			return true;
	}
	op->layout.scheme = SLUICE_PIPELINE;
	/* A device stages small blocks by itself, but slowly if the other end is in pieces too. */
	if (costs->offloaded)
		return !op->copy.remote;
	/* The sender may have gone to compute, so reading a packed copy beats asking for a bulk. */
	return !op->copy.write && scheme_forced(op) != SLUICE_PIPELINE &&
	       land_packed(op, op->copy.len);
}
