/*
 * MPI programs that never end, for sluice stat to look at.
 *
 *   endless probe    each rank waits in MPI_Mprobe for the next, as mpi4py's recv() does
 *   endless put      rank 0 puts into rank 1, which waits at a barrier
 */
#include <mpi.h>
#include <string.h>

#define TAG 7
#define BYTES 1024

static void probe(int source)
{
	MPI_Message message;

	MPI_Mprobe(source, TAG, MPI_COMM_WORLD, &message, MPI_STATUS_IGNORE);
}

static void put(int rank)
{
	static char payload[BYTES];
	MPI_Win window;
	void *memory;

	MPI_Win_allocate(BYTES, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &window);
	MPI_Win_lock_all(0, window);
	if (rank)
		MPI_Barrier(MPI_COMM_WORLD);
	for (;;) {
		MPI_Put(payload, BYTES, MPI_BYTE, 1, 0, BYTES, MPI_BYTE, window);
		MPI_Win_flush(1, window);
	}
}

int main(int argc, char **argv)
{
	int rank, size;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	if (argc == 2 && !strcmp(argv[1], "probe"))
		probe((rank + 1) % size);
	else if (argc == 2 && !strcmp(argv[1], "put"))
		put(rank);
	return MPI_Abort(MPI_COMM_WORLD, 2);
}
