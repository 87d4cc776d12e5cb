/* Envelopes that wait, in order, for a route to have room. */
#pragma once

#include <stdlib.h>

#include "base/compiler.h"

/* Above this many bytes, a route is congested. */
#define SLUICE_BACKLOG_LIMIT (64 * SLUICE_KIB)

/* A zeroed backlog is empty. An empty backlog holds no memory. */
struct sluice_backlog {
	struct sluice_backlog_chunk *last; /* chunks form a ring: last->next is the first */
	size_t bytes;
};

/* Like a route's reserve(): returns NULL without memory, and commit must come next. */
void *sluice_backlog_reserve(struct sluice_backlog *backlog, size_t len);
void sluice_backlog_commit(struct sluice_backlog *backlog, size_t len);

/* The oldest envelope, or NULL. It stays in place until it is popped. */
const void *sluice_backlog_peek(const struct sluice_backlog *backlog, size_t *len);
/* Total length of the oldest envelopes that fit in `room`. The first counts even if it does not. */
size_t sluice_backlog_fitting(const struct sluice_backlog *backlog, size_t room);
void sluice_backlog_pop(struct sluice_backlog *backlog);
void sluice_backlog_clear(struct sluice_backlog *backlog);
