/* Blocking calls sleep, wake and time out. */
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

#include "rig.h"

enum {
	DONE = 1
};

static uint64_t cpu_ns(void)
{
	struct timespec time;

	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
	return time.tv_sec * SLUICE_SECOND + time.tv_nsec;
}

static void answer_late(struct node *self, fi_addr_t parent)
{
	for (;;) {
		struct fi_cq_tagged_entry entry;

		post(fi_trecv(self->ep, NULL, 0, NULL, parent, 0, 0, CONTEXT(DONE)));
		assert_int_equal(fi_cq_sread(self->cq, &entry, 1, NULL, -1), 1);
		usleep(entry.data * 1000);
		post(fi_tinject(self->ep, NULL, 0, parent, 0));
	}
}

static void ask(struct process peer, unsigned int delay_ms)
{
	post(fi_trecv(a->ep, NULL, 0, NULL, peer.addr, 0, 0, CONTEXT(DONE)));
	post(fi_tinjectdata(a->ep, NULL, 0, delay_ms, peer.addr, 0));
}

static void wait_in_sread(void)
{
	struct fi_cq_tagged_entry entry;

	assert_int_equal(fi_cq_sread(a->cq, &entry, 1, NULL, RIG_PATIENCE_MS), 1);
}

static void wait_on_the_counter(void)
{
	static uint64_t received;
	struct fi_cq_tagged_entry entry;

	assert_int_equal(fi_cntr_wait(a->cntr, ++received, RIG_PATIENCE_MS), 0);
	assert_int_equal(fi_cq_read(a->cq, &entry, 1), 1);
}

static void wait_on_the_descriptor(void)
{
	struct pollfd waiting = { .events = POLLIN };
	struct fi_cq_tagged_entry entry;
	struct fid *fid = &a->cq->fid;

	assert_int_equal(fi_control(fid, FI_GETWAIT, &waiting.fd), 0);
	while (fi_cq_read(a->cq, &entry, 1) != 1) {
		if (!fi_trywait(a->fabric, &fid, 1))
			assert_int_equal(poll(&waiting, 1, RIG_PATIENCE_MS), 1);
	}
}

/*
 * Many short waits look for a lost wake-up. A long one takes under 1% of the CPU, or 10% of the
 * guest's emulated one; it gets three tries, since a loaded machine charges for others' interrupts.
 */
static void check_waiting(void (*wait)(void), enum fi_wait_obj object)
{
	const uint64_t idle_ms = 1000, percent = getenv("IN_GUEST") ? 10 : 1;
	uint64_t used_ns = UINT64_MAX, allowed_ns = idle_ms * SLUICE_MS * percent / 100;
	struct process peer;

	a = node_open((struct node_options){ .wait = object, .counted = FI_RECV });
	peer = process_start(a, answer_late);
	for (unsigned int i = 0; i < rig_scaled(200); i++) {
		ask(peer, i % 8 == 0);
		wait();
	}
	for (int attempt = 0; attempt < 3 && used_ns > allowed_ns; attempt++) {
		uint64_t start_ns = cpu_ns();

		ask(peer, idle_ms);
		wait();
		used_ns = cpu_ns() - start_ns;
	}
	print_message("idle: %.2f%% of a CPU\n", 100.0 * used_ns / (idle_ms * SLUICE_MS));
	assert_in_range(used_ns, 0, allowed_ns);
}

static void a_blocking_read_sleeps_and_wakes(void **state)
{
	check_waiting(wait_in_sread, FI_WAIT_UNSPEC);
}

static void a_counter_wait_sleeps_and_wakes(void **state)
{
	check_waiting(wait_on_the_counter, FI_WAIT_UNSPEC);
}

static void a_descriptor_sleeps_and_wakes(void **state)
{
	check_waiting(wait_on_the_descriptor, FI_WAIT_FD);
}

static void waits_time_out(void **state)
{
	struct fi_cq_tagged_entry entry;
	uint64_t start_ns;

	open_pair(.wait = FI_WAIT_UNSPEC, .counted = FI_RECV);
	start_ns = sluice_monotonic_ns();
	assert_int_equal(fi_cq_sread(a->cq, &entry, 1, NULL, 30), -FI_EAGAIN);
	assert_int_equal(fi_cntr_wait(a->cntr, 1, 30), -FI_ETIMEDOUT);
	assert_true(sluice_monotonic_ns() - start_ns >= 60 * SLUICE_MS);
	assert_int_equal(fi_cq_sread(a->cq, &entry, 1, NULL, 0), -FI_EAGAIN);
	assert_int_equal(fi_cntr_wait(a->cntr, 1, 0), -FI_ETIMEDOUT);
	assert_int_equal(fi_cntr_wait(a->cntr, 0, 0), 0);
}

static void trywait_refuses_while_a_completion_is_queued(void **state)
{
	struct fid *fid;

	open_pair(.wait = FI_WAIT_FD);
	fid = &a->cq->fid;
	post(fi_trecv(a->ep, NULL, 0, NULL, b->addr, 0, 0, CONTEXT(DONE)));
	assert_int_equal(fi_cancel(&a->ep->fid, CONTEXT(DONE)), 0);
	assert_int_equal(fi_trywait(a->fabric, &fid, 1), -FI_EAGAIN);
	await_error(a, DONE, FI_ECANCELED);
	poll_until(fi_trywait(a->fabric, &fid, 1) == 0);
}

static void *add_and_send(void *unused)
{
	usleep(20000);
	fi_cntr_add(a->cntr, 1);
	usleep(20000);
	fi_tinject(a->ep, NULL, 0, a->addr, 0);
	return NULL;
}

static void *signal_the_queue(void *unused)
{
	usleep(20000);
	fi_cq_signal(a->cq);
	return NULL;
}

static void another_thread_ends_a_wait(void **state)
{
	struct fi_cq_tagged_entry entry;
	pthread_t thread;

	open_pair(.wait = FI_WAIT_UNSPEC, .counted = FI_WRITE);
	post(fi_trecv(a->ep, NULL, 0, NULL, a->addr, 0, 0, CONTEXT(DONE)));
	pthread_create(&thread, NULL, add_and_send, NULL);
	assert_int_equal(fi_cntr_wait(a->cntr, 1, -1), 0);
	assert_int_equal(fi_cq_sread(a->cq, &entry, 1, NULL, -1), 1);
	pthread_join(thread, NULL);
	pthread_create(&thread, NULL, signal_the_queue, NULL);
	assert_true(fi_cq_sread(a->cq, &entry, 1, NULL, -1) < 0);
	pthread_join(thread, NULL);
}

static atomic_int sleeper;

static void *sleep_on_the_queue(void *unused)
{
	struct fi_cq_tagged_entry entry;

	sleeper = (int)syscall(SYS_gettid);
	return CONTEXT(fi_cq_sread(a->cq, &entry, 1, NULL, -1));
}

static bool sleeper_sleeps(void)
{
	char path[64], call[16] = "";
	FILE *file;

	sprintf(path, "/proc/self/task/%d/syscall", sleeper);
	file = fopen(path, "r");
	assert_true(file && fgets(call, sizeof(call), file));
	fclose(file);
	return strtol(call, NULL, 10) == SYS_ppoll;
}

/* Otherwise the other threads would spin until the sleeper got a CPU. */
static void a_signal_that_wakes_a_sleeper_ends_no_later_wait(void **state)
{
	struct fi_cq_tagged_entry entry;
	uint64_t start_ns;
	pthread_t thread;
	void *result;

	a = node_open((struct node_options){ .wait = FI_WAIT_UNSPEC });
	for (int round = 0; round < 4; round++) {
		sleeper = 0;
		pthread_create(&thread, NULL, sleep_on_the_queue, NULL);
		poll_until(sleeper && sleeper_sleeps());
		start_ns = sluice_monotonic_ns();
		fi_cq_signal(a->cq);
		assert_int_equal(fi_cq_sread(a->cq, &entry, 1, NULL, 10), -FI_EAGAIN);
		assert_true(sluice_monotonic_ns() - start_ns >= 10 * SLUICE_MS);
		pthread_join(thread, &result);
		assert_ptr_equal(result, CONTEXT(-FI_EAGAIN));
	}
	/* With nobody waiting, it is kept for the next. */
	fi_cq_signal(a->cq);
	assert_int_equal(fi_cq_sread(a->cq, &entry, 1, NULL, -1), -FI_EAGAIN);
}

static void ignore(int number)
{
}

/* As under a sampling profiler. */
static void signals_lose_nothing(void **state)
{
	struct itimerval often = { { 0, 1000 }, { 0, 1000 } }, never = { 0 };
	struct sigaction action = { .sa_handler = ignore };
	struct fi_cq_tagged_entry entry;
	struct process peer;

	a = node_open((struct node_options){ .wait = FI_WAIT_UNSPEC });
	peer = process_start(a, answer_late);
	sigaction(SIGALRM, &action, NULL);
	setitimer(ITIMER_REAL, &often, NULL);
	for (int i = 0; i < 10; i++) {
		ssize_t result;

		ask(peer, 5);
		do
			result = fi_cq_sread(a->cq, &entry, 1, NULL, RIG_PATIENCE_MS);
		while (result == -FI_EINTR || result == -FI_EAGAIN);
		assert_int_equal(result, 1);
	}
	setitimer(ITIMER_REAL, &never, NULL);
}

static void a_signal_handler_ends_a_blocking_read(void **state)
{
	struct itimerval often = { { 0, 5000 }, { 0, 5000 } }, never = { 0 };
	struct sigaction action = { .sa_handler = ignore };
	uint64_t start_ns = sluice_monotonic_ns();
	struct fi_eq_attr attr = { .wait_obj = FI_WAIT_UNSPEC };
	struct fi_cq_tagged_entry entry;
	struct fid_eq *eq;

	a = node_open((struct node_options){ .wait = FI_WAIT_UNSPEC, .counted = FI_SEND });
	assert_int_equal(fi_eq_open(a->fabric, &attr, &eq, NULL), 0);
	sigaction(SIGALRM, &action, NULL);
	setitimer(ITIMER_REAL, &often, NULL);
	assert_int_equal(fi_cq_sread(a->cq, &entry, 1, NULL, RIG_PATIENCE_MS), -FI_EAGAIN);
	assert_int_equal(fi_eq_sread(eq, NULL, &entry, sizeof(entry), RIG_PATIENCE_MS, 0),
			 -FI_EAGAIN);
	assert_true(sluice_monotonic_ns() - start_ns < RIG_PATIENCE_MS * SLUICE_MS);

	/* A counter has no way to say so, and waits on. */
	start_ns = sluice_monotonic_ns();
	assert_int_equal(fi_cntr_wait(a->cntr, 1, 30), -FI_ETIMEDOUT);
	assert_true(sluice_monotonic_ns() - start_ns >= 30 * SLUICE_MS);
	setitimer(ITIMER_REAL, &never, NULL);
	assert_int_equal(fi_close(&eq->fid), 0);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_blocking_read_sleeps_and_wakes),
		rig_test(a_counter_wait_sleeps_and_wakes),
		rig_test(a_descriptor_sleeps_and_wakes),
		rig_test(waits_time_out),
		rig_test(trywait_refuses_while_a_completion_is_queued),
		rig_test(another_thread_ends_a_wait),
		rig_test(a_signal_that_wakes_a_sleeper_ends_no_later_wait),
		rig_test(signals_lose_nothing),
		rig_test(a_signal_handler_ends_a_blocking_read),
	};

	return rig_main(argc, argv, tests);
}
