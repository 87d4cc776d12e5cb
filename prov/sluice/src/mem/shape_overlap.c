/*
 * Tells whether a shape names a byte twice. Two quick proofs cover arrays, transposes and lists of
 * separate parts, whatever their size; only what is left has its blocks listed and sorted.
 */
#include <errno.h>
#include <stdlib.h>

#include "mem/shape.h"

struct span {
	ptrdiff_t low, high;
};

static int span_compare(const void *a, const void *b)
{
	ptrdiff_t x = ((const struct span *)a)->low, y = ((const struct span *)b)->low;

	return (x > y) - (x < y);
}

static bool spans_ascend(const struct span *spans, size_t count)
{
	for (size_t i = 1; i < count; i++) {
		if (spans[i].low < spans[i - 1].high)
			return false;
	}
	return true;
}

static bool spans_disjoint(struct span *spans, size_t count)
{
	if (spans_ascend(spans, count))
		return true;
	qsort(spans, count, sizeof(*spans), span_compare);
	return spans_ascend(spans, count);
}

static struct span part_span(struct sluice_part part)
{
	if (part.inner)
		return (struct span){ part.offset + part.inner->low,
				      part.offset + part.inner->high };
	return (struct span){ part.offset, part.offset + (ptrdiff_t)part.len };
}

/* Nested strides cannot overlap if each is at least the extent that the smaller ones cover. */
static int prove_strides(const struct sluice_shape *shape, bool *proven)
{
	struct axis {
		size_t step, count;
	} axes[SLUICE_SHAPE_MAX_DEPTH];
	struct sluice_part part;
	size_t count = 0, covered;

	do {
		struct axis axis = { labs(shape->stride), shape->count };
		size_t at = count++;

		for (; at && axes[at - 1].step > axis.step; at--)
			axes[at] = axes[at - 1];
		axes[at] = axis;
		part = shape->each;
		shape = part.inner;
	} while (shape && shape->kind == SLUICE_SHAPE_STRIDED);
	covered = shape ? (size_t)(shape->high - shape->low) : part.len;
	*proven = true;
	for (size_t i = 0; i < count; i++) {
		*proven &= axes[i].count == 1 || axes[i].step >= covered;
		covered += axes[i].step * (axes[i].count - 1);
	}
	return part.inner ? sluice_shape_check_disjoint(part.inner) : 0;
}

/* Listed parts cannot overlap each other if their bounds do not. */
static int prove_parts(const struct sluice_shape *shape, bool *proven)
{
	struct span *spans = malloc(shape->count * sizeof(*spans));
	bool nested = false;
	int err = spans ? 0 : -ENOMEM;

	for (size_t i = 0; i < shape->count && !err; i++) {
		struct sluice_part part = sluice_shape_part(shape, i);

		spans[i] = part_span(part);
		nested |= part.inner != NULL;
		err = part.inner ? sluice_shape_check_disjoint(part.inner) : 0;
	}
	*proven = !err && spans_disjoint(spans, shape->count);
	free(spans);
	return !err && !*proven && !nested ? -EINVAL : err;
}

/* Offsets are summed modulo 2^64: a part may lie far out and its inner shape reach back. */
static struct span *list_blocks(const struct sluice_shape *shape, size_t base, struct span *next)
{
	for (size_t i = 0; i < shape->count; i++) {
		struct sluice_part part = sluice_shape_part(shape, i);
		size_t at = base + (size_t)part.offset;

		if (part.inner)
			next = list_blocks(part.inner, at, next);
		else
			*next++ = (struct span){ (ptrdiff_t)at, (ptrdiff_t)(at + part.len) };
	}
	return next;
}

static int shape_examine(const struct sluice_shape *shape)
{
	struct span *spans;
	bool proven;
	int err;

	if (shape->blocks <= 1)
		return 0;
	if (shape->len > (size_t)(shape->high - shape->low))
		return -EINVAL;
	err = shape->kind == SLUICE_SHAPE_STRIDED ? prove_strides(shape, &proven) :
						    prove_parts(shape, &proven);
	if (err || proven)
		return err;
	if (shape->blocks > SLUICE_SHAPE_MAX_SORTED)
		return -E2BIG;
	spans = calloc(shape->blocks, sizeof(*spans));
	if (!spans)
		return -ENOMEM;
	list_blocks(shape, 0, spans);
	err = spans_disjoint(spans, shape->blocks) ? 0 : -EINVAL;
	free(spans);
	return err;
}

int sluice_shape_check_disjoint(struct sluice_shape *shape)
{
	int err = atomic_load_explicit(&shape->disjoint, memory_order_relaxed);

	if (likely(err <= 0))
		return err;
	err = shape_examine(shape);
	if (err != -ENOMEM)
		atomic_store_explicit(&shape->disjoint, err, memory_order_relaxed);
	return err;
}
