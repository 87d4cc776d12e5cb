/* Every message of a traced job, each send paired with its receive, on one clock. */
#pragma once

#include "base/trace_format.h"
#include "snapshot/snapshot.h"

#define SLUICE_UNPAIRED UINT32_MAX
#define SLUICE_ROUTE_KINDS 256

/* One end of a message. Times are in ns since the job's first endpoint opened. */
struct sluice_end {
	int64_t post, done;
	int64_t wait; /* when the application came for it; `post` if it never had to */
	uint64_t tag;
	uint64_t len : 40;
	uint64_t call : 22;
	uint64_t confirmed : 1;
	uint64_t any_source : 1;
	union {
		uint32_t number;  /* until it is paired */
		uint32_t partner; /* the other end's index */
	};
	uint32_t peer : 20; /* a member's index */
	uint32_t route : 8; /* of a send: an index into the timeline's routes */
	uint32_t protocol : 3;
	uint32_t sending : 1;
};
static_assert(sizeof(struct sluice_end) == 48, "ten million must fit in half a GiB");

struct sluice_timeline {
	struct sluice_snapshot job;
	const char *folder;
	struct sluice_strings paths;
	uint64_t file_bytes;
	struct sluice_end *ends; /* member by member, in the order of completion */
	uint32_t *first;	 /* member m has ends first[m] to first[m + 1] - 1 */
	size_t count, pairs;
	struct sluice_trace_costs routes[SLUICE_ROUTE_KINDS];
	size_t route_count;
	int64_t span_ns;	 /* to the last completion */
	int64_t clock_spread_ns; /* the largest correction of a node's clock */
};

/* False after a complaint. Flaws that leave the rest usable go to the job's notes. */
bool sluice_timeline_load(struct sluice_timeline *timeline, const char *folder);
void sluice_timeline_free(struct sluice_timeline *timeline);

/* Whether memory has `bytes` to spare for work on the timeline. False after a complaint. */
bool sluice_timeline_has_room(const struct sluice_timeline *timeline, uint64_t bytes);

/* Steps of loading. The first two are false after a complaint, and the first sets `file_bytes`. */
bool sluice_timeline_headings_fit(struct sluice_timeline *timeline);
bool sluice_timeline_events_fit(const struct sluice_timeline *timeline, size_t records);
void sluice_timeline_pair(struct sluice_timeline *timeline);
void sluice_timeline_align_clocks(struct sluice_timeline *timeline);

static inline int64_t sluice_earlier(int64_t a, int64_t b)
{
	return a < b ? a : b;
}

static inline int64_t sluice_later(int64_t a, int64_t b)
{
	return a > b ? a : b;
}

static inline int64_t sluice_end_call_ns(const struct sluice_end *end)
{
	return (int64_t)end->call * SLUICE_TRACE_CALL_UNIT_NS;
}

static inline bool sluice_end_waited(const struct sluice_end *end)
{
	return end->wait != end->post;
}

/*
 * When the application began to wait for this end alone: a wait for several is shared out among
 * them in the order of completion. It is `done` if no time was lost.
 */
static inline int64_t sluice_timeline_blocked_from(const struct sluice_timeline *timeline,
						   uint32_t member, uint32_t index)
{
	const struct sluice_end *end = &timeline->ends[index];

	if (!sluice_end_waited(end))
		return end->done;
	return sluice_earlier(end->done, index == timeline->first[member] ?
						 end->wait :
						 sluice_later(end->wait, end[-1].done));
}

/* 0 for an empty message, then n for 2^(n-1) to 2^n - 1 bytes. */
#define SLUICE_SIZE_CLASSES 41

static inline unsigned int sluice_size_class(uint64_t len)
{
	return len ? 64 - (unsigned int)__builtin_clzll(len) : 0;
}
