/* One run of sluice qualify: who takes part, the stages, and what they have found. */
#pragma once

#include "link/verbs/verbs.h"
#include "qualify/timing.h"
#include "workers/traffic.h"
#include "workers/workers.h"

enum sluice_trial_job {
	SLUICE_JOB_SURVEY,
	SLUICE_JOB_BURST,
	SLUICE_JOB_RING,
	SLUICE_JOB_REMAP,
	SLUICE_JOB_ALL_TO_ALL,
	SLUICE_JOB_PATHS,
	SLUICE_JOB_RAIL_RING,
	SLUICE_JOB_TIMING,
};

/* Datagrams that a site sent with this many in flight. */
struct sluice_sweep_point {
	uint32_t window;
	uint64_t sent, lost, reported; /* the last by the driver, as dropped */
	uint64_t full_sent, full_lost; /* those of them that filled the MTU */
};

#define SLUICE_SWEEP_POINTS 24

struct sluice_sweep {
	struct sluice_sweep_point points[SLUICE_SWEEP_POINTS]; /* the first has a window of 1 */
	size_t count;
	uint32_t allowed;    /* what sluice would keep in flight; 0 is unlimited */
	uint32_t clean;	     /* the widest window that lost nothing, or 0 */
	uint32_t lossy;	     /* the narrowest that did, or 0 */
	uint64_t longest_ns; /* from a post to its completion */
};

/* The ranks of one host that use one NIC as the same rail. */
struct sluice_site {
	char *name, *kernel;
	unsigned int ordinal;		  /* among its host's on that rail */
	struct sluice_device_info device; /* has no name where UDP is used */
	struct sluice_group ranks;
	struct sluice_strings findings; /* about the host, if this is its first site */
	struct sluice_sweep sweep;
	uint64_t costs[SLUICE_TIMINGS];
};

/* The NICs that come first in their ranks' lists, or second, and so on. They talk to each other. */
struct sluice_rail {
	struct sluice_site *sites; /* host by host */
	size_t site_count;
	bool broken; /* a verdict says how, and later steps would only wait for it */
};

enum sluice_outcome {
	SLUICE_PASSED,
	SLUICE_UNTESTED,
	SLUICE_SLOWER, /* jobs work, but not as well as they could */
	SLUICE_FAILED,
};

/* As sluice-qualify(1) lists them. A run that stops early gives the later ones no verdict. */
#define SLUICE_ASSUMPTIONS 10

struct sluice_verdict {
	bool is_assumption; /* otherwise a check */
	enum sluice_outcome outcome;
	char *subject, *evidence, *advice;
};

struct sluice_measurement {
	const char *provider;
	struct sluice_path_speed *paths; /* between sites, or two ranks of the only one */
	size_t path_count;
	bool all_pairs;
	double latency_us, megabytes_per_s; /* the paths' medians; 0 if not measured */
	double all_to_all_s;
	struct sluice_counters all_to_all_counters;
};

struct sluice_trial {
	struct sluice_workers workers;
	const char *network; /* "verbs" or "udp" */
	struct sluice_settings settings;
	uint64_t start_ns, deadline_ns;
	bool sweep_only;
	uint32_t safe_credits;	   /* if the default is not; later stages then run with it */
	struct sluice_site *sites; /* of every rail in turn; the first rail's hold each rank once */
	size_t site_count, all_site_count; /* on the first rail, and on all */
	size_t host_count;
	struct sluice_rail rails[SLUICE_MAX_RAILS];
	size_t rail_count; /* 0 where UDP is used */
	struct sluice_verdict *verdicts;
	size_t verdict_count;
	struct sluice_measurement own, other;
};

/* `advice` may be NULL. */
void sluice_trial_check(struct sluice_trial *trial, enum sluice_outcome outcome,
			const char *subject, const char *advice, const char *evidence_format, ...)
	__attribute__((format(printf, 5, 6)));
void sluice_trial_assume(struct sluice_trial *trial, enum sluice_outcome outcome,
			 const char *subject, const char *advice, const char *evidence_format, ...)
	__attribute__((format(printf, 5, 6)));

/*
 * Takes a step with the user's settings and then `settings`, a list with spaces between. If it
 * fails, or time has run out, records a failed check named `title` and returns false.
 */
bool sluice_trial_step(struct sluice_trial *trial, const char *title, enum sluice_trial_job job,
		       const struct sluice_group *group, const char *settings);

/*
 * The same for a job that takes SLUICE_ARG_RAIL, within `limit_s` unless that is 0. A failure marks
 * the rail as broken.
 */
bool sluice_rail_step(struct sluice_trial *trial, struct sluice_rail *rail, const char *title,
		      enum sluice_trial_job job, const struct sluice_group *group,
		      const char *settings, unsigned int limit_s);

/* Where there are several rails, adds which to `what`. The caller frees it. */
char *sluice_rail_title(const struct sluice_trial *trial, const struct sluice_rail *rail,
			const char *what);

#define SLUICE_RAIL_CURE                                                                        \
	"check that NIC's cable, route and MTU with sluice doctor, or name only the others in " \
	"FI_SLUICE_DEVICE"

/* Whether NAME=VALUE from the environment steers a fabric, and so goes to the ranks. */
bool sluice_trial_forwards(const char *variable);

/* Up to `most` ranks of each site, with neighbours on different sites. */
struct sluice_group sluice_trial_sample(const struct sluice_trial *trial, size_t most);
struct sluice_group sluice_rail_sample(const struct sluice_rail *rail, size_t most);

const char *sluice_outcome_name(enum sluice_outcome outcome, bool is_assumption);
enum sluice_outcome sluice_trial_outcome(const struct sluice_trial *trial);
/* How many were neither confirmed nor refuted. */
size_t sluice_trial_untested(const struct sluice_trial *trial);
void sluice_trial_free(struct sluice_trial *trial);

/* The stages, in order. Without the first, no other can run. */
bool sluice_trial_survey(struct sluice_trial *trial);
void sluice_trial_sweep(struct sluice_trial *trial);
void sluice_trial_verify(struct sluice_trial *trial);
void sluice_trial_time_nics(struct sluice_trial *trial);
void sluice_trial_measure(struct sluice_trial *trial, struct sluice_measurement *measurement);

sluice_job_fn sluice_survey_job;

/* The name of an end of a path. */
const char *sluice_trial_path_end(const struct sluice_trial *trial, uint32_t rank);

void sluice_trial_print(const struct sluice_trial *trial);
void sluice_trial_write(const struct sluice_trial *trial, const char *launcher, FILE *out);
