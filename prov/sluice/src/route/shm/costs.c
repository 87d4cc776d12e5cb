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

static struct sluice_costs *costs_for(struct shm_route *route, uint64_t whole)
{
	return whole > SLUICE_CACHED_LEN ? &route->uncached_costs : &route->costs;
}

/* The slower end sets a bulk's pace. */
void sluice_shm_timed_bulk(struct shm_route *route, uint64_t whole, size_t len, uint64_t ns,
			   uint32_t reading_ps)
{
	bool uncached = whole > SLUICE_CACHED_LEN;

	if (route->timed_uncached == uncached)
		ns = sluice_max(ns, (uint64_t)len * reading_ps / 1000);
	route->timed_uncached = uncached;
	sluice_costs_timed_bulk(costs_for(route, whole), len, ns);
}

void sluice_shm_timed_copy(struct shm_route *route, uint64_t whole, size_t len, uint64_t ns)
{
	sluice_costs_timed_copy(costs_for(route, whole), len, ns);
}
