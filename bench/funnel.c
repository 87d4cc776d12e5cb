/*
 * Every other rank streams to rank 0, for as long as it takes to move a fixed amount in all.
 *
 *   mpirun -np 8 ./funnel [MESSAGES [BYTES]]
 *
 * Rank 0 keeps two receives posted for each sender, and times the first MESSAGES (default 200) of
 * BYTES (262144) to arrive. Prints their rate, and the least share that a sender had of its due.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define WORLD MPI_COMM_WORLD
#define DEPTH 2
#define MAX_SENDERS 63

enum {
	DATA,
	LAST,
	STOP
};

static void send_until_stopped(char *buf, int size)
{
	MPI_Request requests[DEPTH], stop;
	int stopped = 0;

	MPI_Irecv(NULL, 0, MPI_BYTE, 0, STOP, WORLD, &stop);
	for (int i = 0; i < DEPTH; i++)
		requests[i] = MPI_REQUEST_NULL;
	for (int i = 0; !stopped; i = (i + 1) % DEPTH) {
		MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
		MPI_Issend(buf, size, MPI_BYTE, 0, DATA, WORLD, &requests[i]);
		MPI_Test(&stop, &stopped, MPI_STATUS_IGNORE);
	}
	MPI_Waitall(DEPTH, requests, MPI_STATUSES_IGNORE);
	for (int i = 0; i < DEPTH; i++)
		MPI_Send(NULL, 0, MPI_BYTE, 0, LAST, WORLD);
}

static void receive_and_report(char *buf, int size, int senders, int messages)
{
	static MPI_Request requests[MAX_SENDERS * DEPTH];
	int counts[MAX_SENDERS] = { 0 }, received = 0, least = messages, slot;
	double start = MPI_Wtime();
	MPI_Status status;

	for (slot = 0; slot < senders * DEPTH; slot++)
		MPI_Recv_init(buf + (size_t)slot * size, size, MPI_BYTE, 1 + slot / DEPTH,
			      MPI_ANY_TAG, WORLD, &requests[slot]);
	MPI_Startall(senders * DEPTH, requests);
	while (!MPI_Waitany(senders * DEPTH, requests, &slot, &status) && slot != MPI_UNDEFINED) {
		if (status.MPI_TAG == LAST)
			continue;
		MPI_Start(&requests[slot]);
		counts[slot / DEPTH]++;
		if (++received != messages)
			continue;
		printf("funnel %.1f Mbit/s\n", 8e-6 * size * messages / (MPI_Wtime() - start));
		for (int i = 0; i < senders; i++) {
			least = counts[i] < least ? counts[i] : least;
			MPI_Send(NULL, 0, MPI_BYTE, 1 + i, STOP, WORLD);
		}
		printf("least-share %.0f %%\n", 100.0 * least * senders / messages);
	}
}

int main(int argc, char **argv)
{
	int messages = argc > 1 ? atoi(argv[1]) : 200, size = argc > 2 ? atoi(argv[2]) : 262144;
	int rank, ranks;
	char *buf;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &ranks);
	if (ranks < 2 || ranks > MAX_SENDERS + 1 || messages < 1 || size < 1 ||
	    !(buf = calloc((size_t)ranks * DEPTH, size))) {
		fputs("usage: funnel [MESSAGES [BYTES]], on 2 to 64 ranks\n", stderr);
		return MPI_Abort(WORLD, 2);
	}
	MPI_Barrier(WORLD);
	if (rank)
		send_until_stopped(buf, size);
	else
		receive_and_report(buf, size, ranks - 1, messages);
	free(buf);
	return MPI_Finalize();
}
