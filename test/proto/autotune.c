/* The autotuner's choice among the ways to move a layout, against a clock that the test sets. */
#include "proto/choose/autotune.h"

#include <stdlib.h>

#include "../lib/unit.h"

static struct sluice_autotuners *autotuners;
static uint64_t time_ns;

static uint64_t read_time(struct sluice_clock *clock)
{
	return time_ns;
}

static enum sluice_way use(uint64_t name, const uint64_t ns[SLUICE_WAYS])
{
	enum sluice_way way = sluice_autotuner_use(&autotuners, name,
						   &(struct sluice_clock){ .read = read_time });

	time_ns += ns[way];
	return way;
}

/* The way that `name` takes after that many uses, each of which takes its way's time. */
static enum sluice_way after(int uses, uint64_t name, uint64_t estimated_ns, uint64_t staged_ns,
			     uint64_t direct_ns)
{
	const uint64_t ns[] = { estimated_ns, staged_ns, direct_ns };

	while (uses--)
		use(name, ns);
	return use(name, ns);
}

static void the_estimate_stands_unless_a_way_is_clearly_faster(void **state)
{
	assert_int_equal(after(SLUICE_AUTOTUNER_TRIAL - 1, 1, 200, 200, 100), SLUICE_WAY_ESTIMATED);
	assert_int_equal(after(SLUICE_AUTOTUNER_USES, 2, 200, 200, 100), SLUICE_WAY_DIRECT);
	assert_int_equal(after(SLUICE_AUTOTUNER_USES, 3, 100, 100, 200), SLUICE_WAY_STAGED);
	assert_int_equal(after(SLUICE_AUTOTUNER_USES, 4, 50, 100, 200), SLUICE_WAY_ESTIMATED);
	assert_int_equal(after(SLUICE_AUTOTUNER_USES, 6, 200, 100, 101), SLUICE_WAY_STAGED);
	assert_int_equal(after(SLUICE_AUTOTUNER_USES, 5, 10200, 10200, 10100),
			 SLUICE_WAY_ESTIMATED);
}

static void a_pause_does_not_lose_the_autotuner(void **state)
{
	for (int at = 0; at < SLUICE_AUTOTUNER_USES; at++) {
		after(at, 1 + at, 200, 200, 100);
		time_ns += SLUICE_SECOND;
		assert_int_equal(after(SLUICE_AUTOTUNER_USES, 1 + at, 200, 200, 100),
				 SLUICE_WAY_DIRECT);
	}
}

/* As if the peer had judged otherwise: once the rounds are over, sgl is slower than it was. */
static void a_winner_that_fails_gives_way(void **state)
{
	const int proof = SLUICE_AUTOTUNER_ROUNDS * SLUICE_AUTOTUNER_TRIAL,
		  rounds = SLUICE_AUTOTUNER_USES - proof;

	assert_int_equal(after(rounds, 1, 105, 105, 100), SLUICE_WAY_DIRECT);
	assert_int_equal(after(proof, 1, 150, 150, 150), SLUICE_WAY_STAGED);
	assert_int_equal(after(rounds, 2, 300, 300, 100), SLUICE_WAY_DIRECT);
	assert_int_equal(after(proof, 2, 150, 150, 150), SLUICE_WAY_DIRECT);
}

static void a_change_is_followed(void **state)
{
	assert_int_equal(after(SLUICE_AUTOTUNER_PERIOD - 1, 1, 200, 200, 100), SLUICE_WAY_DIRECT);
	assert_int_equal(after(SLUICE_AUTOTUNER_USES, 1, 200, 200, 300), SLUICE_WAY_STAGED);
}

static void transfers_that_never_repeat_do_not_disturb_one_that_does(void **state)
{
	for (int i = 0; i < SLUICE_AUTOTUNER_PERIOD / 2; i++) {
		enum sluice_way way = after(0, 1, 200, 200, 100);

		assert_true(i < SLUICE_AUTOTUNER_USES || way == SLUICE_WAY_DIRECT);
		assert_int_equal(after(0, 2 + i, 10, 10, 10), SLUICE_WAY_ESTIMATED);
	}
}

static int forget(void **state)
{
	free(autotuners);
	autotuners = NULL;
	return 0;
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(the_estimate_stands_unless_a_way_is_clearly_faster,
					  forget),
		cmocka_unit_test_teardown(a_pause_does_not_lose_the_autotuner, forget),
		cmocka_unit_test_teardown(a_winner_that_fails_gives_way, forget),
		cmocka_unit_test_teardown(a_change_is_followed, forget),
		cmocka_unit_test_teardown(transfers_that_never_repeat_do_not_disturb_one_that_does,
					  forget),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
