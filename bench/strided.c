/*
 * The time of a send, a put and a get of strided data, for judging an MPI's own settings.
 *
 *   mpirun -np 2 ./strided KIB:BLOCK...
 *
 * Moves that many KiB in blocks of BLOCK bytes, each followed by an equal gap; a BLOCK of 0 means
 * contiguous data. Prints "KIB BLOCK SEND PUT GET" in microseconds, and checks what arrived.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define SECONDS 0.05

enum operation {
	SEND,
	PUT,
	GET,
	OPERATIONS
};

struct transfer {
	int bytes, block;
	char *data;
	MPI_Datatype type;
	MPI_Win window;
};

static int rank;

/* A send goes there and back. */
static void move(const struct transfer *transfer, enum operation operation)
{
	MPI_Datatype type = transfer->type;

	for (int turn = 0; turn < 2 && operation == SEND; turn++) {
		if (turn == rank)
			MPI_Send(transfer->data, 1, type, !rank, 0, WORLD);
		else
			MPI_Recv(transfer->data, 1, type, !rank, 0, WORLD, MPI_STATUS_IGNORE);
	}
	if (operation == SEND || rank)
		return;
	if (operation == PUT)
		MPI_Put(transfer->data, 1, type, 1, 0, 1, type, transfer->window);
	else
		MPI_Get(transfer->data, 1, type, 1, 0, 1, type, transfer->window);
	MPI_Win_flush(1, transfer->window);
}

static void check(const struct transfer *transfer, enum operation operation)
{
	for (int i = 0; i < 2 * transfer->bytes; i++) {
		int expected = i / transfer->block % 2 ? rank : operation == GET;

		if (transfer->data[i] != expected) {
			fprintf(stderr, "rank %d: wrong byte at %d\n", rank, i);
			MPI_Abort(WORLD, 1);
		}
	}
}

static double measure(const struct transfer *transfer, enum operation operation)
{
	double start, seconds = 0;
	int done = 0;

	memset(transfer->data, rank, 2L * transfer->bytes);
	MPI_Barrier(WORLD);
	move(transfer, operation);
	MPI_Barrier(WORLD);
	start = MPI_Wtime();
	for (int batch = 2; seconds < SECONDS; batch += batch / 2) {
		for (int i = 0; i < batch; i++, done++)
			move(transfer, operation);
		seconds = MPI_Wtime() - start;
		MPI_Bcast(&seconds, 1, MPI_DOUBLE, 0, WORLD);
	}
	check(transfer, operation);
	MPI_Barrier(WORLD);
	return 1e6 * seconds / done / (operation == SEND ? 2 : 1);
}

static void report(const char *argument)
{
	struct transfer transfer;
	double times[OPERATIONS];
	int kib, block;

	if (sscanf(argument, "%d:%d", &kib, &block) != 2 || kib < 1 || kib > 1 << 19 || block < 0 ||
	    (block && kib * 1024 % block)) {
		fputs("usage: strided KIB:BLOCK..., where BLOCK divides the size\n", stderr);
		exit(MPI_Abort(WORLD, 2));
	}
	transfer = (struct transfer){ .bytes = kib * 1024, .block = block ?: kib * 1024 };
	MPI_Type_vector(transfer.bytes / transfer.block, transfer.block, 2 * transfer.block,
			MPI_BYTE, &transfer.type);
	MPI_Type_commit(&transfer.type);
	MPI_Alloc_mem(2L * transfer.bytes, MPI_INFO_NULL, &transfer.data);
	MPI_Win_create(transfer.data, 2L * transfer.bytes, 1, MPI_INFO_NULL, WORLD,
		       &transfer.window);
	MPI_Win_lock_all(0, transfer.window);
	for (enum operation operation = SEND; operation < OPERATIONS; operation++)
		times[operation] = measure(&transfer, operation);
	if (!rank)
		printf("%d %d %.1f %.1f %.1f\n", kib, block, times[SEND], times[PUT], times[GET]);
	MPI_Win_unlock_all(transfer.window);
	MPI_Win_free(&transfer.window);
	MPI_Free_mem(transfer.data);
	MPI_Type_free(&transfer.type);
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(WORLD, &rank);
	for (int i = 1; i < argc; i++)
		report(argv[i]);
	return MPI_Finalize();
}
