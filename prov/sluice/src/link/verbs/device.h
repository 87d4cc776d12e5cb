/* What a process's endpoints share on one open device. Any thread may call these. */
#pragma once

#include <infiniband/verbs.h>
#include <stdatomic.h>

#include "link/verbs/verbs.h"

/* A remote port and its address handle, shared by the process. Lives as long as the device. */
struct sluice_destination {
	struct ibv_ah *_Atomic handle; /* NULL until the first send, and while it cannot be made */
	struct ibv_ah_attr attr;
	struct sluice_device *device;
	struct sluice_task first_try, retry; /* at making the handle */
	uint64_t retry_ns;		     /* after a failure; 0 before the first try */
	struct sluice_destination *next;     /* with the same hash */
};

/* NULL without memory. */
struct sluice_destination *sluice_device_destination(struct sluice_device *device,
						     const struct sluice_settings *settings,
						     const struct sluice_addr *addr);

/*
 * Has an executor make the address handle, which can take the kernel a while, and log a failure.
 * Returns whether the first try is over. With `wait`, it is.
 */
bool sluice_device_reach(struct sluice_destination *destination, bool wait);

/*
 * Reads the device's asynchronous events. Returns the running count of QP and CQ errors, 0 if
 * another thread holds the device's lock, or a negative errno once the device is gone.
 */
int64_t sluice_device_watch(struct sluice_device *device);

/* As ibv_reg_mr(), with relaxed ordering where that is safe and libibverbs knows of it. */
struct ibv_mr *sluice_device_register(struct sluice_device *device, void *start, size_t len,
				      unsigned int access);

/* The interrupt vector for a new completion queue. */
int sluice_device_vector(struct sluice_device *device);

/*
 * Returns only when the device has stopped using the queue pair's buffers. False if the queue pair
 * could not be destroyed, so that its completions may still come.
 */
bool sluice_device_destroy_qp(struct ibv_qp *qp);

/* True in a forked child, where destroying a verbs object would destroy the parent's. */
bool sluice_device_inherited(const struct sluice_device *device);
