/* What the command says to the person at the terminal: complaints, colour and progress. */
#pragma once

#include <stdio.h>

#include "base/compiler.h"

/* As in sysexits.h, and so apart from the small numbers that report a finding. */
#define SLUICE_EXIT_USAGE 64
#define SLUICE_EXIT_OUTPUT 74

enum sluice_style {
	SLUICE_PLAIN,
	SLUICE_BOLD,
	SLUICE_DIM,
	SLUICE_RED,
	SLUICE_GREEN,
	SLUICE_YELLOW,
};

/* Names the subcommand; sluice_term_command() is then "sluice NAME". */
void sluice_term_name(const char *subcommand);
const char *sluice_term_command(void);

/* Writes "sluice NAME: MESSAGE" as one line on stderr. */
void sluice_complain(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Exits with `status`, unless stdout could not be written. */
void sluice_exit(int status) __attribute__((noreturn));

/* The escape sequence, or "" unless `out` is a terminal and NO_COLOR is unset. */
const char *sluice_style(FILE *out, enum sluice_style style);

/*
 * Shows on stderr how far long work has come; a total of 0 is unknown. Cheap to call often, and
 * silent for the first second. A terminal gets one changing line, a log a line every ten seconds.
 */
void sluice_progress(const char *what, uint64_t done, uint64_t total);
void sluice_progress_end(void);
