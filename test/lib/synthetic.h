/* Makes the trace of an imagined rank, by driving the real recorder with a clock of our own. */
#pragma once

#include <stdio.h>
#include <string.h>

#include "base/trace.h"

#define SYNTHETIC_OPENED_NS (1000 * SLUICE_SECOND)

struct synthetic {
	struct sluice_env env;
	struct sluice_status status;
	struct sluice_trace *trace;
	struct sluice_trace_costs costs;
	uint64_t job;
	int64_t clock_error_ns; /* of its wall clock */
	double drift;
};

/* Times are in ns of true time. A `wait` of 0 is none. */
struct synthetic_end {
	bool sending, confirmed;
	int peer;
	uint32_t number;
	uint64_t tag, len;
	enum sluice_protocol protocol;
	uint64_t post, wait, done;
};

static inline struct sluice_addr synthetic_addr(uint64_t job, int rank)
{
	return (struct sluice_addr){ .incarnation = job << 32 | (uint32_t)(rank + 1),
				     .rank = (uint64_t)rank + 1 };
}

static inline uint64_t synthetic_read(struct sluice_clock *clock)
{
	return clock->now_ns;
}

static inline void synthetic_set_time(struct synthetic *self, uint64_t ns)
{
	self->env.clock.now_ns =
		SYNTHETIC_OPENED_NS + ns + (uint64_t)(int64_t)((double)ns * self->drift);
}

/* Set `job` and the clock's faults first, in a zeroed struct. */
static inline bool synthetic_open(struct synthetic *self, const char *folder, int rank, int node,
				  uint64_t limit)
{
	self->env.clock.read = synthetic_read;
	self->env.addr = synthetic_addr(self->job, rank);
	self->env.addr.machine = (uint32_t)node;
	self->costs = (struct sluice_trace_costs){ .latency_ns = 500,
						   .bulk_ps_per_byte = 100,
						   .copy_ps_per_byte = 100,
						   .copy_setup_ns = 1000,
						   .room = 65536,
						   .link = SLUICE_LINK_SHM };
	sluice_status_init(&self->status, &self->env);
	self->status.job = 0;
	self->status.rank = rank;
	self->status.pid = (uint32_t)(self->job * 10000 + (uint64_t)rank + 100);
	self->status.opened_ns = self->status.now_ns = SYNTHETIC_OPENED_NS;
	self->status.epoch_ns = 1700000000 * SLUICE_SECOND + (uint64_t)self->clock_error_ns;
	snprintf(self->status.host, sizeof(self->status.host), "node%02d", node);
	strcpy(self->status.program, "synthetic");
	self->trace = sluice_trace_open(folder, limit, &self->env.clock, &self->status);
	return self->trace;
}

/* Ends go in the order of their completion. */
static inline void synthetic_add(struct synthetic *self, struct synthetic_end end)
{
	struct sluice_addr peer = synthetic_addr(self->job, end.peer);
	struct sluice_trace_message message = {
		.kind = end.sending ? SLUICE_RECORD_SEND : SLUICE_RECORD_RECV,
		.protocol = end.protocol,
		.confirmed = end.confirmed,
		.number = end.number,
		.tag = end.tag,
		.len = end.len,
		.peer = &peer,
		.costs = self->costs,
	};
	struct sluice_trace_mark mark;

	synthetic_set_time(self, end.post);
	sluice_trace_post_begin(self->trace);
	sluice_trace_mark(self->trace, &mark);
	if (end.wait) {
		sluice_trace_post_end(self->trace);
		synthetic_set_time(self, end.wait);
		sluice_trace_poll_begin(self->trace);
	}
	synthetic_set_time(self, end.done);
	sluice_trace_complete(self->trace, &mark, &message);
	sluice_trace_poll_end(self->trace, false);
	*(end.sending ? &self->env.counters.sends : &self->env.counters.recvs) += 1;
	*(end.sending ? &self->env.counters.send_bytes : &self->env.counters.recv_bytes) += end.len;
}

static inline void synthetic_close(struct synthetic *self)
{
	sluice_status_refresh(&self->status, &self->env);
	self->status.now_ns = sluice_max(self->env.clock.now_ns, SYNTHETIC_OPENED_NS);
	self->status.activity = SLUICE_CLOSED;
	sluice_trace_close(self->trace, &self->status);
}
