/*
 * What a large job costs one endpoint: memory, the time to insert its addresses, and latency.
 *
 *   FI_PROVIDER_PATH=FOLDER FI_SLUICE_LINKS=udp job-size [PEERS]
 *
 * One endpoint inserts 100,000 addresses, and trades a message with each of PEERS (default 1,000)
 * real endpoints in another process. Its 8-byte latency is then measured in turns with that of an
 * endpoint that knows one peer. Memory is the growth of the heap or of resident anonymous memory,
 * whichever is more. Prints "CASE VALUE UNIT".
 */
#include <malloc.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "endpoint.h"
#include "median.h"

#define ADDRESSES 100000
#define WARM_PEERS 64
#define BATCHES 101
#define TRIPS 200

struct usage {
	double heap, resident;
};

static void trips(struct endpoint end, fi_addr_t peer, int count, bool first)
{
	struct fi_cq_tagged_entry entry;
	uint64_t word;
	ssize_t result;

	while (count--) {
		must(fi_trecv(end.ep, &word, sizeof(word), NULL, peer, 0, 0, NULL));
		if (first)
			send_word(end, peer);
		for (int polls = 0; (result = fi_cq_read(end.cq, &entry, 1)) == -FI_EAGAIN;
		     polls++) {
			if (polls > 1000)
				sched_yield();
		}
		must(result);
		if (!first)
			send_word(end, peer);
	}
}

static void be_many_peers(int sock, int count)
{
	struct endpoint *ends = calloc(count, sizeof(*ends));

	must(ends ? 0 : -1);
	for (int i = 0; i < count; i++) {
		ends[i] = endpoint_open();
		meet(ends[i], sock);
	}
	for (int i = 0; i < count; i++)
		trips(ends[i], 0, 2, false);
	free(ends);
}

static void be_partner(int sock, int count)
{
	struct endpoint ends[2] = { endpoint_open(), endpoint_open() };
	fi_addr_t peers[2];

	for (int i = 0; i < 2; i++)
		peers[i] = meet(ends[i], sock);
	for (int i = 0; i < 2 * count; i++)
		trips(ends[i % 2], peers[i % 2], TRIPS, false);
}

static pid_t start(void (*body)(int sock, int count), int count, int *sock)
{
	int ends[2];
	pid_t pid;

	must(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends));
	pid = fork();
	must(pid);
	if (!pid) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		body(ends[1], count);
		for (;;)
			pause();
	}
	close(ends[1]);
	*sock = ends[0];
	return pid;
}

static struct usage usage_now(void)
{
#if __GLIBC_PREREQ(2, 33)
	struct mallinfo2 heap = mallinfo2();
#else
	struct mallinfo heap = mallinfo();
#endif
	FILE *file = fopen("/proc/self/smaps_rollup", "r");
	char line[128];
	double kib = 0;

	while (file && fgets(line, sizeof(line), file))
		sscanf(line, "Anonymous: %lf", &kib);
	if (file)
		fclose(file);
	return (struct usage){ (double)heap.uordblks + (double)heap.hblkhd, kib * 1024 };
}

static double growth(struct usage before)
{
	struct usage after = usage_now();
	double heap = after.heap - before.heap, resident = after.resident - before.resident;

	return heap > resident ? heap : resident;
}

/* They are copies of its own name with other incarnations, and nothing is sent to them. */
static void insert_strangers(struct endpoint end)
{
	static struct sluice_addr names[ADDRESSES];
	struct usage before;
	uint64_t start_ns;

	for (int i = 0; i < ADDRESSES; i++) {
		must(fi_getname(&end.ep->fid, &names[i], &(size_t){ sizeof(*names) }));
		names[i].incarnation ^= (i + 1) * 0x9e3779b97f4a7c15;
	}
	before = usage_now();
	start_ns = sluice_monotonic_ns();
	for (int i = 0; i < ADDRESSES; i++)
		must(fi_av_insert(end.av, &names[i], 1, NULL, 0, NULL) - 1);
	printf("insert %.1f ms\n", (double)(sluice_monotonic_ns() - start_ns) / SLUICE_MS);
	printf("address %.1f bytes\n", growth(before) / ADDRESSES);
}

static void compare_latency(struct endpoint small, struct endpoint large, int sock)
{
	struct endpoint ends[2] = { small, large };
	double us[2][BATCHES];
	fi_addr_t peers[2];

	for (int i = 0; i < 2; i++)
		peers[i] = meet(ends[i], sock);
	for (int i = 0; i < 2 * BATCHES; i++) {
		uint64_t start_ns = sluice_monotonic_ns();

		trips(ends[i % 2], peers[i % 2], TRIPS, true);
		us[i % 2][i / 2] = (double)(sluice_monotonic_ns() - start_ns) / 1e3 / 2 / TRIPS;
	}
	printf("latency-small-job %.3f us\nlatency-large-job %.3f us\n", median(us[0], BATCHES),
	       median(us[1], BATCHES));
}

int main(int argc, char **argv)
{
	int peers = argc > 1 ? atoi(argv[1]) : 1000, to_many, to_partner;
	struct endpoint large;
	struct usage before;
	struct rlimit files;
	pid_t many;

	if (peers < 1) {
		fputs("usage: job-size [PEERS]\n", stderr);
		return 2;
	}
	getrlimit(RLIMIT_NOFILE, &files);
	files.rlim_cur = files.rlim_max;
	setrlimit(RLIMIT_NOFILE, &files);
	prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
	many = start(be_many_peers, WARM_PEERS + peers, &to_many);
	start(be_partner, BATCHES, &to_partner);

	large = endpoint_open();
	insert_strangers(large);
	/* A peer costs what it adds to its inserted address. */
	for (int i = 0; i < WARM_PEERS + peers; i++)
		meet(large, to_many);
	for (int i = 0; i < WARM_PEERS; i++)
		trips(large, ADDRESSES + i, 2, true);
	before = usage_now();
	for (int i = 0; i < peers; i++)
		trips(large, ADDRESSES + WARM_PEERS + i, 2, true);
	printf("peer %.1f bytes\n", growth(before) / peers);

	/* Once the last acknowledgements are through, keep those peers off the CPUs. */
	usleep(200000);
	kill(many, SIGSTOP);
	compare_latency(endpoint_open(), large, to_partner);
	return 0;
}
