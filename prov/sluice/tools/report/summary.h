/* What a timeline adds up to. */
#pragma once

#include "snapshot/timeline.h"

/* Where the time inside the provider went. */
enum sluice_cause {
	SLUICE_POSTING,	      /* in calls that post */
	SLUICE_LATE_SENDER,   /* waiting, with the send not yet posted */
	SLUICE_LATE_RECEIVER, /* waiting, with the receive not yet posted */
	SLUICE_BUSY_PEER,     /* waiting, with the other end posted and its owner computing */
	SLUICE_TRANSFER,      /* waiting, with both ends at work */
	SLUICE_CAUSES
};

extern const char *const sluice_cause_names[SLUICE_CAUSES];

/* The wait for one end: first for the other's post, then for its owner, and the rest for data. */
struct sluice_delay {
	int64_t from, late_ns, busy_ns;
};

struct sluice_delay sluice_delay_of(const struct sluice_timeline *timeline, uint32_t member,
				    uint32_t index);

struct sluice_volume {
	uint64_t messages, bytes;
};

struct sluice_process_times {
	double spent_ns[SLUICE_CAUSES];
	double caused_ns; /* that others waited because it came late */
};

/* The traffic from one group of processes to another. */
struct sluice_cell {
	uint32_t from, to;
	struct sluice_volume tally;
	double waited_ns; /* at either end */
};

struct sluice_summary {
	struct sluice_volume total, by_size[SLUICE_SIZE_CLASSES], by_protocol[SLUICE_PROTOCOLS];
	double spent_ns[SLUICE_CAUSES], inside_ns;
	struct sluice_process_times *processes;
	struct sluice_table cells; /* of struct sluice_cell */
	unsigned int group_bits;   /* a group has 2^group_bits processes */
};

void sluice_summary_make(struct sluice_summary *summary, const struct sluice_timeline *timeline);
void sluice_summary_free(struct sluice_summary *summary);
