#include "common/mpi.h"

#include <elf.h>
#include <stdlib.h>
#include <string.h>

#include "common/files.h"
#include "common/linker.h"
#include "common/process.h"

/* Intel MPI comes first, since it derives from MPICH and has that name in it too. */
static const struct {
	enum sluice_mpi_kind kind;
	const char *in_library, *in_version;
} marks[] = {
	{ SLUICE_INTEL_MPI, "Intel(R) MPI Library", "Intel(R) MPI Library" },
	{ SLUICE_OPEN_MPI, "Open MPI v", "(Open MPI)" },
	{ SLUICE_OPEN_MPI, "Open MPI v", "(OpenRTE)" },
	{ SLUICE_MPICH, "MPICH Version", "HYDRA build details" },
};

const char *sluice_mpi_name(enum sluice_mpi_kind kind)
{
	static const char *const names[] = { "an unknown MPI", "Open MPI", "MPICH", "Intel MPI" };

	return names[kind];
}

void sluice_mpi_free(struct sluice_mpi *mpi)
{
	free(mpi->library);
	free(mpi->libfabric);
	free(mpi->missing);
	*mpi = (struct sluice_mpi){ 0 };
}

static char *find_beside(const char *file, const char *const *relatives)
{
	SLUICE_AUTO_FREE char *folder = sluice_path_folder(file);
	char *found = NULL;

	for (; !found && *relatives; relatives++)
		found = sluice_path_real("%s/%s", folder, *relatives);
	return found;
}

static char *find_intel_libfabric(const char *library)
{
	static const char *const bundled[] = { "libfabric.so.1", "libfabric/libfabric.so.1",
					       "../opt/mpi/libfabric/lib/libfabric.so.1",
					       "../../libfabric/lib/libfabric.so.1", NULL };
	const char *chosen = getenv("I_MPI_OFI_LIBRARY");

	return chosen && *chosen ? sluice_format("%s", chosen) : find_beside(library, bundled);
}

static void find_libfabric(struct sluice_mpi *mpi)
{
	static const char *const libfabric[] = { "libfabric.so", NULL };
	static const char *const components[] = { "openmpi/mca_mtl_ofi.so",
						  "openmpi3/mca_mtl_ofi.so",
						  "openmpi/lib/openmpi3/mca_mtl_ofi.so", NULL };
	SLUICE_AUTO_FREE char *component = NULL;

	if (mpi->kind == SLUICE_INTEL_MPI) {
		mpi->libfabric = find_intel_libfabric(mpi->library);
		return;
	}
	if (mpi->kind == SLUICE_OPEN_MPI)
		component = find_beside(mpi->library, components);
	mpi->libfabric = sluice_linker_find(component ?: mpi->library, libfabric, NULL);
	/* Open MPI's components may be anywhere; only MPICH's silence is proof. */
	mpi->lacks_ofi =
		mpi->kind == SLUICE_MPICH && !sluice_file_contains(mpi->library, "fi_getinfo");
}

static enum sluice_mpi_kind library_kind(const char *library)
{
	for (size_t i = 0; i < ARRAY_SIZE(marks); i++) {
		if (sluice_file_contains(library, marks[i].in_library))
			return marks[i].kind;
	}
	return SLUICE_MPI_UNKNOWN;
}

/* The library is libmpi.so.40.20.* in Open MPI 4.0, .40.30.* in 4.1 and .40.40.* in 5.0. */
static int open_mpi_major(const char *library)
{
	static const char stem[] = "libmpi.so.40.";
	const char *name = basename(library);
	long age = strncmp(name, stem, strlen(stem)) ? 0 : strtol(name + strlen(stem), NULL, 10);

	if (age < 20)
		return 0;
	return age < 40 ? 4 : 5;
}

bool sluice_mpi_from_library(struct sluice_mpi *mpi, const char *library)
{
	*mpi = (struct sluice_mpi){ .kind = library_kind(library) };
	if (!mpi->kind)
		return false;
	mpi->library = sluice_format("%s", library);
	if (mpi->kind == SLUICE_OPEN_MPI)
		mpi->major = open_mpi_major(library);
	find_libfabric(mpi);
	return true;
}

bool sluice_mpi_from_program(struct sluice_mpi *mpi, const char *program)
{
	static const char *const libraries[] = { "libmpi.so", "libmpich.so", "libmpi_abi.so",
						 NULL };
	SLUICE_AUTO_FREE char *start = sluice_file_text("%s", program), *library = NULL;

	*mpi = (struct sluice_mpi){ 0 };
	if (!start || strncmp(start, ELFMAG, SELFMAG) != 0)
		return false;
	library = sluice_linker_find(program, libraries, &mpi->missing);
	if (!library)
		return mpi->missing;
	return sluice_mpi_from_library(mpi, library);
}

/* A distribution's MPIs share a prefix, so the library beside a launcher may be another's. */
static void find_library(struct sluice_mpi *mpi, const char *launcher)
{
	static const char *const names[] = { "libmpi.so.40", "libmpich.so.12", "libmpi.so.12" };
	static const char *const folders[] = { "lib", "lib64", "lib/release",
					       "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu" };
	SLUICE_AUTO_FREE char *bin = sluice_path_folder(launcher);

	for (size_t i = 0; i < ARRAY_SIZE(folders) * ARRAY_SIZE(names); i++) {
		char *library = sluice_path_real("%s/../%s/%s", bin, folders[i / ARRAY_SIZE(names)],
						 names[i % ARRAY_SIZE(names)]);

		if (library && library_kind(library) == mpi->kind) {
			mpi->library = library;
			find_libfabric(mpi);
			return;
		}
		free(library);
	}
}

static void read_version(struct sluice_mpi *mpi, const char *text)
{
	text += strcspn(text, "0123456789");
	snprintf(mpi->version, sizeof(mpi->version), "%.*s", (int)strspn(text, "0123456789."),
		 text);
	if (mpi->kind == SLUICE_OPEN_MPI)
		mpi->major = (int)strtol(text, NULL, 10);
}

/* Intel's mpirun is a script, which would run whichever mpiexec.hydra is first on PATH. */
static char *find_own_hydra(const char *launcher)
{
	SLUICE_AUTO_FREE char *real = sluice_path_real("%s", launcher);

	if (!real || strcmp(basename(real), "mpirun") != 0 ||
	    !sluice_file_contains(real, "I_MPI_MPIRUN"))
		return NULL;
	return find_beside(real, (const char *[]){ "mpiexec.hydra", NULL });
}

char *sluice_mpi_search_path(const char *word)
{
	SLUICE_AUTO_FREE char *launcher = sluice_path_search(word);
	SLUICE_AUTO_FREE char *own = launcher ? find_own_hydra(launcher) : NULL;
	SLUICE_AUTO_FREE char *first = own ? sluice_path_search("mpiexec.hydra") : NULL;
	SLUICE_AUTO_FREE char *first_real = first ? sluice_path_real("%s", first) : NULL;
	SLUICE_AUTO_FREE char *bin = NULL;

	if (!own || (first_real && !strcmp(own, first_real)))
		return NULL;
	bin = sluice_path_folder(own);
	return sluice_format("%s:%s", bin, getenv("PATH") ?: "/bin:/usr/bin");
}

bool sluice_mpi_from_launcher(struct sluice_mpi *mpi, const char *launcher)
{
	SLUICE_AUTO_FREE char *real = sluice_path_real("%s", launcher);
	SLUICE_AUTO_FREE char *answer = NULL, *hydra = find_own_hydra(launcher);

	*mpi = (struct sluice_mpi){ 0 };
	if (!real)
		return false;
	answer = sluice_process_output((const char *[]){ hydra ?: launcher, "--version", NULL },
				       NULL);
	for (size_t i = 0; i < ARRAY_SIZE(marks) && !mpi->kind; i++) {
		const char *mark = strstr(answer, marks[i].in_version);

		if (mark) {
			mpi->kind = marks[i].kind;
			read_version(mpi, mark);
			find_library(mpi, real);
		}
	}
	return mpi->kind;
}
