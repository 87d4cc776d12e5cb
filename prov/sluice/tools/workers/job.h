/*
 * What runs in a worker. Each step's job runs in a fresh child, so that it can have its own
 * settings, and so that a crash or a hang is a result like any other.
 */
#pragma once

#include "workers/channel.h"

struct sluice_job {
	const struct sluice_order *order;
	uint32_t rank, size; /* among those that take this step */
	uint64_t *values;    /* the result's */
	uint64_t deadline_ns;
	void (*idle)(struct sluice_job *job); /* called while it waits for the others */
	void *context;
};

typedef void sluice_job_fn(struct sluice_job *job);

/* Greets the coordinator, and runs the jobs that it orders by index until it hangs up. */
int sluice_worker_serve(int fd, const char *token, sluice_job_fn *const *jobs, size_t count);

/* Gives an item, waits until all have, and gets those of `count` ranks from `first` on. */
void sluice_job_share(struct sluice_job *job, const void *item, size_t len, void *items,
		      uint32_t first, uint32_t count);
void sluice_job_barrier(struct sluice_job *job);

/* Ends the job if time is up or another rank has failed. Cheap enough for a polling loop. */
void sluice_job_check(struct sluice_job *job, const char *waiting_for);

/* Adds to the result's payload, as far as SLUICE_PAYLOAD_MAX. */
void sluice_job_append(struct sluice_job *job, const void *bytes, size_t len);

void sluice_job_fail(struct sluice_job *job, const char *format, ...)
	__attribute__((format(printf, 2, 3), noreturn));
