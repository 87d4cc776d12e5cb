#include "run/python.h"

#include <stdlib.h>
#include <string.h>

#include "common/files.h"
#include "common/process.h"

#define ANSWER "mpi4py uses "

/*
 * Importing mpi4py.MPI would start MPI, so this only looks for it. A wheel of mpi4py loads the MPI
 * library to choose among its modules; any other build is linked with it.
 */
static const char query[] =
	"import sys\n"
	"sys.path[:] = filter(None, sys.path)\n"
	"import importlib.util\n"
	"module = importlib.util.find_spec('mpi4py.MPI').origin\n"
	"files = [line.split(None, 5)[-1].strip() for line in open('/proc/self/maps')]\n"
	"files = [name for name in files if '/libmpi.so' in name or '/libmpich.so' in name]\n"
	"print('\\n" ANSWER "' + ('library ' + files[0] if files else 'module ' + module))\n";

static bool names_python(const char *path)
{
	const char *name = basename(path);

	return (!strncmp(name, "python", 6) && !name[6 + strspn(name + 6, "0123456789.t")]) ||
	       (!strncmp(name, "pypy", 4) && !name[4 + strspn(name + 4, "0123456789.")]);
}

/* The first line may be "#!/usr/bin/python3 -u" or "#!/usr/bin/env python3". */
static char *find_interpreter(const char *program)
{
	SLUICE_AUTO_STRINGS struct sluice_strings words = { 0 };
	SLUICE_AUTO_FREE char *text = NULL;

	if (names_python(program))
		return sluice_format("%s", program);
	text = sluice_file_text("%s", program);
	if (!text || strncmp(text, "#!", 2) != 0)
		return NULL;
	*strchrnul(text, '\n') = '\0';
	sluice_strings_split(&words, text + 2, " \t");
	for (size_t i = 0; i < words.count; i++) {
		if (names_python(words.items[i]))
			return sluice_path_search(words.items[i]);
	}
	return NULL;
}

static const char *find_answer(char *output, const char *start)
{
	char *line = strstr(output, start);

	if (!line)
		return NULL;
	line += strlen(start);
	*strchrnul(line, '\n') = '\0';
	return line;
}

bool sluice_mpi_from_python(struct sluice_mpi *mpi, const char *program)
{
	SLUICE_AUTO_FREE char *python = find_interpreter(program), *output = NULL;
	const char *file;

	if (!python)
		return false;
	output = sluice_process_output((const char *[]){ python, "-c", query, NULL }, NULL);
	file = find_answer(output, "\n" ANSWER "library ");
	if (file)
		return sluice_mpi_from_library(mpi, file);
	file = find_answer(output, "\n" ANSWER "module ");
	return file && sluice_mpi_from_program(mpi, file);
}

bool sluice_mpi4py_wants_threads(void)
{
	return !strcasecmp(getenv("MPI4PY_RC_THREAD_LEVEL") ?: "multiple", "multiple");
}
