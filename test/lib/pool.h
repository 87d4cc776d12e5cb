/* Looks into a transmit pool. */
#pragma once

#include "route/credit/pool.h"

static inline uint32_t count_free_leases(struct sluice_pool *pool, uint32_t total, uint64_t now_ns)
{
	uint32_t count = 0;

	for (uint32_t i = 0; i < total; i++)
		count += !sluice_stamp_live(atomic_load(&pool->leases[i].word), now_ns);
	return count;
}
