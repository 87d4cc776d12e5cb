/*
 * Checked traffic that goes on while wires are cut and mended.
 *
 *   outage [cold]
 *
 * Rank 0 plays ping-pong with every other rank at once, each at its own pace, in messages of 8
 * bytes to 1 MiB whose every byte is checked. With "cold" all have 1 MiB, in memory that is new
 * each time. After each round trip with the last rank it rewrites the file "trips" with their
 * number. Once the file "stop" exists it prints "PEER TRIPS LONGEST" for each peer, the last in
 * seconds.
 */
#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define LONGEST ((size_t)1 << 20)
#define MOST_RANKS 64
/* The first trips include making the connections. */
#define UNTIMED_TRIPS 2

enum tag {
	GO_ON,
	STOP
};

struct game {
	uint64_t *out, *in;
	long trips;
	double began, longest;
	MPI_Request send;
};

static bool cold;

static size_t words_of(long trip)
{
	static const size_t lens[] = { LONGEST, 8, 16384, 262144 };

	return (cold ? LONGEST : lens[trip % 4]) / sizeof(uint64_t);
}

static uint64_t *renew(uint64_t *buffer)
{
	if (buffer && !cold)
		return buffer;
	if (buffer)
		munmap(buffer, LONGEST);
	return mmap(NULL, LONGEST, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void check(const uint64_t *buffer, long trip, const MPI_Status *status)
{
	size_t wrong = 0;
	int count;

	MPI_Get_count(status, MPI_UINT64_T, &count);
	for (size_t i = 0; i < words_of(trip); i++)
		wrong += buffer[i] != ((uint64_t)trip << 32 ^ i);
	if (wrong || (size_t)count != words_of(trip)) {
		fprintf(stderr, "outage: wrong data in trip %ld\n", trip);
		MPI_Abort(MPI_COMM_WORLD, 1);
	}
}

static void serve(struct game *game, int peer, MPI_Request *receive)
{
	int words = (int)words_of(game->trips);

	game->out = renew(game->out);
	game->in = renew(game->in);
	for (int i = 0; i < words; i++)
		game->out[i] = (uint64_t)game->trips << 32 ^ i;
	game->began = MPI_Wtime();
	MPI_Irecv(game->in, words, MPI_UINT64_T, peer, GO_ON, MPI_COMM_WORLD, receive);
	MPI_Isend(game->out, words, MPI_UINT64_T, peer, GO_ON, MPI_COMM_WORLD, &game->send);
}

static void publish(long trips)
{
	FILE *file = fopen("trips.new", "w");

	fprintf(file, "%ld\n", trips);
	fclose(file);
	rename("trips.new", "trips");
}

static void lead(int ranks)
{
	static struct game games[MOST_RANKS];
	MPI_Request receives[MOST_RANKS] = { MPI_REQUEST_NULL };
	MPI_Status status;
	int peer;

	for (peer = 1; peer < ranks; peer++)
		serve(&games[peer], peer, &receives[peer]);
	while (!MPI_Waitany(ranks, receives, &peer, &status) && peer != MPI_UNDEFINED) {
		struct game *game = &games[peer];
		double seconds = MPI_Wtime() - game->began;

		MPI_Wait(&game->send, MPI_STATUS_IGNORE);
		check(game->in, game->trips, &status);
		if (game->trips++ >= UNTIMED_TRIPS && seconds > game->longest)
			game->longest = seconds;
		if (peer == ranks - 1)
			publish(game->trips);
		if (access("stop", F_OK))
			serve(game, peer, &receives[peer]);
	}
	for (peer = 1; peer < ranks; peer++) {
		MPI_Send(NULL, 0, MPI_BYTE, peer, STOP, MPI_COMM_WORLD);
		printf("%d %ld %.2f\n", peer, games[peer].trips, games[peer].longest);
	}
}

static void follow(void)
{
	uint64_t *buffer = NULL;
	MPI_Status status;

	for (long trip = 0;; trip++) {
		int words = (int)words_of(trip);

		buffer = renew(buffer);
		MPI_Recv(buffer, words, MPI_UINT64_T, 0, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
		if (status.MPI_TAG == STOP)
			return;
		check(buffer, trip, &status);
		MPI_Send(buffer, words, MPI_UINT64_T, 0, GO_ON, MPI_COMM_WORLD);
	}
}

int main(int argc, char **argv)
{
	int rank, ranks;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	cold = argc > 1 && !strcmp(argv[1], "cold");
	if (ranks > MOST_RANKS)
		MPI_Abort(MPI_COMM_WORLD, 2);
	if (rank)
		follow();
	else
		lead(ranks);
	return MPI_Finalize();
}
