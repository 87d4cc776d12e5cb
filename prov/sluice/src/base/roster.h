/*
 * Equal objects that stay in place until all are freed, each found by a 64-bit key inside it.
 * There is one for every peer of a job, so an object costs only its size and at most 16 bytes.
 */
#pragma once

#include "base/table.h"

/* Small, so that chunks fill the holes that growing arrays leave in the heap. */
#define SLUICE_ROSTER_CHUNK 8

struct sluice_roster {
	uint32_t *slots; /* an object's number plus 1, or 0 */
	char **chunks;
	uint32_t slot_count, count;
	uint32_t size, key_offset;
};

#define SLUICE_ROSTER(type, key) \
	((struct sluice_roster){ .size = sizeof(type), .key_offset = offsetof(type, key) })

static inline void *sluice_roster_at(const struct sluice_roster *roster, uint32_t number)
{
	return roster->chunks[number / SLUICE_ROSTER_CHUNK] +
	       (size_t)(number % SLUICE_ROSTER_CHUNK) * roster->size;
}

static inline uint64_t *sluice_roster_key(const struct sluice_roster *roster, void *object)
{
	return (uint64_t *)((char *)object + roster->key_offset);
}

static inline void *sluice_roster_find(const struct sluice_roster *roster, uint64_t key)
{
	if (!roster->count)
		return NULL;
	for (uint32_t i = sluice_hash(key);; i++) {
		uint32_t slot = roster->slots[i & (roster->slot_count - 1)];
		void *object = slot ? sluice_roster_at(roster, slot - 1) : NULL;

		if (!object || *sluice_roster_key(roster, object) == key)
			return object;
	}
}

/* The key must be absent. Returns an object that is zero but for the key; NULL without memory. */
void *sluice_roster_add(struct sluice_roster *roster, uint64_t key);
void sluice_roster_free(struct sluice_roster *roster);

/* In the order of their adding. */
#define sluice_roster_for_each(roster, item) \
	for (uint32_t i_ = 0; i_ < (roster)->count && ((item) = sluice_roster_at(roster, i_)); i_++)
