#include "ofi/wait.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* An answer that comes this soon is cheaper to spin for than to sleep for. */
#define SPIN_NS (50 * SLUICE_US)
#define SLEEP_FDS 64

static void set_armed(struct sluice_waitable *waitable, bool armed)
{
	waitable->domain->armed_waitables += armed - waitable->wait_signal->armed;
	waitable->wait_signal->armed = armed;
}

/* False while other sleepers have yet to wake from the last sluice_waitable_raise(). */
static bool waitable_arm(struct sluice_waitable *waitable)
{
	eventfd_t value;

	if (waitable->raised && waitable->sleepers)
		return false;
	if (waitable->raised)
		eventfd_read(waitable->event_fd, &value);
	waitable->raised = false;
	set_armed(waitable, true);
	return true;
}

void sluice_waitable_raise(struct sluice_waitable *waitable)
{
	set_armed(waitable, false);
	waitable->raised = true;
	eventfd_write(waitable->event_fd, 1);
}

static bool waitable_has_event(struct sluice_waitable *waitable)
{
	if (waitable && waitable->event_fd < 0)
		waitable->event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	return waitable && waitable->event_fd >= 0;
}

static void add_descriptors(struct sluice_domain *domain, struct sluice_sleep *sleep)
{
	struct sluice_ep *ep;

	sluice_list_for_each(&domain->endpoints, ep, link) {
		for (int i = 0; i < ep->engine.carrier_count; i++) {
			for (int j = 0; j < ep->engine.carriers[i]->fd_count; j++)
				sluice_sleep_add(sleep, ep->engine.carriers[i]->fds[j]);
		}
	}
}

/* Sleeps once, leaving timers to the progress thread. False if a signal handler ended the sleep. */
static bool sleep_once(struct sluice_domain *domain, struct sluice_waitable *waitable,
		       uint64_t deadline_ns)
{
	bool ringable = waitable_has_event(waitable), undisturbed;
	struct pollfd fds[SLEEP_FDS];
	struct sluice_sleep sleep = { .fds = fds, .room = SLEEP_FDS, .wake_ns = deadline_ns };

	if (ringable && !waitable_arm(waitable)) {
		sluice_domain_unlock(domain);
		sched_yield();
		sluice_lock(&domain->lock);
		return true;
	}
	sluice_sleep_add(&sleep, ringable ? waitable->event_fd : -1);
	add_descriptors(domain, &sleep);
	if (ringable)
		waitable->sleepers++;
	domain->sleepers++;
	sluice_domain_unlock(domain);
	undisturbed = sluice_sleep(&sleep);
	sluice_lock(&domain->lock);
	domain->sleepers--;
	if (ringable && !--waitable->sleepers && waitable->epoll_fd < 0)
		set_armed(waitable, false);
	return undisturbed;
}

bool sluice_domain_wait(struct sluice_domain *domain, struct sluice_waitable *waitable,
			bool (*ready)(void *argument), void *argument, int timeout_ms)
{
	uint64_t now_ns = sluice_monotonic_ns(), spin_until_ns = now_ns + SPIN_NS;
	uint64_t deadline_ns = timeout_ms < 0 ? SLUICE_NEVER : now_ns + timeout_ms * SLUICE_MS;

	while (!ready(argument)) {
		bool worked = sluice_domain_progress(domain);

		now_ns = sluice_monotonic_ns();
		if (ready(argument))
			break;
		if (now_ns >= deadline_ns)
			return false;
		if (worked)
			spin_until_ns = now_ns + SPIN_NS;
		if (now_ns < spin_until_ns || (waitable && waitable->kind == FI_WAIT_YIELD)) {
			sluice_domain_unlock_idle(domain, !worked);
			if (now_ns >= spin_until_ns)
				sched_yield();
			sluice_lock(&domain->lock);
			continue;
		}
		if (!sluice_domain_prepare_sleep(domain, true))
			spin_until_ns = now_ns + SPIN_NS;
		else if (!ready(argument) && !sleep_once(domain, waitable, deadline_ns) &&
			 waitable && waitable->interruptible)
			return ready(argument);
	}
	return true;
}

static int epoll_change(int epoll_fd, int fd, bool add)
{
	struct epoll_event event = { .events = EPOLLIN };

	if (fd >= 0 && epoll_ctl(epoll_fd, add ? EPOLL_CTL_ADD : EPOLL_CTL_DEL, fd, &event) &&
	    errno != EEXIST)
		return -errno;
	return 0;
}

int sluice_waitable_init(struct sluice_waitable *waitable, struct sluice_domain *domain,
			 struct sluice_wait_signal *wait_signal, enum fi_wait_obj kind)
{
	int err;

	*waitable = (struct sluice_waitable){ .domain = domain,
					      .wait_signal = wait_signal,
					      .event_fd = -1,
					      .epoll_fd = -1,
					      .kind = kind };
	if (kind == FI_WAIT_NONE || kind == FI_WAIT_UNSPEC || kind == FI_WAIT_YIELD)
		return 0;
	if (kind != FI_WAIT_FD)
		return -FI_ENOSYS;
	waitable->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	err = waitable->epoll_fd >= 0 && waitable_has_event(waitable) ?
		      epoll_change(waitable->epoll_fd, waitable->event_fd, true) :
		      -errno;
	if (err)
		sluice_waitable_free(waitable);
	return err;
}

void sluice_waitable_free(struct sluice_waitable *waitable)
{
	set_armed(waitable, false);
	if (waitable->event_fd >= 0)
		close(waitable->event_fd);
	if (waitable->epoll_fd >= 0)
		close(waitable->epoll_fd);
}

int sluice_waitable_watch(struct sluice_waitable *waitable, struct sluice_ep *ep, bool watch)
{
	for (int i = 0; waitable->epoll_fd >= 0 && i < ep->engine.carrier_count; i++) {
		for (int j = 0; j < ep->engine.carriers[i]->fd_count; j++) {
			int err = epoll_change(waitable->epoll_fd, ep->engine.carriers[i]->fds[j],
					       watch);

			if (err && watch)
				return err;
		}
	}
	return 0;
}

int sluice_waitable_control(struct sluice_waitable *waitable, int command, void *argument)
{
	if (command == FI_GETWAITOBJ) {
		*(enum fi_wait_obj *)argument = waitable->kind;
		return 0;
	}
	if (command != FI_GETWAIT)
		return -FI_ENOSYS;
	if (waitable->epoll_fd < 0)
		return -FI_ENODATA;
	*(int *)argument = waitable->epoll_fd;
	return 0;
}

/* Timers are left to the progress thread while the application sleeps on its descriptor. */
int sluice_waitable_try(struct sluice_waitable *waitable, bool (*ready)(void *argument),
			void *argument)
{
	bool safe;

	if (waitable->epoll_fd < 0)
		return -FI_EINVAL;
	sluice_lock(&waitable->domain->lock);
	safe = sluice_domain_prepare_sleep(waitable->domain, true) && !ready(argument) &&
	       waitable_arm(waitable);
	sluice_domain_unlock(waitable->domain);
	return safe ? 0 : -FI_EAGAIN;
}
