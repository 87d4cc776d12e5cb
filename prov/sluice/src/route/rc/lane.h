/*
 * What the lane's files share. Only the control(), poll() and lost() entry points
 * call done(), which may in turn start new transfers; nothing else here does.
 */
#pragma once

#include "mem/cache.h"
#include "route/path.h"
#include "route/rc/port.h"

/*
 * state      | when                  | sends        | becomes
 * DOWN       | enough large traffic  | ASK          | ASKING
 * DOWN       | ASK                   | HELLO        | GREETING
 * ASKING     | ASK, which crossed    | HELLO        | GREETING
 * ASKING     | HELLO                 | HELLO, READY | CONNECTING
 * GREETING   | HELLO                 | READY        | CONNECTING
 * CONNECTING | READY                 |              | UP
 * any other  | error, refusal, RESET | RESET        | CLOSING
 * UP         | idle at the cap       | EVICT        | CLOSING
 * CLOSING    | RESET                 |              | DOWN
 * any        | the peer is lost      |              | GONE
 */
enum sluice_rc_state {
	SLUICE_RC_DOWN,
	SLUICE_RC_ASKING,
	SLUICE_RC_GREETING,
	SLUICE_RC_CONNECTING,
	SLUICE_RC_UP,
	SLUICE_RC_CLOSING,
	SLUICE_RC_GONE,
};

/* A copy that is under way. */
struct sluice_rc_transfer {
	struct sluice_list link;
	uint64_t len, posted, finished;
	struct sluice_copy *copy;
	struct sluice_registration *registration; /* NULL: use local bounce buffers */
	char *base;				  /* of the registered buffer */
	struct sluice_rc_scatter *scatter;	  /* if not contiguous: replaces the two above */
};

struct sluice_rc_pair {
	struct sluice_path path;
	struct sluice_list link; /* in the lane's pairs */
	enum sluice_rc_state state;
	struct ibv_qp *qp;
	struct sluice_rc_hello ours;
	uint64_t backoff_ns, create_ns;

	/* Transfers, which finish in order. */
	struct sluice_list unposted, posted;
	struct sluice_list ready_link;
	uint32_t in_flight;
};

/* A work request in flight. */
struct sluice_rc_request {
	uint64_t id;
	struct sluice_rc_pair *pair;
	struct sluice_rc_transfer *transfer;
	uint32_t len;
	uint8_t slot;
};

struct sluice_rc_lane {
	struct sluice_carrier carrier;
	struct sluice_lane base;
	struct sluice_costs costs;
	struct sluice_env *env;
	struct sluice_rc_port port;
	struct sluice_cache *cache;
	struct sluice_list pairs;
	uint32_t places; /* pairs that count against the cap: ASKING to UP */
	uint32_t closing;
	uint32_t earning_bytes; /* the demand at which a pair is asked for */
	uint64_t connect_ns;	/* the least time that making and connecting a pair has taken */
	uint64_t ask_at_ns;	/* no pair is asked for before this */
	uint64_t check_at_ns;

	struct sluice_list ready; /* pairs with unposted transfers, in turn */
	uint64_t busy_requests;	  /* a bit for each */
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

/* pair.c */
uint32_t sluice_rc_cap(const struct sluice_rc_lane *lane);
/* NULL without memory. */
struct sluice_rc_pair *sluice_rc_pair_new(struct sluice_rc_lane *lane);
/* Whether the pair is up. Otherwise starts to connect, where that is allowed. */
bool sluice_rc_pair_want(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair);
/* Handles a control message. False if it is malformed, or invalid in this state. */
bool sluice_rc_pair_hear(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair,
			 const uint8_t *control, size_t len);
void sluice_rc_pair_fail(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair,
			 const char *cause);
void sluice_rc_pair_lose(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair, int err);

/* transfer.c */
int sluice_rc_transfer_copy(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair,
			    struct sluice_copy *copy);
bool sluice_rc_transfer_poll(struct sluice_rc_lane *lane);
/*
 * For a pair whose queue pair is gone: stop() posts no more, and end() then fails its copies with
 * `err`. With an `err` of 0, no done() is called.
 */
void sluice_rc_transfer_stop(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair);
void sluice_rc_transfer_end(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair, int err);
