/*
 * Shapes: nested strided and indexed arrangements of bytes, relative to a base address. A shape
 * never changes once made, so any thread may use it, and each user counts a reference.
 */
#pragma once

#include <stdatomic.h>
#include <sys/uio.h>

#include "base/compiler.h"

#define SLUICE_SHAPE_MAX_DEPTH 8
/* Bounds what a peer can make us allocate. An index of equal blocks takes 8 bytes for each. */
#define SLUICE_SHAPE_MAX_ENCODED (64 * SLUICE_MIB)
/* The most blocks that are sorted to tell whether interleaved parts overlap. */
#define SLUICE_SHAPE_MAX_SORTED ((size_t)1 << 20)

/* `len` bytes at `offset`; or, if `inner` is set, that shape with its base at `offset`. */
struct sluice_part {
	ptrdiff_t offset;
	size_t len;
	struct sluice_shape *inner;
};

enum sluice_shape_kind {
	SLUICE_SHAPE_STRIDED, /* `each`, again every `stride` bytes */
	SLUICE_SHAPE_INDEXED, /* `each`, at every one of `offsets` */
	SLUICE_SHAPE_MIXED    /* `parts` that differ */
};

/* No part is empty, and every part's len is filled in. */
struct sluice_shape {
	enum sluice_shape_kind kind;
	unsigned int depth;
	size_t count; /* of parts */
	struct sluice_part each;
	ptrdiff_t stride;
	ptrdiff_t *offsets;
	struct sluice_part *parts;
	size_t *starts; /* for each of `parts`, the bytes in those before it */

	size_t len, blocks;
	ptrdiff_t low, high; /* every byte lies in [low, high) */
	size_t encoded_len;
	uint64_t id; /* never reused in this process */

	atomic_size_t references;
	atomic_int disjoint; /* 1 until sluice_shape_check_disjoint() knows its answer */
};

/*
 * Both give the simplest shape with the same bytes in the same order. They fail with -EOVERFLOW if
 * a length or offset passes PTRDIFF_MAX, -ELOOP past the depth limit, -E2BIG past the encoded
 * limit, or -ENOMEM.
 */
int sluice_shape_strided(const struct sluice_part *part, size_t count, ptrdiff_t stride,
			 struct sluice_shape **shape);
int sluice_shape_indexed(const struct sluice_part *parts, size_t count,
			 struct sluice_shape **shape);

static inline struct sluice_shape *sluice_shape_get(struct sluice_shape *shape)
{
	if (shape)
		atomic_fetch_add_explicit(&shape->references, 1, memory_order_relaxed);
	return shape;
}

/* Takes NULL too. */
void sluice_shape_put(struct sluice_shape *shape);

static inline struct sluice_part sluice_shape_part(const struct sluice_shape *shape, size_t index)
{
	struct sluice_part part = shape->each;

	switch (shape->kind) {
	case SLUICE_SHAPE_STRIDED:
		part.offset += (ptrdiff_t)index * shape->stride;
		break;
	case SLUICE_SHAPE_INDEXED:
		part.offset = shape->offsets[index];
		break;
	case SLUICE_SHAPE_MIXED:
		return shape->parts[index];
	}
	return part;
}

/*
 * Whether the shape can be written to: 0 if no byte is in it twice, -EINVAL if one is, -E2BIG if
 * telling would take more than SLUICE_SHAPE_MAX_SORTED blocks, or -ENOMEM. Remembers its answer.
 */
int sluice_shape_check_disjoint(struct sluice_shape *shape);

/* Writes shape->encoded_len bytes from which a peer can make the same shape. */
void sluice_shape_encode(const struct sluice_shape *shape, void *to);
/* Validates untrusted input. Fails as the constructors do, or with -EPROTO. */
int sluice_shape_decode(const void *from, size_t len, struct sluice_shape **shape);
/* For the constructors: what shape->encoded_len must be. */
size_t sluice_shape_measure_encoding(const struct sluice_shape *shape);

/* Like sluice_layout_gather(), sluice_layout_scatter() and sluice_layout_blocks(). */
void sluice_shape_gather(const struct sluice_shape *shape, const char *base, size_t offset,
			 void *to, size_t len);
void sluice_shape_scatter(const struct sluice_shape *shape, char *base, size_t offset,
			  const void *from, size_t len);
size_t sluice_shape_blocks(const struct sluice_shape *shape, char *base, size_t offset, size_t len,
			   struct iovec *iov, size_t max);
