#include "qualify/search.h"

#include <math.h>
#include <stdlib.h>

#include "qualify/burst.h"

#define TOP_WINDOW_MIN 512
/* The search ends within one part in this many. */
#define PRECISION 32
#define SLOW_BANDWIDTH 0.6
/* Paths through more switches are slower by right. */
#define SLOW_LATENCY 3.0

bool sluice_sweep_is_cut_off(const struct sluice_sweep *sweep)
{
	return sweep->count && 4 * sweep->points[0].lost > sweep->points[0].sent;
}

uint32_t sluice_sweep_next(const struct sluice_sweep *sweep)
{
	uint32_t top =
		sluice_clamp(2 * (uint64_t)sweep->allowed, TOP_WINDOW_MIN, SLUICE_BURST_WINDOW_MAX);

	if (!sweep->count)
		return 1;
	if (sweep->count == SLUICE_SWEEP_POINTS || sluice_sweep_is_cut_off(sweep))
		return 0;
	if (sweep->lossy)
		return sweep->lossy - sweep->clean > sluice_max(1, sweep->clean / PRECISION) ?
			       (sweep->clean + sweep->lossy) / 2 :
			       0;
	if (sweep->clean < sweep->allowed && sweep->allowed < top)
		return sweep->allowed;
	return sweep->clean < top ? top : 0;
}

/* Whether it lost clearly more than the fabric does when a single datagram is in flight. */
static bool is_lossy(const struct sluice_sweep_point *point,
		     const struct sluice_sweep_point *single)
{
	double expected = 2.0 * (double)single->lost * (double)point->sent /
			  (double)sluice_max(single->sent, 1);

	return point->reported || (double)point->lost > expected + 3 * sqrt(expected) + 2;
}

void sluice_sweep_add(struct sluice_sweep *sweep, const struct sluice_sweep_point *point)
{
	sweep->points[sweep->count++] = *point;
	if (sweep->count > 1 && is_lossy(point, &sweep->points[0]))
		sweep->lossy = point->window;
	else
		sweep->clean = point->window;
}

static int compare_doubles(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

static void find_marks(struct sluice_ranking *ranking, const struct sluice_path_speed *paths,
		       size_t count)
{
	SLUICE_AUTO_FREE double *values = sluice_allocate(count, sizeof(*values));

	for (size_t i = 0; i < count; i++)
		values[i] = paths[i].latency_us;
	qsort(values, count, sizeof(*values), compare_doubles);
	ranking->latency_us = values[count / 2];
	ranking->good_latency_us = values[count / 4];
	for (size_t i = 0; i < count; i++)
		values[i] = paths[i].megabytes_per_s;
	qsort(values, count, sizeof(*values), compare_doubles);
	ranking->megabytes_per_s = values[count / 2];
	ranking->good_megabytes_per_s = values[count - 1 - count / 4];
}

static bool add_if_slow(struct sluice_ranking *ranking, struct sluice_laggard candidate)
{
	bool slow = candidate.megabytes_per_s < SLOW_BANDWIDTH * ranking->good_megabytes_per_s ||
		    candidate.latency_us > SLOW_LATENCY * ranking->good_latency_us;

	if (slow)
		ranking->laggards[ranking->count++] = candidate;
	return slow;
}

struct sluice_ranking sluice_paths_rank(const struct sluice_path_speed *paths, size_t count,
					uint32_t nodes)
{
	SLUICE_AUTO_FREE struct best {
		double out, in, latency_us;
		bool slow;
	} *best = sluice_allocate(nodes, sizeof(*best));
	struct sluice_ranking ranking = { .laggards = sluice_allocate(nodes + count,
								      sizeof(*ranking.laggards)) };

	if (!count)
		return ranking;
	find_marks(&ranking, paths, count);
	for (size_t i = 0; i < count; i++) {
		struct best *from = &best[paths[i].from], *to = &best[paths[i].to];

		from->out = fmax(from->out, paths[i].megabytes_per_s);
		to->in = fmax(to->in, paths[i].megabytes_per_s);
		if (from->latency_us <= 0 || paths[i].latency_us < from->latency_us)
			from->latency_us = paths[i].latency_us;
	}
	/* Of two nodes, neither can be blamed. */
	for (uint32_t i = 0; nodes > 2 && i < nodes; i++) {
		if (best[i].latency_us > 0)
			best[i].slow = add_if_slow(
				&ranking, (struct sluice_laggard){ i, i, best[i].latency_us,
								   fmin(best[i].out, best[i].in) });
	}
	for (size_t i = 0; i < count; i++) {
		if (!best[paths[i].from].slow && !best[paths[i].to].slow)
			add_if_slow(&ranking, (struct sluice_laggard){ paths[i].from, paths[i].to,
								       paths[i].latency_us,
								       paths[i].megabytes_per_s });
	}
	return ranking;
}
