/* Making progress on a domain's endpoints, and sleeping until they have work. */
#pragma once

#include <poll.h>

#include "ofi/objects.h"

/* Creates the watchdog's timer, and initialises the domain's progress state. */
int sluice_domain_progress_open(struct sluice_domain *domain);
void sluice_domain_progress_close(struct sluice_domain *domain);

/*
 * A review is the periodic poll that reads the clock. It handles timers, idle carriers, the
 * watchdog, and any wake-up that the progress thread has left to the application.
 */
bool sluice_domain_review(struct sluice_domain *domain);

/* An application that has missed this many reviews has been computing. */
#define SLUICE_REVIEWS_MISSED_WHEN_AWAY 5

/*
 * Whether `count` review intervals, of a few microseconds each, have passed since the last review.
 */
static SLUICE_INLINE bool sluice_domain_reviews_due(const struct sluice_domain *domain,
						    unsigned int count)
{
	return unlikely(sluice_cycles() - domain->reviewed_cycles >=
			count * domain->review_interval_cycles);
}

static SLUICE_INLINE bool sluice_domain_poll(struct sluice_domain *domain)
{
	struct sluice_ep *ep;
	bool worked = false;

	sluice_list_for_each(&domain->endpoints, ep, link)
		worked |= sluice_engine_progress(&ep->engine);
	return worked;
}

/* The application's progress, under the domain's lock. Returns whether anything happened. */
static SLUICE_INLINE bool sluice_domain_progress(struct sluice_domain *domain)
{
	return sluice_domain_reviews_due(domain, 1) ? sluice_domain_review(domain) :
						      sluice_domain_poll(domain);
}

/* Unlocks after a poll, and lets another rank run if this one found nothing to do. */
static SLUICE_INLINE void sluice_domain_unlock_idle(struct sluice_domain *domain, bool idle)
{
	bool yield = domain->oversubscribed && sluice_spin_limit_reached(&domain->spin_limit, idle);

	sluice_domain_unlock(domain);
	if (unlikely(yield))
		sluice_spin_limit_yield(&domain->spin_limit);
}

/* Whether the application has polled just now, and is likely to go on. Needs no lock. */
bool sluice_domain_is_polled(const struct sluice_domain *domain, uint64_t now_ns);
/* Calls sluice_engine_serve() for every endpoint. Returns whether anything happened. */
bool sluice_domain_serve(struct sluice_domain *domain);
/*
 * Arms the endpoints before the application or the progress thread sleeps, and sets the watchdog to
 * the next timer. Returns false if it found work, and then the caller must not sleep.
 */
bool sluice_domain_prepare_sleep(struct sluice_domain *domain, bool application);

/* What to sleep on, and until when. The owner provides `fds`. */
struct sluice_sleep {
	struct pollfd *fds;
	nfds_t count, room;
	uint64_t wake_ns;
	bool incomplete; /* a descriptor is missing, so the sleep is kept short */
};

void sluice_sleep_begin(struct sluice_sleep *sleep, uint64_t wake_ns);
/* `fd` may be negative if it could not be created, which makes the sleep incomplete. */
void sluice_sleep_add(struct sluice_sleep *sleep, int fd);
/* False if a signal handler ended the sleep. */
bool sluice_sleep(struct sluice_sleep *sleep);
