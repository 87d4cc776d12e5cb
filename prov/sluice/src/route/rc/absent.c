/* A build without verbs has no RC lane. */
#include <errno.h>

#include "route/rc/rc.h"

int sluice_rc_open(struct sluice_env *env, struct sluice_device *device, uint8_t rail,
		   struct sluice_carrier **carrier)
{
	return -ENOTSUP;
}
