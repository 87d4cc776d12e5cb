/*
 * The transmit pool: a node's processes share out the NIC's UD send slots. A credit is held from
 * post to completion. One struct sluice_credits is a process's membership; any thread may use it.
 */
#pragma once

#include <stdatomic.h>

#include "base/env.h"
#include "base/list.h"

struct sluice_credits;

/* The first member of struct sluice_credits: all that the inline fast paths need. */
struct sluice_balance {
	_Atomic int32_t spare;		 /* negative if leases expired under sends in flight */
	atomic_bool sharing;		 /* we hold or want more than our fixed credit */
	_Atomic uint64_t spend_until_ns; /* until then, spare credit is spent without the lock */
};

static inline struct sluice_balance *sluice_balance_of(struct sluice_credits *credits)
{
	return (struct sluice_balance *)credits;
}

/* Whether this process holds or wants credit that other processes could use. */
static inline bool sluice_credits_sharing(struct sluice_credits *credits)
{
	return atomic_load_explicit(&sluice_balance_of(credits)->sharing, memory_order_relaxed);
}

/* An endpoint that spends credits. reap() collects its finished sends and returns their credits. */
struct sluice_spender {
	struct sluice_list link;
	void (*reap)(struct sluice_spender *spender, uint64_t now_ns);
};

/*
 * Joins the pool of this user and device, or finds this process's membership and counts a
 * reference. `slots` is the device's limit, which FI_SLUICE_CREDITS overrides. With no limit,
 * *credits is NULL and nothing below is called. An unusable file is logged and worked around.
 */
int sluice_credits_get(const struct sluice_settings *settings, const char *device, uint32_t slots,
		       struct sluice_credits **credits);
void sluice_credits_put(struct sluice_credits *credits);

void sluice_credits_attach(struct sluice_credits *credits, struct sluice_spender *spender);
void sluice_credits_detach(struct sluice_credits *credits, struct sluice_spender *spender);

uint32_t sluice_credits_take_slowly(struct sluice_credits *credits, uint32_t want, uint64_t now_ns);
void sluice_credits_settle(struct sluice_credits *credits, uint32_t dropped, uint64_t now_ns);

/*
 * Returns up to `want` credits. If none is spare, every attached spender is reaped first. A caller
 * that got none asks again at each poll, and is served in its turn.
 */
static SLUICE_INLINE uint32_t sluice_credits_take(struct sluice_credits *credits, uint32_t want,
						  uint64_t now_ns)
{
	struct sluice_balance *balance = sluice_balance_of(credits);
	int32_t spare = atomic_load_explicit(&balance->spare, memory_order_relaxed);

	if (likely(spare >= (int64_t)want &&
		   now_ns < atomic_load_explicit(&balance->spend_until_ns, memory_order_relaxed) &&
		   atomic_compare_exchange_strong(&balance->spare, &spare, spare - (int32_t)want)))
		return want;
	return sluice_credits_take_slowly(credits, want, now_ns);
}

/* Returns credits whose sends finished or were never made; the driver dropped `dropped` of them. */
static SLUICE_INLINE void sluice_credits_give(struct sluice_credits *credits, uint32_t count,
					      uint32_t dropped, uint64_t now_ns)
{
	struct sluice_balance *balance = sluice_balance_of(credits);

	atomic_fetch_add(&balance->spare, count);
	if (unlikely(dropped || sluice_credits_sharing(credits)))
		sluice_credits_settle(credits, dropped, now_ns);
}

/*
 * Housekeeping, from each poll; cheap until something is due. `host_peers` is how many other
 * processes on this machine the caller has talked to. Returns when it next needs a call.
 */
uint64_t sluice_credits_tick(struct sluice_credits *credits, unsigned int host_peers,
			     uint64_t now_ns);
