#include "ofi/progress.h"

#include <string.h>
#include <sys/timerfd.h>

#include "base/log.h"

/*
 * The review interval, which is the timers' resolution. It spans at least this many clock readings,
 * so that a polling rank spends under 2% of its time reading the clock.
 */
#define REVIEW_INTERVAL_NS (4 * SLUICE_US)
#define REVIEW_INTERVAL_READINGS 64
/* A shorter grace time would expire between the reviews of a rank that polls. */
#define LEAST_GRACE_READINGS (64 * REVIEW_INTERVAL_READINGS)
/* The longest sleep when a descriptor is missing, since its events cannot wake the sleeper. */
#define BLIND_NAP_NS SLUICE_MS

static struct timespec timespec_of(uint64_t ns)
{
	return (struct timespec){ (time_t)(ns / SLUICE_SECOND), (long)(ns % SLUICE_SECOND) };
}

/* Setting a timerfd also makes it unreadable again. */
SLUICE_COLD void sluice_domain_set_timer(struct sluice_domain *domain)
{
	struct sluice_watchdog *watchdog = &domain->watchdog;
	uint64_t now_ns = sluice_monotonic_ns();
	struct itimerspec timer = { 0 };

	watchdog->changed = false;
	if (watchdog->due_ns != SLUICE_NEVER)
		timer.it_value = timespec_of(sluice_max(watchdog->due_ns, now_ns + 1) - now_ns);
	timerfd_settime(domain->watchdog_fd, 0, &timer, NULL);
}

int sluice_domain_progress_open(struct sluice_domain *domain)
{
	struct sluice_clock clock = { .read = sluice_clock_system };

	domain->watchdog_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
	if (domain->watchdog_fd < 0) {
		int err = -errno;

		sluice_log_once("cannot make the progress thread's timer: %s; raise ulimit -n",
				strerror(-err));
		return err;
	}
	sluice_clock_time_itself(&clock);
	domain->review_interval_ns =
		sluice_max(REVIEW_INTERVAL_NS, REVIEW_INTERVAL_READINGS * clock.cost_ns);
	domain->review_interval_cycles = sluice_cycles_in(domain->review_interval_ns);
	domain->watchdog = (struct sluice_watchdog){
		.due_ns = SLUICE_NEVER,
		.postpone_ns = SLUICE_NEVER,
		.least_grace_ns = LEAST_GRACE_READINGS * clock.cost_ns,
	};
	sluice_list_init(&domain->service.endpoints);
	return 0;
}

void sluice_domain_progress_close(struct sluice_domain *domain)
{
	close(domain->watchdog_fd);
}

bool sluice_domain_is_polled(const struct sluice_domain *domain, uint64_t now_ns)
{
	return !atomic_load_explicit(&domain->sleepers, memory_order_relaxed) &&
	       now_ns < atomic_load_explicit(&domain->polled_ns, memory_order_relaxed) +
				SLUICE_REVIEWS_MISSED_WHEN_AWAY * domain->review_interval_ns;
}

static uint64_t grace_ends(struct sluice_domain *domain, uint64_t grace_ns, uint64_t now_ns)
{
	struct sluice_ep *ep;

	sluice_list_for_each(&domain->endpoints, ep, link)
		grace_ns = sluice_min(grace_ns, sluice_engine_grace(&ep->engine));
	return grace_ns == SLUICE_NEVER ?
		       SLUICE_NEVER :
		       now_ns + sluice_max(grace_ns, domain->watchdog.least_grace_ns);
}

/*
 * After fi_trywait() we cannot tell whether a thread sleeps on the descriptor. While the
 * application polls, those polls make progress for the sleeper. The watchdog is kept short so that,
 * once they stop, the progress thread soon arms for all events.
 */
static void postpone_watchdog(struct sluice_domain *domain, uint64_t now_ns)
{
	uint64_t longest_ns = domain->armed_waitables ? SLUICE_GRACE_LOCAL_NS : SLUICE_NEVER;

	sluice_watchdog_set(&domain->watchdog, now_ns, grace_ends(domain, longest_ns, now_ns));
}

/* Takes the domain back from the progress thread, which then sleeps through ordinary traffic. */
static void arm_for_polling(struct sluice_domain *domain)
{
	struct sluice_ep *ep;

	atomic_store(&domain->woken, false);
	sluice_list_for_each(&domain->endpoints, ep, link)
		sluice_engine_arm(&ep->engine,
				  domain->sleepers ? SLUICE_ALL_EVENTS : SLUICE_WAKE_UPS);
}

bool sluice_domain_review(struct sluice_domain *domain)
{
	bool woken = atomic_load_explicit(&domain->woken, memory_order_relaxed), worked = false;
	unsigned int ranks = domain->local_ranks;
	struct sluice_ep *ep;
	uint64_t now_ns = 0;

	if (woken)
		arm_for_polling(domain);
	sluice_list_for_each(&domain->endpoints, ep, link) {
		worked |= sluice_engine_progress_by_clock(&ep->engine, woken);
		ranks = sluice_max(ranks, ep->env.host_peers + 1);
		now_ns = ep->env.clock.now_ns;
	}
	domain->oversubscribed = ranks > domain->cpus;
	if (woken || now_ns >= domain->watchdog.postpone_ns)
		postpone_watchdog(domain, now_ns);
	atomic_store_explicit(&domain->polled_ns, now_ns, memory_order_relaxed);
	domain->reviewed_cycles = sluice_cycles();
	return worked;
}

bool sluice_domain_serve(struct sluice_domain *domain)
{
	struct sluice_ep *ep;
	bool worked = false;

	sluice_list_for_each(&domain->endpoints, ep, link)
		worked |= sluice_engine_serve(&ep->engine);
	return worked;
}

bool sluice_domain_prepare_sleep(struct sluice_domain *domain, bool application)
{
	uint64_t due_ns = SLUICE_NEVER, now_ns = 0;
	struct sluice_ep *ep;

	if (sluice_domain_serve(domain))
		return false;
	atomic_store(&domain->woken, false);
	sluice_list_for_each(&domain->endpoints, ep, link) {
		enum sluice_events events = application || domain->armed_waitables ?
						    SLUICE_ALL_EVENTS :
						    sluice_engine_events_needed(&ep->engine);

		due_ns = sluice_min(due_ns, sluice_engine_arm(&ep->engine, events));
		now_ns = ep->env.clock.now_ns;
	}
	/* The application's sleep may end at any time, and be followed by computing. */
	if (application)
		due_ns = sluice_min(due_ns, grace_ends(domain, SLUICE_NEVER, now_ns));
	sluice_watchdog_set(&domain->watchdog, now_ns, due_ns);
	/*
	 * Always reset the timerfd: by the kernel's clock it may have expired, though not by ours.
	 */
	domain->watchdog.changed |= !application;
	return !sluice_domain_serve(domain);
}

void sluice_sleep_begin(struct sluice_sleep *sleep, uint64_t wake_ns)
{
	sleep->count = 0;
	sleep->wake_ns = wake_ns;
	sleep->incomplete = false;
}

void sluice_sleep_add(struct sluice_sleep *sleep, int fd)
{
	if (fd >= 0 && sleep->count < sleep->room)
		sleep->fds[sleep->count++] = (struct pollfd){ .fd = fd, .events = POLLIN };
	else
		sleep->incomplete = true;
}

bool sluice_sleep(struct sluice_sleep *sleep)
{
	uint64_t nap_ns = sleep->wake_ns - sluice_min(sleep->wake_ns, sluice_monotonic_ns());
	struct timespec nap =
		timespec_of(sleep->incomplete ? sluice_min(nap_ns, BLIND_NAP_NS) : nap_ns);

	return ppoll(sleep->fds, sleep->count, &nap, NULL) >= 0 || errno != EINTR;
}
