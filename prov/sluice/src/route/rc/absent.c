/* A build without verbs has no RC lane. */
#include <errno.h>

#include "route/rc/rc.h"

int sluice_rc_open(struct sluice_env *env, struct sluice_device *device,
		   struct sluice_carrier **carrier)
{
	return -ENOTSUP;
}
