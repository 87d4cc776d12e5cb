/*
 * Poll back-off. Reading the socket is a system call, which a program that tests for messages
 * between small steps of work would pay at every step. So while nothing arrives, reads are spaced
 * out by a small fraction of the time that the socket has been idle.
 */
#pragma once

#include "base/clock.h"

#define SLUICE_POLL_BACKOFF_AFTER_LOOKS 16
#define SLUICE_POLL_BACKOFF_PART 16
#define SLUICE_POLL_BACKOFF_LONGEST_GAP_NS (4 * SLUICE_US)

/* When zeroed, every poll reads the socket. */
struct sluice_poll_backoff {
	uint32_t empty_looks;
	uint64_t began_ns, look_ns;
};

/* Called at an arrival, and at a send, since an answer may follow. */
static inline void sluice_poll_backoff_end(struct sluice_poll_backoff *poll_backoff)
{
	poll_backoff->empty_looks = 0;
}

static inline void sluice_poll_backoff_found_nothing(struct sluice_poll_backoff *poll_backoff)
{
	if (poll_backoff->empty_looks < SLUICE_POLL_BACKOFF_AFTER_LOOKS &&
	    ++poll_backoff->empty_looks == SLUICE_POLL_BACKOFF_AFTER_LOOKS)
		*poll_backoff =
			(struct sluice_poll_backoff){ .empty_looks =
							      SLUICE_POLL_BACKOFF_AFTER_LOOKS };
}

/* Whether this poll may skip reading the socket. */
static inline bool sluice_poll_backoff_skips(struct sluice_poll_backoff *poll_backoff,
					     struct sluice_clock *clock)
{
	uint64_t now_ns;

	/* Reading a slow clock may cost as much as reading the socket. */
	if (poll_backoff->empty_looks < SLUICE_POLL_BACKOFF_AFTER_LOOKS ||
	    clock->cost_ns > SLUICE_QUICK_CLOCK_NS)
		return false;
	/* Only a fresh reading can tell that the program has computed since its last poll. */
	now_ns = clock->read(clock);
	if (now_ns < poll_backoff->look_ns)
		return true;
	if (!poll_backoff->began_ns)
		poll_backoff->began_ns = now_ns;
	poll_backoff->look_ns =
		now_ns + sluice_min((now_ns - poll_backoff->began_ns) / SLUICE_POLL_BACKOFF_PART,
				    SLUICE_POLL_BACKOFF_LONGEST_GAP_NS);
	return false;
}
