/*
 * What a node's processes share: a lease for every credit, an entry for every member, and a
 * bit for every member that is short of credit (`hungry`). There are only as many leases as
 * credits, so no miscount of members can overrun the NIC. All zeroes is an empty pool and every
 * change is one atomic operation, so the pool stays valid wherever a process dies.
 */
#pragma once

#include <stdatomic.h>

#include "base/clock.h"

/* Part of the file's name; changes with the layout. */
#define SLUICE_POOL_VERSION 1
#define SLUICE_POOL_ENTRIES 4096
#define SLUICE_POOL_EXPIRY_NS SLUICE_SECOND

/* When a lease or an entry was last renewed by its holder; 0 if it was given up. */
typedef _Atomic uint64_t sluice_stamp;

struct sluice_pool_line {
	_Alignas(SLUICE_CACHE_LINE) _Atomic uint64_t word;
};

struct sluice_pool {
	_Atomic uint32_t joins, leaves;
	_Atomic uint32_t entries_used; /* no later entry was ever taken */
	struct sluice_pool_line hungry[SLUICE_POOL_ENTRIES / 64];
	sluice_stamp entries[SLUICE_POOL_ENTRIES];
	struct sluice_pool_line leases[]; /* stamps; each member uses as many as its total */
};

/* How many other members are short of credit, and how many of those have lower entry numbers. */
struct sluice_contenders {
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

/* Takes a lease or entry if it is free or has expired. */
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

/* Returns an entry stamped `now_ns`, or -1 if all are taken. */
int sluice_pool_add_member(struct sluice_pool *pool, uint64_t now_ns);
void sluice_pool_remove_member(struct sluice_pool *pool, int entry, uint64_t stamp);

/* Counts the live members, and clears the hungry bits of expired entries. */
uint32_t sluice_pool_count_members(struct sluice_pool *pool, uint64_t now_ns);

void sluice_pool_mark_hungry(struct sluice_pool *pool, int entry, bool hungry);
struct sluice_contenders sluice_pool_contenders(struct sluice_pool *pool, int entry);
