/*
 * Writes the trace of an imagined job, to try sluice report and sluice tune at any scale.
 *
 *   synthetic-trace DIR RANKS EVENTS [halo|all]
 *
 * Ranks fill nodes of 192, whose clocks differ. Each exchanges with six neighbours on a torus, or
 * with six others in turn. One node computes longer than the rest, and another loses packets.
 */
#include <stdlib.h>

#include "../test/lib/synthetic.h"

#define RANKS_A_NODE 192
#define NEIGHBOURS 6
#define STEP_NS (1000 * SLUICE_US)

static int ranks;
static bool all_to_all;

/* The peer in a direction sends back along `direction ^ 1`. */
static int neighbour(int rank, int direction, long step)
{
	static const int strides[] = { 1, 16, 384 };
	long stride = all_to_all ? step * 3 + direction / 2 + 1 : strides[direction / 2];

	stride %= ranks;
	return (int)((rank + (direction % 2 ? ranks - stride : stride)) % ranks);
}

static int node_count(void)
{
	return (ranks + RANKS_A_NODE - 1) / RANKS_A_NODE;
}

static uint64_t arrival(int rank, long step)
{
	bool slow = node_count() > 1 ? rank / RANKS_A_NODE == node_count() / 3 : rank == ranks / 3;

	return (uint64_t)step * STEP_NS + (slow ? 700 : 300) * SLUICE_US +
	       (uint64_t)(rank * 7919L + step * 104729) % (40 * SLUICE_US);
}

static int compare_done(const void *left, const void *right)
{
	const struct synthetic_end *a = left, *b = right;

	return (a->done > b->done) - (a->done < b->done);
}

static void add_step(struct synthetic *self, int rank, long step, uint32_t (*numbers)[2])
{
	static const uint64_t sizes[] = { 262144, 32768, 512 };
	struct synthetic_end ends[2 * NEIGHBOURS];
	uint64_t own = arrival(rank, step);

	for (int i = 0; i < 2 * NEIGHBOURS; i++) {
		int direction = i / 2, peer = neighbour(rank, direction ^ (i % 2), step);
		uint64_t len = sizes[direction / 2], post = own + (uint64_t)i * 200;
		bool sending = i % 2 == 0, eager = len < 16384;
		uint64_t met = sluice_max(own, arrival(peer, step)) + 3 * SLUICE_US;

		ends[i] = (struct synthetic_end){
			.sending = sending,
			.peer = peer,
			.number = numbers[peer][sending]++,
			.tag = (uint64_t)direction,
			.len = len,
			.protocol = eager ? SLUICE_EAGER : SLUICE_READ,
			.post = post,
			.wait = sending && eager ? 0 : own + 3 * SLUICE_US,
			.done = sending && eager ? post + 100 : met + 500 + len / 10,
		};
	}
	qsort(ends, ARRAY_SIZE(ends), sizeof(*ends), compare_done);
	for (size_t i = 0; i < ARRAY_SIZE(ends); i++)
		synthetic_add(self, ends[i]);
}

static bool write_rank(const char *folder, int rank, long steps, uint32_t (*numbers)[2])
{
	int node = rank / RANKS_A_NODE;
	struct synthetic self = { .job = 1, .clock_error_ns = node * 37 % 11 * 400000L };
	struct sluice_counters *counters = &self.env.counters;

	if (!synthetic_open(&self, folder, rank, node, UINT64_MAX))
		return false;
	memset(numbers, 0, (size_t)ranks * sizeof(*numbers));
	for (long step = 0; step < steps; step++)
		add_step(&self, rank, step, numbers);
	counters->packets_sent = counters->send_bytes / 4096;
	counters->retransmits = counters->packets_sent / (node == node_count() / 2 ? 50 : 5000);
	counters->credit_stalls = counters->packets_sent * (uint64_t)(node * 5 % 32) / 2000;
	synthetic_close(&self);
	return true;
}

int main(int argc, char **argv)
{
	long events = argc > 3 ? strtol(argv[3], NULL, 10) : 0;
	long count = argc > 3 ? strtol(argv[2], NULL, 10) : 0;
	uint32_t(*numbers)[2];
	bool written = true;

	all_to_all = argc == 5 && !strcmp(argv[4], "all");
	if (count < 2 || count > 1000000 || events < 1 || argc > 5 ||
	    (argc == 5 && !all_to_all && strcmp(argv[4], "halo") != 0)) {
		fputs("usage: synthetic-trace DIR RANKS EVENTS [halo|all]\n", stderr);
		return 2;
	}
	ranks = (int)count;
	numbers = malloc((size_t)ranks * sizeof(*numbers));
	for (int rank = 0; numbers && rank < ranks && written; rank++)
		written = write_rank(argv[1], rank, (events - 1) / (count * 2 * NEIGHBOURS) + 1,
				     numbers);
	written &= numbers != NULL;
	free(numbers);
	return !written;
}
