/* A hash table from 64-bit keys to pointers. A zeroed table is empty. */
#pragma once

#include "base/compiler.h"

struct sluice_table_slot {
	uint64_t key;
	void *value; /* NULL in a free slot */
};

struct sluice_table {
	struct sluice_table_slot *slots;
	uint32_t size, count;
};

static inline uint32_t sluice_hash(uint64_t key)
{
	key = (key ^ key >> 32) * 0x9e3779b97f4a7c15;
	return (uint32_t)(key >> 32);
}

static inline void *sluice_table_find(const struct sluice_table *table, uint64_t key)
{
	if (!table->size)
		return NULL;
	for (uint32_t i = sluice_hash(key);; i++) {
		const struct sluice_table_slot *slot = &table->slots[i & (table->size - 1)];

		if (slot->key == key || !slot->value)
			return slot->value;
	}
}

/* The key must be absent. Returns 0 or -ENOMEM. */
int sluice_table_insert(struct sluice_table *table, uint64_t key, void *value);
void sluice_table_remove(struct sluice_table *table, uint64_t key);
void sluice_table_free(struct sluice_table *table);

/* The body must not insert or remove. */
#define sluice_table_for_each(table, item)              \
	for (uint32_t i_ = 0; i_ < (table)->size; i_++) \
		if (((item) = (table)->slots[i_].value))
