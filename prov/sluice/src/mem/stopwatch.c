/* Adds up the time that non-contiguous data takes. */
#include "mem/stopwatch.h"

#include "base/clock.h"

atomic_bool sluice_stopwatch_running;
static atomic_uint_fast64_t totals_ns[SLUICE_PHASES];

void sluice_stopwatch_start(void)
{
	for (int phase = 0; phase < SLUICE_PHASES; phase++)
		totals_ns[phase] = 0;
	sluice_stopwatch_running = true;
}

void sluice_stopwatch_stop(uint64_t sums_ns[SLUICE_PHASES])
{
	sluice_stopwatch_running = false;
	for (int phase = 0; phase < SLUICE_PHASES; phase++)
		sums_ns[phase] = totals_ns[phase];
}

uint64_t sluice_stopwatch_read(void)
{
	return sluice_monotonic_ns();
}

void sluice_stopwatch_add(enum sluice_phase phase, uint64_t since_ns)
{
	totals_ns[phase] += sluice_monotonic_ns() - since_ns;
}
