/* When a rank that may share its CPU yields it. */
#include "base/spin_limit.h"

#include <sched.h>
#include <sys/resource.h>

#include "../lib/unit.h"
#include "base/clock.h"

static bool others_wait;
static long switches;

/* A kernel whose calls are slow, whether or not they switch. */
int sched_yield(void)
{
	uint64_t end_ns = sluice_monotonic_ns() + 5 * SLUICE_US;

	while (sluice_monotonic_ns() < end_ns)
		;
	switches += others_wait;
	return 0;
}

int getrusage(__rusage_who_t who, struct rusage *usage)
{
	*usage = (struct rusage){ .ru_nivcsw = switches };
	return 0;
}

static unsigned int polls_until_yield(struct sluice_spin_limit *spin_limit)
{
	unsigned int polls = 1;

	while (!sluice_spin_limit_reached(spin_limit, true))
		polls++;
	return polls;
}

static void vain_yields_grow_rarer_and_a_real_one_restores_them(void **state)
{
	struct sluice_spin_limit spin_limit = { 0 };

	for (unsigned int expected = 1; expected < 1000; expected *= 2) {
		assert_int_equal(polls_until_yield(&spin_limit),
				 sluice_min(expected, SLUICE_MAX_SPIN_LIMIT + 1));
		sluice_spin_limit_learn(&spin_limit, false);
	}
	sluice_spin_limit_learn(&spin_limit, true);
	assert_int_equal(polls_until_yield(&spin_limit), 1);
}

static void work_never_yields_and_starts_the_count_again(void **state)
{
	struct sluice_spin_limit spin_limit = { 0 };

	assert_false(sluice_spin_limit_reached(&spin_limit, false));
	sluice_spin_limit_learn(&spin_limit, false);
	assert_false(sluice_spin_limit_reached(&spin_limit, true));
	assert_false(sluice_spin_limit_reached(&spin_limit, false));
	assert_int_equal(polls_until_yield(&spin_limit), 2);
}

static void a_slow_yield_is_not_taken_for_a_switch(void **state)
{
	struct sluice_spin_limit spin_limit = { 0 };

	for (int round = 0; round < 4; round++) {
		others_wait = round % 2;
		for (int i = 0; i < 64; i++)
			sluice_spin_limit_yield(&spin_limit);
		assert_int_equal(polls_until_yield(&spin_limit),
				 others_wait ? 1 : SLUICE_MAX_SPIN_LIMIT + 1);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(vain_yields_grow_rarer_and_a_real_one_restores_them),
		cmocka_unit_test(a_slow_yield_is_not_taken_for_a_switch),
		cmocka_unit_test(work_never_yields_and_starts_the_count_again),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
