/* A job as its endpoints' snapshots show it, gathered into processes and nodes. */
#pragma once

#include "base/status.h"
#include "base/table.h"
#include "common/text.h"

#define SLUICE_MAX_ENDPOINTS ((1 << 20) - 1)
#define SLUICE_ABSENT SLUICE_MAX_ENDPOINTS /* stands for an endpoint that left no snapshot */

struct sluice_snapshot_member {
	struct sluice_status status;
	bool silent; /* it did not answer, so only its identity is known */
	uint32_t process;
	const char *path; /* of its trace */
};

struct sluice_process {
	char *name; /* "rank 3", or "process 7 on HOST" */
	int rank;
	uint32_t node;
	struct sluice_snapshot_member *members; /* its endpoints */
	size_t member_count;
};

struct sluice_node {
	const char *host;
	uint32_t process_count;
};

/* A zeroed job is empty. */
struct sluice_snapshot {
	struct sluice_snapshot_member *members;
	struct sluice_process *processes; /* by rank */
	struct sluice_node *nodes;
	size_t member_count, process_count, node_count;
	struct sluice_table by_id;
	struct sluice_strings notes; /* what a reader should know about the input */
};

/* Takes a snapshot from outside, and makes it safe to use. NULL for one too many. */
struct sluice_snapshot_member *sluice_snapshot_add(struct sluice_snapshot *job,
						   const struct sluice_status *status);

/* After the last is added: sorts the members, drops repeats, and finds processes and nodes. */
void sluice_snapshot_gather(struct sluice_snapshot *job);
void sluice_snapshot_free(struct sluice_snapshot *job);

/* The member's index, or SLUICE_ABSENT. */
uint32_t sluice_snapshot_find(const struct sluice_snapshot *job, uint64_t id);

/* Summed over the endpoints. */
uint64_t sluice_process_counter(const struct sluice_process *process, const char *name);
uint64_t sluice_snapshot_counter(const struct sluice_snapshot *job, const char *name);
