/* Paths and small files. The caller frees every string; NULL means that there is none. */
#pragma once

#include "common/text.h"

#define SLUICE_PATH_FORMAT(index) __attribute__((format(printf, index, (index) + 1)))

bool sluice_file_exists(const char *format, ...) SLUICE_PATH_FORMAT(1);

/* Up to 64 KiB of the file, without trailing white space. */
char *sluice_file_text(const char *format, ...) SLUICE_PATH_FORMAT(1);

/* The decimal or 0x number that the file starts with, or `fallback`. */
long sluice_file_number(long fallback, const char *format, ...) SLUICE_PATH_FORMAT(2);

bool sluice_file_contains(const char *path, const char *text);
/* Looks for the name with its terminator, so that MPI_Init does not match MPI_Initialized. */
bool sluice_file_has_symbol(const char *path, const char *name);

/* Adds the names in a folder that match a shell pattern, in natural order. */
void sluice_folder_list(struct sluice_strings *names, const char *pattern, const char *format, ...)
	SLUICE_PATH_FORMAT(3);

/* The absolute path, with no link in it. */
char *sluice_path_real(const char *format, ...) SLUICE_PATH_FORMAT(1);
char *sluice_path_folder(const char *path);

/* The executable file that a shell would run for `name`. */
char *sluice_path_search(const char *name);
