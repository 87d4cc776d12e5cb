#include "tune/pace.h"

#include <math.h>
#include <stdlib.h>

#include "tune/classes.h"

/* Paces up to 65,536 ps a byte are counted in bins, to find their median in one pass. */
#define BINS_AN_OCTAVE 16
#define BINS (16 * BINS_AN_OCTAVE + 1)
#define ENOUGH_SAMPLES 8
/* Slower than this is a lost time slice, not page faults. */
#define SLOWEST_COPY_PS 2000
/* Of a long trace, about this many ends are looked at. */
#define MOST_LOOKS 200000

struct samples {
	uint32_t count, bins[BINS];
};

/* A copy made inside its posting call is timed best, since a wait may have had other work in it. */
struct way {
	struct samples in_call, in_wait;
};

struct ways {
	struct way bulk, copy;
};

static void add_sample(struct samples *samples, int64_t ns, uint64_t len)
{
	if (ns <= 0)
		return;
	samples->bins[lround(
		fmin(fmax(BINS_AN_OCTAVE * log2(1000 * (double)ns / (double)len), 0), BINS - 1))]++;
	samples->count++;
}

static uint32_t median(const struct way *way)
{
	const struct samples *samples =
		way->in_call.count >= ENOUGH_SAMPLES ? &way->in_call : &way->in_wait;
	int bin = 0;

	if (samples->count < ENOUGH_SAMPLES)
		return 0;
	for (uint32_t below = 0; (below += samples->bins[bin]) <= samples->count / 2;)
		bin++;
	return (uint32_t)lround(exp2((double)bin / BINS_AN_OCTAVE));
}

/* Times the end that moves the bytes, for as long as the other was there to do its part. */
static void add_mover(struct way *way, const struct sluice_timeline *timeline, uint32_t index,
		      int64_t setup_ns)
{
	const struct sluice_end *end = &timeline->ends[index];
	const struct sluice_end *other = &timeline->ends[end->partner];
	int64_t from = sluice_later(sluice_timeline_blocked_from(timeline, other->peer, index),
				    other->wait < end->done ? other->wait : other->post);
	int64_t call_ns = sluice_end_call_ns(end);

	if (end->len <= SLUICE_ALWAYS_BUFFERED)
		return;
	if (end->done - end->post < call_ns + SLUICE_TRACE_CALL_UNIT_NS)
		add_sample(&way->in_call, call_ns - setup_ns, end->len);
	else if (from < end->done)
		add_sample(&way->in_wait, call_ns + end->done - from - setup_ns, end->len);
}

static void add_message(struct ways *ways, const struct sluice_timeline *timeline, uint32_t index)
{
	const struct sluice_end *send = &timeline->ends[index];
	const struct sluice_trace_costs *route = &timeline->routes[send->route];
	bool fetched = send->protocol == SLUICE_READ || send->protocol == SLUICE_HYBRID;

	/* The trace does not say whether a write was shared, or a short invited payload pushed. */
	if (!route->copy_ps_per_byte || send->protocol == SLUICE_EAGER ||
	    send->protocol == SLUICE_STREAM)
		add_mover(&ways->bulk, timeline, fetched ? send->partner : index, 0);
	else if (fetched || (send->protocol == SLUICE_INVITE && send->len > route->room))
		add_mover(&ways->copy, timeline, fetched ? send->partner : index,
			  route->copy_setup_ns);
}

/* A mean, since it is the copies into fresh pages that cost. */
static uint32_t measure_hybrid(const struct sluice_timeline *timeline)
{
	uint64_t sum = 0, count = 0;

	for (const struct sluice_end *end = timeline->ends;
	     end < timeline->ends + timeline->count && count < MOST_LOOKS; end++) {
		if (!sluice_leaves_a_choice(end) || end->protocol != SLUICE_HYBRID)
			continue;
		sum += sluice_min(1000 * (uint64_t)sluice_end_call_ns(end) / end->len,
				  SLOWEST_COPY_PS);
		count++;
	}
	return count < ENOUGH_SAMPLES ? 0 : sum / count;
}

/* A way that was not used is taken to be as much slower than its first figure as the other. */
static void guess_unused(struct sluice_paces *paces, const struct sluice_trace_costs *route)
{
	uint32_t *bulk = &paces->bulk[route->link % SLUICE_PACE_LINKS];
	uint32_t *copy = &paces->copy[route->link % SLUICE_PACE_LINKS];

	if (!route->bulk_ps_per_byte || !route->copy_ps_per_byte)
		return;
	if (!*copy)
		*copy = (uint64_t)*bulk * route->copy_ps_per_byte / route->bulk_ps_per_byte;
	else if (!*bulk)
		*bulk = (uint64_t)*copy * route->bulk_ps_per_byte / route->copy_ps_per_byte;
}

void sluice_paces_measure(struct sluice_paces *paces, const struct sluice_timeline *timeline)
{
	SLUICE_AUTO_FREE struct ways *ways = sluice_allocate(SLUICE_PACE_LINKS, sizeof(*ways));
	uint32_t longest_skip = timeline->count / MOST_LOOKS * 2 + 1;

	for (uint32_t i = 0; i < timeline->count; i += 1 + sluice_hash(i) % longest_skip) {
		const struct sluice_trace_costs *route = &timeline->routes[timeline->ends[i].route];

		if (sluice_leaves_a_choice(&timeline->ends[i]) && !route->offloaded)
			add_message(&ways[route->link % SLUICE_PACE_LINKS], timeline, i);
	}
	for (int link = 0; link < SLUICE_PACE_LINKS; link++) {
		paces->bulk[link] = median(&ways[link].bulk);
		paces->copy[link] = median(&ways[link].copy);
	}
	for (size_t i = 0; i < timeline->route_count; i++)
		guess_unused(paces, &timeline->routes[i]);
	paces->hybrid = measure_hybrid(timeline);
}

void sluice_paces_correct(const struct sluice_paces *paces, uint8_t link,
			  struct sluice_costs *costs)
{
	/* A device works while nobody waits, so the trace does not time it. */
	if (costs->offloaded)
		return;
	costs->bulk_ps_per_byte = paces->bulk[link % SLUICE_PACE_LINKS] ?: costs->bulk_ps_per_byte;
	if (costs->copy_ps_per_byte)
		costs->copy_ps_per_byte =
			paces->copy[link % SLUICE_PACE_LINKS] ?: costs->copy_ps_per_byte;
}
