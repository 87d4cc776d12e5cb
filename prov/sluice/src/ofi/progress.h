/* Making progress on an endpoint, and sleeping until it has work. */
#pragma once

#include <poll.h>

#include "ofi/objects.h"

/* Sets the review interval and the least grace time from the cost of reading the clock. */
void sluice_domain_time_reviews(struct sluice_domain *domain);
/* Creates the watchdog's timer. */
int sluice_ep_progress_open(struct sluice_ep *ep);
void sluice_ep_progress_close(struct sluice_ep *ep);

/*
 * A review is the periodic poll that reads the clock. It handles timers, idle carriers, the
 * watchdog, and any wake-up that the progress thread has left to the application.
 */
bool sluice_ep_review(struct sluice_ep *ep);

/*
 * Under its lock. For a while from `worked_ns`, when it last had work that nobody was polling for,
 * the reviews of the domain's other endpoints poll this one too. A time of 0 ends that.
 */
void sluice_ep_set_unattended(struct sluice_ep *ep, uint64_t worked_ns);

/* An application that has missed this many reviews has been computing. */
#define SLUICE_REVIEWS_MISSED_WHEN_AWAY 5

/*
 * Whether `count` review intervals, of a few microseconds each, have passed since the last review.
 */
static SLUICE_INLINE bool sluice_ep_reviews_due(const struct sluice_ep *ep, unsigned int count)
{
	return unlikely(sluice_cycles() - ep->reviewed_cycles >=
			count * ep->review_interval_cycles);
}

/* The application's progress, under the endpoint's lock. Returns whether anything happened. */
static SLUICE_INLINE bool sluice_ep_progress(struct sluice_ep *ep)
{
	return sluice_ep_reviews_due(ep, 1) ? sluice_ep_review(ep) :
					      sluice_engine_progress(&ep->engine);
}

/* Unlocks after a poll, and lets another rank run if this one found nothing to do. */
static SLUICE_INLINE void sluice_ep_unlock_idle(struct sluice_ep *ep, bool idle)
{
	bool yield = ep->oversubscribed && sluice_spin_limit_reached(&ep->spin_limit, idle);

	sluice_ep_unlock(ep);
	if (unlikely(yield))
		sluice_spin_limit_yield(&ep->spin_limit);
}

/* Whether the application has polled just now, and is likely to go on. Needs no lock. */
bool sluice_ep_is_polled(const struct sluice_ep *ep, uint64_t now_ns);
/*
 * Arms the endpoint before the application or the progress thread sleeps, and sets the watchdog to
 * the next timer. Returns false if it found work, and then the caller must not sleep.
 */
bool sluice_ep_prepare_sleep(struct sluice_ep *ep, bool application);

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
