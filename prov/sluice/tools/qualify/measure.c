/* The last stage, on sluice or another provider: an all-to-all, then each path's speed. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "qualify/ranking.h"
#include "qualify/trial.h"

#define TRIAL_MS 50
/* Half a minute on a healthy fabric, and every pair of up to 128 NICs. */
#define ROUNDS_MAX 127
#define LAGGARDS_NAMED 20

#define SHARES "A node's ranks share its credits, so a full all-to-all loses next to nothing"

static bool is_own(const struct sluice_trial *trial, const struct sluice_measurement *measurement)
{
	return measurement == &trial->own;
}

static char *make_title(const struct sluice_trial *trial,
			const struct sluice_measurement *measurement, const char *what)
{
	return is_own(trial, measurement) ? sluice_format("%s", what) :
					    sluice_format("%s on %s", what, measurement->provider);
}

/* Another provider's failure is reported, but is no verdict on sluice. */
static bool take_step(struct sluice_trial *trial, const struct sluice_measurement *measurement,
		      const char *title, enum sluice_trial_job job,
		      const struct sluice_group *group, const char *links)
{
	SLUICE_AUTO_FREE char *settings =
		sluice_format("FI_PROVIDER=%s%s%s", measurement->provider,
			      links ? " FI_SLUICE_LINKS=" : "", links ?: "");
	struct sluice_verdict *verdict;

	if (sluice_trial_step(trial, title, job, group, settings))
		return true;
	verdict = &trial->verdicts[trial->verdict_count - 1];
	if (!is_own(trial, measurement)) {
		verdict->outcome = SLUICE_UNTESTED;
		free(verdict->advice);
		verdict->advice = sluice_format(
			"check that fi_info lists that provider, and export the settings it needs");
	}
	return false;
}

static void judge_sharing(struct sluice_trial *trial, const struct sluice_counters *counters)
{
	bool clean =
		!counters->source_drops && 100 * counters->retransmits <= counters->packets_sent;

	if (!counters->verbs_peers)
		sluice_trial_assume(trial, SLUICE_UNTESTED, SHARES, NULL,
				    "none of it went over RDMA");
	else
		sluice_trial_assume(trial, clean ? SLUICE_PASSED : SLUICE_SLOWER, SHARES,
				    "set FI_SLUICE_POOL_DIR to a folder that all of a node's ranks "
				    "see, or lower FI_SLUICE_CREDITS",
				    "of %" PRIu64 " packets, %" PRIu64
				    " were dropped at the source and %" PRIu64 " sent again",
				    counters->packets_sent, counters->source_drops,
				    counters->retransmits);
}

static bool exchange_all(struct sluice_trial *trial, struct sluice_measurement *measurement)
{
	SLUICE_AUTO_GROUP struct sluice_group all =
		sluice_trial_sample(trial, trial->workers.count);
	SLUICE_AUTO_FREE char *title = make_title(trial, measurement, "all-to-all");
	uint64_t longest_ns = 0, bytes = 0;

	/* On one host, shared memory would leave the network idle. */
	if (!take_step(trial, measurement, title, SLUICE_JOB_ALL_TO_ALL, &all,
		       trial->host_count > 1 ? NULL : trial->network)) {
		if (is_own(trial, measurement))
			sluice_trial_assume(trial, SLUICE_UNTESTED, SHARES, NULL,
					    "the all-to-all failed");
		return false;
	}
	for (size_t i = 0; i < all.count; i++) {
		longest_ns =
			sluice_max(longest_ns, all.members[i]->result.values[SLUICE_ALL_TO_ALL_NS]);
		bytes += all.members[i]->result.values[SLUICE_ALL_TO_ALL_BYTES];
	}
	measurement->all_to_all_s = (double)longest_ns / SLUICE_SECOND;
	measurement->all_to_all_counters = sluice_group_counters(&all);
	sluice_trial_check(trial, SLUICE_PASSED, title, NULL,
			   "every byte right in %.1f MiB among %zu ranks",
			   (double)bytes / SLUICE_MIB, all.count);
	if (is_own(trial, measurement))
		judge_sharing(trial, &measurement->all_to_all_counters);
	return true;
}

static void collect_paths(struct sluice_measurement *measurement, const struct sluice_group *ends)
{
	for (size_t i = 0; i < ends->count; i++) {
		const struct sluice_path_speed *paths = (const void *)ends->members[i]->payload;
		size_t count = ends->members[i]->payload_len / sizeof(*paths);

		measurement->paths = sluice_reallocate(
			measurement->paths, measurement->path_count + count, sizeof(*paths));
		for (size_t k = 0; k < count; k++) {
			if (paths[k].from < ends->count && paths[k].to < ends->count)
				measurement->paths[measurement->path_count++] = paths[k];
		}
	}
}

static void name_laggards(struct sluice_trial *trial, const struct sluice_ranking *ranking)
{
	for (size_t i = 0; i < ranking->count && i < LAGGARDS_NAMED; i++) {
		const struct sluice_laggard *laggard = &ranking->laggards[i];
		const char *from = sluice_trial_path_end(trial, laggard->from);
		bool node = laggard->from == laggard->to;
		SLUICE_AUTO_FREE char *subject =
			node ? sluice_format("node %s", from) :
			       sluice_format("path %s to %s", from,
					     sluice_trial_path_end(trial, laggard->to));

		sluice_trial_check(
			trial, SLUICE_SLOWER, subject,
			node ? "run sluice doctor there, and check its cable and what else runs on "
			       "it" :
			       "check the switches between them, or ask for compact placement",
			"%.0f MB/s and %.1f us%s, where good paths have %.0f MB/s and %.1f us",
			laggard->megabytes_per_s, laggard->latency_us, node ? " at best" : "",
			ranking->good_megabytes_per_s, ranking->good_latency_us);
	}
	if (ranking->count > LAGGARDS_NAMED)
		sluice_trial_check(trial, SLUICE_SLOWER, "paths", "the report file has every path",
				   "%zu more nodes and paths are slow",
				   ranking->count - LAGGARDS_NAMED);
	if (!ranking->count)
		sluice_trial_check(trial, SLUICE_PASSED, "paths", NULL, "none of %s%zu is slow",
				   trial->own.all_pairs ? "all " : "a sample of ",
				   trial->own.path_count);
}

static void time_paths(struct sluice_trial *trial, struct sluice_measurement *measurement)
{
	SLUICE_AUTO_GROUP struct sluice_group ends =
		sluice_trial_sample(trial, trial->site_count > 1 ? 1 : 2);
	SLUICE_AUTO_FREE char *title = make_title(trial, measurement, "paths");
	uint32_t rounds = sluice_tournament_rounds(ends.count);
	struct sluice_ranking ranking;

	measurement->all_pairs = rounds <= ROUNDS_MAX;
	for (size_t i = 0; i < ends.count; i++) {
		ends.members[i]->args[SLUICE_PATHS_ROUNDS] =
			(int64_t)sluice_min(rounds, ROUNDS_MAX);
		ends.members[i]->args[SLUICE_PATHS_TRIAL_MS] = TRIAL_MS;
	}
	if (!take_step(trial, measurement, title, SLUICE_JOB_PATHS, &ends, trial->network))
		return;
	collect_paths(measurement, &ends);
	ranking = sluice_paths_rank(measurement->paths, measurement->path_count, ends.count);
	measurement->latency_us = ranking.latency_us;
	measurement->megabytes_per_s = ranking.megabytes_per_s;
	if (is_own(trial, measurement) && trial->host_count > 1)
		name_laggards(trial, &ranking);
	else if (is_own(trial, measurement))
		sluice_trial_check(trial, SLUICE_UNTESTED, title, NULL,
				   "one host has none to be compared with");
	free(ranking.laggards);
}

void sluice_trial_measure(struct sluice_trial *trial, struct sluice_measurement *measurement)
{
	if (exchange_all(trial, measurement))
		time_paths(trial, measurement);
}
