/* Runs a subcommand in this process, and checks what holds for anything that it prints. */
#pragma once

#include "commands.h"
#include "fuzz.h"

struct printed {
	char *text;
	size_t len;
};

static inline size_t printed_count(struct printed printed, const char *part)
{
	size_t count = 0;

	for (const char *at = printed.text; (at = strstr(at, part)); at++)
		count++;
	return count;
}

/* No name in the input may steer the terminal. */
static inline void printed_check(struct printed printed)
{
	fuzz_check(!memchr(printed.text, '\033', printed.len) &&
		   !memchr(printed.text, '\r', printed.len) && strlen(printed.text) == printed.len);
}

/* Returns its output, for the caller to free. It is empty if the input was refused. */
static inline struct printed command_run(int (*command)(int argc, char **argv), char *first,
					 char *second)
{
	char *argv[] = { "sluice", first, second, NULL };
	FILE *real_out = stdout, *real_err = stderr;
	struct printed out, err;
	int status;

	stdout = open_memstream(&out.text, &out.len);
	stderr = open_memstream(&err.text, &err.len);
	status = command(second ? 3 : 2, argv);
	fclose(stdout);
	fclose(stderr);
	stdout = real_out;
	stderr = real_err;
	printed_check(out);
	printed_check(err);
	fuzz_check(status ? !out.len && err.len : out.len);
	free(err.text);
	return out;
}

/* The report as text or as a page, to which no name in the input may add a script. */
static inline bool command_report(char *source, bool html)
{
	struct printed out = command_run(sluice_report_main, source, html ? "--html" : NULL);

	if (html) {
		size_t scripts = 2 * printed_count(out, "<canvas id=\"time\"");

		fuzz_check(printed_count(out, "<canvas") <= scripts);
		fuzz_check(scripts <= 2 && printed_count(out, "<script") == scripts &&
			   printed_count(out, "</script") == scripts);
	}
	free(out.text);
	return out.len;
}
