/* A full H4D node's worth of processes, each talking to all the others. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "rig.h"

#define RANKS 192
#define LARGEST 70000

static struct {
	pthread_barrier_t barrier;
	char names[RANKS][RIG_NAME_SIZE];
	atomic_long kib;
	int descriptors[RANKS];
} * shared;

static long stated_kib(const char *path, const char *name)
{
	FILE *file = fopen(path, "r");
	char line[256];
	long kib = 0;

	assert_non_null(file);
	while (fgets(line, sizeof(line), file)) {
		if (!strncmp(line, name, strlen(name)))
			kib = strtol(line + strlen(name), NULL, 10);
	}
	fclose(file);
	return kib;
}

/* This process's share of what it maps, with its page tables, once all have come this far. */
static long settled_kib(void)
{
	long kib;

	pthread_barrier_wait(&shared->barrier);
	kib = stated_kib("/proc/self/smaps_rollup", "Pss:") +
	      stated_kib("/proc/self/status", "VmPTE:");
	pthread_barrier_wait(&shared->barrier);
	return kib;
}

/* The payloads are equal, so that one buffer can take them all. */
static void exchange_with_all(int rank, const char *out, char *in, size_t len)
{
	memset(in, 0, len);
	for (uintptr_t peer = 0; peer < RANKS; peer++)
		post(fi_trecv(a->ep, in, len, NULL, peer, len, 0, CONTEXT(peer)));
	pthread_barrier_wait(&shared->barrier);
	for (int i = 0; i < RANKS; i++)
		post(fi_tsenddata(a->ep, out, len, NULL, rank, (rank + i) % RANKS, len,
				  CONTEXT(RANKS)));
	for (uintptr_t peer = 0; peer < RANKS; peer++) {
		assert_int_equal(await(a, peer).data, peer);
		await(a, RANKS);
	}
	assert_pattern(in, len, 1);
}

static void be_rank(int rank)
{
	char *out = rig_pattern(LARGEST, 1), *in = rig_pattern(LARGEST, 2);
	long before_kib = settled_kib();

	a = node_open((struct node_options){ 0 });
	memcpy(shared->names[rank], a->name, RIG_NAME_SIZE);
	pthread_barrier_wait(&shared->barrier);
	assert_int_equal(fi_av_insert(a->av, shared->names, RANKS, NULL, 0, NULL), RANKS);
	for (size_t len = 7; len <= LARGEST; len *= 10)
		exchange_with_all(rank, out, in, len);
	shared->descriptors[rank] = count_entries("/proc/self/fd");
	shared->kib += settled_kib() - before_kib;
	node_close(a);
}

static void a_full_node_fits(void **state)
{
	pthread_barrierattr_t between_processes;
	struct fi_info *info;
	int status;

	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	pthread_barrierattr_init(&between_processes);
	pthread_barrierattr_setpshared(&between_processes, PTHREAD_PROCESS_SHARED);
	pthread_barrier_init(&shared->barrier, &between_processes, RANKS);
	assert_int_equal(fi_getinfo(RIG_API, NULL, NULL, 0, NULL, &info), 0);
	fi_freeinfo(info);
	fflush(NULL);
	for (int rank = 0; rank < RANKS; rank++) {
		if (!fork()) {
			rig_become_child();
			be_rank(rank);
			_exit(0);
		}
	}
	for (int rank = 0; rank < RANKS; rank++)
		assert_true(wait(&status) > 0 && !status);
	print_message("%ld KiB a rank, and %d descriptors\n", shared->kib / RANKS,
		      shared->descriptors[0]);
	assert_in_range(shared->kib / RANKS, 1, 3072);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = { rig_test(a_full_node_fits) };

	return rig_main(argc, argv, tests);
}
