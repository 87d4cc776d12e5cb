/*
 * Starts RMA and atomics: defers those that must wait, and chooses between a message to the target
 * and a direct access, which is a one-sided copy to a region that the target has exported.
 */
#include "mem/memcheck.h"
#include "mem/shape.h"
#include "proto/core/defer.h"
#include "proto/rma/internal.h"
#include "proto/transfer/stripe.h"

/* Where a CPU copies, a target that polls moves this much sooner than a system call would. */
#define LONGEST_BY_MESSAGE (16 * SLUICE_KIB)
/* From this length on, such a target copies one half while we copy the other. */
#define SHORTEST_SHARED (64 * SLUICE_KIB)

enum verb {
	WRITE,
	READ,
	ATOMIC
};

static uint64_t address_in(const struct sluice_import *import, uint64_t addr)
{
	return import->export.key.addr + (addr - import->export.start);
}

/* The target checks the access again, so a region that has closed gives the usual error. */
static void redo_by_message(struct sluice_op *op, uint64_t key, uint64_t addr)
{
	int err = op->peer->err ?: sluice_rma_request_part(op, key, addr, op->layout.len, false);

	if (err) {
		sluice_op_fail(op, err);
		sluice_op_finish(op);
	}
}

static void direct_done(struct sluice_copy *copy, int err)
{
	struct sluice_op *op = container_of(copy, struct sluice_op, copy);
	const struct sluice_wire_export *export = &op->import->export;
	uint64_t key = export->region, addr = export->start + (copy->key.addr - export->key.addr);

	sluice_import_release(op->peer, op->import, err);
	if (err) {
		redo_by_message(op, key, addr);
		return;
	}
	sluice_counters_of(op->engine)->rma_direct++;
	if (!copy->write)
		sluice_memcheck_written(&op->layout, op->layout.len);
	sluice_op_finish(op);
}

static void start_direct(struct sluice_op *op, struct sluice_path *path,
			 struct sluice_import *import, uint64_t addr)
{
	int err;

	sluice_transfer_set_state(op, SLUICE_TRANSFER_MOVING);
	op->copy = (struct sluice_copy){ .layout = &op->layout,
					 .len = op->layout.len,
					 .key = import->export.key,
					 .write = op->kind == SLUICE_OP_WRITE,
					 .guard = &import->export.guard,
					 .done = direct_done };
	op->copy.key.addr = address_in(import, addr);
	op->import = import;
	import->accesses++;
	err = sluice_stripe_copy(path, &op->copy);
	if (err)
		direct_done(&op->copy, err);
}

static void half_done(struct sluice_copy *copy, int err)
{
	if (err)
		copy->len = 0;
}

/*
 * The operation ends with the target's answer for the first half. The second is copied meanwhile.
 */
static int start_shared(struct sluice_op *op, struct sluice_path *path,
			struct sluice_import *import, uint64_t addr)
{
	size_t half = op->layout.len / 2;
	struct sluice_layout rest;
	struct sluice_copy copy = { .layout = &rest,
				    .len = op->layout.len - half,
				    .key = import->export.key,
				    .write = op->kind == SLUICE_OP_WRITE,
				    .shared = true,
				    .guard = &import->export.guard,
				    .done = half_done };
	int err = sluice_rma_request_part(op, import->export.region, addr, half, true);

	if (err)
		return err;
	sluice_layout_contiguous(&rest, op->layout.base + half, copy.len);
	copy.key.addr = address_in(import, addr + half);
	if (!path->lane->ops->copy(path, &copy) && copy.len)
		return 0;
	/* The target serves requests in order, so the answer to a second one ends the first too. */
	import->known = false;
	sluice_op_rename(op);
	redo_by_message(op, import->export.region, addr);
	return 0;
}

/* An empty copy only tests the guard. A peer on this node does not tell us when an export ends. */
static bool is_still_exported(struct sluice_path *path, const struct sluice_import *import)
{
	struct sluice_layout nothing;
	struct sluice_copy copy = { .layout = &nothing,
				    .guard = &import->export.guard,
				    .done = half_done };

	sluice_layout_contiguous(&nothing, NULL, 0);
	return !path->lane->ops->copy(path, &copy);
}

static bool target_polls(struct sluice_peer *peer)
{
	struct sluice_route *route = peer->route;

	sluice_clock_refresh(&peer->engine->env->clock);
	return route->ops->peer_polls && route->ops->peer_polls(route);
}

/*
 * Messages share packets, and on a node beat a system call. But only a target that polls answers
 * at once. A lone RDMA read or write is quicker than any message.
 */
static bool message_is_faster(struct sluice_op *op, const struct sluice_path *path, size_t len,
			      bool fits)
{
	struct sluice_paths *paths = op->peer->paths;

	if (fits && paths->accesses > 1)
		return true;
	return !path->costs->offloaded && len <= LONGEST_BY_MESSAGE && target_polls(op->peer);
}

static void mark_unordered(struct sluice_op *op)
{
	op->marks |= SLUICE_MARK_UNORDERED;
	op->peer->paths->unordered++;
}

static int start_rma(struct sluice_op *op, struct sluice_rma_request *request, bool fits)
{
	const struct sluice_layout *layout = &request->local.layout;
	bool write = op->kind == SLUICE_OP_WRITE;
	struct sluice_import *import = NULL;
	struct sluice_path *path = NULL;
	uint8_t flags = 0;

	if (request->span_count == 1 && !request->shape && layout->kind == SLUICE_CONTIGUOUS &&
	    layout->len && !(request->local.flags & FI_REMOTE_CQ_DATA))
		import = sluice_import_use(op->peer, request->spans, write, &flags);
	if (import)
		path = sluice_peer_path_on(op->peer, import->export.key.lane);
	if (!path || message_is_faster(op, path, layout->len, fits) || !sluice_path_connect(path)) {
		if (!fits)
			mark_unordered(op);
		return (write ? sluice_rma_request_write : sluice_rma_request_read)(op, request,
										    flags);
	}
	if (!sluice_rma_take_buffer(op, request))
		return -FI_ENOMEM;
	mark_unordered(op);
	if (!path->costs->offloaded && layout->len >= SHORTEST_SHARED && target_polls(op->peer) &&
	    is_still_exported(path, import))
		return start_shared(op, path, import, request->spans->addr);
	start_direct(op, path, import, request->spans->addr);
	return 0;
}

/* Envelopes keep their order by themselves. Any other access must be alone. */
static bool would_pass(const struct sluice_peer *peer, bool fits)
{
	const struct sluice_paths *paths = peer->paths;

	return peer->engine->ordered && !peer->err && (fits ? paths->unordered : paths->accesses);
}

static void count(struct sluice_counters *counters, const struct sluice_rma_request *request,
		  enum verb verb)
{
	size_t len = request->local.layout.len;

	if (verb == WRITE) {
		counters->rma_writes++;
		counters->rma_write_bytes += len;
	} else if (verb == READ) {
		counters->rma_reads++;
		counters->rma_read_bytes += len;
	} else {
		counters->atomics++;
		counters->atomic_bytes +=
			request->form == SLUICE_REDUCE_PLAIN ? len : request->result.len;
	}
}

/* -FI_EBUSY if it must be deferred. */
static int start_now(struct sluice_peer *peer, struct sluice_rma_request *request, enum verb verb)
{
	bool reads = verb == READ || (verb == ATOMIC && request->form != SLUICE_REDUCE_PLAIN);
	bool fits = verb == ATOMIC || sluice_rma_fits_envelope(peer, request, verb == WRITE);
	int err = sluice_peer_paths(peer) ? sluice_peer_admit(peer, request->local.flags) :
					    -FI_ENOMEM;
	struct sluice_op *op;

	if (err || would_pass(peer, fits))
		return err ?: -FI_EBUSY;
	op = sluice_op_new(peer->engine, reads ? SLUICE_OP_READ : SLUICE_OP_WRITE,
			   request->local.context,
			   (verb == ATOMIC ? FI_ATOMIC : FI_RMA) | (reads ? FI_READ : FI_WRITE),
			   sluice_marks_for(request->local.flags) | SLUICE_MARK_ACCESS);
	if (!op)
		return -FI_ENOMEM;
	peer->paths->accesses++;
	sluice_layout_contiguous(&op->layout, NULL, 0);
	sluice_transfer_begin_outgoing(op, peer);
	if (peer->err) {
		sluice_op_fail(op, peer->err);
		sluice_op_finish(op);
		return 0;
	}
	sluice_rma_set_state(op, SLUICE_RMA_REQUESTED);
	err = verb == ATOMIC ? sluice_rma_request_atomic(op, request) :
			       start_rma(op, request, fits);
	if (err)
		sluice_op_discard(op);
	else
		count(sluice_counters_of(peer->engine), request, verb);
	return err;
}

struct deferred_access {
	struct sluice_deferred base;
	struct sluice_rma_request request;
	struct fi_rma_iov spans[SLUICE_RMA_IOV_LIMIT];
	enum verb verb;
};

static int start_deferred(struct sluice_peer *peer, struct sluice_deferred *deferred)
{
	struct deferred_access *access = container_of(deferred, struct deferred_access, base);

	return start_now(peer, &access->request, access->verb);
}

static SLUICE_NOINLINE int defer(struct sluice_peer *peer, const struct sluice_rma_request *request,
				 enum verb verb)
{
	uint64_t flags = request->local.flags;
	size_t storage = sluice_deferred_bytes(&request->local.layout, flags) +
			 sluice_deferred_bytes(&request->compare, flags) +
			 sluice_deferred_bytes(&request->result, 0);
	struct sluice_deferred *deferred;
	struct deferred_access *access;
	int err = sluice_defer(peer, flags, sizeof(*access), storage, &deferred);

	if (err)
		return err;
	access = container_of(deferred, struct deferred_access, base);
	deferred->start = start_deferred;
	access->verb = verb;
	access->request = *request;
	access->request.local.flags |= SLUICE_RELEASED;
	access->request.spans = access->spans;
	for (size_t i = 0; i < request->span_count; i++)
		access->spans[i] = request->spans[i];
	sluice_deferred_keep(deferred, &access->request.local.layout, flags);
	sluice_deferred_keep(deferred, &access->request.compare, flags);
	sluice_deferred_keep(deferred, &access->request.result, 0);
	if (request->shape)
		deferred->shapes[1] = sluice_shape_get(request->shape);
	return 0;
}

static int initiate(struct sluice_peer *peer, struct sluice_rma_request *request, enum verb verb)
{
	int err = start_now(peer, request, verb);

	if (unlikely(err == -FI_EBUSY || (err == -FI_EAGAIN && request->local.flags & FI_FENCE)))
		return defer(peer, request, verb);
	return err;
}

int sluice_rma_write(struct sluice_peer *peer, struct sluice_rma_request *request)
{
	return initiate(peer, request, WRITE);
}

int sluice_rma_read(struct sluice_peer *peer, struct sluice_rma_request *request)
{
	return initiate(peer, request, READ);
}

int sluice_rma_atomic(struct sluice_peer *peer, struct sluice_rma_request *request)
{
	return initiate(peer, request, ATOMIC);
}
