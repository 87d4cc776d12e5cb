/*
 * Random pairs of layouts, in the simulator: under every scheme, protocol and kind of route, with
 * loss and failing copies, each byte arrives in its place and the gaps stay as they were.
 */
#include <stdlib.h>

#include "../mem/specimen.h"
#include "../sim/story.h"
#include "proto/choose/autotune.h"
#include "proto/layout/scheme.h"

#define AT_ONCE 5
#define BATCHES 3

static const struct specimen_maker maker = { sluice_shape_strided, sluice_shape_indexed,
					     sluice_shape_put };

static const struct sluice_costs attach_costs = { .latency_ns = 200,
						  .bulk_ps_per_byte = 200,
						  .copy_ps_per_byte = 50,
						  .copy_setup_ns = 500,
						  .local_block_ns = 10,
						  .remote_block_ns = 50 };
static const struct sluice_costs nic_costs = { .latency_ns = 2000,
					       .bulk_ps_per_byte = 200,
					       .copy_ps_per_byte = 40,
					       .copy_setup_ns = 500,
					       .local_block_ns = 20,
					       .remote_block_ns = 80,
					       .window_block_ns = 5,
					       .offloaded = true };

enum verb {
	MESSAGE,
	WRITE,
	READ,
	VERBS
};

/* Rank 0 has ends[0], and begins the transfer. */
struct transfer {
	enum verb verb;
	struct specimen ends[2];
	struct sluice_region region;
	struct sluice_request receive;
	struct iovec iov[2][SLUICE_IOV_LIMIT];
	int expected_err;
};

static uint64_t seed;

static void describe(struct transfer *transfer, int end, struct sluice_layout *layout)
{
	struct specimen *specimen = &transfer->ends[end];
	size_t count = specimen_iovecs(specimen, transfer->iov[end], SLUICE_IOV_LIMIT);

	if (count <= SLUICE_IOV_LIMIT && sim_chance(0.5))
		sluice_layout_iovec(layout, transfer->iov[end], count);
	else
		sluice_layout_shaped(layout, specimen->base, specimen->shape);
}

/* The operation must have its own reference by now. */
static void give_up_shape(struct specimen *specimen)
{
	sluice_shape_put(specimen->shape);
	specimen->shape = NULL;
}

static void post_receive(struct transfer *transfer)
{
	describe(transfer, 1, &transfer->receive.layout);
	assert_int_equal(
		sluice_recv(&RANK(1)->engine, RANK(0)->env.addr.incarnation, &transfer->receive),
		0);
	give_up_shape(&transfer->ends[1]);
	sim_rank_wake(RANK(1));
}

static struct sluice_peer *peer_of(int from, int to)
{
	struct sluice_peer *peer;

	assert_int_equal(sluice_peer_get(&RANK(from)->engine, &RANK(to)->env.addr, &peer), 0);
	return peer;
}

static void post(enum verb verb, struct sluice_rma_request *request)
{
	struct sluice_peer *peer = peer_of(0, 1);
	int err;

	do {
		err = verb == MESSAGE ? sluice_send(peer, &request->local) :
		      verb == WRITE   ? sluice_rma_write(peer, request) :
					sluice_rma_read(peer, request);
		sim_rank_wake(RANK(0));
	} while (err == -FI_EAGAIN && sim_step(SLUICE_NEVER));
	assert_int_equal(err, 0);
}

static void make_ends(struct transfer *transfer, enum verb verb, size_t len, size_t far_len)
{
	*transfer =
		(struct transfer){ .verb = verb, .expected_err = far_len < len ? -FI_ETRUNC : 0 };
	specimen_make(&transfer->ends[0], &maker, &seed, len, verb == READ);
	specimen_make(&transfer->ends[1], &maker, &seed, far_len, verb != READ);
	for (int end = 0; end < 2; end++)
		specimen_allocate(&transfer->ends[end], &seed);
	specimen_expect(&transfer->ends[verb != READ], &transfer->ends[verb == READ],
			sluice_min(len, far_len));
}

static void start_access(struct transfer *transfer, struct sluice_rma_request *request,
			 uint64_t key)
{
	struct specimen *far = &transfer->ends[1];
	struct fi_rma_iov span = { 0, far->high - far->low, key };

	transfer->region = (struct sluice_region){ .base = (char *)far->base + far->low,
						   .len = span.len,
						   .key = key,
						   .access = FI_REMOTE_READ | FI_REMOTE_WRITE };
	assert_int_equal(sluice_table_insert(&RANK(1)->regions, key, &transfer->region), 0);
	request->spans = &span;
	request->span_count = 1;
	request->shape = far->shape;
	post(transfer->verb, request);
	give_up_shape(far);
}

static void start(struct transfer *transfer, uint64_t number)
{
	size_t len = (1 + sim_below(256)) * (1 + sim_below(sim_chance(0.8) ? 256 : 8));
	struct sluice_rma_request request = { .local.flags = FI_COMPLETION };
	enum verb verb = sim_chance(0.5) ? MESSAGE : sim_below(VERBS);
	bool receiver_first = sim_chance(0.5);

	make_ends(transfer, verb, len,
		  verb == MESSAGE && sim_chance(0.3) ? sim_below(2 * len) : len);
	describe(transfer, 0, &request.local.layout);
	if (verb == MESSAGE) {
		transfer->receive = (struct sluice_request){ .flags = FI_TAGGED | FI_COMPLETION,
							     .tag = number,
							     .context = transfer };
		request.local.flags |= FI_TAGGED | (sim_chance(0.3) ? FI_DELIVERY_COMPLETE : 0);
		request.local.tag = number;
		if (receiver_first)
			post_receive(transfer);
		sim_run(sim_below(30 * SLUICE_US));
		post(MESSAGE, &request);
		sim_run(sim_below(30 * SLUICE_US));
		if (!receiver_first)
			post_receive(transfer);
	} else {
		start_access(transfer, &request, number);
	}
	give_up_shape(&transfer->ends[0]);
}

static void discard(struct transfer *transfer)
{
	if (transfer->verb != MESSAGE)
		sluice_table_remove(&RANK(1)->regions, transfer->region.key);
	specimen_free(&transfer->ends[0]);
	specimen_free(&transfer->ends[1]);
}

static void run_batch(size_t count)
{
	struct transfer *transfers = calloc(count, sizeof(*transfers));
	uint64_t until_ns = sim_now_ns + 100 * SLUICE_SECOND;
	struct sim_completion completion;

	for (size_t i = 0; i < count; i++)
		start(&transfers[i], i + 1);
	for (size_t i = 0; i < count; i++) {
		assert_int_equal(story_await(RANK(0), 100 * SLUICE_SECOND), 0);
		if (transfers[i].verb != MESSAGE)
			continue;
		while (!sim_rank_read(RANK(1), &completion))
			assert_true(sim_step(until_ns));
		assert_int_equal(completion.err,
				 ((struct transfer *)completion.entry.op_context)->expected_err);
	}
	for (size_t i = 0; i < count; i++)
		assert_true(specimen_intact(&transfers[i].ends[0]) &&
			    specimen_intact(&transfers[i].ends[1]));
	sim_run(SLUICE_SECOND); /* a target may still await the acknowledgement of a read's data */
	for (size_t i = 0; i < count; i++)
		discard(&transfers[i]);
	free(transfers);
}

static void open_world(uint64_t number, const struct sluice_costs *costs, int scheme, int protocol,
		       bool faults)
{
	seed = number;
	sim_world_start(number);
	sim_world.settings.layout = scheme;
	sim_world.settings.protocol = protocol;
	if (costs)
		sim_lanes.costs = *costs;
	sim_lanes.immediate = costs == &attach_costs;
	if (faults) {
		sim_net.loss = sim_net.duplication = sim_net.reordering = 0.05;
		sim_net.reorder_ns = 20 * SLUICE_US;
		sim_lanes.refusal = sim_lanes.failure = 0.1;
	}
	sim_world_open(2, 1);
	RANK(1)->engine.remote_access = FI_REMOTE_READ | FI_REMOTE_WRITE;
	story_exchange(RANK(0), RANK(1));
}

/* `has` is a bit for each scheme that such a route can do. */
static void try_every_scheme(const struct sluice_costs *costs, unsigned int has)
{
	const char *more = getenv("SEED");
	uint64_t number = more ? strtoull(more, NULL, 10) * 1000 : 0;

	for (int scheme = SLUICE_UNSET; scheme < SLUICE_SCHEMES; scheme++) {
		uint64_t ran[SLUICE_SCHEMES] = { 0 };

		for (int i = 0; i < 2 * (SLUICE_PROTOCOLS + 1); i++) {
			open_world(++number, costs, scheme, i / 2 - 1, i % 2);
			for (int batch = 0; batch < BATCHES; batch++)
				run_batch(AT_ONCE);
			assert_int_equal(sim_world_count(malformed), 0);
			ran[SLUICE_PACK] += sim_world_count(layout_pack);
			ran[SLUICE_PIPELINE] += sim_world_count(layout_pipeline);
			ran[SLUICE_SGL] += sim_world_count(layout_sgl);
			ran[SLUICE_UMR] += sim_world_count(layout_umr);
			sim_world_finish();
		}
		for (int other = 0; other < SLUICE_SCHEMES; other++) {
			if (!(has >> other & 1) || (scheme == SLUICE_PACK && other >= SLUICE_SGL) ||
			    (scheme == SLUICE_PIPELINE && other >= SLUICE_SGL))
				assert_int_equal(ran[other], 0);
			else if (other == scheme)
				assert_true(ran[other] > 50);
		}
	}
}

static void layouts_cross_datagrams(void **state)
{
	try_every_scheme(NULL, 1 << SLUICE_PACK | 1 << SLUICE_PIPELINE);
}

static void layouts_cross_by_attach(void **state)
{
	try_every_scheme(&attach_costs, 1 << SLUICE_PACK | 1 << SLUICE_PIPELINE | 1 << SLUICE_SGL);
}

static void layouts_cross_by_rdma(void **state)
{
	try_every_scheme(&nic_costs, (1 << SLUICE_SCHEMES) - 1);
}

static void more_shapes_than_slots_are_in_flight(void **state)
{
	open_world(1, &attach_costs, SLUICE_SGL, SLUICE_UNSET, false);
	sim_net.latency_ns = 10 * SLUICE_MS;
	run_batch(200);
	assert_int_equal(sim_world_count(malformed), 0);
	assert_true(sim_world_count(layouts_described) > 64);
	sim_world_finish();
}

static void a_dead_peer_leaves_nothing_behind(void **state)
{
	for (int scheme = 0; scheme < 2 * SLUICE_SCHEMES; scheme++) {
		struct transfer transfers[AT_ONCE];

		open_world(scheme + 1, &nic_costs, scheme / 2, SLUICE_UNSET, false);
		sim_net.latency_ns = 20 * SLUICE_US;
		for (int i = 0; i < AT_ONCE; i++)
			start(&transfers[i], i + 1);
		sim_rank_kill(RANK(scheme % 2));
		sim_run(400 * SLUICE_SECOND);
		assert_int_equal(sim_lanes.exposures, 0);
		sim_rank_kill(RANK(!(scheme % 2)));
		for (int i = 0; i < 2 * AT_ONCE; i++)
			specimen_free(&transfers[i / 2].ends[i % 2]);
		sim_world_finish();
	}
}

/* Sends `blocks` blocks from a buffer that both ends describe alike. */
static void send_strided(size_t block, size_t blocks, int times)
{
	char *memory = calloc(4 * blocks, block);
	struct sluice_rma_request send = { .local.flags =
						   FI_MSG | FI_DELIVERY_COMPLETE | FI_COMPLETION };
	struct sluice_request receive = { .flags = FI_MSG | FI_COMPLETION };
	struct sluice_shape *shape;

	assert_int_equal(sluice_shape_strided(&(struct sluice_part){ .len = block }, blocks,
					      2 * (ptrdiff_t)block, &shape),
			 0);
	sluice_layout_shaped(&send.local.layout, memory, shape);
	sluice_layout_shaped(&receive.layout, memory + 2 * blocks * block, shape);
	for (int i = 0; i < times; i++) {
		assert_int_equal(sluice_recv(&RANK(1)->engine, 0, &receive), 0);
		sim_rank_wake(RANK(1));
		post(MESSAGE, &send);
		assert_int_equal(story_await(RANK(0), SLUICE_SECOND), 0);
		assert_int_equal(story_await(RANK(1), SLUICE_SECOND), 0);
	}
	sluice_shape_put(shape);
	free(memory);
}

static void block_size_decides_and_a_shape_is_described_once(void **state)
{
	open_world(1, &attach_costs, SLUICE_UNSET, SLUICE_UNSET, false);
	send_strided(8, 65536, 3);
	assert_int_equal(sim_world_count(layout_pipeline), 6);
	assert_int_equal(sim_world_count(layouts_described), 0);
	send_strided(65536, 8, 3);
	assert_int_equal(sim_world_count(layout_sgl), 6);
	assert_int_equal(sim_world_count(layouts_described), 1);
	sim_world_finish();
}

/* How many of that many sends go by sgl. */
static uint64_t listed_in(int sends)
{
	uint64_t before = sim_world_count(layout_sgl);

	send_strided(16384, 16, sends);
	return (sim_world_count(layout_sgl) - before) / 2;
}

/* The costs overrate blocks, and misjudge bulk: first as free, and then as very slow. */
static void a_reused_layout_takes_the_way_that_proves_faster(void **state)
{
	for (int slow_copy = 0; slow_copy < 2; slow_copy++) {
		struct sluice_costs costs = nic_costs;

		costs.window_block_ns = 0;
		costs.remote_block_ns = 1000;
		costs.copy_ps_per_byte = slow_copy ? 5000 : 1;
		costs.bulk_ps_per_byte = slow_copy ? 50000 : 0;
		open_world(1, &costs, SLUICE_UNSET, SLUICE_UNSET, false);
		listed_in(SLUICE_AUTOTUNER_TRIAL - 2);
		assert_int_equal(listed_in(2), slow_copy ? 2 : 0);
		listed_in(SLUICE_AUTOTUNER_USES);
		assert_int_equal(listed_in(10), slow_copy ? 0 : 10);
		sim_world_finish();
	}
}

/* Packing for a receiver that is late only by its own unpacking would keep it late for good. */
static void only_a_very_late_receiver_is_worth_packing_for(void **state)
{
	for (int very = 0; very < 2; very++) {
		struct sluice_cost_inputs known = { .costs = &attach_costs,
						    .len = SLUICE_MIB,
						    .late_ns =
							    very ? 10 * SLUICE_MS : 500 * SLUICE_US,
						    .may_copy = true };
		struct sluice_op op = { .kind = SLUICE_OP_SEND };
		struct sluice_part block = { .len = 256 };
		struct sluice_shape *shape;

		open_world(1, &attach_costs, SLUICE_UNSET, SLUICE_UNSET, false);
		op.engine = &RANK(0)->engine;
		op.peer = peer_of(0, 1);
		assert_int_equal(sluice_shape_strided(&block, 4096, 512, &shape), 0);
		sluice_layout_shaped(&op.layout, NULL, shape);
		assert_int_equal(sluice_scheme_plan_send(&op, &known, SLUICE_UNSET), SLUICE_UNSET);
		assert_int_equal(sluice_choose(&known, SLUICE_UNSET) == SLUICE_HYBRID, very);
		sluice_shape_put(shape);
		sim_world_finish();
	}
}

static void bad_descriptions_are_dropped(void **state)
{
	struct SLUICE_PACKED {
		struct sluice_wire_shape header;
		uint64_t words[5];
	} good = { { SLUICE_ENV_SHAPE, 1, 40, 0 }, { SLUICE_SHAPE_STRIDED, 4, 16, 0, 8 } }, bad[7];
	struct sluice_peer *peer;

	open_world(1, NULL, SLUICE_UNSET, SLUICE_UNSET, false);
	peer = peer_of(1, 0);
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		bad[i] = good;
	bad[0].header.number = 0;
	bad[1].header.number = 200;
	bad[2].header.len = UINT32_MAX;
	bad[3].header.len = 32;
	bad[4].header.offset = 8;
	bad[5].words[0] = 99;
	bad[6].words[2] = PTRDIFF_MAX;
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
		assert_true(sluice_on_shape(peer, &good, sizeof(good)));
		assert_int_equal(sluice_describe_find(peer, 1)->len, 32);
		assert_true(sluice_on_shape(peer, &bad[i], sizeof(bad[i])));
		assert_int_equal(sim_world_count(malformed), i + 1);
		assert_null(sluice_describe_find(peer, bad[i].header.number));
	}
	sim_world_finish();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(layouts_cross_datagrams),
		cmocka_unit_test(layouts_cross_by_attach),
		cmocka_unit_test(layouts_cross_by_rdma),
		cmocka_unit_test(more_shapes_than_slots_are_in_flight),
		cmocka_unit_test(a_dead_peer_leaves_nothing_behind),
		cmocka_unit_test(block_size_decides_and_a_shape_is_described_once),
		cmocka_unit_test(a_reused_layout_takes_the_way_that_proves_faster),
		cmocka_unit_test(only_a_very_late_receiver_is_worth_packing_for),
		cmocka_unit_test(bad_descriptions_are_dropped),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
