#include "common/memory.h"

#include <stdio.h>
#include <stdlib.h>

void *sluice_require_memory(void *memory)
{
	if (!memory) {
		fputs("sluice: out of memory\n", stderr);
		exit(EXIT_FAILURE);
	}
	return memory;
}

void *sluice_allocate(size_t count, size_t size)
{
	return sluice_require_memory(calloc(count ?: 1, size));
}

void *sluice_reallocate(void *memory, size_t count, size_t size)
{
	return sluice_require_memory(reallocarray(memory, count ?: 1, size));
}

void *sluice_grow(void *array, size_t count, size_t size)
{
	if (count & (count - 1))
		return array;
	return sluice_reallocate(array, sluice_max(2 * count, 1), size);
}

void sluice_table_put(struct sluice_table *table, uint64_t key, void *value)
{
	sluice_require_memory(sluice_table_insert(table, key, value) ? NULL : table);
}
