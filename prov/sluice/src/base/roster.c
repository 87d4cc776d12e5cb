#include "base/roster.h"

#include <stdlib.h>

static void enter(struct sluice_roster *roster, uint32_t number)
{
	uint32_t i = sluice_hash(*sluice_roster_key(roster, sluice_roster_at(roster, number)));

	while (roster->slots[i & (roster->slot_count - 1)])
		i++;
	roster->slots[i & (roster->slot_count - 1)] = number + 1;
}

/* Doubles the slots, and makes room for as many chunks as they can fill. */
static bool grow(struct sluice_roster *roster)
{
	uint32_t slot_count = roster->slot_count ? 2 * roster->slot_count : SLUICE_ROSTER_CHUNK;
	char **chunks = realloc(roster->chunks, slot_count / SLUICE_ROSTER_CHUNK * sizeof(*chunks));
	uint32_t *slots;

	if (!chunks)
		return false;
	roster->chunks = chunks;
	slots = calloc(slot_count, sizeof(*slots));
	if (!slots)
		return false;
	free(roster->slots);
	roster->slots = slots;
	roster->slot_count = slot_count;
	for (uint32_t number = 0; number < roster->count; number++)
		enter(roster, number);
	return true;
}

void *sluice_roster_add(struct sluice_roster *roster, uint64_t key)
{
	uint32_t number = roster->count;
	void *object;

	if (number >= roster->slot_count - roster->slot_count / 4 && !grow(roster))
		return NULL;
	if (!(number % SLUICE_ROSTER_CHUNK)) {
		char *chunk = calloc(SLUICE_ROSTER_CHUNK, roster->size);

		if (!chunk)
			return NULL;
		roster->chunks[number / SLUICE_ROSTER_CHUNK] = chunk;
	}
	object = sluice_roster_at(roster, number);
	*sluice_roster_key(roster, object) = key;
	enter(roster, roster->count++);
	return object;
}

void sluice_roster_free(struct sluice_roster *roster)
{
	for (uint32_t number = 0; number < roster->count; number += SLUICE_ROSTER_CHUNK)
		free(sluice_roster_at(roster, number));
	free(roster->chunks);
	free(roster->slots);
	*roster = (struct sluice_roster){ .size = roster->size, .key_offset = roster->key_offset };
}
