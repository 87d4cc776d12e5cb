#include "common/term.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "common/text.h"

static char command[32] = "sluice";
static uint64_t progress_due_ns;
static bool progress_on_screen;

void sluice_term_name(const char *subcommand)
{
	snprintf(command, sizeof(command), "sluice %s", subcommand);
}

const char *sluice_term_command(void)
{
	return command;
}

static bool takes_escapes(FILE *out)
{
	const char *term = getenv("TERM");

	return isatty(fileno(out)) && term && strcmp(term, "dumb") != 0;
}

static void erase_progress(void)
{
	if (progress_on_screen)
		fputs("\r\033[K", stderr);
	progress_on_screen = false;
}

void sluice_complain(const char *format, ...)
{
	va_list args;
	char *message;

	va_start(args, format);
	message = sluice_vformat(format, args);
	va_end(args);
	erase_progress();
	fprintf(stderr, "%s: ", command);
	sluice_print_text(stderr, message);
	fputc('\n', stderr);
	free(message);
}

void sluice_exit(int status)
{
	erase_progress();
	if (fflush(stdout) || ferror(stdout)) {
		sluice_complain("cannot write the output: %s", strerror(errno));
		status = SLUICE_EXIT_OUTPUT;
	}
	exit(status);
}

const char *sluice_style(FILE *out, enum sluice_style style)
{
	static const char *const escapes[] = {
		[SLUICE_PLAIN] = "\033[0m",  [SLUICE_BOLD] = "\033[1m",
		[SLUICE_DIM] = "\033[2m",    [SLUICE_RED] = "\033[31m",
		[SLUICE_GREEN] = "\033[32m", [SLUICE_YELLOW] = "\033[33m",
	};
	const char *refusal = getenv("NO_COLOR");

	return takes_escapes(out) && !(refusal && *refusal) ? escapes[style] : "";
}

void sluice_progress(const char *what, uint64_t done, uint64_t total)
{
	uint64_t now_ns = sluice_monotonic_ns();

	if (!progress_due_ns)
		progress_due_ns = now_ns + SLUICE_SECOND;
	if (now_ns < progress_due_ns)
		return;
	erase_progress();
	fprintf(stderr, "%s: ", command);
	sluice_print_text(stderr, what);
	if (total)
		fprintf(stderr, " (%.0f%%)", 100.0 * (double)done / (double)total);
	progress_on_screen = takes_escapes(stderr);
	if (!progress_on_screen)
		fputc('\n', stderr);
	fflush(stderr);
	progress_due_ns = now_ns + (progress_on_screen ? 100 * SLUICE_MS : 10 * SLUICE_SECOND);
}

void sluice_progress_end(void)
{
	erase_progress();
	fflush(stderr);
	progress_due_ns = 0;
}
