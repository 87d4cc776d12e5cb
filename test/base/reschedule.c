/* When a second thread wakes, so that the scheduler reconsiders a helper thread. */
#include "base/reschedule.h"

#include <sys/timerfd.h>

#include "../lib/unit.h"
#include "base/clock.h"

#define START_NS SLUICE_SECOND

static struct sluice_reschedule reschedule;
static uint64_t timer_ns;

int __real_timerfd_settime(int fd, int flags, const struct itimerspec *timer,
			   struct itimerspec *old);
int __wrap_timerfd_settime(int fd, int flags, const struct itimerspec *timer,
			   struct itimerspec *old);

int __wrap_timerfd_settime(int fd, int flags, const struct itimerspec *timer,
			   struct itimerspec *old)
{
	timer_ns = (uint64_t)timer->it_value.tv_nsec;
	return __real_timerfd_settime(fd, flags, timer, old);
}

static int start(void **state)
{
	timer_ns = 0;
	return sluice_reschedule_start(&reschedule);
}

static int stop(void **state)
{
	sluice_reschedule_stop(&reschedule);
	return 0;
}

static void run_between(uint64_t from_us, uint64_t to_us, bool busy)
{
	sluice_reschedule_after_sleep(&reschedule, START_NS + from_us * SLUICE_US);
	sluice_reschedule_before_sleep(&reschedule, START_NS + to_us * SLUICE_US, busy);
}

static void the_timer_waits_until_the_program_has_caught_up(void **state)
{
	run_between(0, 300, true);
	assert_in_range(timer_ns, 300 * SLUICE_US, 400 * SLUICE_US);
	run_between(400, 900, true);
	assert_in_range(timer_ns, 700 * SLUICE_US, 800 * SLUICE_US);
	run_between(9000, 9100, true);
	assert_in_range(timer_ns, 100 * SLUICE_US, 200 * SLUICE_US);
}

static void a_helper_that_runs_again_is_not_preempted(void **state)
{
	run_between(0, 300, true);
	sluice_reschedule_after_sleep(&reschedule, START_NS + 310 * SLUICE_US);
	assert_int_equal(timer_ns, 0);
}

static void an_idle_helper_wakes_nobody(void **state)
{
	run_between(0, 300, false);
	assert_int_equal(timer_ns, 0);
}

static void a_long_run_does_not_put_the_timer_past_a_tick(void **state)
{
	run_between(0, 5000000, true);
	assert_in_range(timer_ns, SLUICE_MS, 4 * SLUICE_MS);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, stop)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(the_timer_waits_until_the_program_has_caught_up),
		TEST(a_helper_that_runs_again_is_not_preempted),
		TEST(an_idle_helper_wakes_nobody),
		TEST(a_long_run_does_not_put_the_timer_past_a_tick),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
