/*
 * Workers are processes that take steps on a coordinator's orders. They meet over plain sockets, so
 * any launcher can start them, and a broken fabric cannot cut them off.
 */
#pragma once

#include "common/text.h"
#include "workers/job.h"

struct sluice_member {
	struct sluice_hello hello;
	int fd;				/* -1 once it is lost */
	int64_t args[SLUICE_STEP_ARGS]; /* for its next step */
	struct sluice_result result;	/* of its last, as is the payload, which ends with NUL */
	char *payload;
	size_t payload_len;
};

struct sluice_workers {
	struct sluice_member *members; /* by host, then by the launcher's rank */
	size_t count;
	uint32_t steps;
	int launcher_pid; /* 0 if the workers are this process's children */
};

/* Those who take a step, in the order of their ranks in it. */
struct sluice_group {
	struct sluice_member **members;
	size_t count;
};

struct sluice_step {
	const char *title;
	uint32_t job, seconds;
	struct sluice_strings environment; /* as in struct sluice_order */
};

/* Both complain when they fail. The workers must be dismissed either way. */
bool sluice_workers_fork(struct sluice_workers *workers, size_t count, sluice_job_fn *const *jobs,
			 size_t job_count);

struct sluice_launch {
	char *const *command; /* gets the worker's last argument appended */
	const char *address;  /* to listen on; NULL takes that of the provider's UDP interface */
	long ranks;	      /* 0 asks the launcher */
	uint64_t deadline_ns;
};

bool sluice_workers_launch(struct sluice_workers *workers, const struct sluice_launch *launch);
/* What a launched worker does with that argument. Returns its exit status. */
int sluice_workers_join(const char *invitation, sluice_job_fn *const *jobs, size_t job_count);

void sluice_workers_dismiss(struct sluice_workers *workers);

/* Returns the first member to fail, which stops the others, or NULL if all succeeded. */
const struct sluice_member *sluice_workers_step(struct sluice_workers *workers,
						const struct sluice_step *step,
						const struct sluice_group *group);

/* "HOST: ERROR (WHAT IT SAID)". The caller frees it. */
char *sluice_member_failure(const struct sluice_member *member);

void sluice_group_add(struct sluice_group *group, struct sluice_member *member);
void sluice_group_free(struct sluice_group *group);
struct sluice_counters sluice_group_counters(const struct sluice_group *group);

#define SLUICE_AUTO_GROUP __attribute__((cleanup(sluice_group_free)))
