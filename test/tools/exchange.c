/* An MPI program that passes a value round a ring, by message and through a window. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv)
{
	int rank, size, sent = -1, *put;
	MPI_Win window;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	MPI_Sendrecv(&rank, 1, MPI_INT, (rank + 1) % size, 0, &sent, 1, MPI_INT,
		     (rank + size - 1) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	MPI_Alloc_mem(sizeof(*put), MPI_INFO_NULL, &put);
	*put = -1;
	MPI_Win_create(put, sizeof(*put), sizeof(*put), MPI_INFO_NULL, MPI_COMM_WORLD, &window);
	MPI_Win_fence(0, window);
	MPI_Put(&rank, 1, MPI_INT, (rank + 1) % size, 0, 1, MPI_INT, window);
	MPI_Win_fence(0, window);
	printf("rank %d of %d was sent %d and put %d\n", rank, size, sent, *put);
	MPI_Win_free(&window);
	MPI_Free_mem(put);
	return MPI_Finalize();
}
