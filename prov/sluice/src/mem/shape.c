/* Makes shapes: checks their arithmetic, and reduces each to its simplest form. */
#include "mem/shape.h"

#include <errno.h>
#include <stdlib.h>

/*
 * Equal-sized blocks copy fastest, so they are merged only if that cuts their count by this factor.
 */
#define JOIN_GAIN 4

/* Fills in the length, and turns an inner shape that is one block, or none, into plain bytes. */
static int part_simplify(struct sluice_part *part, unsigned int *depth)
{
	struct sluice_shape *inner = part->inner;

	if (!inner)
		return part->len > PTRDIFF_MAX ? -EOVERFLOW : 0;
	if (inner->depth >= SLUICE_SHAPE_MAX_DEPTH)
		return -ELOOP;
	*depth = sluice_max(*depth, inner->depth + 1);
	part->len = inner->len;
	if (inner->blocks > 1)
		return 0;
	part->inner = NULL;
	return __builtin_add_overflow(part->offset, inner->low, &part->offset) ? -EOVERFLOW : 0;
}

static struct sluice_shape *shape_new(enum sluice_shape_kind kind, size_t count, unsigned int depth)
{
	static atomic_uint_fast64_t last_id;
	static const size_t bytes_a_part[] = {
		[SLUICE_SHAPE_INDEXED] = sizeof(ptrdiff_t),
		[SLUICE_SHAPE_MIXED] = sizeof(struct sluice_part) + sizeof(size_t),
	};
	struct sluice_shape *shape = malloc(sizeof(*shape) + count * bytes_a_part[kind]);

	if (!shape)
		return NULL;
	*shape = (struct sluice_shape){ .kind = kind,
					.depth = depth,
					.count = count,
					.low = count ? PTRDIFF_MAX : 0,
					.high = count ? PTRDIFF_MIN : 0,
					.id = atomic_fetch_add(&last_id, 1) + 1,
					.references = 1,
					.disjoint = 1 };
	if (kind == SLUICE_SHAPE_INDEXED)
		shape->offsets = (ptrdiff_t *)(shape + 1);
	if (kind == SLUICE_SHAPE_MIXED) {
		shape->parts = (struct sluice_part *)(shape + 1);
		shape->starts = (size_t *)(shape->parts + count);
	}
	return shape;
}

void sluice_shape_put(struct sluice_shape *shape)
{
	if (!shape || atomic_fetch_sub_explicit(&shape->references, 1, memory_order_acq_rel) > 1)
		return;
	sluice_shape_put(shape->each.inner);
	for (size_t i = 0; shape->parts && i < shape->count; i++)
		sluice_shape_put(shape->parts[i].inner);
	free(shape);
}

/* Counts `times` copies of a part, and widens the bounds to hold the one at its own offset. */
static bool shape_cover(struct sluice_shape *shape, struct sluice_part part, size_t times)
{
	const struct sluice_shape *inner = part.inner;
	ptrdiff_t low, high, bytes, len;

	if (__builtin_add_overflow(part.offset, inner ? inner->low : 0, &low) ||
	    __builtin_add_overflow(part.offset, inner ? inner->high : (ptrdiff_t)part.len, &high) ||
	    __builtin_mul_overflow(part.len, times, &bytes) ||
	    __builtin_add_overflow(shape->len, bytes, &len))
		return false;
	shape->len = len;
	shape->blocks += times * (inner ? inner->blocks : 1);
	shape->low = low < shape->low ? low : shape->low;
	shape->high = high > shape->high ? high : shape->high;
	return true;
}

static bool shape_measure(struct sluice_shape *shape)
{
	struct sluice_part last = shape->each;
	ptrdiff_t span;

	if (shape->kind != SLUICE_SHAPE_STRIDED) {
		for (size_t i = 0; i < shape->count; i++) {
			if (shape->starts)
				shape->starts[i] = shape->len;
			if (!shape_cover(shape, sluice_shape_part(shape, i), 1))
				return false;
		}
	} else if (shape->count) {
		if (__builtin_mul_overflow(shape->count - 1, shape->stride, &span) ||
		    __builtin_add_overflow(last.offset, span, &last.offset) ||
		    !shape_cover(shape, shape->each, shape->count) || !shape_cover(shape, last, 0))
			return false;
	}
	return !__builtin_sub_overflow(shape->high, shape->low, &span);
}

/* Hands over a shape whose parts are filled in, or frees it. */
static int shape_finish(struct sluice_shape *shape, struct sluice_shape **result)
{
	int err = 0;

	shape->encoded_len = sluice_shape_measure_encoding(shape);
	if (!shape_measure(shape))
		err = -EOVERFLOW;
	else if (shape->encoded_len > SLUICE_SHAPE_MAX_ENCODED)
		err = -E2BIG;
	if (err)
		sluice_shape_put(shape);
	else
		*result = shape;
	return err;
}

/* Whether `count` of `inner`, `stride` bytes apart, are just one longer strided shape. */
static bool continues(const struct sluice_shape *inner, size_t count, ptrdiff_t stride)
{
	ptrdiff_t period;

	if (inner->kind != SLUICE_SHAPE_STRIDED)
		return false;
	return count == 1 ||
	       (!__builtin_mul_overflow(inner->count, inner->stride, &period) && period == stride);
}

static int make_strided(struct sluice_part part, size_t count, ptrdiff_t stride, unsigned int depth,
			struct sluice_shape **result)
{
	struct sluice_shape *shape;
	ptrdiff_t len;

	if (__builtin_mul_overflow(part.len, count, &len))
		return -EOVERFLOW;
	if (!len) {
		part = (struct sluice_part){ 0 };
		count = 0;
	}
	while (part.inner && continues(part.inner, count, stride)) {
		const struct sluice_shape *inner = part.inner;
		ptrdiff_t offset;

		if (__builtin_add_overflow(part.offset, inner->each.offset, &offset))
			return -EOVERFLOW;
		part = inner->each;
		part.offset = offset;
		count *= inner->count;
		stride = inner->stride;
	}
	if (!part.inner && count && stride == (ptrdiff_t)part.len) {
		part.len = len;
		count = 1;
	}
	shape = shape_new(SLUICE_SHAPE_STRIDED, count, depth);
	if (!shape)
		return -ENOMEM;
	shape->each = part;
	shape->stride = count > 1 ? stride : 0;
	sluice_shape_get(part.inner);
	return shape_finish(shape, result);
}

int sluice_shape_strided(const struct sluice_part *part, size_t count, ptrdiff_t stride,
			 struct sluice_shape **shape)
{
	struct sluice_part each = *part;
	unsigned int depth = 1;
	int err = part_simplify(&each, &depth);

	return err ? err : make_strided(each, count, stride, depth, shape);
}

static bool parts_alike(const struct sluice_part *parts, size_t count)
{
	for (size_t i = 1; i < count; i++) {
		if (parts[i].len != parts->len || parts[i].inner != parts->inner)
			return false;
	}
	return true;
}

static bool parts_evenly_spaced(const struct sluice_part *parts, size_t count, ptrdiff_t *stride)
{
	*stride = 0;
	for (size_t i = 1; i < count; i++) {
		ptrdiff_t step;

		if (__builtin_sub_overflow(parts[i].offset, parts[i - 1].offset, &step) ||
		    (i > 1 && step != *stride))
			return false;
		*stride = step;
	}
	return true;
}

static bool parts_touch(const struct sluice_part *a, const struct sluice_part *b)
{
	ptrdiff_t end, len;

	return !a->inner && !b->inner && !__builtin_add_overflow(a->offset, a->len, &end) &&
	       end == b->offset && !__builtin_add_overflow(a->len, b->len, &len);
}

/* Joins blocks that follow each other in memory, where that pays. Returns how many are left. */
static size_t parts_join(struct sluice_part *parts, size_t count)
{
	size_t runs = 1, last = 0;

	for (size_t i = 1; i < count; i++)
		runs += !parts_touch(&parts[i - 1], &parts[i]);
	if (runs > 1 && runs * JOIN_GAIN > count && parts_alike(parts, count))
		return count;
	for (size_t i = 1; i < count; i++) {
		if (parts_touch(&parts[last], &parts[i]))
			parts[last].len += parts[i].len;
		else
			parts[++last] = parts[i];
	}
	return last + 1;
}

static int make_indexed(struct sluice_part *parts, size_t count, unsigned int depth,
			struct sluice_shape **result)
{
	struct sluice_shape *shape;
	ptrdiff_t stride;
	bool alike;

	if (!count)
		return make_strided((struct sluice_part){ 0 }, 0, 0, depth, result);
	count = parts_join(parts, count);
	alike = parts_alike(parts, count);
	if (alike && parts_evenly_spaced(parts, count, &stride))
		return make_strided(*parts, count, stride, depth, result);
	shape = shape_new(alike ? SLUICE_SHAPE_INDEXED : SLUICE_SHAPE_MIXED, count, depth);
	if (!shape)
		return -ENOMEM;
	if (alike) {
		shape->each = (struct sluice_part){ 0, parts->len, sluice_shape_get(parts->inner) };
		for (size_t i = 0; i < count; i++)
			shape->offsets[i] = parts[i].offset;
	} else {
		for (size_t i = 0; i < count; i++) {
			shape->parts[i] = parts[i];
			sluice_shape_get(parts[i].inner);
		}
	}
	return shape_finish(shape, result);
}

int sluice_shape_indexed(const struct sluice_part *parts, size_t count, struct sluice_shape **shape)
{
	struct sluice_part *simple;
	unsigned int depth = 1;
	size_t kept = 0;
	int err = 0;

	if (count > SLUICE_SHAPE_MAX_ENCODED / sizeof(int64_t))
		return -E2BIG;
	simple = malloc((count + 1) * sizeof(*simple));
	if (!simple)
		return -ENOMEM;
	for (size_t i = 0; i < count && !err; i++) {
		simple[kept] = parts[i];
		err = part_simplify(&simple[kept], &depth);
		kept += simple[kept].len != 0;
	}
	if (!err)
		err = make_indexed(simple, kept, depth, shape);
	free(simple);
	return err;
}
