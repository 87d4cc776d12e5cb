#include "qualify/rail.h"

#include <stdlib.h>

#include "common/text.h"
#include "workers/traffic.h"

struct sluice_device_info sluice_job_rail(struct sluice_job *job, struct sluice_settings *settings)
{
	struct sluice_device_info infos[SLUICE_MAX_DEVICES];
	int64_t rail = job->order->args[SLUICE_ARG_RAIL];

	if (sluice_settings_load(settings, NULL) || rail < 0 ||
	    sluice_device_list(settings, infos) <= rail)
		sluice_job_fail(job, "cannot find the RDMA device");
	return infos[rail];
}

/* The coordinator cannot set the variable, since hosts may name a rail differently. */
void sluice_rail_ring_job(struct sluice_job *job)
{
	struct sluice_settings settings;
	struct sluice_device_info info = sluice_job_rail(job, &settings);
	SLUICE_AUTO_FREE char *device = sluice_format("%s:%u", info.name, info.port);

	setenv("FI_SLUICE_DEVICE", device, 1);
	sluice_traffic_ring(job);
}
