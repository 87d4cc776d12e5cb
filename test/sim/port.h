/*
 * A simulated port under the real RC lane, in place of route/rc/port.c. Its requests cross the
 * same node ports as datagrams do, take no slot, and are checked against their regions. As on
 * irdma, a request that cannot arrive never ends.
 */
#pragma once

#include "device.h"

extern struct sim_rc {
	/* These may change at any time. */
	bool cut;	/* RC alone gets nowhere */
	double failure; /* the chance that a request breaks its pair, or that none can be made */
	bool hollow;	/* only rings' bytes are moved, for a benchmark that reads no payload */
	/*
	 * If not 0, replaces the registration cache, whose hits depend on the heap's addresses:
	 * the chance that a buffer is pinned, and then only for as long as it is held.
	 */
	double pinning;

	uint64_t moving; /* pieces on the wire, now */
	uint64_t reads, writes, stale_keys;
} sim_rc;

/* False in a build without verbs, which has no RC lane. */
extern const bool sim_has_rc;

/* Whether the device has a completion that would end its progress thread's sleep. */
bool sim_port_has_event(const struct sim_device *device);
/* Whether a poll has taken completions since the last call, and so may have left others. */
bool sim_port_was_drawn_on(struct sim_device *device);
/* Checks that nothing is left. */
void sim_port_finish(void);
