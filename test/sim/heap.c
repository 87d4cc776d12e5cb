#include "heap.h"

#include <errno.h>
#include <malloc.h>
#include <string.h>

#include "mem/slab.h"
#include "sim.h"
#include "wrap.h"

struct sim_heap sim_heap;

static bool refuse(void)
{
	if (!sim_chance(sim_heap.failure))
		return false;
	sim_trace("an allocation fails");
	errno = ENOMEM;
	return true;
}

static void *count(void *block)
{
	if (block) {
		sim_heap.blocks++;
		sim_heap.bytes += malloc_usable_size(block);
		sim_heap.peak_bytes = sluice_max(sim_heap.peak_bytes, sim_heap.bytes);
	}
	return block;
}

static void *discount(void *block)
{
	if (block) {
		sim_heap.blocks--;
		sim_heap.bytes -= malloc_usable_size(block);
	}
	return block;
}

SIM_WRAP(void *, malloc, (size_t size))
{
	return refuse() ? NULL : count(real_malloc(size));
}

SIM_WRAP(void *, calloc, (size_t items, size_t size))
{
	return refuse() ? NULL : count(real_calloc(items, size));
}

SIM_WRAP(void *, aligned_alloc, (size_t alignment, size_t size))
{
	return refuse() ? NULL : count(real_aligned_alloc(alignment, size));
}

SIM_WRAP(void *, realloc, (void *block, size_t size))
{
	return refuse() ? NULL : count(real_realloc(discount(block), size));
}

SIM_WRAP(void, free, (void *block))
{
	real_free(discount(block));
}

/* Freeing a pool would hide the objects that were never put back. */
SIM_WRAP(void, sluice_slab_free, (struct sluice_slab * slab))
{
	uint32_t spare = 0;

	for (void **object = slab->spare; object && spare <= slab->count; object = *object)
		spare++;
	sim_check(spare == slab->count);
	real_sluice_slab_free(slab);
}

void *sim_alloc(size_t size)
{
	void *block =
		real_aligned_alloc(SLUICE_CACHE_LINE, sluice_align(size + 1, SLUICE_CACHE_LINE));

	sim_check(block);
	return memset(block, 0, size);
}

void *sim_resize(void *block, size_t size)
{
	block = real_realloc(block, size);
	sim_check(block);
	return block;
}

void sim_free(void *block)
{
	real_free(block);
}
