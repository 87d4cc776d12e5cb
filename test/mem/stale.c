/*
 * Two ranks pass a buffer to and fro until it is pinned, give it new pages, and pass it again.
 * Prints "WAY fresh" or "WAY stale" for each way of doing that. Rank 0 sends by read and rank 1
 * by write, so that the buffer is the source and the target of both.
 *
 *   stale allowed|denied|deaf    what userfaultfd is to be
 */
#include <mpi.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>

#include "hobble.h"
#include "replace.h"

#define LEN ((size_t)64 * 1024)
#define WARMING_TRIPS 8
#define STRIDE 64

static int rank;
static uint64_t epoch;

/* Returns whether this rank received wrong data. */
static int round_trip(uint64_t *words)
{
	int wrong = 0;

	for (int sender = 0; sender < 2; sender++) {
		epoch += LEN;
		if (rank == sender) {
			for (size_t i = 0; i < LEN / sizeof(*words); i += STRIDE)
				words[i] = epoch + i;
			MPI_Send(words, LEN, MPI_BYTE, !rank, 0, MPI_COMM_WORLD);
		} else {
			MPI_Recv(words, LEN, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
			for (size_t i = 0; i < LEN / sizeof(*words); i += STRIDE)
				wrong |= words[i] != epoch + i;
		}
	}
	return wrong;
}

static pid_t child;

/* While the child lives, the parent's next write could move it to a copy of the pinned pages. */
static void by_fork(struct buffer *buffer)
{
	(void)buffer;
	child = fork();
	must(child >= 0);
	if (child)
		return;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	pause();
	_exit(0);
}

/* The buffer is never freed, so that each way starts at an address that the cache has not seen. */
static int try_way(const struct way *way)
{
	struct buffer buffer = { .len = LEN };
	int stale;

	way->make(&buffer);
	for (int i = 0; i < WARMING_TRIPS; i++)
		must(!round_trip((uint64_t *)buffer.base));
	way->replace(&buffer);
	stale = round_trip((uint64_t *)buffer.base);
	MPI_Allreduce(MPI_IN_PLACE, &stale, 1, MPI_INT, MPI_LOR, MPI_COMM_WORLD);
	if (!rank)
		printf("%s %s\n", way->name, stale ? "stale" : "fresh");
	return stale;
}

/* The first long message only asks for an RC pair, which is made in the background. */
static void let_the_pair_come_up(void)
{
	static uint64_t words[LEN / sizeof(uint64_t)];

	must(!round_trip(words));
	for (int i = 0; i < 100; i++) {
		usleep(10000);
		MPI_Barrier(MPI_COMM_WORLD);
	}
}

int main(int argc, char **argv)
{
	const char *world_rank = getenv("OMPI_COMM_WORLD_RANK");
	int stale = 0;

	must(argc == 2 && world_rank);
	setenv("FI_SLUICE_PROTOCOL", strcmp(world_rank, "0") ? "write" : "read", 1);
	if (!strcmp(argv[1], "denied"))
		deny_userfaultfd();
	if (!strcmp(argv[1], "deaf"))
		deafen_userfaultfd();
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	let_the_pair_come_up();
	for (size_t i = 0; i < sizeof(ways) / sizeof(*ways); i++)
		stale |= try_way(&ways[i]);
	stale |= try_way(
		&(struct way){ .name = "fork", .make = make_anonymous, .replace = by_fork });
	must(!kill(child, SIGKILL) && waitpid(child, NULL, 0) == child);
	fflush(stdout);
	MPI_Finalize();
	return stale;
}
