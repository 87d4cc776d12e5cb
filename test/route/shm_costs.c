/* Shared memory's choice of copy follows what it has timed. */
#include "../lib/unit.h"
#include "proto/choose/choose.h"
#include "route/shm/internal.h"

static struct sluice_cost_inputs message_of(const struct shm_route *route, uint64_t len)
{
	return (struct sluice_cost_inputs){ .costs = sluice_costs_for(route->route.costs, len),
					    .len = len,
					    .budgeted = true,
					    .exposable = true };
}

static bool is_attached(struct sluice_cost_inputs known)
{
	enum sluice_protocol protocol = sluice_choose(&known, SLUICE_UNSET);

	return protocol == SLUICE_WRITE || protocol == SLUICE_READ;
}

/* Sends 2 MiB messages on a machine with these speeds, and counts those copied by the kernel. */
static int attached_of(struct shm_route *route, int messages, uint64_t bulk_ps, uint64_t copy_ps)
{
	const uint64_t len = 2 * SLUICE_MIB;
	int attached = 0;

	while (messages--) {
		if (is_attached(message_of(route, len))) {
			sluice_shm_timed_copy(route, len, len, len * copy_ps / 1000);
			attached++;
		} else {
			sluice_shm_timed_bulk(route, len, len, len * bulk_ps / 1000, bulk_ps);
		}
	}
	return attached;
}

static int open_route(void **state)
{
	static struct shm_route route;

	sluice_shm_costs_init(&route);
	sluice_shm_costs_attach(&route);
	route.costs.slows_rewriting = route.uncached_costs.slows_rewriting = false;
	*state = &route;
	return 0;
}

static void the_faster_way_wins_and_a_change_is_noticed(void **state)
{
	assert_in_range(attached_of(*state, 1000, 40, 140), 0, 20);
	assert_in_range(attached_of(*state, 1000, 170, 100), 950, 1000);
	attached_of(*state, 2000, 40, 140);
	assert_in_range(attached_of(*state, 1000, 40, 140), 0, 20);
}

static void one_lost_time_slice_changes_nothing(void **state)
{
	attached_of(*state, 100, 170, 100);
	assert_int_equal(attached_of(*state, 1, 170, 100000), 1);
	assert_in_range(attached_of(*state, 20, 170, 100), 19, 20);
}

static void slow_long_transfers_do_not_change_the_way_of_short_ones(void **state)
{
	assert_in_range(attached_of(*state, 100, 400, 100), 90, 100);
	/* Nor does the reader's pace for a long transfer's piece count for the next short one. */
	for (int i = 0; i < 100; i++) {
		sluice_shm_timed_bulk(*state, 4 * SLUICE_MIB, 32000, 12800, 40);
		sluice_shm_timed_bulk(*state, 256 * SLUICE_KIB, 32000, 1280, 400);
	}
	assert_false(is_attached(message_of(*state, 256 * SLUICE_KIB)));
}

static void a_read_is_charged_for_the_rewriting_that_it_slows(void **state)
{
	struct shm_route *route = *state;

	route->uncached_costs.bulk_ps_per_byte = 55;
	assert_true(is_attached(message_of(route, SLUICE_MIB)));
	route->uncached_costs.slows_rewriting = true;
	assert_false(is_attached(message_of(route, SLUICE_MIB)));
}

/* The receiver's progress thread takes the stream, so its computing holds the sender up briefly. */
static void a_late_receiver_that_computes_is_streamed_to(void **state)
{
	struct sluice_cost_inputs known = message_of(*state, 16 * SLUICE_MIB);

	known.budgeted = false;
	known.late_ns = known.sender_away_ns = known.receiver_away_ns = 5 * SLUICE_MS;
	assert_int_equal(sluice_choose(&known, SLUICE_UNSET), SLUICE_STREAM);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(the_faster_way_wins_and_a_change_is_noticed, open_route),
		cmocka_unit_test_setup(one_lost_time_slice_changes_nothing, open_route),
		cmocka_unit_test_setup(slow_long_transfers_do_not_change_the_way_of_short_ones,
				       open_route),
		cmocka_unit_test_setup(a_read_is_charged_for_the_rewriting_that_it_slows,
				       open_route),
		cmocka_unit_test_setup(a_late_receiver_that_computes_is_streamed_to, open_route),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
