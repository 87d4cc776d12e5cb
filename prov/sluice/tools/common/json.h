/*
 * Writes JSON. Start from { .out = FILE }. `key` is NULL inside an array and for the outermost
 * value, after which a newline follows. Any bytes are safe in a string, also inside an HTML page.
 */
#pragma once

#include <stdio.h>

#include "base/compiler.h"

struct sluice_json {
	FILE *out;
	bool one_line;
	bool follows_value;
	unsigned int depth; /* at most 64 */
	uint64_t arrays;    /* a bit for each open level; the innermost is lowest */
};

void sluice_json_object(struct sluice_json *json, const char *key);
void sluice_json_array(struct sluice_json *json, const char *key);
void sluice_json_end(struct sluice_json *json);

/* NULL, and a number that is not finite, become null. */
void sluice_json_string(struct sluice_json *json, const char *key, const char *value);
void sluice_json_int(struct sluice_json *json, const char *key, int64_t value);
void sluice_json_uint(struct sluice_json *json, const char *key, uint64_t value);
void sluice_json_double(struct sluice_json *json, const char *key, double value);
