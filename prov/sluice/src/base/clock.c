/*
 * Where the kernel does not trust the TSC, as in some virtual machines, reading the clock takes
 * microseconds. The TSC then fills in between real readings. Those are frequent enough that a TSC
 * which drifts, or differs between CPUs, causes no error that matters to a timer.
 */
#include "base/clock.h"

#define LONGEST_ESTIMATE_NS (500 * SLUICE_US)
/* The TSC's rate is taken from readings that are at least this far apart. */
#define CALIBRATION_NS (20 * SLUICE_MS)

static uint64_t read_or_estimate(struct sluice_clock *clock)
{
	double passed_ns = (double)(sluice_cycles() - clock->last.cycles) * clock->ns_per_cycle;

	if (passed_ns > 0 && passed_ns < LONGEST_ESTIMATE_NS)
		return sluice_max(clock->last.ns + (uint64_t)passed_ns, clock->now_ns);
	clock->last.ns = sluice_monotonic_ns();
	clock->last.cycles = sluice_cycles();
	if (clock->last.ns >= clock->first.ns + CALIBRATION_NS) {
		int64_t cycles = (int64_t)(clock->last.cycles - clock->first.cycles);

		/* A rate of 0, from a TSC that went backward, means that nothing is estimated. */
		clock->ns_per_cycle =
			cycles > 0 ? (double)(clock->last.ns - clock->first.ns) / (double)cycles :
				     0;
		clock->first = clock->last;
	}
	return sluice_max(clock->last.ns, clock->now_ns);
}

void sluice_clock_open(struct sluice_clock *clock)
{
	*clock = (struct sluice_clock){ .read = sluice_clock_system };
	sluice_clock_time_itself(clock);
	if (clock->cost_ns <= SLUICE_QUICK_CLOCK_NS)
		return;
	clock->first.ns = clock->now_ns;
	clock->first.cycles = sluice_cycles();
	clock->read = read_or_estimate;
}
