/* How the UDP link spaces out its looks at a quiet socket. */
#include "link/udp/poll_backoff.h"

#include "../lib/unit.h"

static uint64_t time_ns = SLUICE_SECOND;

static uint64_t read_time(struct sluice_clock *clock)
{
	return time_ns;
}

static struct sluice_clock quick_clock = { .cost_ns = 20, .read = read_time };

struct looks {
	unsigned int count;
	uint64_t longest_gap_ns;
};

static struct looks poll_in_vain(struct sluice_poll_backoff *poll_backoff,
				 struct sluice_clock *clock, unsigned int polls, uint64_t step_ns)
{
	struct looks looks = { 0 };

	for (uint64_t looked_ns = time_ns; polls--; time_ns += step_ns) {
		if (sluice_poll_backoff_skips(poll_backoff, clock))
			continue;
		sluice_poll_backoff_found_nothing(poll_backoff);
		looks.count++;
		looks.longest_gap_ns = sluice_max(looks.longest_gap_ns, time_ns - looked_ns);
		looked_ns = time_ns;
	}
	return looks;
}

static void rapid_polls_seldom_look_and_never_leave_it_long(void **state)
{
	struct looks looks =
		poll_in_vain(&(struct sluice_poll_backoff){ 0 }, &quick_clock, 100000, 50);

	assert_in_range(looks.count, 1000, 2000);
	assert_in_range(looks.longest_gap_ns, SLUICE_POLL_BACKOFF_LONGEST_GAP_NS, 4300);
}

static void a_short_backoff_delays_little(void **state)
{
	struct looks looks =
		poll_in_vain(&(struct sluice_poll_backoff){ 0 }, &quick_clock, 320, 50);

	assert_in_range(looks.longest_gap_ns, 100, 320 * 50 / SLUICE_POLL_BACKOFF_PART + 200);
}

static void rare_polls_all_look(void **state)
{
	struct sluice_poll_backoff poll_backoff = { 0 };

	assert_int_equal(poll_in_vain(&poll_backoff, &quick_clock, 100, 5 * SLUICE_US).count, 100);
	for (unsigned int rapid = 1000; rapid < 1004; rapid++) {
		poll_in_vain(&poll_backoff, &quick_clock, rapid, 50);
		time_ns += SLUICE_MS;
		assert_int_equal(poll_in_vain(&poll_backoff, &quick_clock, 100, SLUICE_MS).count,
				 100);
	}
}

static void traffic_ends_the_backoff(void **state)
{
	struct sluice_poll_backoff poll_backoff = { 0 };

	poll_in_vain(&poll_backoff, &quick_clock, 10000, 50);
	sluice_poll_backoff_end(&poll_backoff);
	assert_int_equal(
		poll_in_vain(&poll_backoff, &quick_clock, SLUICE_POLL_BACKOFF_AFTER_LOOKS + 1, 50)
			.count,
		SLUICE_POLL_BACKOFF_AFTER_LOOKS + 1);
}

static void a_clock_dearer_than_a_look_is_left_alone(void **state)
{
	struct sluice_clock slow = { .cost_ns = SLUICE_US };

	assert_int_equal(poll_in_vain(&(struct sluice_poll_backoff){ 0 }, &slow, 1000, 50).count,
			 1000);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(rapid_polls_seldom_look_and_never_leave_it_long),
		cmocka_unit_test(a_short_backoff_delays_little),
		cmocka_unit_test(rare_polls_all_look),
		cmocka_unit_test(traffic_ends_the_backoff),
		cmocka_unit_test(a_clock_dearer_than_a_look_is_left_alone),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
