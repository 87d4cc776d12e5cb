#include "route/costs.h"

/* Once in this many samples we lower the cost of the unused method, so that it is tried again. */
#define SAMPLES_PER_DECAY 16

/* Updates a moving average. Samples are clamped, as a page fault or preemption makes one huge. */
static void sample(struct sluice_costs *costs, uint32_t *used_ps, uint64_t ns, size_t len,
		   uint32_t *other_ps, uint32_t others_best_ps)
{
	uint64_t ps = sluice_clamp(ns * 1000 / len, 8, 2 * (uint64_t)*used_ps);

	*used_ps = sluice_min((7 * (uint64_t)*used_ps + ps + 4) / 8, UINT16_MAX);
	if (!(++costs->samples % SAMPLES_PER_DECAY) && *other_ps > others_best_ps)
		*other_ps -= 1 + *other_ps / 64;
}

void sluice_costs_timed_bulk(struct sluice_costs *costs, size_t len, uint64_t ns)
{
	sample(costs, &costs->bulk_ps_per_byte, ns, len, &costs->copy_ps_per_byte,
	       costs->best_copy_ps);
	/*
	 * Copying a whole message costs more: unlike a bulk's staging, it is seldom in the cache.
	 */
	costs->memcpy_ps_per_byte = sluice_min(costs->bulk_ps_per_byte * 3 / 2, UINT16_MAX);
}

void sluice_costs_timed_copy(struct sluice_costs *costs, size_t len, uint64_t ns)
{
	sample(costs, &costs->copy_ps_per_byte, ns, len, &costs->bulk_ps_per_byte,
	       costs->best_bulk_ps);
}
