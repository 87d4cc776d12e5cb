/* The route from an endpoint to itself. */
#pragma once

#include "route/route.h"

int sluice_self_open(struct sluice_env *env, struct sluice_carrier **carrier);
