/*
 * What an MPI program may expect while its ranks compute, and under Valgrind.
 *
 *   guest steps | tracked | memcheck
 */
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>
#include <valgrind/memcheck.h>

#include "check.h"

#define PAGE 4096

/* Testing between steps of 4 ms must not slow a transfer down to one window a step. */
static void steps(void)
{
	const int len = 32 << 20, most_steps = 26;
	char *data = allocate(len);
	int slow_rounds = 0;

	for (int round = 1; round <= 3; round++) {
		MPI_Request request;
		MPI_Status status;
		int count = 0;

		memset(data, rank ? 0 : round, len);
		if (rank)
			MPI_Irecv(data, len, MPI_BYTE, 0, 0, WORLD, &request);
		MPI_Barrier(WORLD);
		if (!rank)
			MPI_Isend(data, len, MPI_BYTE, 1, 0, WORLD, &request);
		for (int done = 0; !done; count++) {
			usleep(4000);
			MPI_Testall(1, &request, &done, &status);
		}
		check(data[0] == round && !memcmp(data, data + 1, len - 1));
		slow_rounds += count > most_steps;
	}
	check(slow_rounds < 3);
	free(data);
}

static char *page;

static void open_page(int number, siginfo_t *info, void *context)
{
	if ((uintptr_t)info->si_addr - (uintptr_t)page >= PAGE ||
	    mprotect(page, PAGE, PROT_READ | PROT_WRITE))
		_exit(3);
}

/* The receive buffer is write-protected, and the message lands while its rank sleeps. */
static void tracked(void)
{
	struct sigaction action = { .sa_sigaction = open_page, .sa_flags = SA_SIGINFO };
	MPI_Request request;

	page = mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	sigaction(SIGSEGV, &action, NULL);
	if (rank)
		MPI_Irecv(page, 1024, MPI_BYTE, 0, 0, WORLD, &request);
	MPI_Barrier(WORLD);
	if (rank) {
		while (!((volatile char *)page)[1023])
			usleep(1000);
		MPI_Wait(&request, MPI_STATUS_IGNORE);
	} else {
		usleep(20000);
		fill(page, 1024, 9);
		page[1023] = 1;
		MPI_Send(page, 1024, MPI_BYTE, 1, 0, WORLD);
	}
	check(holds(page, 1023, 9));
}

/* Into fresh memory, with the receiver waiting, late, or computing. */
static void memcheck(void)
{
	check(RUNNING_ON_VALGRIND);
	for (int len = PAGE; len <= largest; len *= 4) {
		for (int round = 0; round < 9; round++) {
			char *data = malloc(len);
			MPI_Request request;

			check(data);
			MPI_Barrier(WORLD);
			if (rank) {
				usleep(round % 3 == 1 ? 3000 : 0);
				MPI_Irecv(data, len, MPI_BYTE, 0, 0, WORLD, &request);
				usleep(round % 3 == 2 ? 3000 : 0);
				MPI_Wait(&request, MPI_STATUS_IGNORE);
				check(!VALGRIND_CHECK_MEM_IS_DEFINED(data, len));
				check(data[0] == 5 && data[len - 1] == 5);
			} else {
				MPI_Send(memset(data, 5, len), len, MPI_BYTE, 1, 0, WORLD);
			}
			free(data);
		}
	}
}

int main(int argc, char **argv)
{
	check_begin(&argc, &argv);
	check(argc == 2 && ranks == 2);
	if (!strcmp(argv[1], "steps"))
		steps();
	else if (!strcmp(argv[1], "tracked"))
		tracked();
	else
		memcheck();
	return check_end("guest");
}
