/*
 * Random layouts for property tests. Each is made twice: by the code under test, and as a plain
 * list of where every byte lies, which is what the tests believe.
 */
#pragma once

#include "mem/shape.h"

struct specimen_maker {
	int (*strided)(const struct sluice_part *part, size_t count, ptrdiff_t stride,
		       struct sluice_shape **shape);
	int (*indexed)(const struct sluice_part *parts, size_t count, struct sluice_shape **shape);
	void (*put)(struct sluice_shape *shape);
};

struct specimen {
	const struct specimen_maker *maker;
	struct sluice_shape *shape;
	ptrdiff_t *places; /* of each byte, from the base */
	size_t len;
	ptrdiff_t low, high;

	/* Set by specimen_allocate(): random bytes around and between the blocks too. */
	unsigned char *memory, *base;
	unsigned char *expected; /* what `memory` should hold */
	size_t size;
};

/* Below `bound`. */
size_t specimen_random(uint64_t *seed, size_t bound);

/* Exactly `len` bytes. Unless `disjoint`, it may name bytes twice. */
void specimen_make(struct specimen *specimen, const struct specimen_maker *maker, uint64_t *seed,
		   size_t len, bool disjoint);
void specimen_allocate(struct specimen *specimen, uint64_t *seed);
void specimen_free(struct specimen *specimen);

/* Lists the specimen's runs of bytes. Returns how many there are, even past `max`. */
size_t specimen_iovecs(const struct specimen *specimen, struct iovec *iov, size_t max);

/* Notes that the first `len` bytes of `from` should arrive in `to`. */
void specimen_expect(struct specimen *to, const struct specimen *from, size_t len);
/* Whether its blocks and its gaps are all as expected. */
bool specimen_intact(const struct specimen *specimen);
