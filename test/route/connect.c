/* Stories of UD beside RC, told by the real flow and lane on simulated devices. */
#include "../sim/story.h"
#include "route/flow/wire.h"

#define COMMAND_NS (100 * SLUICE_US)
#define SLOW_NS (50 * SLUICE_MS)
/* A few round trips. */
#define PROMPT_NS (100 * SLUICE_US)

static char sent[SLUICE_MIB], received[SLUICE_MIB];
static int data_by_ud;

static void open_h4d(int nodes, int ranks_per_node, uint32_t depth)
{
	if (!sim_has_rc)
		skip();
	sim_net_like_h4d(10 * SLUICE_US);
	sim_net_set_commands(COMMAND_NS);
	sim_net.depth = sim_net.max_depth = depth;
	sim_world.credits = sim_net.slots;
	sim_world.devices = true;
	sim_world_open(nodes, ranks_per_node);
	sim_run(SLUICE_SECOND);
}

static void ping_pong(int times)
{
	for (int i = 0; i < times; i++) {
		story_exchange(RANK(0), RANK(1));
		story_exchange(RANK(1), RANK(0));
	}
}

static void open_hot(void)
{
	open_h4d(2, 1, 297);
	ping_pong(200);
	assert_int_equal(sim_world_count(rc_pairs), 2);
	sim_run(SLUICE_SECOND);
}

static void hot_peer_moves_to_rc_and_spends_no_slot(void **state)
{
	uint64_t datagrams;

	open_hot();
	datagrams = sim_net.counts.packets;
	ping_pong(200);
	assert_int_equal(sim_recv(RANK(1), RANK(0), 1, received, 16 * SLUICE_KIB), 0);
	story_send(RANK(0), RANK(1), 1, sent, 16 * SLUICE_KIB, 0);
	assert_int_equal(story_await(RANK(1), PROMPT_NS), 0);
	sim_run(SLUICE_SECOND);
	assert_int_equal(sim_net.counts.packets, datagrams);
	assert_int_equal(sim_world_count(retransmits), 0);
}

/* What rank 0 receives in rounds of an all-to-all among that many. */
static void hear_from_all(int ranks)
{
	for (int round = 0; round < 140; round++) {
		for (int i = 1; i < ranks; i++)
			story_exchange(RANK(i), RANK(0));
	}
	sim_run(SLUICE_SECOND);
}

static void peers_of_an_all_to_all_do_not_become_hot(void **state)
{
	open_h4d(80, 1, 297);
	hear_from_all(80);
	assert_int_equal(sim_world_count(rc_pairs), 0);
	hear_from_all(4);
	assert_int_equal(RANK(0)->env.counters.rc_pairs, 3);
}

static void start_transfer(size_t len)
{
	assert_int_equal(sim_recv(RANK(2), RANK(0), 1, received, len), 0);
	assert_int_equal(sim_send(RANK(0), RANK(2), 1, sent, len, FI_TRANSMIT_COMPLETE), 0);
}

static void finish_transfer(uint64_t within_ns)
{
	assert_int_equal(story_await(RANK(2), within_ns), 0);
	assert_int_equal(story_await(RANK(0), within_ns), 0);
}

static void open_with_slow(enum sim_command command)
{
	open_h4d(3, 1, 297);
	ping_pong(1);
	sim_net.command_ns[command] = SLOW_NS;
}

/* Rank 0's executor is at a slow task throughout. */
static void expect_prompt_exchanges(void)
{
	for (int i = 0; i < 10; i++) {
		uint64_t began_ns;

		sim_run(SLOW_NS / 20);
		began_ns = sim_now_ns;
		ping_pong(1);
		assert_in_range(sim_now_ns - began_ns, 0, PROMPT_NS);
		assert_non_null(RANK(0)->device.running);
	}
}

static void slow_address_handle_delays_no_other_peer(void **state)
{
	open_with_slow(SIM_CREATE_HANDLE);
	start_transfer(8);
	expect_prompt_exchanges();
	finish_transfer(2 * SLOW_NS);
}

static void slow_address_handle_is_not_taken_for_a_dead_link(void **state)
{
	sim_net.other_mtus[1] = 1472;
	open_with_slow(SIM_CREATE_HANDLE);
	sim_net.command_ns[SIM_CREATE_HANDLE] = 4 * SLUICE_SECOND;
	sim_rank_add_link(RANK(0), 1);
	sim_rank_add_link(RANK(2), 1);
	start_transfer(8);
	finish_transfer(20 * SLUICE_SECOND);
	assert_int_equal(sim_world_count(link_moves), 0);
}

static void slow_pair_delays_no_peer(void **state)
{
	open_with_slow(SIM_CREATE_QP);
	start_transfer(sizeof(sent));
	finish_transfer(SLOW_NS / 10);
	sim_run(SLOW_NS);
	expect_prompt_exchanges();
	sim_run(SLOW_NS);
	assert_int_equal(sim_world_count(rc_pairs), 2);
}

static void slow_registration_delays_no_peer(void **state)
{
	open_h4d(3, 1, 297);
	ping_pong(1);
	start_transfer(sizeof(sent));
	finish_transfer(SLOW_NS);
	sim_run(SLOW_NS);
	sim_net.command_ns[SIM_REGISTER] = SLOW_NS;
	for (int i = 0; i < 8; i++) {
		start_transfer(sizeof(sent));
		finish_transfer(SLUICE_MS);
	}
	expect_prompt_exchanges();
	sim_run(SLOW_NS);
	start_transfer(sizeof(sent));
	finish_transfer(SLUICE_MS);
	assert_int_equal(RANK(0)->env.counters.registrations, 1);
}

static void slow_growth_of_the_receive_queue_delays_no_peer(void **state)
{
	struct sluice_link *link;

	open_with_slow(SIM_REGISTER);
	link = &RANK(0)->link.link;
	link->max_depth = 2 * link->depth;
	link->ops->deepen(link, link->max_depth);
	expect_prompt_exchanges();
	sim_run(SLOW_NS);
	assert_int_equal(link->depth, link->max_depth);
}

static void first_contact_waits_for_a_queue_as_deep_as_the_job(void **state)
{
	sim_world.job_size = 200;
	open_h4d(3, 1, 41);
	RANK(0)->link.link.max_depth = 297;
	sim_net.command_ns[SIM_REGISTER] = SLOW_NS;
	start_transfer(8);
	sim_run(SLOW_NS / 2);
	assert_int_equal(sim_net.counts.packets, 0);
	finish_transfer(SLOW_NS);
	assert_int_equal(RANK(0)->link.link.depth, 297);
}

static void send_numbers(int first, int end)
{
	for (int i = first; i < end; i++) {
		story_send(RANK(0), RANK(1), 1, &i, sizeof(i), FI_INJECT);
		assert_int_equal(story_await(RANK(0), SLUICE_MS), 0);
	}
}

static void expect_numbers(int count, uint64_t within_ns)
{
	for (int i = 0, number = -1; i < count; i++) {
		assert_int_equal(sim_recv(RANK(1), RANK(0), 1, &number, sizeof(number)), 0);
		assert_int_equal(story_await(RANK(1), within_ns), 0);
		assert_int_equal(number, i);
	}
}

static void silent_pair_fails_by_the_lanes_clock(void **state)
{
	uint64_t began_ns;

	open_hot();
	sim_rc.cut = true;
	send_numbers(0, 10);
	expect_numbers(10, 7 * SLUICE_SECOND);
	assert_int_not_equal(RANK(0)->env.counters.rc_errors, 0);
	assert_non_null(strstr(sim_world.last_line, "does not answer"));
	sim_run(SLUICE_MS);
	began_ns = sim_now_ns;
	ping_pong(1);
	assert_in_range(sim_now_ns - began_ns, 0, PROMPT_NS);
}

static bool count_data(struct sim_link *from, struct sim_link *to, const void *data, size_t len)
{
	data_by_ud += ((const struct sluice_wire_packet *)data)->kind == SLUICE_PACKET_DATA;
	return true;
}

/* Probes fill the ring of a stopped peer. It then reads its link first, and the ring after. */
static void full_ring_leaves_packets_to_ud(void **state)
{
	open_hot();
	sim_net.tap = count_data;
	data_by_ud = 0;
	sim_rank_stop(RANK(1), 15 * SLUICE_SECOND);
	send_numbers(0, 5);
	sim_run(14 * SLUICE_SECOND);
	assert_int_equal(data_by_ud, 0);
	send_numbers(5, 10);
	assert_int_equal(data_by_ud, 5);
	expect_numbers(10, 2 * SLUICE_SECOND);
	sim_run(SLUICE_SECOND);
	ping_pong(10);
	assert_int_equal(data_by_ud, 5);
	assert_int_equal(sim_world_count(retransmits) + sim_world_count(rc_errors), 0);
}

/* Returns how long the root waits, once it has come. */
static uint64_t gather_late(void)
{
	const uint64_t late_ns = 5 * SLUICE_MS;
	uint64_t drops = sim_net.counts.queue_drops, came_ns = sim_now_ns + late_ns;

	sim_rank_compute(RANK(0), late_ns);
	for (int i = 1; i < sim_world.rank_count; i++)
		story_send(RANK(i), RANK(0), 1, sent, SLUICE_KIB, 0);
	sim_run(came_ns - sim_now_ns);
	assert_true(sim_net.counts.queue_drops > drops + 100);
	for (int i = 1; i < sim_world.rank_count; i++) {
		assert_int_equal(sim_recv(RANK(0), NULL, 1, received, SLUICE_KIB), 0);
		assert_int_equal(story_await(RANK(0), SLUICE_SECOND), 0);
	}
	return sim_now_ns - came_ns;
}

static void open_for_gather(void)
{
	open_h4d(4, 50, 64);
	for (int i = 1; i < sim_world.rank_count; i++)
		story_exchange(RANK(i), RANK(0));
	sim_run(SLUICE_SECOND);
}

static void late_root_recovers_its_overflow_in_round_trips(void **state)
{
	open_for_gather();
	assert_in_range(gather_late(), 0, 2 * SLUICE_MS);
}

static void late_root_that_cannot_tell_the_job_waits_for_probes(void **state)
{
	open_for_gather();
	RANK(0)->env.address = NULL;
	assert_in_range(gather_late(), 20 * SLUICE_MS, SLUICE_SECOND);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		STORY(hot_peer_moves_to_rc_and_spends_no_slot),
		STORY(peers_of_an_all_to_all_do_not_become_hot),
		STORY(slow_address_handle_delays_no_other_peer),
		STORY(slow_address_handle_is_not_taken_for_a_dead_link),
		STORY(slow_pair_delays_no_peer),
		STORY(slow_registration_delays_no_peer),
		STORY(slow_growth_of_the_receive_queue_delays_no_peer),
		STORY(first_contact_waits_for_a_queue_as_deep_as_the_job),
		STORY(silent_pair_fails_by_the_lanes_clock),
		STORY(full_ring_leaves_packets_to_ud),
		STORY(late_root_recovers_its_overflow_in_round_trips),
		STORY(late_root_that_cannot_tell_the_job_waits_for_probes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
