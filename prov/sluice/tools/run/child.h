/* Runs the launcher as a child, yet so that callers see it as if it had replaced this process. */
#pragma once

#include <signal.h>

#include "base/compiler.h"

struct sluice_child {
	pid_t pid;
	int status;  /* the latest from waitpid() */
	int signals; /* readable when sluice_child_attend() has work */

	/* A second child, which shows the signals that were sent to more than this process. */
	pid_t witness;
	int witnessed;
	bool asked_to_stop;
};

/*
 * Returns as fork() does. The child has the signal mask and actions that the caller had.
 * `command` is the string in main()'s arguments at which the child's words begin.
 */
pid_t sluice_child_fork(struct sluice_child *child, const char *command);

/* Passes signals on, and stops when the child does. Returns false once the child has ended. */
bool sluice_child_attend(struct sluice_child *child);

/* Returns the child's exit status, or dies of the signal that killed it. */
int sluice_child_finish(struct sluice_child *child);
