/* What link.h promises, as tests that any pair of ends must pass. */
#pragma once

#include "end.h"

void datagrams_of_every_size_arrive_whole(void **state);
void bursts_and_single_sends_keep_their_order(void **state);
void depth_datagrams_wait_without_loss(void **state);
void an_arrival_wakes_a_sleeper(void **state);
void only_a_wake_up_disturbs_a_rank_that_polls(void **state);
void a_child_that_closes_leaves_the_parent_alone(void **state);
void an_address_without_the_link_is_unreachable(void **state);

#define PAIR_TEST(test, setup) cmocka_unit_test_setup_teardown(test, setup, pair_free)

#define CONTRACT_TESTS(setup)                                                  \
	PAIR_TEST(datagrams_of_every_size_arrive_whole, setup),                \
		PAIR_TEST(bursts_and_single_sends_keep_their_order, setup),    \
		PAIR_TEST(depth_datagrams_wait_without_loss, setup),           \
		PAIR_TEST(an_arrival_wakes_a_sleeper, setup),                  \
		PAIR_TEST(only_a_wake_up_disturbs_a_rank_that_polls, setup),   \
		PAIR_TEST(a_child_that_closes_leaves_the_parent_alone, setup), \
		PAIR_TEST(an_address_without_the_link_is_unreachable, setup)
