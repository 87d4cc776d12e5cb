/*
 * Finds the provider and libfabric. The command loads libfabric at run time, so that it can try
 * the one that each MPI brings, whichever it was built against.
 */
#pragma once

#include <rdma/fabric.h>

#include "common/text.h"

#define SLUICE_PROVIDER_FILE "libsluice-fi.so"

/* The folder of the provider that belongs to this command, or NULL. The caller frees it. */
char *sluice_provider_folder(void);

/*
 * A value for FI_PROVIDER_PATH: `folder`, then the inherited folders or, as the variable replaces
 * them, the default of `libfabric` (which may be NULL).
 */
char *sluice_provider_path(const char *folder, const char *libfabric);

struct sluice_libfabric {
	uint32_t version;
	const char *path;
	__typeof__(fi_getinfo) *getinfo;
	__typeof__(fi_dupinfo) *dupinfo;
	__typeof__(fi_freeinfo) *freeinfo;
	__typeof__(fi_fabric) *fabric;
	const char *(*strerror)(int error);
};

/* Names the libfabric to load; NULL is the usual one. It may start the command again. */
void sluice_libfabric_choose(const char *path);

/* Loads it, once in a process. Returns NULL, or why it failed. */
const char *sluice_libfabric_load(struct sluice_libfabric *libfabric);

/* Puts the provider's folder on this process's FI_PROVIDER_PATH, before the first getinfo(). */
void sluice_provider_expose(const struct sluice_libfabric *libfabric);
