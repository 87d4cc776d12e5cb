/*
 * The pool's member slots (seats) and its bitmap of members short of credit. Other processes write
 * the pool, so values read from it are bounded before use.
 */
#include "route/credit/pool.h"

static uint32_t seats_used(struct sluice_pool *pool)
{
	return sluice_min(atomic_load(&pool->seats_used), SLUICE_POOL_SEATS);
}

int sluice_pool_sit(struct sluice_pool *pool, uint64_t now_ns)
{
	for (int seat = 0; seat < SLUICE_POOL_SEATS; seat++) {
		uint32_t used;

		if (!sluice_stamp_claim(&pool->seats[seat], now_ns))
			continue;
		used = atomic_load(&pool->seats_used);
		while (used <= (uint32_t)seat &&
		       !atomic_compare_exchange_weak(&pool->seats_used, &used, seat + 1))
			;
		sluice_pool_mark_hungry(pool, seat, false);
		atomic_fetch_add(&pool->joins, 1);
		return seat;
	}
	return -1;
}

void sluice_pool_stand(struct sluice_pool *pool, int seat, uint64_t stamp)
{
	sluice_pool_mark_hungry(pool, seat, false);
	sluice_stamp_replace(&pool->seats[seat], stamp, 0);
	atomic_fetch_add(&pool->leaves, 1);
}

uint32_t sluice_pool_count_members(struct sluice_pool *pool, uint64_t now_ns)
{
	int used = (int)seats_used(pool);
	uint32_t members = 0;

	for (int seat = 0; seat < used; seat++) {
		if (sluice_stamp_live(atomic_load(&pool->seats[seat]), now_ns))
			members++;
		else
			sluice_pool_mark_hungry(pool, seat, false);
	}
	return members;
}

/* Writes only on a change, so that the line stays in every reader's cache. */
void sluice_pool_mark_hungry(struct sluice_pool *pool, int seat, bool hungry)
{
	_Atomic uint64_t *word = &pool->hungry[seat / 64].word;
	uint64_t bit = (uint64_t)1 << seat % 64;

	if (hungry == !!(atomic_load(word) & bit))
		return;
	if (hungry)
		atomic_fetch_or(word, bit);
	else
		atomic_fetch_and(word, ~bit);
}

struct sluice_rivals sluice_pool_rivals(struct sluice_pool *pool, int seat)
{
	int words = (int)(seats_used(pool) + 63) / 64;
	uint64_t own = (uint64_t)1 << seat % 64;
	struct sluice_rivals rivals = { 0 };

	for (int i = 0; i < words; i++) {
		uint64_t bits = atomic_load(&pool->hungry[i].word);

		if (i == seat / 64) {
			bits &= ~own;
			rivals.ahead = rivals.count + __builtin_popcountll(bits & (own - 1));
		}
		rivals.count += __builtin_popcountll(bits);
	}
	return rivals;
}
