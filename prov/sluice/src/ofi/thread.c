/*
 * One thread a process keeps endpoints alive while the application computes. Every tick it looks
 * at each domain's count of polls, and serves those whose count stands still until it moves again.
 * The application never wakes it.
 */
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "ofi/lookout.h"
#include "ofi/progress.h"

#define TICK_NS (10 * SLUICE_MS)
#define STACK_BYTES (256 * SLUICE_KIB)
/* The application holds the lock, but is not polling. */
#define RETRY_NS (200 * SLUICE_US)

static struct {
	pthread_mutex_t life; /* starting and stopping; taken before `lock` */
	pthread_mutex_t lock; /* the list */
	struct sluice_list domains;
	pthread_t thread;
	bool running, stopping;
} backstop = { .life = PTHREAD_MUTEX_INITIALIZER,
	       .lock = PTHREAD_MUTEX_INITIALIZER,
	       .domains = { &backstop.domains, &backstop.domains } };

static void look_after(struct sluice_domain *domain, bool tick, struct sluice_sleep *sleep)
{
	unsigned int polls = atomic_load_explicit(&domain->polls, memory_order_relaxed);

	domain->served = polls == domain->seen_polls && (tick || domain->served);
	if (tick) {
		domain->seen_polls = polls;
		atomic_store_explicit(&domain->nudged, true, memory_order_relaxed);
	}
	if (!domain->served)
		return;
	if (!sluice_trylock(&domain->lock)) {
		sleep->wake_ns = sluice_min(sleep->wake_ns, sluice_monotonic_ns() + RETRY_NS);
		return;
	}
	if (!sluice_domain_prepare_sleep(domain, sleep))
		sleep->wake_ns = 0;
	sluice_unlock(&domain->lock);
}

static void *run(void *unused)
{
	uint64_t tick_ns = 0;

	sluice_lock_allow_bias();
	for (;;) {
		uint64_t now_ns = sluice_monotonic_ns();
		bool tick = now_ns >= tick_ns, stopping;
		struct sluice_domain *domain;
		struct sluice_sleep sleep;

		if (tick)
			tick_ns = now_ns + TICK_NS;
		sleep.count = 0;
		sleep.wake_ns = tick_ns;
		pthread_mutex_lock(&backstop.lock);
		stopping = backstop.stopping;
		sluice_list_for_each(&backstop.domains, domain, watched)
			look_after(domain, tick, &sleep);
		pthread_mutex_unlock(&backstop.lock);
		if (stopping)
			return NULL;
		sluice_lookout_tick(now_ns);
		sluice_sleep(&sleep);
	}
}

/* A child has no thread, and its parent's domains are not its to serve. */
static void forget_in_child(void)
{
	pthread_mutex_init(&backstop.life, NULL);
	pthread_mutex_init(&backstop.lock, NULL);
	sluice_list_init(&backstop.domains);
	backstop.running = false;
}

static int start(void)
{
	static bool fork_handled;
	sigset_t all, saved;
	pthread_attr_t attr;
	int err;

	if (!fork_handled)
		fork_handled = !pthread_atfork(NULL, NULL, forget_in_child);
	backstop.stopping = false;
	pthread_attr_init(&attr);
	pthread_attr_setstacksize(&attr, STACK_BYTES);
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &saved);
	err = pthread_create(&backstop.thread, &attr, run, NULL);
	/* A program's thread-local data comes out of every thread's stack. */
	if (err == EINVAL)
		err = pthread_create(&backstop.thread, NULL, run, NULL);
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	pthread_attr_destroy(&attr);
	if (err) {
		sluice_log_once(
			"cannot start the progress thread: %s; raise ulimit -u or -v, or the "
			"container's process limit",
			strerror(err));
		return -FI_ENOMEM;
	}
	pthread_setname_np(backstop.thread, "sluice-backstop");
	backstop.running = true;
	return 0;
}

static void stop(void)
{
	if (!backstop.running)
		return;
	pthread_mutex_lock(&backstop.lock);
	backstop.stopping = true;
	pthread_mutex_unlock(&backstop.lock);
	pthread_join(backstop.thread, NULL);
	backstop.running = false;
}

int sluice_backstop_watch(struct sluice_domain *domain)
{
	int err;

	pthread_mutex_lock(&backstop.life);
	err = backstop.running ? 0 : start();
	if (!err && !domain->watchers++) {
		pthread_mutex_lock(&backstop.lock);
		sluice_list_append(&backstop.domains, &domain->watched);
		pthread_mutex_unlock(&backstop.lock);
	}
	pthread_mutex_unlock(&backstop.life);
	return err;
}

void sluice_backstop_unwatch(struct sluice_domain *domain)
{
	pthread_mutex_lock(&backstop.life);
	if (!--domain->watchers) {
		pthread_mutex_lock(&backstop.lock);
		sluice_list_remove(&domain->watched);
		pthread_mutex_unlock(&backstop.lock);
	}
	if (sluice_list_empty(&backstop.domains))
		stop();
	pthread_mutex_unlock(&backstop.life);
}

void sluice_backstop_stop(void)
{
	pthread_mutex_lock(&backstop.life);
	stop();
	pthread_mutex_unlock(&backstop.life);
}
