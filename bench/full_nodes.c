/*
 * Four full H4D nodes in the simulator, running the real pool, flow and protocol code. Exits with 1
 * if a figure misses its mark. docs/credits.md has the model's assumptions.
 *
 *   full_nodes [SCENARIO...]   those named, or all
 *   full_nodes job             a whole job, with RC and control operations: see full_nodes_job.c
 *   full_nodes job US US       only with that time for a command, and that for a slot
 *   full_nodes small-job       the same on 72 ranks, once
 *   full_nodes sweep [TOTAL]   the credit total, against steady and bursty traffic
 *   full_nodes bottleneck      seven UDP senders through one slow port
 *
 * The scenarios are alltoall, incast, incast-large, halo, large, large-few and bursty.
 */
#include <inttypes.h>
#include <rdma/fi_errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "../test/sim/world.h"
#include "full_nodes.h"

#define NODES 4
#define RANKS_PER_NODE 192
#define RANKS (NODES * RANKS_PER_NODE)
#define SLOTS 256
#define LONGEST (SLUICE_MIB)
#define RECEIVES_AHEAD 64

struct scenario {
	const char *name;
	/* Where a rank's message goes, or -1 for none; in each step it has `messages`. */
	int (*target)(int rank, int message);
	int messages, steps;
	size_t len;
	uint64_t compute_ns; /* before each step, at most */
	int window;	     /* sends outstanding; 0 for all */
	uint64_t flags;
	bool saturates; /* it must reach 90% of the limit */
	bool contends;	/* every sender is busy throughout, so shares can be compared */
	bool never_resends;
};

struct program {
	int step, next; /* the next message to send */
	int sending, expected, posted, received;
	bool computed;
	uint64_t wire_bytes, began_ns;
};

struct result {
	double seconds, step_us, bytes_per_second, resent, least_share;
	uint64_t source_drops, other_drops;
};

static const struct scenario *scenario;
static struct program programs[RANKS];
static char buffer[LONGEST]; /* every rank's, to send from and receive in */
static uint64_t payload_bytes, wire_bytes, steps_ns;
static double least_share;
static int running;

static int to_everyone(int rank, int message)
{
	return (rank + 1 + message) % RANKS;
}

static int to_first(int rank, int message)
{
	return rank ? 0 : -1;
}

static int to_next_node(int rank, int message)
{
	return (rank + RANKS_PER_NODE) % RANKS;
}

static int few_to_next_node(int rank, int message)
{
	return rank % RANKS_PER_NODE < 8 ? to_next_node(rank, message) : -1;
}

/* A torus of 8 by 12 by 8. */
static int to_neighbours(int rank, int message)
{
	static const int sides[] = { 8, 12, 8 }, strides[] = { 1, 8, 96 };
	int side = sides[message / 2], stride = strides[message / 2], at = rank / stride % side;

	return rank + ((at + (message % 2 ? 1 : side - 1)) % side - at) * stride;
}

static const struct scenario scenarios[] = {
	{ "alltoall", to_everyone, RANKS - 1, 1, 256, .contends = true },
	{ "incast", to_first, 128, 1, 1024, .window = 4, .flags = FI_TRANSMIT_COMPLETE,
	  .contends = true },
	{ "incast-large", to_first, 16, 1, 128 * SLUICE_KIB, .window = 2, .contends = true },
	{ "halo", to_neighbours, 6, 8, 32 * SLUICE_KIB, 30 * SLUICE_MS, .never_resends = true },
	{ "large", to_next_node, 4, 1, SLUICE_MIB, .window = 2, .saturates = true,
	  .contends = true },
	{ "large-few", few_to_next_node, 32, 1, SLUICE_MIB, .window = 2, .saturates = true,
	  .contends = true },
	{ "bursty", to_next_node, 1, 16, 64 * SLUICE_KIB, 4 * SLUICE_MS, .window = 0 },
};

/* Shares are compared when half of the payload has left. */
static bool watch(struct sim_link *from, struct sim_link *to, const void *data, size_t len)
{
	uint64_t least = UINT64_MAX, sum = 0, senders = 0;

	if (len < 256 || least_share >= 0)
		return true;
	programs[from->id].wire_bytes += len;
	wire_bytes += len;
	if (wire_bytes < payload_bytes / 2)
		return true;
	for (int rank = 0; rank < sim_world.rank_count; rank++) {
		if (scenario->target(rank, 0) < 0)
			continue;
		least = sluice_min(least, programs[rank].wire_bytes);
		sum += programs[rank].wire_bytes;
		senders++;
	}
	least_share = (double)(least * senders) / (double)sum;
	return true;
}

static void collect(struct sim_rank *rank, struct program *program)
{
	struct sim_completion completion;

	while (sim_rank_read(rank, &completion)) {
		sim_check(!completion.err);
		if (completion.entry.flags & FI_SEND)
			program->sending--;
		else
			program->received++;
	}
}

static void post(struct sim_rank *rank, struct program *program)
{
	for (; program->posted < program->expected &&
	       program->posted - program->received < RECEIVES_AHEAD;
	     program->posted++)
		sim_check(!sim_recv(rank, NULL, program->step, buffer, scenario->len));
	for (; program->next < scenario->messages; program->next++) {
		int target = scenario->target(rank->number, program->next), err;

		if (target < 0)
			continue;
		if (scenario->window && program->sending >= scenario->window)
			return;
		err = sim_send(rank, &sim_world.ranks[target], program->step, buffer, scenario->len,
			       scenario->flags);
		if (err == -FI_EAGAIN)
			return;
		sim_check(!err);
		program->sending++;
	}
}

static void advance(struct sim_rank *rank)
{
	struct program *program = &programs[rank->number];

	collect(rank, program);
	if (program->step == scenario->steps)
		return;
	if (scenario->compute_ns && !program->computed) {
		program->computed = true;
		sim_rank_compute(rank, sim_below(scenario->compute_ns));
		return;
	}
	if (!program->began_ns)
		program->began_ns = sim_now_ns;
	post(rank, program);
	if (program->next < scenario->messages || program->sending ||
	    program->received < program->expected)
		return;
	steps_ns += sim_now_ns - program->began_ns;
	*program = (struct program){ .step = program->step + 1,
				     .expected = program->expected,
				     .wire_bytes = program->wire_bytes };
	running -= program->step == scenario->steps;
	sim_rank_wake(rank);
}

static struct result play(const struct scenario *chosen)
{
	struct result result;
	uint64_t start_ns;

	scenario = chosen;
	memset(programs, 0, sizeof(programs));
	payload_bytes = wire_bytes = steps_ns = 0;
	least_share = -1;
	for (int rank = 0; rank < sim_world.rank_count; rank++) {
		for (int message = 0; message < scenario->messages; message++) {
			int target = scenario->target(rank, message);

			if (target < 0)
				continue;
			programs[target].expected++;
			payload_bytes += scenario->len * scenario->steps;
		}
	}
	/* Let the pools see all of their members, as they would during MPI_Init(). */
	sim_run(SLUICE_SECOND / 2);
	sim_net.tap = watch;
	sim_world.polled = advance;
	for (int rank = 0; rank < sim_world.rank_count; rank++)
		sim_rank_wake(&sim_world.ranks[rank]);
	start_ns = sim_now_ns;
	for (running = sim_world.rank_count; running;)
		sim_check(sim_step(start_ns + 100 * SLUICE_SECOND));

	result = (struct result){
		.seconds = (double)(sim_now_ns - start_ns) / SLUICE_SECOND,
		.step_us = (double)steps_ns / SLUICE_US / sim_world.rank_count / scenario->steps,
		.resent = (double)sim_world_count(retransmits) /
			  (double)(sim_net.counts.packets - sim_world_count(acks) -
				   sim_world_count(probes)),
		.least_share = least_share,
		.source_drops = sim_net.counts.source_drops,
		.other_drops = sim_net.counts.queue_drops + sim_net.counts.port_drops,
	};
	result.bytes_per_second = (double)payload_bytes / result.seconds;
	sim_world_finish();
	return result;
}

static struct result play_on_h4d(const struct scenario *chosen, uint32_t hold_us, uint32_t credits)
{
	sim_world_start(1);
	sim_net_like_h4d(hold_us * SLUICE_US);
	sim_world.credits = credits;
	sim_world_open(NODES, RANKS_PER_NODE);
	return play(chosen);
}

/* What a node could send if every datagram were all payload. An idle rank's slot is reserved. */
static double node_limit(const struct scenario *chosen, uint32_t hold_us)
{
	int usable = SLOTS;
	double link =
		1e12 / sim_net.ps_per_byte * sim_net.mtu / (sim_net.mtu + sim_net.header_bytes);
	double slots;

	for (int rank = 0; rank < RANKS_PER_NODE; rank++)
		usable -= chosen->target(rank, 0) < 0;
	slots = 1e6 * usable * sim_net.mtu / hold_us;
	return link < slots ? link : slots;
}

static bool measure(const struct scenario *chosen, uint32_t hold_us)
{
	struct result result = play_on_h4d(chosen, hold_us, SLOTS);
	double of_limit = result.bytes_per_second / NODES / node_limit(chosen, hold_us);
	bool met = !result.source_drops && result.resent < 0.001 &&
		   (!chosen->never_resends || result.resent == 0) &&
		   (!chosen->saturates || of_limit >= 0.9) &&
		   (!chosen->contends || result.least_share >= 0.5);

	printf("%-13s %7u %9.2f %12" PRIu64 " %11" PRIu64 " %8.3f%%", chosen->name, hold_us,
	       1e3 * result.seconds, result.source_drops, result.other_drops, 100 * result.resent);
	printf(chosen->saturates ? " %8.1f%%" : "         -", 100 * of_limit);
	printf(chosen->contends ? " %11.2f" : "           -", result.least_share);
	puts(met ? "" : "  MISSED");
	return met;
}

static const struct scenario *find(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(scenarios); i++) {
		if (!strcmp(scenarios[i].name, name))
			return &scenarios[i];
	}
	return NULL;
}

/* `only` is one of the totals, or 0 for all. */
static void sweep(uint32_t only)
{
	static const uint32_t totals[] = { 128, 192, 256, 288, 320, 384 };
	const uint32_t hold_us = 50;

	puts("credits  steady: of limit  source drops  bursty: us a step  source drops");
	for (size_t i = 0; i < ARRAY_SIZE(totals); i++) {
		struct result steady, bursty;

		if (only && only != totals[i])
			continue;
		bursty = play_on_h4d(find("bursty"), hold_us, totals[i]);
		steady = play_on_h4d(find("large"), hold_us, totals[i]);
		printf("%7u %16.1f%% %13" PRIu64 " %18.0f %13" PRIu64 "\n", totals[i],
		       100 * steady.bytes_per_second / NODES / node_limit(find("large"), hold_us),
		       steady.source_drops, bursty.step_us, bursty.source_drops);
	}
}

static bool bottleneck(void)
{
	static const struct scenario seven = {
		"bottleneck", to_first, 8, 1, SLUICE_MIB, .window = 2
	};
	struct result result;
	double of_rate;

	sim_world_start(1);
	sim_net.ps_per_byte = 40000;
	sim_net.header_bytes = 42;
	sim_net.queue_bytes = 64 * SLUICE_KIB;
	sim_net.latency_ns = 20000;
	sim_world_open(8, 1);
	result = play(&seven);
	of_rate = result.bytes_per_second * 8 / 200e6;
	printf("%.1f%% of 200 Mbit/s, %.2f%% resent, least share %.2f\n", 100 * of_rate,
	       100 * result.resent, result.least_share);
	return of_rate > 0.8;
}

static bool play_jobs(void)
{
	bool met = true;

	for (uint32_t command_us = 100; command_us <= 1000; command_us *= 10) {
		met &= play_full_job(command_us, 10);
		met &= play_full_job(command_us, 50);
	}
	return met;
}

/* 0 unless it is a number from 1 to 10,000. */
static uint32_t number_in(const char *text)
{
	char *end;
	unsigned long number = strtoul(text, &end, 10);

	return *end || number > 10000 ? 0 : number;
}

int main(int argc, char **argv)
{
	size_t count = argc > 1 ? (size_t)argc - 1 : ARRAY_SIZE(scenarios);
	bool met = true;

	setvbuf(stdout, NULL, _IOLBF, 0);
	if (argc == 2 && !strcmp(argv[1], "bottleneck"))
		return !bottleneck();
	if (argc == 2 && !strcmp(argv[1], "job"))
		return !play_jobs();
	if (argc == 4 && !strcmp(argv[1], "job") && number_in(argv[2]) && number_in(argv[3]))
		return !play_full_job(number_in(argv[2]), number_in(argv[3]));
	if (argc == 2 && !strcmp(argv[1], "small-job"))
		return !play_small_job();
	if ((argc == 2 || (argc == 3 && number_in(argv[2]))) && !strcmp(argv[1], "sweep")) {
		sweep(argc == 3 ? number_in(argv[2]) : 0);
		return 0;
	}
	for (int i = 1; i < argc; i++) {
		if (find(argv[i]))
			continue;
		fprintf(stderr,
			"full_nodes: '%s' is not job, small-job, sweep, bottleneck, or one of",
			argv[i]);
		for (size_t j = 0; j < ARRAY_SIZE(scenarios); j++)
			fprintf(stderr, " %s", scenarios[j].name);
		fputc('\n', stderr);
		return 2;
	}
	puts("scenario      hold us        ms source drops queue drops    resent  of limit least "
	     "share");
	for (size_t i = 0; i < count; i++) {
		met &= measure(argc > 1 ? find(argv[i + 1]) : &scenarios[i], 10);
		met &= measure(argc > 1 ? find(argv[i + 1]) : &scenarios[i], 50);
	}
	return !met;
}
