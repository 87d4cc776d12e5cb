/*
 * The progress thread, in a process that computes or sleeps. Nothing is timed: a step that waited
 * for the thread's housekeeping tick would take so long that the rounds time out.
 */
#include <dirent.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../ofi/rig.h"

#define ROUNDS 150
#define KEY 7
#define PAGE 4096

enum {
	SENT = 1,
	RECEIVED
};

static void check_patience(uint64_t start_ns)
{
	assert_true(sluice_monotonic_ns() - start_ns < RIG_PATIENCE_MS * SLUICE_MS / 2);
}

static void a_target_that_polls_now_and_then_serves_rma(void **state)
{
	char *remote = rig_pattern(PAGE, 1), *local = rig_buffer(PAGE);
	uint64_t start_ns = sluice_monotonic_ns();

	open_pair();
	rig_register(b, remote, PAGE, FI_REMOTE_READ, KEY);
	for (int round = 0; round < ROUNDS; round++, check_patience(start_ns)) {
		b->busy = round % 2;
		rig_poll();
		b->busy = true;
		memset(local, 0, PAGE);
		post(fi_read(a->ep, local, PAGE, NULL, b->addr, 0, KEY, CONTEXT(RECEIVED)));
		await(a, RECEIVED);
		assert_pattern(local, PAGE, 1);
	}
}

static void completed_sends_arrive_while_their_sender_computes(void **state)
{
	static const size_t lengths[] = { 8, 512, 900, 4096 };
	char *out = rig_pattern(PAGE, 2), *in = rig_buffer(PAGE);
	uint64_t start_ns = sluice_monotonic_ns();

	open_pair();
	for (size_t round = 0; round < rig_scaled(ROUNDS); round++, check_patience(start_ns)) {
		size_t len = lengths[round % ARRAY_SIZE(lengths)], count = 1 + round;

		a->busy = false;
		b->busy = true;
		for (size_t i = 0; i < count; i++)
			post(fi_tinject(a->ep, out, len, b->addr, i));
		a->busy = true;
		b->busy = false;
		for (size_t i = 0; i < count; i++) {
			post(fi_trecv(b->ep, in, len, NULL, a->addr, i, 0, CONTEXT(RECEIVED)));
			await(b, RECEIVED);
			assert_pattern(in, len, 2);
		}
	}
}

/* The last byte is watched without a call, so only the two threads can have moved it. */
static void a_transfer_moves_while_both_ends_compute(void **state)
{
	const size_t len = rig_scaled(2 * SLUICE_MIB);
	char *out = rig_buffer(len), *in = rig_buffer(len);
	uint64_t start_ns = sluice_monotonic_ns();

	open_pair(.tx_flags = FI_DELIVERY_COMPLETE);
	for (size_t round = 1; round <= rig_scaled(ROUNDS); round++) {
		out[len - 1] = (char)round;
		post(fi_trecv(b->ep, in, len, NULL, a->addr, 0, 0, CONTEXT(RECEIVED)));
		post(fi_tsend(a->ep, out, len, NULL, b->addr, 0, CONTEXT(SENT)));
		for (; *(volatile char *)&in[len - 1] != (char)round; check_patience(start_ns))
			usleep(500);
		await(a, SENT);
		await(b, RECEIVED);
	}
}

/* Even on a link that has gone idle, and right after a read that returned a receive. */
static void one_poll_after_a_quiet_spell_sees_all_that_has_arrived(void **state)
{
	struct fi_cq_tagged_entry entries[8];

	open_pair(.format = FI_CQ_FORMAT_TAGGED);
	round_trip(a, b);
	a->busy = b->busy = true;
	for (int round = 0; round < 3; round++) {
		usleep(250000);
		for (size_t i = 0; i < ARRAY_SIZE(entries); i++) {
			post(fi_trecv(b->ep, NULL, 0, NULL, a->addr, 0, 0, CONTEXT(RECEIVED)));
			post(fi_tinject(a->ep, NULL, 0, b->addr, 0));
		}
		/* Time to arrive, and too little for a probe to wake the receiver. */
		usleep(rig_scaled(16) == 16 ? 2000 : 200000);
		assert_int_equal(fi_cq_read(b->cq, entries, ARRAY_SIZE(entries)),
				 ARRAY_SIZE(entries));
	}
}

/* Closes the node, which must have been opened with FI_SLUICE_STATS. */
static long closing_counter(struct node *node, const char *name)
{
	const char *at;

	stderr_capture();
	assert_int_equal(fi_close(&node->ep->fid), 0);
	node->ep = NULL;
	at = strstr(stderr_release(), name);
	assert_non_null(at);
	return strtol(at + strlen(name), NULL, 10);
}

static bool open_counted_pair_on_shm(void)
{
	if (strcmp(getenv("FI_SLUICE_LINKS"), "shm") != 0)
		return false;
	setenv("FI_SLUICE_STATS", "1", 1);
	open_pair(.format = FI_CQ_FORMAT_TAGGED);
	unsetenv("FI_SLUICE_STATS");
	round_trip(a, b);
	return true;
}

/*
 * The thread takes everything whenever it serves the endpoint. It does so once for a new endpoint
 * and at the end of each grace time, so we let those pass. Its tick may still fall into a try, but
 * not into each of them.
 */
static void a_receiver_that_takes_one_message_at_a_time_leaves_the_rest(void **state)
{
	long least = LONG_MAX;

	for (int try = 0; try < 5 && least > 4 * 512L; try++, rig_teardown(state)) {
		char *out = rig_pattern(512, 4), *in = rig_buffer(512);

		if (!open_counted_pair_on_shm())
			return;
		b->busy = true;
		usleep(50000);
		for (int i = 0; i < 14; i++)
			post(fi_tinject(a->ep, out, 512, b->addr, i));
		usleep(1000);
		b->busy = false;
		for (int i = 0; i < 14; i++) {
			post(fi_trecv(b->ep, in, 512, NULL, a->addr, i, 0, CONTEXT(RECEIVED)));
			await(b, RECEIVED);
		}
		assert_pattern(in, 512, 4);
		least = sluice_min(least, closing_counter(b, " unexpected_peak="));
	}
	assert_in_range(least, 0, 4 * 512);
}

/* Beyond the budget payloads stay with their sender, and are read ahead in batches. */
static void a_flood_is_received_whole_in_any_order(void **state)
{
	const size_t len = 1000, count = 8192;

	for (size_t stride = 1; stride < count; stride = 16 * stride + 15, rig_teardown(state)) {
		char *out = rig_pattern(len + count, 5), *in = rig_buffer(len);

		if (!open_counted_pair_on_shm())
			return;
		for (size_t i = 0; i < count; i++)
			post(fi_tinject(a->ep, out + i, len, b->addr, 1000 + i));
		round_trip(a, b);
		for (size_t i = 0; i < count; i++) {
			size_t number = (count - 1 - i) * stride % count;

			post(fi_trecv(b->ep, in, len, NULL, a->addr, 1000 + number, 0,
				      CONTEXT(RECEIVED)));
			await(b, RECEIVED);
			assert_memory_equal(in, out + number, len);
		}
		assert_in_range(closing_counter(b, " unexpected_peak="), 0, 5 * SLUICE_MIB);
		assert_int_equal(closing_counter(a, " malformed="), 0);
	}
}

/* Of every thread but this one. */
static long times_asleep(void)
{
	DIR *threads = opendir("/proc/self/task");
	char path[300], line[256];
	long sum = 0;

	assert_non_null(threads);
	for (struct dirent *entry; (entry = readdir(threads));) {
		FILE *status;

		sprintf(path, "/proc/self/task/%s/status", entry->d_name);
		status = strtol(entry->d_name, NULL, 10) != getpid() ? fopen(path, "r") : NULL;
		while (status && fgets(line, sizeof(line), status)) {
			if (!strncmp(line, "voluntary_ctxt_switches:", 24))
				sum += strtol(line + 24, NULL, 10);
		}
		if (status)
			fclose(status);
	}
	closedir(threads);
	return sum;
}

static void a_sleeping_process_wakes_at_most_twice_a_second(void **state)
{
	uint64_t start_ns;
	long before;

	/* On verbs, so that leases are renewed too. */
	setenv("FI_SLUICE_CREDITS", "256", 1);
	open_pair(.tx_flags = FI_DELIVERY_COMPLETE);
	unsetenv("FI_SLUICE_CREDITS");
	round_trip(a, b);
	usleep(1000000);
	start_ns = sluice_monotonic_ns();
	before = times_asleep();
	usleep(2500000);
	assert_in_range(times_asleep() - before, 1,
			2 * (sluice_monotonic_ns() - start_ns) / SLUICE_SECOND);
}

static void a_program_that_polls_after_fi_trywait_is_not_taken_for_asleep(void **state)
{
	const long rounds = rig_scaled(4000);
	struct fid_cq *unused;
	uint64_t start_ns;
	long before;

	open_pair();
	assert_int_equal(fi_cq_open(b->domain, &(struct fi_cq_attr){ .wait_obj = FI_WAIT_FD },
				    &unused, NULL),
			 0);
	while (fi_trywait(b->fabric, &(struct fid *){ &unused->fid }, 1))
		rig_poll();
	start_ns = sluice_monotonic_ns();
	before = times_asleep();
	for (long i = 0; i < rounds; i++)
		round_trip(a, b);
	/* On a busy machine we are away now and then, and the thread rightly steps in. */
	assert_in_range(times_asleep() - before, 0,
			(sluice_monotonic_ns() - start_ns) / (100 * SLUICE_US) + 100);
	assert_int_equal(fi_close(&unused->fid), 0);
}

static char *guarded;
static volatile sig_atomic_t faults;

static void open_page(int number, siginfo_t *info, void *context)
{
	if ((uintptr_t)info->si_addr - (uintptr_t)guarded >= PAGE ||
	    mprotect(guarded, PAGE, PROT_READ | PROT_WRITE))
		_exit(3);
	faults++;
}

/* As an incremental checkpointer or a garbage collector tracks writes. */
static void the_programs_fault_handler_runs_for_the_thread(void **state)
{
	struct sigaction action = { .sa_sigaction = open_page, .sa_flags = SA_SIGINFO }, saved;

	guarded = mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	sigaction(SIGSEGV, &action, &saved);
	open_pair(.tx_flags = FI_DELIVERY_COMPLETE);
	post(fi_trecv(b->ep, guarded, 512, NULL, a->addr, 0, 0, CONTEXT(RECEIVED)));
	b->busy = true;
	post(fi_tsend(a->ep, rig_pattern(512, 3), 512, NULL, b->addr, 0, CONTEXT(SENT)));
	await(a, SENT);
	sigaction(SIGSEGV, &saved, NULL);
	assert_int_equal(faults, 1);
	assert_pattern(guarded, 512, 3);
	munmap(guarded, PAGE);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_target_that_polls_now_and_then_serves_rma),
		rig_test(completed_sends_arrive_while_their_sender_computes),
		rig_test(a_transfer_moves_while_both_ends_compute),
		rig_test(one_poll_after_a_quiet_spell_sees_all_that_has_arrived),
		rig_test(a_receiver_that_takes_one_message_at_a_time_leaves_the_rest),
		rig_test(a_flood_is_received_whole_in_any_order),
		rig_test(a_sleeping_process_wakes_at_most_twice_a_second),
		rig_test(a_program_that_polls_after_fi_trywait_is_not_taken_for_asleep),
		rig_test(the_programs_fault_handler_runs_for_the_thread),
	};

	return rig_main(argc, argv, tests);
}
