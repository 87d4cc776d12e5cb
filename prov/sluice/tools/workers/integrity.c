/* Traffic whose every byte is checked. */
#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "workers/endpoint.h"
#include "workers/traffic.h"

#define RING_MAX (SLUICE_MIB + 5)
#define REMAP_LEN (512 * SLUICE_KIB)
/* More than the provider needs before it keeps a buffer registered. */
#define STEADY_USES 6
#define PEERS_AT_ONCE 64

enum {
	TAG_DATA,
	TAG_SIGNAL
};

struct ring {
	struct sluice_endpoint endpoint;
	uint32_t previous, next, serial;
	char *out, *in;
};

/* Differs by sender, receiver, message and place, so that stale or misplaced bytes show. */
static uint64_t pattern_seed(uint32_t from, uint32_t to, uint32_t serial)
{
	return ((uint64_t)from << 44 ^ (uint64_t)to << 24 ^ serial) * 0x9e3779b97f4a7c15 + 1;
}

static uint64_t pattern_word(uint64_t seed, size_t offset)
{
	return (seed + offset) * 0xd1342543de82ef95;
}

static void pattern_fill(char *buffer, size_t len, uint64_t seed)
{
	size_t at = 0;

	for (; at + 8 <= len; at += 8)
		memcpy(buffer + at, &(uint64_t){ pattern_word(seed, at) }, 8);
	memcpy(buffer + at, &(uint64_t){ pattern_word(seed, at) }, len - at);
}

static void pattern_check(struct sluice_job *job, const char *buffer, size_t len, uint64_t seed)
{
	size_t at = 0;

	while (at + 8 <= len && !memcmp(buffer + at, &(uint64_t){ pattern_word(seed, at) }, 8))
		at += 8;
	if (at + 8 <= len ||
	    memcmp(buffer + at, &(uint64_t){ pattern_word(seed, at) }, len - at) != 0)
		sluice_job_fail(job, "WRONG DATA at byte %zu of a message of %zu", at, len);
}

static char *map(struct sluice_job *job, void *at, size_t len)
{
	char *buffer = mmap(at, len, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | (at ? MAP_FIXED : 0), -1, 0);

	if (buffer == MAP_FAILED)
		sluice_job_fail(job, "cannot map %zu bytes: %s", len, strerror(errno));
	return buffer;
}

static void ring_open(struct ring *ring, struct sluice_job *job)
{
	*ring = (struct ring){
		.previous = (job->rank + job->size - 1) % job->size,
		.next = (job->rank + 1) % job->size,
		.out = map(job, NULL, RING_MAX),
		.in = map(job, NULL, RING_MAX),
	};
	sluice_endpoint_open(&ring->endpoint, job, ring->previous, sluice_min(3, job->size));
}

static void ring_signal(struct ring *ring, uint32_t to, uint32_t from)
{
	struct sluice_transfer transfers[2];

	sluice_endpoint_receive(&ring->endpoint, &transfers[0], from, TAG_SIGNAL, NULL, 0);
	sluice_endpoint_send(&ring->endpoint, &transfers[1], to, TAG_SIGNAL, NULL, 0);
	sluice_endpoint_wait(&ring->endpoint, transfers, 2);
}

static void ring_pass(struct ring *ring, size_t len, bool receiver_first)
{
	struct sluice_endpoint *endpoint = &ring->endpoint;
	struct sluice_job *job = endpoint->job;
	struct sluice_transfer transfers[2];

	ring->serial++;
	pattern_fill(ring->out, len, pattern_seed(job->rank, ring->next, ring->serial));
	if (receiver_first) {
		sluice_endpoint_receive(endpoint, &transfers[0], ring->previous, TAG_DATA, ring->in,
					len);
		ring_signal(ring, ring->previous, ring->next);
	}
	sluice_endpoint_send(endpoint, &transfers[1], ring->next, TAG_DATA, ring->out, len);
	if (!receiver_first) {
		ring_signal(ring, ring->next, ring->previous);
		sluice_endpoint_receive(endpoint, &transfers[0], ring->previous, TAG_DATA, ring->in,
					len);
	}
	sluice_endpoint_wait(endpoint, transfers, 2);
	pattern_check(job, ring->in, len, pattern_seed(ring->previous, job->rank, ring->serial));
}

static void ring_pass_steadily(struct ring *ring, size_t len)
{
	for (int use = 0; use < STEADY_USES; use++)
		ring_pass(ring, len, use % 2);
}

void sluice_traffic_ring(struct sluice_job *job)
{
	static const size_t lens[] = { 0, 1, 63, 1000, 4096, 4097, 20000, 65537, RING_MAX };
	struct ring ring;

	ring_open(&ring, job);
	for (size_t i = 0; i < ARRAY_SIZE(lens); i++)
		ring_pass_steadily(&ring, lens[i]);
	sluice_endpoint_close(&ring.endpoint);
}

enum replacement {
	MAP_OVER,
	DISCARD,
	MOVE_OVER,
	REPLACEMENTS
};

/* Gives the middle of the buffer new pages. No way leaves a hole that another thread could take. */
static void replace_pages(struct sluice_job *job, char *buffer, enum replacement way)
{
	size_t len = REMAP_LEN / 2;
	char *middle = buffer + REMAP_LEN / 4;

	if (way == MAP_OVER)
		map(job, middle, len);
	else if (way == DISCARD ? madvise(middle, len, MADV_DONTNEED) :
				  mremap(map(job, NULL, len), len, len,
					 MREMAP_MAYMOVE | MREMAP_FIXED, middle) != middle)
		sluice_job_fail(job, "cannot replace a buffer's pages: %s", strerror(errno));
}

void sluice_traffic_remap(struct sluice_job *job)
{
	struct ring ring;

	ring_open(&ring, job);
	ring_pass_steadily(&ring, REMAP_LEN);
	for (enum replacement way = 0; way < REPLACEMENTS; way++) {
		replace_pages(job, ring.out, way);
		replace_pages(job, ring.in, way);
		ring_pass_steadily(&ring, REMAP_LEN);
	}
	sluice_endpoint_close(&ring.endpoint);
}

/* Sends to the ranks `first` to `first + count - 1` places ahead, and hears from those behind. */
static void shift(struct sluice_endpoint *endpoint, char *buffers, size_t len, uint32_t serial,
		  uint32_t first, uint32_t count)
{
	struct sluice_transfer transfers[2 * PEERS_AT_ONCE];
	struct sluice_job *job = endpoint->job;

	for (uint32_t i = 0; i < count; i++)
		sluice_endpoint_receive(endpoint, &transfers[i],
					(job->rank + job->size - first - i) % job->size, TAG_DATA,
					buffers + i * len, len);
	for (uint32_t i = 0; i < count; i++) {
		uint32_t to = (job->rank + first + i) % job->size;
		char *out = buffers + (count + i) * len;

		pattern_fill(out, len, pattern_seed(job->rank, to, serial));
		sluice_endpoint_send(endpoint, &transfers[count + i], to, TAG_DATA, out, len);
	}
	sluice_endpoint_wait(endpoint, transfers, 2 * (size_t)count);
	for (uint32_t i = 0; i < count; i++)
		pattern_check(job, buffers + i * len, len,
			      pattern_seed((job->rank + job->size - first - i) % job->size,
					   job->rank, serial));
	job->values[SLUICE_ALL_TO_ALL_BYTES] += count * len;
}

void sluice_traffic_all_to_all(struct sluice_job *job)
{
	/* A rank sends about 32 MiB at most in the last pass, however large the job. */
	const size_t lens[] = { 8, 2000, sluice_clamp(32 * SLUICE_MIB / job->size, 5000, 200000) };
	uint32_t repeats = sluice_clamp(32 / job->size, 1, 4), serial = 0;
	char *buffers = map(job, NULL, lens[2] * 2 * PEERS_AT_ONCE);
	struct sluice_endpoint endpoint;
	uint64_t start_ns;

	sluice_endpoint_open(&endpoint, job, 0, job->size);
	start_ns = sluice_monotonic_ns();
	for (size_t i = 0; i < ARRAY_SIZE(lens) * repeats; i++, serial++) {
		for (uint32_t first = 1; first < job->size; first += PEERS_AT_ONCE)
			shift(&endpoint, buffers, lens[i / repeats], serial, first,
			      sluice_min(PEERS_AT_ONCE, job->size - first));
	}
	job->values[SLUICE_ALL_TO_ALL_NS] = sluice_monotonic_ns() - start_ns;
	sluice_endpoint_close(&endpoint);
}
