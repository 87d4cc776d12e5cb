/* Jobs that send traffic through libfabric. */
#pragma once

#include "workers/job.h"

/* Each rank sends to the next: every size class, with either side first. All bytes are checked. */
sluice_job_fn sluice_traffic_ring;

/* The same ring, from and to buffers whose pages are replaced once they are in steady use. */
sluice_job_fn sluice_traffic_remap;

/* Each rank sends to every other, and all bytes are checked. Its values: */
enum {
	SLUICE_ALL_TO_ALL_NS,
	SLUICE_ALL_TO_ALL_BYTES
};
sluice_job_fn sluice_traffic_all_to_all;

/* Times pairs of ranks, in the rounds of a tournament. Its arguments, then its payload's items: */
enum {
	SLUICE_PATHS_ROUNDS,
	SLUICE_PATHS_TRIAL_MS
};
struct sluice_path_speed {
	uint32_t from, to;
	double latency_us, megabytes_per_s; /* medians */
};
sluice_job_fn sluice_traffic_paths;

/* The rounds in which every pair meets once, and whom `rank` meets; itself when it rests. */
uint32_t sluice_tournament_rounds(uint32_t size);
uint32_t sluice_tournament_partner(uint32_t size, uint32_t round, uint32_t rank);
