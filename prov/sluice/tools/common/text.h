/* Strings for the command: making them, listing them, and printing them safely. */
#pragma once

#include <stdarg.h>
#include <stdio.h>

#include "common/memory.h"

/* The caller frees the result. */
char *sluice_format(const char *format, ...) __attribute__((format(printf, 1, 2), returns_nonnull));
char *sluice_vformat(const char *format, va_list args)
	__attribute__((format(printf, 1, 0), returns_nonnull));

/* The length of the valid UTF-8 character at `text`, or 0. */
size_t sluice_utf8_len(const char *text);

/* Prints text that came from outside: what could steer a terminal becomes '?'. */
void sluice_print_text(FILE *out, const char *text);

/* Prints one word for a POSIX shell. */
void sluice_print_quoted(FILE *out, const char *word);

/* A list of strings that it owns. `items` ends with NULL once anything is added. */
struct sluice_strings {
	char **items;
	size_t count;
};

void sluice_strings_add(struct sluice_strings *strings, const char *format, ...)
	__attribute__((format(printf, 2, 3)));
/* Adds each non-empty piece of `text`, which may be NULL. */
void sluice_strings_split(struct sluice_strings *strings, const char *text, const char *separators);
bool sluice_strings_has(const struct sluice_strings *strings, const char *text);
char *sluice_strings_join(const struct sluice_strings *strings, const char *separator);
void sluice_strings_free(struct sluice_strings *strings);

/* For a local variable that is released when it goes out of scope. */
#define SLUICE_AUTO_STRINGS __attribute__((cleanup(sluice_strings_free)))
