/* Checks that the provider is installed, and that libfabric and each MPI can load it. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "common/fabric.h"
#include "common/files.h"
#include "common/mpi.h"
#include "common/process.h"
#include "common/term.h"
#include "doctor/exam.h"

#define OLDEST_LIBFABRIC FI_VERSION(1, 17)

bool sluice_try_loading(void)
{
	SLUICE_AUTO_FREE char *folder = sluice_provider_folder();
	SLUICE_AUTO_FREE char *provider =
		sluice_format("%s/" SLUICE_PROVIDER_FILE, folder ?: SLUICE_PROVIDERDIR);
	struct sluice_libfabric libfabric;
	const char *error = sluice_libfabric_load(&libfabric);
	struct fi_info *info = NULL;

	if (error) {
		printf("libfabric does not load: %s\n", error);
		return false;
	}
	/* Faults of settings and devices have checks of their own. */
	clearenv();
	setenv("FI_PROVIDER", "sluice", 1);
	setenv("FI_SLUICE_LINKS", "shm", 1);
	sluice_provider_expose(&libfabric);
	/* libfabric would hide the reason. */
	if (!dlopen(provider, RTLD_NOW))
		error = dlerror();
	else if (libfabric.getinfo(libfabric.version, NULL, NULL, 0, NULL, &info))
		error = libfabric.version < OLDEST_LIBFABRIC ? "it is older than 1.17" :
							       "it lists no such provider";
	printf("libfabric %u.%u (%s) %s%s\n", FI_MAJOR(libfabric.version),
	       FI_MINOR(libfabric.version), libfabric.path,
	       error ? "cannot load sluice: " : "loads sluice", error ?: "");
	return !error;
}

/* In another process, since one can hold only one libfabric. */
static void check_loading(struct sluice_exam *exam, const char *check, const char *user,
			  const char *libfabric)
{
	SLUICE_AUTO_STRINGS struct sluice_strings lines = { 0 };
	bool loads;
	SLUICE_AUTO_FREE char *output = sluice_process_output(
		(const char *[]){ "/proc/self/exe", "doctor", "--load-only",
				  libfabric ? "--libfabric" : NULL, libfabric, NULL },
		&loads);
	const char *answer = "loading sluice crashed or hung";

	sluice_strings_split(&lines, output, "\n");
	for (size_t i = 0; i < lines.count; i++) {
		if (!strncmp(lines.items[i], "libfabric ", strlen("libfabric ")))
			answer = lines.items[i];
	}
	sluice_exam_find(exam, loads ? SLUICE_FINE : SLUICE_BROKEN, check, "%s%s", user, answer);
	if (!loads)
		sluice_exam_advise(exam, "programs that use this libfabric cannot use sluice",
				   "install libfabric 1.17 or later, and build sluice with "
				   "--with-libfabric=ITS_PREFIX");
}

static bool check_mpi(struct sluice_exam *exam, const char *launcher, struct sluice_strings *seen)
{
	SLUICE_AUTO_FREE char *user = NULL;
	struct sluice_mpi mpi;

	if (!sluice_mpi_from_launcher(&mpi, launcher))
		return false;
	user = sluice_format("%s %s (%s): ", sluice_mpi_name(mpi.kind), mpi.version, launcher);
	if (sluice_strings_has(seen, mpi.library ?: user)) {
		sluice_mpi_free(&mpi);
		return true;
	}
	sluice_strings_add(seen, "%s", mpi.library ?: user);
	if (!mpi.library) {
		sluice_exam_find(exam, SLUICE_NOTE, "mpi",
				 "%sits library is not beside it, and was not checked", user);
	} else if (!mpi.libfabric && mpi.kind != SLUICE_INTEL_MPI) {
		sluice_exam_find(exam, SLUICE_BROKEN, "mpi",
				 "%sit was built without libfabric, or cannot find it", user);
		sluice_exam_advise(exam, "it cannot use sluice", "use a build configured with %s",
				   mpi.kind == SLUICE_OPEN_MPI ? "--with-ofi" :
								 "--with-device=ch4:ofi");
	} else {
		check_loading(exam, "mpi", user, mpi.libfabric);
	}
	sluice_check_mpi_issues(exam, &mpi);
	sluice_mpi_free(&mpi);
	return true;
}

static void check_mpis_on_path(struct sluice_exam *exam)
{
	static const char *const names[] = { "mpiexec", "mpirun", "mpiexec.openmpi",
					     "mpiexec.mpich" };
	SLUICE_AUTO_STRINGS struct sluice_strings folders = { 0 }, tried = { 0 }, seen = { 0 };

	sluice_strings_split(&folders, getenv("PATH"), ":");
	for (size_t i = 0; i < folders.count * ARRAY_SIZE(names); i++) {
		SLUICE_AUTO_FREE char *launcher =
			sluice_format("%s/%s", folders.items[i / ARRAY_SIZE(names)],
				      names[i % ARRAY_SIZE(names)]);
		SLUICE_AUTO_FREE char *real = sluice_path_real("%s", launcher);

		if (!real || sluice_strings_has(&tried, real))
			continue;
		sluice_strings_add(&tried, "%s", real);
		sluice_progress(launcher, 0, 0);
		check_mpi(exam, launcher, &seen);
	}
	if (!seen.count)
		sluice_exam_find(
			exam, SLUICE_NOTE, "mpi",
			"no mpiexec or mpirun is on PATH; load an MPI's module to have it checked");
}

void sluice_check_software(struct sluice_exam *exam, const char *launcher, const char *libfabric)
{
	SLUICE_AUTO_STRINGS struct sluice_strings seen = { 0 };
	SLUICE_AUTO_FREE char *folder = sluice_provider_folder();
	SLUICE_AUTO_FREE char *path = launcher ? sluice_path_search(launcher) : NULL;

	if (!folder) {
		sluice_exam_find(exam, SLUICE_BROKEN, "provider",
				 SLUICE_PROVIDER_FILE " is not in " SLUICE_PROVIDERDIR);
		sluice_exam_advise(exam, "nothing can use sluice",
				   "make install, or add its folder to FI_PROVIDER_PATH");
		return;
	}
	sluice_exam_find(exam, SLUICE_FINE, "provider", "%s/" SLUICE_PROVIDER_FILE, folder);
	check_loading(exam, "libfabric", "", libfabric);
	if (!launcher) {
		check_mpis_on_path(exam);
	} else if (!path || !check_mpi(exam, path, &seen)) {
		sluice_exam_find(exam, SLUICE_BROKEN, "mpi",
				 "%s is no launcher of Open MPI, MPICH or Intel MPI", launcher);
		sluice_exam_advise(exam, "it could not be checked",
				   "give --mpi the path of a working mpiexec");
	}
}
