#include "common/options.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "common/term.h"
#include "common/text.h"

void sluice_usage_error(const char *format, ...)
{
	va_list args;
	char *message;

	va_start(args, format);
	message = sluice_vformat(format, args);
	va_end(args);
	sluice_complain("%s; see '%s --help'", message, sluice_term_command());
	free(message);
	sluice_exit(SLUICE_EXIT_USAGE);
}

static void print_help(const struct sluice_usage *usage)
{
	printf("Usage: %s %s\n\n%s\nOptions:\n", sluice_term_command(), usage->synopsis,
	       usage->description);
	for (const struct sluice_option *option = usage->options; option->name; option++) {
		int len = printf("  --%s %s", option->name, option->argument ?: "");

		printf("%*s%s\n", len < 22 ? 22 - len : 1, "", option->help);
	}
	printf("  %-20s%s\n\nExamples:\n%s", "--help", "print this text", usage->examples);
}

static void store_value(const struct sluice_option *option, const char *value)
{
	char *end;

	if (!value || !*value)
		sluice_usage_error("--%s needs a value (%s)", option->name, option->argument);
	if (option->text) {
		*option->text = value;
		return;
	}
	errno = 0;
	*option->number = strtol(value, &end, 10);
	if (errno || *end || *option->number < option->low || *option->number > option->high)
		sluice_usage_error("--%s takes a whole number from %ld to %ld, not '%s'",
				   option->name, option->low, option->high, value);
}

/* Returns how many of the words it used. */
static int parse_option(const struct sluice_usage *usage, char **words)
{
	const char *name = words[0] + 2, *equals = strchrnul(words[0], '=');

	if (!strcmp(words[0], "--help") || !strcmp(words[0], "-h")) {
		print_help(usage);
		sluice_exit(0);
	}
	for (const struct sluice_option *option = usage->options; option->name; option++) {
		size_t len = strlen(option->name);

		if (words[0][1] != '-' || strncmp(name, option->name, len) || name + len != equals)
			continue;
		if (!option->flag) {
			store_value(option, *equals ? equals + 1 : words[1]);
			return *equals ? 1 : 2;
		}
		if (*equals)
			sluice_usage_error("--%s takes no value", option->name);
		*option->flag = true;
		return 1;
	}
	sluice_usage_error("there is no option '%s'%s", words[0],
			   usage->wraps_command ? " (a launcher's go after its name)" : "");
}

int sluice_options_parse(const struct sluice_usage *usage, int argc, char **argv)
{
	bool options_ended = false;
	int operands = 0;

	for (int i = 1; i < argc;) {
		if (options_ended || argv[i][0] != '-' || !argv[i][1]) {
			argv[operands++] = argv[i++];
			options_ended |= usage->wraps_command;
		} else if (!strcmp(argv[i], "--")) {
			options_ended = true;
			i++;
		} else {
			i += parse_option(usage, argv + i);
		}
	}
	argv[operands] = NULL;
	return operands;
}
