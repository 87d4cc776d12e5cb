#include "base/pin_limit.h"

#include <sys/resource.h>

/* Ranks that the receive queue has places for without any extra; and the extra for 768. */
#define SMALL_QUEUE 200
#define FOUR_NODES_BYTES (2304 * SLUICE_KIB)

/*
 * The extra takes at most half of what the locked-memory limit leaves, so that the registration
 * cache keeps the rest. A receive queue for four full nodes comes first, and queue pairs get a
 * little over half of what remains.
 */
struct sluice_pin_extra sluice_pin_extra(size_t ranks)
{
	size_t bytes, first_bytes,
		pair_bytes = SLUICE_MAX_PAIRS * SLUICE_PINNED_PER_PAIR +
			     SLUICE_MAX_RINGS * SLUICE_PINNED_PER_RING - SLUICE_PIN_LIMIT_PAIRS;
	struct rlimit limit;

	if (ranks <= SLUICE_SMALL_JOB || getrlimit(RLIMIT_MEMLOCK, &limit) ||
	    limit.rlim_cur < SLUICE_PIN_LIMIT)
		return (struct sluice_pin_extra){ 0 };
	bytes = sluice_min(SLUICE_PIN_LIMIT_LARGE - SLUICE_PIN_LIMIT,
			   (limit.rlim_cur - SLUICE_PIN_LIMIT) / 2);
	first_bytes = ranks > SMALL_QUEUE ? sluice_min(bytes, FOUR_NODES_BYTES) : 0;
	pair_bytes = sluice_min(pair_bytes, (bytes - first_bytes) / 16 * 9);
	return (struct sluice_pin_extra){ bytes - pair_bytes, pair_bytes };
}
