#include "base/spin_limit.h"

#include <sched.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "base/cpu_wait.h"

/*
 * At a limit of 0 every idle poll yields, so only one yield in this many is measured: measuring
 * takes two getrusage() calls.
 */
#define JUDGED_ONE_IN 32

static long switches_so_far(void)
{
	struct rusage usage;

	return getrusage(RUSAGE_THREAD, &usage) ? 0 : usage.ru_nivcsw;
}

/*
 * Counts context switches to learn whether another thread ran. Timing the yield cannot tell: one
 * that switches nothing takes longer on some CPUs than a real switch does on others.
 */
bool sluice_yield_to_another(void)
{
	long before = switches_so_far();

	sched_yield();
	return switches_so_far() != before;
}

void sluice_spin_limit_yield(struct sluice_spin_limit *spin_limit)
{
	uint64_t began_ns = sluice_monotonic_ns();

	if (!atomic_load_explicit(&spin_limit->limit, memory_order_relaxed) &&
	    atomic_fetch_add_explicit(&spin_limit->yields, 1, memory_order_relaxed) % JUDGED_ONE_IN)
		sched_yield();
	else
		sluice_spin_limit_learn(spin_limit, sluice_yield_to_another());
	sluice_cpu_wait_yielded(sluice_monotonic_ns() - began_ns);
}
