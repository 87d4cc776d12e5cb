/* Finds the launcher and the MPI on a job's command line. */
#include <stdlib.h>
#include <string.h>

#include "common/files.h"
#include "common/term.h"
#include "run/plan.h"
#include "run/python.h"

static bool starts_with(const char *text, const char *start)
{
	return !strncmp(text, start, strlen(start));
}

/* Only a word with one of these names is ever asked for its --version. */
static bool names_mpirun(const char *word)
{
	const char *name = basename(word);

	return starts_with(name, "mpirun") || starts_with(name, "mpiexec") ||
	       !strcmp(name, "orterun") || !strcmp(name, "oshrun");
}

/* The launcher need not be the first word: "time mpirun ..." is common. */
static void find_launcher(struct sluice_plan *plan, size_t end, struct sluice_mpi *mpi)
{
	for (size_t i = 0; i < end && !plan->launcher; i++) {
		SLUICE_AUTO_FREE char *path = sluice_path_search(plan->command[i]);
		SLUICE_AUTO_FREE char *folders = sluice_mpi_search_path(plan->command[i]);

		if (!path)
			continue;
		plan->launcher_index = i;
		if (!strcmp(basename(path), "srun"))
			plan->launcher = SLUICE_LAUNCHER_SRUN;
		else if (names_mpirun(path) && sluice_mpi_from_launcher(mpi, path))
			plan->launcher = mpi->kind == SLUICE_OPEN_MPI ? SLUICE_LAUNCHER_OPEN_MPI :
									SLUICE_LAUNCHER_HYDRA;
		if (folders)
			sluice_plan_set(plan, "PATH", folders);
	}
}

/* Launchers also look in the current folder. */
static char *find_executable(const char *word)
{
	SLUICE_AUTO_FREE char *here = sluice_format("./%s", word);

	if (names_mpirun(word))
		return NULL;
	return sluice_path_search(word) ?: sluice_path_search(here);
}

/*
 * The level that a program or its library gives MPI_Init_thread cannot be read from the file.
 * OpenCoarrays' is known to be lower.
 */
static bool is_below_thread_multiple(const char *program)
{
	if (sluice_file_contains(program, "_gfortran_caf_init"))
		return true;
	/* Open MPI takes MPI_Init's level from this variable. */
	if (getenv("OMPI_MPI_THREAD_LEVEL") || sluice_file_contains(program, "MPI_Init_thread") ||
	    sluice_file_contains(program, "mpi_init_thread"))
		return false;
	return sluice_file_has_symbol(program, "MPI_Init") ||
	       sluice_file_has_symbol(program, "mpi_init_") ||
	       sluice_file_has_symbol(program, "mpi_init_f08_");
}

static bool has_several_programs(const struct sluice_plan *plan)
{
	for (size_t i = 0; plan->command[i]; i++) {
		if (!strcmp(plan->command[i], ":"))
			return true;
	}
	return false;
}

/* Returns the index of the first word that names an MPI program, or the number of words. */
static size_t find_program(struct sluice_plan *plan)
{
	size_t i;

	for (i = 0; plan->command[i]; i++) {
		SLUICE_AUTO_FREE char *path = find_executable(plan->command[i]);

		if (path && sluice_mpi_from_program(&plan->mpi, path)) {
			plan->program_index = i;
			plan->below_thread_multiple = is_below_thread_multiple(path);
			break;
		}
	}
	return i;
}

static void find_python(struct sluice_plan *plan)
{
	for (size_t i = plan->launcher ? plan->launcher_index + 1 : 0; plan->command[i]; i++) {
		SLUICE_AUTO_FREE char *path = find_executable(plan->command[i]);

		if (!path || !sluice_mpi_from_python(&plan->mpi, path))
			continue;
		plan->program_index = i;
		plan->uses_mpi4py = true;
		plan->below_thread_multiple = !sluice_mpi4py_wants_threads();
		/* With no launcher in sight, the script may be one, and start any MPI's program. */
		if (!plan->launcher)
			sluice_mpi_free(&plan->mpi);
		return;
	}
}

static void add_folder_of(struct sluice_strings *folders, const char *file)
{
	SLUICE_AUTO_FREE char *folder = sluice_path_folder(file);

	if (!sluice_strings_has(folders, folder))
		sluice_strings_add(folders, "%s", folder);
}

/* Without it Intel MPI finds no tuning files, and silently picks slower collectives. */
static void name_intel_root(struct sluice_plan *plan)
{
	SLUICE_AUTO_FREE char *folder = sluice_path_folder(plan->mpi.library);
	SLUICE_AUTO_FREE char *root = sluice_path_folder(folder);

	if (!getenv("I_MPI_ROOT") && sluice_file_exists("%s/opt/mpi/etc", root))
		sluice_plan_set(plan, "I_MPI_ROOT", root);
}

/* A program that cannot find its MPI library gets the launcher's, as the MPI's module would do. */
static bool lend_library(struct sluice_plan *plan, const struct sluice_mpi *launchers)
{
	SLUICE_AUTO_STRINGS struct sluice_strings folders = { 0 };
	SLUICE_AUTO_FREE char *folder = NULL, *path = NULL;

	if (!plan->mpi.missing || !launchers->library)
		return false;
	folder = sluice_path_folder(launchers->library);
	if (!sluice_file_exists("%s/%s", folder, plan->mpi.missing))
		return false;
	sluice_strings_split(&folders, getenv("LD_LIBRARY_PATH"), ":");
	add_folder_of(&folders, launchers->library);
	if (launchers->kind == SLUICE_INTEL_MPI && launchers->libfabric)
		add_folder_of(&folders, launchers->libfabric);
	path = sluice_strings_join(&folders, ":");
	sluice_plan_set(plan, "LD_LIBRARY_PATH", path);
	return true;
}

bool sluice_plan_recognise(struct sluice_plan *plan)
{
	struct sluice_mpi launchers = { 0 };

	find_launcher(plan, find_program(plan), &launchers);
	if (!plan->mpi.kind && !plan->mpi.missing)
		find_python(plan);
	if (has_several_programs(plan))
		plan->below_thread_multiple = false;
	if (!plan->mpi.kind) {
		/* Hydra starts MPICH's and Intel's programs alike, so it proves neither. */
		if (!lend_library(plan, &launchers) && launchers.kind == SLUICE_MPICH &&
		    !launchers.lacks_ofi)
			launchers.kind = SLUICE_MPI_UNKNOWN;
		sluice_mpi_free(&plan->mpi);
		plan->mpi = launchers;
	} else {
		if (launchers.kind &&
		    (launchers.kind == SLUICE_OPEN_MPI) != (plan->mpi.kind == SLUICE_OPEN_MPI))
			sluice_complain("%s is linked with %s but the launcher is %s's, so each "
					"rank may run alone; use the launcher that belongs to %s",
					plan->command[plan->program_index],
					sluice_mpi_name(plan->mpi.kind),
					sluice_mpi_name(launchers.kind), plan->mpi.library);
		if (!plan->mpi.major && launchers.kind == plan->mpi.kind)
			plan->mpi.major = launchers.major;
		sluice_mpi_free(&launchers);
	}
	if (plan->mpi.kind == SLUICE_INTEL_MPI && plan->mpi.library)
		name_intel_root(plan);
	if (plan->mpi.lacks_ofi)
		sluice_complain("%s was built without libfabric and cannot use sluice; use an "
				"MPICH configured with --with-device=ch4:ofi",
				plan->mpi.library);
	return !plan->mpi.lacks_ofi;
}
