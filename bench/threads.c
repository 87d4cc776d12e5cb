/*
 * The message rate of two threads against that of one, in one domain. Each thread has two endpoints
 * with their queues, and passes short messages from one to the other. Exits with 1 if two threads
 * reach less than 1.8 times the rate of one.
 */
#include <pthread.h>

#include "base/clock.h"
#include "endpoint.h"
#include "median.h"

#define THREADS 2
#define ROUNDS 9
#define ROUND_NS (200 * SLUICE_MS)
#define WINDOW 32
#define WANTED_GAIN 1.8

struct worker {
	_Alignas(128) pthread_t thread;
	struct endpoint from, to;
	fi_addr_t peer;
	double rates[THREADS][ROUNDS]; /* by how many threads ran */
};

static struct worker workers[THREADS];
static pthread_barrier_t barrier;

static void pass_window(struct worker *self)
{
	struct fi_cq_tagged_entry entries[WINDOW];
	uint64_t words[WINDOW];

	for (int i = 0; i < WINDOW; i++) {
		must(fi_trecv(self->to.ep, &words[i], sizeof(words[i]), NULL, FI_ADDR_UNSPEC, 0, 0,
			      NULL));
		send_word(self->from, self->peer);
	}
	for (ssize_t left = WINDOW; left;) {
		ssize_t count = fi_cq_read(self->to.cq, entries, WINDOW);

		if (count == -FI_EAGAIN) {
			fi_cq_read(self->from.cq, NULL, 0);
			continue;
		}
		must(count);
		left -= count;
	}
}

static double measure(struct worker *self)
{
	uint64_t began_ns = sluice_monotonic_ns(), now_ns, messages = 0;

	do {
		pass_window(self);
		messages += WINDOW;
		now_ns = sluice_monotonic_ns();
	} while (now_ns < began_ns + ROUND_NS);
	return 1e3 * (double)messages / (double)(now_ns - began_ns);
}

static void *work(void *argument)
{
	struct worker *self = argument;

	for (int round = 0; round < ROUNDS; round++) {
		for (int others = 0; others < THREADS; others++) {
			pthread_barrier_wait(&barrier);
			if (self - workers <= others)
				self->rates[others][round] = measure(self);
		}
	}
	return NULL;
}

int main(void)
{
	struct fid_domain *domain = domain_open();
	double totals[THREADS][ROUNDS] = { 0 }, one, all;

	alarm(60);
	pthread_barrier_init(&barrier, NULL, THREADS);
	for (struct worker *worker = workers; worker < workers + THREADS; worker++) {
		struct sluice_addr name;

		worker->from = endpoint_open_in(domain);
		worker->to = endpoint_open_in(domain);
		must(fi_getname(&worker->to.ep->fid, &name, &(size_t){ sizeof(name) }));
		must(fi_av_insert(worker->from.av, &name, 1, &worker->peer, 0, NULL) - 1);
		must(-pthread_create(&worker->thread, NULL, work, worker));
	}
	for (struct worker *worker = workers; worker < workers + THREADS; worker++) {
		pthread_join(worker->thread, NULL);
		for (int i = 0; i < THREADS * ROUNDS; i++)
			totals[i / ROUNDS][i % ROUNDS] += worker->rates[i / ROUNDS][i % ROUNDS];
	}
	one = median(totals[0], ROUNDS);
	all = median(totals[THREADS - 1], ROUNDS);
	printf("million messages a second: %.2f with one thread, %.2f with %d: %.2f times\n", one,
	       all, THREADS, all / one);
	return all < WANTED_GAIN * one;
}
