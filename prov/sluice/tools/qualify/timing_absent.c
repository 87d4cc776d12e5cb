/* Stands in for timing.c in a build without verbs, where no rank has a device to order it for. */
#include "qualify/timing.h"

void sluice_timing_job(struct sluice_job *job)
{
	sluice_job_fail(job, "this sluice was built without verbs");
}
