/* Joining a pool that is already in memory: for its file, the simulator and tests. */
#pragma once

#include "route/credit/credit.h"
#include "route/credit/pool.h"

struct sluice_member_attr {
	struct sluice_pool *pool; /* of sluice_pool_size(total) bytes */
	uint32_t total;
	uint32_t local_ranks; /* as the launcher tells it, or 0 */
	uint32_t most;	      /* that this process can use at once, or 0 */
	const char *dir;      /* named if the pool proves private; NULL says nothing */
};

/* NULL without memory. */
struct sluice_credits *sluice_credits_join(const struct sluice_member_attr *attr, uint64_t now_ns);
void sluice_credits_leave(struct sluice_credits *credits);

/* In a forked child: the copy gives no credit and never touches the pool again. */
void sluice_credits_disown(struct sluice_credits *credits);
