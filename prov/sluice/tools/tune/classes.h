/* A trace's long messages, sorted into classes and costed as the provider's chooser would. */
#pragma once

#include "base/profile.h"
#include "proto/choose/choose.h"
#include "snapshot/timeline.h"
#include "tune/pace.h"

#define SLUICE_NO_CLASS UINT32_MAX

/* The messages of one size class and tag (or any tag) from one rank to another (or any). */
struct sluice_class {
	struct sluice_rule rule; /* its protocol is the present plan's, or SLUICE_UNSET */
	uint32_t group;
	uint64_t messages;
	uint64_t traced[SLUICE_PROTOCOLS]; /* messages that went by each */
	double traced_ns, cost_ns[SLUICE_PROTOCOLS];
};

/* The classes that differ only in their ranks, added up. */
struct sluice_class_group {
	struct sluice_class sum;
	uint32_t *classes; /* the first is for ranks that have no class of their own */
	size_t class_count;
};

struct sluice_classes {
	const struct sluice_timeline *timeline;
	struct sluice_paces paces;
	struct sluice_class *classes;
	struct sluice_class_group *groups;
	size_t class_count, group_count;
	struct sluice_table tags, group_numbers, class_numbers;
};

void sluice_classes_make(struct sluice_classes *classes, const struct sluice_timeline *timeline);
void sluice_classes_free(struct sluice_classes *classes);

static inline bool sluice_leaves_a_choice(const struct sluice_end *end)
{
	return end->sending && end->partner != SLUICE_UNPAIRED && end->len > SLUICE_ALWAYS_BUFFERED;
}

/* The class of a paired send; SLUICE_NO_CLASS if it is too short to leave a choice. */
uint32_t sluice_classes_find(struct sluice_classes *classes, const struct sluice_end *send);

/* What the chooser would know of a paired send if it could see the future. */
struct sluice_hindsight {
	struct sluice_costs costs;
	struct sluice_cost_inputs known;
};

void sluice_hindsight_take(struct sluice_hindsight *hindsight, const struct sluice_classes *classes,
			   const struct sluice_end *send);

enum sluice_protocol sluice_class_cheapest(const struct sluice_class *class);
