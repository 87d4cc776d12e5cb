/*
 * Watches the heap of the code under test, through the linker's --wrap: counts what it holds, and
 * makes its allocations fail. The simulator's own memory is neither counted nor refused.
 */
#pragma once

#include "base/compiler.h"

extern struct sim_heap {
	size_t blocks, bytes, peak_bytes;
	double failure; /* the chance that an allocation is refused */
} sim_heap;

/* These never fail. The first gives zeroed, aligned memory; the second exactly `size` bytes. */
void *sim_alloc(size_t size);
void *sim_resize(void *block, size_t size);
void sim_free(void *block);
