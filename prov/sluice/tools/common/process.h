/* Asks another process a question, without being hurt if it hangs or crashes. */
#pragma once

#include "base/compiler.h"

/*
 * Runs a program, found on PATH, and returns what it wrote to stdout and stderr (at most 64 KiB),
 * which the caller frees. *succeeded, if given, says whether it exited with 0 within 30 seconds.
 */
char *sluice_process_output(const char *const *argv, bool *succeeded);

/* Waits for a child, but kills it at the deadline. Returns its wait status. */
int sluice_process_wait(int pid, uint64_t deadline_ns);
