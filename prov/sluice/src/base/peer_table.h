/*
 * A hash table of fixed-size objects, each found by a 64-bit key inside it. Objects never move, and
 * are freed all at once. There is one for every peer of a job, so the overhead is kept to at most
 * 16 bytes each.
 */
#pragma once

#include "base/table.h"

/* Small, so that chunks fill the holes that growing arrays leave in the heap. */
#define SLUICE_PEER_TABLE_CHUNK 8

struct sluice_peer_table {
	uint32_t *slots; /* an object's number plus 1, or 0 */
	char **chunks;
	uint32_t slot_count, count;
	uint32_t size, key_offset;
};

#define SLUICE_PEER_TABLE(type, key) \
	((struct sluice_peer_table){ .size = sizeof(type), .key_offset = offsetof(type, key) })

static inline void *sluice_peer_table_at(const struct sluice_peer_table *peer_table,
					 uint32_t number)
{
	return peer_table->chunks[number / SLUICE_PEER_TABLE_CHUNK] +
	       (size_t)(number % SLUICE_PEER_TABLE_CHUNK) * peer_table->size;
}

static inline uint64_t *sluice_peer_table_key(const struct sluice_peer_table *peer_table,
					      void *object)
{
	return (uint64_t *)((char *)object + peer_table->key_offset);
}

static inline void *sluice_peer_table_find(const struct sluice_peer_table *peer_table, uint64_t key)
{
	if (!peer_table->count)
		return NULL;
	for (uint32_t i = sluice_hash(key);; i++) {
		uint32_t slot = peer_table->slots[i & (peer_table->slot_count - 1)];
		void *object = slot ? sluice_peer_table_at(peer_table, slot - 1) : NULL;

		if (!object || *sluice_peer_table_key(peer_table, object) == key)
			return object;
	}
}

/* The key must be absent. Returns an object that is zero but for the key; NULL without memory. */
void *sluice_peer_table_add(struct sluice_peer_table *peer_table, uint64_t key);
void sluice_peer_table_free(struct sluice_peer_table *peer_table);

/* Visits the objects in insertion order. */
#define sluice_peer_table_for_each(peer_table, item) \
	for (uint32_t i_ = 0;                        \
	     i_ < (peer_table)->count && ((item) = sluice_peer_table_at(peer_table, i_)); i_++)
