#include "ofi/poll_set.h"

#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* An answer that comes this soon is cheaper to spin for than to sleep for. */
#define SPIN_NS (50 * SLUICE_US)
#define SLEEP_FDS 64

#define for_each_open_binding(set, binding)                     \
	sluice_list_for_each(&(set)->bindings, binding, in_set) \
		if ((binding)->open)

static int epoll_change(int epoll_fd, int fd, bool add)
{
	struct epoll_event event = { .events = EPOLLIN };

	if (fd >= 0 && epoll_ctl(epoll_fd, add ? EPOLL_CTL_ADD : EPOLL_CTL_DEL, fd, &event) &&
	    errno != EEXIST)
		return -errno;
	return 0;
}

/* Adds or removes an endpoint's descriptors, for FI_WAIT_FD. */
static int watch(struct sluice_poll_set *set, struct sluice_ep *ep, bool add)
{
	for (int i = 0; set->epoll_fd >= 0 && i < ep->engine.carrier_count; i++) {
		for (int j = 0; j < ep->engine.carriers[i]->fd_count; j++) {
			int err = epoll_change(set->epoll_fd, ep->engine.carriers[i]->fds[j], add);

			if (err && add)
				return err;
		}
	}
	return 0;
}

void sluice_poll_set_raise(struct sluice_poll_set *set)
{
	if (!set->armed)
		return;
	pthread_mutex_lock(&set->signal_lock);
	set->armed = false;
	set->raised = true;
	eventfd_write(set->event_fd, 1);
	pthread_mutex_unlock(&set->signal_lock);
}

static void binding_raise(struct sluice_wait_signal *wait_signal)
{
	wait_signal->armed = false;
	sluice_poll_set_raise(
		container_of(wait_signal, struct sluice_binding, comp_queue.wait_signal)->set);
}

struct sluice_binding *sluice_poll_set_find(struct sluice_poll_set *set, struct sluice_ep *ep)
{
	struct sluice_binding *binding;

	sluice_list_for_each(&ep->bindings, binding, in_ep) {
		if (binding->set == set)
			return binding;
	}
	return NULL;
}

struct sluice_binding *sluice_poll_set_bind(struct sluice_poll_set *set, struct sluice_ep *ep)
{
	struct sluice_binding *binding = sluice_poll_set_find(set, ep);

	if (binding)
		return binding;
	/* Threads with separate endpoints must not share a cache line. */
	binding = sluice_calloc_apart(sizeof(*binding));
	if (!binding || watch(set, ep, true)) {
		watch(set, ep, false);
		free(binding);
		return NULL;
	}
	binding->open = true;
	binding->set = set;
	binding->ep = ep;
	binding->comp_queue.wait_signal.raise = binding_raise;
	binding->comp_queue.wait_signal.armed = set->armed;
	sluice_list_init(&binding->comp_queue.ops);
	sluice_list_append(&set->bindings, &binding->in_set);
	ep->references++;
	ep->sleepers += set->sleepers;
	sluice_lock(&ep->lock);
	sluice_list_append(&ep->bindings, &binding->in_ep);
	sluice_unlock(&ep->lock);
	return binding;
}

void sluice_binding_close(struct sluice_binding *binding)
{
	struct sluice_ep *ep = binding->ep;

	if (!binding->open)
		return;
	watch(binding->set, ep, false);
	ep->sleepers -= binding->set->sleepers;
	sluice_lock(&ep->lock);
	sluice_list_detach(&binding->in_ep);
	binding->open = false;
	binding->sole = false;
	sluice_unlock(&ep->lock);
}

void sluice_ep_put(struct sluice_ep *ep)
{
	if (--ep->references)
		return;
	sluice_pools_free(&ep->pools);
	sluice_lock_destroy(&ep->lock);
	free(ep);
}

/* Unread completions need not be put back, since their pool goes with their closed endpoint. */
void sluice_binding_free(struct sluice_binding *binding)
{
	sluice_binding_close(binding);
	sluice_list_remove(&binding->in_set);
	sluice_ep_put(binding->ep);
	free(binding);
}

bool sluice_poll_set_progress(struct sluice_poll_set *set)
{
	struct sluice_binding *binding;
	bool worked = false;

	for_each_open_binding(set, binding) {
		struct sluice_ep *ep = binding->ep;

		sluice_lock(&ep->lock);
		worked |= ep->enabled && sluice_ep_progress(ep);
		set->oversubscribed = ep->oversubscribed;
		sluice_ep_unlock(ep);
	}
	return worked;
}

void sluice_poll_set_unlock_idle(struct sluice_poll_set *set, bool idle)
{
	bool yield = set->oversubscribed && sluice_spin_limit_reached(&set->spin_limit, idle);

	sluice_unlock(&set->lock);
	if (yield)
		sluice_spin_limit_yield(&set->spin_limit);
}

static bool has_event_fd(struct sluice_poll_set *set)
{
	if (set->event_fd < 0)
		set->event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	return set->event_fd >= 0;
}

/* False while other sleepers have yet to wake from the last sluice_poll_set_raise(). */
static bool arm_event_fd(struct sluice_poll_set *set)
{
	eventfd_t value;
	bool armed;

	pthread_mutex_lock(&set->signal_lock);
	armed = !set->raised || !set->sleepers;
	if (armed) {
		if (set->raised)
			eventfd_read(set->event_fd, &value);
		set->raised = false;
		set->armed = true;
	}
	pthread_mutex_unlock(&set->signal_lock);
	if (armed && set->wait_signal)
		set->wait_signal->armed = true;
	return armed;
}

/* False if an endpoint had work. The caller must still check what it waits for, once more. */
static bool arm_endpoints(struct sluice_poll_set *set)
{
	struct sluice_binding *binding;
	bool quiet = true;

	for_each_open_binding(set, binding) {
		struct sluice_ep *ep = binding->ep;

		sluice_lock(&ep->lock);
		quiet &= !ep->enabled || sluice_ep_prepare_sleep(ep, true);
		binding->comp_queue.wait_signal.armed = true;
		sluice_ep_unlock(ep);
	}
	return quiet;
}

static void count_sleeper(struct sluice_poll_set *set, int change)
{
	struct sluice_binding *binding;

	for_each_open_binding(set, binding)
		binding->ep->sleepers += change;
	set->sleepers += change;
}

/* Sleeps once, leaving timers to the progress thread. False if a signal handler ended the sleep. */
static bool sleep_once(struct sluice_poll_set *set, uint64_t deadline_ns)
{
	struct pollfd fds[SLEEP_FDS];
	struct sluice_sleep sleep = { .fds = fds, .room = SLEEP_FDS, .wake_ns = deadline_ns };
	struct sluice_binding *binding;
	bool undisturbed;

	sluice_sleep_add(&sleep, set->event_fd);
	for_each_open_binding(set, binding) {
		const struct sluice_engine *engine = &binding->ep->engine;

		for (int i = 0; i < engine->carrier_count; i++) {
			for (int j = 0; j < engine->carriers[i]->fd_count; j++)
				sluice_sleep_add(&sleep, engine->carriers[i]->fds[j]);
		}
	}
	count_sleeper(set, 1);
	sluice_unlock(&set->lock);
	undisturbed = sluice_sleep(&sleep);
	sluice_lock(&set->lock);
	count_sleeper(set, -1);
	return undisturbed;
}

bool sluice_poll_set_wait(struct sluice_poll_set *set, bool (*ready)(void *argument),
			  void *argument, int timeout_ms)
{
	uint64_t now_ns = sluice_monotonic_ns(), spin_until_ns = now_ns + SPIN_NS;
	uint64_t deadline_ns = timeout_ms < 0 ? SLUICE_NEVER : now_ns + timeout_ms * SLUICE_MS;

	while (!ready(argument)) {
		bool worked = sluice_poll_set_progress(set), interrupted = false;

		now_ns = sluice_monotonic_ns();
		if (ready(argument))
			break;
		if (now_ns >= deadline_ns)
			return false;
		if (worked)
			spin_until_ns = now_ns + SPIN_NS;
		if (now_ns < spin_until_ns || set->kind == FI_WAIT_YIELD ||
		    (set->signalled_by_work && has_event_fd(set) && !arm_event_fd(set))) {
			sluice_poll_set_unlock_idle(set, !worked);
			if (now_ns >= spin_until_ns)
				sched_yield();
			sluice_lock(&set->lock);
			continue;
		}
		if (!arm_endpoints(set))
			spin_until_ns = now_ns + SPIN_NS;
		else if (!ready(argument))
			interrupted = !sleep_once(set, deadline_ns);
		if (!set->sleepers && set->epoll_fd < 0)
			set->armed = false;
		if (interrupted && set->interruptible)
			return ready(argument);
	}
	return true;
}

/* Timers are left to the progress thread while the application sleeps on its descriptor. */
int sluice_poll_set_try(struct sluice_poll_set *set, bool (*ready)(void *argument), void *argument)
{
	if (set->epoll_fd < 0)
		return -FI_EINVAL;
	return arm_event_fd(set) && arm_endpoints(set) && !ready(argument) ? 0 : -FI_EAGAIN;
}

int sluice_poll_set_init(struct sluice_poll_set *set, enum fi_wait_obj kind)
{
	int err;

	if (kind != FI_WAIT_NONE && kind != FI_WAIT_UNSPEC && kind != FI_WAIT_YIELD &&
	    kind != FI_WAIT_FD)
		return -FI_ENOSYS;
	*set = (struct sluice_poll_set){ .signal_lock = PTHREAD_MUTEX_INITIALIZER,
					 .event_fd = -1,
					 .epoll_fd = -1,
					 .kind = kind };
	sluice_lock_init(&set->lock);
	sluice_list_init(&set->bindings);
	if (kind != FI_WAIT_FD)
		return 0;
	set->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	err = set->epoll_fd >= 0 && has_event_fd(set) ?
		      epoll_change(set->epoll_fd, set->event_fd, true) :
		      -errno;
	if (err)
		sluice_poll_set_free(set);
	return err;
}

void sluice_poll_set_free(struct sluice_poll_set *set)
{
	struct sluice_binding *binding;

	sluice_list_for_each_safe(&set->bindings, binding, in_set)
		sluice_binding_free(binding);
	if (set->event_fd >= 0)
		close(set->event_fd);
	if (set->epoll_fd >= 0)
		close(set->epoll_fd);
	pthread_mutex_destroy(&set->signal_lock);
	sluice_lock_destroy(&set->lock);
}

int sluice_poll_set_control(struct sluice_poll_set *set, int command, void *argument)
{
	if (command == FI_GETWAITOBJ) {
		*(enum fi_wait_obj *)argument = set->kind;
		return 0;
	}
	if (command != FI_GETWAIT)
		return -FI_ENOSYS;
	if (set->epoll_fd < 0)
		return -FI_ENODATA;
	*(int *)argument = set->epoll_fd;
	return 0;
}
