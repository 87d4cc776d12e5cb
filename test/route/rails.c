/* Stories of several NICs, and of wires that are cut, told by the real flow and lane. */
#include "../sim/story.h"
#include "mem/monitor.h"

#define LEN (4 * SLUICE_MIB)
#define WARM_UP 40
#define MOST_RANKS 9

static char sent[LEN], received[MOST_RANKS][LEN];

static void open_h4d(int ranks, bool two_rails)
{
	if (!sim_has_rc)
		skip();
	sim_net_like_h4d(10 * SLUICE_US);
	sim_net_set_commands(10 * SLUICE_US);
	sim_world.credits = sim_net.slots;
	sim_world.devices = true;
	sim_world.two_rails = two_rails;
	sim_world_open(ranks, 1);
	sim_run(SLUICE_SECOND);
	for (size_t i = 0; i < LEN; i++)
		sent[i] = (char)(i * 7 / 5);
}

static void start_again(void)
{
	sim_world_finish();
	sim_world_start(1);
}

static void start(int from, int to, size_t len)
{
	char *buffer = received[from ?: to];

	memset(buffer, 0, len);
	assert_int_equal(sim_recv(RANK(to), RANK(from), 1, buffer, len), 0);
	story_send(RANK(from), RANK(to), 1, sent, len, FI_TRANSMIT_COMPLETE);
}

/* Returns how long it took. */
static uint64_t transfer(int from, int to, size_t len)
{
	uint64_t began_ns = sim_now_ns, took_ns;

	start(from, to, len);
	assert_int_equal(story_await(RANK(to), 10 * SLUICE_SECOND), 0);
	took_ns = sim_now_ns - began_ns;
	assert_int_equal(story_await(RANK(from), 10 * SLUICE_SECOND), 0);
	assert_memory_equal(sent, received[from ?: to], len);
	return took_ns;
}

static uint64_t warm_up(size_t len)
{
	for (int i = 0; i < WARM_UP; i++)
		transfer(0, 1, len);
	return transfer(0, 1, len);
}

/* In MB/s, of 1 MiB messages with four under way. */
static uint64_t bandwidth(bool two_rails)
{
	const int count = 100, under_way = LEN / SLUICE_MIB;
	uint64_t began_ns;

	start_again();
	sim_rc.pinning = 1;
	open_h4d(2, two_rails);
	warm_up(SLUICE_MIB);
	began_ns = sim_now_ns;
	for (int i = 0; i < count + under_way; i++) {
		size_t at = i % under_way * SLUICE_MIB;

		if (i >= under_way) {
			assert_int_equal(story_await(RANK(1), SLUICE_MS), 0);
			assert_int_equal(story_await(RANK(0), SLUICE_MS), 0);
		}
		if (i >= count)
			continue;
		assert_int_equal(sim_recv(RANK(1), RANK(0), 1, received[1] + at, SLUICE_MIB), 0);
		story_send(RANK(0), RANK(1), 1, sent + at, SLUICE_MIB, 0);
	}
	assert_memory_equal(sent, received[1], LEN);
	return count * SLUICE_MIB * 1000 / (sim_now_ns - began_ns);
}

static void two_equal_rails_double_the_bandwidth(void **state)
{
	uint64_t one = bandwidth(false), two = bandwidth(true);

	print_message("%lu MB/s on one rail, %lu on two\n", one, two);
	assert_true(10 * two >= 19 * one);
}

/* The slow rail claims the full speed. `pinning` of 0 leaves it to the registration cache. */
static void time_transfers(bool two_rails, double pinning, size_t len, uint64_t *took_ns)
{
	start_again();
	sim_rc.pinning = pinning;
	open_h4d(2, two_rails);
	sim_world.nodes[2].slowdown = sim_world.nodes[3].slowdown = 4;
	/* The first rail has its pair, and the second is yet to be found. */
	for (int i = 0; i < 200; i++) {
		story_exchange(RANK(0), RANK(1));
		story_exchange(RANK(1), RANK(0));
	}
	sim_run(SLUICE_SECOND);
	for (int i = 0; i < WARM_UP; i++)
		took_ns[i] = transfer(0, 1, len);
}

static void a_quarter_speed_rail_slows_no_transfer(void **state)
{
	const double pinnings[] = { 1, 1e-9 };
	uint64_t one_ns[WARM_UP], two_ns[WARM_UP];

	for (size_t way = 0; way < ARRAY_SIZE(pinnings); way++) {
		for (size_t len = 64 * SLUICE_KIB; len <= LEN; len *= 2) {
			time_transfers(false, pinnings[way], len, one_ns);
			time_transfers(true, pinnings[way], len, two_ns);
			print_message("%zu KiB: %lu ns on one rail, %lu with the slow one\n",
				      len / SLUICE_KIB, one_ns[WARM_UP - 1], two_ns[WARM_UP - 1]);
			/* Finding and connecting the rail costs a few short packets. */
			for (int i = 0; i < WARM_UP; i++)
				assert_in_range(two_ns[i], 0, one_ns[i] + SLUICE_US);
		}
	}
}

static void long_rma_is_striped_without_its_target(void **state)
{
	struct sluice_region region = {
		.base = received[1], .len = LEN, .key = 7, .access = FI_REMOTE_WRITE
	};
	struct sluice_rma_request request = { .local.flags = FI_COMPLETION,
					      .spans = &(struct fi_rma_iov){ 0, LEN, 7 },
					      .span_count = 1 };
	uint64_t stripes = 0;
	struct sluice_peer *peer;

	open_h4d(2, true);
	assert_int_equal(sluice_table_insert(&RANK(1)->regions, 7, &region), 0);
	assert_int_equal(sluice_peer_get(&RANK(0)->engine, &RANK(1)->env.addr, &peer), 0);
	sluice_layout_contiguous(&request.local.layout, sent, LEN);
	for (int i = 0; i <= WARM_UP; i++) {
		if (i == WARM_UP) {
			sim_rank_stop(RANK(1), SLUICE_SECOND);
			stripes = RANK(0)->env.counters.stripes;
		}
		memset(received[1], 0, LEN);
		assert_int_equal(sluice_rma_write(peer, &request), 0);
		sim_rank_wake(RANK(0));
		assert_int_equal(story_await(RANK(0), 10 * SLUICE_MS), 0);
		assert_memory_equal(sent, received[1], LEN);
	}
	assert_int_equal(RANK(0)->env.counters.stripes, stripes + 1);

	/* Once the target's pages may have changed, no rail writes without the target. */
	(*sluice_monitor_epoch())++;
	sim_run(10 * SLUICE_MS);
	memset(received[1], 0, LEN);
	assert_int_equal(sluice_rma_write(peer, &request), 0);
	sim_rank_wake(RANK(0));
	sim_run(10 * SLUICE_MS);
	for (size_t i = 0; i < LEN; i++)
		assert_int_equal(received[1][i], 0);
	sim_rank_kill(RANK(1));
}

static void short_messages_leave_the_second_rail_unpolled(void **state)
{
	const struct sluice_engine *engine;

	open_h4d(2, true);
	engine = &RANK(0)->engine;
	for (int round = 0; round < 200; round++) {
		story_exchange(RANK(0), RANK(1));
		story_exchange(RANK(1), RANK(0));
		sim_run(5 * SLUICE_MS);
		for (int i = 0; i < engine->carrier_count; i++)
			assert_true(engine->carriers[i]->idle ||
				    engine->carriers[i]->rail_bit != 2);
	}
	/* An address handle shows that the rail was tested. */
	assert_non_null(RANK(0)->second_device.handles[1].device);
}

static void a_rail_that_does_not_reach_is_left_out(void **state)
{
	sim_rc.pinning = 1;
	open_h4d(2, true);
	RANK(1)->more_links->cut = true;
	for (int i = 0; i < WARM_UP; i++) {
		assert_in_range(transfer(0, 1, LEN), 0, 2 * SLUICE_MS);
		sim_run(200 * SLUICE_MS);
	}
	assert_int_equal(sim_world_count(rc_pairs), 2);
	assert_int_equal(sim_world_count(rc_errors) + sim_world.log_lines, 0);
}

static void keep_sending(uint64_t duration_ns)
{
	for (uint64_t until_ns = sim_now_ns + duration_ns; sim_now_ns < until_ns;) {
		assert_in_range(transfer(0, 1, LEN), 0, 2 * SLUICE_MS);
		sim_run(200 * SLUICE_MS);
	}
}

static void cut_in_mid_transfer(struct sim_link *link, uint64_t longest_pause_ns)
{
	uint64_t stripes;

	start(0, 1, LEN);
	sim_run(40 * SLUICE_US);
	link->cut = true;
	assert_int_equal(story_await(RANK(1), longest_pause_ns), 0);
	assert_int_equal(story_await(RANK(0), SLUICE_MS), 0);
	assert_memory_equal(sent, received[1], LEN);
	stripes = sim_world_count(stripes);
	keep_sending(60 * SLUICE_SECOND);
	assert_int_equal(sim_world_count(stripes), stripes);
	assert_int_equal(sim_world_count(displaced_peers), link->number ? 0 : 2);

	link->cut = false;
	keep_sending(3 * SLUICE_SECOND);
	assert_true(sim_world_count(stripes) > stripes);
	assert_int_equal(sim_world_count(displaced_peers), 0);
}

static void either_rail_may_be_cut_and_mended(void **state)
{
	sim_rc.pinning = 1;
	open_h4d(2, true);
	warm_up(LEN);
	cut_in_mid_transfer(&RANK(1)->link, 3 * SLUICE_SECOND);
	assert_int_equal(sim_world_count(link_moves), 4);
	assert_int_equal(sim_world.log_lines, 2);
	assert_non_null(strstr(sim_world.last_line, "has come back from link 1"));
	cut_in_mid_transfer(RANK(1)->more_links, 5 * SLUICE_SECOND);
	assert_int_equal(sim_world_count(link_moves), 4);
}

static void a_rank_whose_first_nic_has_failed_can_still_be_met(void **state)
{
	open_h4d(2, true);
	sim_rank_fail_link(RANK(1), 0, true);
	assert_in_range(transfer(0, 1, LEN), 0, 3 * SLUICE_SECOND);
}

static void a_stopped_peer_is_no_dead_rail(void **state)
{
	sim_rc.pinning = 1;
	open_h4d(2, true);
	warm_up(LEN);
	start(0, 1, LEN);
	sim_run(40 * SLUICE_US);
	sim_rank_stop(RANK(1), 20 * SLUICE_SECOND);
	assert_int_equal(story_await(RANK(0), 21 * SLUICE_SECOND), 0);
	assert_int_equal(sim_world_count(link_moves) + sim_world_count(rc_errors), 0);
}

/* Rank 0 has cold transfers under way with all but rank 1, when their wires are cut. */
static void cut_others(bool inward, uint64_t after_ns)
{
	uint64_t longest_ns = 0;

	start_again();
	sim_rc.pinning = 1e-9;
	open_h4d(MOST_RANKS, false);
	for (int i = 1; i < MOST_RANKS; i++) {
		transfer(0, i, LEN);
		sim_run(2 * SLUICE_SECOND);
	}
	for (int i = 2; i < MOST_RANKS; i++)
		start(inward ? i : 0, inward ? 0 : i, LEN);
	sim_run(after_ns);
	for (int i = 2; i < MOST_RANKS; i++)
		RANK(i)->link.cut = true;
	for (int i = 0; i < 20; i++) {
		longest_ns = sluice_max(longest_ns, transfer(inward, !inward, LEN));
		if (i)
			assert_in_range(transfer(!inward, inward, LEN), 0, 5 * SLUICE_MS);
	}
	assert_in_range(longest_ns, 0, 500 * SLUICE_MS);
	assert_in_range(transfer(inward, !inward, LEN), 0, 5 * SLUICE_MS);
}

static void cut_peers_slow_only_themselves(void **state)
{
	for (uint64_t after_ns = 20 * SLUICE_US; after_ns < 400 * SLUICE_US; after_ns *= 2) {
		cut_others(true, after_ns);
		cut_others(false, after_ns);
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		STORY(two_equal_rails_double_the_bandwidth),
		STORY(a_quarter_speed_rail_slows_no_transfer),
		STORY(long_rma_is_striped_without_its_target),
		STORY(short_messages_leave_the_second_rail_unpolled),
		STORY(a_rail_that_does_not_reach_is_left_out),
		STORY(either_rail_may_be_cut_and_mended),
		STORY(a_rank_whose_first_nic_has_failed_can_still_be_met),
		STORY(a_stopped_peer_is_no_dead_rail),
		STORY(cut_peers_slow_only_themselves),
	};

	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
