/* This process's private anonymous memory, as /proc/self/maps lists it. */
#pragma once

#include <stdio.h>

#include "mem/span.h"

struct sluice_mappings {
	FILE *file;
	char *line;
	size_t line_size;
};

/* Returns 0 or a negative errno. */
int sluice_mappings_open(struct sluice_mappings *mappings);
/* Gives the next mapping that is private, anonymous and writable, going up. False at the end. */
bool sluice_mappings_next(struct sluice_mappings *mappings, struct sluice_span *mapping);
void sluice_mappings_close(struct sluice_mappings *mappings);

/* Finds the whole mappings that hold `span`. -ENOTSUP if any of it is memory of another kind. */
int sluice_mappings_around(struct sluice_span span, struct sluice_span *around);
