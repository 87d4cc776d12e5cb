/* Pairs sends with receives by the number that both ends give a message, in linear time. */
#include <stdlib.h>
#include <string.h>

#include "snapshot/timeline.h"

/* The receives that one endpoint completed from one sender, indexed by number. */
struct direction {
	uint32_t lowest, count;
	uint32_t first_slot, slots;
};

struct send {
	uint32_t index, sender, number;
};

/* Lists the sends by receiver: receiver r has sends[first[r]] to sends[first[r + 1] - 1]. */
static struct send *take_sends(struct sluice_timeline *timeline, uint32_t *first)
{
	size_t members = timeline->job.member_count;
	struct send *sends;

	for (size_t i = 0; i < timeline->count; i++) {
		if (timeline->ends[i].sending && timeline->ends[i].peer != SLUICE_ABSENT)
			first[timeline->ends[i].peer + 2]++;
	}
	for (size_t i = 0; i < members; i++)
		first[i + 2] += first[i + 1];
	sends = sluice_allocate((size_t)first[members + 1] + 1, sizeof(*sends));
	for (uint32_t member = 0; member < members; member++) {
		for (uint32_t i = timeline->first[member]; i < timeline->first[member + 1]; i++) {
			struct sluice_end *end = &timeline->ends[i];

			if (end->sending && end->peer != SLUICE_ABSENT)
				sends[first[end->peer + 1]++] =
					(struct send){ i, member, end->number };
			if (end->sending)
				end->partner = SLUICE_UNPAIRED;
		}
	}
	return sends;
}

static bool is_pairable_receive(const struct sluice_end *end)
{
	return !end->sending && end->peer != SLUICE_ABSENT;
}

/* Unfinished messages leave gaps in the numbers; one beyond this many slots stays unpaired. */
static uint32_t *index_receives(struct sluice_timeline *timeline, uint32_t member,
				struct direction *directions)
{
	struct sluice_end *begin = timeline->ends + timeline->first[member];
	struct sluice_end *stop = timeline->ends + timeline->first[member + 1];
	uint32_t *slots;
	size_t total = 0;

	for (const struct sluice_end *end = begin; end < stop; end++) {
		struct direction *from = is_pairable_receive(end) ? &directions[end->peer] : NULL;

		if (from && (!from->count++ || sluice_before(end->number, from->lowest)))
			from->lowest = end->number;
	}
	for (const struct sluice_end *end = begin; end < stop; end++) {
		struct direction *from = is_pairable_receive(end) ? &directions[end->peer] : NULL;

		if (from && !from->slots) {
			from->first_slot = (uint32_t)total;
			from->slots = (uint32_t)sluice_min(4 * (uint64_t)from->count + 16,
							   UINT32_MAX - total);
			total += from->slots;
		}
	}
	slots = sluice_allocate(total + 1, sizeof(*slots));
	for (struct sluice_end *end = begin; end < stop; end++) {
		struct direction *from = is_pairable_receive(end) ? &directions[end->peer] : NULL;

		if (from && end->number - from->lowest < from->slots)
			slots[from->first_slot + (end->number - from->lowest)] =
				(uint32_t)(end - timeline->ends) + 1;
		if (!end->sending)
			end->partner = SLUICE_UNPAIRED;
	}
	return slots;
}

void sluice_timeline_pair(struct sluice_timeline *timeline)
{
	size_t members = timeline->job.member_count;
	SLUICE_AUTO_FREE uint32_t *first = sluice_allocate(members + 2, sizeof(*first));
	SLUICE_AUTO_FREE struct send *sends = take_sends(timeline, first);
	SLUICE_AUTO_FREE struct direction *directions =
		sluice_allocate(members, sizeof(*directions));

	for (uint32_t member = 0; member < members; member++) {
		uint32_t *slots = index_receives(timeline, member, directions);

		for (const struct send *send = sends + first[member];
		     send < sends + first[member + 1]; send++) {
			const struct direction *from = &directions[send->sender];
			uint32_t offset = send->number - from->lowest;
			uint32_t *slot =
				offset < from->slots ? &slots[from->first_slot + offset] : NULL;

			if (slot && *slot) {
				timeline->ends[send->index].partner = *slot - 1;
				timeline->ends[*slot - 1].partner = send->index;
				timeline->pairs++;
				*slot = 0;
			}
		}
		free(slots);
		for (uint32_t i = timeline->first[member]; i < timeline->first[member + 1]; i++) {
			if (is_pairable_receive(&timeline->ends[i]))
				directions[timeline->ends[i].peer] = (struct direction){ 0 };
		}
	}
}
