/* Routes through shared memory, to endpoints of the same user on this host. */
#pragma once

#include "route/route.h"

/* Adds SLUICE_LINK_SHM and its fields to env->addr. Logs why it fails. */
int sluice_shm_open(struct sluice_env *env, struct sluice_carrier **carrier);
