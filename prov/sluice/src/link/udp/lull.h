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
/* With a slower clock, asking the time costs as much as looking. */
#define SLUICE_LULL_QUICK_CLOCK_NS 150

/* Zeroed, there is traffic. */
struct sluice_lull {
	uint32_t empty_looks;
	uint64_t began_ns, look_ns;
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
	uint64_t now_ns;

	if (lull->empty_looks < SLUICE_LULL_AFTER_LOOKS ||
	    clock->cost_ns > SLUICE_LULL_QUICK_CLOCK_NS)
		return false;
	/* Only a fresh reading can tell that the program has computed since its last poll. */
	now_ns = clock->read(clock);
	if (now_ns < lull->look_ns)
		return true;
	if (!lull->began_ns)
		lull->began_ns = now_ns;
	lull->look_ns = now_ns + sluice_min((now_ns - lull->began_ns) / SLUICE_LULL_PART,
					    SLUICE_LULL_LONGEST_GAP_NS);
	return false;
}
