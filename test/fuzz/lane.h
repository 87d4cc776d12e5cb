/*
 * One-sided copies for the packet target. Its peer is imagined, so any key will do: what is
 * checked is the memory on the side that makes the copy.
 */
#pragma once

#include "route/flow/flow.h"

/* An `offloaded` copy ends at a later poll, and any other at once. No copy may send `secret`. */
struct sluice_lane *fuzz_lane_open(bool offloaded, uint64_t secret);
