/* How members share a transmit pool, in virtual time. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../lib/pool.h"
#include "../lib/unit.h"
#include "base/log.h"
#include "route/credit/member.h"

#define MAX_MEMBERS 400
#define STEP_NS (10 * SLUICE_US)

static struct node {
	struct sluice_member_attr attr;
	uint64_t now_ns;
	int count;
	struct member {
		struct sluice_credits *credits;
		uint32_t want, in_flight;
		uint64_t sent;
		bool stopped;
	} members[MAX_MEMBERS];
} node;

static char said[1024];
static int lines;

static void hear(const char *message)
{
	snprintf(said, sizeof(said), "%s", message);
	lines++;
}

static struct member *join(void)
{
	struct member *member = &node.members[node.count++];

	*member = (struct member){ .credits = sluice_credits_join(&node.attr, node.now_ns) };
	assert_non_null(member->credits);
	return member;
}

static void start(uint32_t total, int members)
{
	node.attr.pool = aligned_alloc(SLUICE_CACHE_LINE, sluice_pool_size(total));
	memset(node.attr.pool, 0, sluice_pool_size(total));
	node.attr.total = total;
	node.now_ns = 1000 * SLUICE_SECOND;
	while (members--)
		join();
}

static int finish(void **state)
{
	while (node.count)
		sluice_credits_leave(node.members[--node.count].credits);
	assert_int_equal(count_free_leases(node.attr.pool, node.attr.total, node.now_ns),
			 node.attr.total);
	free(node.attr.pool);
	memset(&node, 0, sizeof(node));
	return 0;
}

/* Each send lasts one step. The node never has more in flight than its total. */
static void step(uint64_t step_ns)
{
	uint32_t in_flight = 0;

	node.now_ns += step_ns;
	for (struct member *member = node.members; member < node.members + node.count; member++) {
		if (member->stopped)
			continue;
		sluice_credits_tick(member->credits, 0, node.now_ns);
		sluice_credits_give(member->credits, member->in_flight, 0, node.now_ns);
		member->in_flight = member->want ? sluice_credits_take(member->credits,
								       member->want, node.now_ns) :
						   0;
		member->sent += member->in_flight;
		in_flight += member->in_flight;
	}
	assert_in_range(in_flight, 0, node.attr.total);
}

static void run(int steps)
{
	while (steps--)
		step(STEP_NS);
}

static uint32_t free_leases(void)
{
	return count_free_leases(node.attr.pool, node.attr.total, node.now_ns);
}

static void lone_sender_gets_every_shared_credit(void **state)
{
	start(256, 192);
	node.members[7].want = 1000;
	run(3);
	assert_int_equal(node.members[7].in_flight, 65);
	/* The fixed credit is there at once, however busy the neighbour. */
	assert_int_equal(sluice_credits_take(node.members[8].credits, 1, node.now_ns), 1);
}

static void split_follows_processes(void **state)
{
	start(16, 1);
	node.members[0].want = 100;
	run(3);
	assert_int_equal(node.members[0].in_flight, 16);
	for (int i = 0; i < 5; i++)
		join()->want = 1;
	run(20);
	assert_int_equal(node.members[0].in_flight, 11);
	for (int i = 1; i <= 5; i++)
		assert_int_equal(node.members[i].in_flight, 1);
	while (node.count > 2)
		sluice_credits_leave(node.members[--node.count].credits);
	run(5);
	assert_int_equal(node.members[0].in_flight, 15);
}

static void contention_is_fair_and_wastes_little(void **state)
{
	static const struct {
		int total, members, busy;
	} cases[] = { { 256, 192, 192 }, { 256, 192, 60 },  { 256, 192, 3 }, { 256, 8, 8 },
		      { 12, 12, 12 },	 { 256, 400, 400 }, { 4, 9, 9 },     { 1, 5, 5 } };
	const int steps = 1000;

	for (size_t c = 0; c < ARRAY_SIZE(cases); c++) {
		int total = cases[c].total, members = cases[c].members, busy = cases[c].busy;
		uint64_t fair = (uint64_t)steps * (total - (members - busy)) / busy;

		if (c)
			finish(state);
		start(total, members);
		for (int i = 0; i < busy; i++)
			node.members[i].want = 300;
		run(steps);
		for (int i = 0; i < busy; i++)
			assert_in_range(node.members[i].sent, fair * 3 / 4, fair * 5 / 4);
	}
}

static void crowded_pool_has_no_fixed_credits(void **state)
{
	start(4, 9);
	step(2 * SLUICE_MS);
	assert_int_equal(free_leases(), 4);
	assert_int_equal(sluice_credits_take(node.members[8].credits, 9, node.now_ns), 4);
}

static void last_completion_frees_shared_credits(void **state)
{
	struct sluice_credits *credits;

	start(64, 2);
	credits = node.members[0].credits;
	assert_int_equal(sluice_credits_take(credits, 40, node.now_ns), 40);
	sluice_credits_give(credits, 40, 0, node.now_ns);
	assert_int_equal(free_leases(), 62);
}

static void one_late_poll_frees_idle_credits(void **state)
{
	struct sluice_credits *credits;

	start(64, 2);
	credits = node.members[0].credits;
	assert_int_equal(sluice_credits_take(credits, 100, node.now_ns), 63);
	sluice_credits_give(credits, 61, 0, node.now_ns);
	node.now_ns += 10 * SLUICE_MS;
	sluice_credits_tick(credits, 0, node.now_ns);
	assert_int_equal(free_leases(), 61);
}

static void stopped_holder_loses_its_credits_and_knows(void **state)
{
	struct member *holder = &node.members[0], *other = &node.members[1];

	start(32, 2);
	holder->want = 100;
	run(3);
	holder->stopped = true;
	other->want = 100;
	step(900 * SLUICE_MS);
	assert_int_equal(other->in_flight, 1);
	step(300 * SLUICE_MS);
	assert_int_equal(other->in_flight, 32);

	sluice_credits_give(holder->credits, holder->in_flight, 0, node.now_ns);
	holder->in_flight = 0;
	assert_int_equal(sluice_credits_take(holder->credits, 1, node.now_ns), 0);
	holder->stopped = false;
	run(10);
	assert_int_equal(holder->in_flight, 16);
	assert_int_equal(other->in_flight, 16);
}

static void polling_holder_keeps_credits_in_flight(void **state)
{
	start(8, 2);
	assert_int_equal(sluice_credits_take(node.members[0].credits, 7, node.now_ns), 7);
	for (int i = 0; i < 20; i++) {
		node.now_ns =
			sluice_min(sluice_credits_tick(node.members[0].credits, 0, node.now_ns),
				   sluice_credits_tick(node.members[1].credits, 0, node.now_ns));
		node.now_ns += 200 * SLUICE_MS;
		assert_int_equal(free_leases(), 0);
	}
}

static void reap_one(struct sluice_spender *spender, uint64_t now_ns)
{
	sluice_credits_give(node.members[0].credits, 1, 0, now_ns);
}

static void endpoint_out_of_credit_reaps_its_sibling(void **state)
{
	struct sluice_spender sibling = { .reap = reap_one };
	struct sluice_credits *credits;

	start(2, 2);
	credits = node.members[0].credits;
	assert_int_equal(sluice_credits_take(credits, 1, node.now_ns), 1);
	assert_int_equal(sluice_credits_take(credits, 1, node.now_ns), 0);
	sluice_credits_attach(credits, &sibling);
	assert_int_equal(sluice_credits_take(credits, 1, node.now_ns), 1);
	sluice_credits_detach(credits, &sibling);
}

static void drops_halve_the_share_for_a_while(void **state)
{
	struct member *member = &node.members[0];

	start(64, 1);
	member->want = 100;
	run(3);
	sluice_credits_give(member->credits, 2, 1, node.now_ns);
	sluice_credits_give(member->credits, 2, 2, node.now_ns);
	member->in_flight -= 4;
	run(1);
	assert_int_equal(member->in_flight, 32);
	run(1000);
	assert_int_equal(member->in_flight, 64);
}

static void late_ranks_are_not_a_private_pool(void **state)
{
	node.attr.local_ranks = 4;
	node.attr.dir = "/shared";
	start(64, 1);
	node.members[0].want = 100;
	step(SLUICE_SECOND / 2);
	assert_int_equal(node.members[0].in_flight, 16);
	for (int i = 0; i < 3; i++)
		join();
	while (node.count > 1)
		sluice_credits_leave(node.members[--node.count].credits);
	step(10 * SLUICE_SECOND);
	assert_int_equal(node.members[0].in_flight, 64);
	assert_int_equal(lines, 0);
}

static void private_pool_is_noticed_and_said_once(void **state)
{
	node.attr.dir = "/private";
	start(256, 1);
	node.now_ns += 2 * SLUICE_MS;
	sluice_credits_tick(node.members[0].credits, 7, node.now_ns);
	assert_int_equal(sluice_credits_take(node.members[0].credits, 256, node.now_ns), 32);
	assert_non_null(strstr(said, "FI_SLUICE_POOL_DIR"));
	assert_non_null(strstr(said, "/private"));
	finish(state);

	node.attr.local_ranks = 300;
	node.attr.dir = "/private";
	start(256, 1);
	node.members[0].want = 100;
	step(STEP_NS);
	step(10 * SLUICE_SECOND);
	assert_int_equal(node.members[0].in_flight, 1);
	assert_int_equal(lines, 1);
}

static void rubbish_in_the_pool_is_harmless(void **state)
{
	start(16, 0);
	memset(node.attr.pool, 0xa5, sluice_pool_size(16));
	join()->want = 100;
	run(3);
	assert_int_equal(node.members[0].in_flight, 16);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(lone_sender_gets_every_shared_credit, finish),
		cmocka_unit_test_teardown(split_follows_processes, finish),
		cmocka_unit_test_teardown(contention_is_fair_and_wastes_little, finish),
		cmocka_unit_test_teardown(crowded_pool_has_no_fixed_credits, finish),
		cmocka_unit_test_teardown(last_completion_frees_shared_credits, finish),
		cmocka_unit_test_teardown(one_late_poll_frees_idle_credits, finish),
		cmocka_unit_test_teardown(stopped_holder_loses_its_credits_and_knows, finish),
		cmocka_unit_test_teardown(polling_holder_keeps_credits_in_flight, finish),
		cmocka_unit_test_teardown(endpoint_out_of_credit_reaps_its_sibling, finish),
		cmocka_unit_test_teardown(drops_halve_the_share_for_a_while, finish),
		cmocka_unit_test_teardown(late_ranks_are_not_a_private_pool, finish),
		cmocka_unit_test_teardown(private_pool_is_noticed_and_said_once, finish),
		cmocka_unit_test_teardown(rubbish_in_the_pool_is_harmless, finish),
	};

	sluice_log_redirect(hear);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
