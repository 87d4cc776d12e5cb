#include "base/cpu_sharing.h"

#define PERIOD_NS (250 * SLUICE_US)
/* These count periods. The kernel's time slices are longer than three. */
#define SHARED_FOR 8
#define KEPT_FOR_A_SLICE 3
#define MAX_BACKOFF 10

void sluice_cpu_sharing_tested(struct sluice_cpu_sharing *sharing, bool another_ran,
			       uint64_t began_ns, uint64_t back_ns, uint64_t least_period_ns)
{
	uint64_t period_ns = sluice_max(PERIOD_NS, least_period_ns), away_ns = back_ns - began_ns;
	bool shared = began_ns < sharing->until_ns;

	sharing->test_ns = back_ns + period_ns;
	if (away_ns <= KEPT_FOR_A_SLICE * period_ns) {
		sharing->backoff -= sharing->backoff && shared && another_ran;
	} else {
		/* Ranks must try again at the same time, or each takes the other for a stranger. */
		uint64_t pause_ns;

		sharing->backoff = sluice_min(sharing->backoff + 2, MAX_BACKOFF);
		pause_ns = period_ns << sharing->backoff;
		sharing->test_ns = (back_ns / pause_ns + 1) * pause_ns;
		sharing->until_ns = 0;
		return;
	}
	/* One brief turn may be a helper thread's. */
	if (another_ran && (shared || sharing->another_ran || away_ns > period_ns / 4))
		sharing->until_ns = back_ns + SHARED_FOR * period_ns;
	sharing->another_ran = another_ran;
}
