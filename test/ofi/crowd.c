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
#define FAN_OUT 12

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

/* Sends one long message to each of several peers. Returns how many of them went by `read`. */
static long reads_in_fan_out(bool blocking)
{
	char *out = rig_pattern(LARGEST, 1), *in = rig_buffer(LARGEST);
	struct node *peers[FAN_OUT];
	const char *count;

	setenv("FI_SLUICE_STATS", "1", 1);
	a = node_open((struct node_options){ 0 });
	unsetenv("FI_SLUICE_STATS");
	for (int i = 0; i < FAN_OUT; i++) {
		peers[i] = node_open((struct node_options){ 0 });
		node_insert(a, peers[i]->name);
		post(fi_trecv(peers[i]->ep, in, LARGEST, NULL, FI_ADDR_UNSPEC, 0, 0, CONTEXT(1)));
	}
	for (int i = 0; i < FAN_OUT; i++) {
		assert_int_equal(fi_tsend(a->ep, out, LARGEST, NULL, i, 0, CONTEXT(2)), 0);
		if (blocking)
			await(a, 2);
	}
	for (int i = 0; i < FAN_OUT; i++) {
		await(peers[i], 1);
		if (!blocking)
			await(a, 2);
	}
	assert_pattern(in, LARGEST, 1);
	for (int i = 0; i < FAN_OUT; i++)
		node_close(peers[i]);
	stderr_capture();
	node_close(a);
	count = strstr(stderr_release(), " read=");
	assert_non_null(count);
	return strtol(count + strlen(" read="), NULL, 10);
}

static void only_sends_that_overlap_count_as_a_fan_out(void **state)
{
	/* The chooser may also pick `read`, if preemption makes the sender seem to compute. */
	assert_in_range(reads_in_fan_out(true), 0, FAN_OUT - 8);
	assert_in_range(reads_in_fan_out(false), FAN_OUT - 7, FAN_OUT);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_full_node_fits),
		rig_test(only_sends_that_overlap_count_as_a_fan_out),
	};

	return rig_main(argc, argv, tests);
}
