/* Runs a fuzz target without libFuzzer: on the files named, or else on its saved corpus. */
#include <errno.h>

#include "fuzz.h"

static size_t inputs;

static FILE *open_or_exit(const char *path)
{
	FILE *in = fopen(path, "r");

	if (!in) {
		perror(path);
		exit(EXIT_FAILURE);
	}
	return in;
}

/* The copy is exactly as long as the input, so that a sanitizer sees any read past its end. */
static void run(const void *data, size_t size)
{
	uint8_t *copy = malloc(size ?: 1);

	fuzz_check(copy);
	LLVMFuzzerTestOneInput(memcpy(copy, data, size), size);
	free(copy);
	inputs++;
}

static void run_file(const char *path)
{
	static char data[SLUICE_MIB];
	FILE *in = open_or_exit(path);

	run(data, fread(data, 1, sizeof(data), in));
	fclose(in);
}

/* Each line is a comment, or one input in hexadecimal. */
static void run_corpus(const char *path)
{
	FILE *in = open_or_exit(path);
	char *line = NULL;
	size_t room = 0;
	ssize_t len;

	for (int number = 1; (len = getline(&line, &room, in)) > 0; number++) {
		if (*line == '#')
			continue;
		for (ssize_t i = 0; i < len / 2; i++)
			line[i] =
				(char)strtol((char[]){ line[2 * i], line[2 * i + 1], 0 }, NULL, 16);
		dprintf(STDERR_FILENO, "%s:%d\n", path, number);
		run(line, len / 2);
	}
	free(line);
	fclose(in);
}

int main(int argc, char **argv)
{
	char path[4096];

	if (LLVMFuzzerInitialize)
		LLVMFuzzerInitialize(&argc, &argv);
	for (int i = 1; i < argc; i++)
		run_file(argv[i]);
	if (argc == 1) {
		snprintf(path, sizeof(path), "%s/test/fuzz/%s.corpus", getenv("srcdir") ?: "..",
			 program_invocation_short_name);
		run_corpus(path);
		fuzz_check(fuzz_accepted);
	}
	printf("%zu inputs, of which %zu were accepted\n", inputs, fuzz_accepted);
	return 0;
}
