/*
 * One-sided copies for the packet target. Its peer is imagined, so any key will do: what is
 * checked is the memory on the side that makes the copy.
 */
#pragma once

#include "route/path.h"

/* An `offloaded` copy ends at a later poll, and any other at once. No copy may send `secret`. */
struct sluice_carrier *fuzz_lane_open(struct sluice_env *env, bool offloaded, uint64_t secret);
