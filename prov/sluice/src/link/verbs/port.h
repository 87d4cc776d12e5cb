/* Examines one RDMA device: whether it can carry sluice, and on which port and GID. */
#pragma once

#include <infiniband/verbs.h>

#include "link/verbs/verbs.h"

#define SLUICE_WHY_TEXT 384

/*
 * `port` and `gid` are the user's wishes, or SLUICE_UNSET. Returns false with the cause and its
 * cure in `why`.
 */
bool sluice_port_examine(struct ibv_device *device, int port, int gid,
			 struct sluice_device_info *info, char why[SLUICE_WHY_TEXT]);

/* What to do when a verbs call fails with this errno, for a person. */
const char *sluice_verbs_cure(int err);

/* Returns EMFILE or `err`: short of descriptors, libibverbs gives other errors or none. */
int sluice_verbs_true_error(int err);

static inline bool sluice_gid_is_ipv4(const uint8_t gid[16])
{
	return !__builtin_memcmp(gid, "\0\0\0\0\0\0\0\0\0\0\xff\xff", 12);
}
