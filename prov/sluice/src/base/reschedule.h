/*
 * Gets a helper thread back onto a CPU that it shares with a computing program.
 *
 * Linux's EEVDF scheduler lets a woken thread preempt only once the program has run for as long as
 * that thread did. If it is woken sooner, it waits for the scheduler's next decision, which may be
 * a whole tick, or 4 ms, away. So a second thread wakes when the program has caught up. It does
 * nothing, but its waking and sleeping make the scheduler decide again.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct sluice_reschedule {
	pthread_t id;
	int timer_fd;
	atomic_bool stopping, asleep;
	bool armed;
	uint64_t since_ns; /* when the helper last woke or fell asleep */
	uint64_t lead_ns;  /* how much longer the helper has run than the program */
};

/* Returns 0 or a negative errno. */
int sluice_reschedule_start(struct sluice_reschedule *reschedule);
void sluice_reschedule_stop(struct sluice_reschedule *reschedule);

/* The helper calls these around a sleep. `busy` says that it may soon be woken again. */
void sluice_reschedule_before_sleep(struct sluice_reschedule *reschedule, uint64_t now_ns,
				    bool busy);
void sluice_reschedule_after_sleep(struct sluice_reschedule *reschedule, uint64_t now_ns);
