/* Reads the kernel's one-line files. */
#pragma once

#include "base/compiler.h"

/* Reads the first line of the file that `format` names. Leaves "" and gives false if it cannot. */
bool sluice_sysfs_read(char *line, size_t size, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
