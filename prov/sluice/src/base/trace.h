/*
 * Records one endpoint's messages into a file. Everything runs under the endpoint's lock. A trace
 * that cannot be written says so once and stops; the job goes on.
 */
#pragma once

#include "base/trace_format.h"

struct sluice_trace;

/* Lives in an operation from its post to its completion. */
struct sluice_trace_mark {
	uint64_t post_ns, call_ns;
};

struct sluice_trace_message {
	enum sluice_record_kind kind;
	enum sluice_protocol protocol;
	bool confirmed, any_source;
	uint32_t number;
	uint64_t tag, len;
	const struct sluice_addr *peer;
	struct sluice_trace_costs costs;
};

/* Reads the time from `clock`, and records no more than `limit` bytes. NULL after logging why. */
struct sluice_trace *sluice_trace_open(const char *folder, uint64_t limit,
				       struct sluice_clock *clock, struct sluice_status *status);

/* Writes what is buffered, and `status` at the head of the file. */
void sluice_trace_save(struct sluice_trace *trace, struct sluice_status *status);
void sluice_trace_close(struct sluice_trace *trace, struct sluice_status *status);

/* These two bracket a call that posts a send or a receive. */
void sluice_trace_post_begin(struct sluice_trace *trace);
void sluice_trace_post_end(struct sluice_trace *trace);

/* Stamps a new operation with the start of the posting call that is in progress. */
void sluice_trace_mark(struct sluice_trace *trace, struct sluice_trace_mark *mark);
/* A mark has been copied to another operation. */
void sluice_trace_move(struct sluice_trace *trace, const struct sluice_trace_mark *from,
		       struct sluice_trace_mark *to);

/*
 * These two bracket a poll for completions. `yields`: the poll gives up the CPU if it finds none.
 */
void sluice_trace_poll_begin(struct sluice_trace *trace);
void sluice_trace_poll_end(struct sluice_trace *trace, bool yields);

void sluice_trace_complete(struct sluice_trace *trace, const struct sluice_trace_mark *mark,
			   const struct sluice_trace_message *message);
