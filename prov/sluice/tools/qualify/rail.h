/* Jobs that use one of a rank's rails alone. */
#pragma once

#include "link/verbs/verbs.h"
#include "workers/job.h"

/* Each takes the rail's index as its last argument. */
#define SLUICE_ARG_RAIL (SLUICE_STEP_ARGS - 1)

/* Loads the settings and finds that rail, or ends the job. */
struct sluice_device_info sluice_job_rail(struct sluice_job *job, struct sluice_settings *settings);

/* As sluice_traffic_ring. */
sluice_job_fn sluice_rail_ring_job;
