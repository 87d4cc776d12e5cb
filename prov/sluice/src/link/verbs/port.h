/* Examines one RDMA device: whether it can carry sluice, and on which port and GID. */
#pragma once

#include <infiniband/verbs.h>

#include "link/verbs/verbs.h"

#define SLUICE_WHY_TEXT 384

/*
 * `port` and `gid` are the user's settings, or SLUICE_UNSET. Returns false with the cause and its
 * cure in `why`.
 */
bool sluice_port_examine(struct ibv_device *device, int port, int gid,
			 struct sluice_device_info *info, char why[SLUICE_WHY_TEXT]);

/* Advice for the user when a verbs call fails with this errno. */
const char *sluice_verbs_cure(int err);

/*
 * Returns EMFILE or ENFILE if the process is short of file descriptors, else `err`. libibverbs
 * reports that shortage as other errors, or not at all.
 */
int sluice_verbs_true_error(int err);

static inline bool sluice_gid_is_ipv4(const uint8_t gid[16])
{
	return !__builtin_memcmp(gid, "\0\0\0\0\0\0\0\0\0\0\xff\xff", 12);
}
