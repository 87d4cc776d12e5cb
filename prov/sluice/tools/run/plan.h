/* What `sluice run` makes of a command line: the job's environment and the words to execute. */
#pragma once

#include "common/mpi.h"

enum sluice_launcher {
	SLUICE_LAUNCHER_OTHER,
	SLUICE_LAUNCHER_OPEN_MPI,
	SLUICE_LAUNCHER_HYDRA,
	SLUICE_LAUNCHER_SRUN,
};

struct sluice_assignment {
	char *name, *value; /* no value unsets it */
	bool essential;	    /* another value would take the job off sluice */
};

/* What the user chose; each is false or NULL if left to the command. */
struct sluice_choices {
	bool mpi_shm, no_mpi_shm;
	const char *pml;
	bool observes; /* by counters or a trace */
};

struct sluice_plan {
	char **command; /* as given; may be empty */
	enum sluice_launcher launcher;
	size_t launcher_index, program_index; /* in `command`; the latter is 0 if not found */
	struct sluice_mpi mpi;
	bool uses_mpi4py;
	bool below_thread_multiple; /* known of every rank */
	struct sluice_assignment *assignments;
	size_t count;
	struct sluice_strings words; /* to execute */
};

void sluice_plan_set(struct sluice_plan *plan, const char *name, const char *value);
void sluice_plan_require(struct sluice_plan *plan, const char *name, const char *value);
/* Sets a value that the user's own, in the environment, overrides. */
void sluice_plan_suggest(struct sluice_plan *plan, const char *name, const char *value);

/* Those that return a bool have complained when it is false. */

/* Finds the launcher and the MPI in plan->command. */
bool sluice_plan_recognise(struct sluice_plan *plan);

/* Adds what makes the MPI, or each if it is unknown, use sluice. */
bool sluice_plan_select(struct sluice_plan *plan, const char *provider_folder,
			const struct sluice_choices *choices);

/* Makes the launcher carry the settings to every node; without `rewrite`, by settings alone. */
bool sluice_plan_forward(struct sluice_plan *plan, bool rewrite);

void sluice_plan_free(struct sluice_plan *plan);
