/* Time, as the engine is given it: the system's in production, a virtual one in the simulator. */
#pragma once

#include <time.h>

#include "base/compiler.h"

#define SLUICE_US ((uint64_t)1000)
#define SLUICE_MS (1000 * SLUICE_US)
#define SLUICE_SECOND (1000 * SLUICE_MS)
#define SLUICE_NEVER UINT64_MAX

struct sluice_clock {
	uint64_t now_ns;  /* the last reading */
	uint64_t cost_ns; /* of a reading, once it has been timed */
	uint64_t (*read)(struct sluice_clock *clock);

	/* Only for a system clock that is slow to read: see clock.c. */
	struct {
		uint64_t ns, cycles;
	} first, last;
	double ns_per_cycle;
};

static inline uint64_t sluice_clock_refresh(struct sluice_clock *clock)
{
	return clock->now_ns = clock->read(clock);
}

/*
 * Measures cost_ns: where the kernel's clock source is not the TSC, a reading takes microseconds.
 */
static inline void sluice_clock_time_itself(struct sluice_clock *clock)
{
	clock->cost_ns = SLUICE_NEVER;
	for (int tries = 0; tries < 4; tries++) {
		uint64_t before_ns = sluice_clock_refresh(clock);

		clock->cost_ns =
			sluice_min(clock->cost_ns, sluice_clock_refresh(clock) - before_ns);
	}
}

static inline uint64_t sluice_monotonic_ns(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (uint64_t)time.tv_sec * SLUICE_SECOND + (uint64_t)time.tv_nsec;
}

/* A counter that is cheap enough to read at every poll. Its rate is not known. */
static inline uint64_t sluice_cycles(void)
{
#if defined(__x86_64__)
	return __builtin_ia32_rdtsc();
#else
	return sluice_monotonic_ns();
#endif
}

/*
 * Measures how far sluice_cycles() advances in `duration_ns`, by spinning that long three times.
 * Preemption can only lengthen a try, so the smallest count is taken.
 */
static inline uint64_t sluice_cycles_in(uint64_t duration_ns)
{
	uint64_t fewest = UINT64_MAX;

	for (int tries = 0; tries < 3; tries++) {
		uint64_t began = sluice_cycles(), end_ns = sluice_monotonic_ns() + duration_ns;

		while (sluice_monotonic_ns() < end_ns)
			;
		fewest = sluice_min(fewest, sluice_cycles() - began);
	}
	return fewest;
}

/* A reading that takes longer than this is a system call. */
#define SLUICE_QUICK_CLOCK_NS 150

/* Makes `clock` the system's, and times it. */
void sluice_clock_open(struct sluice_clock *clock);

static inline uint64_t sluice_clock_system(struct sluice_clock *clock)
{
	return sluice_monotonic_ns();
}
