/* The RC lane's logic, in the world of rc_world.h. rc.test runs it on a real device. */
#include <errno.h>
#include <stdlib.h>

#include "../lib/unit.h"
#include "base/log.h"
#include "mem/monitor.h"
#include "rc_world.h"

#define CHUNK ((size_t)SLUICE_RC_CHUNK)
#define MAX_LEN (16 * CHUNK)
#define MESSAGES 24

/* A bulk, or a copy that falls back on one as the protocols do. */
static struct message {
	struct world_route *route;
	struct sluice_layout source, target;
	struct iovec pieces[2];
	struct sluice_bulk bulk;
	struct sluice_copy copy;
	struct sluice_exposure exposure;
	size_t len, landed;
	bool busy;
	int err;
	char from[MAX_LEN], to[MAX_LEN];
} * messages;

static uint64_t copies;
static bool can_cache;

static struct world_route *route(int from, int to)
{
	return &world.nodes[from].routes[to];
}

static struct world_route *back(struct world_route *forward)
{
	return &forward->to->routes[forward->from - world.nodes];
}

static struct sluice_counters *counters(int node)
{
	return &world.nodes[node].env.counters;
}

static bool land(struct sluice_peer *peer, uint32_t name, uint64_t offset, const void *data,
		 size_t len)
{
	struct message *message = &messages[name];

	assert_ptr_equal(peer, &back(message->route)->peer);
	assert_true(message->busy && offset + len <= message->len);
	memcpy(message->to + offset, data, len);
	message->landed += len;
	return true;
}

static const struct sluice_upcalls upcalls = { .land = land };

static void finish(struct message *message, int err)
{
	assert_true(message->busy);
	message->busy = false;
	message->err = err;
	if (!err) {
		assert_int_equal(message->landed, message->len);
		assert_true(!memcmp(message->to, message->from, message->len));
	}
}

static void bulk_done(struct sluice_bulk *bulk, int err)
{
	finish(container_of(bulk, struct message, bulk), err);
}

static void start_bulk(struct message *message)
{
	message->bulk = (struct sluice_bulk){ .layout = &message->source,
					      .len = message->len,
					      .name = message - messages,
					      .done = bulk_done };
	sluice_pipeline_send(&message->route->peer, &message->bulk);
}

static void unexpose(struct message *message)
{
	struct world_route *exposer = message->copy.write ? back(message->route) : message->route;

	exposer->from->lane->ops->unexpose(exposer->from->lane, &message->exposure);
}

static void copy_done(struct sluice_copy *copy, int err)
{
	struct message *message = container_of(copy, struct message, copy);

	unexpose(message);
	if (err == -ECONNRESET) {
		assert_false(world_joined(message->route->from, message->route->to) &&
			     world_joined(message->route->to, message->route->from));
		start_bulk(message);
		return;
	}
	copies++;
	message->landed = message->len;
	finish(message, err);
}

static void start_copy(struct message *message, bool write)
{
	struct world_route *exposer = write ? back(message->route) : message->route;
	struct sluice_lane *near = exposer->to->lane, *far = exposer->from->lane;

	if (far->ops->expose(world_path(exposer), write ? &message->target : &message->source,
			     message->len, write ? SLUICE_PEER_WRITES : SLUICE_PEER_READS,
			     &message->exposure)) {
		start_bulk(message);
		return;
	}
	message->copy = (struct sluice_copy){ .layout = write ? &message->source : &message->target,
					      .len = message->len,
					      .key = message->exposure.key,
					      .write = write,
					      .done = copy_done };
	if (near->ops->copy(world_path(back(exposer)), &message->copy)) {
		unexpose(message);
		start_bulk(message);
	}
}

static struct message *prepare(int index, int from, int to, size_t len)
{
	struct message *message = &messages[index];

	message->route = route(from, to);
	message->len = len;
	message->landed = 0;
	message->busy = true;
	for (size_t i = 0; i < len; i += 4093)
		message->from[i] = (char)world_random(256);
	memset(message->to, 0xff, len);
	sluice_layout_contiguous(&message->source, message->from, len);
	sluice_layout_contiguous(&message->target, message->to, len);
	return message;
}

static void split(struct message *message, struct sluice_layout *layout)
{
	size_t first = world_random(message->len);

	message->pieces[0] = (struct iovec){ layout->base, first };
	message->pieces[1] = (struct iovec){ layout->base + first, message->len - first };
	sluice_layout_iovec(layout, message->pieces, 2);
}

static void connect_pair(int from, int to)
{
	start_bulk(prepare(0, from, to, CHUNK));
	world_settle();
	world.datagram_bytes = world.controls = 0;
}

static void expect_all_done(void)
{
	for (int i = 0; i < MESSAGES; i++)
		assert_false(messages[i].busy);
	for (unsigned int i = 0; i < world.count; i++)
		assert_false(world_is_active(&world.nodes[i]));
}

static int set_up(void **state)
{
	for (int i = 0; i < MESSAGES; i++)
		messages[i].busy = false;
	copies = 0;
	world_open(WORLD_NODES, 1, &upcalls);
	return 0;
}

static int tear_down(void **state)
{
	world_close();
	return 0;
}

static void small_bulk_costs_nothing(void **state)
{
	start_bulk(prepare(0, 0, 1, 4096));
	world_settle();
	expect_all_done();
	assert_int_equal(world.controls + world.nodes[0].regions, 0);
}

static void bulk_goes_by_datagram_until_the_pair_is_up(void **state)
{
	start_bulk(prepare(0, 0, 1, MAX_LEN));
	world_settle();
	assert_int_equal(world.datagram_bytes, MAX_LEN);

	world.controls = 0;
	start_bulk(prepare(0, 1, 0, MAX_LEN - 1));
	world_settle();
	expect_all_done();
	assert_int_equal(world.datagram_bytes, MAX_LEN);
	assert_int_equal(counters(0)->rc_bytes, MAX_LEN - 1);
	assert_in_range(world.controls, 2, 16);
}

static void crossing_requests_make_one_pair(void **state)
{
	start_bulk(prepare(0, 0, 1, CHUNK));
	start_bulk(prepare(1, 1, 0, CHUNK));
	world_settle();
	assert_true(world_joined(&world.nodes[0], &world.nodes[1]));
	assert_int_equal(counters(0)->rc_pairs, 1);
	assert_int_equal(counters(1)->rc_pairs, 1);
}

static void cap_counts_accepted_pairs_and_wastes_none(void **state)
{
	world.settings.rc_pairs = 2;
	for (int from = 1; from < WORLD_NODES; from++)
		connect_pair(from, 0);
	assert_int_equal(counters(0)->rc_pairs, 2);
	for (int from = 1; from < WORLD_NODES; from++) {
		assert_int_equal(counters(from)->rc_pairs, from <= 2);
		assert_int_equal(counters(from)->rc_errors, 0);
	}

	start_bulk(prepare(0, 5, 0, CHUNK));
	world_settle();
	expect_all_done();
	assert_int_equal(world.controls, 0);
}

static void a_pair_is_earned_by_recent_traffic(void **state)
{
	world_lane(&world.nodes[0])->earning_bytes = 4 * CHUNK;
	for (int i = 0; i < 10; i++) {
		connect_pair(0, 1);
		world.now_ns += 60 * SLUICE_SECOND;
	}
	for (int i = 0; i < 3; i++)
		connect_pair(0, 1);
	assert_int_equal(counters(0)->rc_pairs, 0);
	connect_pair(0, 1);
	assert_int_equal(counters(0)->rc_pairs, 1);
}

static void an_idle_pair_gives_way_at_the_cap_and_a_busy_one_does_not(void **state)
{
	world.settings.rc_pairs = 2;
	connect_pair(0, 1);
	connect_pair(0, 2);
	world.now_ns += 61 * SLUICE_SECOND;
	connect_pair(1, 0);
	connect_pair(0, 3);
	connect_pair(0, 4);
	for (int i = 1; i <= 4; i++) {
		assert_int_equal(world_joined(&world.nodes[i], &world.nodes[0]), i % 2);
		assert_int_equal(counters(i)->rc_errors + counters(0)->rc_errors, 0);
	}
	world.now_ns += 61 * SLUICE_SECOND;
	connect_pair(2, 0);
	assert_true(world_joined(&world.nodes[2], &world.nodes[0]));
	assert_int_equal(world.nodes[0].queue_pairs, 2);
}

static void pairs_at_the_cap_outlast_steps_of_computing(void **state)
{
	world.settings.rc_pairs = 2;
	for (int step = 0; step < 10; step++) {
		for (int to = 1; to <= 4; to++) {
			connect_pair(0, to);
			world.now_ns += 5 * SLUICE_SECOND;
		}
	}
	assert_int_equal(counters(0)->rc_pairs, 2);
}

static void a_full_node_connects_no_faster_than_its_device_can(void **state)
{
	world.nodes[0].env.host_peers = 191;
	world.connect_ns = SLUICE_MS;
	for (int to = 1; to <= 3; to++)
		connect_pair(0, to);
	assert_int_equal(counters(0)->rc_pairs, 1);
	world.now_ns += 192 * SLUICE_MS;
	connect_pair(0, 3);
	assert_int_equal(counters(0)->rc_pairs, 1);
	world.now_ns += 192 * SLUICE_MS;
	connect_pair(0, 3);
	assert_int_equal(counters(0)->rc_pairs, 2);
}

static void peer_that_cannot_pin_declines_for_now(void **state)
{
	world.nodes[1].cannot_pin = true;
	connect_pair(0, 1);
	assert_int_equal(counters(0)->rc_pairs, 0);
	world.nodes[1].cannot_pin = false;
	world.now_ns += 2 * SLUICE_SECOND;
	connect_pair(0, 1);
	assert_int_equal(counters(0)->rc_pairs, 1);
}

static void stopped_peers_hold_up_nobody(void **state)
{
	for (int to = 1; to <= 3; to++)
		connect_pair(0, to);
	world.nodes[1].stopped = true;
	start_bulk(prepare(1, 0, 1, MAX_LEN));
	start_bulk(prepare(3, 0, 3, MAX_LEN));
	world_settle();
	assert_false(messages[3].busy);
	assert_int_equal(world.datagram_bytes, 0);

	world.nodes[2].stopped = true;
	start_bulk(prepare(2, 0, 2, MAX_LEN));
	start_bulk(prepare(3, 0, 3, MAX_LEN));
	world_settle();
	assert_true(messages[3].busy);
	world.now_ns = sluice_pipeline_due_ns(&world.nodes[0].engine.pipeline);
	world_settle();
	assert_false(messages[3].busy);
	assert_true(route(0, 1)->expectations);

	world.nodes[1].stopped = world.nodes[2].stopped = false;
	world_settle();
	expect_all_done();
}

static void lost_peer_ends_its_transfers(void **state)
{
	connect_pair(0, 1);
	start_bulk(prepare(0, 0, 1, CHUNK));
	start_bulk(prepare(1, 0, 1, MAX_LEN));
	world_lose(route(0, 1), -ETIMEDOUT);
	expect_all_done();
	assert_int_equal(messages[0].err, -ETIMEDOUT);
	assert_int_equal(messages[1].err, -ETIMEDOUT);
	assert_int_equal(world.nodes[0].queue_pairs, 0);
}

static void reused_buffers_are_copied_directly(void **state)
{
	if (!can_cache)
		skip();
	connect_pair(0, 1);
	for (int i = 0; i < 20; i++) {
		world.controls = 0;
		start_copy(prepare(0, 0, 1, MAX_LEN), false);
		world_settle();
	}
	expect_all_done();
	assert_int_equal(world.controls, 0);
	assert_int_equal(copies, 17);
	assert_int_equal(counters(0)->registrations, 1);
	assert_int_equal(counters(1)->registrations, 1);
}

static void malformed_control_messages_close_the_pair_and_lose_nothing(void **state)
{
	static const struct {
		struct SLUICE_PACKED {
			struct sluice_wire_control header;
			struct sluice_rc_hello body;
		} control;
		size_t len;
	} bad[] = {
#define CONTROL(...) { { SLUICE_ENV_CONTROL, SLUICE_LANE_RC }, { __VA_ARGS__ } }
		{ CONTROL(0), 0 },
		{ CONTROL(0), 1 },
		{ CONTROL(.type = 200), 1 },
		{ CONTROL(.type = SLUICE_RC_ASK), 1 },
		{ CONTROL(.type = SLUICE_RC_READY), 1 },
		{ CONTROL(.type = SLUICE_RC_RESET), 2 },
		{ CONTROL(.type = SLUICE_RC_HELLO, .reads = 1), 11 },
		{ CONTROL(.type = SLUICE_RC_HELLO, .reads = 1), 12 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
		world.now_ns += 4000 * SLUICE_SECOND;
		connect_pair(0, 1);
		start_bulk(prepare(0, 0, 1, MAX_LEN));
		world_deliver(route(0, 1), &bad[i].control,
			      sizeof(bad[i].control.header) + bad[i].len);
		world_settle();
		expect_all_done();
		assert_int_equal(counters(0)->malformed, i + 1);
		assert_int_equal(counters(1)->rc_errors, i + 1);
	}
}

/* Each is refused or ignored, while a real bulk goes on beside it. */
static void malformed_chunks_lose_nothing(void **state)
{
	static const struct sluice_wire_chunk bad[] = {
		{ .type = SLUICE_ENV_CHUNK, .id = 1000, .len = 0 },
		{ .type = SLUICE_ENV_CHUNK, .id = 1000, .len = CHUNK + 1 },
		{ .type = SLUICE_ENV_CHUNK, .id = 1000, .len = UINT32_MAX },
		{ .type = SLUICE_ENV_CHUNK, .id = 1000, .len = 1, .offset = UINT64_MAX },
		{ .type = SLUICE_ENV_CHUNK, .id = 1000, .len = 1, .key.lane = 7 },
		{ .type = SLUICE_ENV_CHUNK_ACK, .id = 1000 },
		{ .type = SLUICE_ENV_CHUNK_ACK, .id = UINT32_MAX },
	};

	connect_pair(0, 1);
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
		start_bulk(prepare(0, 0, 1, MAX_LEN));
		world_deliver(route(0, 1), &bad[i], sizeof(bad[i]));
		world_settle();
		expect_all_done();
		/* A refusal is counted by its receiver, which has no such chunk. */
		assert_int_equal(counters(0)->malformed + counters(1)->malformed, i + 1);
	}
	assert_int_equal(world.datagram_bytes, 0);
}

static void start_at_random(int index)
{
	int from = index % world.count,
	    to = (from + 1 + world_random(world.count - 1)) % world.count;
	size_t usual = (index % 7 + 1) * CHUNK;
	struct message *message =
		prepare(index, from, to, world_random(4) ? usual : 1 + world_random(MAX_LEN));
	unsigned int kind = world_random(3);

	if (!world_random(4))
		split(message, world_random(2) ? &message->source : &message->target);
	if (kind)
		start_copy(message, kind == 2);
	else
		start_bulk(message);
}

static void run_storm(unsigned int seed)
{
	world_close();
	world_open(2 + seed % (WORLD_NODES - 1), seed, &upcalls);
	world.settings.rc_pairs = seed % 4 ? SLUICE_UNSET : 2;
	world.failure_odds = (unsigned int[]){ 0, 30, 300 }[seed % 3];
	for (int step = 0; step < 1500; step++) {
		int index = (int)world_random(MESSAGES);

		if (!messages[index].busy && !world_random(3))
			start_at_random(index);
		world_step();
		world.now_ns += world_random(50) ? SLUICE_US : 4000 * SLUICE_SECOND;
		for (unsigned int i = 0; i < world.count; i++)
			assert_true(seed % 4 || world.nodes[i].queue_pairs <= 2);
	}
	world.failure_odds = 0;
	world.now_ns += 2 * SLUICE_SECOND;
	world_settle();
	expect_all_done();
}

static void every_byte_lands_once_whatever_fails(void **state)
{
	uint64_t errors = 0, bytes = 0;

	for (unsigned int seed = 1; seed <= 24; seed++) {
		print_message("seed %u\n", seed);
		run_storm(seed);
		for (unsigned int i = 0; i < world.count; i++) {
			assert_int_equal(counters(i)->malformed, 0);
			assert_true(seed % 3 || !counters(i)->rc_errors);
			errors += counters(i)->rc_errors;
			bytes += counters(i)->rc_bytes;
		}
	}
	assert_true(errors > 100 && bytes > 100 * SLUICE_MIB && (copies > 100 || !can_cache));
}

static void ignore(const char *message)
{
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(small_bulk_costs_nothing),
		TEST(bulk_goes_by_datagram_until_the_pair_is_up),
		TEST(crossing_requests_make_one_pair),
		TEST(cap_counts_accepted_pairs_and_wastes_none),
		TEST(a_pair_is_earned_by_recent_traffic),
		TEST(an_idle_pair_gives_way_at_the_cap_and_a_busy_one_does_not),
		TEST(pairs_at_the_cap_outlast_steps_of_computing),
		TEST(a_full_node_connects_no_faster_than_its_device_can),
		TEST(peer_that_cannot_pin_declines_for_now),
		TEST(stopped_peers_hold_up_nobody),
		TEST(lost_peer_ends_its_transfers),
		TEST(reused_buffers_are_copied_directly),
		TEST(malformed_control_messages_close_the_pair_and_lose_nothing),
		TEST(malformed_chunks_lose_nothing),
		TEST(every_byte_lands_once_whatever_fails),
	};
	struct sluice_monitor_reader reader = { 0 };
	int failed;

	can_cache = !sluice_monitor_join(&reader);
	messages = calloc(MESSAGES, sizeof(*messages));
	sluice_log_redirect(ignore);
	failed = cmocka_run_group_tests(tests, NULL, NULL);
	sluice_monitor_leave(&reader);
	free(messages);
	return failed;
}
