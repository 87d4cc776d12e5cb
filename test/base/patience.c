/* When a rank that may share its CPU yields it. */
#include "base/patience.h"

#include "../lib/unit.h"

static unsigned int polls_until_yield(struct sluice_patience *patience)
{
	unsigned int polls = 1;

	while (!sluice_patience_runs_out(patience, true))
		polls++;
	return polls;
}

static void vain_yields_grow_rarer_and_a_real_one_restores_them(void **state)
{
	struct sluice_patience patience = { 0 };

	for (unsigned int expected = 1; expected < 1000; expected *= 2) {
		assert_int_equal(polls_until_yield(&patience),
				 sluice_min(expected, SLUICE_MOST_PATIENCE + 1));
		sluice_patience_learn(&patience, SLUICE_SWITCH_NS / 4);
	}
	sluice_patience_learn(&patience, 4 * SLUICE_SWITCH_NS);
	assert_int_equal(polls_until_yield(&patience), 1);
}

static void work_never_yields_and_starts_the_count_again(void **state)
{
	struct sluice_patience patience = { 0 };

	assert_false(sluice_patience_runs_out(&patience, false));
	sluice_patience_learn(&patience, 0);
	assert_false(sluice_patience_runs_out(&patience, true));
	assert_false(sluice_patience_runs_out(&patience, false));
	assert_int_equal(polls_until_yield(&patience), 2);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(vain_yields_grow_rarer_and_a_real_one_restores_them),
		cmocka_unit_test(work_never_yields_and_starts_the_count_again),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
