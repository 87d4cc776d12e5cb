/* sluice qualify: an acceptance run on the user's own allocation. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "commands.h"
#include "common/fabric.h"
#include "common/files.h"
#include "common/mpi.h"
#include "common/options.h"
#include "common/term.h"
#include "qualify/burst.h"
#include "qualify/rail.h"
#include "qualify/trial.h"

#define EXIT_SLOW 1
#define EXIT_FAILED 2

static struct {
	bool json, sweep_only;
	const char *output, *compare, *listen, *libfabric, *worker;
	long ranks, seconds;
} chosen = { .seconds = 600 };

static const struct sluice_usage usage = {
	.synopsis = "[OPTION...] -- LAUNCHER [ARGUMENT...]",
	.description =
		"Tests the fabric with the ranks that LAUNCHER starts: finds where each NIC\n"
		"drops datagrams, checks every byte of every protocol and of an all-to-all,\n"
		"times each NIC's operations, names slow nodes and paths, and confirms or\n"
		"refutes what sluice assumes of the hardware. Writes one file to attach to a bug\n"
		"report. Exits with 0 if all is well, 1 if slow and 2 on a failure.\n",
	.examples = "  sluice qualify -- srun --nodes 4 --ntasks-per-node 192\n"
		    "  sluice qualify --compare psm3 -- mpirun -n 16 -ppn 8 -f hosts\n",
	.wraps_command = true,
	.options =
		(const struct sluice_option[]){
			{ "output", "FILE",
			  "the report file (default: sluice-qualify-DATE-TIME.json)",
			  .text = &chosen.output },
			{ "json", NULL, "print that file's contents, not the summary",
			  .flag = &chosen.json },
			{ "compare", "PROVIDER", "time the same traffic on another provider too",
			  .text = &chosen.compare },
			{ "sweep-only", NULL, "only find where datagrams are dropped",
			  .flag = &chosen.sweep_only },
			{ "seconds", "N", "end within this time (default: 600)",
			  .number = &chosen.seconds, .low = 30, .high = 86400 },
			{ "ranks", "N", "how many will start, if the launcher does not tell",
			  .number = &chosen.ranks, .low = 2, .high = 1 << 20 },
			{ "listen", "ADDRESS", "this host's IP address that the ranks can reach",
			  .text = &chosen.listen },
			{ "libfabric", "FILE", "use this libfabric.so, not the system's",
			  .text = &chosen.libfabric },
			{ "worker", "INVITATION",
			  "be one of the ranks; the command adds this itself",
			  .text = &chosen.worker },
			{ 0 },
		},
};

static sluice_job_fn *const jobs[] = {
	[SLUICE_JOB_SURVEY] = sluice_survey_job,
	[SLUICE_JOB_BURST] = sluice_burst_job,
	[SLUICE_JOB_RING] = sluice_traffic_ring,
	[SLUICE_JOB_REMAP] = sluice_traffic_remap,
	[SLUICE_JOB_ALL_TO_ALL] = sluice_traffic_all_to_all,
	[SLUICE_JOB_PATHS] = sluice_traffic_paths,
	[SLUICE_JOB_RAIL_RING] = sluice_rail_ring_job,
	[SLUICE_JOB_TIMING] = sluice_timing_job,
};

static bool launch(struct sluice_trial *trial, char **launcher)
{
	SLUICE_AUTO_STRINGS struct sluice_strings command = { 0 };
	SLUICE_AUTO_FREE char *self = sluice_path_real("/proc/self/exe");
	SLUICE_AUTO_FREE char *libfabric = sluice_path_real("%s", chosen.libfabric ?: "");

	for (; *launcher; launcher++) {
		SLUICE_AUTO_FREE char *path = sluice_mpi_search_path(*launcher);

		if (path)
			setenv("PATH", path, 1);
		sluice_strings_add(&command, "%s", *launcher);
	}
	sluice_strings_add(&command, "%s", self ?: SLUICE_BINDIR "/sluice");
	sluice_strings_add(&command, "qualify");
	if (libfabric)
		sluice_strings_add(&command, "--libfabric=%s", libfabric);
	sluice_strings_add(&command, "--worker");
	if (!sluice_workers_launch(&trial->workers,
				   &(struct sluice_launch){
					   command.items, chosen.listen, chosen.ranks,
					   trial->start_ns + chosen.seconds * SLUICE_SECOND / 2 }))
		return false;
	if (trial->workers.count < 2)
		sluice_complain("the launcher started one rank; ask it for two or more, best on "
				"several nodes");
	return trial->workers.count >= 2;
}

static void run_stages(struct sluice_trial *trial)
{
	if (!sluice_trial_survey(trial))
		return;
	trial->own.provider = "sluice";
	trial->other.provider = chosen.compare;
	sluice_trial_sweep(trial);
	if (trial->sweep_only)
		return;
	sluice_trial_verify(trial);
	sluice_trial_time_nics(trial);
	sluice_trial_measure(trial, &trial->own);
	if (chosen.compare)
		sluice_trial_measure(trial, &trial->other);
}

static char *name_report(void)
{
	char name[64];
	struct tm now;

	strftime(name, sizeof(name), "sluice-qualify-%Y%m%d-%H%M%S.json",
		 localtime_r(&(time_t){ time(NULL) }, &now));
	return sluice_format("%s", chosen.output ?: name);
}

/* Sets errno if not. */
static bool can_write(const char *path)
{
	SLUICE_AUTO_FREE char *folder = sluice_path_folder(path);

	if (sluice_file_exists("%s/", path)) {
		errno = EISDIR;
		return false;
	}
	return !access(path, W_OK) || (errno == ENOENT && !access(folder, W_OK));
}

static bool save_report(const struct sluice_trial *trial, const char *launcher, const char *path)
{
	FILE *file = fopen(path, "we");
	bool saved = false;

	if (file) {
		sluice_trial_write(trial, launcher, file);
		saved = !ferror(file);
		saved = !fclose(file) && saved;
	}
	if (!saved)
		sluice_complain("cannot write %s: %s", path, strerror(errno));
	return saved;
}

static int qualify(struct sluice_trial *trial, char **launcher, const char *path)
{
	enum sluice_outcome outcome;

	if (sluice_settings_load(&trial->settings, NULL) || !launch(trial, launcher))
		return EXIT_FAILED;
	run_stages(trial);
	sluice_progress_end();
	if (chosen.json)
		sluice_trial_write(trial, launcher[0], stdout);
	else
		sluice_trial_print(trial);
	if (!save_report(trial, launcher[0], path))
		return SLUICE_EXIT_OUTPUT;
	if (!chosen.json) {
		fputs("The file to attach to a bug report is ", stdout);
		sluice_print_text(stdout, path);
		putchar('\n');
	}
	outcome = sluice_trial_outcome(trial);
	return outcome == SLUICE_FAILED ? EXIT_FAILED : outcome == SLUICE_SLOWER ? EXIT_SLOW : 0;
}

int sluice_qualify_main(int argc, char **argv)
{
	struct sluice_trial trial = { .start_ns = sluice_monotonic_ns() };
	int operands = sluice_options_parse(&usage, argc, argv), status;
	SLUICE_AUTO_FREE char *path = name_report();

	if (chosen.worker) {
		sluice_libfabric_choose(chosen.libfabric);
		return sluice_workers_join(chosen.worker, jobs, ARRAY_SIZE(jobs));
	}
	if (!operands)
		sluice_usage_error("name the launcher and its arguments after --");
	if (chosen.compare && strchr(chosen.compare, ' '))
		sluice_usage_error("'%s' is not a provider's name", chosen.compare);
	if (chosen.libfabric && access(chosen.libfabric, R_OK))
		sluice_usage_error("cannot read %s (%s)", chosen.libfabric, strerror(errno));
	/* Better now than after ten minutes. */
	if (!can_write(path))
		sluice_usage_error("cannot write %s (%s), so give --output another file", path,
				   strerror(errno));
	trial.sweep_only = chosen.sweep_only;
	trial.deadline_ns = trial.start_ns + chosen.seconds * SLUICE_SECOND;
	status = qualify(&trial, argv, path);
	sluice_workers_dismiss(&trial.workers);
	sluice_trial_free(&trial);
	return status;
}
