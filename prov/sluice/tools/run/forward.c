/* Makes a launcher carry the settings to every rank, and refuses options that would undo them. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/term.h"
#include "run/plan.h"

#define OPEN_MPI_LIST "OMPI_MCA_mca_base_env_list"

static bool is_option(const char *word, const char *name)
{
	return word[0] == '-' && !strcmp(word + 1 + (word[1] == '-'), name);
}

/* The words that can be the launcher's: the program's own arguments may say anything. */
static bool belongs_to_launcher(const struct sluice_plan *plan, size_t index)
{
	return plan->command[index] && (!plan->program_index || index < plan->program_index);
}

static bool has_option(const struct sluice_plan *plan, const char *name)
{
	for (size_t i = plan->launcher_index; belongs_to_launcher(plan, i); i++) {
		if (is_option(plan->command[i], name))
			return true;
	}
	return false;
}

static bool may_assign(const struct sluice_plan *plan, const char *assignment)
{
	const char *value = strchr(assignment, '=');

	for (size_t i = 0; value && i < plan->count; i++) {
		const struct sluice_assignment *ours = &plan->assignments[i];
		size_t len = strlen(ours->name);

		if (!ours->essential || assignment + len != value ||
		    strncmp(assignment, ours->name, len) != 0 || !strcmp(value + 1, ours->value))
			continue;
		sluice_complain(
			"the command line sets %s, but sluice needs %s; remove that option%s",
			assignment, ours->value,
			strcmp(assignment, "OMPI_MCA_pml=ob1") ?
				"" :
				", and say 'sluice run --pml ob1' to have ob1 use sluice");
		return false;
	}
	return true;
}

static bool check_word(const struct sluice_plan *plan, char **word)
{
	SLUICE_AUTO_STRINGS struct sluice_strings assignments = { 0 };
	bool has_pair = word[1] && word[2];

	if (has_pair && (is_option(*word, "mca") || is_option(*word, "gmca")))
		sluice_strings_add(&assignments, "OMPI_MCA_%s=%s", word[1], word[2]);
	else if (has_pair && (is_option(*word, "env") || is_option(*word, "genv")))
		sluice_strings_add(&assignments, "%s=%s", word[1], word[2]);
	else if (!strncmp(*word, "--export=", 9))
		sluice_strings_split(&assignments, *word + 9, ",");
	else
		sluice_strings_add(&assignments, "%s", *word);
	for (size_t i = 0; i < assignments.count; i++) {
		if (!may_assign(plan, assignments.items[i]))
			return false;
	}
	return true;
}

/* The names that ranks need: the plan's, and whatever else steers libfabric or the NIC's driver. */
static void list_names(const struct sluice_plan *plan, struct sluice_strings *names)
{
	for (size_t i = 0; i < plan->count; i++) {
		const struct sluice_assignment *ours = &plan->assignments[i];

		/* Open MPI carries its own, and each node has its own PATH. */
		if (ours->value && strcmp(ours->name, "PATH") != 0 &&
		    (strncmp(ours->name, "OMPI_", 5) != 0 ||
		     plan->launcher != SLUICE_LAUNCHER_OPEN_MPI))
			sluice_strings_add(names, "%s", ours->name);
	}
	for (char **variable = environ; *variable; variable++) {
		SLUICE_AUTO_FREE char *name =
			sluice_format("%.*s", (int)strcspn(*variable, "="), *variable);

		if ((!strncmp(name, "FI_", 3) || !strncmp(name, "IRDMA_", 6)) &&
		    !sluice_strings_has(names, name))
			sluice_strings_add(names, "%s", name);
	}
}

static char *extend_list(const char *list, const char *separator,
			 const struct sluice_strings *names)
{
	SLUICE_AUTO_STRINGS struct sluice_strings items = { 0 };

	sluice_strings_split(&items, list, separator);
	for (size_t i = 0; i < names->count; i++) {
		if (!sluice_strings_has(&items, names->items[i]))
			sluice_strings_add(&items, "%s", names->items[i]);
	}
	return sluice_strings_join(&items, separator);
}

static char *extend_slurm_list(const char *list, const struct sluice_strings *names)
{
	if (!strncasecmp(list, "ALL", 3) && (!list[3] || list[3] == ','))
		return sluice_format("%s", list);
	return extend_list(strcasecmp(list, "NONE") ? list : "", ",", names);
}

static const char *open_mpi_separator(void)
{
	return getenv(OPEN_MPI_LIST "_delimiter") ?: ";";
}

/* Widens an option that limits what is forwarded. */
static char *rewrite_word(const struct sluice_plan *plan, size_t index,
			  const struct sluice_strings *names)
{
	const char *word = plan->command[index], *before = plan->command[index - 1];

	if (plan->launcher == SLUICE_LAUNCHER_SRUN && !strncmp(word, "--export=", 9)) {
		SLUICE_AUTO_FREE char *list = extend_slurm_list(word + 9, names);

		return sluice_format("--export=%s", list);
	}
	if (plan->launcher == SLUICE_LAUNCHER_SRUN && !strcmp(before, "--export"))
		return extend_slurm_list(word, names);
	if (plan->launcher == SLUICE_LAUNCHER_OPEN_MPI && !strcmp(before, "mca_base_env_list"))
		return extend_list(word, open_mpi_separator(), names);
	return sluice_format("%s", word);
}

static const char *value_of(const struct sluice_plan *plan, const char *name)
{
	for (size_t i = 0; i < plan->count; i++) {
		if (!strcmp(plan->assignments[i].name, name))
			return plan->assignments[i].value;
	}
	return getenv(name);
}

static void add_options(struct sluice_plan *plan, const struct sluice_strings *names)
{
	for (size_t i = 0; i < names->count; i++) {
		bool hydra = plan->launcher == SLUICE_LAUNCHER_HYDRA;

		sluice_strings_add(&plan->words, hydra ? "-genv" : "-x");
		sluice_strings_add(&plan->words, "%s", names->items[i]);
		if (hydra)
			sluice_strings_add(&plan->words, "%s", value_of(plan, names->items[i]));
	}
}

/* Open MPI refuses -x together with its list, so a job that has the list gets a longer one. */
static bool needs_options(const struct sluice_plan *plan)
{
	if (plan->launcher == SLUICE_LAUNCHER_HYDRA)
		return has_option(plan, "genvnone") || has_option(plan, "envnone") ||
		       has_option(plan, "genvlist") || has_option(plan, "envlist");
	for (size_t i = 0; belongs_to_launcher(plan, i); i++) {
		if (!strcmp(plan->command[i], "mca_base_env_list"))
			return false;
	}
	return plan->launcher == SLUICE_LAUNCHER_OPEN_MPI && !getenv(OPEN_MPI_LIST);
}

static void rewrite_command(struct sluice_plan *plan, const struct sluice_strings *names)
{
	bool options = needs_options(plan);

	for (size_t i = 0; plan->command[i]; i++) {
		SLUICE_AUTO_FREE char *word = NULL;

		if (i > plan->launcher_index && belongs_to_launcher(plan, i))
			word = rewrite_word(plan, i, names);
		sluice_strings_add(&plan->words, "%s", word ?: plan->command[i]);
		/* Open MPI's -x holds for one program of a job; ":" starts the next. */
		if (options &&
		    (i == plan->launcher_index || (plan->launcher == SLUICE_LAUNCHER_OPEN_MPI &&
						   !strcmp(plan->command[i], ":"))))
			add_options(plan, names);
	}
}

bool sluice_plan_forward(struct sluice_plan *plan, bool rewrite)
{
	SLUICE_AUTO_STRINGS struct sluice_strings names = { 0 };
	const char *slurm_list = getenv("SLURM_EXPORT_ENV"), *open_mpi_list = getenv(OPEN_MPI_LIST);
	bool unknown = plan->launcher == SLUICE_LAUNCHER_OTHER;

	for (size_t i = 0; belongs_to_launcher(plan, i); i++) {
		if (!check_word(plan, plan->command + i))
			return false;
	}
	list_names(plan, &names);
	if (rewrite)
		rewrite_command(plan, &names);
	if (slurm_list && (unknown || plan->launcher == SLUICE_LAUNCHER_SRUN)) {
		SLUICE_AUTO_FREE char *list = extend_slurm_list(slurm_list, &names);

		sluice_plan_set(plan, "SLURM_EXPORT_ENV", list);
	}
	if (value_of(plan, "OMPI_MCA_pml") &&
	    (unknown ||
	     (plan->launcher == SLUICE_LAUNCHER_OPEN_MPI && (open_mpi_list || !rewrite)))) {
		SLUICE_AUTO_FREE char *list =
			extend_list(open_mpi_list, open_mpi_separator(), &names);

		sluice_plan_set(plan, OPEN_MPI_LIST, list);
	}
	return true;
}
