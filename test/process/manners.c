/* The provider is a guest in someone else's process: forks, signals, descriptors and leaks. */
#include <dirent.h>
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../ofi/rig.h"

enum {
	SENT = 1,
	RECEIVED
};

static volatile sig_atomic_t ticks;

static void begin_transfer(char *out, char *in, size_t len, uint64_t seed)
{
	fill(out, len, seed);
	post(fi_trecv(b->ep, in, len, NULL, a->addr, 0, 0, CONTEXT(RECEIVED)));
	post(fi_tsend(a->ep, out, len, NULL, b->addr, 0, CONTEXT(SENT)));
}

static void end_transfer(const char *in, size_t len, uint64_t seed)
{
	await(a, SENT);
	await(b, RECEIVED);
	assert_pattern(in, len, seed);
}

/* The same buffers serve every round, so that where they can be pinned they are. */
static void children_come_and_go_in_mid_transfer(void **state)
{
	const size_t len = rig_scaled(4 * SLUICE_MIB);
	char *out = rig_buffer(len), *in = rig_buffer(len);

	open_pair();
	for (int round = 0; round < 24; round++) {
		struct process child = { 0 };

		begin_transfer(out, in, len, round);
		fflush(NULL);
		if (round % 12 == 11)
			/* NOLINTNEXTLINE(cert-env33-c) */
			assert_int_equal(WEXITSTATUS(system("exit 7")), 7);
		else if (round % 6 == 5 || !round)
			child.pid = fork() ?: -1;
		if (child.pid < 0) {
			memset(out, 0, len);
			memset(in, 0, len);
			/* This runs libfabric's destructor, and the provider's cleanup. */
			exit(0);
		}
		end_transfer(in, len, round);
		if (child.pid)
			process_join(child);
	}
}

static void on_tick(int number)
{
	ticks++;
}

/* As under a sampling profiler, from before the open until after the close. */
static void a_timer_signal_disturbs_nothing(void **state)
{
	struct itimerval often = { { 0, 1000 }, { 0, 1000 } }, never = { 0 };
	const size_t largest = rig_scaled(2 * SLUICE_MIB);
	char *out = rig_buffer(largest), *in = rig_buffer(largest);

	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = on_tick }, NULL);
	setitimer(ITIMER_REAL, &often, NULL);
	stderr_capture();
	for (int round = 0; round < 3 || ticks < 400; round++) {
		open_pair(.tx_flags = round % 2 ? FI_DELIVERY_COMPLETE : 0);
		for (size_t len = largest; len; len /= 4) {
			begin_transfer(out, in, len, len + round);
			end_transfer(in, len, len + round);
		}
		node_close(a);
		node_close(b);
	}
	setitimer(ITIMER_REAL, &never, NULL);
	assert_string_equal(stderr_release(), "");
}

/* Calls `check` while every kind of thread and descriptor exists, and again after the close. */
static void during_and_after_a_job(void (*check)(void))
{
	const size_t len = rig_scaled(4 * SLUICE_MIB);
	char *out = rig_buffer(len), *in = rig_buffer(len);

	open_pair(.wait = FI_WAIT_FD, .counted = FI_SEND);
	for (int round = 0; round < 8; round++) {
		begin_transfer(out, in, len, round);
		end_transfer(in, len, round);
	}
	check();
	node_close(a);
	node_close(b);
	check();
}

#define BIT_OF(signal) (1 << ((signal)-1))
/* These go to the thread that causes them, and must reach the program's handler. */
#define FAULTS                                                                                  \
	(BIT_OF(SIGSEGV) | BIT_OF(SIGBUS) | BIT_OF(SIGFPE) | BIT_OF(SIGILL) | BIT_OF(SIGTRAP) | \
	 BIT_OF(SIGSYS))

static struct sigaction actions[NSIG];
static sigset_t mask;

/* The mask of a thread, or `if_ended` if it has just ended. */
static uint64_t blocked_signals(const char *thread, uint64_t if_ended)
{
	uint64_t blocked = if_ended;
	char path[300], line[256];
	FILE *status;

	sprintf(path, "/proc/self/task/%s/status", thread);
	status = fopen(path, "r");
	while (status && fgets(line, sizeof(line), status) &&
	       strncmp(line, "Threads:\t0", 10) != 0) {
		if (!strncmp(line, "SigBlk:", 7))
			blocked = strtoull(line + 7, NULL, 16) & 0x7fffffff;
	}
	if (status)
		fclose(status);
	return blocked;
}

/* glibc blocks every signal in a thread that has yet to run, is starting another, or is ending. */
static void assert_thread_blocks_signals(const char *thread)
{
	const uint64_t all = 0x7ffbfeff, wanted = all & ~FAULTS;
	uint64_t blocked;

	for (int ms = 0; (blocked = blocked_signals(thread, wanted)) == all && ms < RIG_PATIENCE_MS;
	     ms++)
		usleep(1000);
	assert_int_equal(blocked, wanted);
}

static void assert_signals_untouched(void)
{
	DIR *threads = opendir("/proc/self/task");
	struct sigaction action;
	sigset_t now;

	sigprocmask(SIG_SETMASK, NULL, &now);
	for (int number = 1; number < NSIG; number++) {
		if (sigaction(number, NULL, &action))
			continue;
		assert_ptr_equal(action.sa_handler, actions[number].sa_handler);
		assert_int_equal(action.sa_flags, actions[number].sa_flags);
		assert_int_equal(sigismember(&now, number), sigismember(&mask, number));
	}
	assert_non_null(threads);
	for (struct dirent *entry; (entry = readdir(threads));) {
		if (entry->d_name[0] != '.' && strtol(entry->d_name, NULL, 10) != getpid())
			assert_thread_blocks_signals(entry->d_name);
	}
	closedir(threads);
}

static void signals_stay_the_applications(void **state)
{
	sigemptyset(&mask);
	sigaddset(&mask, SIGUSR2);
	sigprocmask(SIG_SETMASK, &mask, NULL);
	for (int number = 1; number < NSIG; number++)
		sigaction(number, NULL, &actions[number]);
	during_and_after_a_job(assert_signals_untouched);
}

static int count_inheritable(void)
{
	int count = 0;

	for (int fd = 0; fd < 1024; fd++)
		count += fcntl(fd, F_GETFD) == 0;
	return count;
}

static int inheritable;

static void assert_none_inheritable(void)
{
	assert_int_equal(count_inheritable(), inheritable);
}

static void no_descriptor_is_inherited(void **state)
{
	inheritable = count_inheritable();
	during_and_after_a_job(assert_none_inheritable);
}

struct usage {
	int descriptors, mappings;
	size_t heap;
};

static struct usage usage_now(void)
{
	struct usage usage = { .descriptors = count_entries("/proc/self/fd") };
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[512];

	assert_non_null(maps);
	/* Those of files and devices: allocators and stack caches keep anonymous ones. */
	while (fgets(line, sizeof(line), maps))
		usage.mappings += !!strchr(line, '/');
	fclose(maps);
#if __GLIBC_PREREQ(2, 33)
	usage.heap = mallinfo2().uordblks + mallinfo2().hblkhd;
#endif
	return usage;
}

static void cycle(char *out, char *in, size_t len)
{
	open_pair(.wait = FI_WAIT_FD, .counted = FI_SEND);
	rig_register(b, in, len, FI_REMOTE_WRITE, 1);
	begin_transfer(out, in, len, len);
	end_transfer(in, len, len);
	/* A message and a receive that never meet are left for the close. */
	post(fi_tsend(a->ep, out, len, NULL, b->addr, 1, NULL));
	post(fi_trecv(b->ep, in, len, NULL, a->addr, 2, 0, NULL));
	node_close(a);
	node_close(b);
}

static void opening_and_closing_leaks_nothing(void **state)
{
	const int cycles = rig_setting("CYCLES", rig_scaled(60));
	char *out = rig_buffer(SLUICE_MIB), *in = rig_buffer(SLUICE_MIB);
	struct usage before, after;

	for (int i = 0; i < 6; i++)
		cycle(out, in, (size_t)200 << i % 3 * 5);
	before = usage_now();
	for (int i = 0; i < cycles; i++)
		cycle(out, in, (size_t)200 << i % 3 * 5);
	after = usage_now();
	print_message("%d cycles: heap %zu to %zu bytes\n", cycles, before.heap, after.heap);
	assert_int_equal(after.descriptors, before.descriptors);
	assert_int_equal(after.mappings, before.mappings);
	/* Freed blocks in malloc's per-thread cache count as used. CI's LeakSanitizer is exact. */
	assert_in_range(after.heap, 0, before.heap + 24 * SLUICE_KIB);
	poll_until(count_entries("/proc/self/task") == 1);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(children_come_and_go_in_mid_transfer),
		rig_test(a_timer_signal_disturbs_nothing),
		rig_test(signals_stay_the_applications),
		rig_test(no_descriptor_is_inherited),
		rig_test(opening_and_closing_leaks_nothing),
	};

	return rig_main(argc, argv, tests);
}
