/*
 * Regions that peers read and write by RDMA. Each has a registration of its own, with its exact
 * bounds and rights, which ends when the region closes.
 *
 * The program may replace a region's pages at any time, and nothing can deregister them before its
 * munmap() returns. So a peer reads the unmap monitor's epoch, before a write or after a read, and
 * if that has changed does the access by message. One reading is good for a short time, since the
 * munmap() that changes the epoch is made to wait as long.
 */
#include <errno.h>

#include "mem/monitor.h"
#include "route/rc/lane.h"

/* In nanoseconds; or on a slow machine, in readings of the clock. */
#define GOOD_FOR_NS (200 * SLUICE_US)
#define GOOD_FOR_READINGS 4096

static void pin_epoch(struct sluice_task *task)
{
	struct sluice_rc_lane *lane = container_of(task, struct sluice_rc_lane, epoch_task);
	uintptr_t start = (uintptr_t)sluice_monitor_epoch();

	lane->epoch_region = sluice_rc_port_pin(
		&lane->port, (struct sluice_span){ start, start + sizeof(uint32_t) },
		SLUICE_REMOTE_READ);
}

int sluice_rc_export(struct sluice_rc_lane *lane, struct sluice_export *export)
{
	struct sluice_registration *registration = export->hold;
	uint32_t epoch = *sluice_monitor_epoch();
	uint32_t good_for_ns = sluice_clamp(GOOD_FOR_READINGS * lane->env->clock.cost_ns,
					    GOOD_FOR_NS, 50 * SLUICE_MS);

	if (!registration)
		registration = export->hold =
			sluice_cache_pin(lane->cache, export->base, export->len,
					 (export->readable ? SLUICE_REMOTE_READ : 0) |
						 (export->writable ? SLUICE_REMOTE_WRITE : 0));
	if (!registration)
		return -ENOBUFS;
	if (!lane->epoch_task.run) {
		lane->epoch_task.run = pin_epoch;
		sluice_task_submit(lane->port.device->executor, &lane->epoch_task);
	}
	if (sluice_task_is_pending(&lane->epoch_task) || !lane->epoch_region ||
	    !sluice_cache_is_current(lane->cache, registration))
		return registration->retired && registration->usable ? -ESTALE : -EAGAIN;
	sluice_monitor_delay_next(good_for_ns);
	if (epoch != *sluice_monitor_epoch())
		return -EAGAIN;
	export->key.addr = (uintptr_t) export->base;
	export->key.token = sluice_rc_port_key(registration->handle);
	export->guard =
		(struct sluice_guard){ (uintptr_t)sluice_monitor_epoch(),
				       sluice_rc_port_key(lane->epoch_region), epoch, good_for_ns };
	return 0;
}

void sluice_rc_unexport(struct sluice_rc_lane *lane, struct sluice_export *export)
{
	if (export->hold)
		sluice_cache_put(lane->cache, export->hold);
	export->hold = NULL;
}

void sluice_rc_exports_close(struct sluice_rc_lane *lane)
{
	sluice_task_wait(lane->port.device->executor, &lane->epoch_task, true);
	if (lane->epoch_region)
		sluice_rc_port_unpin(&lane->port, lane->epoch_region);
}
