/* The sluice command: finds the subcommand and runs it. */
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "commands.h"
#include "common/options.h"
#include "common/term.h"

static const struct command {
	const char *name, *summary;
	int (*main)(int argc, char **argv);
} commands[] = {
#define X(name, summary) { #name, summary, sluice_##name##_main },
	SLUICE_COMMANDS(X)
#undef X
		{ 0 },
};

static void print_overview(FILE *out)
{
	fputs("Usage: sluice COMMAND [OPTION...]\n\n"
	      "Runs MPI jobs on the sluice libfabric provider, and checks hosts and fabric.\n\n"
	      "Commands:\n",
	      out);
	for (const struct command *command = commands; command->name; command++)
		fprintf(out, "  %-9s %s\n", command->name, command->summary);
	fputs("\nExample:\n  sluice run -- mpirun -n 2 ./app\n\n"
	      "'sluice COMMAND --help' describes a command; 'sluice --version' names this "
	      "release.\n",
	      out);
}

static void relay_library_message(const char *message)
{
	sluice_complain("%s", message);
}

static int dispatch(int argc, char **argv)
{
	char *help[] = { argv[1], "--help", NULL };

	if (!strcmp(argv[0], "--version")) {
		puts(PACKAGE_STRING);
		return 0;
	}
	if (!strcmp(argv[0], "--help") || !strcmp(argv[0], "-h") || !strcmp(argv[0], "help")) {
		if (argc == 1) {
			print_overview(stdout);
			return 0;
		}
		argc = 2;
		argv = help;
	}
	for (const struct command *command = commands; command->name; command++) {
		if (!strcmp(argv[0], command->name)) {
			sluice_term_name(command->name);
			return command->main(argc, argv);
		}
	}
	sluice_complain("there is no command '%s'; 'sluice --help' lists them", argv[0]);
	return SLUICE_EXIT_USAGE;
}

int main(int argc, char **argv)
{
	if (argc < 2) {
		print_overview(stderr);
		return SLUICE_EXIT_USAGE;
	}
	/* Whole lines, so that those of many ranks do not interleave. */
	setvbuf(stderr, NULL, _IOLBF, 0);
	sluice_log_redirect(relay_library_message);
	sluice_exit(dispatch(argc - 1, argv + 1));
}
