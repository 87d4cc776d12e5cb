/* Any bytes as the output of sluice stat, piped into sluice report. */
#include "command.h"

size_t fuzz_accepted;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	FILE *real_in = stdin;

	stdin = fmemopen((void *)data, size, "r");
	fuzz_check(stdin);
	fuzz_accepted += command_report("-", size % 2);
	fclose(stdin);
	stdin = real_in;
	return 0;
}
