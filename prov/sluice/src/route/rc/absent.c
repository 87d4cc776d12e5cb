/* A build without verbs has no RC lane. */
#include "route/rc/rc.h"

int sluice_rc_open(struct sluice_env *env, struct sluice_device *device, struct sluice_lane **lane)
{
	*lane = NULL;
	return 0;
}
