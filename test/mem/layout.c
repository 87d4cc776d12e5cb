/* Layouts and shapes: random ones against a list of their bytes, and what must be refused. */
#include <errno.h>
#include <stdlib.h>

#include "../lib/unit.h"
#include "mem/layout.h"
#include "specimen.h"

#define CASES 1500
#define MAX_LEN 6000

static const struct specimen_maker maker = { sluice_shape_strided, sluice_shape_indexed,
					     sluice_shape_put };

/* Lengths with many divisors give many equal blocks, of every specialised size. */
static size_t random_len(uint64_t *seed)
{
	return (1 + specimen_random(seed, 150)) * specimen_random(seed, MAX_LEN / 150);
}

/* Describes the specimen by its shape or, if it has few blocks, sometimes by iovecs. */
static void random_layout(struct specimen *specimen, struct sluice_layout *layout,
			  struct iovec iov[SLUICE_IOV_LIMIT], uint64_t *seed, size_t len,
			  bool disjoint)
{
	size_t count;

	specimen_make(specimen, &maker, seed, len, disjoint);
	specimen_allocate(specimen, seed);
	count = specimen_iovecs(specimen, iov, SLUICE_IOV_LIMIT);
	if (count <= SLUICE_IOV_LIMIT && !specimen_random(seed, 3))
		assert_true(sluice_layout_iovec(layout, iov, count));
	else
		sluice_layout_shaped(layout, specimen->base, specimen->shape);
	assert_int_equal(layout->len, len);
	assert_true(sluice_layout_block_count(layout) >= count);
}

static void check_range(struct specimen *specimen, struct sluice_layout *layout, uint64_t *seed)
{
	size_t offset = specimen_random(seed, specimen->len + 1);
	size_t len = specimen_random(seed, specimen->len - offset + 1), done = 0;
	unsigned char packed[MAX_LEN + 1];

	packed[len] = 0x5a;
	sluice_layout_gather(layout, offset, packed, len);
	assert_int_equal(packed[len], 0x5a);
	while (done < len) {
		struct iovec iov[5];
		size_t count = sluice_layout_blocks(layout, offset + done, len - done, iov,
						    1 + specimen_random(seed, ARRAY_SIZE(iov)));

		assert_in_range(count, 1, ARRAY_SIZE(iov));
		for (struct iovec *block = iov; block < iov + count; block++) {
			assert_in_range(block->iov_len, 1, len - done);
			for (size_t i = 0; i < block->iov_len; i++, done++) {
				unsigned char *byte =
					specimen->base + specimen->places[offset + done];

				if (byte != (unsigned char *)block->iov_base + i ||
				    *byte != packed[done])
					fail_msg("byte %zu is wrong", offset + done);
			}
		}
	}
}

static void any_range_is_gathered_and_listed(void **state)
{
	for (uint64_t seed = 1, n = 0; n < CASES; n++) {
		struct iovec iov[SLUICE_IOV_LIMIT];
		struct sluice_layout layout;
		struct specimen specimen;

		random_layout(&specimen, &layout, iov, &seed, random_len(&seed), false);
		assert_int_equal(specimen.shape->low, specimen.low);
		assert_int_equal(specimen.shape->high, specimen.high);
		for (int i = 0; i < 6; i++)
			check_range(&specimen, &layout, &seed);
		assert_true(specimen_intact(&specimen));
		specimen_free(&specimen);
	}
}

static void copies_leave_the_gaps_alone(void **state)
{
	for (uint64_t seed = 2, n = 0; n < CASES; n++) {
		size_t len = random_len(&seed), moved = n % 3 ? len : len / 2;
		struct iovec from_iov[SLUICE_IOV_LIMIT], to_iov[SLUICE_IOV_LIMIT];
		struct sluice_layout source, sink;
		struct specimen from, to;

		random_layout(&from, &source, from_iov, &seed, len, false);
		random_layout(&to, &sink, to_iov, &seed, len, true);
		specimen_expect(&to, &from, moved);
		if (n % 2)
			sluice_layout_copy(&sink, &source, moved);
		while (n % 2 == 0 && moved) { /* last piece first, as a network may deliver them */
			size_t piece = 1 + specimen_random(&seed, moved);
			char packed[MAX_LEN];

			moved -= piece;
			sluice_layout_gather(&source, moved, packed, piece);
			sluice_layout_scatter(&sink, moved, packed, piece);
		}
		assert_true(specimen_intact(&to));
		specimen_free(&from);
		specimen_free(&to);
	}
}

/* These have a copy loop of their own. The blocks lie in reverse, evenly spaced or not. */
static void large_shapes_of_medium_blocks_are_copied(void **state)
{
	const size_t block = 300, count = 4000, slot = 400, piece = 7777, len = block * count;
	char *array = malloc(count * slot), *expected = malloc(count * slot);
	struct sluice_part *parts = calloc(count, sizeof(*parts));
	char *packed = malloc(len), *back = malloc(len);

	for (size_t i = 0; i < len; i++)
		packed[i] = (char)(1 + i % 251);
	for (size_t unevenness = 1; unevenness < 100; unevenness += 60) {
		struct sluice_shape *shape;

		memset(array, 0, count * slot);
		memset(expected, 0, count * slot);
		for (size_t i = 0; i < count; i++) {
			parts[i].offset = (ptrdiff_t)((count - 1 - i) * slot + i % unevenness);
			parts[i].len = block;
			memcpy(expected + parts[i].offset, packed + i * block, block);
		}
		assert_int_equal(sluice_shape_indexed(parts, count, &shape), 0);
		memset(back, 0, len);
		for (size_t at = 0; at < len; at += piece) {
			size_t now = sluice_min(piece, len - at);

			sluice_shape_scatter(shape, array, at, packed + at, now);
			sluice_shape_gather(shape, expected, at, back + at, now);
		}
		assert_true(!memcmp(array, expected, count * slot) && !memcmp(back, packed, len));
		sluice_shape_put(shape);
	}
	free(array);
	free(expected);
	free(parts);
	free(packed);
	free(back);
}

static bool names_a_byte_twice(const struct specimen *specimen)
{
	bool *seen = calloc(specimen->high - specimen->low + 1, 1), twice = false;

	for (size_t i = 0; i < specimen->len; i++) {
		twice |= seen[specimen->places[i] - specimen->low];
		seen[specimen->places[i] - specimen->low] = true;
	}
	free(seen);
	return twice;
}

static void overlap_is_found_exactly(void **state)
{
	unsigned int overlapping = 0;

	for (uint64_t seed = 3, n = 0; n < 10 * CASES; n++) {
		struct specimen specimen;
		bool twice;

		specimen_make(&specimen, &maker, &seed, specimen_random(&seed, 65), false);
		twice = names_a_byte_twice(&specimen);
		overlapping += twice;
		assert_int_equal(sluice_shape_check_disjoint(specimen.shape), twice ? -EINVAL : 0);
		specimen_free(&specimen);
	}
	assert_in_range(overlapping, CASES, 9 * CASES);
}

static void a_shape_survives_the_wire(void **state)
{
	for (uint64_t seed = 4, n = 0; n < CASES; n++) {
		struct sluice_shape *copy;
		struct sluice_layout layout;
		struct specimen specimen;
		size_t len;
		char *wire;

		specimen_make(&specimen, &maker, &seed, random_len(&seed), false);
		specimen_allocate(&specimen, &seed);
		len = specimen.shape->encoded_len;
		wire = malloc(len);
		sluice_shape_encode(specimen.shape, wire);
		assert_int_equal(sluice_shape_decode(wire, len, &copy), 0);
		assert_int_equal(copy->len, specimen.len);
		sluice_layout_shaped(&layout, specimen.base, copy);
		check_range(&specimen, &layout, &seed);
		sluice_shape_put(copy);
		assert_int_equal(sluice_shape_decode(wire, specimen_random(&seed, len), &copy),
				 -EPROTO);

		/* Damaged, it is refused or still keeps within the bounds that it states. */
		wire[specimen_random(&seed, len)] ^= (char)(1 << specimen_random(&seed, 8));
		if (!sluice_shape_decode(wire, len, &copy)) {
			struct iovec block;
			size_t at = specimen_random(&seed, copy->len + 1);

			if (at < copy->len && sluice_shape_blocks(copy, NULL, at, 1, &block, 1))
				assert_true((ptrdiff_t)block.iov_base >= copy->low &&
					    (ptrdiff_t)block.iov_base < copy->high);
			sluice_shape_put(copy);
		}
		free(wire);
		specimen_free(&specimen);
	}
}

/* Gives up the caller's reference to `inner`. */
static struct sluice_shape *strided(size_t len, struct sluice_shape *inner, size_t count,
				    ptrdiff_t stride)
{
	struct sluice_shape *shape;

	assert_int_equal(
		sluice_shape_strided(&(struct sluice_part){ 0, len, inner }, count, stride, &shape),
		0);
	sluice_shape_put(inner);
	return shape;
}

static void shapes_take_their_simplest_form(void **state)
{
	const struct sluice_part even[] = { { 8, 4, NULL }, { 0, 0, NULL }, { 24, 4, NULL } };
	struct sluice_shape *shape = strided(0, strided(8, NULL, 10, 8), 5, 80);
	struct sluice_layout layout;

	sluice_layout_shaped(&layout, even, shape);
	assert_true(layout.kind == SLUICE_CONTIGUOUS && layout.len == 400);
	sluice_shape_put(shape);

	shape = strided(0, strided(8, NULL, 10, 32), 5, 320);
	assert_true(shape->count == 50 && shape->stride == 32 && !shape->each.inner);
	sluice_shape_put(shape);

	assert_int_equal(sluice_shape_indexed(even, ARRAY_SIZE(even), &shape), 0);
	assert_true(shape->kind == SLUICE_SHAPE_STRIDED && shape->stride == 16);
	sluice_shape_put(shape);
}

static void overflow_is_refused(void **state)
{
	static const struct {
		struct sluice_part part;
		size_t count;
		ptrdiff_t stride;
	} cases[] = {
		{ { 0, SIZE_MAX, NULL }, 1, 0 },	 { { 0, 8, NULL }, SIZE_MAX / 8, 0 },
		{ { 0, 8, NULL }, 3, PTRDIFF_MAX / 2 },	 { { 0, 8, NULL }, 2, PTRDIFF_MIN },
		{ { PTRDIFF_MAX - 4, 8, NULL }, 1, 0 },	 { { PTRDIFF_MIN, 8, NULL }, 2, -16 },
		{ { 0, 1, NULL }, SIZE_MAX / 2 + 2, 1 },
	};
	const struct sluice_part far[] = { { PTRDIFF_MIN, 1, NULL }, { 0, 2, NULL } };
	const struct iovec huge[] = { { NULL, SIZE_MAX }, { NULL, 1 } };
	struct sluice_layout layout;
	struct sluice_shape *shape;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_int_equal(sluice_shape_strided(&cases[i].part, cases[i].count,
						      cases[i].stride, &shape),
				 -EOVERFLOW);
	assert_int_equal(sluice_shape_indexed(far, 2, &shape), -EOVERFLOW);
	assert_int_equal(sluice_shape_indexed(far, SIZE_MAX, &shape), -E2BIG);
	assert_false(sluice_layout_iovec(&layout, huge, 2));
}

static void nesting_is_limited(void **state)
{
	struct sluice_shape *shape = NULL, *deeper;
	uint64_t wire[1000][5];
	ptrdiff_t stride = 2;

	for (int i = 0; i < SLUICE_SHAPE_MAX_DEPTH; i++, stride *= 3)
		shape = strided(1, shape, 2, stride);
	assert_int_equal(sluice_shape_check_disjoint(shape), 0);
	assert_int_equal(
		sluice_shape_strided(&(struct sluice_part){ .inner = shape }, 2, 0, &deeper),
		-ELOOP);
	sluice_shape_encode(shape, wire);
	for (size_t i = 1; i < ARRAY_SIZE(wire); i++)
		memcpy(wire[i], wire[0], sizeof(wire[0]));
	assert_int_equal(sluice_shape_decode(wire, sizeof(wire), &deeper), -ELOOP);
	sluice_shape_put(shape);
}

/* Sharing makes a description grow as a power of its depth, though memory does not. */
static void a_description_is_limited(void **state)
{
	struct sluice_shape *shape = strided(1, NULL, 2, 2);
	struct sluice_part parts[100];
	int err = 0;

	while (!err) {
		struct sluice_shape *inner = shape;

		for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
			parts[i] = (struct sluice_part){ 0, 1, i ? inner : NULL };
		err = sluice_shape_indexed(parts, ARRAY_SIZE(parts), &shape);
		sluice_shape_put(inner);
	}
	assert_int_equal(err, -E2BIG);
}

static void huge_shapes_are_judged_at_once(void **state)
{
	const size_t side = (size_t)1 << 28;
	struct sluice_shape *transposed = strided(0, strided(8, NULL, side, 8 * side), side, 8);
	struct sluice_shape *crowded = strided(0, strided(8, NULL, side, 16), side, 8);
	struct sluice_shape *woven = strided(0, strided(1, NULL, side, 4), 2, 6);

	assert_int_equal(sluice_shape_check_disjoint(transposed), 0);
	assert_int_equal(sluice_shape_check_disjoint(crowded), -EINVAL);
	assert_int_equal(sluice_shape_check_disjoint(woven), -E2BIG);
	sluice_shape_put(transposed);
	sluice_shape_put(crowded);
	sluice_shape_put(woven);
}

static void long_copies_are_exact_at_any_alignment(void **state)
{
	static _Alignas(64) unsigned char from[2 * SLUICE_LONG_COPY], to[sizeof(from)],
		wanted[sizeof(from)];

	for (size_t i = 0; i < sizeof(from); i++)
		from[i] = 1 + i % 251;
	for (size_t len = SLUICE_LONG_COPY - 1; len < SLUICE_LONG_COPY + 130; len++) {
		for (size_t at = 64; at < 128; at++) {
			const unsigned char *source = from + (7 * at + len) % 64;

			memset(to, 0, sizeof(to));
			memset(wanted, 0, sizeof(wanted));
			memcpy(wanted + at, source, len);
			sluice_copy_bytes(to + at, source, len);
			assert_true(!memcmp(to, wanted, sizeof(to)));
		}
	}
}

static void a_long_copy_may_overlap(void **state)
{
	static char bytes[3 * SLUICE_LONG_COPY], wanted[sizeof(bytes)];

	for (size_t at = 0; at < 200; at += 13) {
		for (size_t i = 0; i < sizeof(bytes); i++)
			bytes[i] = wanted[i] = (char)(i % 251);
		memmove(wanted + at, wanted + 100, 2 * SLUICE_LONG_COPY);
		sluice_copy_bytes(bytes + at, bytes + 100, 2 * SLUICE_LONG_COPY);
		assert_memory_equal(bytes, wanted, sizeof(bytes));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(any_range_is_gathered_and_listed),
		cmocka_unit_test(copies_leave_the_gaps_alone),
		cmocka_unit_test(large_shapes_of_medium_blocks_are_copied),
		cmocka_unit_test(long_copies_are_exact_at_any_alignment),
		cmocka_unit_test(a_long_copy_may_overlap),
		cmocka_unit_test(overlap_is_found_exactly),
		cmocka_unit_test(a_shape_survives_the_wire),
		cmocka_unit_test(shapes_take_their_simplest_form),
		cmocka_unit_test(overflow_is_refused),
		cmocka_unit_test(nesting_is_limited),
		cmocka_unit_test(a_description_is_limited),
		cmocka_unit_test(huge_shapes_are_judged_at_once),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
