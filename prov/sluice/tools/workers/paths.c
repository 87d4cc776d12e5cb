/* Traffic that is timed: the latency and bandwidth from each rank to each other. */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "workers/endpoint.h"
#include "workers/traffic.h"

#define BULK_LEN SLUICE_MIB
#define BULK_WINDOW 2
#define WARM_UPS 3
#define SAMPLES_MIN 5
#define SAMPLES_MAX 2000

enum {
	TAG_REQUEST,
	TAG_REPLY,
	TAG_BULK
};
enum request {
	STOP,
	PING,
	BULK
};

struct pair {
	struct sluice_endpoint endpoint;
	uint32_t peer;
	char *out, *in;
};

uint32_t sluice_tournament_rounds(uint32_t size)
{
	return size % 2 ? size : size - 1;
}

/* Ranks whose sum is the round's number meet; with an even size, the odd one out meets the last. */
uint32_t sluice_tournament_partner(uint32_t size, uint32_t round, uint32_t rank)
{
	uint32_t circle = sluice_tournament_rounds(size), partner;

	if (rank == circle)
		return (round % 2 ? round + circle : round) / 2;
	partner = (round + circle - rank) % circle;
	return partner == rank && circle < size ? circle : partner;
}

static void send_word(struct pair *pair, uint32_t tag, uint64_t word)
{
	struct sluice_transfer transfer;

	sluice_endpoint_send(&pair->endpoint, &transfer, pair->peer, tag, &word, sizeof(word));
	sluice_endpoint_wait(&pair->endpoint, &transfer, 1);
}

static uint64_t receive_word(struct pair *pair, uint32_t tag)
{
	struct sluice_transfer transfer;
	uint64_t word = 0;

	sluice_endpoint_receive(&pair->endpoint, &transfer, pair->peer, tag, &word, sizeof(word));
	sluice_endpoint_wait(&pair->endpoint, &transfer, 1);
	return word;
}

static void move_bulk(struct pair *pair, bool outward)
{
	struct sluice_transfer transfers[BULK_WINDOW];

	for (size_t i = 0; i < BULK_WINDOW; i++) {
		if (outward)
			sluice_endpoint_send(&pair->endpoint, &transfers[i], pair->peer, TAG_BULK,
					     pair->out + i * BULK_LEN, BULK_LEN);
		else
			sluice_endpoint_receive(&pair->endpoint, &transfers[i], pair->peer,
						TAG_BULK, pair->in + i * BULK_LEN, BULK_LEN);
	}
	sluice_endpoint_wait(&pair->endpoint, transfers, BULK_WINDOW);
}

static void serve(struct pair *pair)
{
	for (uint64_t request; (request = receive_word(pair, TAG_REQUEST)) != STOP;) {
		if (request == BULK)
			move_bulk(pair, false);
		send_word(pair, TAG_REPLY, request);
	}
}

static uint64_t time_request(struct pair *pair, enum request request)
{
	uint64_t start_ns = sluice_monotonic_ns();

	send_word(pair, TAG_REQUEST, request);
	if (request == BULK)
		move_bulk(pair, true);
	receive_word(pair, TAG_REPLY);
	return sluice_monotonic_ns() - start_ns;
}

static int compare_times(const void *a, const void *b)
{
	return (*(const uint64_t *)a > *(const uint64_t *)b) -
	       (*(const uint64_t *)a < *(const uint64_t *)b);
}

static double median_ns(struct pair *pair, enum request request)
{
	uint64_t trial_ns = pair->endpoint.job->order->args[SLUICE_PATHS_TRIAL_MS] * SLUICE_MS;
	uint64_t samples[SAMPLES_MAX], spent_ns = 0;
	size_t count = 0;

	for (int i = 0; i < WARM_UPS; i++)
		time_request(pair, request);
	while (count < SAMPLES_MIN || (count < SAMPLES_MAX && spent_ns < trial_ns)) {
		samples[count] = time_request(pair, request);
		spent_ns += samples[count++];
	}
	qsort(samples, count, sizeof(*samples), compare_times);
	count /= 2;
	return (double)samples[count];
}

static void measure(struct pair *pair)
{
	struct sluice_job *job = pair->endpoint.job;
	struct sluice_path_speed speed = { .from = job->rank, .to = pair->peer };

	speed.latency_us = median_ns(pair, PING) / 2e3;
	speed.megabytes_per_s = 1e3 * BULK_WINDOW * BULK_LEN / median_ns(pair, BULK);
	send_word(pair, TAG_REQUEST, STOP);
	sluice_job_append(job, &speed, sizeof(speed));
}

void sluice_traffic_paths(struct sluice_job *job)
{
	SLUICE_AUTO_FREE char *buffers = sluice_allocate(2, BULK_WINDOW * BULK_LEN);
	struct pair pair = { .out = buffers, .in = buffers + BULK_WINDOW * BULK_LEN };

	/* Otherwise it would be one shared page of zeroes. */
	memset(pair.out, 0xa5, BULK_WINDOW * BULK_LEN);
	sluice_endpoint_open(&pair.endpoint, job, 0, job->size);
	for (uint32_t round = 0; round < job->order->args[SLUICE_PATHS_ROUNDS]; round++) {
		pair.peer = sluice_tournament_partner(job->size, round, job->rank);
		if (pair.peer > job->rank)
			measure(&pair);
		if (pair.peer != job->rank)
			serve(&pair);
		if (pair.peer < job->rank)
			measure(&pair);
		sluice_job_barrier(job);
	}
	sluice_endpoint_close(&pair.endpoint);
}
