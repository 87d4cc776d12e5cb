/* Envelopes that wait, in order, for a route to have room. */
#pragma once

#include <stdlib.h>

#include "base/compiler.h"

/* Above this many bytes, a route is congested. */
#define SLUICE_BACKLOG_LIMIT (64 * SLUICE_KIB)

/* Zeroed, it is empty, and it holds no memory while it is. */
struct sluice_backlog {
	struct sluice_backlog_chunk *last; /* of a ring, so its next is the first */
	size_t bytes;
};

/* As for a route: NULL without memory, and commit comes next. */
void *sluice_backlog_reserve(struct sluice_backlog *backlog, size_t len);
void sluice_backlog_commit(struct sluice_backlog *backlog, size_t len);

/* The oldest envelope, or NULL. It stays in place until it is popped. */
const void *sluice_backlog_peek(const struct sluice_backlog *backlog, size_t *len);
/* The length of as many of the oldest as fit in `room`, and at least of the first. */
size_t sluice_backlog_fitting(const struct sluice_backlog *backlog, size_t room);
void sluice_backlog_pop(struct sluice_backlog *backlog);
void sluice_backlog_clear(struct sluice_backlog *backlog);
