/* Stories of loss, delay and death, told by real flows over the simulated link. */
#include <stdio.h>

#include "../sim/story.h"
#include "route/flow/internal.h"

#define MINUTE (60 * SLUICE_SECOND)

static char transcript[1024], captured[4096], sent[SLUICE_MIB], received[SLUICE_MIB];
static size_t captured_len;
static uint32_t doomed_seq;
static size_t narrowest;

static bool transcribe(struct sim_link *from, struct sim_link *to, const void *data, size_t len)
{
	static const char *const names[] = {
		"", "DATA", "ACK", "PROBE", "BYE", "ECHO", "FRAGMENT"
	};
	const struct sluice_wire_packet *header = data;
	bool carries = header->kind == SLUICE_PACKET_DATA;
	bool lost = carries && header->seq == doomed_seq;
	size_t at = strlen(transcript);

	snprintf(transcript + at, sizeof(transcript) - at, "%s%s %u%s", at ? "; " : "",
		 names[header->kind], carries ? header->seq : header->ack, lost ? " lost" : "");
	if (lost)
		doomed_seq = UINT32_MAX;
	if (carries)
		memcpy(captured, data, captured_len = len);
	return !lost;
}

/* Rank 0 has sent packet 0 to each of the others, and all is quiet. */
static void open_acquainted(int ranks)
{
	sim_world_open(ranks, 1);
	for (int i = 1; i < ranks; i++)
		story_exchange(RANK(0), RANK(i));
	sim_run(SLUICE_SECOND);
	transcript[0] = 0;
	doomed_seq = UINT32_MAX;
	sim_net.tap = transcribe;
	for (size_t i = 0; i < sizeof(sent); i++)
		sent[i] = (char)(i * 7 / 5);
	memset(received, 0, sizeof(received));
}

static void lost_last_packet_is_found_by_a_probe(void **state)
{
	open_acquainted(2);
	doomed_seq = 1;
	story_exchange(RANK(0), RANK(1));
	assert_string_equal(transcript, "DATA 1 lost; PROBE 0; ACK 1; DATA 1; ACK 2");
}

static void gap_resends_only_what_is_missing(void **state)
{
	open_acquainted(2);
	doomed_seq = 3;
	assert_int_equal(sim_recv(RANK(1), RANK(0), 1, received, 50000), 0);
	assert_int_equal(sim_send(RANK(0), RANK(1), 1, sent, 50000, 0), 0);
	assert_int_equal(story_await(RANK(1), SLUICE_MS), 0);
	assert_memory_equal(sent, received, 50000);
	assert_int_equal(sim_world_count(retransmits), 1);
	assert_int_equal(sim_world_count(duplicates), 0);
}

/* The rank's link gets a new number, and the old one leads to a link that is closed. */
static void renumber(struct sim_rank *rank)
{
	static struct sim_link closed;

	closed = (struct sim_link){ 0 };
	sim_link_attach(&closed, rank->link.node);
	closed.siblings[0] = &rank->link;
	rank->link.siblings[0] = &closed;
	sim_net.bounces = false;
	rank->env.addr.qpn = closed.id;
	rank->link.link.generation++;
	sim_rank_wake(rank);
}

static void a_new_number_reaches_idle_peers_despite_loss(void **state)
{
	open_acquainted(3);
	sim_net.loss = 1;
	renumber(RANK(0));
	sim_run(10 * SLUICE_MS);
	sim_net.loss = 0;
	sim_run(SLUICE_SECOND);
	transcript[0] = 0;
	sim_run(MINUTE);
	assert_string_equal(transcript, "");
	story_exchange(RANK(1), RANK(0));
	story_exchange(RANK(2), RANK(0));
}

static void a_new_number_in_mid_transfer_loses_nothing(void **state)
{
	open_acquainted(2);
	assert_int_equal(sim_recv(RANK(1), RANK(0), 1, received, sizeof(sent)), 0);
	assert_int_equal(sim_send(RANK(0), RANK(1), 1, sent, sizeof(sent), 0), 0);
	while (sim_world_count(packets_sent) < 50)
		assert_true(sim_step(sim_now_ns + SLUICE_SECOND));
	renumber(RANK(0));
	assert_int_equal(story_await(RANK(1), SLUICE_SECOND), 0);
	assert_int_equal(story_await(RANK(0), SLUICE_SECOND), 0);
	assert_memory_equal(sent, received, sizeof(sent));
}

static void send_short(int count, uint64_t gap_ns)
{
	for (int i = 0; i < count; i++) {
		assert_int_equal(sim_send(RANK(0), RANK(1), 1, sent, 8, 0), 0);
		if (gap_ns) {
			sim_rank_compute(RANK(0), gap_ns + 1);
			sim_run(gap_ns);
		}
	}
}

/* Returns how many packets the last of some bursts of 40 messages took. */
static uint64_t packets_for_a_burst(uint64_t computing_ns)
{
	uint64_t before = 0;

	for (int burst = 0; burst < 12; burst++) {
		before = RANK(0)->env.counters.packets_sent;
		send_short(39, 0);
		assert_int_equal(sim_send(RANK(0), RANK(1), 1, sent, 8, FI_TRANSMIT_COMPLETE), 0);
		if (computing_ns)
			sim_rank_compute(RANK(0), computing_ns);
		sim_run(computing_ns + 2 * SLUICE_MS);
	}
	return RANK(0)->env.counters.packets_sent - before;
}

static void window_is_wide_for_short_packets_only_while_the_sender_computes(void **state)
{
	open_acquainted(2);
	assert_in_range(packets_for_a_burst(0), 17, 20);
	assert_int_equal(packets_for_a_burst(5 * SLUICE_MS), 40);
	assert_in_range(packets_for_a_burst(0), 17, 20);
}

static void sender_that_never_polls_is_not_held_up(void **state)
{
	open_acquainted(2);
	send_short(60, 100 * SLUICE_US);
	assert_int_equal(RANK(1)->env.counters.unexpected, 60);
}

static void an_arrival_keeps_the_carrier_busy(void **state)
{
	open_acquainted(2);
	for (uint64_t quiet_ms = 300; quiet_ms < 400; quiet_ms += 7) {
		sim_run(quiet_ms * SLUICE_MS);
		send_short(1, 0);
		sim_run(100 * SLUICE_US);
		assert_false(RANK(1)->engine.carriers[1]->idle);
	}
}

static void transfer_despite(void (*absence)(struct sim_rank *rank, uint64_t ns), uint64_t ns)
{
	open_acquainted(2);
	absence(RANK(1), ns);
	assert_int_equal(sim_send(RANK(0), RANK(1), 1, sent, 100, FI_DELIVERY_COMPLETE), 0);
	assert_int_equal(sim_send(RANK(0), RANK(1), 2, sent, sizeof(sent), FI_MATCH_COMPLETE), 0);
	sim_run(ns);
	assert_int_equal(sim_recv(RANK(1), RANK(0), 2, received, sizeof(received)), 0);
	assert_int_equal(story_await(RANK(1), SLUICE_SECOND), 0);
	assert_int_equal(story_await(RANK(0), SLUICE_SECOND), 0);
	assert_int_equal(story_await(RANK(0), SLUICE_SECOND), 0);
	assert_memory_equal(sent, received, sizeof(sent));
	assert_int_equal(sim_world_count(retransmits), 0);
	assert_int_equal(sim_world_count(dead_peers), 0);
}

static void delay_is_not_loss(void **state)
{
	transfer_despite(sim_rank_stop, SLUICE_SECOND);
	assert_true(sim_world_count(probes) > 0);
}

static void peer_that_computes_ten_minutes_is_waited_for(void **state)
{
	transfer_despite(sim_rank_compute, 10 * MINUTE);
	assert_int_equal(sim_world.log_lines, 0);
}

static void peer_that_is_stopped_two_minutes_is_waited_for(void **state)
{
	transfer_despite(sim_rank_stop, 2 * MINUTE);
	assert_int_equal(sim_world.log_lines, 1);
	assert_contains(sim_world.last_line, "silent for 30 s");
}

static void suspended_job_survives(void **state)
{
	open_acquainted(2);
	sim_rank_stop(RANK(1), 61 * MINUTE);
	assert_int_equal(sim_send(RANK(0), RANK(1), 1, sent, 100, FI_DELIVERY_COMPLETE), 0);
	sim_run(SLUICE_SECOND);
	sim_rank_stop(RANK(0), 60 * MINUTE);
	assert_int_equal(story_await(RANK(0), 62 * MINUTE), 0);
}

/* A send and a receive wait for rank 1, which is dead. */
static void outlive_rank_1(int err, uint64_t within_ns)
{
	open_acquainted(3);
	sim_rank_kill(RANK(1));
	assert_int_equal(sim_send(RANK(0), RANK(1), 1, sent, sizeof(sent), FI_DELIVERY_COMPLETE),
			 0);
	assert_int_equal(sim_recv(RANK(0), RANK(1), 1, received, 100), 0);
	assert_int_equal(story_await(RANK(0), within_ns), err);
	assert_int_equal(story_await(RANK(0), SLUICE_MS), err);
	assert_int_equal(sim_send(RANK(0), RANK(1), 1, sent, 8, 0), 0);
	assert_int_equal(story_await(RANK(0), SLUICE_MS), err);
	story_exchange(RANK(0), RANK(2));
	assert_int_equal(sim_world_count(dead_peers), 1);
	assert_int_equal(sim_world.log_lines, 1);
	assert_contains(sim_world.last_line, "192.0.2.1");
}

static void silent_peer_is_given_up_and_others_carry_on(void **state)
{
	uint64_t start_ns = sim_now_ns;

	outlive_rank_1(-FI_ETIMEDOUT, 6 * MINUTE);
	assert_true(sim_now_ns - start_ns >= 5 * MINUTE);
}

static void closed_port_ends_the_wait_early(void **state)
{
	sim_net.bounces = true;
	outlive_rank_1(-FI_ECONNREFUSED, SLUICE_SECOND);
}

static void receive_alone_notices_a_dead_peer(void **state)
{
	open_acquainted(2);
	sim_rank_kill(RANK(1));
	assert_int_equal(sim_recv(RANK(0), RANK(1), 1, received, 100), 0);
	assert_int_equal(story_await(RANK(0), 6 * MINUTE), -FI_ETIMEDOUT);
}

static bool pass_short(struct sim_link *from, struct sim_link *to, const void *data, size_t len)
{
	return len <= narrowest;
}

static void path_that_drops_long_packets_is_named(void **state)
{
	open_acquainted(2);
	narrowest = 1300;
	sim_net.tap = pass_short;
	assert_int_equal(sim_recv(RANK(1), RANK(0), 1, received, 50000), 0);
	assert_int_equal(sim_send(RANK(0), RANK(1), 1, sent, 50000, FI_DELIVERY_COMPLETE), 0);
	assert_int_equal(story_await(RANK(0), MINUTE), -FI_EMSGSIZE);
	assert_contains(sim_world.last_line, "FI_SLUICE_MTU");
}

static void bad_packets_are_counted_and_dropped(void **state)
{
	const struct sluice_counters *counters;
	struct sluice_wire_packet good, bad[7];

	open_acquainted(2);
	counters = &RANK(1)->env.counters;
	story_exchange(RANK(0), RANK(1));
	memcpy(&good, captured, sizeof(good));
	good.len = sizeof(good);
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		bad[i] = good;
	bad[0].to++;
	bad[1].from++;
	bad[2].len++;
	bad[3].kind = 0;
	bad[4].kind = 200;
	bad[5].ack += 1000;
	bad[6].flags |= SLUICE_PACKET_HELLO;
	transcript[0] = 0;
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		sim_link_inject(&RANK(1)->link, &bad[i], sizeof(bad[i]));
	for (size_t len = 1; len < sizeof(good); len++)
		sim_link_inject(&RANK(1)->link, &good, len);
	sim_run(SLUICE_SECOND);
	assert_int_equal(counters->strays, 2);
	assert_int_equal(counters->malformed, 5 + sizeof(good) - 1);
	assert_string_equal(transcript, "");

	sim_link_inject(&RANK(1)->link, captured, captured_len);
	sim_run(SLUICE_SECOND);
	assert_int_equal(counters->duplicates, 1);
	assert_int_equal(counters->unexpected, 0);
	story_exchange(RANK(0), RANK(1));
}

static void successor_at_the_same_address_gets_nothing_old(void **state)
{
	open_acquainted(2);
	assert_int_equal(sim_send(RANK(0), RANK(1), 1, sent, 100, 0), 0);
	assert_int_equal(story_await(RANK(0), SLUICE_MS), 0);
	sim_rank_kill(RANK(1));
	sim_rank_open(RANK(1));
	sim_run(SLUICE_SECOND);
	assert_true(RANK(1)->env.counters.strays > 0);
	assert_int_equal(RANK(1)->env.counters.unexpected, 0);
	story_exchange(RANK(0), RANK(1));
}

static void close_delivers_what_has_completed(void **state)
{
	const size_t len = 4000, count = 50;

	open_acquainted(2);
	sim_net.loss = 0.2;
	sim_rank_stop(RANK(1), 20 * SLUICE_SECOND);
	for (size_t i = 0; i < count; i++) {
		/* Left to choose, a sender without budget would wait to hear from its receiver. */
		if (i == 2)
			sim_world.settings.protocol = SLUICE_HYBRID;
		assert_int_equal(sim_send(RANK(0), RANK(1), i, sent + i * len, len, FI_INJECT), 0);
		assert_int_equal(story_await(RANK(0), SLUICE_MS), 0);
	}
	sim_rank_close(RANK(0));
	sim_run(25 * SLUICE_SECOND);
	assert_int_equal(RANK(0)->state, SIM_CLOSED);
	for (size_t i = 0; i < count; i++) {
		assert_int_equal(sim_recv(RANK(1), RANK(0), i, received + i * len, len), 0);
		assert_int_equal(story_await(RANK(1), SLUICE_MS), 0);
	}
	assert_memory_equal(sent, received, count * len);
	assert_int_equal(sim_world_count(dead_peers), 0);
}

#define INCAST_COUNT 8

static void send_to_rank_0(struct sim_rank *rank)
{
	while (rank->number && rank->env.counters.sends < INCAST_COUNT &&
	       !sim_send(rank, RANK(0), 1, sent, 1000, 0))
		;
}

static void incast_overruns_no_queue_and_strands_nobody(void **state)
{
	const int senders = 200, count = INCAST_COUNT;

	sim_net.depth = 32;
	sim_net.max_depth = 96;
	sim_world_open(1 + senders, 1);
	sim_world.polled = send_to_rank_0;
	for (int i = 0; i < senders * count; i++)
		assert_int_equal(sim_recv(RANK(0), NULL, 1, received, 1000), 0);
	for (int i = 0; i < senders * count; i++)
		assert_int_equal(story_await(RANK(0), 2 * SLUICE_MS), 0);
	assert_int_equal(sim_net.counts.queue_drops, 0);
	assert_int_equal(sim_world_count(probes), 0);
}

static void full_node_drops_nothing_at_the_source(void **state)
{
	const int ranks = 12;

	sim_net.hold_ns = 50 * SLUICE_US;
	sim_net.slots = sim_world.credits = 8;
	sim_world_open(1, ranks);
	for (int i = 0; i < ranks * ranks; i++) {
		assert_int_equal(sim_recv(RANK(i / ranks), NULL, 1, received, 20000), 0);
		assert_int_equal(sim_send(RANK(i / ranks), RANK(i % ranks), 1, sent, 20000, 0), 0);
	}
	for (int i = 0; i < 2 * ranks * ranks; i++)
		assert_int_equal(story_await(RANK(i % ranks), SLUICE_SECOND), 0);
	assert_int_equal(sim_net.counts.source_drops, 0);
	assert_int_equal(sim_world_count(retransmits), 0);
	assert_true(sim_world_count(credit_stalls) > 0);
}

static void drop_that_the_driver_reports_is_soon_resent(void **state)
{
	sim_net_like_h4d(10 * SLUICE_US);
	open_acquainted(2);
	/* Another user's job has every slot for a moment. */
	sim_world.nodes[0].slots_busy = sim_net.slots;
	assert_int_equal(sim_recv(RANK(1), RANK(0), 1, received, 8), 0);
	assert_int_equal(sim_send(RANK(0), RANK(1), 1, sent, 8, 0), 0);
	sim_run(SLUICE_US);
	sim_world.nodes[0].slots_busy = 0;
	assert_int_equal(story_await(RANK(1), SLUICE_MS), 0);
	assert_int_equal(sim_world_count(source_drops), 1);
}

static void idle_peers_cost_no_packets(void **state)
{
	open_acquainted(3);
	sim_run(10 * MINUTE);
	assert_string_equal(transcript, "");
}

/* Nanoseconds for round trips of that length between ranks 0 and 1, once both are busy. */
static uint64_t time_round_trips(size_t len)
{
	uint64_t began_ns = 0;

	for (int i = 0; i < 200; i++) {
		if (i == 100)
			began_ns = sim_now_ns;
		assert_int_equal(sim_recv(RANK(!(i % 2)), RANK(i % 2), 1, received, len), 0);
		story_send(RANK(i % 2), RANK(!(i % 2)), 1, sent, len, 0);
		assert_int_equal(story_await(RANK(!(i % 2)), SLUICE_SECOND), 0);
		assert_int_equal(story_await(RANK(i % 2), SLUICE_SECOND), 0);
	}
	return sim_now_ns - began_ns;
}

/* As above, after ranks 0 and 1 have met that many others, which then fall idle. */
static uint64_t time_among(size_t job_size, int met, bool verbs, size_t len)
{
	uint64_t ns;

	sim_world_finish();
	sim_world_start(1);
	if (verbs)
		sim_net_like_h4d(10 * SLUICE_US);
	else
		sim_net.latency_ns = 2500 * SLUICE_US;
	sim_world.job_size = job_size;
	sim_world_open(2 + met, 1);
	for (int i = 2; i < 2 + met; i++) {
		story_exchange(RANK(i), RANK(0));
		story_exchange(RANK(i), RANK(1));
	}
	ns = time_round_trips(len);
	print_message("%zu bytes, job of %zu, %d met: %.1f us\n", len, job_size, met, ns / 1e5);
	return ns;
}

static void a_busy_peer_has_a_full_window_in_any_job(void **state)
{
	for (int verbs = 0; verbs < 2; verbs++) {
		size_t len = verbs ? 16 * SLUICE_KIB : 256 * SLUICE_KIB;
		uint64_t alone_ns = time_among(2, 0, verbs, len);

		assert_in_range(time_among(768, 0, verbs, len), 0, alone_ns * 5 / 4);
		assert_in_range(time_among(768, 300, verbs, len), 0, alone_ns * 5 / 4);
	}
}

/* Both ranks have a second link, of a smaller MTU, and have talked on the first. */
static void open_with_two_links(void)
{
	sim_net.mtu = 4096;
	sim_net.other_mtus[1] = 1472;
	open_acquainted(2);
	sim_net.tap = NULL;
	sim_rank_add_link(RANK(0), 1);
	sim_rank_add_link(RANK(1), 1);
}

static struct sluice_route *route_at(int rank)
{
	struct sluice_peer *peer;

	assert_int_equal(sluice_peer_get(&RANK(rank)->engine, &RANK(!rank)->env.addr, &peer), 0);
	return peer->route;
}

static bool is_on_first_link(int rank)
{
	return route_at(rank)->carrier == RANK(rank)->flow;
}

static void start_long_transfer(void)
{
	assert_int_equal(sim_recv(RANK(1), RANK(0), 1, received, sizeof(received)), 0);
	assert_int_equal(sim_send(RANK(0), RANK(1), 1, sent, sizeof(sent), 0), 0);
	sim_run(50 * SLUICE_US);
}

static void finish_long_transfer(uint64_t within_ns)
{
	assert_int_equal(story_await(RANK(1), within_ns), 0);
	assert_int_equal(story_await(RANK(0), SLUICE_SECOND), 0);
	assert_memory_equal(sent, received, sizeof(sent));
}

static void a_failed_link_is_left_at_once(void **state)
{
	open_with_two_links();
	start_long_transfer();
	sim_rank_fail_link(RANK(0), 0, true);
	finish_long_transfer(5 * SLUICE_MS);
	assert_false(is_on_first_link(0) || is_on_first_link(1));
	assert_int_equal(sim_world_count(link_moves), 2);
	assert_non_null(strstr(sim_world.last_line, "takes link 1 until"));
}

static void a_silent_link_is_left_and_taken_again_once_mended(void **state)
{
	open_with_two_links();
	start_long_transfer();
	RANK(1)->link.cut = true;
	finish_long_transfer(3 * SLUICE_SECOND);
	assert_false(is_on_first_link(0) || is_on_first_link(1));

	RANK(1)->link.cut = false;
	for (int i = 0; i < 10; i++) {
		story_exchange(RANK(0), RANK(1));
		sim_run(200 * SLUICE_MS);
	}
	assert_true(is_on_first_link(0) && is_on_first_link(1));
	assert_int_equal(sim_world_count(link_moves), 4);
}

static void a_stopped_peer_is_not_taken_for_a_dead_link(void **state)
{
	open_with_two_links();
	for (uint64_t ms = 500; ms < 5000; ms += 130) {
		start_long_transfer();
		sim_rank_stop(RANK(1), ms * SLUICE_MS);
		finish_long_transfer(6 * SLUICE_SECOND);
	}
	assert_int_equal(sim_world_count(link_moves), 0);
}

static bool mute_rank_1(struct sim_link *from, struct sim_link *to, const void *data, size_t len)
{
	return from != &RANK(1)->link;
}

/* The peer's packet crosses the announcement, on a link where the old number does no harm. */
static void a_new_number_reaches_a_peer_that_is_on_another_link(void **state)
{
	open_with_two_links();
	RANK(1)->link.cut = true;
	start_long_transfer();
	finish_long_transfer(3 * SLUICE_SECOND);
	sim_run(SLUICE_SECOND);
	RANK(0)->env.addr.qpn += 100;
	RANK(0)->link.link.generation++;
	story_exchange(RANK(1), RANK(0));
	sim_run(SLUICE_SECOND);
	assert_int_equal(route_at(1)->addr.qpn, RANK(0)->env.addr.qpn);
	RANK(0)->env.addr.qpn -= 100;
}

static void a_link_that_fails_one_way_is_left(void **state)
{
	open_with_two_links();
	sim_net.tap = mute_rank_1;
	assert_int_equal(sim_send(RANK(0), RANK(1), 1, sent, 8, FI_TRANSMIT_COMPLETE), 0);
	assert_int_equal(story_await(RANK(0), 3 * SLUICE_SECOND), 0);
	assert_false(is_on_first_link(0) || is_on_first_link(1));
}

static void probes_that_cross_do_not_make_links_flap(void **state)
{
	struct flow_route *route;

	open_with_two_links();
	route = flow_route_of(route_at(0));
	assert_true(sluice_flow_move(route, flow_of(route)->next));
	sluice_flow_want(flow_route_of(route_at(1)), WANTS_PROBE);
	sim_rank_wake(RANK(0));
	sim_rank_wake(RANK(1));
	sim_run(20 * SLUICE_MS);
	assert_in_range(sim_world_count(link_moves), 1, 4);
	story_exchange(RANK(0), RANK(1));
}

static void close_does_not_wait_for_a_failed_link(void **state)
{
	open_with_two_links();
	sim_rank_close(RANK(1));
	while (!route_at(0)->peer->err) {
		sim_net.refusal = RANK(0)->link.waiting;
		assert_true(sim_step(SLUICE_NEVER));
	}
	sim_rank_fail_link(RANK(0), 0, true);
	sim_net.refusal = 0;
	sim_rank_close(RANK(0));
	sim_run(10 * SLUICE_MS);
	assert_int_equal(RANK(0)->state, SIM_CLOSED);
}

static void drops_are_counted_once_beside_another_link(void **state)
{
	sim_net_like_h4d(10000);
	sim_net.slots = 4;
	open_with_two_links();
	start_long_transfer();
	finish_long_transfer(MINUTE);
	sim_run(SLUICE_SECOND);
	assert_true(sim_net.counts.source_drops);
	assert_int_equal(sim_world_count(source_drops), sim_net.counts.source_drops);
}

int main(void)
{
	/* Each line is said once in a process, so stories that count lines come in this order. */
	const struct CMUnitTest tests[] = {
		STORY(lost_last_packet_is_found_by_a_probe),
		STORY(a_busy_peer_has_a_full_window_in_any_job),
		STORY(a_new_number_reaches_idle_peers_despite_loss),
		STORY(a_new_number_in_mid_transfer_loses_nothing),
		STORY(a_failed_link_is_left_at_once),
		STORY(a_silent_link_is_left_and_taken_again_once_mended),
		STORY(a_stopped_peer_is_not_taken_for_a_dead_link),
		STORY(a_new_number_reaches_a_peer_that_is_on_another_link),
		STORY(a_link_that_fails_one_way_is_left),
		STORY(probes_that_cross_do_not_make_links_flap),
		STORY(close_does_not_wait_for_a_failed_link),
		STORY(drops_are_counted_once_beside_another_link),
		STORY(gap_resends_only_what_is_missing),
		STORY(window_is_wide_for_short_packets_only_while_the_sender_computes),
		STORY(sender_that_never_polls_is_not_held_up),
		STORY(an_arrival_keeps_the_carrier_busy),
		STORY(delay_is_not_loss),
		STORY(peer_that_computes_ten_minutes_is_waited_for),
		STORY(peer_that_is_stopped_two_minutes_is_waited_for),
		STORY(suspended_job_survives),
		STORY(silent_peer_is_given_up_and_others_carry_on),
		STORY(closed_port_ends_the_wait_early),
		STORY(receive_alone_notices_a_dead_peer),
		STORY(path_that_drops_long_packets_is_named),
		STORY(bad_packets_are_counted_and_dropped),
		STORY(successor_at_the_same_address_gets_nothing_old),
		STORY(close_delivers_what_has_completed),
		STORY(incast_overruns_no_queue_and_strands_nobody),
		STORY(full_node_drops_nothing_at_the_source),
		STORY(drop_that_the_driver_reports_is_soon_resent),
		STORY(idle_peers_cost_no_packets),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
