/* Random layouts for property tests. */
#include "pattern.h"

#include <stdlib.h>
#include <string.h>

#include "../lib/unit.h"

#define MARGIN 64
#define MAX_PARTS 12

struct source {
	const struct pattern_maker *maker;
	uint64_t *seed;
	bool disjoint;
	size_t least_block; /* a pattern is not split below about this */
};

size_t pattern_random(uint64_t *seed, size_t bound)
{
	uint64_t bits = *seed += 0x9e3779b97f4a7c15;

	bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
	bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
	return (bits ^ bits >> 31) % bound;
}

static void *allocate(size_t count, size_t size)
{
	void *memory = calloc(count + 1, size);

	assert_non_null(memory);
	return memory;
}

/* Appends the bytes of `inner`, moved by `offset`, and returns the part that says the same. */
static struct sluice_part append(struct pattern *pattern, const struct pattern *inner,
				 ptrdiff_t offset)
{
	for (size_t i = 0; i < inner->len; i++)
		pattern->places[pattern->len++] = offset + inner->places[i];
	return (struct sluice_part){ offset, inner->shape ? 0 : inner->len, inner->shape };
}

/* The distance from one part to the next. Often they touch, so that they can be joined. */
static ptrdiff_t random_step(const struct source *source, const struct pattern *part)
{
	ptrdiff_t extent = part->high - part->low;

	if (!source->disjoint && !pattern_random(source->seed, 4))
		return (ptrdiff_t)pattern_random(source->seed, extent + 1);
	if (!pattern_random(source->seed, 3))
		return extent;
	return extent + (ptrdiff_t)pattern_random(source->seed, sluice_min(extent, 90) + 2);
}

/* A number of equal parts that `len` can be cut into. */
static size_t random_divisor(const struct source *source, size_t len)
{
	size_t most = sluice_max(len / source->least_block, 1);
	size_t count = 1 + pattern_random(source->seed, most);

	while (len % count)
		count--;
	return count;
}

static void generate(struct pattern *pattern, const struct source *source, size_t len,
		     unsigned int depth);

static void generate_strided(struct pattern *pattern, const struct source *source, size_t len,
			     unsigned int depth)
{
	size_t count = random_divisor(source, len);
	ptrdiff_t offset = (ptrdiff_t)pattern_random(source->seed, 64) - 32, stride;
	struct sluice_part first;
	struct pattern inner;

	generate(&inner, source, len / count, pattern_random(source->seed, depth));
	stride = random_step(source, &inner) * (pattern_random(source->seed, 4) ? 1 : -1);
	first = append(pattern, &inner, offset);
	for (size_t i = 1; i < count; i++)
		append(pattern, &inner, offset + (ptrdiff_t)i * stride);
	assert_int_equal(source->maker->strided(&first, count, stride, &pattern->shape), 0);
	pattern_free(&inner);
}

/* Columns of a matrix, one after another: the parts' bounds overlap, and their bytes do not. */
static void generate_transposed(struct pattern *pattern, const struct source *source, size_t len)
{
	size_t columns = random_divisor(source, len), rows = random_divisor(source, len / columns);
	struct sluice_part cell = { .len = len / columns / rows }, column = { 0 };
	ptrdiff_t row_len = (ptrdiff_t)(columns * cell.len + pattern_random(source->seed, 9));

	for (size_t i = 0; i < len; i++) {
		size_t index = i / cell.len;

		pattern->places[pattern->len++] =
			(ptrdiff_t)(index % rows) * row_len +
			(ptrdiff_t)(index / rows * cell.len + i % cell.len);
	}
	assert_int_equal(source->maker->strided(&cell, rows, row_len, &column.inner), 0);
	assert_int_equal(
		source->maker->strided(&column, columns, (ptrdiff_t)cell.len, &pattern->shape), 0);
	source->maker->put(column.inner);
}

static void generate_alike(struct pattern *pattern, const struct source *source, size_t len,
			   unsigned int depth)
{
	size_t count = random_divisor(source, len);
	struct sluice_part *parts = allocate(count, sizeof(*parts));
	bool shuffle = pattern_random(source->seed, 2);
	struct pattern inner;

	generate(&inner, source, len / count, pattern_random(source->seed, depth));
	for (size_t i = 1; i < count; i++)
		parts[i].offset = parts[i - 1].offset + random_step(source, &inner);
	for (size_t i = 0; i < count; i++) {
		size_t other = shuffle ? i + pattern_random(source->seed, count - i) : i;
		ptrdiff_t offset = parts[other].offset;

		parts[other].offset = parts[i].offset;
		parts[i] = append(pattern, &inner, offset);
	}
	assert_int_equal(source->maker->indexed(parts, count, &pattern->shape), 0);
	pattern_free(&inner);
	free(parts);
}

static void generate_mixed(struct pattern *pattern, const struct source *source, size_t len,
			   unsigned int depth)
{
	size_t count = 1 + pattern_random(source->seed, MAX_PARTS);
	struct sluice_part parts[MAX_PARTS];
	struct pattern inners[MAX_PARTS];
	ptrdiff_t next = -100;

	for (size_t i = 0; i < count; i++) {
		size_t left = len - pattern->len;

		if (i < count - 1)
			left = pattern_random(source->seed, left / 2 + 1);
		generate(&inners[i], source, left, pattern_random(source->seed, depth));
		parts[i] = append(pattern, &inners[i], next - inners[i].low);
		next += random_step(source, &inners[i]);
	}
	assert_int_equal(source->maker->indexed(parts, count, &pattern->shape), 0);
	for (size_t i = 0; i < count; i++)
		pattern_free(&inners[i]);
}

/* At depth 0 it makes plain bytes, which have no shape. */
static void generate(struct pattern *pattern, const struct source *source, size_t len,
		     unsigned int depth)
{
	size_t choice = pattern_random(source->seed, 8);

	*pattern = (struct pattern){ .maker = source->maker,
				     .places = allocate(len, sizeof(ptrdiff_t)) };
	if (!depth) {
		for (; pattern->len < len; pattern->len++)
			pattern->places[pattern->len] = (ptrdiff_t)pattern->len;
	} else if (choice == 0 && depth > 1) {
		generate_transposed(pattern, source, len);
	} else if (choice < 4) {
		generate_strided(pattern, source, len, depth);
	} else if (choice < 6) {
		generate_alike(pattern, source, len, depth);
	} else {
		generate_mixed(pattern, source, len, depth);
	}
	assert_int_equal(pattern->len, len);
	for (size_t i = 0; i < len; i++) {
		if (!i || pattern->places[i] < pattern->low)
			pattern->low = pattern->places[i];
		if (!i || pattern->places[i] >= pattern->high)
			pattern->high = pattern->places[i] + 1;
	}
}

void pattern_make(struct pattern *pattern, const struct pattern_maker *maker, uint64_t *seed,
		  size_t len, bool disjoint)
{
	struct source source = { maker, seed, disjoint, (size_t)1 << pattern_random(seed, 13) };

	source.least_block = sluice_clamp(source.least_block, 1, len / 4 + 1);
	generate(pattern, &source, len, 1 + pattern_random(seed, 4));
}

void pattern_allocate(struct pattern *pattern, uint64_t *seed)
{
	pattern->size = pattern->high - pattern->low + 2 * MARGIN;
	pattern->memory = allocate(pattern->size + sizeof(size_t), 1);
	pattern->expected = allocate(pattern->size, 1);
	pattern->base = pattern->memory + MARGIN - pattern->low;
	for (size_t i = 0; i < pattern->size; i += sizeof(size_t)) {
		size_t bits = pattern_random(seed, SIZE_MAX);

		memcpy(pattern->memory + i, &bits, sizeof(bits));
	}
	memcpy(pattern->expected, pattern->memory, pattern->size);
}

void pattern_free(struct pattern *pattern)
{
	if (pattern->shape)
		pattern->maker->put(pattern->shape);
	free(pattern->places);
	free(pattern->memory);
	free(pattern->expected);
}

size_t pattern_iovecs(const struct pattern *pattern, struct iovec *iov, size_t max)
{
	size_t count = 0;

	for (size_t i = 0; i < pattern->len; i++) {
		if ((!i || pattern->places[i] != pattern->places[i - 1] + 1) && count++ < max)
			iov[count - 1] = (struct iovec){ pattern->base + pattern->places[i], 0 };
		if (count <= max)
			iov[count - 1].iov_len++;
	}
	return count;
}

void pattern_expect(struct pattern *to, const struct pattern *from, size_t len)
{
	for (size_t i = 0; i < len; i++)
		to->expected[MARGIN + to->places[i] - to->low] =
			from->expected[MARGIN + from->places[i] - from->low];
}

bool pattern_intact(const struct pattern *pattern)
{
	return !memcmp(pattern->memory, pattern->expected, pattern->size);
}
