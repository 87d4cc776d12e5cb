/*
 * Each protocol, forced, against the chooser, between two processes on CPUs 0 and 1. Exits with 1
 * if the chooser is over 10% off the best in more than one cell in ten, or bandwidth dips by 20%.
 *
 *   FI_PROVIDER_PATH=FOLDER protocols shm|udp
 *
 * A cell is the median time that both sides spend in their calls for one message, less the time
 * that the receiver waits for a send that has not been posted. Every protocol has its own pair of
 * endpoints, and they take turns. The sender writes each message first, and the receiver checks it.
 */
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "endpoint.h"
#include "median.h"

#define LONGEST (16 * SLUICE_MIB)
#define WARM_STEPS 8
#define MOST_STEPS 201
#define STREAMED 8
#define PASSES 7

enum {
	SENDER,
	RECEIVER,
	NEITHER
};

static const struct pattern {
	const char *name;
	int late; /* which side */
	bool overlapped;
} patterns[] = {
	{ "sender early, blocking", RECEIVER, false },
	{ "sender early, overlapped", RECEIVER, true },
	{ "receiver early, blocking", SENDER, false },
	{ "receiver early, overlapped", SENDER, true },
	{ "together, blocking", NEITHER, false },
	{ "together, overlapped", NEITHER, true },
};

/* UDP has no one-sided copy, and so lacks the last two. Both counts are prime. */
static const char *const choices[] = { "", "eager", "hybrid", "stream", "invite", "read", "write" };

static struct pair {
	struct endpoint end;
	fi_addr_t peer;
} pairs[ARRAY_SIZE(choices)];

static struct side {
	_Alignas(128) atomic_ulong meetings;
	uint64_t posted_ns, done_ns;
} * sides;

static size_t choice_count, ps_per_byte;
static char *buffer;
static int own;

/* Like an MPI's barrier, it makes progress unless told not to. */
static void barrier(struct pair *polled)
{
	unsigned long meetings = ++sides[own].meetings;

	while (sides[!own].meetings < meetings) {
		if (polled)
			fi_cq_read(polled->end.cq, NULL, 0);
	}
}

static void compute(uint64_t ns)
{
	for (uint64_t until_ns = sluice_monotonic_ns() + ns; sluice_monotonic_ns() < until_ns;)
		;
}

static void post(struct pair *pair, size_t len)
{
	ssize_t result;

	do {
		result = own == SENDER ?
				 fi_tsend(pair->end.ep, buffer, len, NULL, pair->peer, 1, NULL) :
				 fi_trecv(pair->end.ep, buffer, len, NULL, pair->peer, 1, 0, NULL);
	} while (result == -FI_EAGAIN);
	must(result);
}

static void await(struct pair *pair)
{
	struct fi_cq_tagged_entry entry;
	ssize_t result;

	while ((result = fi_cq_read(pair->end.cq, &entry, 1)) == -FI_EAGAIN)
		;
	must(result);
}

static double step_us(struct pair *pair, const struct pattern *pattern, size_t len)
{
	uint64_t absence_ns = 20 * SLUICE_US + len * ps_per_byte / 1000, waits_from_ns, inside_ns;
	uint64_t away_ns = pattern->overlapped ? absence_ns : 0;
	static char mark;

	mark++;
	if (own == SENDER)
		memset(buffer, mark, len);
	fi_cq_read(pair->end.cq, NULL, 0);
	barrier(pair);
	barrier(NULL);
	if (pattern->late == own)
		compute(absence_ns);
	sides[own].posted_ns = sluice_monotonic_ns();
	post(pair, len);
	if (away_ns)
		compute(away_ns);
	await(pair);
	sides[own].done_ns = sluice_monotonic_ns();
	barrier(pair);
	for (size_t at = 0; own == RECEIVER && at < len; at += SLUICE_CACHE_LINE)
		must(-(buffer[at] != mark));

	waits_from_ns = sluice_max(sides[RECEIVER].posted_ns + away_ns, sides[SENDER].posted_ns);
	inside_ns = sides[SENDER].done_ns - sides[SENDER].posted_ns - away_ns +
		    sides[RECEIVER].done_ns - waits_from_ns;
	return (double)inside_ns / SLUICE_US;
}

/* Prints a row, and returns whether the chooser is within 10% of the best. */
static bool compare(const struct pattern *pattern, size_t len)
{
	size_t steps = sluice_clamp(128 * SLUICE_MIB / len, 7, MOST_STEPS);
	double us[ARRAY_SIZE(choices)][MOST_STEPS], best_us = 1e9, chosen_us;

	for (size_t step = 0; step < WARM_STEPS + steps; step++) {
		/* None always follows the same other, whose traces are in the caches. */
		for (size_t turn = 0; turn < choice_count; turn++) {
			size_t i =
				turn * (1 + step % sluice_max(choice_count - 1, 1)) % choice_count;

			us[i][step - sluice_min(step, WARM_STEPS)] =
				step_us(&pairs[i], pattern, len);
		}
	}
	printf("%6zu KiB", len / SLUICE_KIB);
	for (size_t i = 1; i < choice_count; i++) {
		double forced_us = median(us[i], steps);

		printf(" %8.1f", forced_us);
		best_us = forced_us < best_us ? forced_us : best_us;
	}
	chosen_us = median(us[0], steps);
	printf(" %8.1f %+4.0f%%\n", chosen_us, 100 * (chosen_us / best_us - 1));
	return chosen_us <= 1.1 * best_us;
}

static double stream_bytes_per_ns(size_t len)
{
	size_t batches = sluice_clamp(2 * SLUICE_MIB / len, 1, 15), batch;
	double rates[15];

	for (batch = 0; batch < batches; batch++) {
		uint64_t began_ns;

		barrier(pairs);
		began_ns = sluice_monotonic_ns();
		for (int i = 0; i < STREAMED; i++)
			post(pairs, len);
		for (int i = 0; i < STREAMED; i++)
			await(pairs);
		barrier(pairs);
		rates[batch] =
			(double)(STREAMED * len) / (double)(sluice_monotonic_ns() - began_ns);
	}
	return median(rates, batch);
}

/* The chooser's bandwidth as sizes grow by a quarter, and its worst fall from one to the next. */
static bool grows_smoothly(void)
{
	double rates[64][PASSES], before = 0, dip = 0;
	size_t dip_len = 0;

	for (int pass = 0; pass < PASSES; pass++) {
		for (size_t len = SLUICE_KIB, i = 0; len <= LONGEST; len += len / 4)
			rates[i++][pass] = stream_bytes_per_ns(len);
	}
	printf("GB/s:");
	for (size_t len = SLUICE_KIB, i = 0; len <= LONGEST; len += len / 4) {
		double rate = median(rates[i++], PASSES);

		printf(" %.1f", rate);
		if (rate < (1 - dip) * before) {
			dip = 1 - rate / before;
			dip_len = len;
		}
		before = rate;
	}
	printf("\ndeepest dip %.0f%%, at %zu bytes\n", 100 * dip, dip_len);
	return dip <= 0.2;
}

/* Becomes two processes, of which only the sender prints. */
static void open_pairs(void)
{
	cpu_set_t cpu;
	int socks[2];
	pid_t child;

	sides = mmap(NULL, 2 * sizeof(*sides), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
		     -1, 0);
	must(-(sides == MAP_FAILED));
	must(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, socks));
	must(child = fork());
	own = child ? SENDER : RECEIVER;
	if (own == RECEIVER) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		must(-!freopen("/dev/null", "w", stdout));
	}
	alarm(600);
	buffer = aligned_alloc(4096, LONGEST);
	must(-!buffer);
	memset(buffer, 0, LONGEST);
	CPU_ZERO(&cpu);
	CPU_SET(own, &cpu);
	must(sched_setaffinity(0, sizeof(cpu), &cpu));
	for (size_t i = 0; i < choice_count; i++) {
		setenv("FI_SLUICE_PROTOCOL", choices[i], 1);
		pairs[i].end = endpoint_open();
		pairs[i].peer = meet(pairs[i].end, socks[own]);
	}
}

int main(int argc, char **argv)
{
	bool udp = argc == 2 && !strcmp(argv[1], "udp"), smooth;
	int cells = 0, near = 0;

	if (!udp && (argc != 2 || strcmp(argv[1], "shm") != 0)) {
		fputs("usage: protocols shm|udp\n", stderr);
		return 2;
	}
	setenv("FI_SLUICE_LINKS", argv[1], 1);
	choice_count = ARRAY_SIZE(choices) - (udp ? 2 : 0);
	/* An absence is long enough to hide a transfer. */
	ps_per_byte = udp ? 600 : 300;
	open_pairs();
	for (const struct pattern *pattern = patterns; pattern < patterns + ARRAY_SIZE(patterns);
	     pattern++) {
		printf("%s\n%10s", pattern->name, "us");
		for (size_t i = 1; i < choice_count; i++)
			printf(" %8s", choices[i]);
		puts("  chooser");
		for (size_t len = SLUICE_KIB; len <= LONGEST; len *= 4, cells++)
			near += compare(pattern, len);
	}
	printf("\nwithin 10%% of the best in %d cells of %d\n", near, cells);
	smooth = grows_smoothly();
	return !(smooth && 10 * near >= 9 * cells);
}
