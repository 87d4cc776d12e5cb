/* The RC lane: one-sided copies over queue pairs made on demand. */
#pragma once

#include "link/verbs/verbs.h"
#include "route/path.h"

/* Pins nothing and makes no queue pair until a peer has large traffic. */
int sluice_rc_open(struct sluice_env *env, struct sluice_device *device, uint8_t rail,
		   struct sluice_carrier **carrier);
