/* sluice tune: writes a profile from a trace, or checks one. */
#include <inttypes.h>
#include <stdlib.h>

#include "commands.h"
#include "common/options.h"
#include "common/phrase.h"
#include "common/term.h"
#include "tune/replay.h"
#include "tune/search.h"

#define COLUMNS "%-6s %-6s %-18s %-17s "

static void print_heading(void)
{
	printf(COLUMNS "%s\n", "# from", "to", "tag", "bytes", "protocol");
}

static void print_rule(const struct sluice_rule *rule, const char *comment)
{
	char from[12] = "*", to[12] = "*", tag[20] = "*", bytes[44] = "*";

	if (rule->from != SLUICE_ANY_RANK)
		sprintf(from, "%d", rule->from);
	if (rule->to != SLUICE_ANY_RANK)
		sprintf(to, "%d", rule->to);
	if (!rule->any_tag)
		sprintf(tag, "0x%" PRIx64, rule->tag);
	if (rule->max_len != UINT64_MAX)
		sprintf(bytes, "%" PRIu64 "-%" PRIu64, rule->min_len, rule->max_len);
	else if (rule->min_len)
		sprintf(bytes, "%" PRIu64 "-*", rule->min_len);
	printf(COLUMNS "%-*s%s\n", from, to, tag, bytes, *comment ? 9 : 0,
	       rule->protocol == SLUICE_UNSET ? "auto" : sluice_protocol_names[rule->protocol],
	       comment);
}

static void print_class(const struct sluice_class *class)
{
	SLUICE_AUTO_FREE char *comment = NULL;
	int usual = 0;

	for (int protocol = 1; protocol < SLUICE_PROTOCOLS; protocol++)
		usual = class->traced[protocol] > class->traced[usual] ? protocol : usual;
	comment = sluice_format("# %s traced, %.0f%% by %s", AS_COUNT(class->messages),
				100 * (double)class->traced[usual] / (double)class->messages,
				sluice_protocol_names[usual]);
	print_rule(&class->rule, comment);
}

/* The group's rule names what most of its classes use, unless its nameless ranks need another. */
static int common_protocol(const struct sluice_classes *classes,
			   const struct sluice_class_group *group)
{
	const struct sluice_class *nameless = &classes->classes[group->classes[0]];
	size_t votes[SLUICE_PROTOCOLS + 1] = { 0 };
	int common = SLUICE_UNSET;

	if (nameless->messages)
		return nameless->rule.protocol;
	for (size_t i = 1; i < group->class_count; i++) {
		int protocol = classes->classes[group->classes[i]].rule.protocol;

		if (++votes[protocol + 1] > votes[common + 1])
			common = protocol;
	}
	return common;
}

/* `shadowed` has a bit for each size class that a later rule for any tag will cover. */
static void print_group(const struct sluice_classes *classes, struct sluice_class_group *group,
			uint64_t shadowed)
{
	struct sluice_rule *rule = &group->sum.rule;

	rule->protocol = common_protocol(classes, group);
	for (size_t i = 1; i < group->class_count; i++) {
		if (classes->classes[group->classes[i]].rule.protocol != rule->protocol)
			print_class(&classes->classes[group->classes[i]]);
	}
	if (rule->protocol != SLUICE_UNSET || shadowed >> sluice_size_class(rule->max_len) & 1)
		print_class(&group->sum);
}

static void print_rules(struct sluice_classes *classes)
{
	uint64_t shadowed = 0;

	for (size_t i = 0; i < classes->class_count; i++) {
		const struct sluice_rule *rule = &classes->classes[i].rule;

		if (rule->any_tag && rule->protocol != SLUICE_UNSET)
			shadowed |= (uint64_t)1 << sluice_size_class(rule->max_len);
	}
	print_heading();
	for (int any_tag = 0; any_tag < 2; any_tag++) {
		for (size_t i = 0; i < classes->group_count; i++) {
			if (classes->groups[i].sum.rule.any_tag == any_tag)
				print_group(classes, &classes->groups[i], any_tag ? 0 : shadowed);
		}
	}
}

static void print_forecast(const struct sluice_timeline *timeline,
			   const struct sluice_forecast *forecast)
{
	double ranks = (double)timeline->job.process_count;

	printf("%s %d\n# For ", SLUICE_PROFILE_MAGIC, SLUICE_PROFILE_VERSION);
	sluice_print_text(stdout, timeline->job.members->status.program);
	printf(" on %s rank%s. Use it with FI_SLUICE_PROFILE=FILE.\n",
	       AS_COUNT(timeline->job.process_count), PLURAL(timeline->job.process_count));
	printf("# Replayed %s of %s messages: %s a rank inside sluice, where the trace has %s.\n",
	       AS_COUNT(forecast->messages), AS_COUNT(timeline->pairs),
	       AS_TIME(forecast->replayed_ns / ranks), AS_TIME(forecast->traced_ns / ranks));
	printf("# Predicted gain: %.1f%% of the time inside sluice, against the traced run.\n",
	       100 * sluice_forecast_gain(forecast, forecast->replayed_ns));
	if (forecast->rendezvous_ns > 0)
		printf("# Against a fixed sender-initiated rendezvous: %.1f%%.\n",
		       100 * sluice_forecast_gain(forecast, forecast->rendezvous_ns));
	if (forecast->tuned_ns >= forecast->replayed_ns)
		puts("# No rule is worth having, so every choice is left to sluice.");
	if (forecast->cut_short)
		puts("# The search was cut short; a higher --effort may find more.");
	putchar('\n');
}

static bool has_messages(const struct sluice_timeline *timeline)
{
	const struct sluice_snapshot *job = &timeline->job;

	if (timeline->pairs)
		return true;
	if (!sluice_snapshot_counter(job, "sends") &&
	    (sluice_snapshot_counter(job, "rma_writes") ||
	     sluice_snapshot_counter(job, "rma_reads") || sluice_snapshot_counter(job, "atomics")))
		sluice_complain("%s has both ends of no message, since the job used only RMA and "
				"atomics; a profile does not steer those, so run it without one",
				timeline->folder);
	else
		sluice_complain("%s has both ends of no message; trace a run whose messages go "
				"through sluice, and gather every node's files",
				timeline->folder);
	return false;
}

static bool tune(const char *folder, size_t effort)
{
	struct sluice_timeline timeline;
	struct sluice_classes classes;
	struct sluice_forecast forecast;
	bool usable;

	if (!sluice_timeline_load(&timeline, folder))
		return false;
	for (size_t i = 0; i < timeline.job.notes.count; i++)
		sluice_complain("%s", timeline.job.notes.items[i]);
	usable = has_messages(&timeline) &&
		 sluice_timeline_has_room(&timeline, sluice_script_memory(&timeline));
	if (usable) {
		sluice_classes_make(&classes, &timeline);
		forecast = sluice_tune_search(&classes, effort);
		print_forecast(&timeline, &forecast);
		print_rules(&classes);
		sluice_classes_free(&classes);
	}
	sluice_timeline_free(&timeline);
	return usable;
}

static bool check(const char *path)
{
	char error[SLUICE_PROFILE_ERROR];
	struct sluice_profile profile;

	if (!sluice_profile_read(&profile, path, error)) {
		sluice_complain("%s: %s", path, error);
		return false;
	}
	printf("%s %d\n", SLUICE_PROFILE_MAGIC, SLUICE_PROFILE_VERSION);
	print_heading();
	for (size_t i = 0; i < profile.count; i++)
		print_rule(&profile.rules[i], "");
	sluice_profile_free(&profile);
	return true;
}

int sluice_tune_main(int argc, char **argv)
{
	const char *profile = NULL;
	long effort = 1;
	const struct sluice_usage usage = {
		.synopsis = "[--effort N] DIR | --check FILE",
		.description =
			"Finds the best protocol for each class of message in the trace in DIR,\n"
			"and prints a profile for FI_SLUICE_PROFILE, with the gain that it\n"
			"predicts.\n",
		.examples =
			"  sluice run --trace trace -- mpirun -n 8 ./app\n"
			"  sluice tune trace >app.profile\n"
			"  FI_SLUICE_PROFILE=$PWD/app.profile sluice run -- mpirun -n 8 ./app\n",
		.options =
			(const struct sluice_option[]){
				{ "effort", "N", "search N times as long as the usual few seconds",
				  .number = &effort, .low = 1, .high = 10000 },
				{ "check", "FILE",
				  "print a profile as sluice reads it, or its mistake",
				  .text = &profile },
				{ 0 },
			},
	};
	int operands = sluice_options_parse(&usage, argc, argv);

	if (operands != !profile)
		sluice_usage_error("name one trace folder, or a profile after --check");
	return (profile ? check(profile) : tune(argv[0], (size_t)effort)) ? EXIT_SUCCESS :
									    EXIT_FAILURE;
}
