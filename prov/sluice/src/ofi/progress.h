/* Driving a domain's endpoints, and sleeping until there is something to drive. */
#pragma once

#include <poll.h>

#include "ofi/objects.h"

#define SLUICE_SLEEP_FDS 64

/* What to sleep on, and until when. */
struct sluice_sleep {
	struct pollfd fds[SLUICE_SLEEP_FDS];
	nfds_t count;
	uint64_t wake_ns;
};

/* A thorough progress, since the backstop says that time has passed. */
bool sluice_domain_nudged(struct sluice_domain *domain);

static SLUICE_INLINE bool sluice_domain_poll(struct sluice_domain *domain, bool thorough)
{
	struct sluice_ep *ep;
	bool worked = false;

	sluice_list_for_each(&domain->endpoints, ep, link)
		worked |= sluice_engine_progress(&ep->engine, thorough);
	return worked;
}

/* The application's progress, under the domain's lock. Returns whether anything happened. */
static SLUICE_INLINE bool sluice_domain_progress(struct sluice_domain *domain)
{
	atomic_store_explicit(&domain->polls,
			      atomic_load_explicit(&domain->polls, memory_order_relaxed) + 1,
			      memory_order_relaxed);
	if (unlikely(atomic_load_explicit(&domain->nudged, memory_order_relaxed)))
		return sluice_domain_nudged(domain);
	return sluice_domain_poll(domain, false);
}

/* Unlocks after a poll, and lets another rank run if this one found nothing to do. */
static SLUICE_INLINE void sluice_domain_unlock_idle(struct sluice_domain *domain, bool idle)
{
	bool yield = domain->crowded && sluice_patience_runs_out(&domain->patience, idle);

	sluice_unlock(&domain->lock);
	if (unlikely(yield))
		sluice_patience_yield(&domain->patience);
}

/* With no `fd`, or no room for it, the sleep is kept short instead. */
void sluice_sleep_add(struct sluice_sleep *sleep, int fd);
/* Serves the domain, then arms it and adds it to `sleep`. False if there was work instead. */
bool sluice_domain_prepare_sleep(struct sluice_domain *domain, struct sluice_sleep *sleep);
/* False if a signal handler ended it. */
bool sluice_sleep(struct sluice_sleep *sleep);
