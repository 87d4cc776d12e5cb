/* Floods of messages that nobody has asked for, and what a receiver's memory pays for peers. */
#include "../sim/story.h"

#define BUDGET (64 * SLUICE_MIB)

static char buffer[256 * SLUICE_KIB];
static size_t flood_len;
static uint64_t flood_flags, flood_limit;

static void flood(struct sim_rank *rank)
{
	struct sim_completion completion;

	if (!rank->number)
		return;
	while (sim_rank_read(rank, &completion))
		assert_int_equal(completion.err, 0);
	if (rank->env.counters.sends >= flood_limit)
		return;
	/* Slowly enough to hear of any budget on offer. A refused sender tries again. */
	sim_send(rank, RANK(0), 1, buffer, flood_len, flood_flags);
	sim_link_work(&rank->link, flood_len / 4);
	sim_rank_wake(rank);
}

static void flood_until_sent(int senders, uint64_t count, size_t len, uint64_t flags)
{
	flood_len = len;
	flood_flags = flags;
	flood_limit = count;
	sim_world.polled = flood;
	sim_net.mtu = 8972;
	sim_world_open(1 + senders, 1);
	while (RANK(0)->env.counters.unexpected < senders * count)
		assert_true(sim_step(SIM_EPOCH_NS + 10 * SLUICE_SECOND));
	sim_run(SLUICE_SECOND);
}

/* Its tag is not the flood's, and it is sent behind all of it. */
static void expect_late_message_to_pass(size_t len)
{
	assert_int_equal(sim_recv(RANK(0), RANK(1), 2, buffer, len), 0);
	assert_int_equal(sim_send(RANK(1), RANK(0), 2, buffer, len, 0), 0);
	assert_int_equal(story_await(RANK(0), 10 * SLUICE_MS), 0);
}

static void payload_is_bounded_and_blocks_nothing(void **state)
{
	const int senders = 40, count = 64;

	sim_world.settings.protocol = SLUICE_EAGER;
	flood_until_sent(senders, count, 64 * SLUICE_KIB, FI_DELIVERY_COMPLETE);
	assert_in_range(RANK(0)->env.counters.unexpected_peak, SLUICE_MIB, BUDGET);
	expect_late_message_to_pass(8);
	expect_late_message_to_pass(sizeof(buffer));
	for (int i = 0; i < senders * count; i++) {
		assert_int_equal(sim_recv(RANK(0), NULL, 1, buffer, sizeof(buffer)), 0);
		assert_int_equal(story_await(RANK(0), SLUICE_SECOND), 0);
	}
	assert_in_range(RANK(0)->env.counters.unexpected_peak, SLUICE_MIB, BUDGET);
}

static void injected_payload_is_bounded_too(void **state)
{
	flood_until_sent(4, 5000, SLUICE_INJECT_LIMIT, FI_INJECT);
	assert_in_range(RANK(0)->env.counters.unexpected_peak, SLUICE_MIB, BUDGET);
	expect_late_message_to_pass(sizeof(buffer));
}

static void first_shares_of_a_huge_job_fit_the_budget(void **state)
{
	flood_until_sent(9000, 1, 8 * SLUICE_KIB, FI_DELIVERY_COMPLETE);
	assert_in_range(RANK(0)->env.counters.unexpected_peak, 0, BUDGET);
	assert_int_equal(sim_recv(RANK(0), RANK(9000), 1, buffer, sizeof(buffer)), 0);
	assert_int_equal(story_await(RANK(0), SLUICE_SECOND), 0);
}

/* Messages that the flood adds in a millisecond, once that many are waiting. */
static uint64_t flood_rate_at(uint64_t depth)
{
	uint64_t before;

	flood_limit = UINT64_MAX;
	sim_rank_wake(RANK(1));
	while (RANK(0)->env.counters.unexpected < depth)
		assert_true(sim_step(SIM_EPOCH_NS + 10 * SLUICE_SECOND));
	before = RANK(0)->env.counters.unexpected;
	sim_run(10 * SLUICE_MS);
	return (RANK(0)->env.counters.unexpected - before) / 10;
}

static void a_deep_queue_slows_no_sender(void **state)
{
	uint64_t shallow;

	flood_until_sent(1, 100, 8, FI_INJECT);
	shallow = flood_rate_at(1000);
	assert_true(flood_rate_at(100000) > shallow * 9 / 10);
	flood_limit = 0;
	sim_run(SLUICE_MS);
	expect_late_message_to_pass(8);
}

/* Beyond the receiver's budget and the sender's pool of 32 MiB. */
static void nor_does_a_full_pool_of_copies(void **state)
{
	uint64_t shallow;

	flood_until_sent(1, 100, 1000, FI_INJECT);
	shallow = flood_rate_at(5000);
	assert_true(flood_rate_at(60000) > shallow / 2);
	assert_in_range(RANK(0)->env.counters.unexpected_peak, SLUICE_MIB, BUDGET);
}

static void a_flood_at_a_rank_that_takes_nothing_grows_slowly(void **state)
{
	flood_until_sent(1, 100, SLUICE_INJECT_LIMIT, FI_INJECT);
	flood_limit = UINT64_MAX;
	sim_rank_wake(RANK(1));
	sim_run(100 * SLUICE_MS);
	assert_in_range(RANK(1)->engine.copied_bytes, 48 * SLUICE_MIB, 200 * SLUICE_MIB);
}

static void a_sender_that_only_injects_sees_its_refunds(void **state)
{
	uint64_t eager;

	flood_until_sent(1, 600, SLUICE_INJECT_LIMIT, FI_INJECT);
	sim_rank_compute(RANK(1), SLUICE_SECOND);
	assert_int_equal(sim_send(RANK(1), RANK(0), 1, buffer, flood_len, FI_INJECT), 0);
	for (int i = 0; i < 200; i++)
		assert_int_equal(sim_recv(RANK(0), RANK(1), 1, buffer, flood_len), 0);
	sim_run(20 * SLUICE_US);
	eager = RANK(1)->env.counters.eager;
	assert_int_equal(sim_send(RANK(1), RANK(0), 1, buffer, flood_len, FI_INJECT), 0);
	assert_int_equal(RANK(1)->env.counters.eager, eager + 1);
}

static void a_receiver_whose_thread_answers_is_taken_for_late(void **state)
{
	sim_world.settings.protocol = SLUICE_EAGER;
	sim_net.mtu = 8972;
	sim_world_open(2, 1);
	story_exchange(RANK(0), RANK(1));
	sim_rank_compute(RANK(1), SLUICE_SECOND);
	for (int i = 0; i < 6; i++) {
		assert_int_equal(sim_recv(RANK(1), RANK(0), 1, buffer, sizeof(buffer)), 0);
		story_send(RANK(0), RANK(1), 1, buffer, 32 * SLUICE_KIB, FI_TRANSMIT_COMPLETE);
		assert_int_equal(story_await(RANK(0), SLUICE_MS), 0);
		sim_run(20 * SLUICE_MS);
	}
	assert_true(
		((struct sluice_peer *)sluice_peer_table_at(&RANK(0)->engine.peers, 0))->late.ns >=
		100 * SLUICE_US);
}

static void sends_are_not_refused_while_budget_is_asked_for(void **state)
{
	sim_world_open(2, 1);
	for (int i = 0; i < 8; i++)
		assert_int_equal(sim_send(RANK(0), RANK(1), 1, buffer, 8 * SLUICE_KIB, 0), 0);
	for (int i = 0; i < 8; i++) {
		assert_int_equal(sim_recv(RANK(1), RANK(0), 1, buffer, 8 * SLUICE_KIB), 0);
		assert_int_equal(story_await(RANK(1), SLUICE_MS), 0);
	}
}

static void a_deep_queue_hides_no_dead_peer(void **state)
{
	sim_world_open(3, 1);
	story_exchange(RANK(0), RANK(1));
	story_exchange(RANK(0), RANK(2));
	for (int i = 0; i < 6000; i++)
		assert_int_equal(sim_recv(RANK(0), RANK(1), 1, buffer, 8), 0);
	sim_run(SLUICE_SECOND);
	sim_rank_kill(RANK(2));
	/* The second receive is posted after the death is known. */
	for (int i = 0; i < 2; i++) {
		assert_int_equal(sim_recv(RANK(0), RANK(2), 1, buffer, 8), 0);
		assert_int_not_equal(story_await(RANK(0), 400 * SLUICE_SECOND), 0);
	}
}

static void a_slow_receiver_holds_its_sender_back(void **state)
{
	flood_len = SLUICE_INJECT_LIMIT;
	flood_flags = FI_INJECT;
	flood_limit = UINT64_MAX;
	sim_world.polled = flood;
	sim_net.mtu = 8972;
	sim_world_open(2, 1);
	for (int i = 0; i < 30000; i++) {
		assert_int_equal(sim_recv(RANK(0), RANK(1), 1, buffer, flood_len), 0);
		assert_int_equal(story_await(RANK(0), SLUICE_SECOND), 0);
		sim_run(30 * SLUICE_US);
	}
	assert_in_range(RANK(1)->engine.copied_bytes, 16 * SLUICE_MIB, 40 * SLUICE_MIB);
}

/* What rank 0 holds once it has talked to that many peers. */
static size_t bytes_held_with(int peers)
{
	size_t bytes;

	for (int i = 1; i <= peers; i++)
		story_exchange(RANK(0), RANK(i));
	sim_run(SLUICE_SECOND);
	bytes = sim_heap.bytes;
	sim_rank_kill(RANK(0));
	bytes -= sim_heap.bytes;
	sim_rank_open(RANK(0));
	return bytes;
}

static void active_peer_costs_at_most_512_bytes(void **state)
{
	const int peers = 1000;
	size_t each;

	sim_world_open(2 + peers, 1);
	each = (bytes_held_with(1 + peers) - bytes_held_with(1)) / peers;
	print_message("%zu bytes a peer\n", each);
	assert_in_range(each, 1, 512);
}

static void memory_goes_back_after_a_flood(void **state)
{
	const int count = 64;
	size_t before;

	flood_until_sent(1, count, 8 * SLUICE_KIB, 0);
	before = sim_heap.bytes;
	for (int i = 0; i < count; i++) {
		assert_int_equal(sim_recv(RANK(0), NULL, 1, buffer, sizeof(buffer)), 0);
		assert_int_equal(story_await(RANK(0), SLUICE_SECOND), 0);
	}
	sim_run(3 * SLUICE_SECOND);
	assert_in_range(sim_heap.bytes, 0, before - count * 7 * SLUICE_KIB);
}

/* The transmit pool and the yield both go by this count. */
static void a_neighbour_counts_once_however_many_endpoints_it_opens(void **state)
{
	sim_world_open(1, 3);
	for (int i = 0; i < 4; i++) {
		struct sim_rank *sender = RANK(i ? 1 : 2);

		sender->env.addr.machine = RANK(0)->env.addr.machine;
		assert_int_equal(sim_send(sender, RANK(0), 1, buffer, 8, 0), 0);
		sim_run(10 * SLUICE_MS);
		sim_rank_kill(RANK(1));
		sim_rank_open(RANK(1));
	}
	assert_int_equal(RANK(0)->engine.peers.count, 4);
	assert_int_equal(RANK(0)->env.host_peers, 2);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		STORY(a_neighbour_counts_once_however_many_endpoints_it_opens),
		STORY(payload_is_bounded_and_blocks_nothing),
		STORY(injected_payload_is_bounded_too),
		STORY(first_shares_of_a_huge_job_fit_the_budget),
		STORY(a_deep_queue_slows_no_sender),
		STORY(nor_does_a_full_pool_of_copies),
		STORY(a_flood_at_a_rank_that_takes_nothing_grows_slowly),
		STORY(a_sender_that_only_injects_sees_its_refunds),
		STORY(a_receiver_whose_thread_answers_is_taken_for_late),
		STORY(sends_are_not_refused_while_budget_is_asked_for),
		STORY(a_deep_queue_hides_no_dead_peer),
		STORY(a_slow_receiver_holds_its_sender_back),
		STORY(memory_goes_back_after_a_flood),
		STORY(active_peer_costs_at_most_512_bytes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
