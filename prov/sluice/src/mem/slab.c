#include "mem/slab.h"

#include <stdlib.h>
#include <string.h>

void sluice_slab_init(struct sluice_slab *slab, size_t size, uint32_t limit,
		      void (*prepare)(void *object, uint32_t number))
{
	*slab = (struct sluice_slab){ .size = sluice_align(size, SLUICE_CACHE_LINE),
				      .limit = limit,
				      .prepare = prepare };
}

bool sluice_slab_grow(struct sluice_slab *slab)
{
	size_t used = slab->count / SLUICE_SLAB_CHUNK,
	       bytes = (size_t)slab->size * SLUICE_SLAB_CHUNK;
	char *chunk;

	if (slab->limit - slab->count < SLUICE_SLAB_CHUNK)
		return false;
	if (!(used & (used - 1))) {
		char **chunks = realloc(slab->chunks, sluice_max(2 * used, 1) * sizeof(*chunks));

		if (!chunks)
			return false;
		slab->chunks = chunks;
	}
	chunk = aligned_alloc(SLUICE_CACHE_LINE, bytes);
	if (!chunk)
		return false;
	slab->chunks[used] = memset(chunk, 0, bytes);
	for (uint32_t i = SLUICE_SLAB_CHUNK; i--;) {
		void *object = chunk + (size_t)i * slab->size;

		if (slab->prepare)
			slab->prepare(object, slab->count + i);
		sluice_slab_put(slab, object);
	}
	slab->count += SLUICE_SLAB_CHUNK;
	return true;
}

void sluice_slab_free(struct sluice_slab *slab)
{
	for (uint32_t i = 0; i < slab->count / SLUICE_SLAB_CHUNK; i++)
		free(slab->chunks[i]);
	free(slab->chunks);
	sluice_slab_init(slab, slab->size, slab->limit, slab->prepare);
}
