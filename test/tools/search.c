/* The reasoning of sluice qualify, on made-up measurements. */
#include "qualify/search.h"

#include <stdlib.h>

#include "../lib/unit.h"
#include "qualify/ranking.h"

#define NODES 8

/* A NIC that drops whatever exceeds `slots`, on a fabric that loses `per_mille` of the rest. */
static struct sluice_sweep search(uint32_t allowed, uint32_t slots, uint64_t per_mille)
{
	struct sluice_sweep sweep = { .allowed = allowed };

	for (uint32_t window; (window = sluice_sweep_next(&sweep));) {
		uint64_t bursts = 768 / window + 12, sent = bursts * window;

		sluice_sweep_add(&sweep,
				 &(struct sluice_sweep_point){
					 .window = window,
					 .sent = sent,
					 .lost = bursts * (window - sluice_min(window, slots)) +
						 sent * per_mille / 1000 });
	}
	return sweep;
}

static void every_limit_is_found(void **state)
{
	for (uint32_t slots = 1; slots < 512; slots++) {
		struct sluice_sweep sweep = search(256, slots, 0);

		assert_in_range(sweep.clean, slots - slots / 16, slots);
		assert_true(sweep.lossy > slots);
		/* The default is judged exactly, however coarse the search. */
		assert_int_equal(sweep.clean >= 256, slots >= 256);
		assert_true(sweep.count <= 12);
	}
}

static void steady_loss_is_no_limit(void **state)
{
	assert_int_equal(search(0, UINT32_MAX, 20).lossy, 0);
	assert_int_equal(search(4096, UINT32_MAX, 0).clean, 1024);
	assert_in_range(search(256, 100, 20).clean, 95, 110);
}

static void a_dead_path_ends_the_search(void **state)
{
	struct sluice_sweep sweep = search(256, 256, 500);

	assert_true(sluice_sweep_is_cut_off(&sweep));
	assert_int_equal(sweep.count, 1);
}

static void every_pair_meets_once(void **state)
{
	for (uint32_t size = 2; size <= 33; size++) {
		for (uint32_t rank = 0; rank < size; rank++) {
			uint64_t met = 1ULL << rank;

			for (uint32_t round = 0; round < sluice_tournament_rounds(size); round++) {
				uint32_t partner = sluice_tournament_partner(size, round, rank);

				assert_int_equal(sluice_tournament_partner(size, round, partner),
						 rank);
				assert_true(partner == rank || !(met >> partner & 1));
				met |= 1ULL << partner;
			}
			assert_int_equal(met, (1ULL << size) - 1);
		}
	}
}

/* Healthy paths differ by a fifth. */
static size_t fill(struct sluice_path_speed *paths, uint32_t nodes)
{
	size_t count = 0;

	for (uint32_t from = 0; from < nodes; from++) {
		for (uint32_t to = 0; to < nodes; to++) {
			if (from != to)
				paths[count++] =
					(struct sluice_path_speed){ from, to, 5 + 0.5 * (to % 3),
								    10000 - 1000 * (from % 3) };
		}
	}
	return count;
}

static void a_healthy_fabric_has_no_laggard(void **state)
{
	struct sluice_path_speed paths[NODES * NODES];
	struct sluice_ranking ranking = sluice_paths_rank(paths, fill(paths, NODES), NODES);

	assert_int_equal(ranking.count, 0);
	free(ranking.laggards);
}

static void a_slow_node_is_named_and_its_partners_are_not(void **state)
{
	struct sluice_path_speed paths[NODES * NODES];

	for (uint32_t nodes = 3; nodes <= NODES; nodes++) {
		size_t count = fill(paths, nodes);
		struct sluice_ranking ranking;

		for (size_t i = 0; i < count; i++)
			paths[i].megabytes_per_s /= paths[i].from == 1 || paths[i].to == 1 ? 3 : 1;
		ranking = sluice_paths_rank(paths, count, nodes);
		assert_int_equal(ranking.count, 1);
		assert_int_equal(ranking.laggards[0].from, 1);
		assert_int_equal(ranking.laggards[0].to, 1);
		free(ranking.laggards);
	}
}

static void a_slow_path_is_named_and_its_ends_are_not(void **state)
{
	struct sluice_path_speed paths[NODES * NODES];
	size_t count = fill(paths, NODES);
	struct sluice_ranking ranking;

	paths[20].latency_us = 50;
	ranking = sluice_paths_rank(paths, count, NODES);
	assert_int_equal(ranking.count, 1);
	assert_int_equal(ranking.laggards[0].from, paths[20].from);
	assert_int_equal(ranking.laggards[0].to, paths[20].to);
	free(ranking.laggards);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_limit_is_found),
		cmocka_unit_test(steady_loss_is_no_limit),
		cmocka_unit_test(a_dead_path_ends_the_search),
		cmocka_unit_test(every_pair_meets_once),
		cmocka_unit_test(a_healthy_fabric_has_no_laggard),
		cmocka_unit_test(a_slow_node_is_named_and_its_partners_are_not),
		cmocka_unit_test(a_slow_path_is_named_and_its_ends_are_not),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
