/* Stories of the pipeline, over simulated lanes with bounce buffers. */
#include "../sim/story.h"

#define CHUNK (64 * SLUICE_KIB)
#define LEN SLUICE_MIB

static char sent[LEN], received[LEN];

static void open_with_lanes(int ranks)
{
	sim_lanes.costs = (struct sluice_costs){ .latency_ns = 5000,
						 .bulk_ps_per_byte = 140,
						 .copy_ps_per_byte = 40,
						 .copy_setup_ns = 2000,
						 .offloaded = true };
	sim_lanes.chunk_bytes = CHUNK;
	sim_world.settings.protocol = SLUICE_STREAM;
	sim_world_open(ranks, 1);
	for (int i = 1; i < ranks; i++)
		story_exchange(RANK(0), RANK(i));
	sim_run(SLUICE_SECOND);
	for (size_t i = 0; i < LEN; i++)
		sent[i] = (char)(i * 7 / 5);
}

static void transfer(int to, size_t len, uint64_t within_ns)
{
	memset(received, 0, len);
	assert_int_equal(sim_recv(RANK(to), RANK(0), 1, received, len), 0);
	assert_int_equal(sim_send(RANK(0), RANK(to), 1, sent, len, 0), 0);
	assert_int_equal(story_await(RANK(to), within_ns), 0);
	assert_int_equal(story_await(RANK(0), SLUICE_MS), 0);
	assert_memory_equal(sent, received, len);
}

/* The RTS and the chunk go one way, and the read takes a round trip. A CTS would add another. */
static void the_first_chunk_does_not_wait_for_the_cts(void **state)
{
	open_with_lanes(2);
	transfer(1, CHUNK, 4 * (uint64_t)sim_net.latency_ns + 2 * SLUICE_US);
	assert_int_equal(sim_lanes.chunks, 1);
}

static void a_failed_chunk_takes_another_path_or_the_route(void **state)
{
	uint64_t packets;

	sim_lanes.two = true;
	open_with_lanes(2);
	transfer(1, LEN, SLUICE_MS);
	assert_true(sim_lanes.chunks_by_lane[0] && sim_lanes.chunks_by_lane[1]);

	sim_lanes.failure = 0.3;
	transfer(1, LEN, SLUICE_MS);

	sim_lanes.failure = 1;
	packets = sim_world_count(packets_sent);
	transfer(1, LEN, SLUICE_MS);
	assert_true(sim_world_count(packets_sent) - packets > LEN / sim_net.mtu);
}

static void first_chunks_for_stopped_peers_hold_up_nobody(void **state)
{
	open_with_lanes(12);
	for (int i = 2; i < 12; i++) {
		sim_rank_stop(RANK(i), 5 * SLUICE_SECOND);
		assert_int_equal(sim_send(RANK(0), RANK(i), 1, sent, LEN, 0), 0);
	}
	transfer(1, LEN, SLUICE_MS);
}

/* In two pieces, so that the buffer is not exposed. */
static void a_refused_write_waits_for_no_timer(void **state)
{
	struct iovec iov[] = { { sent, LEN / 2 }, { received, LEN / 2 } };
	struct sluice_rma_request request = { .local.flags = FI_COMPLETION,
					      .spans =
						      &(struct fi_rma_iov){ .len = LEN, .key = 77 },
					      .span_count = 1 };
	struct sluice_peer *peer;

	open_with_lanes(2);
	sluice_layout_iovec(&request.local.layout, iov, ARRAY_SIZE(iov));
	assert_int_equal(sluice_peer_get(&RANK(0)->engine, &RANK(1)->env.addr, &peer), 0);
	assert_int_equal(sluice_rma_write(peer, &request), 0);
	sim_rank_wake(RANK(0));
	assert_int_equal(story_await(RANK(0), SLUICE_MS), -FI_ENOKEY);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		STORY(the_first_chunk_does_not_wait_for_the_cts),
		STORY(a_failed_chunk_takes_another_path_or_the_route),
		STORY(first_chunks_for_stopped_peers_hold_up_nobody),
		STORY(a_refused_write_waits_for_no_timer),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
