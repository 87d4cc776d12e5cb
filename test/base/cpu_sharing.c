/* What a rank concludes from its yields: who else uses its CPU, and whether to yield to them. */
#include "base/cpu_sharing.h"

#include "../lib/unit.h"

#define SLICE_NS (3 * SLUICE_MS)

static struct sluice_cpu_sharing sharing;
static uint64_t now_ns;

static int set_up(void **state)
{
	sharing = (struct sluice_cpu_sharing){ 0 };
	now_ns = SLUICE_SECOND;
	return 0;
}

/* Waits for the next test, in which another thread runs that long. Returns the conclusion. */
static bool shared_after(uint64_t away_ns)
{
	uint64_t began_ns = sluice_max(now_ns, sharing.test_ns);

	now_ns = began_ns + away_ns;
	sluice_cpu_sharing_tested(&sharing, away_ns, began_ns, now_ns, 0);
	return now_ns < sharing.until_ns;
}

static void a_rank_that_yields_back_shares_the_cpu_until_it_leaves(void **state)
{
	assert_true(shared_after(300 * SLUICE_US));
	for (int i = 0; i < 100; i++)
		assert_true(shared_after(5 * SLUICE_US));
	for (int i = 0; i < 20; i++)
		shared_after(0);
	assert_false(shared_after(0));
}

static void a_helper_threads_turn_means_nothing(void **state)
{
	for (int i = 0; i < 100; i++)
		assert_false(shared_after(i % 3 ? 0 : 10 * SLUICE_US));
}

/* The scheduler lets some yields return at once. */
static void a_busy_stranger_gets_few_slices_from_us(void **state)
{
	uint64_t given_ns = 0, end_ns = now_ns + 10 * SLUICE_SECOND;

	for (; now_ns < end_ns; given_ns += SLICE_NS)
		assert_false(shared_after(SLICE_NS) || shared_after(0));
	assert_in_range(given_ns, 0, SLUICE_SECOND / 4);
}

static void ranks_that_took_each_other_for_strangers_try_again_together(void **state)
{
	struct sluice_cpu_sharing other;

	for (int i = 0; i < 10; i++)
		shared_after(SLICE_NS);
	other = sharing;
	shared_after(SLICE_NS);
	sluice_cpu_sharing_tested(&other, true, now_ns, now_ns + SLICE_NS, 0);
	assert_int_equal(other.test_ns, sharing.test_ns);
	assert_true(shared_after(300 * SLUICE_US));
}

#define TEST(name) cmocka_unit_test_setup(name, set_up)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_rank_that_yields_back_shares_the_cpu_until_it_leaves),
		TEST(a_helper_threads_turn_means_nothing),
		TEST(a_busy_stranger_gets_few_slices_from_us),
		TEST(ranks_that_took_each_other_for_strangers_try_again_together),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
