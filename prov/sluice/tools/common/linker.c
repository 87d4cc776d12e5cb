#include "common/linker.h"

#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/files.h"
#include "common/process.h"

/* Holds the user's LD_PRELOAD while the command starts again. */
#define SAVED_PRELOAD "SLUICE_SAVED_PRELOAD"

char *sluice_linker_find(const char *file, const char *const *prefixes, char **missing)
{
	SLUICE_AUTO_FREE char *real = sluice_path_real("%s", file);
	SLUICE_AUTO_FREE char *listing =
		sluice_process_output((const char *[]){ "ldd", real ?: file, NULL }, NULL);

	for (; *prefixes; prefixes++) {
		SLUICE_AUTO_FREE char *start = sluice_format("\t%s", *prefixes);
		char *line = strstr(listing, start), *arrow = line ? strchr(line, ' ') : NULL, *end;

		if (!arrow || strncmp(arrow, " => ", 4) != 0)
			continue;
		*strchrnul(arrow, '\n') = '\0';
		end = strstr(arrow, " (0x");
		if (!end && missing)
			*missing = sluice_format("%.*s", (int)(arrow - line - 1), line + 1);
		return end ? sluice_path_real("%.*s", (int)(end - arrow - 4), arrow + 4) : NULL;
	}
	return NULL;
}

static char *find_loaded(const char *name)
{
	void *handle = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
	struct link_map *map;

	if (!handle || dlinfo(handle, RTLD_DI_LINKMAP, &map))
		return NULL;
	return sluice_path_real("%s", map->l_name);
}

static void start_again(const char *library)
{
	SLUICE_AUTO_STRINGS struct sluice_strings words = { 0 };
	const char *inherited = getenv("LD_PRELOAD") ?: "";
	SLUICE_AUTO_FREE char *preload = sluice_format("%s:%s", inherited, library);
	SLUICE_AUTO_FREE char *word = NULL;
	FILE *line = fopen("/proc/self/cmdline", "re");
	size_t size = 0;

	if (!line)
		return;
	while (getdelim(&word, &size, '\0', line) > 0)
		sluice_strings_add(&words, "%s", word);
	fclose(line);
	setenv(SAVED_PRELOAD, inherited, 1);
	setenv("LD_PRELOAD", preload, 1);
	if (words.count)
		execv("/proc/self/exe", words.items);
}

void sluice_linker_adopt(const char *file, const char *name)
{
	SLUICE_AUTO_FREE char *loaded = find_loaded(name), *wanted = NULL;
	const char *saved;

	if (loaded && !getenv(SAVED_PRELOAD))
		wanted = sluice_linker_find(file, (const char *[]){ name, NULL }, NULL);
	if (wanted && strcmp(wanted, loaded) != 0)
		start_again(wanted);
	/* Other programs, such as a launcher, must not inherit the library. */
	saved = getenv(SAVED_PRELOAD);
	if (saved && *saved)
		setenv("LD_PRELOAD", saved, 1);
	else if (saved)
		unsetenv("LD_PRELOAD");
	unsetenv(SAVED_PRELOAD);
}
