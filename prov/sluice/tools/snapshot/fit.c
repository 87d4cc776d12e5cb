/*
 * Refuses a trace that memory cannot hold. Its need has to be estimated first: the kernel grants
 * more than it has, and then kills the process without a word.
 */
#include <sys/stat.h>

#include "common/headroom.h"
#include "common/phrase.h"
#include "common/term.h"
#include "snapshot/timeline.h"

#define TOO_LARGE "%s holds %s of trace, too much for memory"
#define CURE "; use a host or a job with more, or record again with a lower FI_SLUICE_TRACE_MIB"

/* Pairing takes 12 bytes for each send, and half of the events are sends. */
#define BYTES_AN_EVENT (sizeof(struct sluice_end) + 6)

bool sluice_timeline_has_room(const struct sluice_timeline *timeline, uint64_t bytes)
{
	struct sluice_headroom room = sluice_headroom();

	if (bytes > room.bytes)
		sluice_complain(TOO_LARGE ": it needs about %s more, and %s leaves %s" CURE,
				timeline->folder, AS_BYTES(timeline->file_bytes), AS_BYTES(bytes),
				room.limit, AS_BYTES(room.bytes));
	return bytes <= room.bytes;
}

bool sluice_timeline_headings_fit(struct sluice_timeline *timeline)
{
	struct stat file;

	for (size_t i = 0; i < timeline->paths.count; i++) {
		if (!stat(timeline->paths.items[i], &file))
			timeline->file_bytes = sluice_min(
				timeline->file_bytes + (uint64_t)file.st_size, INT64_MAX);
	}
	/* The estimates err low, so as never to refuse a trace that would fit. */
	sluice_memory_complaint(TOO_LARGE CURE, timeline->folder, AS_BYTES(timeline->file_bytes));
	return sluice_timeline_has_room(timeline,
					timeline->paths.count * sizeof(*timeline->job.members));
}

bool sluice_timeline_events_fit(const struct sluice_timeline *timeline, size_t records)
{
	/* Up to half of the records describe peers, and those are not kept. */
	uint64_t events = sluice_snapshot_counter(&timeline->job, "sends") +
			  sluice_snapshot_counter(&timeline->job, "recvs");

	return sluice_timeline_has_room(timeline, sluice_min(events, records) * BYTES_AN_EVENT);
}
