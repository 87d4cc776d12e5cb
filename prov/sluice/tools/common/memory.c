#include "common/memory.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/text.h"

static char complaint[PATH_MAX + 256] = "out of memory";

void sluice_memory_complaint(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(complaint, sizeof(complaint), format, args);
	va_end(args);
}

void *sluice_require_memory(void *memory)
{
	if (!memory) {
		fputs("sluice: ", stderr);
		sluice_print_text(stderr, complaint);
		fputc('\n', stderr);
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
