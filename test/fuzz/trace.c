/*
 * Any bytes as a trace folder, for sluice report and sluice tune. Each file is four pieces, so
 * that an input need not spell out the heading's unused room: what it differs in from a blank
 * heading, its counters, its waits, and its records. One more byte may cut it short.
 */
#include <fcntl.h>
#include <limits.h>

#include "base/profile.h"
#include "base/trace_format.h"
#include "command.h"

#define MOST_FILES 6

size_t fuzz_accepted;

static char folder[PATH_MAX];

static char *path_of(int file)
{
	static char path[PATH_MAX + 32];

	sprintf(path, "%s/%d" SLUICE_TRACE_SUFFIX, folder, file);
	return path;
}

static void remove_folder(void)
{
	rmdir(folder);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	snprintf(folder, sizeof(folder), "%s/sluice-fuzz-XXXXXX", getenv("TMPDIR") ?: "/tmp");
	fuzz_check(mkdtemp(folder));
	return atexit(remove_folder);
}

static void write_file(const char *path, struct fuzz_input *input)
{
	struct sluice_status status = { .version = SLUICE_TRACE_VERSION, .size = sizeof(status) };
	int fd = open(path, O_WRONLY | O_CREAT | O_EXCL, 0600);
	struct fuzz_input records;
	uint64_t cut;

	memcpy(status.magic, SLUICE_STATUS_MAGIC, sizeof(status.magic));
	fuzz_spoil(fuzz_piece(input, 1), &status, sizeof(status));
	fuzz_spoil(fuzz_piece(input, 1), status.counters, sizeof(status.counters));
	fuzz_spoil(fuzz_piece(input, 1), status.waits, sizeof(status.waits));
	records = fuzz_piece(input, 2);
	fuzz_check(write(fd, &status, sizeof(status)) == sizeof(status));
	fuzz_check(write(fd, records.data, records.size) == (ssize_t)records.size);
	cut = fuzz_number(input, 1);
	if (cut > UINT8_MAX - 32)
		fuzz_check(!ftruncate(fd, UINT8_MAX - cut));
	close(fd);
}

/* Whatever the trace, the provider must be able to read the profile. */
static void tune(void)
{
	struct printed out = command_run(sluice_tune_main, folder, NULL);
	char error[SLUICE_PROFILE_ERROR];
	struct sluice_profile profile;

	if (out.len) {
		fuzz_check(sluice_profile_parse(&profile, out.text, out.len, error));
		sluice_profile_free(&profile);
		fuzz_accepted++;
	}
	free(out.text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct fuzz_input input = { data, size };
	uint64_t command = fuzz_number(&input, 1) % 3;
	int files = 0;

	while (input.size && files < MOST_FILES)
		write_file(path_of(files++), &input);
	if (command)
		command_report(folder, command == 2);
	else
		tune();
	while (files--)
		unlink(path_of(files));
	return 0;
}
