/*
 * Settles by measurement how a layout that is used again and again should move. Whether a one-sided
 * copy beats two staged ones turns on the caches and on what else both sides have to do, which no
 * estimate knows. So the ways take turns, and the one under which the program comes back soonest
 * wins. Where its other work drowns the difference, the estimate stands.
 */
#pragma once

#include "base/clock.h"

enum sluice_way {
	SLUICE_WAY_ESTIMATED, /* as the route's costs suggest */
	SLUICE_WAY_STAGED,    /* pipelined */
	SLUICE_WAY_DIRECT,    /* by a one-sided copy */
	SLUICE_WAYS
};

/* In each heat each way has a stint of some uses. Then the winner has as many, to prove itself. */
#define SLUICE_AUTOTUNER_ROUNDS 3
#define SLUICE_AUTOTUNER_TRIAL 8
#define SLUICE_AUTOTUNER_USES (SLUICE_AUTOTUNER_ROUNDS * (SLUICE_WAYS + 1) * SLUICE_AUTOTUNER_TRIAL)
/* The race is run again after this many uses. */
#define SLUICE_AUTOTUNER_PERIOD 2048

struct sluice_autotuners;

/* Counts a use of the transfer called `name`. *races begins as NULL, and is given to free(). */
enum sluice_way sluice_autotuner_use(struct sluice_autotuners **autotuners, uint64_t name,
				     struct sluice_clock *clock);
