/*
 * The time of an allreduce, for jobs whose ranks outnumber the CPUs.
 *
 *   mpirun -np 16 ./allreduce [DOUBLES...]
 *
 * Sums vectors of each length (default 1) for about half a second, and checks every result.
 * Prints "allreduce DOUBLES MICROSECONDS us", the mean.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define WORLD MPI_COMM_WORLD
#define BATCH 4
#define SECONDS 0.5

static int rank, ranks;

static void sum_and_check(double *vector, int count)
{
	for (int i = 0; i < count; i++)
		vector[i] = rank + i;
	MPI_Allreduce(MPI_IN_PLACE, vector, count, MPI_DOUBLE, MPI_SUM, WORLD);
	for (int i = 0; i < count; i++) {
		if (vector[i] != ranks * (i + (ranks - 1) / 2.0)) {
			fprintf(stderr, "rank %d: wrong sum at element %d\n", rank, i);
			MPI_Abort(WORLD, 1);
		}
	}
}

static void measure(int count)
{
	double *vector = count > 0 ? calloc(count, sizeof(*vector)) : NULL, start, seconds = 0;
	int done = 0;

	if (!vector) {
		fputs("usage: allreduce [DOUBLES...]\n", stderr);
		exit(MPI_Abort(WORLD, 2));
	}
	/* The first makes the connections. */
	sum_and_check(vector, count);
	MPI_Barrier(WORLD);
	start = MPI_Wtime();
	for (int batch = BATCH; seconds < SECONDS; batch += batch / 2) {
		for (int i = 0; i < batch; i++, done++)
			sum_and_check(vector, count);
		seconds = MPI_Wtime() - start;
		MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, WORLD);
	}
	if (!rank)
		printf("allreduce %d %.1f us\n", count, 1e6 * seconds / done);
	free(vector);
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &ranks);
	if (argc == 1)
		measure(1);
	for (int i = 1; i < argc; i++)
		measure(atoi(argv[i]));
	return MPI_Finalize();
}
