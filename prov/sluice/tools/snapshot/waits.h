/* Who waits on whom in a job that has stopped moving. */
#pragma once

#include "snapshot/page.h"
#include "snapshot/snapshot.h"

/* Polling this long without finishing a message is being stuck. */
#define SLUICE_STUCK_NS SLUICE_SECOND

bool sluice_process_stuck(const struct sluice_process *process);

/* "computing", or "stuck 4 s: receive from rank 1, tag 0x7, 8 B". The caller frees it. */
char *sluice_process_describe(const struct sluice_snapshot *job,
			      const struct sluice_process *process);

/* Adds a section on cycles and on the ranks that hold others up, if any process is stuck. */
struct sluice_section *sluice_waits_explain(const struct sluice_snapshot *job,
					    struct sluice_page *page);
