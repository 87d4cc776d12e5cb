/*
 * The reference for the property tests: a plain matcher that is told of every post and arrival,
 * and so knows what each completion must say. Any difference ends the run with sim_fail().
 */
#pragma once

#include "../sim/world.h"
#include "mem/shape.h"

#define MODEL_MAX_LEN (256 * SLUICE_KIB)
#define MODEL_CELLS 4
#define MODEL_CELL_BYTES (40 * SLUICE_KIB)

/* Enough that a shape's description may take several envelopes. */
#define MODEL_MAX_PIECES 128

/* A user's buffer: pieces with guarded gaps, in one block so that the heap decides nothing. */
struct buffer {
	char *memory;
	struct iovec *iov;
	struct sluice_shape *shape; /* of the pieces, or NULL to give them as iovecs */
	size_t count, len;
};

/* One process in a rank's place. It is remembered after it ends. */
struct life {
	struct sluice_list link;
	struct sim_rank *rank;
	struct sluice_addr addr;
	enum {
		LIFE_RUNNING,
		LIFE_CLOSING,
		LIFE_CLOSED,
		LIFE_KILLED
	} state;
	struct sluice_list tasks;			/* not complete */
	struct sluice_list coming, unexpected, claimed; /* messages for it */
	struct sluice_list posted;
	struct sluice_region region;
	char *expected; /* what the region should hold */
	struct cell {
		int tasks;	   /* under way, all of one initiator, and kept in order */
		struct task *last; /* the newest of those, or NULL */
		bool spoilt;	   /* a broken operation has done something unknown */
	} cells[MODEL_CELLS];
	uint64_t notices_due, notices; /* remote completions */
};

struct message {
	struct sluice_list link, all;
	struct life *from, *to;
	uint64_t flags, tag, data;
	const char *bytes;
	size_t len;
	bool arrived, matched;
	bool promised; /* its send succeeded before its sender began to close */
	size_t offset; /* in a multi-receive buffer */
};

/* An operation whose completion is awaited; its address is the context. */
struct task {
	struct sluice_list link;
	struct life *life;
	void (*complete)(struct task *task, const struct sim_completion *completion);
	struct buffer buffer;
	struct life *peer; /* of a receive, NULL for any */
	uint64_t flags;
	bool outgoing; /* a send or RMA */
	struct message *message;

	/* A receive's. */
	struct sluice_list posted;
	uint64_t tag, ignore;
	bool cancelled;
	size_t used;
	struct sluice_list carved; /* messages in a multi-receive buffer, not yet reported */

	/* An RMA operation's. */
	int cell, expected_err;
	char *after, *fetched; /* the cell and the buffer once it is complete */
};

extern struct model {
	struct task *posting; /* a receive whose post has not returned */
	bool starving;	      /* allocations fail, which may cost any connection */
	struct sluice_list lives, messages;
	uint64_t completions, truncations, cancellations, outrun_cancels, failures, evictions;
} model;

/* buffer.c */

/* `len` bytes that differ from call to call. */
const char *buffer_pattern(size_t len);
/* With `bytes` NULL, it holds a filler. */
void buffer_create(struct buffer *buffer, size_t len, const char *bytes, bool in_pieces);
struct sluice_layout buffer_layout(const struct buffer *buffer);
/* Whether it holds `len` of `bytes`, then the filler. */
bool buffer_holds(const struct buffer *buffer, const char *bytes, size_t len);
void buffer_destroy(struct buffer *buffer);
/* Never fails, even while allocations do. */
struct sluice_shape *buffer_shape(const struct sluice_part *parts, size_t count);

/* model.c */

void model_start(void);
void model_finish(void);
struct life *model_adopt(struct sim_rank *rank);
/* Checks every completion that the life has. */
void model_collect(struct life *life);
/* Whether operations between the two may fail. */
bool model_broken(const struct life *life, const struct life *peer);
/* Whether the message must reach a receive that is posted for it. */
bool model_owed(const struct message *message);

struct task *task_create(struct life *life, struct life *peer, uint64_t flags,
			 void (*complete)(struct task *task,
					  const struct sim_completion *completion));
void task_destroy(struct task *task);
/* NULL without memory. */
struct sluice_peer *task_peer(struct task *task);
/* Takes the engine's answer to a post, and destroys the task if it was refused. */
bool task_accepted(struct task *task, int err);

/* messages.c: each posts to the engine, and to the reference. */

struct filter {
	struct life *from; /* or NULL */
	uint64_t kind;	   /* FI_MSG or FI_TAGGED */
	uint64_t tag, ignore;
};

void model_send(struct life *life, struct life *to, uint64_t flags, uint64_t tag, size_t len);
void model_recv(struct life *life, struct filter filter, uint64_t flags, size_t len);
void model_peek(struct life *life, struct filter filter, uint64_t flags);
/* Receives or discards the oldest claimed message. */
void model_claim(struct life *life, uint64_t flags, size_t len);
void model_cancel(struct task *task);
/* The engine is taking the next message from `from`. */
void model_arrive(struct life *life, struct life *from);

/* remote.c */

/* Starts some random writes, reads and atomic operations, or ends the life's exports. */
void model_access(struct life *life, struct life *target);
