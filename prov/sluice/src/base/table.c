#include "base/table.h"

#include <errno.h>
#include <stdlib.h>

static struct sluice_table_slot *probe(const struct sluice_table *table, uint64_t key)
{
	for (uint32_t i = sluice_hash(key);; i++) {
		struct sluice_table_slot *slot = &table->slots[i & (table->size - 1)];

		if (!slot->value || slot->key == key)
			return slot;
	}
}

static int grow(struct sluice_table *table)
{
	struct sluice_table bigger = { .size = table->size ? 2 * table->size : 8,
				       .count = table->count };

	bigger.slots = calloc(bigger.size, sizeof(*bigger.slots));
	if (!bigger.slots)
		return -ENOMEM;
	for (uint32_t i = 0; i < table->size; i++) {
		if (table->slots[i].value)
			*probe(&bigger, table->slots[i].key) = table->slots[i];
	}
	free(table->slots);
	*table = bigger;
	return 0;
}

int sluice_table_insert(struct sluice_table *table, uint64_t key, void *value)
{
	if (table->count >= table->size - table->size / 4 && grow(table))
		return -ENOMEM;
	*probe(table, key) = (struct sluice_table_slot){ key, value };
	table->count++;
	return 0;
}

void sluice_table_remove(struct sluice_table *table, uint64_t key)
{
	uint32_t mask = table->size - 1, hole;

	if (!sluice_table_find(table, key))
		return;
	hole = (uint32_t)(probe(table, key) - table->slots);
	/* Moves back each entry whose probe would otherwise stop at the hole. */
	for (uint32_t i = (hole + 1) & mask; table->slots[i].value; i = (i + 1) & mask) {
		if (((i - sluice_hash(table->slots[i].key)) & mask) >= ((i - hole) & mask)) {
			table->slots[hole] = table->slots[i];
			hole = i;
		}
	}
	table->slots[hole].value = NULL;
	table->count--;
}

void sluice_table_free(struct sluice_table *table)
{
	free(table->slots);
	*table = (struct sluice_table){ 0 };
}
