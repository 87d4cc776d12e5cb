#include "base/spin_limit.h"

#include <sched.h>
#include <sys/resource.h>

/* While every idle poll yields, one yield in so many pays for the two calls that judge it. */
#define JUDGED_ONE_IN 32

static long switches_so_far(void)
{
	struct rusage usage;

	return getrusage(RUSAGE_THREAD, &usage) ? 0 : usage.ru_nivcsw;
}

/* Time cannot tell: a vain yield on one kind of CPU outlasts a switch on another. */
void sluice_spin_limit_yield(struct sluice_spin_limit *spin_limit)
{
	long before;

	if (!atomic_load_explicit(&spin_limit->limit, memory_order_relaxed) &&
	    atomic_fetch_add_explicit(&spin_limit->yields, 1, memory_order_relaxed) %
		    JUDGED_ONE_IN) {
		sched_yield();
		return;
	}
	before = switches_so_far();
	sched_yield();
	sluice_spin_limit_learn(spin_limit, switches_so_far() != before);
}
