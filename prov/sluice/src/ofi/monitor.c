/*
 * An endpoint listens on an abstract socket, which vanishes with its process, and answers a
 * connection from its own user with one snapshot. It reads nothing, so nothing can be fed to it.
 * The domain's lock is taken only to answer, or to save a trace.
 */
#include "ofi/monitor.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/log.h"
#include "proto/observe.h"

#define LOOK_INTERVAL_NS (100 * SLUICE_MS)
/* A killed job loses at most this much of its trace. */
#define SAVE_INTERVAL_NS (500 * SLUICE_MS)
#define BACKLOG 16

struct sluice_monitor {
	struct sluice_list link;
	struct sluice_ep *ep;
	int fd;
	unsigned int seen_polls;
	bool polled;	    /* between the last two looks */
	uint64_t seen_work; /* what finished_work() last gave */
	uint64_t worked_ns, saved_ns;
	struct sluice_status status;
};

static struct {
	pthread_mutex_t lock; /* taken before a domain's */
	struct sluice_list all;
	uint64_t look_ns; /* the backstop's own */
} monitors = { .lock = PTHREAD_MUTEX_INITIALIZER, .all = { &monitors.all, &monitors.all } };

static void lock_monitors(void)
{
	pthread_mutex_lock(&monitors.lock);
}

static void unlock_monitors(void)
{
	pthread_mutex_unlock(&monitors.lock);
}

/* A child that kept the sockets would seem to be its parent, stopped. */
static void forget_in_child(void)
{
	struct sluice_monitor *monitor;

	sluice_list_for_each(&monitors.all, monitor, link) {
		if (monitor->fd >= 0)
			close(monitor->fd);
	}
	sluice_list_init(&monitors.all);
	unlock_monitors();
}

static void handle_forks(void)
{
	pthread_atfork(lock_monitors, unlock_monitors, forget_in_child);
}

static int listen_as(const struct sluice_status *status)
{
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	struct sockaddr_un name = { .sun_family = AF_UNIX };
	int len = snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1,
			   SLUICE_STATUS_SOCKET "%u-%u-%u-0x%" PRIx64, geteuid(), status->pid,
			   (unsigned int)status->rank, status->id);

	if (fd >= 0 &&
	    (bind(fd, (struct sockaddr *)&name, offsetof(struct sockaddr_un, sun_path) + 1 + len) ||
	     listen(fd, BACKLOG))) {
		close(fd);
		return -1;
	}
	return fd;
}

/* Looks only in the address vector if nothing has come from that peer yet. */
static const struct sluice_addr *find_address(struct sluice_engine *engine, uint64_t incarnation)
{
	const struct sluice_av *av = container_of(engine, struct sluice_ep, engine)->av;
	const struct sluice_peer *peer = sluice_roster_find(&engine->peers, incarnation);

	if (peer)
		return &peer->route->addr;
	for (size_t i = 0; i < av->count; i++) {
		if (av->addrs[i].incarnation == incarnation)
			return &av->addrs[i];
	}
	return NULL;
}

static bool has_sleeper(const struct sluice_cq *cq)
{
	return cq && cq->wait.sleepers;
}

/* Under the domain's lock. */
static void take_snapshot(struct sluice_monitor *monitor)
{
	struct sluice_status *status = &monitor->status;
	struct sluice_ep *ep = monitor->ep;

	sluice_status_refresh(status, &ep->env);
	status->quiet_ns = status->now_ns - sluice_min(status->now_ns, monitor->worked_ns);
	status->activity = monitor->polled || has_sleeper(ep->rx_cq) || has_sleeper(ep->tx_cq) ?
				   SLUICE_POLLING :
				   SLUICE_COMPUTING;
	sluice_observe_waits(&ep->engine, status, find_address);
}

static bool may_ask(int fd)
{
	struct ucred asker;
	socklen_t len = sizeof(asker);

	return !getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &asker, &len) &&
	       (asker.uid == geteuid() || !asker.uid);
}

/* A bounded number at a time, so that a flood cannot keep the backstop from its work. */
static void answer(struct sluice_monitor *monitor)
{
	struct sluice_lock *lock = &monitor->ep->domain->lock;
	bool fresh = false;

	for (int i = 0; i <= BACKLOG; i++) {
		int fd = accept4(monitor->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

		if (fd < 0)
			return;
		if (may_ask(fd)) {
			if (!fresh) {
				sluice_lock(lock);
				take_snapshot(monitor);
				sluice_unlock(lock);
			}
			fresh = true;
			send(fd, &monitor->status, sizeof(monitor->status), MSG_NOSIGNAL);
		}
		close(fd);
	}
}

/* Read without the lock, to cost the application nothing; a stale sum only delays the news. */
static __attribute__((no_sanitize("thread"))) uint64_t
finished_work(const volatile struct sluice_counters *counters)
{
	return counters->sends + counters->recvs + counters->rma_writes + counters->rma_reads +
	       counters->atomics + counters->rc_bytes;
}

static void look(struct sluice_monitor *monitor, uint64_t now_ns)
{
	struct sluice_ep *ep = monitor->ep;
	unsigned int polls = atomic_load_explicit(&ep->domain->polls, memory_order_relaxed);
	uint64_t work = finished_work(&ep->env.counters);

	monitor->polled = polls != monitor->seen_polls;
	monitor->seen_polls = polls;
	if (work != monitor->seen_work)
		monitor->worked_ns = now_ns;
	monitor->seen_work = work;
	if (monitor->fd >= 0)
		answer(monitor);
	if (ep->engine.trace && now_ns >= monitor->saved_ns + SAVE_INTERVAL_NS) {
		monitor->saved_ns = now_ns;
		sluice_lock(&ep->domain->lock);
		take_snapshot(monitor);
		sluice_trace_save(ep->engine.trace, &monitor->status);
		sluice_unlock(&ep->domain->lock);
	}
}

void sluice_monitor_tick(uint64_t now_ns)
{
	struct sluice_monitor *monitor;

	if (now_ns < monitors.look_ns)
		return;
	monitors.look_ns = now_ns + LOOK_INTERVAL_NS;
	lock_monitors();
	sluice_list_for_each(&monitors.all, monitor, link)
		look(monitor, now_ns);
	unlock_monitors();
}

void sluice_monitor_start(struct sluice_ep *ep)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	const struct sluice_settings *settings = ep->env.settings;
	struct sluice_monitor *monitor = calloc(1, sizeof(*monitor));

	if (!monitor) {
		sluice_log_once(
			"out of memory, so an endpoint is hidden from sluice stat and untraced; "
			"give the job more memory");
		return;
	}
	pthread_once(&once, handle_forks);
	monitor->ep = ep;
	ep->monitor = monitor;
	sluice_status_init(&monitor->status, &ep->env);
	monitor->worked_ns = monitor->saved_ns = monitor->status.now_ns;
	if (settings->trace)
		ep->engine.trace =
			sluice_trace_open(settings->trace, settings->trace_mib * SLUICE_MIB,
					  &ep->env.clock, &monitor->status);
	lock_monitors();
	monitor->fd = listen_as(&monitor->status);
	sluice_list_append(&monitors.all, &monitor->link);
	unlock_monitors();
}

void sluice_monitor_stop(struct sluice_ep *ep)
{
	struct sluice_monitor *monitor = ep->monitor;

	if (!monitor)
		return;
	lock_monitors();
	sluice_list_remove(&monitor->link);
	if (monitor->fd >= 0)
		close(monitor->fd);
	unlock_monitors();
	sluice_lock(&ep->domain->lock);
	if (ep->engine.trace) {
		sluice_status_refresh(&monitor->status, &ep->env);
		monitor->status.activity = SLUICE_CLOSED;
		sluice_trace_close(ep->engine.trace, &monitor->status);
		ep->engine.trace = NULL;
	}
	sluice_unlock(&ep->domain->lock);
	free(monitor);
}

void sluice_monitor_poll_begin(struct sluice_domain *domain)
{
	struct sluice_ep *ep;

	sluice_list_for_each(&domain->endpoints, ep, link) {
		if (ep->engine.trace)
			sluice_trace_poll_begin(ep->engine.trace);
	}
}

void sluice_monitor_poll_end(struct sluice_domain *domain)
{
	struct sluice_ep *ep;

	sluice_list_for_each(&domain->endpoints, ep, link) {
		if (ep->engine.trace)
			sluice_trace_poll_end(ep->engine.trace, domain->crowded);
	}
}
