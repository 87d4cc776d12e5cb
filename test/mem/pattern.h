/*
 * Random layouts for property tests. Each is made twice: by the code under test, and as a plain
 * list of where every byte lies, which is what the tests believe.
 */
#pragma once

#include "mem/shape.h"

struct pattern_maker {
	int (*strided)(const struct sluice_part *part, size_t count, ptrdiff_t stride,
		       struct sluice_shape **shape);
	int (*indexed)(const struct sluice_part *parts, size_t count, struct sluice_shape **shape);
	void (*put)(struct sluice_shape *shape);
};

struct pattern {
	const struct pattern_maker *maker;
	struct sluice_shape *shape;
	ptrdiff_t *places; /* of each byte, from the base */
	size_t len;
	ptrdiff_t low, high;

	/* Set by pattern_allocate(): random bytes around and between the blocks too. */
	unsigned char *memory, *base;
	unsigned char *expected; /* what `memory` should hold */
	size_t size;
};

/* Below `bound`. */
size_t pattern_random(uint64_t *seed, size_t bound);

/* Exactly `len` bytes. Unless `disjoint`, it may name bytes twice. */
void pattern_make(struct pattern *pattern, const struct pattern_maker *maker, uint64_t *seed,
		  size_t len, bool disjoint);
void pattern_allocate(struct pattern *pattern, uint64_t *seed);
void pattern_free(struct pattern *pattern);

/* Lists the pattern's runs of bytes. Returns how many there are, even past `max`. */
size_t pattern_iovecs(const struct pattern *pattern, struct iovec *iov, size_t max);

/* Notes that the first `len` bytes of `from` should arrive in `to`. */
void pattern_expect(struct pattern *to, const struct pattern *from, size_t len);
/* Whether its blocks and its gaps are all as expected. */
bool pattern_intact(const struct pattern *pattern);
