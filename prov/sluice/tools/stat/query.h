/* Asks the endpoints on this node for their snapshots. */
#pragma once

#include "snapshot/snapshot.h"

/*
 * Gathers this user's endpoints (everyone's for root), or only those of the given processes. One
 * that has not answered after `patience_ms` is silent. False after a complaint.
 */
bool sluice_query_node(struct sluice_snapshot *job, const long *pids, size_t pid_count,
		       int patience_ms);
