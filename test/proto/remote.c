/*
 * The reference for RMA and atomics. A cell of the target's region has one initiator at a time,
 * whose operations on it are kept in order: by the engine, by FI_FENCE, or by being atomics.
 */
#include <rdma/fi_atomic.h>
#include <rdma/fi_errno.h>

#include "model.h"

enum verb {
	WRITE,
	READ,
	ADD,
	FETCH_ADD,
	COMPARE_SWAP,
	VERBS
};

static void access_complete(struct task *task, const struct sim_completion *completion)
{
	struct life *target = task->peer;
	struct cell *cell = &target->cells[task->cell];
	size_t at = task->cell * MODEL_CELL_BYTES;

	if (cell->last == task)
		cell->last = NULL;
	/* Nobody knows what a broken operation did, so its cell is never used again. */
	if (completion->err != task->expected_err) {
		sim_check(completion->err && model_broken(task->life, target));
		model.failures++;
		cell->spoilt = true;
		task_destroy(task);
		return;
	}
	if (!completion->err) {
		memcpy(target->expected + at, task->after, MODEL_CELL_BYTES);
		target->notices_due += !!(task->flags & FI_REMOTE_CQ_DATA);
		if (task->fetched && !cell->spoilt)
			sim_check(buffer_holds(&task->buffer, task->fetched, task->buffer.len));
	}
	if (!--cell->tasks && !cell->spoilt)
		sim_check(
			!memcmp(target->region.base + at, target->expected + at, MODEL_CELL_BYTES));
	task_destroy(task);
}

/* Spans are whole words, each within its own part of the cell. Returns their total length. */
static size_t choose_spans(struct task *task, struct fi_rma_iov *spans, size_t count, size_t most)
{
	const struct sluice_region *region = &task->peer->region;
	size_t part = MODEL_CELL_BYTES / count / 8 * 8, len = 0;

	for (size_t i = 0; i < count; i++) {
		size_t span = (1 + sim_below(sluice_min(most / count, part) / 8)) * 8;

		spans[i] = (struct fi_rma_iov){
			.addr = region->start + task->cell * MODEL_CELL_BYTES + i * part +
				sim_below(part - span),
			.len = span,
			.key = region->key,
		};
		len += span;
	}
	return len;
}

static void predict(struct task *task, enum verb verb, const struct sluice_rma_request *request,
		    const char *operands, char *compares)
{
	uint64_t first = task->peer->region.start + task->cell * MODEL_CELL_BYTES;
	size_t at = 0;

	for (size_t i = 0; i < request->span_count; i++) {
		char *word = task->after + (request->spans[i].addr - first);

		for (size_t left = request->spans[i].len; left; left -= 8, word += 8, at += 8) {
			uint64_t value, operand;

			memcpy(&value, word, 8);
			memcpy(&operand, operands + at, 8);
			if (task->fetched)
				memcpy(task->fetched + at, &value, 8);
			if (verb == COMPARE_SWAP) {
				uint64_t compare = value + sim_below(2);

				memcpy(compares + at, &compare, 8);
				value = compare == value ? operand : value;
			} else if (verb != READ) {
				value = verb == WRITE ? operand : value + operand;
			}
			memcpy(word, &value, 8);
		}
	}
}

static void spoil(struct task *task, struct fi_rma_iov *span)
{
	if (sim_chance(0.5)) {
		span->key++;
		task->expected_err = -FI_ENOKEY;
	} else {
		span->addr = task->peer->region.start + task->peer->region.len - span->len + 1;
		task->expected_err = -FI_EACCES;
	}
}

/* Says the same by a shape in one span. */
static void merge_spans(struct sluice_rma_request *request, struct fi_rma_iov *spans)
{
	struct sluice_part parts[SLUICE_RMA_IOV_LIMIT];

	for (size_t i = 0; i < request->span_count; i++)
		parts[i] = (struct sluice_part){ (ptrdiff_t)(spans[i].addr - spans[0].addr),
						 spans[i].len, NULL };
	request->shape = buffer_shape(parts, request->span_count);
	request->span_count = 1;
	spans[0].len = request->shape->high;
}

static int start(struct task *task, enum verb verb, struct sluice_rma_request *request)
{
	struct sluice_peer *peer = task_peer(task);

	if (!peer)
		return -FI_ENOMEM;
	if (verb == WRITE)
		return sluice_rma_write(peer, request);
	if (verb == READ)
		return sluice_rma_read(peer, request);
	request->datatype = FI_UINT64;
	request->op = verb == COMPARE_SWAP ? FI_CSWAP : FI_SUM;
	request->form = verb == ADD	  ? SLUICE_REDUCE_PLAIN :
			verb == FETCH_ADD ? SLUICE_REDUCE_FETCH :
					    SLUICE_REDUCE_COMPARE;
	return sluice_rma_atomic(peer, request);
}

/* `verb` may be VERBS, for any. */
static bool access_cell(struct life *life, struct life *target, int number, enum verb verb,
			uint64_t flags)
{
	struct cell *cell = &target->cells[number];
	const char *before =
		cell->last ? cell->last->after : target->expected + number * MODEL_CELL_BYTES;
	bool plain = sim_chance(0.5);
	struct fi_rma_iov spans[SLUICE_RMA_IOV_LIMIT];
	struct sluice_rma_request request = {
		.spans = spans, .span_count = plain ? 1 : 1 + sim_below(SLUICE_RMA_IOV_LIMIT)
	};
	static char compares[MODEL_CELL_BYTES];
	bool inject;
	const char *operands;
	struct task *task;
	size_t len;
	int err;

	if (verb == VERBS)
		verb = sim_chance(0.5) ? sim_below(ADD) : sim_below(VERBS);
	task = task_create(life, target, FI_COMPLETION | flags, access_complete);
	task->cell = number;
	len = choose_spans(task, spans, request.span_count, MODEL_CELL_BYTES >> sim_below(10));
	operands = buffer_pattern(len);
	task->after = memcpy(sim_resize(NULL, MODEL_CELL_BYTES), before, MODEL_CELL_BYTES);
	if (verb != WRITE && verb != ADD)
		task->fetched = sim_resize(NULL, len);
	predict(task, verb, &request, operands, compares);
	if (sim_chance(0.1))
		spoil(task, &spans[sim_below(request.span_count)]);
	else if (verb < ADD && !plain && sim_chance(0.3))
		merge_spans(&request, spans);
	if (task->expected_err)
		memcpy(task->after, before, MODEL_CELL_BYTES);
	if (verb == WRITE && sim_chance(0.3))
		task->flags |= FI_REMOTE_CQ_DATA;
	inject = verb == WRITE && len <= SLUICE_INJECT_LIMIT && sim_chance(0.3);
	task->flags |= inject ? FI_INJECT : 0;

	buffer_create(&task->buffer, len, task->fetched ? NULL : operands,
		      !plain && sim_chance(0.5));
	request.local = (struct sluice_request){ .layout = buffer_layout(&task->buffer),
						 .flags = task->flags,
						 .data = target->addr.incarnation,
						 .context = task };
	if (verb > ADD) {
		request.result = request.local.layout;
		sluice_layout_contiguous(&request.local.layout, operands, len);
		sluice_layout_contiguous(&request.compare, compares, len);
		/* `compares` is used again at once. */
		request.local.flags |= FI_INJECT;
	}
	sim_trace("%d accesses %d with %p: verb %d, %zu bytes, to end with %d", life->rank->number,
		  target->rank->number, (void *)task, verb, len, task->expected_err);
	err = start(task, verb, &request);
	sluice_shape_put(request.shape);
	if (!task_accepted(task, err))
		return false;
	cell->tasks++;
	cell->last = task;
	if (inject)
		buffer_destroy(&task->buffer);
	return true;
}

void model_access(struct life *life, struct life *target)
{
	struct sluice_engine *engine = &life->rank->engine;
	int number = (int)sim_below(MODEL_CELLS);
	struct cell *cell = &target->cells[number];
	bool atomics = sim_chance(0.2);

	if (sim_chance(0.05))
		sluice_rma_unexported(engine, &life->region, true);
	if (cell->tasks)
		return;
	engine->ordered |= sim_chance(0.1);
	for (int i = 0, count = 1 + (int)sim_below(4); i < count; i++) {
		uint64_t flags = i && !atomics && !engine->ordered ? FI_FENCE : 0;

		if (!access_cell(life, target, number,
				 atomics ? ADD + sim_below(VERBS - ADD) : VERBS,
				 flags | (sim_chance(0.2) ? FI_MORE : 0)))
			break;
	}
	model_collect(life);
}
