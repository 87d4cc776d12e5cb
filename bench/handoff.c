/*
 * One rank makes blocking sends and then computes: how long until the other has them all?
 *
 *   handoff FILE PAUSE_US COUNT:BYTES:early|late...
 *
 * An early receiver waits for PAUSE_US before the first send, and a late one comes that long after.
 * Each cell goes to a pair of ranks that have never met, so a job of two can do only one. It prints
 * the cell, then the microseconds at first contact and the median of later rounds.
 *
 * Ranks meet through FILE, which must not exist, so that MPI carries nothing but the sends. Those
 * outside the pair sleep. As in a real job, each rank and its threads are bound to one core.
 */
#include <fcntl.h>
#include <linux/futex.h>
#include <mpi.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "median.h"

#define LATER_ROUNDS 5
#define LARGEST 65536
/*
 * In pauses: the sender computes at most this long, and the other ranks fall asleep in this time.
 */
#define COMPUTING 200
#define SETTLING 25

/* All zeroes at first. */
static struct meeting {
	atomic_int arrived, generation;
	_Atomic double start_us, end_us;
} * meeting;

static int rank, ranks;
static double pause_us;

static double now_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec * 1e6 + (double)now.tv_nsec * 1e-3;
}

static void compute_until(double end_us)
{
	while (now_us() < end_us)
		;
}

/* A sleeping barrier, which sets the time at which the next round starts. */
static void meet(void)
{
	int generation = meeting->generation;

	if (++meeting->arrived < ranks) {
		while (meeting->generation == generation)
			syscall(SYS_futex, &meeting->generation, FUTEX_WAIT, generation, NULL);
		return;
	}
	meeting->arrived = 0;
	meeting->end_us = 0;
	meeting->start_us = now_us() + SETTLING * pause_us;
	meeting->generation++;
	syscall(SYS_futex, &meeting->generation, FUTEX_WAKE, ranks);
}

static void send_and_compute(char *buffer, int count, int bytes, int to)
{
	double end_us;
	int found;

	compute_until(meeting->start_us);
	for (int64_t i = 0; i < count; i++) {
		memcpy(buffer + bytes - sizeof(i), &i, sizeof(i));
		MPI_Send(buffer, bytes, MPI_BYTE, to, 0, MPI_COMM_WORLD);
	}
	end_us = now_us() + COMPUTING * pause_us;
	while (meeting->end_us == 0 && now_us() < end_us)
		;
	while (meeting->end_us == 0)
		MPI_Iprobe(to, 1, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
}

static void receive(char *buffer, int count, int bytes, int from, int late)
{
	compute_until(meeting->start_us + (late ? pause_us : -pause_us));
	for (int64_t i = 0; i < count; i++) {
		MPI_Recv(buffer, bytes, MPI_BYTE, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		if (memcmp(buffer + bytes - sizeof(i), &i, sizeof(i)) != 0) {
			fprintf(stderr, "wrong data in message %d\n", (int)i);
			MPI_Abort(MPI_COMM_WORLD, 1);
		}
	}
	meeting->end_us = now_us();
}

/* Even ranks send to odd ones, which have the other core. */
static void measure(const char *cell, int number)
{
	static char buffer[LARGEST];
	int half = ranks / 2, count, bytes;
	int sender = number % half * 2, receiver = (number + number / half) % half * 2 + 1;
	double us[1 + LATER_ROUNDS];
	char *rest;

	count = (int)strtol(cell, &rest, 10);
	bytes = *rest ? (int)strtol(rest + 1, &rest, 10) : 0;
	if (count < 1 || bytes < 8 || bytes > LARGEST || number >= half * half) {
		fprintf(stderr, "cannot do '%s': 8 to %d bytes, and %d cells with %d ranks\n", cell,
			LARGEST, half * half, ranks);
		MPI_Abort(MPI_COMM_WORLD, 2);
	}
	memset(buffer, 1, sizeof(buffer));
	for (int round = 0; round <= LATER_ROUNDS; round++) {
		meet();
		if (rank == sender)
			send_and_compute(buffer, count, bytes, receiver);
		if (rank != receiver)
			continue;
		receive(buffer, count, bytes, sender, !strcmp(rest, ":late"));
		us[round] = meeting->end_us - meeting->start_us;
	}
	if (rank == receiver)
		printf("%s %.1f %.1f\n", cell, us[0], median(us + 1, LATER_ROUNDS));
	fflush(stdout);
}

/* Before MPI starts any thread, so the rank comes from Open MPI's launcher. */
static void bind_to_core(void)
{
	const char *launched_as = getenv("OMPI_COMM_WORLD_RANK");
	cpu_set_t core;

	CPU_ZERO(&core);
	CPU_SET(launched_as ? strtol(launched_as, NULL, 10) % 2 : 0, &core);
	if (!launched_as || sched_setaffinity(0, sizeof(core), &core)) {
		fputs("this needs Open MPI, and CPUs 0 and 1\n", stderr);
		exit(2);
	}
}

int main(int argc, char **argv)
{
	int fd = argc > 3 ? open(argv[1], O_RDWR | O_CREAT, 0600) : -1;

	if (fd < 0 || ftruncate(fd, sizeof(*meeting))) {
		fputs("usage: handoff NEW-FILE PAUSE_US COUNT:BYTES:early|late...\n", stderr);
		return 2;
	}
	meeting = mmap(NULL, sizeof(*meeting), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	pause_us = strtod(argv[2], NULL);
	bind_to_core();
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	for (int i = 3; i < argc; i++)
		measure(argv[i], i - 3);
	meet();
	if (!rank)
		unlink(argv[1]);
	return MPI_Finalize();
}
