/*
 * What the lane's files share. Only the control(), poll() and lost() entry points
 * call done(), which may in turn start new transfers; nothing else here does.
 */
#pragma once

#include "link/connection.h"
#include "mem/cache.h"
#include "route/path.h"
#include "route/rc/port.h"

/*
 * state      | when                   | sends  | becomes
 * DOWN       | enough traffic         | ASK    | ASKING
 * DOWN       | ASK                    |        | CREATING
 * ASKING     | HELLO, or a crossed ASK|        | CREATING
 * CREATING   | the task is over        | HELLO  | GREETING
 * GREETING   | HELLO has come         |        | JOINING
 * JOINING    | the task is over        | READY  | CONNECTING
 * CONNECTING | READY has come         |        | UP
 * any other  | error, refusal, RESET  | RESET  | CLOSING
 * UP         | idle at the cap        | EVICT  | CLOSING
 * CLOSING    | RESET                  |        | DOWN
 * any        | the peer is lost       |        | GONE
 */
enum sluice_rc_state {
	SLUICE_RC_DOWN,
	SLUICE_RC_ASKING,
	SLUICE_RC_CREATING,
	SLUICE_RC_GREETING,
	SLUICE_RC_JOINING,
	SLUICE_RC_CONNECTING,
	SLUICE_RC_UP,
	SLUICE_RC_CLOSING,
	SLUICE_RC_GONE,
};

static inline bool sluice_rc_state_is_dormant(enum sluice_rc_state state)
{
	return state == SLUICE_RC_DOWN || state == SLUICE_RC_GONE;
}

/* A copy that is under way. */
struct sluice_rc_transfer {
	struct sluice_list link;
	uint64_t end, len, posted, finished; /* offsets; the payload stops at `end` */
	struct sluice_copy *copy;
	struct sluice_registration *registration; /* NULL: use local bounce buffers */
	char *base;				  /* of the registered buffer */
	struct sluice_rc_scatter *scatter;	  /* if not contiguous: replaces the two above */
	/* If an export's guard must be read, that is at offset `end`, and `len` includes it. */
	struct sluice_guard guard;
	bool guard_first; /* the payload is posted only once the guard has been found to hold */
};

/* A pair's two message rings: the peer writes `in`, and `out` mirrors the peer's. See ring.c. */
struct sluice_rc_ring {
	struct sluice_connection connection;
	struct sluice_rc_pair *pair; /* NULL while it is free */
	uint64_t id;
	char *in, *out;
	struct ibv_mr *region;

	/* Counts of lines and of writes since the start. */
	uint32_t out_lines, out_writes, peer_freed_lines, peer_freed_writes;
	uint32_t signaled_writes, finished_writes;
	uint32_t in_lines, in_writes, reposted_writes, told_lines, told_writes;
	uint32_t out_at, in_at; /* bytes */
	const char *failure;	/* for the lane's next poll to act on */
};

struct sluice_rc_pair {
	struct sluice_path path;
	struct sluice_list link; /* in the lane's pairs */
	enum sluice_rc_state state;
	struct ibv_qp *qp;
	struct sluice_rc_ring *ring;
	struct sluice_rc_hello ours, theirs; /* `theirs` has no type until it has come */
	bool peer_ready;
	uint8_t silent_checks; /* in a row, with requests out and none finishing */
	uint32_t finished_requests;
	struct sluice_rc_measured told;
	uint8_t starved_checks; /* in a row, with transfers that other pairs keep from starting */
	uint64_t backoff_ns, create_ns, up_ns, pinged_ns;
	struct sluice_list wanted_link; /* in the lane's `wanted` or `working` */

	/* While CREATING or JOINING, `qp`, `ours` and these belong to the executor. */
	struct sluice_task task;
	struct sluice_addr addr;
	int task_err;

	/* Transfers, which finish in order. */
	struct sluice_list unposted, posted;
	struct sluice_list ready_link;
	uint32_t in_flight;
	uint32_t guard_value; /* as last read from the peer; it holds until guard_until_ns */
	uint64_t guard_until_ns;
};

/* A work request in flight. */
struct sluice_rc_request {
	uint64_t id;
	struct sluice_rc_pair *pair;
	struct sluice_rc_transfer *transfer;
	uint64_t posted_ns;
	uint32_t posting_ns; /* that the call took; a software device does the work there */
	uint32_t len;	     /* 0 if it only times a round trip */
	uint8_t slot;
	bool staged;  /* it has a local bounce buffer */
	bool repeats; /* it reads a finished transfer's first bytes again, only to be timed */
};

/* Rings are pinned in chunks of 1, 2, 4 and so on, since each chunk is a control operation. */
#define SLUICE_RC_RING_CHUNKS 5
static_assert(SLUICE_MAX_RINGS < 1 << SLUICE_RC_RING_CHUNKS, "the chunks hold every ring");

struct sluice_rc_lane {
	struct sluice_carrier carrier;
	struct sluice_lane base;
	struct sluice_costs costs;
	struct sluice_env *env;
	struct sluice_rc_port port;
	struct sluice_cache *cache;
	struct sluice_list pairs; /* the dormant ones last */
	uint32_t places;	  /* pairs that count against the cap: ASKING to UP */
	uint32_t closing;
	uint32_t earning_bytes; /* the demand at which a pair is asked for */
	uint32_t affordable_pairs;
	bool sized, started; /* the port: its share of pinned memory is fixed; it has been made */
	size_t pinned_bytes;
	uint64_t check_at_ns;

	/* Making and connecting a pair: the least and the most time that it has taken. */
	uint64_t connect_ns, longest_connect_ns;
	uint64_t paid_until_ns;	    /* the end of the spacing that the pairs so far call for */
	uint64_t ask_at_ns;	    /* no pair is asked for before this */
	struct sluice_list wanted;  /* pairs to hot peers, which wait for that time */
	struct sluice_list working; /* pairs whose tasks the executor has, oldest first */

	struct sluice_connections connections;
	struct sluice_rc_ring rings[SLUICE_MAX_RINGS];
	struct sluice_rc_slots ring_chunks[SLUICE_RC_RING_CHUNKS];
	uint32_t ring_count;	 /* of those that have a pair */
	uint32_t counted_chunks; /* a bit for each that is in pinned_bytes */
	uint32_t signaled_rings; /* a bit for each that awaits a completion */
	uint32_t polled_rings;	 /* a bit for each that the last poll took from */
	bool ring_failed;

	struct sluice_task epoch_task; /* makes `epoch_region` for the first export */
	struct ibv_mr *epoch_region;

	struct sluice_rc_measured nominal; /* what the estimates start from */
	uint32_t round_trip_ns, lone_requests, unseen_reads;
	uint64_t unfinished_ns, finished_ns; /* the last request finished between these times */

	struct sluice_list ready; /* pairs with unposted transfers, in turn */
	uint64_t busy_requests;	  /* a bit for each */
	bool clogged;		  /* silent pairs hold all the requests or local bounce buffers */
	uint64_t serial;
	struct sluice_rc_request requests[SLUICE_RC_DEPTH];
};

/* Where the layout's first `len` bytes begin, or NULL if they are not all in one block. */
static inline char *sluice_rc_block(struct sluice_layout *layout, size_t len)
{
	struct iovec block;

	if (sluice_layout_blocks(layout, 0, len, &block, 1) != 1 || block.iov_len < len)
		return NULL;
	return block.iov_base;
}

/* costs.c */

/* The time of anything shorter is mostly overhead. */
#define SLUICE_RC_SHORTEST_TIMED (16 * SLUICE_KIB)

void sluice_rc_costs_init(struct sluice_rc_lane *lane);
/* Whether a request on an idle lane should have one before it that only times a round trip. */
bool sluice_rc_costs_want_round_trip(struct sluice_rc_lane *lane);
/* Whether a read that has just been seen to finish should be repeated, to time it. */
bool sluice_rc_costs_want_repeat(struct sluice_rc_lane *lane, uint64_t posted_ns, uint32_t len);
/* The request has just been seen to finish. */
void sluice_rc_costs_finished(struct sluice_rc_lane *lane, const struct sluice_rc_request *request);
/* Called after that: now and then tells the request's peer what has been learnt. */
void sluice_rc_costs_tell(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair);
/* False if the message is malformed. */
bool sluice_rc_costs_hear(struct sluice_rc_lane *lane, const uint8_t *control, size_t len);
/* A copy to or from a bounce buffer has just ended. */
void sluice_rc_costs_copied(struct sluice_rc_lane *lane, uint64_t began_ns, size_t len);

/* export.c */
int sluice_rc_export(struct sluice_rc_lane *lane, struct sluice_export *export);
void sluice_rc_unexport(struct sluice_rc_lane *lane, struct sluice_export *export);
void sluice_rc_exports_close(struct sluice_rc_lane *lane);

/* ring.c */
void sluice_rc_rings_init(struct sluice_rc_lane *lane);
/* Gives the pair a ring, if one is free. */
void sluice_rc_ring_take(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair);
/* On the executor: pins the ring if need be, and names it in the pair's HELLO. */
void sluice_rc_ring_map(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair);
/* Once that task is over: counts the memory, or frees a ring that got none. */
void sluice_rc_ring_mapped(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair);
/* Before READY is sent, and then when the pair is up. */
int sluice_rc_ring_listen(struct sluice_rc_pair *pair);
void sluice_rc_ring_offer(struct sluice_rc_pair *pair);
/* Frees the pair's ring, if it has one, and moves its route back to the link. */
void sluice_rc_ring_free(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair);
/* Takes the outcome if it is of a write to a ring. */
bool sluice_rc_ring_finished(struct sluice_rc_lane *lane, const struct sluice_rc_outcome *outcome);

/* pair.c */
uint32_t sluice_rc_cap(const struct sluice_rc_lane *lane);
/* NULL without memory. */
struct sluice_rc_pair *sluice_rc_pair_new(struct sluice_rc_lane *lane);
/* Whether the pair is up. Otherwise starts to connect, where that is allowed. */
bool sluice_rc_pair_want(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair);
/* Goes on with the pairs whose tasks are over, or whose time to ask has come. */
bool sluice_rc_pairs_advance(struct sluice_rc_lane *lane);
/* Handles a control message. False if it is malformed, or invalid in this state. */
bool sluice_rc_pair_hear(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair,
			 const uint8_t *control, size_t len);
void sluice_rc_pair_close(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair);
void sluice_rc_pair_fail(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair,
			 const char *cause);
/* The peer cannot see our copies, so now and then this tells it not to evict the pair. */
void sluice_rc_pair_note_use(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair);
void sluice_rc_pair_lose(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair, int err);

/* transfer.c */
int sluice_rc_transfer_copy(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair,
			    struct sluice_copy *copy);
bool sluice_rc_transfer_poll(struct sluice_rc_lane *lane);
/* Called regularly: ends the transfers that silent pairs keep from starting. */
void sluice_rc_transfer_check(struct sluice_rc_lane *lane);
/*
 * For a pair whose queue pair is gone: stop() posts no more, and end() then fails its copies with
 * `err`. With an `err` of 0, no done() is called.
 */
void sluice_rc_transfer_stop(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair);
void sluice_rc_transfer_end(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair, int err);
