/*
 * A simulated lane. Its one-sided copies take time, may fail half done, and check their keys. Its
 * bulk goes as over RC: chunks are copied out, offered in a control message, read, landed and
 * released.
 */
#pragma once

#include "net.h"
#include "route/flow/flow.h"

extern struct sim_lanes {
	struct sluice_costs costs; /* no lane without copy_ps_per_byte */
	bool immediate;		   /* a copy is over when it returns, as cross-memory attach is */
	uint32_t chunk_bytes;	 /* 0 leaves all bulk to datagrams, as is any under half of this */
	double refusal, failure; /* the chance that a call is refused, and that a copy breaks */

	uint64_t exposures, moving; /* now */
	uint64_t copies, chunks, stale_keys;
} sim_lanes;

struct sluice_lane *sim_lane_open(struct sim_link *link);
