/*
 * What a route's two ways of copying cost. Which is faster depends on the processor and on where
 * the two processes run, by a factor of two either way, so each route times its own. It does so
 * apart for transfers that outgrow the caches, which slows the two ways by different amounts.
 */
#include "route/shm/internal.h"

/* The best seen, on AMD EPYC cores that share a cache: 25 GB/s, and 11 for the kernel's copy. */
#define BEST_BULK_PS 40
#define BEST_COPY_PS 90

void sluice_shm_costs_init(struct shm_route *route)
{
	route->costs = (struct sluice_costs){ .latency_ns = 300,
					      .bulk_ps_per_byte = BEST_BULK_PS,
					      .best_bulk_ps = BEST_BULK_PS };
	route->uncached_costs = route->costs;
	route->costs.uncached = &route->uncached_costs;
	route->route.costs = &route->costs;
}

static void add_copy(struct sluice_costs *costs)
{
	costs->best_copy_ps = BEST_COPY_PS;
	costs->copy_ps_per_byte = BEST_COPY_PS;
	costs->slows_rewriting = sluice_cpu_is_amd();
	costs->copy_setup_ns = 3500;
	costs->local_block_ns = 20;
	costs->remote_block_ns = 150;
}

void sluice_shm_costs_attach(struct shm_route *route)
{
	add_copy(&route->costs);
	add_copy(&route->uncached_costs);
}

void sluice_shm_timed_bulk(struct shm_route *route, uint64_t whole, size_t len, uint64_t ns)
{
	sluice_costs_timed_bulk(whole > SLUICE_CACHED_LEN ? &route->uncached_costs : &route->costs,
				len, ns);
}

/* A copy is a whole transfer, or half of a shared write. */
void sluice_shm_timed_copy(struct shm_route *route, size_t len, uint64_t ns)
{
	if (len <= SLUICE_CACHED_LEN)
		sluice_costs_timed_copy(&route->costs, len, ns);
	if (2 * len > SLUICE_CACHED_LEN)
		sluice_costs_timed_copy(&route->uncached_costs, len, ns);
}
