/* Reads lines of ASCII from text as any editor may have saved it. */
#pragma once

#include "base/compiler.h"

#define SLUICE_LINE_SIZE 256
/* The one control character that a line can hold. It starts a terminal's colour codes. */
#define SLUICE_ESCAPE '\033'

struct sluice_plaintext {
	const uint8_t *at, *end;
	enum {
		SLUICE_UTF8,
		SLUICE_UTF16_LITTLE,
		SLUICE_UTF16_BIG
	} encoding;
	unsigned int line; /* the number of the last one read */
};

/* Borrows the bytes. Lines remain while `at` is before `end`. */
void sluice_plaintext_open(struct sluice_plaintext *text, const void *bytes, size_t len);

/* Reads a line without its # comment, or spaces around a dash. False if it had to be cut. */
bool sluice_plaintext_line(struct sluice_plaintext *text, char line[SLUICE_LINE_SIZE]);
