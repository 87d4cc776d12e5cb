/* A pool of fixed-size objects, which never move and can be found by number. */
#pragma once

#include "base/compiler.h"

#define SLUICE_SLAB_CHUNK 64

/* A spare object's first word links the free list; the rest keeps its contents, at first zero. */
struct sluice_slab {
	void *spare;
	char **chunks;
	uint32_t size, count, limit;
	void (*prepare)(void *object, uint32_t number); /* may be NULL */
};

void sluice_slab_init(struct sluice_slab *slab, size_t size, uint32_t limit,
		      void (*prepare)(void *object, uint32_t number));
void sluice_slab_free(struct sluice_slab *slab);
bool sluice_slab_grow(struct sluice_slab *slab);

static inline bool sluice_slab_has_spare(const struct sluice_slab *slab)
{
	return slab->spare;
}

/* There must be a spare. */
static inline __attribute__((returns_nonnull)) void *sluice_slab_take(struct sluice_slab *slab)
{
	void *object = slab->spare;

	slab->spare = *(void **)object;
	return object;
}

static inline void *sluice_slab_get(struct sluice_slab *slab)
{
	return likely(slab->spare) || sluice_slab_grow(slab) ? sluice_slab_take(slab) : NULL;
}

static inline void sluice_slab_put(struct sluice_slab *slab, void *object)
{
	*(void **)object = slab->spare;
	slab->spare = object;
}

/* The object of that number, in use or not; NULL if there is none. */
static inline void *sluice_slab_at(const struct sluice_slab *slab, uint32_t number)
{
	if (number >= slab->count)
		return NULL;
	return slab->chunks[number / SLUICE_SLAB_CHUNK] +
	       (size_t)(number % SLUICE_SLAB_CHUNK) * slab->size;
}
