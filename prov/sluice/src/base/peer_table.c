#include "base/peer_table.h"

#include <stdlib.h>

static void enter(struct sluice_peer_table *peer_table, uint32_t number)
{
	uint32_t i = sluice_hash(
		*sluice_peer_table_key(peer_table, sluice_peer_table_at(peer_table, number)));

	while (peer_table->slots[i & (peer_table->slot_count - 1)])
		i++;
	peer_table->slots[i & (peer_table->slot_count - 1)] = number + 1;
}

/* Doubles the slots, and makes room for as many chunks as they can fill. */
static bool grow(struct sluice_peer_table *peer_table)
{
	uint32_t slot_count =
		peer_table->slot_count ? 2 * peer_table->slot_count : SLUICE_PEER_TABLE_CHUNK;
	char **chunks =
		realloc(peer_table->chunks, slot_count / SLUICE_PEER_TABLE_CHUNK * sizeof(*chunks));
	uint32_t *slots;

	if (!chunks)
		return false;
	peer_table->chunks = chunks;
	slots = calloc(slot_count, sizeof(*slots));
	if (!slots)
		return false;
	free(peer_table->slots);
	peer_table->slots = slots;
	peer_table->slot_count = slot_count;
	for (uint32_t number = 0; number < peer_table->count; number++)
		enter(peer_table, number);
	return true;
}

void *sluice_peer_table_add(struct sluice_peer_table *peer_table, uint64_t key)
{
	uint32_t number = peer_table->count;
	void *object;

	if (number >= peer_table->slot_count - peer_table->slot_count / 4 && !grow(peer_table))
		return NULL;
	if (!(number % SLUICE_PEER_TABLE_CHUNK)) {
		char *chunk = calloc(SLUICE_PEER_TABLE_CHUNK, peer_table->size);

		if (!chunk)
			return NULL;
		peer_table->chunks[number / SLUICE_PEER_TABLE_CHUNK] = chunk;
	}
	object = sluice_peer_table_at(peer_table, number);
	*sluice_peer_table_key(peer_table, object) = key;
	enter(peer_table, peer_table->count++);
	return object;
}

void sluice_peer_table_free(struct sluice_peer_table *peer_table)
{
	for (uint32_t number = 0; number < peer_table->count; number += SLUICE_PEER_TABLE_CHUNK)
		free(sluice_peer_table_at(peer_table, number));
	free(peer_table->chunks);
	free(peer_table->slots);
	*peer_table = (struct sluice_peer_table){ .size = peer_table->size,
						  .key_offset = peer_table->key_offset };
}
