/*
 * MPI's one-sided operations, under each kind of synchronisation and window.
 *
 *   window [passive]      "passive" adds a target that computes, and calls no MPI function
 */
#include <time.h>
#include <unistd.h>

#include "check.h"

enum sync {
	FENCE,
	ACTIVE,
	LOCK,
	LOCK_ALL,
	SYNCS
};

static char *base, *local;
static MPI_Aint target; /* where the right neighbour's memory starts in the window */
static MPI_Group origins, targets;
static MPI_Win win;

static bool library_is(const char *prefix)
{
	static char version[MPI_MAX_LIBRARY_VERSION_STRING];
	int len;

	MPI_Get_library_version(version, &len);
	return !strncmp(version, prefix, strlen(prefix));
}

static void begin(enum sync sync)
{
	if (sync == FENCE) {
		MPI_Win_fence(0, win);
	} else if (sync == ACTIVE) {
		MPI_Win_post(origins, 0, win);
		MPI_Win_start(targets, 0, win);
	} else {
		MPI_Barrier(WORLD);
		if (sync == LOCK)
			MPI_Win_lock(MPI_LOCK_EXCLUSIVE, right, 0, win);
		else
			MPI_Win_lock_all(0, win);
	}
}

static void end(enum sync sync)
{
	if (sync == FENCE) {
		MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
	} else if (sync == ACTIVE) {
		MPI_Win_complete(win);
		MPI_Win_wait(win);
	} else {
		if (sync == LOCK)
			MPI_Win_unlock(right, win);
		else
			MPI_Win_unlock_all(win);
		MPI_Barrier(WORLD);
	}
}

static void put_and_get(enum sync sync)
{
	for_each_size(len, 12) {
		fill(local, len, len + rank);
		begin(sync);
		MPI_Put(local, len, MPI_BYTE, right, target, len, MPI_BYTE, win);
		end(sync);
		check(holds(base, len, len + left));

		fill(base, len, len + ranks + rank);
		begin(sync);
		MPI_Get(local, len, MPI_BYTE, right, target, len, MPI_BYTE, win);
		end(sync);
		check(holds(local, len, len + ranks + right));
	}
}

static void put_strided(enum sync sync)
{
	const int blocks = 6, block = largest / 16;
	MPI_Datatype strided;

	MPI_Type_vector(blocks, block, 2 * block, MPI_BYTE, &strided);
	MPI_Type_commit(&strided);
	memset(base, 0, largest);
	for (int i = 0; i < blocks; i++)
		fill(local + i * block, block, i * ranks + rank);
	begin(sync);
	MPI_Put(local, blocks * block, MPI_BYTE, right, target, 1, strided, win);
	end(sync);
	for (int i = 0; i < blocks; i++)
		check(holds(base + 2 * i * block, block, i * ranks + left) &&
		      !base[(2 * i + 1) * block]);
	MPI_Type_free(&strided);
}

static void accumulate(enum sync sync, int most)
{
	double *mine = (double *)base, *operand = (double *)local, *before = operand + most;

	for (int count = 1; count <= most; count = 20 * count + 3) {
		for (int i = 0; i < count; i++) {
			mine[i] = 1000 * rank;
			operand[i] = i + rank;
		}
		begin(sync);
		MPI_Accumulate(operand, count, MPI_DOUBLE, right, target, count, MPI_DOUBLE,
			       MPI_SUM, win);
		MPI_Get_accumulate(operand, count, MPI_DOUBLE, before, count, MPI_DOUBLE, right,
				   target, count, MPI_DOUBLE, MPI_SUM, win);
		end(sync);
		for (int i = 0; i < count; i++)
			check(before[i] == 1000 * right + i + rank &&
			      mine[i] == 1000 * rank + 2 * (i + left));
	}
}

static int64_t ticket_by_adding(MPI_Aint counter)
{
	const int64_t one = 1;
	int64_t ticket;

	MPI_Fetch_and_op(&one, &ticket, MPI_INT64_T, 0, counter, MPI_SUM, win);
	MPI_Win_flush(0, win);
	return ticket;
}

static int64_t ticket_by_swapping(MPI_Aint counter)
{
	for (int64_t guess = 0, found;; guess = found) {
		int64_t next = guess + 1;

		MPI_Compare_and_swap(&next, &guess, &found, MPI_INT64_T, 0, counter, win);
		MPI_Win_flush(0, win);
		if (found == guess)
			return guess;
	}
}

/* The ranks take tickets from a counter of rank 0 at once, and no ticket is given twice. */
static void contend(MPI_Aint counter, int64_t (*take)(MPI_Aint counter))
{
	/* Open MPI 4 crashes before it calls the provider when a rank swaps with itself. */
	bool barred = !rank && take == ticket_by_swapping && library_is("Open MPI v4");
	int64_t taken = barred ? 0 : 20, sum = 0;

	memset(base, 0, sizeof(sum));
	begin(LOCK_ALL);
	for (int i = 0; i < taken; i++)
		sum += take(counter);
	end(LOCK_ALL);
	MPI_Allreduce(MPI_IN_PLACE, &taken, 1, MPI_INT64_T, MPI_SUM, WORLD);
	MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT64_T, MPI_SUM, WORLD);
	check(sum == taken * (taken - 1) / 2);
}

static void requests(void)
{
	MPI_Request request;

	fill(local, largest, rank);
	begin(LOCK_ALL);
	MPI_Rput(local, largest, MPI_BYTE, right, target, largest, MPI_BYTE, win, &request);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	memset(local, 0, largest);
	MPI_Win_flush(right, win);
	MPI_Rget(local, largest, MPI_BYTE, right, target, largest, MPI_BYTE, win, &request);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	check(holds(local, largest, rank));
	end(LOCK_ALL);
}

/* Rank 1 only watches its memory, while rank 0 puts, gets, and then raises a flag there. */
static void passive_target(void)
{
	const int len = largest / 2;
	const char raised = 1;

	memset(base, 0, largest);
	MPI_Barrier(WORLD);
	MPI_Win_lock_all(MPI_MODE_NOCHECK, win);
	MPI_Barrier(WORLD);
	if (rank == 0) {
		fill(local, len, 5);
		MPI_Put(local, len, MPI_BYTE, 1, target, len, MPI_BYTE, win);
		MPI_Win_flush(1, win);
		MPI_Get(local + len, len, MPI_BYTE, 1, target, len, MPI_BYTE, win);
		MPI_Win_flush(1, win);
		check(holds(local + len, len, 5));
		MPI_Put(&raised, 1, MPI_BYTE, 1, target + len, 1, MPI_BYTE, win);
		MPI_Win_flush(1, win);
	} else if (rank == 1) {
		for (time_t limit = time(NULL) + 60;
		     !__atomic_load_n(base + len, __ATOMIC_ACQUIRE);) {
			check(time(NULL) < limit);
			usleep(1000);
		}
		check(holds(base, len, 5));
	}
	end(LOCK_ALL);
}

static void exercise(int most_accumulated)
{
	for (enum sync sync = FENCE; sync < SYNCS; sync++) {
		put_and_get(sync);
		put_strided(sync);
		accumulate(sync, most_accumulated);
	}
	contend(0, ticket_by_adding);
	requests();
}

int main(int argc, char **argv)
{
	MPI_Aint address, *addresses;
	MPI_Group world;
	MPI_Info info;

	check_begin(&argc, &argv);
	local = allocate(largest);
	addresses = allocate(sizeof(*addresses) * ranks);
	MPI_Comm_group(WORLD, &world);
	MPI_Group_incl(world, 1, &left, &origins);
	MPI_Group_incl(world, 1, &right, &targets);

	/* With these, MPICH hands accumulates to the provider. */
	MPI_Info_create(&info);
	MPI_Info_set(info, "disable_shm_accumulate", "true");
	MPI_Info_set(info, "which_accumulate_ops", "sum");
	MPI_Win_allocate(largest, 1, info, WORLD, &base, &win);
	/* Intel MPI then garbles an accumulate that it must split, over its own providers too. */
	exercise(library_is("Intel") ? 23 : 600);
	MPI_Win_free(&win);

	base = allocate(largest);
	MPI_Win_create(base, largest, 1, MPI_INFO_NULL, WORLD, &win);
	exercise(600);
	contend(0, ticket_by_swapping);
	if (argc > 1)
		passive_target();
	MPI_Win_free(&win);

	MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
	MPI_Win_attach(win, base, largest);
	MPI_Get_address(base, &address);
	MPI_Allgather(&address, 1, MPI_AINT, addresses, 1, MPI_AINT, WORLD);
	target = addresses[right];
	put_and_get(LOCK);
	contend(addresses[0], ticket_by_adding);
	contend(addresses[0], ticket_by_swapping);
	MPI_Win_detach(win, base);
	MPI_Win_free(&win);
	return check_end("window");
}
