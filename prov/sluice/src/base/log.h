/* One-line messages on stderr for the person running the job. Each names a cause and a cure. */
#pragma once

#include <stdatomic.h>

#include "base/compiler.h"

/* Writes "sluice[HOST:PID]: MESSAGE" with one write, so that ranks do not interleave. */
void sluice_log(const char *format, ...) __attribute__((format(printf, 1, 2), cold));

/* True the first time that a process of this user on this node asks about `cause`. */
bool sluice_log_first_on_node(const char *cause);
/*
 * For a state that comes and goes. True if it is not the one that this process last asked about,
 * and no other process of this user on this node is reporting it.
 */
bool sluice_log_changed_on_node(const char *state);
void sluice_log_release(void);

/* Sends messages to `sink` instead of stderr; NULL restores it. For tests and the command. */
void sluice_log_redirect(void (*sink)(const char *message));

#define sluice_log_once(...)                        \
	do {                                        \
		static atomic_bool said_;           \
		if (!atomic_exchange(&said_, true)) \
			sluice_log(__VA_ARGS__);    \
	} while (0)

#define sluice_log_once_per_node(cause, ...)                                           \
	do {                                                                           \
		static atomic_bool said_;                                              \
		if (!atomic_exchange(&said_, true) && sluice_log_first_on_node(cause)) \
			sluice_log(__VA_ARGS__);                                       \
	} while (0)
