#include "run/plan.h"

#include <stdlib.h>

void sluice_plan_set(struct sluice_plan *plan, const char *name, const char *value)
{
	if (!value && !getenv(name))
		return;
	plan->assignments =
		sluice_reallocate(plan->assignments, plan->count + 1, sizeof(*plan->assignments));
	plan->assignments[plan->count++] = (struct sluice_assignment){
		.name = sluice_format("%s", name),
		.value = value ? sluice_format("%s", value) : NULL,
	};
}

void sluice_plan_require(struct sluice_plan *plan, const char *name, const char *value)
{
	sluice_plan_set(plan, name, value);
	plan->assignments[plan->count - 1].essential = true;
}

void sluice_plan_suggest(struct sluice_plan *plan, const char *name, const char *value)
{
	/* The user's value is set again, so that it is forwarded. */
	sluice_plan_set(plan, name, getenv(name) ?: value);
}

void sluice_plan_free(struct sluice_plan *plan)
{
	for (size_t i = 0; i < plan->count; i++) {
		free(plan->assignments[i].name);
		free(plan->assignments[i].value);
	}
	free(plan->assignments);
	sluice_strings_free(&plan->words);
	sluice_mpi_free(&plan->mpi);
}
