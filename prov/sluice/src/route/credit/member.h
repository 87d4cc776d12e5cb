/* Joining a pool that is already in memory. Used by file.c, the simulator and tests. */
#pragma once

#include "route/credit/credit.h"
#include "route/credit/pool.h"

struct sluice_member_attr {
	struct sluice_pool *pool; /* of sluice_pool_size(total) bytes */
	uint32_t total;
	uint32_t local_ranks; /* as the launcher tells it, or 0 */
	uint32_t most;	      /* credits this process can use at once; 0 is no limit */
	const char *dir;      /* for the warning that the pool is private; NULL for none */
};

/* NULL without memory. */
struct sluice_credits *sluice_credits_join(const struct sluice_member_attr *attr, uint64_t now_ns);
void sluice_credits_leave(struct sluice_credits *credits);

/* For a forked child: its copy of the membership gives no credit and never touches the pool. */
void sluice_credits_disown(struct sluice_credits *credits);
