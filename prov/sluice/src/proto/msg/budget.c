/*
 * The unexpected budget. A sender may have only its share of bytes waiting unmatched at a
 * receiver, which refunds them as they match; without budget, the sender keeps the payload.
 * The senders' first budgets and the pool for raising shares make 64 MiB.
 */
#include "proto/msg/budget.h"

#define FIRST_POOL (32 * SLUICE_MIB)
#define RAISE_POOL (32 * SLUICE_MIB)
/* What a sender may hold in copies, and in one. */
#define COPY_POOL (32 * SLUICE_MIB)
#define LARGEST_COPY (4 * SLUICE_MIB)
/*
 * Injects may exceed COPY_POOL by another OVERDRAFT each time that no copy has been fetched for a
 * stall period. Beyond twice the pool the period grows, so that a flood of injects to a computing
 * rank soon slows to 1 GB/s.
 */
#define OVERDRAFT (8 * SLUICE_MIB)
#define STALL_PER_OVERDRAFT_NS SLUICE_MS
#define LONGEST_STALL_NS (8 * SLUICE_MS)

/*
 * If the job is too large for FIRST_POOL to cover every sender's first share, each sender starts
 * with less budget than its share, and never uses the difference.
 */
uint32_t sluice_budget_first(const struct sluice_engine *engine)
{
	return sluice_min(FIRST_POOL / sluice_max(engine->env->job_size, 1), SLUICE_FIRST_BUDGET);
}

static uint64_t next_share(const struct sluice_peer *peer, uint64_t wanted_share)
{
	const struct sluice_engine *engine = peer->engine;
	uint64_t spare = RAISE_POOL - engine->raised_bytes;
	uint64_t fair = RAISE_POOL / sluice_max(engine->peers.count, engine->env->job_size);
	uint64_t target = sluice_max(fair, wanted_share);

	target = sluice_clamp(target, SLUICE_FIRST_BUDGET, SLUICE_LARGEST_BUDGET);
	if (target > peer->share)
		return sluice_min(target, peer->share + spare / 8);
	if (spare > RAISE_POOL / 4)
		return peer->share;
	/* A share shrinks only by withholding what is owed. */
	return sluice_max(target, peer->share - peer->owed);
}

static void review(struct sluice_peer *peer, uint64_t wanted_share, bool asked)
{
	uint64_t share = next_share(peer, wanted_share), refund = peer->owed + share - peer->share;

	peer->reviewed = true;
	/*
	 * A flooding sender sees our progress only when we fetch its copies. Given a refund, it
	 * would send a run of eager messages, and think us stalled while we match those.
	 */
	if (peer->flooding && !asked)
		return;
	/* A small refund is not worth an envelope. */
	if (share >= peer->share && refund < share / 8 && !asked)
		return;
	peer->engine->raised_bytes += share - peer->share;
	peer->share = share;
	peer->owed = 0;
	if (refund || asked)
		sluice_peer_tell_word(peer, SLUICE_ENV_BUDGET, asked ? SLUICE_WIRE_ASK : 0, refund);
}

void sluice_budget_review(struct sluice_peer *peer)
{
	review(peer, 0, false);
}

void sluice_budget_starved(struct sluice_peer *peer, const struct sluice_wire_rts *rts)
{
	bool asked = rts->message.flags & SLUICE_WIRE_ASK;
	uint64_t wanted_share = rts->len <= SLUICE_LARGEST_BUDGET ? 4 * rts->len : 0;

	peer->flooding = rts->message.flags & SLUICE_WIRE_FLOOD;
	review(peer, sluice_max(wanted_share, asked ? 2 * (uint64_t)peer->share : 0), asked);
}

bool sluice_on_budget(struct sluice_peer *peer, const void *envelope, size_t len)
{
	const struct sluice_wire_word *budget = envelope;

	peer->budget = sluice_min((uint64_t)peer->budget + budget->value, SLUICE_LARGEST_BUDGET);
	peer->denied_budget = !budget->value;
	if (budget->flags & SLUICE_WIRE_ASK)
		peer->asked_for_budget = false;
	return true;
}

static uint64_t stall_before_overdraft(const struct sluice_engine *engine)
{
	size_t excess = engine->copied_bytes - sluice_min(engine->copied_bytes, 2 * COPY_POOL);

	return sluice_min((1 + excess / OVERDRAFT) * STALL_PER_OVERDRAFT_NS, LONGEST_STALL_NS);
}

/*
 * With the pool full, injects wait for receivers that are taking their messages, which bounds the
 * memory of a producer that outruns its consumer. But a receiver that takes nothing may be waiting
 * for a later message, so after a stall the inject is admitted to avoid a deadlock.
 */
bool sluice_budget_admit_inject(struct sluice_engine *engine, size_t len)
{
	struct sluice_overdraft *overdraft = &engine->overdraft;

	if (sluice_budget_may_copy(engine, len)) {
		*overdraft = (struct sluice_overdraft){ 0 };
		return true;
	}
	if (overdraft->allowed_bytes < len) {
		uint64_t now_ns = sluice_clock_refresh(&engine->env->clock);

		if (overdraft->stalled_bytes != engine->copied_bytes) {
			overdraft->stalled_bytes = engine->copied_bytes;
			overdraft->stalled_ns = now_ns;
		}
		if (now_ns < overdraft->stalled_ns + stall_before_overdraft(engine))
			return false;
		overdraft->allowed_bytes = OVERDRAFT;
		overdraft->stalled_ns = now_ns;
	}
	/*
	 * The time spent filling an overdraft counts toward the next stall, if nothing is fetched.
	 */
	overdraft->stalled_bytes += len;
	overdraft->allowed_bytes -= len;
	return true;
}

bool sluice_budget_is_flood(const struct sluice_engine *engine, size_t len)
{
	return len <= SLUICE_INJECT_LIMIT && engine->copied_bytes > COPY_POOL / 2;
}

bool sluice_budget_may_copy(struct sluice_engine *engine, size_t len)
{
	return len <= LARGEST_COPY && engine->copied_bytes + len <= COPY_POOL;
}
