/* Reads the scalars of a JSON object that stands on one line, as text. */
#pragma once

#include "base/compiler.h"

#define SLUICE_FIELDS_LINE 16384
#define SLUICE_FIELDS_MAX 160

struct sluice_field {
	const char *key, *value;
	bool inner;
};

struct sluice_fields {
	struct sluice_field items[SLUICE_FIELDS_MAX];
	size_t count;

	/* The parser's own. */
	const char *at;
	char text[2 * SLUICE_FIELDS_LINE], *free_text;
};

/*
 * Keeps the scalars at the top, and those of the member named `inner`. `text` starts with its
 * brace, and is shorter than SLUICE_FIELDS_LINE. False if it is not one whole object.
 */
bool sluice_fields_parse(struct sluice_fields *line, const char *text, const char *inner);

/* Of a field at the top; "" or 0 if there is none. */
const char *sluice_fields_text(const struct sluice_fields *line, const char *key);
uint64_t sluice_fields_number(const struct sluice_fields *line, const char *key);
