/* The reasoning of sluice qualify, apart from any traffic: where loss starts, and who is slow. */
#pragma once

#include "qualify/trial.h"

/* The window to try next, or 0 when the search is over. */
uint32_t sluice_sweep_next(const struct sluice_sweep *sweep);
void sluice_sweep_add(struct sluice_sweep *sweep, const struct sluice_sweep_point *point);

/* Whether even single datagrams mostly failed to arrive, which leaves nothing to search. */
bool sluice_sweep_is_cut_off(const struct sluice_sweep *sweep);

struct sluice_laggard {
	uint32_t from, to; /* equal for a whole node */
	double latency_us, megabytes_per_s;
};

struct sluice_ranking {
	double latency_us, megabytes_per_s;	      /* medians */
	double good_latency_us, good_megabytes_per_s; /* the better quartiles, which set the mark */
	struct sluice_laggard *laggards;	      /* nodes first; the caller frees it */
	size_t count;
};

/* A node is slow if even its best path is; a path, if it is slow between nodes that are not. */
struct sluice_ranking sluice_paths_rank(const struct sluice_path_speed *paths, size_t count,
					uint32_t nodes);
