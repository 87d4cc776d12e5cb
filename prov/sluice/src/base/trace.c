#include "base/trace.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "base/table.h"

/* Records are buffered for pwrite(), since a mapped file kills the process when its disk fills. */
#define BUFFER_RECORDS 1024

/*
 * The provider cannot see MPI_Wait, only polls, so polls within POLL_GAP_NS of each other count as
 * one wait. After SPINNING_POLLS empty ones the caller is taken to be spinning, and a gap of up to
 * SPINNING_GAP_NS is put down to an interrupt or the scheduler.
 */
#define POLL_GAP_NS (10 * SLUICE_US)
#define SPINNING_POLLS 8
#define SPINNING_GAP_NS (50 * SLUICE_MS)

struct sluice_trace {
	struct sluice_clock *clock;
	int fd;
	pid_t owner;
	uint64_t written, capacity, unrecorded; /* in records */
	struct sluice_table peers;		/* of struct sluice_trace_peer, by incarnation */

	uint64_t call_began_ns;
	struct sluice_trace_mark *posting; /* of the present call, until it completes */

	bool polling;
	unsigned int empty_polls;
	uint64_t wait_began_ns; /* 0 once something other than a poll has happened */
	uint64_t poll_ended_ns;

	unsigned int count;
	unsigned int collected; /* records from here on completed since the last poll */
	union sluice_record buffer[BUFFER_RECORDS];
};

static void write_at(struct sluice_trace *trace, const void *data, size_t len, uint64_t offset)
{
	while (len && trace->fd >= 0 && trace->owner == getpid()) {
		ssize_t done = pwrite(trace->fd, data, len, (off_t)offset);

		if (done > 0) {
			data = (const char *)data + done;
			len -= (size_t)done;
			offset += (size_t)done;
		} else if (!done || errno != EINTR) {
			sluice_log_once_per_node("trace-write",
						 "the trace ends here, since writing it failed: "
						 "%s; give FI_SLUICE_TRACE a folder with more "
						 "room, or lower FI_SLUICE_TRACE_MIB",
						 strerror(done ? errno : ENOSPC));
			close(trace->fd);
			trace->fd = -1;
			trace->capacity = 0;
		}
	}
}

/* Writes the whole buffer, but keeps the last `keep` records to write them again. */
static void flush(struct sluice_trace *trace, unsigned int keep)
{
	unsigned int gone = trace->count - keep;

	write_at(trace, trace->buffer, trace->count * sizeof(*trace->buffer),
		 sizeof(struct sluice_status) + trace->written * sizeof(*trace->buffer));
	memmove(trace->buffer, trace->buffer + gone, keep * sizeof(*trace->buffer));
	trace->written += gone;
	trace->count = keep;
	trace->collected = 0;
}

/* Keeps the records completed since the last poll, since the next poll fills in their wait_ns. */
static void flush_collected(struct sluice_trace *trace)
{
	flush(trace, sluice_min(trace->count - trace->collected, BUFFER_RECORDS / 2));
}

static union sluice_record *append(struct sluice_trace *trace)
{
	if (trace->count == BUFFER_RECORDS)
		flush_collected(trace);
	return &trace->buffer[trace->count++];
}

static int create_file(const char *folder, const struct sluice_status *status)
{
	char path[PATH_MAX], rank[24] = "";

	if (status->rank != SLUICE_NO_RANK)
		snprintf(rank, sizeof(rank), "rank%d-", status->rank);
	if (snprintf(path, sizeof(path), "%s/%s%016" PRIx64 SLUICE_TRACE_SUFFIX, folder, rank,
		     status->id) >= (int)sizeof(path)) {
		errno = ENAMETOOLONG;
		return -1;
	}
	if (mkdir(folder, 0700) && errno == ENOENT)
		return -1;
	return open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
}

struct sluice_trace *sluice_trace_open(const char *folder, uint64_t limit,
				       struct sluice_clock *clock, struct sluice_status *status)
{
	struct sluice_trace *trace = calloc(1, sizeof(*trace));
	struct rlimit file_size;

	/* Writing past this limit raises a signal that ends the process. */
	if (!getrlimit(RLIMIT_FSIZE, &file_size))
		limit = sluice_min(limit, file_size.rlim_cur);
	errno = trace ? EFBIG : ENOMEM;
	if (!trace || limit < sizeof(*status) || (trace->fd = create_file(folder, status)) < 0) {
		sluice_log_once_per_node(
			"trace-open",
			"running untraced, since no file can be made in %s: %s; set "
			"FI_SLUICE_TRACE to a folder that every node can write",
			folder, strerror(errno));
		free(trace);
		return NULL;
	}
	trace->clock = clock;
	trace->owner = getpid();
	trace->capacity = (limit - sizeof(*status)) / sizeof(*trace->buffer);
	sluice_trace_save(trace, status);
	return trace;
}

void sluice_trace_save(struct sluice_trace *trace, struct sluice_status *status)
{
	flush_collected(trace);
	status->events = trace->written + trace->count;
	status->unrecorded = trace->unrecorded;
	write_at(trace, status, sizeof(*status), 0);
}

void sluice_trace_close(struct sluice_trace *trace, struct sluice_status *status)
{
	struct sluice_trace_peer *peer;

	sluice_trace_save(trace, status);
	if (trace->fd >= 0)
		close(trace->fd);
	sluice_table_for_each(&trace->peers, peer)
		free(peer);
	sluice_table_free(&trace->peers);
	free(trace);
}

/* Does not update the clock's cached time, so that tracing changes no protocol decision. */
static uint64_t now(struct sluice_trace *trace)
{
	return trace->clock->read(trace->clock);
}

void sluice_trace_post_begin(struct sluice_trace *trace)
{
	trace->call_began_ns = now(trace);
	trace->wait_began_ns = 0;
}

void sluice_trace_mark(struct sluice_trace *trace, struct sluice_trace_mark *mark)
{
	*mark = (struct sluice_trace_mark){ .post_ns = trace->call_began_ns };
	trace->posting = mark;
}

void sluice_trace_move(struct sluice_trace *trace, const struct sluice_trace_mark *from,
		       struct sluice_trace_mark *to)
{
	if (trace->posting == from)
		trace->posting = to;
}

void sluice_trace_post_end(struct sluice_trace *trace)
{
	if (trace->posting)
		trace->posting->call_ns = now(trace) - trace->call_began_ns;
	trace->posting = NULL;
}

void sluice_trace_poll_begin(struct sluice_trace *trace)
{
	uint64_t time = now(trace), gap = time - trace->poll_ended_ns;

	if (!trace->wait_began_ns ||
	    gap > (trace->empty_polls >= SPINNING_POLLS ? SPINNING_GAP_NS : POLL_GAP_NS)) {
		trace->wait_began_ns = time;
		trace->empty_polls = 0;
	}
	trace->empty_polls += trace->empty_polls < SPINNING_POLLS;
	trace->polling = true;
	for (; trace->collected < trace->count; trace->collected++) {
		struct sluice_event *event = &trace->buffer[trace->collected].event;

		if (event->kind != SLUICE_RECORD_PEER)
			event->wait_ns = sluice_max(trace->wait_began_ns, event->post_ns);
		trace->empty_polls = 0;
	}
}

void sluice_trace_poll_end(struct sluice_trace *trace, bool yields)
{
	if (yields && trace->empty_polls)
		trace->empty_polls = SPINNING_POLLS;
	trace->poll_ended_ns = now(trace);
	trace->polling = false;
	trace->collected = trace->count;
}

static SLUICE_COLD struct sluice_trace_peer *add_peer(struct sluice_trace *trace,
						      const struct sluice_trace_message *message)
{
	struct sluice_trace_peer *peer = malloc(sizeof(*peer));
	uint32_t number = trace->peers.count;

	if (!peer || number == SLUICE_TRACE_PEERS ||
	    sluice_table_insert(&trace->peers, message->peer->incarnation, peer)) {
		free(peer);
		return NULL;
	}
	*peer = (struct sluice_trace_peer){
		.kind = SLUICE_RECORD_PEER,
		.peer = number,
		.rank = sluice_addr_rank(message->peer),
		.id = sluice_status_id(message->peer),
		.costs = message->costs,
	};
	append(trace)->peer = *peer;
	return peer;
}

static bool far_apart(uint64_t a, uint64_t b)
{
	return 4 * sluice_max(a, b) > 5 * sluice_min(a, b);
}

/*
 * A route's room and measured costs change with every message, so only large changes are recorded.
 */
static bool costs_changed(const struct sluice_trace_costs *old,
			  const struct sluice_trace_costs *new)
{
	return new->room / 2 > old->room || new->link != old->link ||
	       new->slows_rewriting != old->slows_rewriting ||
	       far_apart(new->copy_ps_per_byte, old->copy_ps_per_byte) ||
	       far_apart(new->bulk_ps_per_byte, old->bulk_ps_per_byte);
}

void sluice_trace_complete(struct sluice_trace *trace, const struct sluice_trace_mark *mark,
			   const struct sluice_trace_message *message)
{
	struct sluice_trace_peer *peer =
		sluice_table_find(&trace->peers, message->peer->incarnation);
	bool in_call = mark == trace->posting;
	uint64_t done_ns, call_ns;

	if (in_call)
		trace->posting = NULL;
	/* A message may need a record for its peer too. */
	if (trace->written + trace->count + 2 > trace->capacity ||
	    (!peer && !(peer = add_peer(trace, message)))) {
		trace->unrecorded++;
		return;
	}
	if (message->kind == SLUICE_RECORD_SEND && costs_changed(&peer->costs, &message->costs)) {
		uint32_t room = sluice_max(peer->costs.room, message->costs.room);

		peer->costs = message->costs;
		peer->costs.room = room;
		append(trace)->peer = *peer;
	}
	done_ns = now(trace);
	call_ns = in_call ? done_ns - mark->post_ns : mark->call_ns;
	trace->empty_polls = 0;
	append(trace)->event = (struct sluice_event){
		.kind = message->kind,
		.protocol = message->protocol,
		.confirmed = message->confirmed,
		.any_source = message->any_source,
		.peer = peer->peer,
		.number = message->number,
		.len = sluice_min(message->len, SLUICE_TRACE_MAX_LEN),
		.call = sluice_min(call_ns / SLUICE_TRACE_CALL_UNIT_NS, SLUICE_TRACE_MAX_CALL),
		.tag = message->tag,
		.post_ns = mark->post_ns,
		.wait_ns = trace->polling ? sluice_max(trace->wait_began_ns, mark->post_ns) : 0,
		.done_ns = done_ns,
	};
}
