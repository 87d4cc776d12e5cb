/*
 * Each protocol, forced, against the chooser, on two modelled H4D nodes in the simulator, whose
 * devices cost a quarter of, four times, and just what the code starts from. Exits with 1 if the
 * chooser is over 15% off the best in more than one cell in ten, or bandwidth dips by 20%.
 * docs/rdma.md has the model's assumptions.
 *
 *   protocol_model [SCALE]     with a scale, only the cells for costs of that many times
 *
 * A cell is the time that both ranks spend in their calls for one message, less the time that the
 * receiver waits for a send that has not been posted.
 */
#include <stdio.h>
#include <stdlib.h>

#include "../test/sim/story.h"

#define LEAST SLUICE_KIB
#define LONGEST (16 * SLUICE_MIB)
#define WARM_STEPS 128
#define STEPS 8
#define MEMCPY_PS_PER_BYTE 100
#define COMMAND_NS (100 * SLUICE_US)
#define UNTIL_POSTED_NS (10 * SLUICE_SECOND)

enum {
	SENDER,
	RECEIVER,
	NEITHER
};

struct pattern {
	const char *name;
	int late; /* which side */
	bool overlapped;
	int messages; /* in each step */
};

struct side {
	struct sim_event post;
	int outstanding;
	uint64_t posted_ns, done_ns;
};

struct result {
	double inside_us, bytes_per_ns;
	int protocol; /* that carried the most */
};

static const struct pattern patterns[] = {
	{ "sender early, blocking", RECEIVER, false, 1 },
	{ "sender early, overlapped", RECEIVER, true, 1 },
	{ "receiver early, blocking", SENDER, false, 1 },
	{ "receiver early, overlapped", SENDER, true, 1 },
	{ "together, blocking", NEITHER, false, 1 },
	{ "together, overlapped", NEITHER, true, 1 },
};

static const struct pattern *pattern;
static struct side sides[2];
static char buffers[2][LONGEST];
static size_t len;
static double scale; /* of the device's costs */

static uint32_t scaled(uint64_t cost)
{
	return (uint32_t)(scale * (double)cost);
}

void *real_memcpy(void *to, const void *from, size_t bytes) __asm__("__real_memcpy");
void *timed_memcpy(void *to, const void *from, size_t bytes) __asm__("__wrap_memcpy");
void timed_copy_long(void *to, const void *from, size_t bytes) __asm__("__wrap_sluice_copy_long");

void timed_copy_long(void *to, const void *from, size_t bytes)
{
	timed_memcpy(to, from, bytes);
}

/* Every copy that a rank's code makes takes its time. Only payload is long, and nobody reads it. */
void *timed_memcpy(void *to, const void *from, size_t bytes)
{
	if (sim_world.running)
		sim_link_work(&sim_world.running->link, bytes * MEMCPY_PS_PER_BYTE / 1000);
	return bytes > 16 * SLUICE_KIB ? to : real_memcpy(to, from, bytes);
}

/* How late the late side is, and how long an overlapping one computes. It hides a transfer. */
static uint64_t absence_ns(void)
{
	return 100 * SLUICE_US + len / 4;
}

static uint64_t time_of(struct sim_rank *rank)
{
	return sluice_clock_refresh(&rank->env.clock);
}

static void collect(struct sim_rank *rank)
{
	struct side *side = &sides[rank->number];
	struct sim_completion completion;

	while (sim_rank_read(rank, &completion)) {
		sim_check(!completion.err);
		side->outstanding--;
		side->done_ns = time_of(rank);
	}
}

static void post(struct sim_event *event)
{
	struct side *side = container_of(event, struct side, post);
	struct sim_rank *ranks = sim_world.ranks, *rank = &ranks[side - sides];

	side->posted_ns = time_of(rank);
	sim_world.running = rank;
	for (int i = 0; i < pattern->messages; i++) {
		if (rank->number == SENDER)
			sim_check(!sim_send(rank, &ranks[RECEIVER], 1, buffers[SENDER], len, 0));
		else
			sim_check(!sim_recv(rank, &ranks[SENDER], 1, buffers[RECEIVER], len));
	}
	sim_world.running = NULL;
	sim_rank_compute(rank,
			 time_of(rank) - sim_now_ns + (pattern->overlapped ? absence_ns() : 0));
	if (!pattern->overlapped)
		collect(rank);
}

/* Each side computes until it posts, and ends in a barrier. Returns the time spent in calls. */
static uint64_t step(void)
{
	uint64_t start_ns = sim_now_ns, away_ns = pattern->overlapped ? absence_ns() : 0;
	uint64_t waits_from_ns, idle_ns;

	for (int i = SENDER; i <= RECEIVER; i++) {
		sides[i].outstanding = pattern->messages;
		sides[i].post.fire = post;
		sim_rank_compute(&sim_world.ranks[i], UNTIL_POSTED_NS);
		sim_schedule(&sides[i].post, start_ns + (pattern->late == i ? absence_ns() : 0));
	}
	while (sides[SENDER].outstanding || sides[RECEIVER].outstanding)
		sim_check(sim_step(start_ns + SLUICE_SECOND));
	sim_run(absence_ns());

	waits_from_ns = sides[RECEIVER].posted_ns + away_ns;
	idle_ns = sides[SENDER].posted_ns - sluice_min(sides[SENDER].posted_ns, waits_from_ns);
	return sides[SENDER].done_ns - sides[SENDER].posted_ns - away_ns + sides[RECEIVER].done_ns -
	       waits_from_ns - idle_ns;
}

static uint64_t sent_by(int protocol)
{
	return sim_world_sum(offsetof(struct sluice_counters, eager) + protocol * sizeof(uint64_t));
}

/* The code is told H4D's nominal figures, whatever the device then does. */
static void open_nodes(int forced)
{
	sim_world_start(1);
	sim_net_like_h4d(scaled(10 * SLUICE_US));
	sim_net.nominal_latency_ns = sim_net.latency_ns;
	sim_net.nominal_ps_per_byte = sim_net.ps_per_byte;
	sim_net.latency_ns = scaled(sim_net.latency_ns);
	sim_net.ps_per_byte = scaled(sim_net.ps_per_byte);
	sim_net.cpu_ps_per_byte = 0;
	sim_net_set_commands(scaled(COMMAND_NS));
	sim_rc.hollow = true;
	sim_world.devices = true;
	sim_world.credits = sim_net.slots;
	sim_world.settings.protocol = forced;
	sim_world_open(2, 1);
	/* First contact, at which a send could be refused. */
	sim_run(SLUICE_SECOND / 2);
	story_exchange(RANK(SENDER), RANK(RECEIVER));
	sim_run(SLUICE_SECOND / 2);
	sim_world.polled = collect;
}

static struct result play(int forced)
{
	uint64_t warm[SLUICE_PROTOCOLS], inside_ns = 0, transfer_ns = 0;
	struct result result = { 0 };

	open_nodes(forced);
	for (int i = 0; i < WARM_STEPS; i++)
		step();
	for (int protocol = 0; protocol < SLUICE_PROTOCOLS; protocol++)
		warm[protocol] = sent_by(protocol);
	for (int i = 0; i < STEPS; i++) {
		inside_ns += step();
		transfer_ns += sides[RECEIVER].done_ns - sides[SENDER].posted_ns;
	}
	for (int protocol = 0; protocol < SLUICE_PROTOCOLS; protocol++) {
		if (sent_by(protocol) - warm[protocol] >
		    sent_by(result.protocol) - warm[result.protocol])
			result.protocol = protocol;
	}
	result.inside_us = (double)inside_ns / STEPS / SLUICE_US;
	result.bytes_per_ns = (double)(len * pattern->messages * STEPS) / (double)transfer_ns;
	sim_world_finish();
	return result;
}

/* Prints a row, and returns whether the chooser is within 15% of the best. */
static bool compare(void)
{
	struct result chosen = play(SLUICE_UNSET);
	double best_us = chosen.inside_us;

	printf("%6zu KiB", len / SLUICE_KIB);
	for (int protocol = 0; protocol < SLUICE_PROTOCOLS; protocol++) {
		struct result forced = play(protocol);

		if (forced.protocol != protocol) {
			printf(" %8s", "-");
			continue;
		}
		printf(" %8.1f", forced.inside_us);
		best_us = forced.inside_us < best_us ? forced.inside_us : best_us;
	}
	printf(" %8.1f %-6s %+4.0f%%\n", chosen.inside_us, sluice_protocol_names[chosen.protocol],
	       100 * (chosen.inside_us / best_us - 1));
	return chosen.inside_us <= 1.15 * best_us;
}

/* The most that bandwidth falls below that of any shorter message, as sizes grow by a quarter. */
static bool grows_smoothly(int messages)
{
	const struct pattern together = { .late = NEITHER, .messages = messages };
	double highest = 0, dip = 0;
	size_t dip_len = 0;

	pattern = &together;
	for (len = LEAST; len <= LONGEST; len += len / 4) {
		double bandwidth = play(SLUICE_UNSET).bytes_per_ns;

		highest = bandwidth > highest ? bandwidth : highest;
		if (1 - bandwidth / highest > dip) {
			dip = 1 - bandwidth / highest;
			dip_len = len;
		}
	}
	printf("%2d at a time: up to %.1f GB/s; deepest dip %.0f%%", messages, highest, 100 * dip);
	printf(dip_len ? ", at %zu bytes\n" : "\n", dip_len);
	return dip <= 0.2;
}

static bool chooses_well(void)
{
	int cells = 0, close = 0;

	for (pattern = patterns; pattern < patterns + ARRAY_SIZE(patterns); pattern++) {
		printf("%s\n%10s", pattern->name, "us");
		for (int protocol = 0; protocol < SLUICE_PROTOCOLS; protocol++)
			printf(" %8s", sluice_protocol_names[protocol]);
		puts("  chooser");
		for (len = LEAST; len <= LONGEST; len *= 4, cells++)
			close += compare();
	}
	printf("at %g times the nominal costs: within 15%% of the best in %d cells of %d\n\n",
	       scale, close, cells);
	return 10 * close >= 9 * cells;
}

int main(int argc, char **argv)
{
	static const double scales[] = { 0.25, 4, 1 };
	bool met = true;

	if (argc > 1) {
		char *end;

		scale = strtod(argv[1], &end);
		if (argc == 2 && !*end && scale >= 0.1 && scale <= 10)
			return !chooses_well();
		fputs("usage: protocol_model [SCALE], from 0.1 to 10\n", stderr);
		return 2;
	}
	for (size_t i = 0; i < ARRAY_SIZE(scales); i++) {
		scale = scales[i];
		met &= chooses_well();
	}
	met &= grows_smoothly(1);
	met &= grows_smoothly(16);
	return !met;
}
