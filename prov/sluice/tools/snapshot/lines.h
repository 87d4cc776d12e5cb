/*
 * Snapshots as JSON Lines: one for each endpoint, then one for each of its waits. Lines are short
 * and stand alone, since srun interleaves those of many nodes.
 */
#pragma once

#include "snapshot/snapshot.h"

#define SLUICE_LINES_VERSION 1

void sluice_lines_write(const struct sluice_snapshot *job, FILE *out);

/* Gathers the job. False after a complaint. Lines from other programs go to the job's notes. */
bool sluice_lines_read(struct sluice_snapshot *job, FILE *in);
