/*
 * A simulated lane. Its one-sided copies take time, may fail half done, and check their keys. Like
 * RC, it may have bounce buffers for the pipeline.
 */
#pragma once

#include "net.h"
#include "route/path.h"

extern struct sim_lanes {
	struct sluice_costs costs; /* no lane without copy_ps_per_byte */
	bool immediate;		   /* a copy is over when it returns, as cross-memory attach is */
	bool two;		   /* each rank has a second lane, as with a second NIC */
	uint32_t chunk_bytes;	   /* of a bounce buffer; 0 for none */
	double refusal, failure;   /* the chance that a call is refused, and that a copy breaks */

	uint64_t exposures, moving; /* now */
	uint64_t copies, chunks, stale_keys;
	uint64_t chunks_by_lane[2];
} sim_lanes;

struct sluice_carrier *sim_lane_open(struct sim_link *link, struct sluice_env *env, uint8_t id);
