/*
 * What a route's two ways of copying cost. Which is faster depends on the processor and on where
 * the two processes run, by a factor of two either way, so each route times its own.
 */
#include "route/shm/internal.h"

/* The best seen, on AMD EPYC cores that share a cache: 25 GB/s, and 11 for the kernel's copy. */
#define BEST_BULK_PS 40
#define BEST_COPY_PS 90
/* Once in this many samples we lower the cost of the unused method, so that it is tried again. */
#define SAMPLES_PER_PARDON 16

void sluice_shm_costs_init(struct shm_route *route)
{
	route->costs = (struct sluice_costs){ .latency_ns = 200, .bulk_ps_per_byte = BEST_BULK_PS };
	route->route.costs = &route->costs;
}

void sluice_shm_costs_attach(struct shm_route *route)
{
	route->costs.copy_ps_per_byte = BEST_COPY_PS;
	route->costs.copy_setup_ns = 3500;
	route->costs.local_block_ns = 20;
	route->costs.remote_block_ns = 150;
}

/* Updates a moving average. Samples are clamped, as a page fault or preemption makes one huge. */
static void sample(struct shm_route *route, uint32_t *used_ps, uint64_t ns, size_t len,
		   uint32_t *other_ps, uint32_t others_best_ps)
{
	uint64_t ps = sluice_clamp(ns * 1000 / len, 8, 2 * (uint64_t)*used_ps);

	*used_ps = sluice_min((7 * (uint64_t)*used_ps + ps + 4) / 8, UINT16_MAX);
	if (!(++route->samples % SAMPLES_PER_PARDON) && *other_ps > others_best_ps)
		*other_ps -= 1 + *other_ps / 256;
}

void sluice_shm_timed_bulk(struct shm_route *route, size_t len, uint64_t ns)
{
	sample(route, &route->costs.bulk_ps_per_byte, ns, len, &route->costs.copy_ps_per_byte,
	       BEST_COPY_PS);
	/* Copying a whole message costs more: unlike the lent pages, it is seldom in the cache. */
	route->costs.memcpy_ps_per_byte =
		sluice_min(route->costs.bulk_ps_per_byte * 3 / 2, UINT16_MAX);
}

void sluice_shm_timed_copy(struct shm_route *route, size_t len, uint64_t ns)
{
	sample(route, &route->costs.copy_ps_per_byte, ns, len, &route->costs.bulk_ps_per_byte,
	       BEST_BULK_PS);
}
