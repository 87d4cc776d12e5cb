/*
 * What a route's two ways of copying cost. Which is faster depends on the processor and on where
 * the two processes run, by a factor of two either way, so each route times its own.
 */
#include "route/shm/internal.h"

/* The best seen, on AMD EPYC cores that share a cache: 25 GB/s, and 11 for the kernel's copy. */
#define BEST_BULK_PS 40
#define BEST_COPY_PS 90

void sluice_shm_costs_init(struct shm_route *route)
{
	route->costs = (struct sluice_costs){ .latency_ns = 200,
					      .bulk_ps_per_byte = BEST_BULK_PS,
					      .best_bulk_ps = BEST_BULK_PS,
					      .best_copy_ps = BEST_COPY_PS };
	route->route.costs = &route->costs;
}

void sluice_shm_costs_attach(struct shm_route *route)
{
	route->costs.copy_ps_per_byte = BEST_COPY_PS;
	route->costs.copy_setup_ns = 3500;
	route->costs.local_block_ns = 20;
	route->costs.remote_block_ns = 150;
}
