#include "tune/classes.h"

#include <stdlib.h>

#include "proto/wire.h"

/* These keep a profile short enough for every rank to read, and the tuner's memory bounded. */
#define MOST_TAGS 65536
#define MOST_GROUPS 4096
#define MOST_CLASSES 100000

/* A tag that is used less often is a sequence number, which the next run may not repeat. */
#define STEADY_USES 8

static uint64_t tag_key(const struct sluice_end *send)
{
	return send->tag * 0x9e3779b97f4a7c15 + sluice_size_class(send->len);
}

static void count_tags(struct sluice_classes *classes)
{
	const struct sluice_timeline *timeline = classes->timeline;

	for (size_t i = 0; i < timeline->count; i++) {
		uint64_t *uses;

		if (!sluice_leaves_a_choice(&timeline->ends[i]))
			continue;
		uses = sluice_table_find(&classes->tags, tag_key(&timeline->ends[i]));
		if (!uses && classes->tags.count < MOST_TAGS) {
			uses = sluice_allocate(1, sizeof(*uses));
			sluice_table_put(&classes->tags, tag_key(&timeline->ends[i]), uses);
		}
		if (uses)
			++*uses;
	}
}

static uint32_t add_class(struct sluice_classes *classes, uint32_t number, int from, int to)
{
	struct sluice_class_group *group = &classes->groups[number];
	struct sluice_class class = { .rule = group->sum.rule, .group = number };

	class.rule.from = from;
	class.rule.to = to;
	classes->classes = sluice_grow(classes->classes, classes->class_count, sizeof(class));
	classes->classes[classes->class_count] = class;
	group->classes = sluice_grow(group->classes, group->class_count, sizeof(*group->classes));
	return group->classes[group->class_count++] = (uint32_t)classes->class_count++;
}

/* The tables of numbers hold each number + 1. */
static uint32_t find_number(const struct sluice_table *table, uint64_t key)
{
	return (uint32_t)(uintptr_t)sluice_table_find(table, key) - 1;
}

static void put_number(struct sluice_table *table, uint64_t key, uint32_t number)
{
	sluice_table_put(table, key, (void *)((uintptr_t)number + 1));
}

static uint32_t find_group(struct sluice_classes *classes, const struct sluice_end *send)
{
	uint32_t number = find_number(&classes->group_numbers, tag_key(send));
	unsigned int size = sluice_size_class(send->len);
	const uint64_t *uses;
	bool any_tag;
	uint64_t key;

	if (number != SLUICE_NO_CLASS)
		return number;
	uses = sluice_table_find(&classes->tags, tag_key(send));
	any_tag = !uses || *uses < STEADY_USES || classes->group_count >= MOST_GROUPS;
	key = any_tag ? ~(uint64_t)size : tag_key(send);
	number = find_number(&classes->group_numbers, key);
	if (number != SLUICE_NO_CLASS)
		return number;
	number = (uint32_t)classes->group_count++;
	put_number(&classes->group_numbers, key, number);
	classes->groups = sluice_grow(classes->groups, number, sizeof(*classes->groups));
	classes->groups[number] = (struct sluice_class_group){ 0 };
	classes->groups[number].sum.rule = (struct sluice_rule){
		.from = SLUICE_ANY_RANK,
		.to = SLUICE_ANY_RANK,
		.any_tag = any_tag,
		.tag = any_tag ? 0 : send->tag,
		.min_len = sluice_max((uint64_t)1 << size >> 1, SLUICE_ALWAYS_BUFFERED + 1),
		.max_len = ((uint64_t)1 << size) - 1,
		.protocol = SLUICE_UNSET,
	};
	add_class(classes, number, SLUICE_ANY_RANK, SLUICE_ANY_RANK);
	return number;
}

uint32_t sluice_classes_find(struct sluice_classes *classes, const struct sluice_end *send)
{
	const struct sluice_timeline *timeline = classes->timeline;
	uint32_t group, number, sender;
	int from, to;
	uint64_t key;

	if (!sluice_leaves_a_choice(send))
		return SLUICE_NO_CLASS;
	group = find_group(classes, send);
	sender = timeline->job.members[timeline->ends[send->partner].peer].process;
	from = timeline->job.processes[sender].rank;
	to = timeline->job.members[send->peer].status.rank;
	key = ((uint64_t)group * SLUICE_MAX_ENDPOINTS + sender) * SLUICE_MAX_ENDPOINTS +
	      timeline->job.members[send->peer].process;
	number = find_number(&classes->class_numbers, key);
	if (number != SLUICE_NO_CLASS)
		return number;
	if (from == SLUICE_NO_RANK || to == SLUICE_NO_RANK || classes->class_count >= MOST_CLASSES)
		return classes->groups[group].classes[0];
	number = add_class(classes, group, from, to);
	put_number(&classes->class_numbers, key, number);
	return number;
}

static uint64_t away_ns(const struct sluice_end *end)
{
	return (uint64_t)sluice_later(end->wait - end->post - sluice_end_call_ns(end), 0);
}

void sluice_hindsight_take(struct sluice_hindsight *hindsight, const struct sluice_classes *classes,
			   const struct sluice_end *send)
{
	const struct sluice_timeline *timeline = classes->timeline;
	const struct sluice_trace_costs *route = &timeline->routes[send->route];
	const struct sluice_end *recv = &timeline->ends[send->partner];
	int64_t late_ns = recv->post - send->post;
	bool invited = !recv->any_source && late_ns + route->latency_ns <= 0;

	hindsight->costs = (struct sluice_costs){
		.latency_ns = route->latency_ns,
		.bulk_ps_per_byte = route->bulk_ps_per_byte,
		.copy_ps_per_byte = route->copy_ps_per_byte,
		.copy_setup_ns = route->copy_setup_ns,
		.offloaded = route->offloaded,
		.slows_rewriting = route->slows_rewriting,
	};
	sluice_paces_correct(&classes->paces, route->link, &hindsight->costs);
	hindsight->known = (struct sluice_cost_inputs){
		.costs = &hindsight->costs,
		.len = send->len,
		.room = route->room,
		.late_ns = (uint64_t)sluice_later(late_ns, 0),
		.sender_away_ns = away_ns(send),
		.receiver_away_ns = away_ns(recv) -
				    sluice_min(away_ns(recv), (uint64_t)sluice_later(-late_ns, 0)),
		.budgeted = send->len <= SLUICE_LARGEST_BUDGET,
		.may_copy = !send->confirmed,
		.exposable = true,
		.invited = invited,
		.invited_to_write = invited && route->copy_ps_per_byte,
	};
}

/* Where a protocol cannot apply the chooser decides, and is taken to repeat itself. */
static void cost_message(struct sluice_class *class, const struct sluice_cost_inputs *known,
			 enum sluice_protocol traced)
{
	uint64_t costs[SLUICE_PROTOCOLS], fallback;

	for (int protocol = 0; protocol < SLUICE_PROTOCOLS; protocol++)
		costs[protocol] = sluice_protocol_cost(protocol, known);
	fallback = costs[costs[traced] == SLUICE_IMPOSSIBLE ? SLUICE_STREAM : traced];
	for (int protocol = 0; protocol < SLUICE_PROTOCOLS; protocol++)
		class->cost_ns[protocol] +=
			(double)(costs[protocol] == SLUICE_IMPOSSIBLE ? fallback : costs[protocol]);
	class->traced_ns += (double)fallback;
	class->traced[traced]++;
	class->messages++;
}

static void add_to_group(struct sluice_class *sum, const struct sluice_class *class)
{
	sum->messages += class->messages;
	sum->traced_ns += class->traced_ns;
	for (int protocol = 0; protocol < SLUICE_PROTOCOLS; protocol++) {
		sum->traced[protocol] += class->traced[protocol];
		sum->cost_ns[protocol] += class->cost_ns[protocol];
	}
}

void sluice_classes_make(struct sluice_classes *classes, const struct sluice_timeline *timeline)
{
	*classes = (struct sluice_classes){ .timeline = timeline };
	sluice_paces_measure(&classes->paces, timeline);
	count_tags(classes);
	for (size_t i = 0; i < timeline->count; i++) {
		const struct sluice_end *send = &timeline->ends[i];
		uint32_t class = sluice_classes_find(classes, send);
		struct sluice_hindsight hindsight;

		if (class != SLUICE_NO_CLASS) {
			sluice_hindsight_take(&hindsight, classes, send);
			cost_message(&classes->classes[class], &hindsight.known, send->protocol);
		}
	}
	for (size_t i = 0; i < classes->class_count; i++)
		add_to_group(&classes->groups[classes->classes[i].group].sum, &classes->classes[i]);
}

void sluice_classes_free(struct sluice_classes *classes)
{
	uint64_t *uses;

	sluice_table_for_each(&classes->tags, uses)
		free(uses);
	for (size_t i = 0; i < classes->group_count; i++)
		free(classes->groups[i].classes);
	sluice_table_free(&classes->tags);
	sluice_table_free(&classes->group_numbers);
	sluice_table_free(&classes->class_numbers);
	free(classes->groups);
	free(classes->classes);
}

enum sluice_protocol sluice_class_cheapest(const struct sluice_class *class)
{
	enum sluice_protocol best = 0;

	for (int protocol = 1; protocol < SLUICE_PROTOCOLS; protocol++) {
		if (class->cost_ns[protocol] < class->cost_ns[best])
			best = protocol;
	}
	return best;
}
