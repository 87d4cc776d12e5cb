/* The unexpected budget: see budget.c. */
#pragma once

#include "proto/core/peer.h"

#define SLUICE_FIRST_BUDGET (8 * SLUICE_KIB)

/* The initial budget: bytes that may be sent to a new peer ahead of its receives. */
uint32_t sluice_budget_first(const struct sluice_engine *engine);
/* Resizes the peer's share, and refunds what it is owed if that is worth an envelope. */
void sluice_budget_review(struct sluice_peer *peer);
/* As sluice_budget_review(), for a peer whose RTS says that it had no budget for the message. */
void sluice_budget_starved(struct sluice_peer *peer, const struct sluice_wire_rts *rts);
/* Whether an inject that has no budget may be copied now. If not, the caller must retry. */
bool sluice_budget_admit_inject(struct sluice_engine *engine, size_t len);
/* Whether copies for injects of this length threaten to fill the pool. */
bool sluice_budget_is_flood(const struct sluice_engine *engine, size_t len);
bool sluice_budget_may_copy(struct sluice_engine *engine, size_t len);

static inline uint64_t sluice_budget_price(uint64_t len)
{
	return len > SLUICE_TINY ? len : 0;
}

/* Refunds the budget of an eager payload that has matched a receive. */
static inline void sluice_budget_refund(struct sluice_peer *peer, uint64_t len)
{
	if (likely(len <= SLUICE_TINY))
		return;
	peer->owed = sluice_min(peer->owed + sluice_min(len, peer->share), peer->share);
	if (peer->owed >= peer->share / 4)
		sluice_budget_review(peer);
}

sluice_handler sluice_on_budget;
