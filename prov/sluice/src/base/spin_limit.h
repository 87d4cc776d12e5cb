/*
 * The spin limit: how many polls may find nothing before a rank yields its CPU. It adapts, because
 * when ranks outnumber CPUs they may all be runnable, and then none should spin; or most may be
 * asleep, and then a yield only adds latency.
 */
#pragma once

#include <stdatomic.h>

#include "base/compiler.h"

#define SLUICE_MAX_SPIN_LIMIT 255

/* A zeroed spin limit yields at the first idle poll. */
struct sluice_spin_limit {
	unsigned int idle_polls;
	atomic_uint limit, yields; /* changed without the lock */
};

static inline bool sluice_spin_limit_reached(struct sluice_spin_limit *spin_limit, bool idle)
{
	if (idle && spin_limit->idle_polls <
			    atomic_load_explicit(&spin_limit->limit, memory_order_relaxed)) {
		spin_limit->idle_polls++;
		return false;
	}
	spin_limit->idle_polls = 0;
	return idle;
}

static inline void sluice_spin_limit_learn(struct sluice_spin_limit *spin_limit, bool another_ran)
{
	unsigned int polls = atomic_load_explicit(&spin_limit->limit, memory_order_relaxed);

	polls = another_ran ? 0 : sluice_min(2 * polls + 1, SLUICE_MAX_SPIN_LIMIT);
	atomic_store_explicit(&spin_limit->limit, polls, memory_order_relaxed);
}

/* Yields the CPU, and returns whether another thread ran. */
bool sluice_yield_to_another(void);
/* Yields the CPU, and adjusts the limit by whether another thread ran. */
void sluice_spin_limit_yield(struct sluice_spin_limit *spin_limit);
