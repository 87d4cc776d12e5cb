#include "qualify/ranking.h"

#include <math.h>
#include <stdlib.h>

#include "common/memory.h"

#define SLOW_BANDWIDTH 0.6
/* Paths through more switches are slower by right. */
#define SLOW_LATENCY 3.0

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
