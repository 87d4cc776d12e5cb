#include "ofi/progress.h"

#include <string.h>
#include <sys/timerfd.h>

#include "base/log.h"
#include "ofi/thread.h"

/*
 * The review interval, which is the timers' resolution. It spans at least this many clock readings,
 * so that a polling rank spends under 2% of its time reading the clock.
 */
#define REVIEW_INTERVAL_NS (4 * SLUICE_US)
#define REVIEW_INTERVAL_READINGS 64
/* A shorter grace time would expire between the reviews of a rank that polls. */
#define LEAST_GRACE_READINGS (64 * REVIEW_INTERVAL_READINGS)
/*
 * Siblings stop polling an endpoint that has had no work for this long. It may belong to a thread
 * that only sends, whose lock they would keep taking.
 */
#define UNATTENDED_NS (10 * SLUICE_MS)
/* The longest sleep when a descriptor is missing, since its events cannot wake the sleeper. */
#define BLIND_NAP_NS SLUICE_MS

static struct timespec timespec_of(uint64_t ns)
{
	return (struct timespec){ (time_t)(ns / SLUICE_SECOND), (long)(ns % SLUICE_SECOND) };
}

/* Setting a timerfd also makes it unreadable again. */
SLUICE_COLD void sluice_ep_set_timer(struct sluice_ep *ep)
{
	struct sluice_watchdog *watchdog = &ep->watchdog;
	uint64_t now_ns = sluice_monotonic_ns();
	struct itimerspec timer = { 0 };

	watchdog->changed = false;
	if (watchdog->due_ns != SLUICE_NEVER)
		timer.it_value = timespec_of(sluice_max(watchdog->due_ns, now_ns + 1) - now_ns);
	timerfd_settime(ep->watchdog_fd, 0, &timer, NULL);
}

void sluice_domain_time_reviews(struct sluice_domain *domain)
{
	struct sluice_clock clock = { .read = sluice_clock_system };

	sluice_clock_time_itself(&clock);
	domain->review_interval_ns =
		sluice_max(REVIEW_INTERVAL_NS, REVIEW_INTERVAL_READINGS * clock.cost_ns);
	domain->review_interval_cycles = sluice_cycles_in(domain->review_interval_ns);
	domain->least_grace_ns = LEAST_GRACE_READINGS * clock.cost_ns;
}

int sluice_ep_progress_open(struct sluice_ep *ep)
{
	ep->watchdog_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
	if (ep->watchdog_fd < 0) {
		int err = -errno;

		sluice_log_once("cannot make the progress thread's timer: %s; raise ulimit -n",
				strerror(-err));
		return err;
	}
	ep->review_interval_cycles = ep->domain->review_interval_cycles;
	ep->watchdog = (struct sluice_watchdog){ .due_ns = SLUICE_NEVER,
						 .postpone_ns = SLUICE_NEVER,
						 .least_grace_ns = ep->domain->least_grace_ns };
	return 0;
}

void sluice_ep_progress_close(struct sluice_ep *ep)
{
	close(ep->watchdog_fd);
}

bool sluice_ep_is_polled(const struct sluice_ep *ep, uint64_t now_ns)
{
	return !atomic_load_explicit(&ep->sleepers, memory_order_relaxed) &&
	       now_ns < atomic_load_explicit(&ep->polled_ns, memory_order_relaxed) +
				SLUICE_REVIEWS_MISSED_WHEN_AWAY * ep->domain->review_interval_ns;
}

/* Whether the application may be asleep on a queue or a counter that the endpoint reports to. */
static bool is_awaited(const struct sluice_ep *ep)
{
	struct sluice_binding *binding;

	sluice_list_for_each(&ep->bindings, binding, in_ep) {
		if (binding->set->armed)
			return true;
	}
	return false;
}

static uint64_t grace_ends(struct sluice_ep *ep, uint64_t grace_ns, uint64_t now_ns)
{
	grace_ns = sluice_min(grace_ns, sluice_engine_grace(&ep->engine));
	return grace_ns == SLUICE_NEVER ?
		       SLUICE_NEVER :
		       now_ns + sluice_max(grace_ns, ep->watchdog.least_grace_ns);
}

/*
 * After fi_trywait() we cannot tell whether a thread sleeps on the descriptor. While the
 * application polls, those polls make progress for the sleeper. The watchdog is kept short so that,
 * once they stop, the progress thread soon arms for all events.
 */
static void postpone_watchdog(struct sluice_ep *ep, uint64_t now_ns)
{
	uint64_t longest_ns = is_awaited(ep) ? SLUICE_GRACE_LOCAL_NS : SLUICE_NEVER;

	sluice_watchdog_set(&ep->watchdog, now_ns, grace_ends(ep, longest_ns, now_ns));
}

/* Ranks may also come to share a CPU in ways that no count shows: see cpu_sharing.h. */
static bool shares_cpu(struct sluice_ep *ep, bool waiting, uint64_t now_ns)
{
	struct sluice_cpu_sharing *sharing = &ep->cpu_sharing;

	if (sluice_max(ep->domain->local_ranks, ep->env.host_peers + 1) > ep->domain->cpus)
		return true;
	if (unlikely(now_ns >= sharing->test_ns && waiting)) {
		bool another_ran = sluice_yield_to_another();

		sluice_cpu_sharing_tested(sharing, another_ran, now_ns,
					  another_ran ? sluice_clock_refresh(&ep->env.clock) :
							now_ns,
					  ep->watchdog.least_grace_ns);
	}
	return now_ns < sharing->until_ns;
}

static void end_threads_wait(struct sluice_ep *ep)
{
	if (unlikely(atomic_load_explicit(&ep->thread_waits, memory_order_relaxed)) &&
	    atomic_exchange(&ep->thread_waits, false))
		sluice_progress_thread_kick();
}

static bool review(struct sluice_ep *ep)
{
	bool woken = atomic_load_explicit(&ep->woken, memory_order_relaxed), worked;
	uint64_t now_ns;

	/* Take the endpoint back from the progress thread, which then sleeps through traffic. */
	if (woken) {
		atomic_store(&ep->woken, false);
		sluice_engine_arm(&ep->engine, ep->sleepers ? SLUICE_ALL_EVENTS : SLUICE_WAKE_UPS);
	}
	worked = sluice_engine_progress_by_clock(&ep->engine, woken);
	now_ns = ep->env.clock.now_ns;
	ep->oversubscribed = shares_cpu(
		ep, !worked && (sluice_ep_is_polled(ep, now_ns) || ep->oversubscribed), now_ns);
	if (woken || now_ns >= ep->watchdog.postpone_ns)
		postpone_watchdog(ep, now_ns);
	atomic_store_explicit(&ep->polled_ns, now_ns, memory_order_relaxed);
	ep->reviewed_cycles = sluice_cycles();
	end_threads_wait(ep);
	return worked;
}

void sluice_ep_set_unattended(struct sluice_ep *ep, uint64_t worked_ns)
{
	bool unattended = worked_ns;

	ep->worked_ns = worked_ns;
	if (atomic_load_explicit(&ep->unattended, memory_order_relaxed) == unattended)
		return;
	ep->unattended = unattended;
	ep->domain->unattended += unattended ? 1 : -1;
}

/*
 * A program may poll one endpoint's queue while it waits for another endpoint of the domain, such
 * as the target of RMA. The progress thread would serve that one, but a hundred times more slowly.
 * The caller holds its own endpoint's lock, so every other lock is only tried.
 */
static bool review_unattended(struct sluice_domain *domain)
{
	struct sluice_binding *binding;
	bool worked = false;

	if (!sluice_trylock(&domain->endpoints.lock))
		return false;
	sluice_list_for_each(&domain->endpoints.bindings, binding, in_set) {
		struct sluice_ep *ep = binding->ep;

		if (!ep->unattended || ep->sleepers || !sluice_trylock(&ep->lock))
			continue;
		if (review(ep)) {
			ep->worked_ns = ep->env.clock.now_ns;
			worked = true;
		} else if (ep->env.clock.now_ns > ep->worked_ns + UNATTENDED_NS) {
			sluice_ep_set_unattended(ep, 0);
		}
		sluice_ep_unlock(ep);
	}
	sluice_unlock(&domain->endpoints.lock);
	return worked;
}

bool sluice_ep_review(struct sluice_ep *ep)
{
	bool worked = review(ep);

	sluice_ep_set_unattended(ep, 0);
	if (unlikely(atomic_load_explicit(&ep->domain->unattended, memory_order_relaxed)))
		worked |= review_unattended(ep->domain);
	return worked;
}

bool sluice_ep_prepare_sleep(struct sluice_ep *ep, bool application)
{
	uint64_t due_ns, now_ns;

	if (sluice_engine_serve(&ep->engine))
		return false;
	atomic_store(&ep->woken, false);
	due_ns = sluice_engine_arm(&ep->engine, application || is_awaited(ep) ?
							SLUICE_ALL_EVENTS :
							sluice_engine_events_needed(&ep->engine));
	now_ns = ep->env.clock.now_ns;
	/* The application's sleep may end at any time, and be followed by computing. */
	if (application) {
		due_ns = sluice_min(due_ns, grace_ends(ep, SLUICE_NEVER, now_ns));
		end_threads_wait(ep);
	}
	sluice_watchdog_set(&ep->watchdog, now_ns, due_ns);
	/*
	 * Always reset the timerfd: by the kernel's clock it may have expired, though not by ours.
	 */
	ep->watchdog.changed |= !application;
	return !sluice_engine_serve(&ep->engine);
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
