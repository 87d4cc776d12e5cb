/*
 * Looking at the socket is a system call, which a program that tests for messages between small
 * steps of work would pay at every step. So in a lull the looks are spaced out, by a small part of
 * the time that it has lasted.
 */
#pragma once

#include "base/clock.h"

#define SLUICE_LULL_AFTER_LOOKS 16
#define SLUICE_LULL_PART 16
#define SLUICE_LULL_LONGEST_GAP_NS (4 * SLUICE_US)
/* Polls this close together share a reading of the clock, a few at a time. */
#define SLUICE_LULL_RAPID_NS 150
#define SLUICE_LULL_UNTIMED_POLLS 3

/* Zeroed, there is traffic. */
struct sluice_lull {
	uint32_t empty_looks, untimed_polls;
	uint64_t began_ns, read_ns, look_ns;
};

/* At an arrival, and at a send, since an answer may follow. */
static inline void sluice_lull_end(struct sluice_lull *lull)
{
	lull->empty_looks = 0;
}

static inline void sluice_lull_found_nothing(struct sluice_lull *lull)
{
	if (lull->empty_looks < SLUICE_LULL_AFTER_LOOKS &&
	    ++lull->empty_looks == SLUICE_LULL_AFTER_LOOKS)
		*lull = (struct sluice_lull){ .empty_looks = SLUICE_LULL_AFTER_LOOKS };
}

/* Whether this poll may go without a look. */
static inline bool sluice_lull_skips(struct sluice_lull *lull, struct sluice_clock *clock)
{
	uint64_t now_ns, since_ns;

	if (lull->empty_looks < SLUICE_LULL_AFTER_LOOKS || clock->cost_ns > SLUICE_LULL_RAPID_NS)
		return false;
	if (lull->untimed_polls) {
		lull->untimed_polls--;
		return true;
	}
	now_ns = clock->read(clock);
	since_ns = now_ns - lull->read_ns;
	lull->read_ns = now_ns;
	if (now_ns < lull->look_ns) {
		if (since_ns < (uint64_t)(SLUICE_LULL_UNTIMED_POLLS + 1) * SLUICE_LULL_RAPID_NS)
			lull->untimed_polls = SLUICE_LULL_UNTIMED_POLLS;
		return true;
	}
	if (!lull->began_ns)
		lull->began_ns = now_ns;
	lull->look_ns = now_ns + sluice_min((now_ns - lull->began_ns) / SLUICE_LULL_PART,
					    SLUICE_LULL_LONGEST_GAP_NS);
	return false;
}
