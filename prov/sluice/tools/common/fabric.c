#include "common/fabric.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "common/files.h"
#include "common/linker.h"

#define SONAME "libfabric.so.1"

static char *holds_provider(char *folder)
{
	if (folder && sluice_file_exists("%s/" SLUICE_PROVIDER_FILE, folder))
		return folder;
	free(folder);
	return NULL;
}

/* Where the provider's folder is if the whole installation was moved so that bindir is `bin`. */
static char *relocate(const char *bin)
{
	const char *from = SLUICE_BINDIR "/", *to = SLUICE_PROVIDERDIR;
	SLUICE_AUTO_STRINGS struct sluice_strings steps = { 0 };
	SLUICE_AUTO_FREE char *up = NULL;
	size_t shared = 0;

	for (size_t i = 0; from[i] && from[i] == to[i]; i++) {
		if (from[i] == '/')
			shared = i + 1;
	}
	for (const char *c = from + shared; *c; c++) {
		if (*c == '/')
			sluice_strings_add(&steps, "../");
	}
	up = sluice_strings_join(&steps, "");
	return sluice_path_real("%s/%s%s", bin, up, to + shared);
}

char *sluice_provider_folder(void)
{
	SLUICE_AUTO_STRINGS struct sluice_strings inherited = { 0 };
	SLUICE_AUTO_FREE char *self = sluice_path_real("/proc/self/exe");
	SLUICE_AUTO_FREE char *bin = sluice_path_folder(self ?: SLUICE_BINDIR "/sluice");
	char *folder = holds_provider(sluice_path_real("%s/" LT_OBJDIR, bin)); /* a build tree */

	folder = folder ?: holds_provider(relocate(bin));
	folder = folder ?: holds_provider(sluice_path_real(SLUICE_PROVIDERDIR));
	sluice_strings_split(&inherited, getenv("FI_PROVIDER_PATH"), ":@");
	for (size_t i = 0; !folder && i < inherited.count; i++)
		folder = holds_provider(sluice_path_real("%s", inherited.items[i]));
	return folder;
}

char *sluice_provider_path(const char *folder, const char *libfabric)
{
	SLUICE_AUTO_STRINGS struct sluice_strings others = { 0 }, folders = { 0 };
	const char *inherited = getenv("FI_PROVIDER_PATH") ?: "";
	bool ordered = *inherited == '@'; /* libfabric then prefers providers in the order found */
	SLUICE_AUTO_FREE char *joined = NULL;

	sluice_strings_split(&others, inherited + ordered, ":");
	if (!others.count && libfabric) {
		SLUICE_AUTO_FREE char *lib = sluice_path_folder(libfabric);
		SLUICE_AUTO_FREE char *standard = sluice_path_real("%s/libfabric/", lib);

		sluice_strings_split(&others, standard, "");
	}
	sluice_strings_add(&folders, "%s", folder);
	for (size_t i = 0; i < others.count; i++) {
		if (!sluice_strings_has(&folders, others.items[i]))
			sluice_strings_add(&folders, "%s", others.items[i]);
	}
	joined = sluice_strings_join(&folders, ":");
	return sluice_format("%s%s", ordered ? "@" : "", joined);
}

static char *chosen_path;

void sluice_libfabric_choose(const char *path)
{
	if (path)
		chosen_path = sluice_format("%s", path);
	else if (*SLUICE_LIBFABRIC_PREFIX)
		chosen_path = sluice_path_real(SLUICE_LIBFABRIC_PREFIX "/lib/" SONAME) ?:
				      sluice_path_real(SLUICE_LIBFABRIC_PREFIX "/lib64/" SONAME);
	/* It may bring its own libibverbs, as conda's does, and not load beside the system's. */
	if (chosen_path)
		sluice_linker_adopt(chosen_path, "libibverbs.so.1");
}

const char *sluice_libfabric_load(struct sluice_libfabric *libfabric)
{
	__typeof__(fi_version) *version;
	Dl_info origin;
	void *handle;

	/* Built-in providers would otherwise catch signals, and leave backtrace files behind. */
	setenv("IPATH_NO_BACKTRACE", "1", 0);
	setenv("HFI_NO_BACKTRACE", "1", 0);
	handle = dlopen(chosen_path ?: SONAME, RTLD_NOW | RTLD_GLOBAL);
	if (!handle)
		return dlerror();
	version = dlsym(handle, "fi_version");
	libfabric->getinfo = dlsym(handle, "fi_getinfo");
	libfabric->dupinfo = dlsym(handle, "fi_dupinfo");
	libfabric->freeinfo = dlsym(handle, "fi_freeinfo");
	libfabric->fabric = dlsym(handle, "fi_fabric");
	libfabric->strerror = dlsym(handle, "fi_strerror");
	if (!version || !libfabric->getinfo || !libfabric->dupinfo || !libfabric->freeinfo ||
	    !libfabric->fabric || !libfabric->strerror || !dladdr(version, &origin))
		return "the file is not libfabric";
	libfabric->version = version();
	libfabric->path = origin.dli_fname;
	return NULL;
}

void sluice_provider_expose(const struct sluice_libfabric *libfabric)
{
	SLUICE_AUTO_FREE char *folder = sluice_provider_folder();
	SLUICE_AUTO_FREE char *path = folder ? sluice_provider_path(folder, libfabric->path) : NULL;

	if (path)
		setenv("FI_PROVIDER_PATH", path, 1);
}
