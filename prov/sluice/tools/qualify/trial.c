#include "qualify/trial.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "qualify/rail.h"

#define STEP_LIMIT_S 120
/* For a step that overruns to be killed, and for the launcher to end. */
#define RESERVE_S 20

static void record(struct sluice_trial *trial, bool is_assumption, enum sluice_outcome outcome,
		   const char *subject, const char *advice, char *evidence)
{
	trial->verdicts = sluice_reallocate(trial->verdicts, trial->verdict_count + 1,
					    sizeof(*trial->verdicts));
	trial->verdicts[trial->verdict_count++] = (struct sluice_verdict){
		.is_assumption = is_assumption,
		.outcome = outcome,
		.subject = sluice_format("%s", subject),
		.evidence = evidence,
		.advice = advice && outcome != SLUICE_PASSED ? sluice_format("%s", advice) : NULL,
	};
}

void sluice_trial_check(struct sluice_trial *trial, enum sluice_outcome outcome,
			const char *subject, const char *advice, const char *evidence_format, ...)
{
	va_list args;

	va_start(args, evidence_format);
	record(trial, false, outcome, subject, advice, sluice_vformat(evidence_format, args));
	va_end(args);
}

void sluice_trial_assume(struct sluice_trial *trial, enum sluice_outcome outcome,
			 const char *subject, const char *advice, const char *evidence_format, ...)
{
	va_list args;

	va_start(args, evidence_format);
	record(trial, true, outcome, subject, advice, sluice_vformat(evidence_format, args));
	va_end(args);
}

bool sluice_trial_forwards(const char *variable)
{
	return !strncmp(variable, "FI_", 3) || !strncmp(variable, "IRDMA_", 6) ||
	       !strncmp(variable, "PSM3_", 5);
}

/* Not every launcher forwards the environment. What one does set for a rank is left alone. */
static void add_environment(const struct sluice_trial *trial, struct sluice_strings *environment)
{
	for (char **variable = environ; *variable; variable++) {
		const char *equals = strchr(*variable, '=');

		if (equals && sluice_trial_forwards(*variable))
			sluice_strings_add(environment, "%.*s?%s", (int)(equals - *variable),
					   *variable, equals);
	}
	sluice_strings_split(environment, "FI_PROVIDER=sluice FI_SLUICE_STATS=1 FI_SLUICE_TRACE",
			     " ");
	if (trial->safe_credits)
		sluice_strings_add(environment, "FI_SLUICE_CREDITS=%u", trial->safe_credits);
}

static bool take_step(struct sluice_trial *trial, const char *title, enum sluice_trial_job job,
		      const struct sluice_group *group, const char *settings, int64_t limit_s,
		      const char *cure)
{
	int64_t left_s =
		(int64_t)(trial->deadline_ns - sluice_monotonic_ns()) / (int64_t)SLUICE_SECOND -
		RESERVE_S;
	struct sluice_step step = { .title = title,
				    .job = job,
				    .seconds = sluice_min(left_s, limit_s) };
	const struct sluice_member *failed;
	SLUICE_AUTO_FREE char *failure = NULL;

	if (left_s <= 0) {
		sluice_trial_check(trial, SLUICE_FAILED, title, "allow more with --seconds",
				   "no time was left for it");
		return false;
	}
	add_environment(trial, &step.environment);
	sluice_strings_split(&step.environment, settings, " ");
	failed = sluice_workers_step(&trial->workers, &step, group);
	sluice_strings_free(&step.environment);
	if (!failed)
		return true;
	failure = sluice_member_failure(failed);
	sluice_trial_check(trial, SLUICE_FAILED, title, cure ?: "run sluice doctor on that host",
			   "%s", failure);
	return false;
}

bool sluice_trial_step(struct sluice_trial *trial, const char *title, enum sluice_trial_job job,
		       const struct sluice_group *group, const char *settings)
{
	return take_step(trial, title, job, group, settings, STEP_LIMIT_S, NULL);
}

bool sluice_rail_step(struct sluice_trial *trial, struct sluice_rail *rail, const char *title,
		      enum sluice_trial_job job, const struct sluice_group *group,
		      const char *settings, unsigned int limit_s)
{
	for (size_t i = 0; i < group->count; i++) {
		group->members[i]->args[SLUICE_ARG_RAIL] = rail - trial->rails;
		/* A step for which no time is left would leave the last one's. */
		group->members[i]->result = (struct sluice_result){ 0 };
	}
	rail->broken = !take_step(trial, title, job, group, settings, limit_s ?: STEP_LIMIT_S,
				  trial->rail_count > 1 ? SLUICE_RAIL_CURE : NULL);
	return !rail->broken;
}

char *sluice_rail_title(const struct sluice_trial *trial, const struct sluice_rail *rail,
			const char *what)
{
	SLUICE_AUTO_STRINGS struct sluice_strings names = { 0 };
	SLUICE_AUTO_FREE char *list = NULL;

	if (trial->rail_count < 2)
		return sluice_format("%s", what);
	for (size_t i = 0; i < rail->site_count; i++) {
		if (!sluice_strings_has(&names, rail->sites[i].device.name))
			sluice_strings_add(&names, "%s", rail->sites[i].device.name);
	}
	list = sluice_strings_join(&names, ", ");
	return sluice_format("%s on rail %td (%s)", what, rail - trial->rails + 1, list);
}

struct sluice_group sluice_rail_sample(const struct sluice_rail *rail, size_t most)
{
	struct sluice_group group = { 0 };

	for (size_t index = 0; index < most; index++) {
		for (size_t i = 0; i < rail->site_count; i++) {
			if (index < rail->sites[i].ranks.count)
				sluice_group_add(&group, rail->sites[i].ranks.members[index]);
		}
	}
	return group;
}

struct sluice_group sluice_trial_sample(const struct sluice_trial *trial, size_t most)
{
	return sluice_rail_sample(&trial->rails[0], most);
}

const char *sluice_trial_path_end(const struct sluice_trial *trial, uint32_t rank)
{
	return trial->sites[rank % trial->site_count].name;
}

const char *sluice_outcome_name(enum sluice_outcome outcome, bool is_assumption)
{
	static const char *const names[][2] = {
		[SLUICE_PASSED] = { "passed", "confirmed" },
		[SLUICE_UNTESTED] = { "untested", "untested" },
		[SLUICE_SLOWER] = { "slow", "refuted" },
		[SLUICE_FAILED] = { "failed", "refuted" },
	};

	return names[outcome][is_assumption];
}

enum sluice_outcome sluice_trial_outcome(const struct sluice_trial *trial)
{
	enum sluice_outcome worst = SLUICE_PASSED;

	for (size_t i = 0; i < trial->verdict_count; i++) {
		if (trial->verdicts[i].outcome > worst &&
		    trial->verdicts[i].outcome != SLUICE_UNTESTED)
			worst = trial->verdicts[i].outcome;
	}
	return worst;
}

size_t sluice_trial_untested(const struct sluice_trial *trial)
{
	size_t untested = SLUICE_ASSUMPTIONS;

	for (size_t i = 0; i < trial->verdict_count; i++)
		untested -= trial->verdicts[i].is_assumption &&
			    trial->verdicts[i].outcome != SLUICE_UNTESTED;
	assert(untested <= SLUICE_ASSUMPTIONS);
	return untested;
}

void sluice_trial_free(struct sluice_trial *trial)
{
	for (size_t i = 0; i < trial->all_site_count; i++) {
		free(trial->sites[i].name);
		free(trial->sites[i].kernel);
		sluice_group_free(&trial->sites[i].ranks);
		sluice_strings_free(&trial->sites[i].findings);
	}
	for (size_t i = 0; i < trial->verdict_count; i++) {
		free(trial->verdicts[i].subject);
		free(trial->verdicts[i].evidence);
		free(trial->verdicts[i].advice);
	}
	free(trial->sites);
	free(trial->verdicts);
	free(trial->own.paths);
	free(trial->other.paths);
}
