#include "common/files.h"

#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define TEXT_MAX (64 * SLUICE_KIB)

/* Declares `path` from the arguments that follow `format`. */
#define FORMAT_PATH(path, format)                                   \
	va_list args;                                               \
	va_start(args, format);                                     \
	SLUICE_AUTO_FREE char *path = sluice_vformat(format, args); \
	va_end(args)

bool sluice_file_exists(const char *format, ...)
{
	FORMAT_PATH(path, format);

	return !access(path, F_OK);
}

char *sluice_file_text(const char *format, ...)
{
	FORMAT_PATH(path, format);
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	size_t len = 0;
	ssize_t got;
	char *text;

	if (fd < 0)
		return NULL;
	text = sluice_allocate(TEXT_MAX + 1, 1);
	while ((got = read(fd, text + len, TEXT_MAX - len)) > 0)
		len += got;
	close(fd);
	if (got < 0) {
		free(text);
		return NULL;
	}
	while (len && isspace((unsigned char)text[len - 1]))
		text[--len] = '\0';
	return text;
}

long sluice_file_number(long fallback, const char *format, ...)
{
	FORMAT_PATH(path, format);
	SLUICE_AUTO_FREE char *text = sluice_file_text("%s", path);
	long number;
	char *end;

	if (!text)
		return fallback;
	number = strtol(text, &end, strncmp(text, "0x", 2) ? 10 : 16);
	return end == text ? fallback : number;
}

static bool contains_bytes(const char *path, const char *text, size_t len)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	void *bytes = MAP_FAILED;
	struct stat status;
	bool found;

	if (fd < 0)
		return false;
	if (!fstat(fd, &status))
		bytes = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
	close(fd);
	if (bytes == MAP_FAILED)
		return false;
	found = memmem(bytes, status.st_size, text, len);
	munmap(bytes, status.st_size);
	return found;
}

bool sluice_file_contains(const char *path, const char *text)
{
	return contains_bytes(path, text, strlen(text));
}

bool sluice_file_has_symbol(const char *path, const char *name)
{
	return contains_bytes(path, name, strlen(name) + 1);
}

void sluice_folder_list(struct sluice_strings *names, const char *pattern, const char *format, ...)
{
	FORMAT_PATH(path, format);
	struct dirent **entries = NULL;
	int count = scandir(path, &entries, NULL, versionsort);

	for (int i = 0; i < count; i++) {
		if (!fnmatch(pattern, entries[i]->d_name, FNM_PERIOD))
			sluice_strings_add(names, "%s", entries[i]->d_name);
		free(entries[i]);
	}
	free(entries);
}

char *sluice_path_real(const char *format, ...)
{
	FORMAT_PATH(path, format);

	return realpath(path, NULL);
}

char *sluice_path_folder(const char *path)
{
	const char *slash = strrchr(path, '/');

	return slash ? sluice_format("%.*s", (int)(slash - path) ?: 1, path) : sluice_format(".");
}

static bool is_program(const char *path)
{
	struct stat status;

	return !stat(path, &status) && S_ISREG(status.st_mode) && !access(path, X_OK);
}

char *sluice_path_search(const char *name)
{
	SLUICE_AUTO_STRINGS struct sluice_strings folders = { 0 };

	if (strchr(name, '/'))
		return is_program(name) ? sluice_format("%s", name) : NULL;
	sluice_strings_split(&folders, getenv("PATH") ?: "/bin:/usr/bin", ":");
	for (size_t i = 0; i < folders.count; i++) {
		char *path = sluice_format("%s/%s", folders.items[i], name);

		if (is_program(path))
			return path;
		free(path);
	}
	return NULL;
}
