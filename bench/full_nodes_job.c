/*
 * A whole job on four nodes, with shared memory, the RC lane and costly control operations:
 * start-up, an all-to-all, a gather to a late root, and then a halo exchange between steps of
 * computing. docs/credits.md has the model's assumptions.
 */
#include <inttypes.h>
#include <rdma/fi_errno.h>
#include <stdio.h>

#include "../test/sim/world.h"
#include "full_nodes.h"

#define NODES 4
#define MOST_RANKS 768
#define NEIGHBOURS 26
#define RECEIVES_AHEAD 64
/* Ranks leave MPI_Init() this far apart, and end a step of computing this far apart. */
#define START_SPREAD_NS (10 * SLUICE_MS)
#define STEP_SPREAD_NS (20 * SLUICE_US)
#define ROOT_LATE_NS (50 * SLUICE_MS)
#define STEP_NS (500 * SLUICE_MS)
#define FOR_EVER_NS (3600 * SLUICE_SECOND)
/* The halo has moved to RC once that carries this share of a step's packets. */
#define MOVED_SHARE 0.99
#define MOST_STEPS 200
#define TIMED_STEPS 8
#define PROJECTED_NODES 100

struct size {
	int sides[3]; /* of the torus; a node has two layers of the last */
	uint32_t slots, max_depth;
};

struct message {
	int target; /* -1 for none */
	size_t len;
};

struct phase {
	struct message (*message)(int rank, int number);
	int messages;
	int (*expected)(int rank);
	uint64_t (*delay_ns)(int rank);
};

struct program {
	int next, sending, posted, received;
	uint64_t began_ns;
};

struct result {
	double opening_s, control_s, halo_control_s; /* of the busiest node's command queue */
	double alltoall_ms, gather_ms, exchange_us;
	double moved_s, rc_share, resent;
	uint64_t source_drops, pairs, handles; /* the last two for a node */
};

/* The verbs link gives a job of 768 ranks 1,001 receives. */
static const struct size full = { { 8, 12, 8 }, 256, 1001 }, small = { { 3, 3, 8 }, 24, 297 };

static const struct size *size;
static const struct phase *phase;
static struct program programs[MOST_RANKS];
static char buffer[8 * SLUICE_KIB]; /* every rank's, to send from and receive in */
static uint64_t tag, waited_ns, ended_ns;
static int running;

static int ranks_per_node(void)
{
	return size->sides[0] * size->sides[1] * size->sides[2] / NODES;
}

static struct message to_everyone(int rank, int number)
{
	return (struct message){ (rank + 1 + number) % sim_world.rank_count, 256 };
}

static struct message to_root(int rank, int number)
{
	return (struct message){ rank ? 0 : -1, SLUICE_KIB };
}

static struct message to_neighbour(int rank, int number)
{
	static const size_t face_edge_corner[] = { sizeof(buffer), 512, 64 };
	int cell = number + (number >= NEIGHBOURS / 2), target = 0, stride = 1, moved = 0;

	for (int axis = 0; axis < 3; stride *= size->sides[axis++], cell /= 3) {
		int side = size->sides[axis];

		target += (rank / stride + side + cell % 3 - 1) % side * stride;
		moved += cell % 3 != 1;
	}
	return (struct message){ target, face_edge_corner[moved - 1] };
}

static int from_everyone(int rank)
{
	return sim_world.rank_count - 1;
}

static int at_root(int rank)
{
	return rank ? 0 : from_everyone(rank);
}

static int from_neighbours(int rank)
{
	return NEIGHBOURS;
}

static uint64_t after_start(int rank)
{
	return sim_below(START_SPREAD_NS);
}

static uint64_t root_is_late(int rank)
{
	return rank ? sim_below(STEP_SPREAD_NS) : ROOT_LATE_NS;
}

static uint64_t after_computing(int rank)
{
	return STEP_NS + sim_below(STEP_SPREAD_NS);
}

static void post(struct sim_rank *rank, struct program *program)
{
	for (; program->posted < phase->expected(rank->number) &&
	       program->posted - program->received < RECEIVES_AHEAD;
	     program->posted++)
		sim_check(!sim_recv(rank, NULL, tag, buffer, sizeof(buffer)));
	for (; program->next < phase->messages; program->next++) {
		struct message message = phase->message(rank->number, program->next);
		int err;

		if (message.target < 0)
			continue;
		err = sim_send(rank, &sim_world.ranks[message.target], tag, buffer, message.len, 0);
		if (err == -FI_EAGAIN)
			return;
		sim_check(!err);
		program->sending++;
	}
}

static void advance(struct sim_rank *rank)
{
	struct program *program = &programs[rank->number];
	struct sim_completion completion;

	program->began_ns = program->began_ns ?: sim_now_ns;
	while (sim_rank_read(rank, &completion)) {
		sim_check(!completion.err);
		if (completion.entry.flags & FI_SEND)
			program->sending--;
		else
			program->received++;
	}
	post(rank, program);
	if (program->next < phase->messages || program->sending ||
	    program->received < phase->expected(rank->number))
		return;
	waited_ns += sim_link_time(&rank->link) - program->began_ns;
	ended_ns = sluice_max(ended_ns, sim_link_time(&rank->link));
	running--;
	sim_rank_compute(rank, FOR_EVER_NS);
}

/* Each rank computes, communicates, and computes again. Returns the time until the last is done. */
static uint64_t play_phase(const struct phase *chosen)
{
	uint64_t start_ns = sim_now_ns;

	phase = chosen;
	tag++;
	waited_ns = ended_ns = 0;
	memset(programs, 0, sizeof(programs));
	for (int i = 0; i < sim_world.rank_count; i++)
		sim_rank_resume_in(&sim_world.ranks[i], phase->delay_ns(i));
	for (running = sim_world.rank_count; running;)
		sim_check(sim_step(start_ns + 100 * SLUICE_SECOND));
	return ended_ns - start_ns;
}

static double control_seconds(void)
{
	uint64_t most_ns = 0;

	for (int i = 0; i < NODES; i++) {
		uint64_t ns = 0;

		for (int command = 0; command < SIM_COMMANDS; command++)
			ns += sim_world.nodes[i].commands[command] * sim_net.command_ns[command];
		most_ns = sluice_max(most_ns, ns);
	}
	return (double)most_ns / SLUICE_SECOND;
}

/* Returns the share of the steps' packets that went by RC. */
static double play_halo(int steps, double *exchange_us)
{
	static const struct phase halo = { to_neighbour, NEIGHBOURS, from_neighbours,
					   after_computing };
	uint64_t sent = sim_world_count(packets_sent), by_rc = sim_world_count(rc_packets);

	*exchange_us = 0;
	for (int i = 0; i < steps; i++) {
		play_phase(&halo);
		*exchange_us += (double)waited_ns / SLUICE_US / sim_world.rank_count / steps;
	}
	return (double)(sim_world_count(rc_packets) - by_rc) /
	       (double)(sim_world_count(packets_sent) - sent);
}

/* No rank has an address until all have opened their endpoints. */
static void start_up(uint32_t command_us, uint32_t hold_us)
{
	uint64_t opened_ns = 0;

	sim_world_start(1);
	sim_net_like_h4d(hold_us * SLUICE_US);
	sim_net_set_commands(command_us * SLUICE_US);
	sim_net.slots = sim_world.credits = size->slots;
	sim_net.max_depth = size->max_depth;
	sim_world.devices = sim_world.shm = true;
	sim_world_open(NODES, ranks_per_node());
	for (int i = 0; i < sim_world.rank_count; i++) {
		opened_ns = sluice_max(opened_ns, sim_link_time(&sim_world.ranks[i].link));
		sim_rank_compute(&sim_world.ranks[i], FOR_EVER_NS);
	}
	sim_run(opened_ns - sim_now_ns + SLUICE_SECOND / 2);
	sim_world.polled = advance;
}

static void count_all(struct result *result)
{
	result->halo_control_s = control_seconds() - result->opening_s - result->control_s;
	result->pairs = sim_world_count(rc_pairs) / NODES;
	result->source_drops = sim_net.counts.source_drops;
	result->resent = (double)sim_world_count(retransmits) /
			 (double)(sim_world_count(packets_sent) - sim_world_count(acks) -
				  sim_world_count(probes));
}

/* Opening an endpoint takes the same commands in any provider that uses UD, and has no mark. */
static bool report(const char *name, const struct result *result, bool carried_as_meant)
{
	bool met = !result->source_drops && result->resent < 0.001 && result->control_s < 1 &&
		   carried_as_meant;

	printf("%-9s %8.2f %7.2f %8.2f %8.1f %7.2f %7" PRIu64 " %7.3f%% %7" PRIu64, name,
	       result->opening_s, result->control_s, result->halo_control_s, result->alltoall_ms,
	       result->gather_ms, result->source_drops, 100 * result->resent, result->pairs);
	printf(result->pairs ? " %6.1f" : "      -", result->moved_s);
	printf(" %5.1f%% %9.1f%s\n", 100 * result->rc_share, result->exchange_us,
	       met ? "" : "  MISSED");
	return met;
}

/* Until the first pair is made, the job is one on UD alone. */
static bool play_job(uint32_t command_us, uint32_t hold_us, struct result *result)
{
	const struct phase alltoall = { to_everyone, NODES * ranks_per_node() - 1, from_everyone,
					after_start };
	const struct phase gather = { to_root, 1, at_root, root_is_late };
	uint64_t halo_ns;
	bool met;

	printf("%d ranks a node, %u us a command, slots held for %u us\n", ranks_per_node(),
	       command_us, hold_us);
	puts("           -- control, s a node --  all-to-  gather  source            pairs  moved"
	     "  by RC  exchange\n"
	     "           opening  before  in halo   all ms      ms   drops   resent  a node      s"
	     "               us");
	start_up(command_us, hold_us);
	*result = (struct result){ .opening_s = control_seconds() };
	result->alltoall_ms = (double)play_phase(&alltoall) / SLUICE_MS;
	result->gather_ms = (double)(play_phase(&gather) - ROOT_LATE_NS) / SLUICE_MS;
	result->control_s = control_seconds() - result->opening_s;
	result->handles = sim_world.nodes[0].commands[SIM_CREATE_HANDLE];

	halo_ns = sim_now_ns;
	result->rc_share = play_halo(TIMED_STEPS, &result->exchange_us);
	count_all(result);
	met = report("UD alone", result, !sim_world_count(rc_pairs));
	if (sim_has_rc) {
		for (int step = 0; step < MOST_STEPS && result->rc_share < MOVED_SHARE; step++)
			result->rc_share = play_halo(1, &result->exchange_us);
		result->moved_s = (double)(sim_now_ns - halo_ns) / SLUICE_SECOND;
		result->rc_share = play_halo(TIMED_STEPS, &result->exchange_us);
		count_all(result);
		met &= report("with RC", result, result->rc_share >= MOVED_SHARE);
	}
	sim_world_finish();
	return met;
}

/*
 * By arithmetic. Address handles grow with the nodes and the other commands do not; a halo's
 * neighbours are as many in any job; and a queue pair takes four commands.
 */
static void project(const struct result *result, uint32_t command_us, int nodes)
{
	double command_s = command_us / 1e6, ranks = ranks_per_node();
	double more_handles = (double)result->handles * (nodes - NODES) / (NODES - 1);
	double every_pair = ranks * ranks * (nodes - 1);

	printf("  projected to %3d nodes: %5.2f s before the halo; to connect all %.0f pairs of a "
	       "node, %.0f s more\n",
	       nodes, result->control_s + more_handles * command_s, every_pair,
	       every_pair * 4 * command_s);
}

bool play_full_job(uint32_t command_us, uint32_t hold_us)
{
	struct result result;
	bool met;

	size = &full;
	met = play_job(command_us, hold_us, &result);
	project(&result, command_us, NODES);
	project(&result, command_us, PROJECTED_NODES);
	return met;
}

bool play_small_job(void)
{
	struct result result;

	size = &small;
	return play_job(1000, 50, &result);
}
