/*
 * Walks any range of a shape's bytes, to copy them or to list where they lie. Finding the start
 * takes a division or a binary search at each level; the rest is loops over whole parts.
 *
 * Addresses are summed as integers, since a base need not point into any object.
 */
#include <string.h>

#include "mem/long_copy.h"
#include "mem/shape.h"

/* Up to here, a loop of 16-byte moves beats a call to memcpy(). */
#define SHORT_BLOCK 128
/*
 * With blocks up to this size, the hardware prefetcher loses track at each gap. Software prefetch
 * took a quarter off an exchange of 4 MiB, but only adds work for a shape small enough to stay in a
 * core's cache.
 */
#define MEDIUM_BLOCK 1024
#define UNCACHED_SHAPE SLUICE_MIB
#define FETCH_AHEAD 2048

/* The part that holds byte *offset of the shape. Makes *offset relative to that part. */
static size_t shape_seek(const struct sluice_shape *shape, size_t *offset)
{
	size_t low = 0, high = shape->count;

	if (!*offset)
		return 0;
	if (shape->kind != SLUICE_SHAPE_MIXED) {
		low = *offset / shape->each.len;
		*offset %= shape->each.len;
		return low;
	}
	while (high - low > 1) {
		size_t middle = low + (high - low) / 2;

		if (shape->starts[middle] <= *offset)
			low = middle;
		else
			high = middle;
	}
	*offset -= shape->starts[low];
	return low;
}

/* With a constant length this is a few moves. Otherwise the last move overlaps the one before. */
static SLUICE_INLINE void block_copy(uintptr_t block, char *packed, size_t len, bool scatter)
{
	char *to = scatter ? (char *)block : packed;
	const char *from = scatter ? packed : (const char *)block;

	if (len > SLUICE_LONG_COPY) {
		sluice_copy_long(to, from, len);
	} else if (__builtin_constant_p(len) || len > SHORT_BLOCK) {
		memcpy(to, from, len);
	} else if (len >= 16) {
		for (size_t at = 0; at < len - 16; at += 16) {
			memcpy(to + at, from + at, 16);
			__asm__(""); /* or the compiler turns the loop back into memcpy() */
		}
		memcpy(to + len - 16, from + len - 16, 16);
	} else if (len >= 8) {
		memcpy(to, from, 8);
		memcpy(to + len - 8, from + len - 8, 8);
	} else if (len >= 4) {
		memcpy(to, from, 4);
		memcpy(to + len - 4, from + len - 4, 4);
	} else {
		to[0] = from[0];
		to[len / 2] = from[len / 2];
		to[len - 1] = from[len - 1];
	}
}

static SLUICE_INLINE void run_copy_sized(const struct sluice_shape *shape, uintptr_t base,
					 size_t first, size_t count, char *packed, size_t len,
					 bool scatter)
{
	const char *end = packed + count * len;

	if (shape->kind == SLUICE_SHAPE_STRIDED) {
		uintptr_t stride = shape->stride;

		base += shape->each.offset + first * stride;
#pragma GCC unroll 4
		for (; packed != end; packed += len, base += stride)
			block_copy(base, packed, len, scatter);
	} else {
		const ptrdiff_t *offset = shape->offsets + first;

#pragma GCC unroll 4
		for (; packed != end; packed += len)
			block_copy(base + *offset++, packed, len, scatter);
	}
}

/* Prefetches the blocks that lie FETCH_AHEAD bytes of data further on, even past this range. */
static SLUICE_INLINE void run_copy_medium(const struct sluice_shape *shape, uintptr_t base,
					  size_t first, size_t count, char *packed, bool scatter)
{
	size_t len = shape->each.len, ahead = FETCH_AHEAD / len;

	for (size_t i = first; i < first + count; i++, packed += len) {
		if (i + ahead < shape->count) {
			uintptr_t next = base + sluice_shape_part(shape, i + ahead).offset;

			for (uintptr_t at = next - next % SLUICE_CACHE_LINE; at < next + len;
			     at += SLUICE_CACHE_LINE)
				__builtin_prefetch((const void *)at);
		}
		block_copy(base + sluice_shape_part(shape, i).offset, packed, len, scatter);
	}
}

/* Copies whole blocks of one size. The listed sizes are scalars, and 2- and 3-vectors of them. */
static SLUICE_INLINE void run_copy(const struct sluice_shape *shape, uintptr_t base, size_t first,
				   size_t count, char *packed, bool scatter)
{
#define SIZED(len)                                                               \
	case len:                                                                \
		run_copy_sized(shape, base, first, count, packed, len, scatter); \
		break

	switch (shape->each.len) {
		SIZED(1);
		SIZED(2);
		SIZED(4);
		SIZED(8);
		SIZED(12);
		SIZED(16);
		SIZED(24);
		SIZED(32);
		SIZED(48);
		SIZED(64);
	default:
		if (shape->each.len > SHORT_BLOCK && shape->each.len <= MEDIUM_BLOCK &&
		    shape->len >= UNCACHED_SHAPE)
			run_copy_medium(shape, base, first, count, packed, scatter);
		else
			run_copy_sized(shape, base, first, count, packed, shape->each.len, scatter);
	}
#undef SIZED
}

static void range_gather(const struct sluice_shape *shape, uintptr_t base, size_t offset,
			 char *packed, size_t len);
static void range_scatter(const struct sluice_shape *shape, uintptr_t base, size_t offset,
			  char *packed, size_t len);

static SLUICE_INLINE void range_copy(const struct sluice_shape *shape, uintptr_t base,
				     size_t offset, char *packed, size_t len, bool scatter)
{
	bool equal_blocks = shape->kind != SLUICE_SHAPE_MIXED && !shape->each.inner;
	size_t index = shape_seek(shape, &offset);

	while (len) {
		size_t done;

		if (equal_blocks && !offset && len >= shape->each.len) {
			size_t count = len == shape->len ? shape->count : len / shape->each.len;

			run_copy(shape, base, index, count, packed, scatter);
			index += count;
			done = count * shape->each.len;
		} else {
			struct sluice_part part = sluice_shape_part(shape, index++);
			uintptr_t at = base + part.offset;

			done = sluice_min(len, part.len - offset);
			if (!part.inner)
				block_copy(at + offset, packed, done, scatter);
			else if (scatter)
				range_scatter(part.inner, at, offset, packed, done);
			else
				range_gather(part.inner, at, offset, packed, done);
			offset = 0;
		}
		packed += done;
		len -= done;
	}
}

static void range_gather(const struct sluice_shape *shape, uintptr_t base, size_t offset,
			 char *packed, size_t len)
{
	range_copy(shape, base, offset, packed, len, false);
}

static void range_scatter(const struct sluice_shape *shape, uintptr_t base, size_t offset,
			  char *packed, size_t len)
{
	range_copy(shape, base, offset, packed, len, true);
}

void sluice_shape_gather(const struct sluice_shape *shape, const char *base, size_t offset,
			 void *to, size_t len)
{
	assert(offset + len <= shape->len);
	range_gather(shape, (uintptr_t)base, offset, to, len);
}

void sluice_shape_scatter(const struct sluice_shape *shape, char *base, size_t offset,
			  const void *from, size_t len)
{
	assert(offset + len <= shape->len);
	range_scatter(shape, (uintptr_t)base, offset, (char *)from, len);
}

struct listing {
	struct iovec *iov;
	size_t count, max;
};

/* Both return false once the listing is full. Blocks that touch share an iovec. */
static SLUICE_INLINE bool block_list(uintptr_t block, size_t len, struct listing *listing)
{
	struct iovec *next = listing->iov + listing->count;

	if (listing->count && (uintptr_t)next[-1].iov_base + next[-1].iov_len == block) {
		next[-1].iov_len += len;
		return true;
	}
	if (listing->count == listing->max)
		return false;
	*next = (struct iovec){ (void *)block, len };
	listing->count++;
	return true;
}

static bool range_list(const struct sluice_shape *shape, uintptr_t base, size_t offset, size_t len,
		       struct listing *listing)
{
	for (size_t index = shape_seek(shape, &offset); len; offset = 0) {
		struct sluice_part part = sluice_shape_part(shape, index++);
		size_t done = sluice_min(len, part.len - offset);
		uintptr_t at = base + part.offset;

		if (part.inner ? !range_list(part.inner, at, offset, done, listing) :
				 !block_list(at + offset, done, listing))
			return false;
		len -= done;
	}
	return true;
}

size_t sluice_shape_blocks(const struct sluice_shape *shape, char *base, size_t offset, size_t len,
			   struct iovec *iov, size_t max)
{
	struct listing listing = { iov, 0, max };

	assert(offset + len <= shape->len);
	range_list(shape, (uintptr_t)base, offset, len, &listing);
	return listing.count;
}
