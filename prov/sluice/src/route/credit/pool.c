/*
 * The pool's member slots (entries) and its bitmap of members short of credit. Other processes
 * write the pool, so values read from it are bounded before use.
 */
#include "route/credit/pool.h"

static uint32_t entries_used(struct sluice_pool *pool)
{
	return sluice_min(atomic_load(&pool->entries_used), SLUICE_POOL_ENTRIES);
}

int sluice_pool_add_member(struct sluice_pool *pool, uint64_t now_ns)
{
	for (int entry = 0; entry < SLUICE_POOL_ENTRIES; entry++) {
		uint32_t used;

		if (!sluice_stamp_claim(&pool->entries[entry], now_ns))
			continue;
		used = atomic_load(&pool->entries_used);
		while (used <= (uint32_t)entry &&
		       !atomic_compare_exchange_weak(&pool->entries_used, &used, entry + 1))
			;
		sluice_pool_mark_hungry(pool, entry, false);
		atomic_fetch_add(&pool->joins, 1);
		return entry;
	}
	return -1;
}

void sluice_pool_remove_member(struct sluice_pool *pool, int entry, uint64_t stamp)
{
	sluice_pool_mark_hungry(pool, entry, false);
	sluice_stamp_replace(&pool->entries[entry], stamp, 0);
	atomic_fetch_add(&pool->leaves, 1);
}

uint32_t sluice_pool_count_members(struct sluice_pool *pool, uint64_t now_ns)
{
	int used = (int)entries_used(pool);
	uint32_t members = 0;

	for (int entry = 0; entry < used; entry++) {
		if (sluice_stamp_live(atomic_load(&pool->entries[entry]), now_ns))
			members++;
		else
			sluice_pool_mark_hungry(pool, entry, false);
	}
	return members;
}

/* Writes only on a change, so that the line stays in every reader's cache. */
void sluice_pool_mark_hungry(struct sluice_pool *pool, int entry, bool hungry)
{
	_Atomic uint64_t *word = &pool->hungry[entry / 64].word;
	uint64_t bit = (uint64_t)1 << entry % 64;

	if (hungry == !!(atomic_load(word) & bit))
		return;
	if (hungry)
		atomic_fetch_or(word, bit);
	else
		atomic_fetch_and(word, ~bit);
}

struct sluice_contenders sluice_pool_contenders(struct sluice_pool *pool, int entry)
{
	int words = (int)(entries_used(pool) + 63) / 64;
	uint64_t own = (uint64_t)1 << entry % 64;
	struct sluice_contenders contenders = { 0 };

	for (int i = 0; i < words; i++) {
		uint64_t bits = atomic_load(&pool->hungry[i].word);

		if (i == entry / 64) {
			bits &= ~own;
			contenders.ahead =
				contenders.count + __builtin_popcountll(bits & (own - 1));
		}
		contenders.count += __builtin_popcountll(bits);
	}
	return contenders;
}
