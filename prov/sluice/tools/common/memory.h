/* Memory for the command, which exits when it runs out. */
#pragma once

#include "base/table.h"

/* From now on, running out is reported in these words, which can name the input at fault. */
void sluice_memory_complaint(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Exits if it is NULL. */
void *sluice_require_memory(void *memory) __attribute__((returns_nonnull));

/* Zeroed. */
void *sluice_allocate(size_t count, size_t size) __attribute__((returns_nonnull));
void *sluice_reallocate(void *memory, size_t count, size_t size) __attribute__((returns_nonnull));

/* Makes room for one more in an array that only this function has sized. */
void *sluice_grow(void *array, size_t count, size_t size);

/* The key must be absent. */
void sluice_table_put(struct sluice_table *table, uint64_t key, void *value);

static inline void sluice_free_pointer(void *pointer)
{
	__builtin_free(*(void **)pointer);
}

/* For a local variable that is freed when it goes out of scope. */
#define SLUICE_AUTO_FREE __attribute__((cleanup(sluice_free_pointer)))
