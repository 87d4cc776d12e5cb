/*
 * The unexpected budget. A sender may have only its share of bytes waiting unmatched at a
 * receiver, which refunds them as they match; without budget, the sender keeps the payload.
 * The senders' first budgets and the pool for raising shares make 64 MiB.
 */
#include "proto/internal.h"

#define FIRST_POOL (32 * SLUICE_MIB)
#define RAISE_POOL (32 * SLUICE_MIB)
/* What a sender may hold in copies, and in one. */
#define COPY_POOL (32 * SLUICE_MIB)
#define LARGEST_COPY (4 * SLUICE_MIB)
/* Envelopes cannot be refused, or a receive for a later message would starve. They are slowed. */
#define PACE_ABOVE_MESSAGES 65536
#define PACED_INTERVAL_NS (20 * SLUICE_US)

/* In a job too large for everyone's first share, a sender never uses part of its own. */
uint32_t sluice_budget_first(const struct sluice_engine *engine)
{
	return sluice_min(FIRST_POOL / sluice_max(engine->env->job_size, 1), SLUICE_FIRST_BUDGET);
}

static uint64_t next_share(const struct sluice_peer *peer, uint64_t wanted)
{
	const struct sluice_engine *engine = peer->engine;
	uint64_t spare = RAISE_POOL - engine->raised_bytes;
	uint64_t fair = RAISE_POOL / sluice_max(engine->peers.count, engine->env->job_size);
	uint64_t target = sluice_max(fair, wanted <= SLUICE_LARGEST_BUDGET ? 4 * wanted : 0);

	target = sluice_clamp(target, SLUICE_FIRST_BUDGET, SLUICE_LARGEST_BUDGET);
	if (target > peer->share)
		return sluice_min(target, peer->share + spare / 8);
	if (spare > RAISE_POOL / 4)
		return peer->share;
	/* A share shrinks only by withholding what is owed. */
	return sluice_max(target, peer->share - peer->owed);
}

static void tell_budget(struct sluice_peer *peer, uint32_t bytes)
{
	sluice_peer_tell_word(peer, SLUICE_ENV_BUDGET, peer->pacing ? SLUICE_WIRE_PACE : 0, bytes);
}

void sluice_budget_review(struct sluice_peer *peer, uint64_t wanted)
{
	uint64_t share = next_share(peer, wanted), refund = peer->owed + share - peer->share;

	peer->reviewed = true;
	/* A trickle is not worth an envelope. */
	if (share >= peer->share && refund < share / 8)
		return;
	peer->engine->raised_bytes += share - peer->share;
	peer->share = share;
	peer->owed = 0;
	if (refund)
		tell_budget(peer, refund);
}

bool sluice_on_budget(struct sluice_peer *peer, const void *envelope, size_t len)
{
	const struct sluice_wire_word *budget = envelope;

	peer->budget = sluice_min((uint64_t)peer->budget + budget->value, SLUICE_LARGEST_BUDGET);
	peer->paced = budget->flags & SLUICE_WIRE_PACE;
	return true;
}

void sluice_budget_pace(struct sluice_peer *peer)
{
	if (likely(peer->engine->held_count <= PACE_ABOVE_MESSAGES) || peer->pacing)
		return;
	peer->pacing = true;
	peer->engine->pacing = true;
	tell_budget(peer, 0);
}

void sluice_budget_relax(struct sluice_engine *engine)
{
	struct sluice_peer *peer;

	if (engine->held_count > PACE_ABOVE_MESSAGES / 2)
		return;
	engine->pacing = false;
	sluice_roster_for_each(&engine->peers, peer) {
		if (peer->pacing) {
			peer->pacing = false;
			tell_budget(peer, 0);
		}
	}
}

bool sluice_budget_paced_turn(struct sluice_engine *engine)
{
	uint64_t now_ns = sluice_clock_refresh(&engine->env->clock);

	if (now_ns < engine->paced_ns)
		return false;
	engine->paced_ns = now_ns + PACED_INTERVAL_NS;
	return true;
}

bool sluice_budget_may_copy(struct sluice_engine *engine, size_t len)
{
	return len <= LARGEST_COPY && engine->copied_bytes + len <= COPY_POOL;
}
