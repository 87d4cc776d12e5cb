/* A system clock that is slow to read is read seldom, and still tells the time. */
#include "base/clock.h"

#include "../lib/unit.h"

static unsigned long readings;

int __real_clock_gettime(clockid_t id, struct timespec *time);
int __wrap_clock_gettime(clockid_t id, struct timespec *time);

static uint64_t true_ns(void)
{
	struct timespec time;

	__real_clock_gettime(CLOCK_MONOTONIC, &time);
	return (uint64_t)time.tv_sec * SLUICE_SECOND + (uint64_t)time.tv_nsec;
}

int __wrap_clock_gettime(clockid_t id, struct timespec *time)
{
	for (uint64_t end_ns = true_ns() + SLUICE_US; true_ns() < end_ns;)
		;
	readings++;
	return __real_clock_gettime(id, time);
}

static void estimates_never_go_back_nor_stray(void **state)
{
	const uint64_t error_ns = SLUICE_MS;
	struct sluice_clock clock;
	unsigned long refreshes = 0;

#ifndef __x86_64__
	skip();
#endif
	sluice_clock_open(&clock);
	assert_true(clock.cost_ns >= SLUICE_US);
	while (!(clock.ns_per_cycle > 0))
		sluice_clock_refresh(&clock);
	for (readings = 0; refreshes < 300000; refreshes++) {
		uint64_t last_ns = clock.now_ns, before_ns = true_ns(),
			 now_ns = sluice_clock_refresh(&clock);

		assert_in_range(now_ns, sluice_max(last_ns, before_ns - error_ns),
				true_ns() + error_ns);
	}
	assert_in_range(readings, 1, refreshes / 10);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(estimates_never_go_back_nor_stray),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
