/*
 * A conjugate-gradient solver like HPCG's, less the preconditioner: a 27-point stencil, a halo
 * exchange with up to 26 neighbours and two sums in every iteration.
 *
 *   mpirun -np 8 ./cg [EDGE [SOLVES]]
 *
 * Each rank owns EDGE^3 points (default 8, so that communication matters). Solves a system whose
 * answer is known, checks it, and prints "cg MICROSECONDS us" an iteration, for the median of
 * SOLVES (200).
 */
#include <math.h>
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "median.h"

#define MAX_ITERATIONS 2000

static MPI_Comm grid;
static int edge, side, point_count, *points, neighbour_count;

/* A face, an edge or a corner: which points go to that neighbour, and where its points land. */
static struct neighbour {
	int rank, direction, count, *sent, *received;
	double *out, *in;
} neighbours[26];

static void *allocate(size_t count, size_t size)
{
	void *memory = calloc(count, size);

	if (!memory) {
		fputs("cg: out of memory\n", stderr);
		exit(MPI_Abort(MPI_COMM_WORLD, 2));
	}
	return memory;
}

static double *new_vector(void)
{
	return allocate((size_t)side * side * side, sizeof(double));
}

static int offset_of(const int step[3])
{
	return (step[2] * side + step[1]) * side + step[0];
}

static void add_neighbour(int rank, int direction, const int step[3])
{
	struct neighbour *neighbour = &neighbours[neighbour_count++];
	size_t most = (size_t)edge * edge;

	*neighbour = (struct neighbour){ .rank = rank,
					 .direction = direction,
					 .sent = allocate(most, sizeof(int)),
					 .received = allocate(most, sizeof(int)),
					 .out = allocate(most, sizeof(double)),
					 .in = allocate(most, sizeof(double)) };
	for (int i = 0; i < point_count; i++) {
		bool borders = true;

		for (int axis = 0, rest = points[i]; axis < 3; axis++, rest /= side)
			borders &= !step[axis] || rest % side == (step[axis] < 0 ? 1 : edge);
		if (borders) {
			neighbour->sent[neighbour->count] = points[i];
			neighbour->received[neighbour->count++] = points[i] + offset_of(step);
		}
	}
}

static void lay_out(void)
{
	int shape[3] = { 0 }, periodic[3] = { 0 }, place[3], ranks, rank;

	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	MPI_Dims_create(ranks, 3, shape);
	MPI_Cart_create(MPI_COMM_WORLD, 3, shape, periodic, 0, &grid);
	MPI_Cart_get(grid, 3, shape, periodic, place);
	side = edge + 2;
	point_count = edge * edge * edge;
	points = allocate(point_count, sizeof(*points));
	for (int i = 0; i < point_count; i++)
		points[i] = offset_of(
			(int[]){ 1 + i % edge, 1 + i / edge % edge, 1 + i / edge / edge });
	for (int direction = 0; direction < 27; direction++) {
		int step[3] = { direction % 3 - 1, direction / 3 % 3 - 1, direction / 9 - 1 },
		    there[3];
		bool exists = direction != 13;

		for (int axis = 0; axis < 3; axis++) {
			there[axis] = place[axis] + step[axis];
			exists &= there[axis] >= 0 && there[axis] < shape[axis];
		}
		if (exists) {
			MPI_Cart_rank(grid, there, &rank);
			add_neighbour(rank, direction, step);
		}
	}
}

static void exchange_halo(double *vector)
{
	MPI_Request requests[2 * 26];
	struct neighbour *end = neighbours + neighbour_count, *n;
	int count = 0;

	for (n = neighbours; n < end; n++)
		MPI_Irecv(n->in, n->count, MPI_DOUBLE, n->rank, 26 - n->direction, grid,
			  &requests[count++]);
	for (n = neighbours; n < end; n++) {
		for (int i = 0; i < n->count; i++)
			n->out[i] = vector[n->sent[i]];
		MPI_Isend(n->out, n->count, MPI_DOUBLE, n->rank, n->direction, grid,
			  &requests[count++]);
	}
	MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
	for (n = neighbours; n < end; n++) {
		for (int i = 0; i < n->count; i++)
			vector[n->received[i]] = n->in[i];
	}
}

/* 26 on the diagonal, and -1 for each neighbouring point. */
static void multiply(double *product, double *vector)
{
	exchange_halo(vector);
	for (int i = 0; i < point_count; i++) {
		double sum = 0;

		for (int row = 0; row < 9; row++) {
			const double *at = vector + points[i] +
					   offset_of((int[]){ 0, row % 3 - 1, row / 3 - 1 });

			sum += at[-1] + at[0] + at[1];
		}
		product[points[i]] = 27 * vector[points[i]] - sum;
	}
}

static double dot(const double *x, const double *y)
{
	double sum = 0;

	for (int i = 0; i < point_count; i++)
		sum += x[points[i]] * y[points[i]];
	MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, grid);
	return sum;
}

/* Sets `sum` to x + factor * y. */
static void combine(double *sum, const double *x, double factor, const double *y)
{
	for (int i = 0; i < point_count; i++)
		sum[points[i]] = x[points[i]] + factor * y[points[i]];
}

/* Returns seconds an iteration, or a negative number if it did not reach `answer`. */
static double solve(double *answer)
{
	double *x = new_vector(), *residual = new_vector(), *search = new_vector(),
	       *product = new_vector();
	double norm, goal, start, seconds;
	int iterations = 0;

	multiply(residual, answer);
	combine(search, residual, 0, residual);
	norm = dot(residual, residual);
	goal = norm * 1e-20;
	for (start = MPI_Wtime(); norm > goal && iterations < MAX_ITERATIONS; iterations++) {
		double previous = norm, step;

		multiply(product, search);
		step = norm / dot(search, product);
		combine(x, x, step, search);
		combine(residual, residual, -step, product);
		norm = dot(residual, residual);
		combine(search, residual, norm / previous, search);
	}
	seconds = (MPI_Wtime() - start) / iterations;
	combine(x, x, -1, answer);
	if (!(dot(x, x) < 1e-12 * dot(answer, answer)))
		seconds = -1;
	free(x);
	free(residual);
	free(search);
	free(product);
	return seconds;
}

int main(int argc, char **argv)
{
	int solves = argc > 2 ? atoi(argv[2]) : 200, rank;
	double *answer, *samples, seconds;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	edge = argc > 1 ? atoi(argv[1]) : 8;
	if (edge < 1 || edge > 512 || solves < 1) {
		fputs("usage: cg [EDGE [SOLVES]], with an edge of at most 512\n", stderr);
		return MPI_Abort(MPI_COMM_WORLD, 2);
	}
	lay_out();
	answer = new_vector();
	samples = allocate(solves, sizeof(*samples));
	for (int i = 0; i < point_count; i++)
		answer[points[i]] = 2 + sin(i + 1000.0 * rank);
	for (int i = 0; i < solves; i++)
		samples[i] = solve(answer);
	seconds = median(samples, solves);
	if (samples[0] < 0) {
		fputs("cg: the solution is wrong\n", stderr);
		MPI_Abort(MPI_COMM_WORLD, 1);
	}
	if (!rank)
		printf("cg %.2f us\n", seconds * 1e6);
	free(answer);
	free(samples);
	return MPI_Finalize();
}
