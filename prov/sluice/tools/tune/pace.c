#include "tune/pace.h"

#include <math.h>
#include <stdlib.h>

#include "tune/classes.h"

#define LINKS 8
/* Paces from a quarter to 16 are counted in bins, to find their median in one pass. */
#define BINS_AN_OCTAVE 16
#define BINS (6 * BINS_AN_OCTAVE + 1)
#define BIN_OF_1 (2 * BINS_AN_OCTAVE)
#define ENOUGH_SAMPLES 8
/* Of a long trace, about this many ends are looked at. */
#define MOST_LOOKS 200000

struct samples {
	uint32_t count, bins[BINS];
};

/* A copy made inside its posting call is timed best, since a wait may have had other work in it. */
struct link_samples {
	struct samples in_call, in_wait;
};

static void add_sample(struct samples *samples, int64_t measured_ns, uint64_t nominal_ns)
{
	double bin;

	if (measured_ns <= 0 || !nominal_ns)
		return;
	bin = BIN_OF_1 + BINS_AN_OCTAVE * log2((double)measured_ns / (double)nominal_ns);
	samples->bins[lround(fmin(fmax(bin, 0), BINS - 1))]++;
	samples->count++;
}

static double median(const struct samples *samples)
{
	int bin = 0;

	for (uint32_t below = 0; (below += samples->bins[bin]) <= samples->count / 2;)
		bin++;
	return exp2((double)(bin - BIN_OF_1) / BINS_AN_OCTAVE);
}

/* The time that an end spent on its message while the other side was there to do its part. */
static int64_t working_ns(const struct sluice_timeline *timeline, uint32_t index)
{
	const struct sluice_end *end = &timeline->ends[index];
	const struct sluice_end *other = &timeline->ends[end->partner];
	int64_t from = sluice_later(sluice_timeline_blocked_from(timeline, other->peer, index),
				    other->wait < end->done ? other->wait : other->post);

	return sluice_end_call_ns(end) + sluice_later(end->done - from, 0);
}

static void add_message(struct link_samples *samples, const struct sluice_timeline *timeline,
			uint32_t index)
{
	const struct sluice_end *send = &timeline->ends[index], *mover;
	bool pulled = send->protocol == SLUICE_READ || send->protocol == SLUICE_HYBRID;
	struct sluice_hindsight hindsight;
	bool one_sided;

	sluice_hindsight_take(&hindsight, timeline, send);
	one_sided = hindsight.costs.copy_ps_per_byte && send->protocol != SLUICE_EAGER &&
		    send->protocol != SLUICE_STREAM;
	/* The trace does not say whether a write was shared, or an invite's payload pushed. */
	if (one_sided && !pulled &&
	    (send->protocol == SLUICE_WRITE || send->len <= hindsight.known.room))
		return;
	index = pulled ? send->partner : index;
	mover = &timeline->ends[index];
	if (mover->done - mover->post < sluice_end_call_ns(mover) + SLUICE_TRACE_CALL_UNIT_NS)
		add_sample(&samples->in_call, sluice_end_call_ns(mover),
			   (one_sided ? sluice_one_sided_ns : sluice_bulk_ns)(&hindsight.known));
	else if (sluice_end_waited(mover))
		add_sample(&samples->in_wait, working_ns(timeline, index),
			   (one_sided ? sluice_one_sided_ns : sluice_bulk_ns)(&hindsight.known));
}

void sluice_paces_measure(struct sluice_paces *paces, const struct sluice_timeline *timeline)
{
	SLUICE_AUTO_FREE struct link_samples *links = sluice_allocate(LINKS, sizeof(*links));
	uint32_t longest_skip = timeline->count / MOST_LOOKS * 2 + 1;

	for (uint32_t i = 0; i < timeline->count; i += 1 + sluice_hash(i) % longest_skip) {
		const struct sluice_end *end = &timeline->ends[i];
		const struct sluice_trace_costs *route = &timeline->routes[end->route];

		/* A device works while nobody waits, so the trace does not time it. */
		if (sluice_leaves_a_choice(end) && !route->offloaded)
			add_message(&links[route->link % LINKS], timeline, i);
	}
	for (size_t i = 0; i < timeline->route_count; i++) {
		const struct link_samples *link = &links[timeline->routes[i].link % LINKS];
		const struct samples *best =
			link->in_call.count >= ENOUGH_SAMPLES ? &link->in_call : &link->in_wait;

		paces->by_route[i] =
			best->count >= ENOUGH_SAMPLES && !timeline->routes[i].offloaded ?
				median(best) :
				1;
	}
}
