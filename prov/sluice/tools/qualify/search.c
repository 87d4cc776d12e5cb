#include "qualify/search.h"

#include <math.h>

#include "qualify/burst.h"

#define TOP_WINDOW_MIN 512
/* The search ends within one part in this many. */
#define PRECISION 32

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
