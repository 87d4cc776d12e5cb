/* A simulated lane: one-sided copies that take time, may fail half done, and check their keys. */
#pragma once

#include "net.h"
#include "route/flow/flow.h"

extern struct sim_lanes {
	struct sluice_costs costs; /* no lane without copy_ps_per_byte */
	bool immediate;		   /* a copy is over when it returns, as cross-memory attach is */
	double refusal, failure;   /* the chance that a call is refused, and that a copy breaks */

	uint64_t exposures; /* now */
	uint64_t copies, stale_keys;
} sim_lanes;

struct sluice_lane *sim_lane_open(struct sim_link *link);
