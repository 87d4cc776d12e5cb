/*
 * The progress thread serves a process's endpoints while the application computes. It sleeps until
 * a peer wakes it or an endpoint's watchdog expires, and then does one of two things:
 *
 * - If the application is computing, the thread polls in its place. During a transfer, every event
 *   wakes the thread.
 * - If the application is polling, the thread leaves the work to the application's next poll, which
 *   also rearms the carriers for wake-ups only. The thread checks again shortly, in case that poll
 *   never comes. It does the same, for longer, if the application is only waiting for a CPU.
 */
#include "ofi/thread.h"

#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#include "base/log.h"
#include "base/reschedule.h"
#include "base/thread.h"
#include "ofi/progress.h"
#include "ofi/status_server.h"

/*
 * After leaving a wake-up to the application, the thread ignores its endpoint for this long. The
 * time doubles while that keeps happening, which bounds what frequent wake-ups can cost a rank that
 * polls.
 */
#define SHORTEST_PAUSE_NS (40 * SLUICE_US)
#define LONGEST_PAUSE_NS (640 * SLUICE_US)
/* During a transfer the next event comes within this time, so spinning is cheaper than sleeping. */
#define SPIN_NS (25 * SLUICE_US)
/* The thread pauses each time that it has added this much to the unexpected messages. */
#define HELD_PER_PAUSE (64 * SLUICE_KIB)

static struct {
	pthread_mutex_t life; /* starting and stopping; taken before `lock` */
	unsigned int reservations;
	pthread_t id, registrar;
	bool running, has_registrar;
	struct sluice_reschedule reschedule;
	int kick_fd; /* wakes the thread when the fields below change */

	pthread_mutex_t lock;
	struct sluice_list endpoints;
	size_t fd_count; /* the most descriptors that all the endpoints could need */
	bool stopping;
} thread = { .life = PTHREAD_MUTEX_INITIALIZER,
	     .lock = PTHREAD_MUTEX_INITIALIZER,
	     .endpoints = { &thread.endpoints, &thread.endpoints } };

/*
 * Holding a message costs a second copy, which a receive that is about to come would save. So the
 * thread makes way for an application that is working through its unexpected messages, and pauses
 * now and then in a flood, since the application may be waiting for this core.
 */
static bool application_should_run(struct sluice_ep *ep)
{
	struct sluice_engine *engine = &ep->engine;
	struct sluice_service *service = &ep->service;

	service->held_bytes = sluice_min(service->held_bytes, engine->held_bytes);
	if (engine->held_bytes < service->held_bytes + HELD_PER_PAUSE &&
	    !(engine->held_bytes && sluice_engine_is_receiving(engine)))
		return false;
	service->held_bytes = engine->held_bytes;
	sluice_engine_set_receiving(engine, 0);
	return true;
}

/* Polls once in the application's place. False if the application is polling or holds the lock. */
static bool serve(struct sluice_ep *ep, uint64_t now_ns)
{
	struct sluice_service *service = &ep->service;
	bool worked;

	if (sluice_ep_is_polled(ep, now_ns) || !sluice_trylock(&ep->lock))
		return false;
	if (application_should_run(ep)) {
		sluice_ep_unlock(ep);
		return false;
	}
	if (now_ns < service->spin_until_ns) {
		worked = sluice_engine_serve(&ep->engine);
		service->signalled = true;
	} else {
		worked = !sluice_ep_prepare_sleep(ep, false);
		service->signalled = worked;
	}
	if (worked)
		sluice_ep_set_unattended(ep, now_ns);
	sluice_ep_unlock(ep);
	if (worked)
		service->spin_until_ns = sluice_monotonic_ns() + SPIN_NS;
	service->pause_ns = SHORTEST_PAUSE_NS;
	return true;
}

static void leave_to_application(struct sluice_ep *ep, uint64_t now_ns)
{
	struct sluice_service *service = &ep->service;

	if (now_ns > service->resume_ns + service->pause_ns)
		service->pause_ns = SHORTEST_PAUSE_NS;
	/* Wake-ups cost more on a slow machine, and the application's calls last longer. */
	service->resume_ns =
		now_ns + sluice_max(service->pause_ns, ep->watchdog.least_grace_ns / 4);
	service->pause_ns = sluice_min(2 * service->pause_ns, LONGEST_PAUSE_NS);
	service->signalled = false;
	atomic_store(&ep->woken, true);
}

/*
 * Leaves the work to an application that only waits for a CPU. The pause can be long, so the
 * application's next poll ends it.
 */
static bool wait_for_application(struct sluice_ep *ep, uint64_t now_ns)
{
	struct sluice_service *service = &ep->service;
	uint64_t pause_ns = 0;

	if (ep->domain->local_ranks > ep->domain->cpus && !ep->sleepers)
		pause_ns = sluice_cpu_wait_pause_ns(&service->cpu_wait, ep->polled_ns, now_ns,
						    ep->domain->cpus);
	service->waits = pause_ns;
	atomic_store(&ep->thread_waits, service->waits);
	if (!pause_ns)
		return false;
	service->resume_ns = now_ns + pause_ns;
	service->signalled = false;
	atomic_store(&ep->woken, true);
	return true;
}

static void add_descriptors(struct sluice_ep *ep, struct sluice_sleep *sleep)
{
	sluice_sleep_add(sleep, ep->watchdog_fd);
	for (int i = 0; i < ep->engine.carrier_count; i++) {
		const struct sluice_carrier *carrier = ep->engine.carriers[i];

		for (int j = 0; j < carrier->armed_fds; j++)
			sluice_sleep_add(sleep, carrier->fds[j]);
	}
}

/* Deals with what has happened to the ep, and adds what to wait for next to `sleep`. */
static void attend(struct sluice_ep *ep, struct sluice_sleep *sleep)
{
	struct sluice_service *service = &ep->service;
	uint64_t now_ns = sluice_monotonic_ns();

	if (service->waits && !atomic_load(&ep->thread_waits)) {
		service->waits = false;
		service->resume_ns = 0;
	}
	if (now_ns >= service->resume_ns && (service->signalled || atomic_load(&ep->woken)) &&
	    !wait_for_application(ep, now_ns) && !serve(ep, now_ns))
		leave_to_application(ep, now_ns);
	service->first_fd = sleep->count;
	if (now_ns < service->resume_ns)
		sleep->wake_ns = sluice_min(sleep->wake_ns, service->resume_ns);
	else if (service->signalled)
		sleep->wake_ns = 0;
	else
		add_descriptors(ep, sleep);
	service->end_fd = sleep->count;
}

static bool any_ready(const struct sluice_sleep *sleep, nfds_t first, nfds_t end)
{
	while (first < end && !sleep->fds[first].revents)
		first++;
	return first < end;
}

/* Marks the endpoints whose descriptors ended the last sleep or, with `all`, every endpoint. */
static void note_signals(const struct sluice_sleep *sleep, bool all)
{
	struct sluice_ep *ep;

	sluice_list_for_each(&thread.endpoints, ep, service.link) {
		struct sluice_service *service = &ep->service;

		service->signalled |= all || any_ready(sleep, service->first_fd, service->end_fd);
	}
}

/*
 * Without memory some descriptors are left out, and sluice_sleep() keeps the sleeps short instead.
 */
static void make_room(struct sluice_sleep *sleep)
{
	struct pollfd *fds, *old = sleep->fds;

	if (sleep->room > thread.fd_count)
		return;
	/* Not realloc(): a child that is forked meanwhile must inherit a valid array. */
	fds = calloc(thread.fd_count + 1, sizeof(*fds));
	if (!fds)
		return;
	sleep->fds = fds;
	free(old);
	sleep->room = thread.fd_count + 1;
}

static void *run(void *unused)
{
	/* Static, so that a forked child, which has no such thread, does not leak the array. */
	static struct sluice_sleep sleep;
	nfds_t end_status_fd = 0;
	uint64_t tick_ns = 0;

	sleep.count = 0;
	sluice_thread_ask_for_prompt_scheduling();
	for (;;) {
		uint64_t now_ns = sluice_monotonic_ns();
		bool ticks = now_ns >= tick_ns, crowded = false;
		struct sluice_ep *ep;
		eventfd_t kicks;

		sluice_reschedule_after_sleep(&thread.reschedule, now_ns);
		if (any_ready(&sleep, 0, !!sleep.count))
			eventfd_read(thread.kick_fd, &kicks);
		if (ticks)
			tick_ns = sluice_next_tick(now_ns);
		if (ticks || any_ready(&sleep, 1, end_status_fd))
			sluice_status_server_serve(now_ns, ticks);
		pthread_mutex_lock(&thread.lock);
		if (thread.stopping)
			break;
		note_signals(&sleep, ticks || sleep.incomplete);
		make_room(&sleep);
		sluice_sleep_begin(&sleep, tick_ns);
		sluice_sleep_add(&sleep, thread.kick_fd);
		sluice_status_server_add_descriptors(&sleep);
		end_status_fd = sleep.count;
		sluice_list_for_each(&thread.endpoints, ep, service.link) {
			attend(ep, &sleep);
			crowded |= ep->domain->local_ranks > ep->domain->cpus;
		}
		pthread_mutex_unlock(&thread.lock);
		/*
		 * An idle process must not wake a second thread at each tick. Where ranks outnumber
		 * CPUs they yield, so the scheduler decides often enough.
		 */
		if (sleep.wake_ns)
			sluice_reschedule_before_sleep(&thread.reschedule, sluice_monotonic_ns(),
						       !ticks && !crowded);
		sluice_sleep(&sleep);
	}
	pthread_mutex_unlock(&thread.lock);
	free(sleep.fds);
	sleep = (struct sluice_sleep){ 0 };
	return NULL;
}

/*
 * Registering for membarrier(2) blocks for milliseconds. It has a thread of its own, so that
 * neither the program nor the progress thread stops responding.
 */
static void *allow_bias(void *unused)
{
	sluice_lock_allow_bias();
	return NULL;
}

/* A forked child has no progress thread, and must not serve its parent's endpoints. */
static void forget_in_child(void)
{
	pthread_mutex_init(&thread.life, NULL);
	pthread_mutex_init(&thread.lock, NULL);
	sluice_list_init(&thread.endpoints);
	if (thread.running) {
		close(thread.kick_fd);
		close(thread.reschedule.timer_fd);
	}
	thread.kick_fd = -1;
	thread.running = false;
	thread.reservations = 0;
	thread.fd_count = 0;
}

static int start_threads(void)
{
	int err = sluice_reschedule_start(&thread.reschedule);

	if (err)
		return err;
	/* Scripts may know the thread by this name. */
	err = sluice_thread_start(&thread.id, run, NULL, "sluice-backstop");
	if (err)
		sluice_reschedule_stop(&thread.reschedule);
	return err;
}

static int start(void)
{
	static bool fork_handled;
	int err;

	if (!fork_handled)
		fork_handled = !pthread_atfork(NULL, NULL, forget_in_child);
	thread.stopping = false;
	thread.kick_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	err = thread.kick_fd < 0 ? -errno : start_threads();
	if (err) {
		sluice_log_once("cannot start the progress thread: %s; raise ulimit -u, ulimit -v, "
				"ulimit -n or the container's process limit",
				strerror(-err));
		if (thread.kick_fd >= 0)
			close(thread.kick_fd);
		return -FI_ENOMEM;
	}
	thread.running = true;
	thread.has_registrar =
		!sluice_thread_start(&thread.registrar, allow_bias, NULL, "sluice-start");
	return 0;
}

static void stop(void)
{
	if (!thread.running)
		return;
	pthread_mutex_lock(&thread.lock);
	thread.stopping = true;
	pthread_mutex_unlock(&thread.lock);
	eventfd_write(thread.kick_fd, 1);
	pthread_join(thread.id, NULL);
	sluice_reschedule_stop(&thread.reschedule);
	if (thread.has_registrar)
		pthread_join(thread.registrar, NULL);
	close(thread.kick_fd);
	thread.kick_fd = -1;
	thread.running = false;
}

int sluice_progress_thread_reserve(void)
{
	int err;

	pthread_mutex_lock(&thread.life);
	err = thread.running ? 0 : start();
	thread.reservations += !err;
	pthread_mutex_unlock(&thread.life);
	return err;
}

/* The descriptors of the endpoint's carriers, its watchdog, and its status socket. */
static size_t fds_needed(const struct sluice_ep *ep)
{
	return ep->engine.carrier_count * ARRAY_SIZE(ep->engine.carriers[0]->fds) + 2;
}

void sluice_progress_thread_add(struct sluice_ep *ep)
{
	pthread_mutex_lock(&thread.lock);
	ep->service = (struct sluice_service){ .signalled = true };
	sluice_list_append(&thread.endpoints, &ep->service.link);
	thread.fd_count += fds_needed(ep);
	pthread_mutex_unlock(&thread.lock);
	eventfd_write(thread.kick_fd, 1);
}

void sluice_progress_thread_remove(struct sluice_ep *ep)
{
	pthread_mutex_lock(&thread.life);
	pthread_mutex_lock(&thread.lock);
	sluice_list_remove(&ep->service.link);
	thread.fd_count -= fds_needed(ep);
	pthread_mutex_unlock(&thread.lock);
	/* Stop or wake the thread, because its ppoll() would keep the endpoint's sockets open. */
	if (!--thread.reservations)
		stop();
	else if (thread.running)
		eventfd_write(thread.kick_fd, 1);
	pthread_mutex_unlock(&thread.life);
}

void sluice_progress_thread_kick(void)
{
	eventfd_write(thread.kick_fd, 1);
}

void sluice_progress_thread_stop(void)
{
	pthread_mutex_lock(&thread.life);
	stop();
	pthread_mutex_unlock(&thread.life);
}
