/*
 * Puts all nodes on one clock. The fastest message each way between two nodes took about equally
 * long, so half their difference is the offset. That is measured in several stretches of the run,
 * to follow drift, along the tree of the node pairs with the shortest round trips.
 */
#include <stdlib.h>
#include <string.h>

#include "snapshot/timeline.h"

#define STRETCHES 16
#define MOST_ROUNDS 4
#define SETTLED_NS (20 * (int64_t)SLUICE_US)
#define UNSEEN INT64_MAX
#define NO_NODE UINT32_MAX

struct node_pair {
	uint32_t node[2];
	int64_t fastest[2]; /* from node[0], and from node[1] */
};

struct clock {
	uint32_t group;	 /* for union-find, then the node that it is measured against */
	uint32_t degree; /* tree edges not yet removed */
	uint32_t others; /* the exclusive or of the nodes at their far ends */
	int64_t fastest[2][STRETCHES]; /* from that node, and to it */
	int64_t ahead[STRETCHES];
};

struct aligner {
	struct sluice_timeline *timeline;
	uint32_t *node_of; /* by member */
	struct clock *clocks;
	struct node_pair *pairs;
	size_t pair_count;
	struct sluice_table pair_numbers; /* of index + 1 */
	int64_t begin, stretch_ns;
	int64_t moved_ns; /* the largest correction in this round */
};

typedef void visitor(struct aligner *aligner, uint32_t from, uint32_t to, int64_t sent,
		     int64_t received);

static void visit_crossings(struct aligner *aligner, visitor *visit)
{
	const struct sluice_timeline *timeline = aligner->timeline;

	for (uint32_t member = 0; member < timeline->job.member_count; member++) {
		for (uint32_t i = timeline->first[member]; i < timeline->first[member + 1]; i++) {
			const struct sluice_end *end = &timeline->ends[i];

			if (end->sending && end->partner != SLUICE_UNPAIRED &&
			    aligner->node_of[member] != aligner->node_of[end->peer])
				visit(aligner, aligner->node_of[member],
				      aligner->node_of[end->peer], end->post,
				      timeline->ends[end->partner].done);
		}
	}
}

static void note_pair(struct aligner *aligner, uint32_t from, uint32_t to, int64_t sent,
		      int64_t received)
{
	uint32_t low = sluice_min(from, to), high = sluice_max(from, to);
	uint64_t key = (uint64_t)low * aligner->timeline->job.node_count + high;
	uintptr_t number = (uintptr_t)sluice_table_find(&aligner->pair_numbers, key);
	int64_t *fastest;

	if (!number) {
		aligner->pairs =
			sluice_grow(aligner->pairs, aligner->pair_count, sizeof(*aligner->pairs));
		aligner->pairs[aligner->pair_count] =
			(struct node_pair){ { low, high }, { UNSEEN, UNSEEN } };
		number = ++aligner->pair_count;
		sluice_table_put(&aligner->pair_numbers, key, (void *)number);
	}
	fastest = &aligner->pairs[number - 1].fastest[from == high];
	*fastest = sluice_earlier(*fastest, received - sent);
}

static int64_t round_trip(const struct node_pair *pair)
{
	return pair->fastest[0] == UNSEEN || pair->fastest[1] == UNSEEN ?
		       UNSEEN :
		       pair->fastest[0] + pair->fastest[1];
}

static int compare_pairs(const void *a, const void *b)
{
	return (round_trip(a) > round_trip(b)) - (round_trip(a) < round_trip(b));
}

static uint32_t find_group(struct clock *clocks, uint32_t node)
{
	while (clocks[node].group != node)
		node = clocks[node].group = clocks[clocks[node].group].group;
	return node;
}

/* Sets each node's group to its parent, and lists the nodes that have one, leaves first. */
static size_t grow_tree(struct aligner *aligner, uint32_t *order)
{
	size_t nodes = aligner->timeline->job.node_count, count = 0;
	struct clock *clocks = aligner->clocks;

	for (uint32_t i = 0; i < nodes; i++)
		clocks[i].group = i;
	qsort(aligner->pairs, aligner->pair_count, sizeof(*aligner->pairs), compare_pairs);
	for (size_t i = 0; i < aligner->pair_count; i++) {
		const uint32_t *node = aligner->pairs[i].node;
		uint32_t left = find_group(clocks, node[0]), right = find_group(clocks, node[1]);

		for (int side = 0; side < 2 && left != right; side++) {
			clocks[node[side]].degree++;
			clocks[node[side]].others ^= node[!side];
		}
		clocks[left].group = right;
	}
	for (uint32_t i = 0; i < nodes; i++)
		clocks[i].group = NO_NODE;
	/* The first node is never a leaf, so its clock is the one that the others follow. */
	for (uint32_t i = (uint32_t)nodes; i--;) {
		for (uint32_t leaf = i; leaf && clocks[leaf].degree == 1;) {
			uint32_t parent = clocks[leaf].others;

			order[count++] = leaf;
			clocks[leaf].group = parent;
			clocks[leaf].degree = 0;
			clocks[parent].degree--;
			clocks[parent].others ^= leaf;
			leaf = parent;
		}
	}
	return count;
}

static void note_stretch(struct aligner *aligner, uint32_t from, uint32_t to, int64_t sent,
			 int64_t received)
{
	bool upward = aligner->clocks[from].group == to;
	int64_t stretch = ((upward ? sent : received) - aligner->begin) / aligner->stretch_ns;
	int64_t *fastest;

	if (upward || aligner->clocks[to].group == from) {
		fastest = &aligner->clocks[upward ? from : to].fastest[upward][stretch];
		*fastest = sluice_earlier(*fastest, received - sent);
	}
}

static int compare_times(const void *left, const void *right)
{
	const int64_t *a = left, *b = right;

	return (*a > *b) - (*a < *b);
}

/*
 * A stretch bounds the offset from both sides, or from one, or not at all. Only tight bounds give
 * a new estimate; others just keep the last one from having messages arrive before they left.
 */
static void measure_offsets(struct clock *clock)
{
	const int64_t *down = clock->fastest[0], *up = clock->fastest[1];
	int64_t trips[STRETCHES], tight = 0, ahead = 0;
	size_t count = 0;

	for (int i = STRETCHES; i--;) {
		if (down[i] != UNSEEN && up[i] != UNSEEN) {
			trips[count++] = down[i] + up[i];
			ahead = (down[i] - up[i]) / 2;
		}
	}
	if (count) {
		qsort(trips, count, sizeof(*trips), compare_times);
		tight = sluice_later(2 * trips[count / 2], 0);
	}
	for (int i = 0; i < STRETCHES; i++) {
		if (down[i] != UNSEEN && up[i] != UNSEEN && down[i] + up[i] <= tight)
			ahead = (down[i] - up[i]) / 2;
		else
			ahead = sluice_later(sluice_earlier(ahead, down[i]), -up[i]);
		clock->ahead[i] = ahead;
	}
}

/* Draws a line through the middles of the two nearest stretches. */
static int64_t correct(const struct aligner *aligner, const struct clock *clock, int64_t time)
{
	double position = (double)(time - aligner->begin) / (double)aligner->stretch_ns - 0.5;
	int left = (int)sluice_earlier(sluice_later((int64_t)position, 0), STRETCHES - 2);
	/* Real clocks drift by far less, and a steeper line could turn time around. */
	int64_t limit = aligner->stretch_ns / 64;
	int64_t rise = sluice_later(
		-limit, sluice_earlier(clock->ahead[left + 1] - clock->ahead[left], limit));

	return time - clock->ahead[left] - (int64_t)((position - left) * (double)rise);
}

static void apply_offsets(struct aligner *aligner)
{
	struct sluice_timeline *timeline = aligner->timeline;

	for (uint32_t member = 0; member < timeline->job.member_count; member++) {
		const struct clock *clock = &aligner->clocks[aligner->node_of[member]];

		for (uint32_t i = timeline->first[member];
		     clock->group != NO_NODE && i < timeline->first[member + 1]; i++) {
			struct sluice_end *end = &timeline->ends[i];
			int64_t post = correct(aligner, clock, end->post);

			aligner->moved_ns =
				sluice_later(aligner->moved_ns, llabs(post - end->post));
			end->wait =
				sluice_end_waited(end) ?
					sluice_later(correct(aligner, clock, end->wait), post + 1) :
					post;
			end->done = sluice_later(correct(aligner, clock, end->done), post);
			end->post = post;
		}
	}
}

static int64_t measure_span(struct sluice_timeline *timeline)
{
	int64_t begin = timeline->count ? INT64_MAX : 0, last = timeline->count ? INT64_MIN : 0;

	for (size_t i = 0; i < timeline->count; i++) {
		begin = sluice_earlier(begin, timeline->ends[i].post);
		last = sluice_later(last, timeline->ends[i].done);
	}
	timeline->span_ns = last - begin;
	return begin;
}

static void align(struct aligner *aligner)
{
	size_t nodes = aligner->timeline->job.node_count, count;
	SLUICE_AUTO_FREE uint32_t *order = sluice_allocate(nodes, sizeof(*order));

	aligner->clocks = sluice_allocate(nodes, sizeof(*aligner->clocks));
	for (size_t i = 0; i < nodes; i++) {
		for (int j = 0; j < STRETCHES; j++)
			aligner->clocks[i].fastest[0][j] = aligner->clocks[i].fastest[1][j] =
				UNSEEN;
	}
	count = grow_tree(aligner, order);
	visit_crossings(aligner, note_stretch);
	while (count--) {
		struct clock *clock = &aligner->clocks[order[count]];

		measure_offsets(clock);
		for (int i = 0; i < STRETCHES; i++)
			clock->ahead[i] += aligner->clocks[clock->group].ahead[i];
	}
	apply_offsets(aligner);
	free(aligner->clocks);
}

/* Stretches are cut on the uncorrected clocks, so the first round takes the run as one. */
void sluice_timeline_align_clocks(struct sluice_timeline *timeline)
{
	const struct sluice_snapshot *job = &timeline->job;
	SLUICE_AUTO_FREE uint32_t *node_of = sluice_allocate(job->member_count, sizeof(*node_of));
	struct aligner aligner = { .timeline = timeline, .node_of = node_of };

	for (size_t i = 0; i < job->member_count; i++)
		node_of[i] = job->processes[job->members[i].process].node;
	aligner.begin = measure_span(timeline);
	visit_crossings(&aligner, note_pair);
	sluice_table_free(&aligner.pair_numbers);
	for (int round = 0; round < MOST_ROUNDS && aligner.pair_count; round++) {
		aligner.stretch_ns = timeline->span_ns / (round ? STRETCHES : 1) + 1;
		aligner.moved_ns = 0;
		align(&aligner);
		aligner.begin = measure_span(timeline);
		timeline->clock_spread_ns =
			sluice_later(timeline->clock_spread_ns, aligner.moved_ns);
		if (round && aligner.moved_ns < SETTLED_NS)
			break;
	}
	free(aligner.pairs);
}
