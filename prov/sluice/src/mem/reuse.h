/* The reuse tracker: a buffer is worth pinning after several uses with no unmapping between. */
#pragma once

#include "base/list.h"
#include "mem/span.h"

#define SLUICE_REUSE_USES 4
/* Uses before pinning, in a program that has shown that it keeps its buffers. */
#define SLUICE_REUSE_TRUSTED_USES 2
/* How many buffers may be pinned that early after one has reached SLUICE_REUSE_USES. */
#define SLUICE_REUSE_TRUST 16

/* A buffer that has been used and is not pinned. */
struct sluice_candidate {
	struct sluice_span span; /* of its last use */
	struct sluice_list link;
	unsigned int rights; /* that every byte of the span has been used with */
	unsigned int delay;  /* uses to let pass before watching it */
	unsigned int uses;   /* since it has been watched */
	uint64_t since;	     /* the time of the first of those */
};

struct sluice_reuse {
	struct sluice_span_set candidates;
	struct sluice_list by_age;
	struct sluice_span watched[16]; /* the last mappings watched, to spare looking them up */
	unsigned int watches;
	unsigned int delay; /* for new candidates; doubles when a watched buffer is unmapped */
	unsigned int trust; /* buffers that may yet be pinned early; 0 after an unmapping */
};

void sluice_reuse_init(struct sluice_reuse *reuse);
void sluice_reuse_free(struct sluice_reuse *reuse);

/*
 * Counts a use at `now`, in any unit; the caller has joined the monitor. Returns the buffer's
 * candidate if the buffer is now worth pinning. The caller then reports the outcome with
 * sluice_reuse_pinned() or sluice_reuse_refused().
 */
struct sluice_candidate *sluice_reuse_use(struct sluice_reuse *reuse, struct sluice_span span,
					  unsigned int rights, uint64_t now);
/*
 * Merges into a candidate that is worth pinning the slices on either side that are nearly so, as
 * far as `max_len` bytes. Only slices with the same rights and no gap between them are merged.
 */
void sluice_reuse_widen(struct sluice_reuse *reuse, struct sluice_candidate *candidate,
			size_t max_len);
void sluice_reuse_pinned(struct sluice_reuse *reuse, struct sluice_candidate *candidate);
void sluice_reuse_refused(struct sluice_candidate *candidate);

/* These addresses have lost their pages. */
void sluice_reuse_forget(struct sluice_reuse *reuse, struct sluice_span changed);
