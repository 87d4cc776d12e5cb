/* sluice run: starts an MPI job so that it uses sluice or fails clearly. */
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/profile.h"
#include "base/settings.h"
#include "commands.h"
#include "common/fabric.h"
#include "common/files.h"
#include "common/options.h"
#include "common/term.h"
#include "link/verbs/verbs.h"
#include "run/child.h"
#include "run/plan.h"
#include "run/proof.h"

/* As env(1) has them. */
#define EXIT_REFUSED 125
#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127

static struct {
	struct sluice_choices mpi;
	bool print, stats, no_check;
	const char *links, *trace, *profile;
} chosen;

static const struct sluice_usage usage = {
	.synopsis = "[OPTION...] -- LAUNCHER [ARGUMENT...]",
	.description =
		"Runs mpirun, mpiexec or srun with what Open MPI, MPICH or Intel MPI needs to use\n"
		"sluice on every node. Arguments, signals and the exit status pass through.\n",
	.examples = "  sluice run -- mpirun -n 2 ./app\n"
		    "  sluice run --stats -- srun --ntasks 384 ./app\n"
		    "  eval \"$(sluice run --print)\"\n",
	.wraps_command = true,
	.options =
		(const struct sluice_option[]){
			{ "print", NULL, "print the settings as shell commands, and run nothing",
			  .flag = &chosen.print },
			{ "links", "LIST", "require these, out of shm, verbs and udp",
			  .text = &chosen.links },
			{ "mpi-shm", NULL, "leave traffic within a node to MPICH or Intel MPI",
			  .flag = &chosen.mpi.mpi_shm },
			{ "no-mpi-shm", NULL,
			  "give traffic within a node to sluice under every MPI",
			  .flag = &chosen.mpi.no_mpi_shm },
			{ "pml", "NAME", "carry Open MPI's messages by cm or by ob1",
			  .text = &chosen.mpi.pml },
			{ "no-check", NULL,
			  "become the launcher, and do not check that sluice is used",
			  .flag = &chosen.no_check },
			{ "stats", NULL, "print each endpoint's counters when it closes",
			  .flag = &chosen.stats },
			{ "trace", "FOLDER", "record a trace, for sluice report and sluice tune",
			  .text = &chosen.trace },
			{ "profile", "FILE", "follow a profile from sluice tune",
			  .text = &chosen.profile },
			{ 0 },
		},
};

/* Left alone, the provider would warn about a broken NIC and carry on over UDP. */
static bool plan_links(struct sluice_plan *plan)
{
	SLUICE_AUTO_STRINGS struct sluice_strings devices = { 0 };
	struct sluice_device_info infos[SLUICE_MAX_DEVICES];
	struct sluice_settings settings;

	if (chosen.links) {
		setenv("FI_SLUICE_LINKS", chosen.links, 1);
		sluice_plan_set(plan, "FI_SLUICE_LINKS", chosen.links);
	}
	if (sluice_settings_load(&settings, NULL))
		return false;
	chosen.mpi.observes = chosen.stats || chosen.trace || settings.stats || settings.trace;
	sluice_folder_list(&devices, "*", "/sys/class/infiniband");
	if (settings.links != SLUICE_UNSET || !devices.count)
		return true;
	if (sluice_device_list(&settings, infos) <= 0) {
		/* The library has said which; the host's first device may well work. */
		if (settings.device && strchr(settings.device, ',')) {
			sluice_complain("not every device in FI_SLUICE_DEVICE=%s can be used; mend "
					"it, or leave it out of the list",
					settings.device);
			return false;
		}
		sluice_complain("this host has the RDMA device %s, which cannot be used; 'sluice "
				"doctor' says why, and --links shm,udp does without it",
				devices.items[0]);
		return false;
	}
	sluice_plan_set(plan, "FI_SLUICE_LINKS", "shm,verbs");
	return true;
}

/* Ranks may start in another folder, so paths are made absolute. */
static bool plan_path(struct sluice_plan *plan, const char *name, const char *path, int mode)
{
	SLUICE_AUTO_FREE char *real = sluice_path_real("%s", path);

	if (!real || access(real, mode)) {
		sluice_complain("cannot use %s: %s", path, strerror(errno));
		return false;
	}
	sluice_plan_set(plan, name, real);
	return true;
}

/* Every rank would warn about a bad profile, and then run without it. */
static bool plan_profile(struct sluice_plan *plan)
{
	const char *path = chosen.profile ?: getenv("FI_SLUICE_PROFILE");
	struct sluice_profile profile = { 0 };
	char error[SLUICE_PROFILE_ERROR];

	if (!path || !*path)
		return true;
	if (!sluice_profile_read(&profile, path, error)) {
		sluice_complain("%s: %s", path, error);
		return false;
	}
	sluice_profile_free(&profile);
	return plan_path(plan, "FI_SLUICE_PROFILE", path, R_OK);
}

static bool plan_trace(struct sluice_plan *plan)
{
	SLUICE_AUTO_STRINGS struct sluice_strings traces = { 0 };
	SLUICE_AUTO_FREE char *folder = sluice_format("%s/", chosen.trace);

	for (char *slash = strchr(folder + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
		*slash = '\0';
		if (mkdir(folder, 0777) && errno != EEXIST) {
			sluice_complain("cannot make %s: %s", folder, strerror(errno));
			return false;
		}
		*slash = '/';
	}
	sluice_folder_list(&traces, "*.trace", "%s", folder);
	if (traces.count) {
		sluice_complain("%s already holds another job's trace; name a new folder",
				chosen.trace);
		return false;
	}
	return plan_path(plan, "FI_SLUICE_TRACE", folder, W_OK | X_OK);
}

static bool make_plan(struct sluice_plan *plan)
{
	SLUICE_AUTO_FREE char *folder = sluice_provider_folder();

	if (!folder) {
		sluice_complain(SLUICE_PROVIDER_FILE
				" is not in " SLUICE_PROVIDERDIR
				"; run 'make install', or add its folder to FI_PROVIDER_PATH");
		return false;
	}
	/* The driver reads it once, and another provider may be the first to list devices. */
	if (sluice_file_exists("/sys/class/infiniband") && !getenv("IRDMA_PASS_CIE_VENDOR_ERR"))
		sluice_plan_set(plan, "IRDMA_PASS_CIE_VENDOR_ERR", "1");
	if (chosen.stats)
		sluice_plan_set(plan, "FI_SLUICE_STATS", "1");
	return plan_links(plan) && sluice_plan_recognise(plan) &&
	       sluice_plan_select(plan, folder, &chosen.mpi) && plan_profile(plan) &&
	       (!chosen.trace || plan_trace(plan));
}

static void print_plan(const struct sluice_plan *plan)
{
	for (size_t i = 0; i < plan->count; i++) {
		const char *name = plan->assignments[i].name, *value = plan->assignments[i].value;

		if (!value) {
			printf("unset %s\n", name);
		} else {
			printf("export %s=", name);
			sluice_print_quoted(stdout, value);
			putchar('\n');
		}
	}
}

static int execute_plan(const struct sluice_plan *plan)
{
	int error;

	for (size_t i = 0; i < plan->count; i++) {
		if (plan->assignments[i].value)
			setenv(plan->assignments[i].name, plan->assignments[i].value, 1);
		else
			unsetenv(plan->assignments[i].name);
	}
	execvp(plan->words.items[0], plan->words.items);
	error = errno;
	sluice_complain("cannot run %s: %s%s", plan->words.items[0], strerror(error),
			error == ENOENT ? "; load your MPI's module, or give its full path" : "");
	return error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}

static int supervise(const struct sluice_plan *plan, struct sluice_proof *proof)
{
	struct sluice_child child;
	pid_t pid = sluice_child_fork(&child, plan->command[0]);
	int status;

	if (pid < 0) {
		sluice_complain("cannot start a process: %s", strerror(errno));
		return EXIT_CANNOT_RUN;
	}
	if (!pid)
		_exit(execute_plan(plan));
	do {
		struct pollfd sources[] = { { .fd = child.signals, .events = POLLIN },
					    { .fd = proof->sockets[0], .events = POLLIN },
					    { .fd = proof->sockets[1], .events = POLLIN } };

		poll(sources, ARRAY_SIZE(sources), -1);
		sluice_proof_read(proof);
	} while (sluice_child_attend(&child));
	/* A job that was killed, or never started, has a better reason for not opening sluice. */
	status = WIFEXITED(child.status) ? WEXITSTATUS(child.status) : EXIT_CANNOT_RUN;
	if (proof->verdict || (status != EXIT_CANNOT_RUN && status != EXIT_NOT_FOUND))
		sluice_proof_conclude(proof, status != 0);
	return sluice_child_finish(&child);
}

/* These return before the job has started. */
static bool only_submits(const char *command)
{
	const char *name = basename(command);

	return !strcmp(name, "sbatch") || !strcmp(name, "qsub") || !strcmp(name, "bsub");
}

static int follow_plan(struct sluice_plan *plan)
{
	struct sluice_proof proof;
	bool checks = !chosen.print && !chosen.no_check && !only_submits(plan->command[0]);
	SLUICE_AUTO_FREE char *notify = checks ? sluice_proof_open(&proof) : NULL;

	if (notify)
		sluice_plan_set(plan, "FI_SLUICE_NOTIFY", notify);
	if (!sluice_plan_forward(plan, !chosen.print))
		return EXIT_REFUSED;
	if (chosen.print) {
		print_plan(plan);
		return 0;
	}
	return notify ? supervise(plan, &proof) : execute_plan(plan);
}

int sluice_run_main(int argc, char **argv)
{
	struct sluice_plan plan = { .command = argv };
	const char *pml;
	int status;

	if (!sluice_options_parse(&usage, argc, argv) && !chosen.print)
		sluice_usage_error("name the launcher and its arguments after --");
	if (chosen.mpi.mpi_shm && chosen.mpi.no_mpi_shm)
		sluice_usage_error("--mpi-shm and --no-mpi-shm are opposites; give one");
	pml = chosen.mpi.pml;
	if (pml && strcmp(pml, "cm") != 0 && strcmp(pml, "ob1") != 0)
		sluice_usage_error("--pml %s is not valid; use cm or ob1", pml);
	status = make_plan(&plan) ? follow_plan(&plan) : EXIT_REFUSED;
	sluice_plan_free(&plan);
	return status;
}
