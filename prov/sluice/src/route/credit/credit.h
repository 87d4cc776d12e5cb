/*
 * The transmit pool: a node's processes share out the NIC's UD send slots. A credit is held from
 * post to completion. One struct sluice_credits is a process's membership; any thread may use it.
 */
#pragma once

#include "base/env.h"
#include "base/list.h"

struct sluice_credits;

/* An endpoint that spends credits. reap() collects its finished sends and gives theirs back. */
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

/*
 * Returns up to `want` credits. Out of credit, it first reaps every attached spender. A caller
 * that got none asks again at each poll, and is served in its turn.
 */
uint32_t sluice_credits_take(struct sluice_credits *credits, uint32_t want, uint64_t now_ns);

/* Returns credits whose sends finished or were never made; the driver dropped `dropped` of them. */
void sluice_credits_give(struct sluice_credits *credits, uint32_t count, uint32_t dropped,
			 uint64_t now_ns);

/*
 * Housekeeping, from each poll; cheap until something is due. `host_peers` is how many other
 * processes on this machine the caller has talked to. Returns when it next needs a call.
 */
uint64_t sluice_credits_tick(struct sluice_credits *credits, unsigned int host_peers,
			     uint64_t now_ns);
