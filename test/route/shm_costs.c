/* Shared memory's choice of copy follows what it has timed. */
#include "../lib/unit.h"
#include "proto/choose/choose.h"
#include "route/shm/internal.h"

/* Sends 1 MiB messages on a machine with these speeds, and counts those copied by the kernel. */
static int attached_of(struct shm_route *route, int messages, uint64_t bulk_ps, uint64_t copy_ps)
{
	struct sluice_cost_inputs known = {
		.costs = route->route.costs, .len = SLUICE_MIB, .budgeted = true, .exposable = true
	};
	int attached = 0;

	while (messages--) {
		if (sluice_choose(&known, SLUICE_UNSET) == SLUICE_WRITE) {
			sluice_costs_timed_copy(&route->costs, known.len,
						known.len * copy_ps / 1000);
			attached++;
		} else {
			sluice_costs_timed_bulk(&route->costs, known.len,
						known.len * bulk_ps / 1000);
		}
	}
	return attached;
}

static int open_route(void **state)
{
	static struct shm_route route;

	sluice_shm_costs_init(&route);
	sluice_shm_costs_attach(&route);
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

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(the_faster_way_wins_and_a_change_is_noticed, open_route),
		cmocka_unit_test_setup(one_lost_time_slice_changes_nothing, open_route),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
