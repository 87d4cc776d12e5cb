/* MPI's collectives, blocking and not, on the whole job and on split communicators. */
#include "check.h"

static int *out, *in;

static int value(int sender, int i)
{
	return (sender + 1) * 1009 + i % 997;
}

static void prepare(int sender, int count)
{
	for (int i = 0; i < count; i++) {
		out[i] = value(sender, i);
		in[i] = -1;
	}
}

static int sum_of(int senders, int i)
{
	return senders * (senders + 1) / 2 * 1009 + senders * (i % 997);
}

static void reductions(MPI_Comm comm, int me, int size, int count)
{
	int root = count % size;

	prepare(me, count * size);
	MPI_Allreduce(out, in, count, MPI_INT, MPI_SUM, comm);
	for (int i = 0; i < count; i++)
		check(in[i] == sum_of(size, i));
	MPI_Reduce(out, in, count, MPI_INT, MPI_MAX, root, comm);
	for (int i = 0; me == root && i < count; i++)
		check(in[i] == value(size - 1, i));
	MPI_Scan(out, in, count, MPI_INT, MPI_SUM, comm);
	for (int i = 0; i < count; i++)
		check(in[i] == sum_of(me + 1, i));
	MPI_Reduce_scatter_block(out, in, count, MPI_INT, MPI_SUM, comm);
	for (int i = 0; i < count; i++)
		check(in[i] == sum_of(size, me * count + i));
}

static void movements(MPI_Comm comm, int me, int size, int count)
{
	int root = count % size;

	prepare(me, count * size);
	MPI_Alltoall(out, count, MPI_INT, in, count, MPI_INT, comm);
	for (int i = 0; i < count * size; i++)
		check(in[i] == value(i / count, me * count + i % count));
	MPI_Allgather(out, count, MPI_INT, in, count, MPI_INT, comm);
	for (int i = 0; i < count * size; i++)
		check(in[i] == value(i / count, i % count));
	MPI_Scatter(out, count, MPI_INT, in, count, MPI_INT, root, comm);
	for (int i = 0; i < count; i++)
		check(in[i] == value(root, me * count + i));
	MPI_Gather(out, count, MPI_INT, in, count, MPI_INT, root, comm);
	for (int i = 0; me == root && i < count * size; i++)
		check(in[i] == value(i / count, i % count));
	MPI_Bcast(out, count, MPI_INT, root, comm);
	for (int i = 0; i < count; i++)
		check(out[i] == value(root, i));
}

static void overlapping(MPI_Comm comm, int me, int size, int count)
{
	MPI_Request requests[3];

	prepare(me, 2 * count);
	MPI_Iallreduce(out, in, count, MPI_INT, MPI_SUM, comm, &requests[0]);
	MPI_Ibcast(out + count, count, MPI_INT, size - 1, comm, &requests[1]);
	MPI_Ibarrier(comm, &requests[2]);
	MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
	for (int i = 0; i < count; i++)
		check(in[i] == sum_of(size, i) && out[count + i] == value(size - 1, count + i));
}

int main(int argc, char **argv)
{
	MPI_Comm comms[2] = { WORLD };
	int me, size;

	check_begin(&argc, &argv);
	out = allocate(largest);
	in = allocate(largest);
	MPI_Comm_split(WORLD, rank % 2, -rank, &comms[1]);
	for (int i = 0; i < 2; i++) {
		MPI_Comm_rank(comms[i], &me);
		MPI_Comm_size(comms[i], &size);
		for (int count = 1; count <= largest / 4 / ranks; count = 15 * count + 2) {
			reductions(comms[i], me, size, count);
			movements(comms[i], me, size, count);
			overlapping(comms[i], me, size, count);
		}
	}
	MPI_Comm_free(&comms[1]);
	return check_end("collective");
}
