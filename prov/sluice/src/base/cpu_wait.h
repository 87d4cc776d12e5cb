/*
 * Tells an application that waits for a CPU from one that computes or sleeps. None of them polls,
 * but the first will as soon as it runs. Working in its place would only take CPU time from it and
 * from the other ranks, with a wake-up for each message.
 */
#pragma once

#include <stdint.h>

/* What another thread has seen of the application. */
struct sluice_cpu_wait {
	uint64_t polled_ns; /* the application's last poll */
	uint64_t since_ns;  /* when that poll was first seen */
	uint64_t cpu_ns;    /* the application's CPU time then */
};

/* Called after each yield. The last thread with a long one stands for the application. */
void sluice_cpu_wait_yielded(uint64_t yield_ns);
/*
 * For another thread, when the application, which has `cpus`, last polled at `polled_ns`. Returns 0
 * unless it seems to wait for a CPU, and otherwise how long to leave it before asking again.
 */
uint64_t sluice_cpu_wait_pause_ns(struct sluice_cpu_wait *wait, uint64_t polled_ns, uint64_t now_ns,
				  unsigned int cpus);
