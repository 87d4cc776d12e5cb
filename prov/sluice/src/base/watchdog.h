/*
 * The watchdog is a timer that wakes the progress thread when the application stops polling with
 * work pending. We cannot know which call is the application's last before it computes, so whatever
 * creates such work starts the timer, and polling keeps postponing it. The timer expires only if
 * nobody has polled for the grace time.
 */
#pragma once

#include "base/clock.h"

/*
 * Grace times: how long pending work may go without a poll. A peer that waits for us does not
 * depend on these, since it wakes our progress thread itself. Postponing the timer is a system
 * call, made twice in each grace time.
 */
/*
 * Work that no peer can know of: requests on our device, and transmit credit that we hold or lack.
 */
#define SLUICE_GRACE_LOCAL_NS (200 * SLUICE_US)
/* A transfer whose next step is a peer's, and whose two ends may both have gone to compute. */
#define SLUICE_GRACE_TRANSFER_NS SLUICE_MS
/* Loss recovery and delayed acknowledgements. */
#define SLUICE_GRACE_LOSS_NS (10 * SLUICE_MS)

/*
 * Housekeeping runs at multiples of this time: checks on silent peers, renewal of transmit credit,
 * and saving traces. One wake-up then serves all of it, and is all that an idle process pays.
 */
#define SLUICE_TICK_NS (625 * SLUICE_MS)

static inline uint64_t sluice_next_tick(uint64_t now_ns)
{
	return (now_ns / SLUICE_TICK_NS + 1) * SLUICE_TICK_NS;
}

/*
 * One for each endpoint, under its lock. The endpoint sets the kernel's timer from `due_ns` only
 * after the packets have left, so that the system call does not delay them.
 */
struct sluice_watchdog {
	uint64_t due_ns;	 /* SLUICE_NEVER while the timer is stopped */
	uint64_t postpone_ns;	 /* a poll after this time postpones the timer */
	uint64_t least_grace_ns; /* lower bound on grace times; higher with a slow clock */
	bool changed;
};

static inline void sluice_watchdog_set(struct sluice_watchdog *watchdog, uint64_t now_ns,
				       uint64_t due_ns)
{
	watchdog->postpone_ns = due_ns - (due_ns - sluice_min(due_ns, now_ns)) / 2;
	watchdog->changed |= due_ns != watchdog->due_ns;
	watchdog->due_ns = due_ns;
}
