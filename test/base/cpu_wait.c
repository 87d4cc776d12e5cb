/* Telling a thread that waits for a CPU from one that computes or sleeps. */
#include "base/cpu_wait.h"

#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include "../lib/unit.h"
#include "base/watchdog.h"

#define YIELD_NS SLUICE_MS
#define START_NS SLUICE_SECOND

/* This thread plays the application: it is runnable, has 0 CPUs, and the times are made up. */
static struct sluice_cpu_wait cpu_wait;

static long sleeps_at_yield;

static long sleeps(void)
{
	struct rusage usage;

	getrusage(RUSAGE_THREAD, &usage);
	return usage.ru_nvcsw;
}

static int yield_for_long(void **state)
{
	sleeps_at_yield = sleeps();
	for (int i = 0; i < 16; i++)
		sluice_cpu_wait_yielded(YIELD_NS);
	return 0;
}

static int start(void **state)
{
	cpu_wait = (struct sluice_cpu_wait){ 0 };
	return yield_for_long(state);
}

static uint64_t pause_after(uint64_t polled_ns, uint64_t waited_ns)
{
	return sluice_cpu_wait_pause_ns(&cpu_wait, polled_ns, START_NS + waited_ns, 0);
}

/* A page fault can make the thread sleep, which rules out a pause until it yields again. */
static uint64_t expect_pause(uint64_t polled_ns, uint64_t waited_ns)
{
	uint64_t pause_ns;

	for (int tries = 0; !(pause_ns = pause_after(polled_ns, waited_ns)); tries++) {
		assert_true(tries < 100 && sleeps() != sleeps_at_yield);
		yield_for_long(NULL);
	}
	return pause_ns;
}

static void compute_for(uint64_t ns)
{
	clock_t end = clock() + (clock_t)(ns * CLOCKS_PER_SEC / SLUICE_SECOND);

	while (clock() < end)
		;
}

static void pauses_grow_while_the_thread_hardly_runs(void **state)
{
	uint64_t first_ns = expect_pause(1, 0);

	assert_true(first_ns >= YIELD_NS);
	assert_true(expect_pause(1, 200 * SLUICE_MS) > first_ns);
}

static void a_thread_that_has_a_cpu_is_not_waited_for(void **state)
{
	pause_after(1, 0);
	compute_for(2 * SLUICE_MS);
	assert_int_equal(pause_after(1, 3 * SLUICE_MS), 0);
}

static void a_thread_that_computes_is_not_waited_for_until_it_polls(void **state)
{
	pause_after(1, 0);
	compute_for(12 * SLUICE_MS);
	assert_int_equal(pause_after(1, 200 * SLUICE_MS), 0);
	expect_pause(2, 200 * SLUICE_MS);
}

static void a_job_that_was_suspended_in_a_yield_misses_no_tick(void **state)
{
	sluice_cpu_wait_yielded(3600 * SLUICE_SECOND);
	assert_in_range(expect_pause(1, 0), 1, SLUICE_TICK_NS / 2);
	assert_int_equal(pause_after(1, SLUICE_TICK_NS), 0);
}

static void a_thread_that_has_slept_since_its_yields_is_not_waited_for(void **state)
{
	usleep(1000);
	assert_int_equal(pause_after(1, 0), 0);
}

static void a_host_with_few_runnable_threads_has_no_pauses(void **state)
{
	expect_pause(1, 0);
	assert_int_equal(sluice_cpu_wait_pause_ns(&cpu_wait, 2, START_NS, 1000000), 0);
}

static void quick_yields_end_the_waiting(void **state)
{
	sluice_cpu_wait_yielded(SLUICE_US);
	expect_pause(1, 0);
	for (int i = 0; i < 4; i++)
		sluice_cpu_wait_yielded(SLUICE_US);
	assert_int_equal(pause_after(2, 0), 0);
}

static void *yield_and_sleep(void *barrier)
{
	yield_for_long(NULL);
	pthread_barrier_wait(barrier);
	pthread_barrier_wait(barrier);
	return NULL;
}

static void a_thread_that_sleeps_or_has_ended_is_not_waited_for(void **state)
{
	pthread_barrier_t barrier;
	uint64_t polls = 0;
	pthread_t thread;

	pthread_barrier_init(&barrier, NULL, 2);
	assert_int_equal(pthread_create(&thread, NULL, yield_and_sleep, &barrier), 0);
	pthread_barrier_wait(&barrier);
	for (; pause_after(++polls, 0); usleep(1000))
		assert_true(polls < 20000);
	pthread_barrier_wait(&barrier);
	pthread_join(thread, NULL);
	for (; pause_after(++polls, 0); usleep(1000))
		assert_true(polls < 20000);
	pthread_barrier_destroy(&barrier);
}

#define TEST(name) cmocka_unit_test_setup(name, start)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(pauses_grow_while_the_thread_hardly_runs),
		TEST(a_thread_that_has_a_cpu_is_not_waited_for),
		TEST(a_thread_that_computes_is_not_waited_for_until_it_polls),
		TEST(a_job_that_was_suspended_in_a_yield_misses_no_tick),
		TEST(a_thread_that_has_slept_since_its_yields_is_not_waited_for),
		TEST(a_host_with_few_runnable_threads_has_no_pauses),
		TEST(quick_yields_end_the_waiting),
		TEST(a_thread_that_sleeps_or_has_ended_is_not_waited_for),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
