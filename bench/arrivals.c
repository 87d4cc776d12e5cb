/*
 * Small applications whose senders and receivers arrive in mixed order, for judging protocols.
 *
 *   arrivals halo|sweep|workers|tags|deadlock [STEPS [BYTES [WORK_US]]]
 *
 * Prints the run's time and the mean time that a rank spent inside MPI, both in ms. Every message
 * is written before it is sent and checked when it arrives. "deadlock" never ends, on purpose.
 */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BUFFERS 4
#define WORDS_A_LINE 8

static int rank, ranks, bytes = 262144;
static double work_s = 100e-6, inside_s;
static uint64_t *buffers[BUFFERS];

#define TIMED(call)                               \
	do {                                      \
		double began_ = MPI_Wtime();      \
		call;                             \
		inside_s += MPI_Wtime() - began_; \
	} while (0)

static void compute(double units)
{
	for (double until = MPI_Wtime() + units * work_s; MPI_Wtime() < until;)
		;
}

/* From 0 to 1, the same in every run. */
static double noise(int step, int who)
{
	uint64_t mixed = ((uint64_t)step * 8191 + (uint64_t)who + 1) * 0x9e3779b97f4a7c15;

	return (double)((mixed ^ mixed >> 29) * 0xbf58476d1ce4e5b9 >> 40) / (1 << 24);
}

static uint64_t stamp(int step, int sender, int word)
{
	return (uint64_t)step << 44 ^ (uint64_t)sender << 28 ^ (uint64_t)word;
}

static void *fill(int buffer, int step)
{
	for (int word = 0; word < bytes / 8; word += WORDS_A_LINE)
		buffers[buffer][word] = stamp(step, rank, word);
	return buffers[buffer];
}

static void check(int buffer, int step, int sender)
{
	for (int word = 0; word < bytes / 8; word += WORDS_A_LINE) {
		if (buffers[buffer][word] != stamp(step, sender, word)) {
			fprintf(stderr, "rank %d: step %d from rank %d is wrong at byte %d\n", rank,
				step, sender, 8 * word);
			MPI_Abort(MPI_COMM_WORLD, 1);
		}
	}
}

static void send(int buffer, int step, int to, int tag)
{
	void *data = fill(buffer, step);

	TIMED(MPI_Send(data, bytes, MPI_BYTE, to, tag, MPI_COMM_WORLD));
}

static void start_send(int buffer, int step, int to, int tag, MPI_Request *request)
{
	void *data = fill(buffer, step);

	TIMED(MPI_Isend(data, bytes, MPI_BYTE, to, tag, MPI_COMM_WORLD, request));
}

static void start_receive(int buffer, int from, int tag, MPI_Request *request)
{
	TIMED(MPI_Irecv(buffers[buffer], bytes, MPI_BYTE, from, tag, MPI_COMM_WORLD, request));
}

static void receive(int buffer, int step, int from, int tag)
{
	TIMED(MPI_Recv(buffers[buffer], bytes, MPI_BYTE, from, tag, MPI_COMM_WORLD,
		       MPI_STATUS_IGNORE));
	check(buffer, step, from);
}

/* A ring of subdomains, every second one larger. The interior overlaps with the exchange. */
static void halo(int steps)
{
	int left = (rank + ranks - 1) % ranks, right = (rank + 1) % ranks;
	MPI_Request requests[4];

	for (int step = 0; step < steps; step++) {
		start_receive(0, left, 1, &requests[0]);
		start_receive(1, right, 2, &requests[1]);
		compute(0.5 + 0.2 * noise(step, rank));
		start_send(2, step, right, 1, &requests[2]);
		start_send(3, step, left, 2, &requests[3]);
		compute(1 + rank % 2);
		TIMED(MPI_Waitall(4, requests, MPI_STATUSES_IGNORE));
		check(0, step, left);
		check(1, step, right);
	}
}

/* Blocks of uneven cost flow down a line of ranks with blocking calls, then back up it. */
static void sweep(int steps)
{
	for (int step = 0; step < steps; step++) {
		int direction = step / 50 % 2 ? -1 : 1;
		int from = rank - direction, to = rank + direction;

		if (from >= 0 && from < ranks)
			receive(0, step, from, 2 + direction);
		compute(2 * noise(step, rank));
		if (to >= 0 && to < ranks)
			send(1, step, to, 2 + direction);
	}
}

/* The master prepares each task while the workers are busy with the one before. */
static void workers(int steps)
{
	MPI_Request request;
	MPI_Status status;

	for (int step = 0; step <= steps && !rank; step++) {
		for (int worker = 1; worker < ranks && step < steps; worker++) {
			compute(1.0 / (ranks - 1));
			send(0, step, worker, 1);
		}
		for (int worker = 1; worker < ranks && step; worker++) {
			TIMED(MPI_Recv(buffers[1], bytes, MPI_BYTE, MPI_ANY_SOURCE,
				       2 + (step - 1) % 2, MPI_COMM_WORLD, &status));
			check(1, step - 1, status.MPI_SOURCE);
		}
	}
	if (!rank)
		return;
	request = MPI_REQUEST_NULL;
	for (int step = 0; step < steps; step++) {
		receive(0, step, 0, 1);
		compute(0.5 + noise(step, rank));
		TIMED(MPI_Wait(&request, MPI_STATUS_IGNORE));
		start_send(1, step, 0, 2 + step % 2, &request);
	}
	TIMED(MPI_Wait(&request, MPI_STATUS_IGNORE));
}

/* Within each pair of ranks, tag 1 is sent long before its receive, and tag 2 long after. */
static void tags(int steps)
{
	int partner = rank ^ 1;
	MPI_Request request;

	for (int step = 0; step < steps && partner < ranks; step++) {
		if (rank % 2 == 0) {
			send(0, step, partner, 1);
			compute(2);
			send(1, step, partner, 2);
			compute(1);
			TIMED(MPI_Recv(NULL, 0, MPI_BYTE, partner, 3, MPI_COMM_WORLD,
				       MPI_STATUS_IGNORE));
		} else {
			compute(1);
			receive(0, step, partner, 1);
			start_receive(1, partner, 2, &request);
			compute(2);
			TIMED(MPI_Wait(&request, MPI_STATUS_IGNORE));
			check(1, step, partner);
			TIMED(MPI_Send(NULL, 0, MPI_BYTE, partner, 3, MPI_COMM_WORLD));
		}
	}
}

/* After some honest work, every rank receives from the next before it sends. */
static void deadlock(int steps)
{
	halo(steps);
	receive(0, 0, (rank + 1) % ranks, 7);
	send(1, 0, (rank + ranks - 1) % ranks, 7);
}

static const struct {
	const char *name;
	void (*run)(int steps);
} patterns[] = {
	{ "halo", halo }, { "sweep", sweep },	    { "workers", workers },
	{ "tags", tags }, { "deadlock", deadlock },
};

static int number(int argc, char **argv, int index, int otherwise)
{
	char *end;
	long value = index < argc ? strtol(argv[index], &end, 10) : otherwise;

	return (index < argc && *end) || value > INT32_MAX ? -1 : (int)value;
}

int main(int argc, char **argv)
{
	int steps = number(argc, argv, 2, 2000), work_us = number(argc, argv, 4, 100);
	void (*run)(int steps) = NULL;
	double began, total_s;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	for (size_t i = 0; argc > 1 && i < sizeof(patterns) / sizeof(*patterns); i++)
		run = strcmp(argv[1], patterns[i].name) ? run : patterns[i].run;
	bytes = number(argc, argv, 3, bytes);
	work_s = work_us * 1e-6;
	if (!run || ranks < 2 || steps < 1 || bytes < 8 || work_us < 0) {
		if (!rank)
			fputs("usage, on 2 or more ranks: arrivals "
			      "halo|sweep|workers|tags|deadlock [STEPS [BYTES [WORK_US]]]\n",
			      stderr);
		MPI_Finalize();
		return 2;
	}
	for (int i = 0; i < BUFFERS; i++) {
		buffers[i] = malloc((size_t)bytes);
		if (!buffers[i])
			MPI_Abort(MPI_COMM_WORLD, 1);
		fill(i, -1);
	}
	MPI_Barrier(MPI_COMM_WORLD);
	began = MPI_Wtime();
	run(steps);
	/* A rank that is through sooner has gained nothing until all are. */
	TIMED(MPI_Barrier(MPI_COMM_WORLD));
	began = MPI_Wtime() - began;
	MPI_Reduce(&inside_s, &total_s, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
	if (!rank)
		printf("%s: total %.3f inside %.3f\n", argv[1], began * 1e3, total_s / ranks * 1e3);
	MPI_Finalize();
	return 0;
}
