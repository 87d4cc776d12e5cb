/* sluice doctor: checks this host's software, devices and tuning. */
#include "commands.h"
#include "common/fabric.h"
#include "common/files.h"
#include "common/options.h"
#include "common/term.h"
#include "doctor/exam.h"

static struct {
	bool json, load_only;
	const char *root, *mpi, *libfabric;
} chosen;

static const struct sluice_usage usage = {
	.synopsis = "[OPTION...]",
	.description =
		"Checks that libfabric and each MPI on PATH can load sluice, moves data over\n"
		"every link, and examines the host's tuning. Each finding comes with its effect\n"
		"and its cure. Nothing is changed. Exits with 0 if the host is fine, 1 if it is\n"
		"slow and 2 if it is broken.\n",
	.examples = "  sluice doctor\n"
		    "  srun --label --ntasks-per-node 1 sluice doctor | grep -v ' fine '\n",
	.options =
		(const struct sluice_option[]){
			{ "json", NULL, "print the findings as JSON", .flag = &chosen.json },
			{ "mpi", "LAUNCHER", "check this mpiexec, not those on PATH",
			  .text = &chosen.mpi },
			{ "libfabric", "FILE", "use this libfabric.so, not the system's",
			  .text = &chosen.libfabric },
			{ "load-only", NULL, "only say whether that libfabric loads sluice",
			  .flag = &chosen.load_only },
			{ "root", "FOLDER", "examine a copy of another host's sys and proc",
			  .text = &chosen.root },
			{ 0 },
		},
};

static void write_json(const struct sluice_exam *exam)
{
	struct sluice_json json = { .out = stdout };
	SLUICE_AUTO_FREE char *host = sluice_file_text("%s/proc/sys/kernel/hostname", exam->root);

	sluice_json_object(&json, NULL);
	sluice_json_string(&json, "version", PACKAGE_VERSION);
	sluice_json_string(&json, "host", host);
	sluice_exam_write(exam, &json);
	sluice_json_end(&json);
}

int sluice_doctor_main(int argc, char **argv)
{
	struct sluice_exam exam = { 0 };
	enum sluice_health verdict;

	if (sluice_options_parse(&usage, argc, argv))
		sluice_usage_error("'%s' is not an option", argv[0]);
	if (chosen.root && !sluice_file_exists("%s/sys/devices", chosen.root))
		sluice_usage_error("%s holds no sys/devices", chosen.root);
	if (chosen.root && (chosen.mpi || chosen.libfabric || chosen.load_only))
		sluice_usage_error("--root examines files only, and cannot check software");
	if (chosen.load_only && (chosen.mpi || chosen.json))
		sluice_usage_error("--load-only takes no other option than --libfabric");
	sluice_libfabric_choose(chosen.libfabric);
	if (chosen.load_only)
		return sluice_try_loading() ? 0 : 2;
	exam.root = chosen.root ?: "";
	if (!chosen.root)
		sluice_check_software(&exam, chosen.mpi, chosen.libfabric);
	sluice_check_processors(&exam);
	sluice_check_nics(&exam);
	sluice_check_kernel(&exam);
	if (!chosen.root)
		sluice_check_links(&exam);
	sluice_progress_end();
	if (chosen.json)
		write_json(&exam);
	else
		sluice_exam_print(&exam);
	verdict = sluice_exam_verdict(&exam);
	sluice_exam_free(&exam);
	return verdict == SLUICE_BROKEN ? 2 : verdict == SLUICE_SLOW;
}
