#include "tune/search.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/term.h"
#include "tune/replay.h"

/* Up to three seconds. Counting events keeps the answer the same on every machine. */
#define UNIT_OF_EFFORT ((size_t)14000000)

/* Below these the model cannot tell a gain from its own error. */
#define WORTH_A_RULE 0.02
#define WORTH_A_PROFILE 0.05

/* Beside the protocols and SLUICE_UNSET: whatever costs the class least. */
#define CHEAPEST SLUICE_PROTOCOLS

struct search {
	struct sluice_classes *classes;
	struct sluice_script script;
	struct sluice_replay_outcome best;
	size_t effort, most_effort;
	int *saved; /* by class */
};

/* Classes that change together. */
struct move {
	const uint32_t *classes;
	size_t count;
	double weight_ns;
};

static struct sluice_replay_outcome replay(struct search *search)
{
	struct sluice_replay_outcome outcome =
		sluice_replay(&search->script, search->classes->classes);

	search->effort += outcome.effort + search->script.member_count;
	sluice_progress("trying protocols", sluice_min(search->effort, search->most_effort),
			search->most_effort);
	return outcome;
}

static double mean_inside_ns(const struct sluice_replay_outcome *outcome)
{
	return (outcome->inside_ns[SLUICE_POLLS_ALWAYS] +
		outcome->inside_ns[SLUICE_POLLS_WHEN_BLOCKED]) /
	       2;
}

/* It must gain the share `least` on average, and may not lose more than that in either manner. */
static bool is_better(const struct sluice_replay_outcome *tried,
		      const struct sluice_replay_outcome *old, double least)
{
	for (int manner = 0; manner < SLUICE_MANNERS; manner++) {
		if (tried->inside_ns[manner] > old->inside_ns[manner] * (1 + fabs(least)))
			return false;
	}
	return tried->unfinished <= old->unfinished &&
	       mean_inside_ns(tried) < mean_inside_ns(old) * (1 - least);
}

/* A class follows its group unless it has a reason of its own, which keeps the profile short. */
static int cheapest(const struct sluice_classes *classes, const struct sluice_class *class)
{
	int own = sluice_class_cheapest(class);
	int common = sluice_class_cheapest(&classes->groups[class->group].sum);

	return class->cost_ns[own] < 0.9 * class->cost_ns[common] ? own : common;
}

/* Keeps the change if it gains more than the share `least`, which may be negative. */
static bool try_move(struct search *search, const struct move *move, int choice, double least)
{
	struct sluice_class *classes = search->classes->classes;
	struct sluice_replay_outcome outcome;
	bool changed = false;

	if (search->effort >= search->most_effort)
		return false;
	for (size_t i = 0; i < move->count; i++) {
		struct sluice_class *class = &classes[move->classes[i]];

		search->saved[i] = class->rule.protocol;
		class->rule.protocol =
			choice == CHEAPEST ? cheapest(search->classes, class) : choice;
		changed |= class->rule.protocol != search->saved[i];
	}
	if (!changed)
		return false;
	outcome = replay(search);
	if (is_better(&outcome, &search->best, least)) {
		search->best = outcome;
		return true;
	}
	for (size_t i = 0; i < move->count; i++)
		classes[move->classes[i]].rule.protocol = search->saved[i];
	return false;
}

static int compare_moves(const void *left, const void *right)
{
	const struct move *a = left, *b = right;

	return (a->weight_ns < b->weight_ns) - (a->weight_ns > b->weight_ns) ?:
		       (*a->classes > *b->classes) - (*a->classes < *b->classes);
}

/* Returns whether it found a gain. Ties go to the chooser, which can adapt. */
static bool improve(struct search *search, const struct move *moves, size_t count)
{
	bool gained = false;

	for (size_t i = 0; i < count && moves[i].weight_ns > 0; i++) {
		bool moved = try_move(search, &moves[i], CHEAPEST, WORTH_A_RULE);

		for (int protocol = 0; protocol < SLUICE_PROTOCOLS; protocol++)
			moved |= try_move(search, &moves[i], protocol, WORTH_A_RULE);
		if (!moved)
			try_move(search, &moves[i], SLUICE_UNSET, -WORTH_A_RULE / 8);
		gained |= moved;
	}
	return gained;
}

static void plan_all(struct sluice_classes *classes, int protocol)
{
	for (size_t i = 0; i < classes->class_count; i++)
		classes->classes[i].rule.protocol = protocol;
}

static double replay_rendezvous(struct search *search)
{
	struct sluice_replay_outcome outcome;

	/* Where reading cannot apply, the rendezvous is stream's RTS and CTS. */
	plan_all(search->classes, SLUICE_STREAM);
	for (size_t i = 0; i < search->script.message_count; i++) {
		const struct sluice_scripted_message *message = &search->script.messages[i];

		if (message->class != SLUICE_NO_CLASS && message->one_sided)
			search->classes->classes[message->class].rule.protocol = SLUICE_READ;
	}
	outcome = replay(search);
	plan_all(search->classes, SLUICE_UNSET);
	return outcome.unfinished > search->best.unfinished ? 0 : mean_inside_ns(&outcome);
}

/* From coarse to fine: everything at once, each group, each pair of ranks. */
static void descend(struct search *search)
{
	const struct sluice_classes *classes = search->classes;
	SLUICE_AUTO_FREE uint32_t *all = sluice_allocate(classes->class_count + 1, sizeof(*all));
	SLUICE_AUTO_FREE struct move *groups =
		sluice_allocate(classes->group_count + 1, sizeof(*groups));
	SLUICE_AUTO_FREE struct move *singles =
		sluice_allocate(classes->class_count + 1, sizeof(*singles));
	const struct move everything = { all, classes->class_count, 1 };

	for (uint32_t i = 0; i < classes->class_count; i++) {
		all[i] = i;
		singles[i] = (struct move){ &all[i], 1, classes->classes[i].traced_ns };
	}
	for (size_t i = 0; i < classes->group_count; i++) {
		const struct sluice_class_group *group = &classes->groups[i];

		groups[i] =
			(struct move){ group->classes, group->class_count, group->sum.traced_ns };
	}
	qsort(groups, classes->group_count, sizeof(*groups), compare_moves);
	qsort(singles, classes->class_count, sizeof(*singles), compare_moves);
	/* The likeliest moves come first, since a large job affords few replays. */
	try_move(search, &everything, CHEAPEST, WORTH_A_RULE);
	for (size_t i = 0; i < classes->group_count; i++)
		try_move(search, &groups[i], CHEAPEST, WORTH_A_RULE);
	improve(search, &everything, 1);
	while (improve(search, groups, classes->group_count) ||
	       improve(search, singles, classes->class_count))
		;
}

double sluice_forecast_gain(const struct sluice_forecast *forecast, double other_ns)
{
	/* Time that the model does not explain is there under any protocol. */
	double unexplained_ns = forecast->traced_ns - forecast->replayed_ns;
	double whole_ns = other_ns + (unexplained_ns > 0 ? unexplained_ns : 0);

	return whole_ns > 0 ? (other_ns - forecast->tuned_ns) / whole_ns : 0;
}

struct sluice_forecast sluice_tune_search(struct sluice_classes *classes, size_t effort)
{
	struct search search = {
		.classes = classes,
		.most_effort = effort * UNIT_OF_EFFORT,
		.saved = sluice_allocate(classes->class_count + 1, sizeof(*search.saved)),
	};
	struct sluice_forecast forecast;

	sluice_script_make(&search.script, classes);
	search.best = replay(&search);
	forecast = (struct sluice_forecast){
		.traced_ns = search.script.traced_inside_ns,
		.replayed_ns = mean_inside_ns(&search.best),
		.messages = search.script.message_count,
	};
	forecast.rendezvous_ns = replay_rendezvous(&search);
	descend(&search);
	forecast.cut_short = search.effort >= search.most_effort;
	forecast.tuned_ns = mean_inside_ns(&search.best);
	if (sluice_forecast_gain(&forecast, forecast.replayed_ns) < WORTH_A_PROFILE) {
		plan_all(classes, SLUICE_UNSET);
		forecast.tuned_ns = forecast.replayed_ns;
	}
	sluice_progress_end();
	sluice_script_free(&search.script);
	free(search.saved);
	return forecast;
}
