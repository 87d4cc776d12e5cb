/* The verbs UD link and its devices. Usable without the verbs headers. */
#pragma once

#include "base/executor.h"
#include "link/link.h"

#define SLUICE_MAX_DEVICES 16

/* A port that can carry sluice, as found without keeping it open. */
struct sluice_device_info {
	char name[64], driver[32];
	uint8_t port, gid_index, gid[16];
	uint16_t lid; /* 0 on RoCE */
	uint16_t pkey_index;
	bool routable;	/* its GID reaches beyond the local network */
	bool needs_grh; /* even within its subnet, as InfiniBand's virtual functions do */
	bool umr;	/* open the device so that it can make indirect keys */
	uint32_t vendor_id, part_id;
	uint32_t mtu;	   /* bytes */
	uint32_t ud_slots; /* UD sends that the whole node may have in flight; 0 is unlimited */
	uint32_t max_qps, max_handles;
	uint64_t speed_bps;
	int numa_node; /* -1 if unknown */
	bool on_pci;
	uint16_t pci_domain;
	uint8_t pci_bus, pci_device, pci_function;
	bool rail;	    /* an endpoint on the first device of the list uses this one too */
	const char *reason; /* why this GID, for a person */
};

/* The limit that Google publishes for H4D's NIC, which its driver does not report; else 0. */
static inline uint32_t sluice_device_ud_slots(uint32_t vendor_id, uint32_t part_id)
{
	return vendor_id == 0x8086 && part_id == 0x145c ? 256 : 0;
}

/* A device as this process has it open, shared by all its endpoints. */
struct sluice_device {
	struct sluice_device_info info;
	struct ibv_context *context;
	struct ibv_pd *pd;
	_Atomic uint32_t inline_bytes;	  /* what it took for a UD queue pair */
	struct sluice_executor *executor; /* for control operations; NULL runs them at once */
};

/*
 * Lists the usable devices, this process's best first, and returns how many. The rails
 * lead the list. FI_SLUICE_DEVICE narrows it to those that it names, in that order; if it or
 * FI_SLUICE_GID names something unusable, logs the usable devices and returns -ENODEV. If sysfs
 * shows devices but none can be used, logs why the first cannot.
 */
int sluice_device_list(const struct sluice_settings *settings,
		       struct sluice_device_info infos[SLUICE_MAX_DEVICES]);

/*
 * How many at the start of such a list are equal, as far as SLUICE_MAX_RAILS. Distance is ignored.
 */
int sluice_device_equals(const struct sluice_device_info *infos, int count);

/* Devices are reference-counted, and any thread may call these. A failure to open is logged. */
int sluice_device_get(const struct sluice_device_info *info, struct sluice_device **device);
void sluice_device_put(struct sluice_device *device);

/*
 * Adds SLUICE_LINK_VERBS and the next rail to the endpoint's address. Borrows the device. Logs why
 * it fails.
 */
int sluice_verbs_open(struct sluice_env *env, struct sluice_device *device,
		      struct sluice_link **link);
