/* Random layouts for property tests. */
#include "specimen.h"

#include <stdlib.h>
#include <string.h>

#include "../lib/unit.h"

#define MARGIN 64
#define MAX_PARTS 12

struct source {
	const struct specimen_maker *maker;
	uint64_t *seed;
	bool disjoint;
	size_t least_block; /* a specimen is not split below about this */
};

size_t specimen_random(uint64_t *seed, size_t bound)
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
static struct sluice_part append(struct specimen *specimen, const struct specimen *inner,
				 ptrdiff_t offset)
{
	for (size_t i = 0; i < inner->len; i++)
		specimen->places[specimen->len++] = offset + inner->places[i];
	return (struct sluice_part){ offset, inner->shape ? 0 : inner->len, inner->shape };
}

/* The distance from one part to the next. Often they touch, so that they can be joined. */
static ptrdiff_t random_step(const struct source *source, const struct specimen *part)
{
	ptrdiff_t extent = part->high - part->low;

	if (!source->disjoint && !specimen_random(source->seed, 4))
		return (ptrdiff_t)specimen_random(source->seed, extent + 1);
	if (!specimen_random(source->seed, 3))
		return extent;
	return extent + (ptrdiff_t)specimen_random(source->seed, sluice_min(extent, 90) + 2);
}

/* A number of equal parts that `len` can be cut into. */
static size_t random_divisor(const struct source *source, size_t len)
{
	size_t most = sluice_max(len / source->least_block, 1);
	size_t count = 1 + specimen_random(source->seed, most);

	while (len % count)
		count--;
	return count;
}

static void generate(struct specimen *specimen, const struct source *source, size_t len,
		     unsigned int depth);

static void generate_strided(struct specimen *specimen, const struct source *source, size_t len,
			     unsigned int depth)
{
	size_t count = random_divisor(source, len);
	ptrdiff_t offset = (ptrdiff_t)specimen_random(source->seed, 64) - 32, stride;
	struct sluice_part first;
	struct specimen inner;

	generate(&inner, source, len / count, specimen_random(source->seed, depth));
	stride = random_step(source, &inner) * (specimen_random(source->seed, 4) ? 1 : -1);
	first = append(specimen, &inner, offset);
	for (size_t i = 1; i < count; i++)
		append(specimen, &inner, offset + (ptrdiff_t)i * stride);
	assert_int_equal(source->maker->strided(&first, count, stride, &specimen->shape), 0);
	specimen_free(&inner);
}

/* Columns of a matrix, one after another: the parts' bounds overlap, and their bytes do not. */
static void generate_transposed(struct specimen *specimen, const struct source *source, size_t len)
{
	size_t columns = random_divisor(source, len), rows = random_divisor(source, len / columns);
	struct sluice_part cell = { .len = len / columns / rows }, column = { 0 };
	ptrdiff_t row_len = (ptrdiff_t)(columns * cell.len + specimen_random(source->seed, 9));

	for (size_t i = 0; i < len; i++) {
		size_t index = i / cell.len;

		specimen->places[specimen->len++] =
			(ptrdiff_t)(index % rows) * row_len +
			(ptrdiff_t)(index / rows * cell.len + i % cell.len);
	}
	assert_int_equal(source->maker->strided(&cell, rows, row_len, &column.inner), 0);
	assert_int_equal(
		source->maker->strided(&column, columns, (ptrdiff_t)cell.len, &specimen->shape), 0);
	source->maker->put(column.inner);
}

static void generate_alike(struct specimen *specimen, const struct source *source, size_t len,
			   unsigned int depth)
{
	size_t count = random_divisor(source, len);
	struct sluice_part *parts = allocate(count, sizeof(*parts));
	bool shuffle = specimen_random(source->seed, 2);
	struct specimen inner;

	generate(&inner, source, len / count, specimen_random(source->seed, depth));
	for (size_t i = 1; i < count; i++)
		parts[i].offset = parts[i - 1].offset + random_step(source, &inner);
	for (size_t i = 0; i < count; i++) {
		size_t other = shuffle ? i + specimen_random(source->seed, count - i) : i;
		ptrdiff_t offset = parts[other].offset;

		parts[other].offset = parts[i].offset;
		parts[i] = append(specimen, &inner, offset);
	}
	assert_int_equal(source->maker->indexed(parts, count, &specimen->shape), 0);
	specimen_free(&inner);
	free(parts);
}

static void generate_mixed(struct specimen *specimen, const struct source *source, size_t len,
			   unsigned int depth)
{
	size_t count = 1 + specimen_random(source->seed, MAX_PARTS);
	struct sluice_part parts[MAX_PARTS];
	struct specimen inners[MAX_PARTS];
	ptrdiff_t next = -100;

	for (size_t i = 0; i < count; i++) {
		size_t left = len - specimen->len;

		if (i < count - 1)
			left = specimen_random(source->seed, left / 2 + 1);
		generate(&inners[i], source, left, specimen_random(source->seed, depth));
		parts[i] = append(specimen, &inners[i], next - inners[i].low);
		next += random_step(source, &inners[i]);
	}
	assert_int_equal(source->maker->indexed(parts, count, &specimen->shape), 0);
	for (size_t i = 0; i < count; i++)
		specimen_free(&inners[i]);
}

/* At depth 0 it makes plain bytes, which have no shape. */
static void generate(struct specimen *specimen, const struct source *source, size_t len,
		     unsigned int depth)
{
	size_t choice = specimen_random(source->seed, 8);

	*specimen = (struct specimen){ .maker = source->maker,
				       .places = allocate(len, sizeof(ptrdiff_t)) };
	if (!depth) {
		for (; specimen->len < len; specimen->len++)
			specimen->places[specimen->len] = (ptrdiff_t)specimen->len;
	} else if (choice == 0 && depth > 1) {
		generate_transposed(specimen, source, len);
	} else if (choice < 4) {
		generate_strided(specimen, source, len, depth);
	} else if (choice < 6) {
		generate_alike(specimen, source, len, depth);
	} else {
		generate_mixed(specimen, source, len, depth);
	}
	assert_int_equal(specimen->len, len);
	for (size_t i = 0; i < len; i++) {
		if (!i || specimen->places[i] < specimen->low)
			specimen->low = specimen->places[i];
		if (!i || specimen->places[i] >= specimen->high)
			specimen->high = specimen->places[i] + 1;
	}
}

void specimen_make(struct specimen *specimen, const struct specimen_maker *maker, uint64_t *seed,
		   size_t len, bool disjoint)
{
	struct source source = { maker, seed, disjoint, (size_t)1 << specimen_random(seed, 13) };

	source.least_block = sluice_clamp(source.least_block, 1, len / 4 + 1);
	generate(specimen, &source, len, 1 + specimen_random(seed, 4));
}

void specimen_allocate(struct specimen *specimen, uint64_t *seed)
{
	specimen->size = specimen->high - specimen->low + 2 * MARGIN;
	specimen->memory = allocate(specimen->size + sizeof(size_t), 1);
	specimen->expected = allocate(specimen->size, 1);
	specimen->base = specimen->memory + MARGIN - specimen->low;
	for (size_t i = 0; i < specimen->size; i += sizeof(size_t)) {
		size_t bits = specimen_random(seed, SIZE_MAX);

		memcpy(specimen->memory + i, &bits, sizeof(bits));
	}
	memcpy(specimen->expected, specimen->memory, specimen->size);
}

void specimen_free(struct specimen *specimen)
{
	if (specimen->shape)
		specimen->maker->put(specimen->shape);
	free(specimen->places);
	free(specimen->memory);
	free(specimen->expected);
}

size_t specimen_iovecs(const struct specimen *specimen, struct iovec *iov, size_t max)
{
	size_t count = 0;

	for (size_t i = 0; i < specimen->len; i++) {
		if ((!i || specimen->places[i] != specimen->places[i - 1] + 1) && count++ < max)
			iov[count - 1] = (struct iovec){ specimen->base + specimen->places[i], 0 };
		if (count <= max)
			iov[count - 1].iov_len++;
	}
	return count;
}

void specimen_expect(struct specimen *to, const struct specimen *from, size_t len)
{
	for (size_t i = 0; i < len; i++)
		to->expected[MARGIN + to->places[i] - to->low] =
			from->expected[MARGIN + from->places[i] - from->low];
}

bool specimen_intact(const struct specimen *specimen)
{
	return !memcmp(specimen->memory, specimen->expected, specimen->size);
}
