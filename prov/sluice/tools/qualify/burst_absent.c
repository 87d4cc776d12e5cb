/* Stands in for burst.c in a build without verbs, where no rank has a device to order it for. */
#include "qualify/burst.h"

void sluice_burst_job(struct sluice_job *job)
{
	sluice_job_fail(job, "this sluice was built without verbs");
}
