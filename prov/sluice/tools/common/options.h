/* A subcommand's options and its --help, from one table. */
#pragma once

#include "base/compiler.h"

/* Exactly one of flag, text and number says where the value goes. */
struct sluice_option {
	const char *name;     /* without the dashes */
	const char *argument; /* what --help calls the value; NULL for a flag */
	const char *help;
	bool *flag;
	const char **text;
	long *number;
	long low, high;
};

struct sluice_usage {
	const char *synopsis;		    /* what follows "sluice NAME" */
	const char *description, *examples; /* whole lines */
	bool wraps_command;		    /* options end at the first operand */
	/* Ends with one that has no name. It comes last, or gcc 8 warns of the fields after it. */
	const struct sluice_option *options;
};

/*
 * Stores the options, moves the operands to argv[0...], ends them with NULL and returns how many.
 * Exits after --help, and after a mistake.
 */
int sluice_options_parse(const struct sluice_usage *usage, int argc, char **argv);

/* Names a mistake on the command line, points to --help, and exits with SLUICE_EXIT_USAGE. */
void sluice_usage_error(const char *format, ...) __attribute__((format(printf, 1, 2), noreturn));
