/*
 * The job that times a NIC's basic operations. It uses verbs directly: the provider would hide
 * them behind its caches and its thread for control operations.
 */
#pragma once

#include "workers/job.h"

#define SLUICE_TIMING_SMALL_BYTES (4 * SLUICE_KIB)
#define SLUICE_TIMING_LARGE_BYTES (4 * SLUICE_MIB)

/* Its argument, beside SLUICE_ARG_RAIL. Each rank is the target of the one before it. */
enum {
	SLUICE_TIMING_MEASURES, /* otherwise it is only a target */
};

/* Its values. Times are medians, and what was not measured is 0. */
enum {
	SLUICE_TIMING_ROUND_TRIP_NS,
	SLUICE_TIMING_BYTES_PER_S,
	SLUICE_TIMING_REGISTER_SMALL_NS,
	SLUICE_TIMING_REGISTER_LARGE_NS,
	SLUICE_TIMING_CREATE_NS,
	SLUICE_TIMING_CONNECT_NS,
	SLUICE_TIMING_HANDLE_NS,
	SLUICE_TIMING_SLOT_NS,
	SLUICE_TIMINGS,
};

static_assert(SLUICE_TIMINGS <= SLUICE_STEP_VALUES, "a result holds them all");

sluice_job_fn sluice_timing_job;
