/* Tells the slow nodes and paths from the rest. */
#pragma once

#include "workers/traffic.h"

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
