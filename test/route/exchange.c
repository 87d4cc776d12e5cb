/*
 * An all-to-all of large messages, with every word checked.
 *
 *   exchange reuse|churn KIB ROUNDS    churn maps new buffers for each round
 */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MAX_RANKS 64

static int rank, ranks;
static size_t words;

static void give_up(const char *why)
{
	fprintf(stderr, "rank %d: %s\n", rank, why);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

static uint64_t word(int round, int from, int to, size_t index)
{
	return (uint64_t)round << 48 | (uint64_t)from << 40 | (uint64_t)to << 32 | index;
}

static void exchange(uint64_t *out, uint64_t *in, int round)
{
	MPI_Request requests[2 * MAX_RANKS];
	int count = 0;

	for (int step = 1; step < ranks; step++) {
		int to = (rank + step) % ranks, from = (rank + ranks - step) % ranks;

		for (size_t i = 0; i < words; i++)
			out[to * words + i] = word(round, rank, to, i);
		MPI_Irecv(in + from * words, (int)words, MPI_UINT64_T, from, 0, MPI_COMM_WORLD,
			  &requests[count++]);
		MPI_Isend(out + to * words, (int)words, MPI_UINT64_T, to, 0, MPI_COMM_WORLD,
			  &requests[count++]);
	}
	MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
	for (int from = 0; from < ranks; from++) {
		for (size_t i = 0; from != rank && i < words; i++) {
			if (in[from * words + i] != word(round, from, rank, i))
				give_up("wrong data");
		}
	}
}

int main(int argc, char **argv)
{
	uint64_t *buffers = NULL;
	size_t len;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	if (argc != 4 || ranks > MAX_RANKS)
		give_up("usage: exchange reuse|churn KIB ROUNDS");
	words = strtoul(argv[2], NULL, 10) * 1024 / sizeof(*buffers);
	len = 2 * words * ranks * sizeof(*buffers);
	for (int round = 1; round <= atoi(argv[3]); round++) {
		if (!buffers)
			buffers = mmap(NULL, len, PROT_READ | PROT_WRITE,
				       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		if (buffers == MAP_FAILED)
			give_up("no memory");
		exchange(buffers, buffers + words * ranks, round);
		if (!strcmp(argv[1], "churn")) {
			munmap(buffers, len);
			buffers = NULL;
		}
		/* Lets the pairs connect, so that the later rounds use them. */
		if (round == 1)
			sleep(1);
	}
	MPI_Finalize();
	return 0;
}
