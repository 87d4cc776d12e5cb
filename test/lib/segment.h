/* Makes an endpoint of this process look as if it ran in a container of its own. */
#pragma once

#include <unistd.h>

#include "route/shm/segment.h"

/* Peers then refuse the segment that /proc leads to, and send their hellos to its socket. */
static inline bool hide_segment(const struct sluice_addr *addr)
{
	uint64_t unknown = 0;

	return pwrite(addr->shm_name & SHM_NAME_NO_FD, &unknown, sizeof(unknown),
		      offsetof(struct shm_header, owner.net_namespace)) == sizeof(unknown);
}
