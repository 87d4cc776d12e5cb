/*
 * How many polls may find nothing before a rank yields its CPU. Ranks that outnumber the CPUs may
 * all want them, and then none should spin; or most may be asleep, and then a yield only delays.
 */
#pragma once

#include <stdatomic.h>

#include "base/compiler.h"

#define SLUICE_MOST_PATIENCE 63

/* Zeroed, it yields at once. */
struct sluice_patience {
	unsigned int idle_polls;
	atomic_uint limit, yields; /* changed without the lock */
};

static inline bool sluice_patience_runs_out(struct sluice_patience *patience, bool idle)
{
	if (idle &&
	    patience->idle_polls < atomic_load_explicit(&patience->limit, memory_order_relaxed)) {
		patience->idle_polls++;
		return false;
	}
	patience->idle_polls = 0;
	return idle;
}

static inline void sluice_patience_learn(struct sluice_patience *patience, bool another_ran)
{
	unsigned int polls = atomic_load_explicit(&patience->limit, memory_order_relaxed);

	polls = another_ran ? 0 : sluice_min(2 * polls + 1, SLUICE_MOST_PATIENCE);
	atomic_store_explicit(&patience->limit, polls, memory_order_relaxed);
}

/* Yields the CPU, and learns whether anybody wanted it. */
void sluice_patience_yield(struct sluice_patience *patience);
