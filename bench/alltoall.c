/*
 * All-to-alls on a full node: the first one, in which every pair of ranks meets, and later ones.
 *
 *   alltoall ROUNDS BYTES...
 *
 * Each size is exchanged once, and then ROUNDS more times. A line gives the size, the seconds of
 * its first exchange, and the median of the others. An exchange lasts from the first rank's start
 * to the last rank's end, by the host's clock, so all ranks must be on one host.
 *
 * Each rank posts a receive from every other, then a send to every other. MPI_Alltoall would relay
 * short messages through a few ranks, so that most pairs would not meet; COLLECTIVE=1 uses it.
 */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>

#include "median.h"

#define WORLD MPI_COMM_WORLD
#define MOST_ROUNDS 100
#define STARTUP_SLACK_NS 50000000
/* One word is checked in every so many bytes, since checking all would take longer than sending. */
#define CHECK_STRIDE 2048

static int rank, ranks;
static char *in, *out;
static MPI_Request *requests;

static double now_s(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static uint64_t stamp(int round, int from, int to, size_t offset)
{
	return (((uint64_t)round * ranks + from) * ranks + to) << 32 | offset;
}

static void fill(int round, size_t bytes)
{
	for (int peer = 0; peer < ranks; peer++) {
		for (size_t at = 0; at + sizeof(uint64_t) <= bytes; at += CHECK_STRIDE) {
			uint64_t word = stamp(round, rank, peer, at);

			memcpy(out + peer * bytes + at, &word, sizeof(word));
		}
	}
}

static void check(int round, size_t bytes)
{
	for (int peer = 0; peer < ranks; peer++) {
		for (size_t at = 0; at + sizeof(uint64_t) <= bytes; at += CHECK_STRIDE) {
			uint64_t word = stamp(round, peer, rank, at);

			if (memcmp(in + peer * bytes + at, &word, sizeof(word)) != 0) {
				fprintf(stderr, "rank %d: wrong data from rank %d\n", rank, peer);
				MPI_Abort(WORLD, 1);
			}
		}
	}
}

static void exchange(int bytes)
{
	if (getenv("COLLECTIVE")) {
		MPI_Alltoall(out, bytes, MPI_BYTE, in, bytes, MPI_BYTE, WORLD);
		return;
	}
	for (int i = 0; i < ranks; i++) {
		int from = (rank + ranks - i) % ranks;

		MPI_Irecv(in + (size_t)from * bytes, bytes, MPI_BYTE, from, 0, WORLD, &requests[i]);
	}
	for (int i = 0; i < ranks; i++) {
		int to = (rank + i) % ranks;

		MPI_Isend(out + (size_t)to * bytes, bytes, MPI_BYTE, to, 0, WORLD,
			  &requests[ranks + i]);
	}
	MPI_Waitall(2 * ranks, requests, MPI_STATUSES_IGNORE);
}

static double timed_exchange(int bytes)
{
	static int round;
	double times[2];

	fill(++round, bytes);
	MPI_Barrier(WORLD);
	times[0] = -now_s();
	exchange(bytes);
	times[1] = now_s();
	MPI_Allreduce(MPI_IN_PLACE, times, 2, MPI_DOUBLE, MPI_MAX, WORLD);
	check(round, bytes);
	return times[1] + times[0];
}

static void measure(int bytes, int rounds)
{
	size_t total = (size_t)ranks * bytes;
	double seconds[1 + MOST_ROUNDS];

	in = malloc(total);
	out = malloc(total);
	if (!in || !out) {
		fprintf(stderr, "rank %d: out of memory\n", rank);
		MPI_Abort(WORLD, 2);
		exit(2);
	}
	memset(in, 1, total);
	memset(out, 2, total);
	for (int round = 0; round <= rounds; round++)
		seconds[round] = timed_exchange(bytes);
	if (!rank)
		printf("%d %.3f %.3f\n", bytes, seconds[0], median(seconds + 1, rounds));
	fflush(stdout);
	free(in);
	free(out);
}

int main(int argc, char **argv)
{
	int rounds = argc > 2 ? atoi(argv[1]) : 0;

	if (rounds < 1 || rounds > MOST_ROUNDS) {
		fputs("usage: alltoall ROUNDS BYTES...\n", stderr);
		return 2;
	}
	/* Ranks that wait in MPI_Init wake every 100 us, which starves those that are starting. */
	prctl(PR_SET_TIMERSLACK, STARTUP_SLACK_NS);
	MPI_Init(&argc, &argv);
	prctl(PR_SET_TIMERSLACK, 0);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &ranks);
	requests = calloc(ranks, 2 * sizeof(MPI_Request));
	for (int i = 2; i < argc; i++)
		measure(atoi(argv[i]), rounds);
	free(requests);
	prctl(PR_SET_TIMERSLACK, STARTUP_SLACK_NS);
	return MPI_Finalize();
}
