/*
 * A table of latency and bandwidth between two ranks, by message size.
 *
 *   mpirun -np 2 ./pingpong [LARGEST [TRIPS]]
 *
 * Latency is half of a round trip. Bandwidth is of 16 messages in flight, one way. Each is the best
 * of five batches, which together make TRIPS round trips (default: fewer for larger messages).
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define WINDOW 16
#define BATCHES 5

static int rank;
static char *buf;

static void round_trip(int size)
{
	if (rank)
		MPI_Recv(buf, size, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
	MPI_Send(buf, size, MPI_BYTE, !rank, 0, WORLD);
	if (!rank)
		MPI_Recv(buf, size, MPI_BYTE, 1, 0, WORLD, MPI_STATUS_IGNORE);
}

static void window(int size)
{
	MPI_Request requests[WINDOW];

	for (size_t i = 0; i < WINDOW; i++) {
		if (rank)
			MPI_Irecv(buf + i * size, size, MPI_BYTE, 0, 0, WORLD, &requests[i]);
		else
			MPI_Isend(buf + i * size, size, MPI_BYTE, 1, 0, WORLD, &requests[i]);
	}
	MPI_Waitall(WINDOW, requests, MPI_STATUSES_IGNORE);
	MPI_Barrier(WORLD);
}

static double best_us(void (*step)(int size), int size, int steps)
{
	double best = 1e12;

	for (int batch = 0; batch < BATCHES; batch++) {
		double start = MPI_Wtime(), us;

		for (int i = 0; i < steps; i++)
			step(size);
		us = (MPI_Wtime() - start) / steps * 1e6;
		best = us < best ? us : best;
	}
	return best;
}

int main(int argc, char **argv)
{
	int largest = argc > 1 ? atoi(argv[1]) : 4 << 20, trips = argc > 2 ? atoi(argv[2]) : 0,
	    ranks;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &ranks);
	if (ranks != 2 || largest < 8 || largest > 1 << 27 || trips < 0 ||
	    !(buf = malloc((size_t)largest * WINDOW))) {
		fputs("usage: pingpong [LARGEST [TRIPS]], on two ranks, from 8 bytes to 128 MiB\n",
		      stderr);
		return MPI_Abort(WORLD, 2);
	}
	memset(buf, 1, (size_t)largest * WINDOW);
	if (!rank)
		printf("%10s %14s %18s\n", "bytes", "latency (us)", "bandwidth (MB/s)");
	for (int size = 8; size <= largest; size *= size < 1 << 18 ? 8 : 4) {
		int steps = trips ? (trips + BATCHES - 1) / BATCHES : 4 + (4 << 20) / (size + 8192);
		double latency = best_us(round_trip, size, steps) / 2;
		double bandwidth =
			(double)size * WINDOW / best_us(window, size, 1 + steps / WINDOW);

		if (!rank)
			printf("%10d %14.2f %18.1f\n", size, latency, bandwidth);
	}
	free(buf);
	return MPI_Finalize();
}
