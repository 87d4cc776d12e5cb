/*
 * An endpoint listens on an abstract socket, which vanishes with its process, and answers a
 * connection from its own user with one snapshot. It never reads from a connection, so it has no
 * input to validate. The endpoint's lock is taken only to answer, or to save a trace.
 */
#include "ofi/status_server.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/log.h"

/* A rank that has polled within this time counts as polling. */
#define POLLING_NS (100 * SLUICE_MS)
#define BACKLOG 16

struct sluice_status_server {
	struct sluice_list link;
	struct sluice_ep *ep;
	int fd;
	bool accept_failed; /* the socket is left alone until the next tick */
	uint64_t seen_work; /* what finished_work() last gave */
	uint64_t worked_ns;
	struct sluice_status status;
};

static struct {
	pthread_mutex_t lock; /* taken before an endpoint's */
	struct sluice_list all;
} status_servers = { .lock = PTHREAD_MUTEX_INITIALIZER,
		     .all = { &status_servers.all, &status_servers.all } };

static void lock_servers(void)
{
	pthread_mutex_lock(&status_servers.lock);
}

static void unlock_servers(void)
{
	pthread_mutex_unlock(&status_servers.lock);
}

/* A forked child that kept the sockets would never answer, and look like a stopped parent. */
static void forget_in_child(void)
{
	struct sluice_status_server *status_server;

	sluice_list_for_each(&status_servers.all, status_server, link) {
		if (status_server->fd >= 0)
			close(status_server->fd);
	}
	sluice_list_init(&status_servers.all);
	unlock_servers();
}

static void handle_forks(void)
{
	pthread_atfork(lock_servers, unlock_servers, forget_in_child);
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

/* Scans the address vector only if the engine has had no contact with that peer yet. */
static const struct sluice_addr *find_address(struct sluice_engine *engine, uint64_t incarnation)
{
	const struct sluice_av *av = container_of(engine, struct sluice_ep, engine)->av;
	const struct sluice_peer *peer = sluice_peer_table_find(&engine->peers, incarnation);

	if (peer)
		return &peer->route->addr;
	for (size_t i = 0; i < av->count; i++) {
		if (av->addrs[i].incarnation == incarnation)
			return &av->addrs[i];
	}
	return NULL;
}

/* Under the endpoint's lock. */
static void take_snapshot(struct sluice_status_server *status_server)
{
	struct sluice_status *status = &status_server->status;
	struct sluice_ep *ep = status_server->ep;

	sluice_status_refresh(status, &ep->env);
	status->quiet_ns = status->now_ns - sluice_min(status->now_ns, status_server->worked_ns);
	status->activity = status->now_ns < ep->polled_ns + POLLING_NS || ep->sleepers ?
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

/* Accepts a bounded number of connections, so that a flood cannot starve the progress thread. */
static void answer(struct sluice_status_server *status_server)
{
	struct sluice_lock *lock = &status_server->ep->lock;

	for (int i = 0; i <= BACKLOG; i++) {
		int fd = accept4(status_server->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

		status_server->accept_failed = fd < 0 && errno != EAGAIN;
		if (fd < 0)
			return;
		if (may_ask(fd)) {
			/* An earlier snapshot could be older than this connection. */
			sluice_lock(lock);
			take_snapshot(status_server);
			sluice_unlock(lock);
			send(fd, &status_server->status, sizeof(status_server->status),
			     MSG_NOSIGNAL);
		}
		close(fd);
	}
}

/* Reads without the lock, to cost the application nothing. A stale sum only delays worked_ns. */
static __attribute__((no_sanitize("thread"))) uint64_t
finished_work(const volatile struct sluice_counters *counters)
{
	return counters->sends + counters->recvs + counters->rma_writes + counters->rma_reads +
	       counters->atomics + counters->rma_served + counters->rc_bytes;
}

static void look(struct sluice_status_server *status_server, uint64_t now_ns, bool ticks)
{
	struct sluice_ep *ep = status_server->ep;
	uint64_t work = finished_work(&ep->env.counters);

	if (work != status_server->seen_work)
		status_server->worked_ns = now_ns;
	status_server->seen_work = work;
	if (status_server->fd >= 0)
		answer(status_server);
	/* Saving at every tick means that a killed job loses at most one tick of its trace. */
	if (ep->engine.trace && ticks) {
		sluice_lock(&ep->lock);
		take_snapshot(status_server);
		sluice_trace_save(ep->engine.trace, &status_server->status);
		sluice_ep_unlock(ep);
	}
}

void sluice_status_server_serve(uint64_t now_ns, bool ticks)
{
	struct sluice_status_server *status_server;

	lock_servers();
	sluice_list_for_each(&status_servers.all, status_server, link)
		look(status_server, now_ns, ticks);
	unlock_servers();
}

void sluice_status_server_add_descriptors(struct sluice_sleep *sleep)
{
	struct sluice_status_server *status_server;

	lock_servers();
	sluice_list_for_each(&status_servers.all, status_server, link) {
		if (status_server->fd >= 0 && !status_server->accept_failed)
			sluice_sleep_add(sleep, status_server->fd);
	}
	unlock_servers();
}

void sluice_status_server_start(struct sluice_ep *ep)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	const struct sluice_settings *settings = ep->env.settings;
	struct sluice_status_server *status_server = calloc(1, sizeof(*status_server));

	if (!status_server) {
		sluice_log_once(
			"out of memory, so an endpoint is hidden from sluice stat and untraced; "
			"give the job more memory");
		return;
	}
	pthread_once(&once, handle_forks);
	status_server->ep = ep;
	ep->status_server = status_server;
	sluice_status_init(&status_server->status, &ep->env);
	status_server->worked_ns = status_server->status.now_ns;
	if (settings->trace)
		ep->engine.trace =
			sluice_trace_open(settings->trace, settings->trace_mib * SLUICE_MIB,
					  &ep->env.clock, &status_server->status);
	lock_servers();
	status_server->fd = listen_as(&status_server->status);
	sluice_list_append(&status_servers.all, &status_server->link);
	unlock_servers();
}

void sluice_status_server_stop(struct sluice_ep *ep)
{
	struct sluice_status_server *status_server = ep->status_server;

	if (!status_server)
		return;
	lock_servers();
	sluice_list_remove(&status_server->link);
	if (status_server->fd >= 0)
		close(status_server->fd);
	unlock_servers();
	sluice_lock(&ep->lock);
	if (ep->engine.trace) {
		sluice_status_refresh(&status_server->status, &ep->env);
		status_server->status.activity = SLUICE_CLOSED;
		sluice_trace_close(ep->engine.trace, &status_server->status);
		ep->engine.trace = NULL;
	}
	sluice_ep_unlock(ep);
	free(status_server);
}
