/*
 * The autotuner measures which way is fastest for a layout that is used repeatedly. Whether a
 * one-sided copy beats two staged copies depends on the caches and on what else both sides do,
 * which no estimate knows. So each way is tried in turn, and the one with the shortest time between
 * uses wins. If the program's other work hides the difference, the estimate is kept.
 */
#pragma once

#include "base/clock.h"

enum sluice_way {
	SLUICE_WAY_ESTIMATED, /* as the route's costs suggest */
	SLUICE_WAY_STAGED,    /* pipelined */
	SLUICE_WAY_DIRECT,    /* by a one-sided copy */
	SLUICE_WAYS
};

/*
 * In each round, each way gets one trial of SLUICE_AUTOTUNER_TRIAL uses. The winner then gets one
 * more trial for each round, to confirm the result.
 */
#define SLUICE_AUTOTUNER_ROUNDS 3
#define SLUICE_AUTOTUNER_TRIAL 8
#define SLUICE_AUTOTUNER_USES (SLUICE_AUTOTUNER_ROUNDS * (SLUICE_WAYS + 1) * SLUICE_AUTOTUNER_TRIAL)
/* Tuning is repeated after this many uses. */
#define SLUICE_AUTOTUNER_PERIOD 2048

struct sluice_autotuners;

/*
 * Counts a use of the transfer called `name`, and returns the way that it should take. *autotuners
 * starts as NULL, and the caller passes it to free() at the end.
 */
enum sluice_way sluice_autotuner_use(struct sluice_autotuners **autotuners, uint64_t name,
				     struct sluice_clock *clock);
