/* A span set is a sorted array: it has about a thousand members, and is mostly searched. */
#include "mem/span.h"

#include <stdlib.h>
#include <string.h>

uint32_t sluice_span_set_lower_bound(const struct sluice_span_set *set, uintptr_t address)
{
	uint32_t low = 0, high = set->count;

	while (low < high) {
		uint32_t middle = (low + high) / 2;

		if (set->members[middle]->start < address)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

struct sluice_span *sluice_span_set_previous(const struct sluice_span_set *set,
					     struct sluice_span span, uint32_t *at)
{
	while (*at) {
		struct sluice_span *member = set->members[--*at];

		if (member->end > span.start)
			return member;
		if (span.start - member->start >= set->longest)
			break;
	}
	return NULL;
}

bool sluice_span_set_add(struct sluice_span_set *set, struct sluice_span *member)
{
	uint32_t at = sluice_span_set_lower_bound(set, member->start);

	if (set->count == set->room) {
		uint32_t room = set->room ? 2 * set->room : 16;
		struct sluice_span **members = realloc(set->members, room * sizeof(void *));

		if (!members)
			return false;
		set->members = members;
		set->room = room;
	}
	memmove(&set->members[at + 1], &set->members[at], (set->count - at) * sizeof(void *));
	set->members[at] = member;
	set->count++;
	set->longest = sluice_max(set->longest, sluice_span_len(*member));
	return true;
}

void sluice_span_set_remove(struct sluice_span_set *set, struct sluice_span *member)
{
	uint32_t at = sluice_span_set_lower_bound(set, member->start);

	while (set->members[at] != member)
		at++;
	set->count--;
	memmove(&set->members[at], &set->members[at + 1], (set->count - at) * sizeof(void *));
	if (!set->count)
		set->longest = 0;
}

void sluice_span_set_free(struct sluice_span_set *set)
{
	free(set->members);
	*set = (struct sluice_span_set){ 0 };
}
