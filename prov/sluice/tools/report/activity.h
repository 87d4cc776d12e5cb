/* What the ranks were doing as time passed, in a grid small enough for a page. */
#pragma once

#include "report/summary.h"

/* Besides the causes: the time after a rank's trace had filled up. */
#define SLUICE_UNRECORDED SLUICE_CAUSES
#define SLUICE_STATES (SLUICE_CAUSES + 1)

struct sluice_activity_grid {
	size_t rows, bins;
	size_t group; /* processes in a row; the last may have fewer */
	int64_t begin_ns, bin_ns;
	double (*spent_ns)[SLUICE_STATES]; /* row by row, summed over the row's processes */
	uint64_t *bytes;		   /* whose sends completed in each bin */
};

/* The timeline must have an end. */
void sluice_activity_make(struct sluice_activity_grid *grid,
			  const struct sluice_timeline *timeline);
void sluice_activity_free(struct sluice_activity_grid *grid);
