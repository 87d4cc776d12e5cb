/*
 * libfabric's headers, used so that one binary loads in 1.17 and in 2.x whichever it was built
 * against: only 1.17's symbol versions and struct fields, and no name that 2.x deprecates.
 */
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <rdma/providers/fi_prov.h>

__asm__(".symver fi_dupinfo, fi_dupinfo@FABRIC_1.3");
__asm__(".symver fi_freeinfo, fi_freeinfo@FABRIC_1.3");

/* mr_mode before API 1.5. */
#define SLUICE_MR_BASIC 1
#define SLUICE_MR_SCALABLE 2

/* Callers do not check the slots of an ops table, so those that sluice lacks point here. */
ssize_t sluice_not_supported(void);
#define SLUICE_NOSYS ((void *)sluice_not_supported)

#define SLUICE_FID_OPS(close_function, bind_function, control_function)                            \
	{                                                                                          \
		.size = sizeof(struct fi_ops), .close = (close_function), .bind = (bind_function), \
		.control = (control_function), .ops_open = SLUICE_NOSYS, .tostr = SLUICE_NOSYS,    \
		.ops_set = SLUICE_NOSYS                                                            \
	}
