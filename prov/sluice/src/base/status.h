/*
 * A snapshot of one endpoint: the status server's answer to `sluice stat`, and the header of a
 * trace file. Keep it in step with docs/tracing.md. A snapshot never holds an incarnation (which
 * would let its reader forge packets), so it may be shown to anyone.
 */
#pragma once

#include "base/env.h"

#define SLUICE_STATUS_MAGIC "\x89sluice\n"
#define SLUICE_TRACE_VERSION 1

#define SLUICE_STATUS_COUNTERS 96
#define SLUICE_STATUS_WAITS 32
#define SLUICE_NO_RANK (-1)

/*
 * A status server's abstract socket is named by this prefix, the user, process, rank and endpoint.
 */
#define SLUICE_STATUS_SOCKET "sluice-stat-"

enum sluice_activity {
	SLUICE_COMPUTING, /* the application is outside the provider */
	SLUICE_POLLING,
	SLUICE_CLOSED,
	SLUICE_ACTIVITIES
};

struct sluice_status_counter {
	char name[24];
	uint64_t value;
};

/* A reader that knows only the first two kinds shows odd ones as sends, even ones as receives. */
enum sluice_wait_kind {
	SLUICE_WAIT_RECEIVE,
	SLUICE_WAIT_SEND,
	SLUICE_WAIT_PROBE,
	SLUICE_WAIT_WRITE,
	SLUICE_WAIT_READ,
	SLUICE_WAIT_ATOMIC,
	SLUICE_WAIT_KINDS
};

/* The unfinished operations of one kind with one peer. */
struct sluice_status_wait {
	uint64_t peer_id;  /* 0 for any source */
	uint64_t tag, len; /* of the first; 0 where the kind has none */
	int32_t peer_rank;
	uint32_t count;
	uint8_t sending;   /* the lowest bit of its kind */
	uint8_t operation; /* the other bits */
	uint8_t padding[6];
};

static inline enum sluice_wait_kind sluice_wait_kind(const struct sluice_status_wait *wait)
{
	unsigned int kind = 2U * wait->operation + !!wait->sending;

	return kind < SLUICE_WAIT_KINDS ? kind : kind % 2;
}

static inline void sluice_wait_set_kind(struct sluice_status_wait *wait, enum sluice_wait_kind kind)
{
	wait->sending = kind % 2;
	wait->operation = kind / 2;
}

struct sluice_status {
	char magic[8];
	uint32_t version;
	uint32_t size;
	uint64_t id;
	uint64_t job; /* a digest of the launcher's name for the job, or 0 */
	int32_t rank;
	uint32_t pid, machine;
	uint8_t links; /* of enum sluice_link_kind */
	uint8_t activity;
	uint16_t padding;
	char host[72], program[24];

	uint64_t epoch_ns; /* add it to any time here for the time since 1970 */
	uint64_t opened_ns, now_ns;
	uint64_t quiet_ns; /* since a message last completed */

	uint64_t events;     /* that follow in a trace file, at least */
	uint64_t unrecorded; /* messages that came after the trace was full */
	uint32_t counter_count;
	uint32_t wait_count;
	uint64_t waits_omitted;
	struct sluice_status_counter counters[SLUICE_STATUS_COUNTERS];
	struct sluice_status_wait waits[SLUICE_STATUS_WAITS];
};
static_assert(sizeof(struct sluice_status) == 4560, "file format");

/* Names an endpoint without giving away its incarnation. Never 0. */
uint64_t sluice_status_id(const struct sluice_addr *addr);

/* Fills in what never changes. */
void sluice_status_init(struct sluice_status *status, const struct sluice_env *env);

/* Starts a new snapshot, with the current counters and no waits. */
void sluice_status_refresh(struct sluice_status *status, const struct sluice_env *env);

/* `peer` is NULL for any source. */
void sluice_status_add_wait(struct sluice_status *status, const struct sluice_addr *peer,
			    enum sluice_wait_kind kind, uint64_t tag, uint64_t len);

/* 0 for a counter that the snapshot lacks. */
uint64_t sluice_status_counter(const struct sluice_status *status, const char *name);
