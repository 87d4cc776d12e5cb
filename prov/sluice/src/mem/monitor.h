/*
 * The unmap monitor tells which watched addresses have lost their pages. A process has one, with
 * a thread that runs while anyone has joined. Each reader is used by one thread at a time.
 */
#pragma once

#include "mem/span.h"

/* A zeroed reader has not joined. */
struct sluice_monitor_reader {
	uint64_t next;		 /* the first change that the reader has not seen */
	unsigned int generation; /* fork generation, to detect a reader inherited by a child */
};

enum sluice_monitor_verdict {
	SLUICE_MONITOR_CURRENT,	 /* every change so far can be read */
	SLUICE_MONITOR_CHANGING, /* another thread is changing the mappings */
	SLUICE_MONITOR_REPLACED, /* the page has gone, and the kernel did not report it */
};

/* Returns 0, or a negative errno where the kernel lacks or denies userfaultfd. */
int sluice_monitor_join(struct sluice_monitor_reader *reader);
void sluice_monitor_leave(struct sluice_monitor_reader *reader);
/* Whether the reader joined in a parent process. Nothing below may be called for such a one. */
bool sluice_monitor_inherited(const struct sluice_monitor_reader *reader);

/* Watches the whole mappings that hold `span`, and says which. They must be private anonymous. */
int sluice_monitor_watch(struct sluice_span span, struct sluice_span *watched);

/*
 * Gives the next change, or returns false. Every unmapping that has returned is included. A reader
 * that has fallen too far behind is told that all memory has changed.
 */
bool sluice_monitor_next(struct sluice_monitor_reader *reader, struct sluice_span *changed);

/* Whether the span is all private, anonymous and writable memory. */
bool sluice_monitor_could_watch(struct sluice_span span);

/*
 * A word that changes before any unmapping of watched memory returns, for a peer's device to read.
 * A value that was read before sluice_monitor_next() returned false covers every change so far.
 */
_Atomic uint32_t *sluice_monitor_epoch(void);
/* Has the next unmapping wait this long after it has changed that word. */
void sluice_monitor_delay_next(uint32_t delay_ns);

/* Asks the kernel about a watched address whose page is pinned. One system call. */
enum sluice_monitor_verdict sluice_monitor_probe(uintptr_t address);
