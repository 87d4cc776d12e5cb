/*
 * A route's costs are typical figures, and a real machine may copy several times slower. The trace
 * shows by how much.
 */
#pragma once

#include "census/timeline.h"

/* Measured time over nominal time, for moving a long message; 1 where the trace does not tell. */
struct sluice_paces {
	double by_route[SLUICE_ROUTE_KINDS];
};

void sluice_paces_measure(struct sluice_paces *paces, const struct sluice_timeline *timeline);
