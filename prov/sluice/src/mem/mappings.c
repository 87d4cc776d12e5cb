/* Reads /proc/self/maps. */
#include "mem/mappings.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

int sluice_mappings_open(struct sluice_mappings *mappings)
{
	*mappings = (struct sluice_mappings){ .file = fopen("/proc/self/maps", "re") };
	return mappings->file ? 0 : -errno;
}

void sluice_mappings_close(struct sluice_mappings *mappings)
{
	(void)fclose(mappings->file);
	free(mappings->line);
}

/* A line is "START-END rw-p OFFSET DEVICE INODE NAME"; only anonymous memory has no inode. */
static bool parse(const char *line, struct sluice_span *mapping)
{
	static const char no_file[] = " 00:00 0";
	char *at;

	mapping->start = strtoul(line, &at, 16);
	if (*at != '-')
		return false;
	mapping->end = strtoul(at + 1, &at, 16);
	if (strncmp(at, " rw-p ", 6) != 0 && strncmp(at, " rwxp ", 6) != 0)
		return false;
	at = strchr(at + 6, ' ');
	return at && !strncmp(at, no_file, strlen(no_file));
}

bool sluice_mappings_next(struct sluice_mappings *mappings, struct sluice_span *mapping)
{
	while (getline(&mappings->line, &mappings->line_size, mappings->file) > 0) {
		if (parse(mappings->line, mapping))
			return true;
	}
	return false;
}

int sluice_mappings_around(struct sluice_span span, struct sluice_span *around)
{
	struct sluice_mappings mappings;
	struct sluice_span mapping;
	int err = sluice_mappings_open(&mappings);

	if (err)
		return err;
	*around = (struct sluice_span){ span.start, span.start };
	while (around->end < span.end && sluice_mappings_next(&mappings, &mapping) &&
	       mapping.start <= around->end) {
		if (mapping.end > around->end)
			*around = sluice_span_hull(*around, mapping);
	}
	sluice_mappings_close(&mappings);
	return around->end < span.end ? -ENOTSUP : 0;
}
