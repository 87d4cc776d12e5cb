/*
 * Simulated shared memory between the ranks of a node. It costs CPU time as a datagram does, uses
 * no port or slot, and is never full. Its ranks must all live until the job ends.
 */
#pragma once

#include "net.h"
#include "route/route.h"

/* The link has been opened. */
struct sluice_carrier *sim_shm_open(struct sim_link *link, struct sluice_env *env);
