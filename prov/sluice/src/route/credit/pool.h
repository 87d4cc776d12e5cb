/*
 * What a node's processes share: a lease for every credit, a slot (`seat`) for every member, and a
 * bit for every member that is short of credit (`hungry`). There are only as many leases as
 * credits, so no miscount of members can overrun the NIC. All zeroes is an empty pool and every
 * change is one atomic operation, so the pool stays valid wherever a process dies.
 */
#pragma once

#include <stdatomic.h>

#include "base/clock.h"

/* Part of the file's name; changes with the layout. */
#define SLUICE_POOL_VERSION 1
#define SLUICE_POOL_SEATS 4096
#define SLUICE_POOL_EXPIRY_NS SLUICE_SECOND

/* When a lease or a seat was last renewed by its holder; 0 if it was given up. */
typedef _Atomic uint64_t sluice_stamp;

struct sluice_pool_line {
	_Alignas(SLUICE_CACHE_LINE) _Atomic uint64_t word;
};

struct sluice_pool {
	_Atomic uint32_t joins, leaves;
	_Atomic uint32_t seats_used; /* no later seat was ever taken */
	struct sluice_pool_line hungry[SLUICE_POOL_SEATS / 64];
	sluice_stamp seats[SLUICE_POOL_SEATS];
	struct sluice_pool_line leases[]; /* stamps; each member uses as many as its total */
};

/* How many other members are short of credit, and how many of those have lower seat numbers. */
struct sluice_rivals {
	uint32_t count, ahead;
};

static inline size_t sluice_pool_size(uint32_t total)
{
	return sizeof(struct sluice_pool) + total * sizeof(struct sluice_pool_line);
}

/* A stamp a little ahead comes from a fresher reading of the clock; one far ahead is rubbish. */
static inline bool sluice_stamp_live(uint64_t stamp, uint64_t now_ns)
{
	return stamp && stamp + SLUICE_POOL_EXPIRY_NS > now_ns &&
	       stamp < now_ns + 600 * SLUICE_SECOND;
}

/* Takes a lease or seat if it is free or has expired. */
static inline bool sluice_stamp_claim(sluice_stamp *stamp, uint64_t now_ns)
{
	uint64_t seen = atomic_load_explicit(stamp, memory_order_relaxed);

	return !sluice_stamp_live(seen, now_ns) &&
	       atomic_compare_exchange_strong(stamp, &seen, now_ns);
}

/* Renews a stamp, or with 0 gives it up. False if it had expired and another process took it. */
static inline bool sluice_stamp_replace(sluice_stamp *stamp, uint64_t ours, uint64_t next)
{
	return atomic_compare_exchange_strong(stamp, &ours, next);
}

/* Returns a seat stamped `now_ns`, or -1 if all are taken. */
int sluice_pool_sit(struct sluice_pool *pool, uint64_t now_ns);
void sluice_pool_stand(struct sluice_pool *pool, int seat, uint64_t stamp);

/* Counts the live members, and clears the hungry bits of expired seats. */
uint32_t sluice_pool_count_members(struct sluice_pool *pool, uint64_t now_ns);

void sluice_pool_mark_hungry(struct sluice_pool *pool, int seat, bool hungry);
struct sluice_rivals sluice_pool_rivals(struct sluice_pool *pool, int seat);
