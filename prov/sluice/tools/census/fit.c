/*
 * Refuses a trace that memory cannot hold. It has to be weighed first: the kernel grants more
 * than it has, and then kills the process without a word.
 */
#include <sys/stat.h>

#include "census/timeline.h"
#include "common/headroom.h"
#include "common/phrase.h"
#include "common/term.h"

#define TOO_LARGE "%s holds %s of trace, too much for memory"
#define CURE "; use a host or a job with more, or record again with a lower FI_SLUICE_TRACE_MIB"

bool sluice_timeline_has_room(const struct sluice_timeline *timeline, uint64_t bytes)
{
	struct sluice_headroom room = sluice_headroom();

	if (bytes > room.bytes)
		sluice_complain(TOO_LARGE ": it needs about %s more, and %s leaves %s" CURE,
				timeline->folder, AS_BYTES(timeline->file_bytes), AS_BYTES(bytes),
				room.limit, AS_BYTES(room.bytes));
	return bytes <= room.bytes;
}

bool sluice_timeline_weigh(struct sluice_timeline *timeline)
{
	struct stat file;

	for (size_t i = 0; i < timeline->paths.count; i++) {
		if (!stat(timeline->paths.items[i], &file))
			timeline->file_bytes = sluice_min(
				timeline->file_bytes + (uint64_t)file.st_size, INT64_MAX);
	}
	/* What a trace needs depends on its pattern too, so the estimate can fall short. */
	sluice_memory_complaint(TOO_LARGE CURE, timeline->folder, AS_BYTES(timeline->file_bytes));
	/* A record is as large in memory as in its file, and pairing takes an eighth more. */
	return sluice_timeline_has_room(timeline, timeline->file_bytes + timeline->file_bytes / 8);
}
