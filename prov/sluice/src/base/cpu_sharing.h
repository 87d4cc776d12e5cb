/*
 * Whether a rank shares its CPU with another, by taskset, a cpuset or chance, and should yield when
 * it has nothing to do. A rank that polls in vain tests for that, by yielding now and then. Another
 * rank soon yields in turn. A busy process that is no rank keeps the CPU for a whole time slice,
 * and yielding to it would only starve us, so the tests then become rare.
 */
#pragma once

#include "base/clock.h"

/* When zeroed, a test is due. */
struct sluice_cpu_sharing {
	uint64_t until_ns; /* the CPU counts as shared until then */
	uint64_t test_ns;
	uint8_t backoff;
	bool another_ran; /* in the last test */
};

/* Takes the outcome of a yield that lasted from `began_ns` to `back_ns`. */
void sluice_cpu_sharing_tested(struct sluice_cpu_sharing *sharing, bool another_ran,
			       uint64_t began_ns, uint64_t back_ns, uint64_t least_period_ns);
