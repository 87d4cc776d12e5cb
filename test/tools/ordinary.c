/*
 * MPI calls that work on an MPI's default transport, and that some choice of settings breaks.
 *
 *   mpirun -n 2 ./ordinary CASE...
 *
 * Rank 0 prints "CASE: ok" or "CASE: wrong" for each.
 */
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define GRAPHS 50

static int rank, ranks;

static bool fetch_and_op(MPI_Op op, long first, long expected)
{
	static long target;
	long operand = 9, old = first;
	MPI_Win window;

	target = first;
	MPI_Win_create(&target, sizeof(target), sizeof(target), MPI_INFO_NULL, WORLD, &window);
	if (!rank) {
		MPI_Win_lock(MPI_LOCK_SHARED, ranks - 1, 0, window);
		MPI_Fetch_and_op(&operand, &old, MPI_LONG, ranks - 1, 0, op, window);
		MPI_Win_unlock(ranks - 1, window);
	}
	MPI_Win_free(&window);
	return old == first && (rank != ranks - 1 || target == expected);
}

static bool fetch_max(void)
{
	return fetch_and_op(MPI_MAX, -6, 9);
}

static bool fetch_bor(void)
{
	return fetch_and_op(MPI_BOR, 6, 15);
}

/* In memory that the MPI allocates, which it shares among a node's ranks. */
static bool compare_and_swap(void)
{
	long *target, value = 9, compare = 6, old = 0;
	MPI_Win window;
	bool right;

	MPI_Win_allocate(sizeof(*target), sizeof(*target), MPI_INFO_NULL, WORLD, &target, &window);
	*target = 6;
	MPI_Win_fence(0, window);
	MPI_Compare_and_swap(&value, &compare, &old, MPI_LONG, (rank + 1) % ranks, 0, window);
	MPI_Win_fence(0, window);
	right = old == 6 && *target == 9;
	MPI_Win_free(&window);
	return right;
}

static bool dynamic_window(void)
{
	static long cells[2][512] = { { 41 }, { 42 } };
	bool right = true;
	MPI_Win window;

	MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window);
	MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
	for (int i = 0; i < 2; i++) {
		MPI_Aint address;
		long got;

		MPI_Win_attach(window, cells[i], sizeof(got));
		MPI_Get_address(cells[i], &address);
		MPI_Bcast(&address, 1, MPI_AINT, ranks - 1, WORLD);
		if (!rank) {
			MPI_Get(&got, 1, MPI_LONG, ranks - 1, address, 1, MPI_LONG, window);
			MPI_Win_flush(ranks - 1, window);
			right &= got == 41 + i;
		}
		MPI_Barrier(WORLD);
	}
	MPI_Win_unlock_all(window);
	MPI_Win_free(&window);
	return right;
}

static int ranks_on_this_host(void)
{
	char(*names)[MPI_MAX_PROCESSOR_NAME] = calloc(ranks, sizeof(*names));
	int len, count = 0;

	MPI_Get_processor_name(names[rank], &len);
	MPI_Allgather(MPI_IN_PLACE, 0, MPI_CHAR, names, sizeof(*names), MPI_CHAR, WORLD);
	for (int i = 0; i < ranks; i++)
		count += !strcmp(names[i], names[rank]);
	free(names);
	return count;
}

static bool shared_window(void)
{
	int size, node_rank, unit, *table;
	MPI_Aint bytes;
	MPI_Win window;
	MPI_Comm node;
	bool right;

	MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
	MPI_Comm_size(node, &size);
	MPI_Comm_rank(node, &node_rank);
	MPI_Win_allocate_shared(sizeof(int), sizeof(int), MPI_INFO_NULL, node, &table, &window);
	*table = 100 + node_rank;
	MPI_Win_fence(0, window);
	MPI_Win_shared_query(window, size - 1, &bytes, &unit, &table);
	right = *table == 100 + size - 1;
	MPI_Win_free(&window);
	MPI_Comm_free(&node);
	return size == ranks_on_this_host() && right;
}

/* Graphs made back to back, in each of which every rank has three edges in and three out. */
static bool make_graphs(bool adjacent)
{
	int to[] = { (rank + ranks - 1) % ranks, rank, (rank + 1) % ranks }, degree = 3;
	int weights[] = { 1, 1, 1 }, in, out, weighted;
	bool right = true;
	MPI_Comm graph;

	for (int i = 0; i < GRAPHS; i++) {
		if (adjacent)
			MPI_Dist_graph_create_adjacent(WORLD, degree, to, weights, degree, to,
						       weights, MPI_INFO_NULL, 0, &graph);
		else
			MPI_Dist_graph_create(WORLD, 1, &rank, &degree, to, weights, MPI_INFO_NULL,
					      0, &graph);
		MPI_Dist_graph_neighbors_count(graph, &in, &out, &weighted);
		right &= in == degree && out == degree;
		MPI_Comm_free(&graph);
	}
	return right;
}

static bool graph(void)
{
	return make_graphs(false);
}

static bool adjacent_graph(void)
{
	return make_graphs(true);
}

static bool ssend_to_mprobe(void)
{
	MPI_Message message;
	int value = rank ? 0 : 7;

	if (!rank)
		MPI_Ssend(&value, 1, MPI_INT, ranks - 1, 0, WORLD);
	if (rank != ranks - 1)
		return true;
	MPI_Mprobe(0, 0, WORLD, &message, MPI_STATUS_IGNORE);
	MPI_Mrecv(&value, 1, MPI_INT, &message, MPI_STATUS_IGNORE);
	return value == 7;
}

/* A persistent send of a contiguous datatype that starts beyond its buffer's address. */
static bool offset_datatype(void)
{
	int values[] = { 1, 2 }, got = 0;
	MPI_Datatype second;
	MPI_Request request;

	MPI_Type_create_indexed_block(1, 1, (int[]){ 1 }, MPI_INT, &second);
	MPI_Type_commit(&second);
	MPI_Send_init(values, 1, second, (rank + 1) % ranks, 0, WORLD, &request);
	MPI_Start(&request);
	MPI_Recv(&got, 1, MPI_INT, (rank + ranks - 1) % ranks, 0, WORLD, MPI_STATUS_IGNORE);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	MPI_Request_free(&request);
	MPI_Type_free(&second);
	return got == 2;
}

static bool passes(const char *name)
{
	static const struct {
		const char *name;
		bool (*run)(void);
	} cases[] = {
		{ "max", fetch_max },		{ "bor", fetch_bor },
		{ "swap", compare_and_swap },	{ "dynamic", dynamic_window },
		{ "shared", shared_window },	{ "graph", graph },
		{ "adjacent", adjacent_graph }, { "ssend", ssend_to_mprobe },
		{ "offset", offset_datatype },
	};

	for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
		if (!strcmp(name, cases[i].name))
			return cases[i].run();
	}
	return false;
}

int main(int argc, char **argv)
{
#ifdef THREAD_LEVEL
	MPI_Init_thread(&argc, &argv, THREAD_LEVEL, &(int){ 0 });
#else
	MPI_Init(&argc, &argv);
#endif
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &ranks);
	for (int i = 1; i < argc; i++) {
		int right = passes(argv[i]);

		MPI_Allreduce(MPI_IN_PLACE, &right, 1, MPI_INT, MPI_LAND, WORLD);
		if (!rank)
			printf("%s: %s\n", argv[i], right ? "ok" : "wrong");
		fflush(stdout);
	}
	return MPI_Finalize();
}
