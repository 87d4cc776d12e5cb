/*
 * What the lane's files share. Only the control(), poll() and lost() entry points make upcalls or
 * call done(), which may in turn start new transfers; nothing else here does.
 */
#pragma once

#include "mem/cache.h"
#include "route/flow/flow.h"
#include "route/rc/port.h"

/*
 * state      | when                  | sends        | becomes
 * DOWN       | large traffic         | ASK          | ASKING
 * DOWN       | ASK                   | HELLO        | GREETING
 * ASKING     | ASK, which crossed    | HELLO        | GREETING
 * ASKING     | HELLO                 | HELLO, READY | CONNECTING
 * GREETING   | HELLO                 | READY        | CONNECTING
 * CONNECTING | READY                 |              | UP
 * any other  | error, refusal, RESET | RESET        | CLOSING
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

/* Bytes that this end reads or writes: an offer of the peer's, or a copy. */
struct sluice_rc_transfer {
	struct sluice_list link;
	uint64_t len, posted, finished;
	struct sluice_copy *copy;		  /* NULL for an offer */
	struct sluice_registration *registration; /* NULL: use local bounce buffers */
	char *base;				  /* of the registered buffer */
	struct sluice_rc_scatter *scatter;	  /* if not contiguous: replaces the two above */
	struct sluice_rc_offer offer;
};

struct sluice_rc_pair {
	struct sluice_route *route;
	struct sluice_list link; /* in the lane's pairs */
	enum sluice_rc_state state;
	struct ibv_qp *qp;
	struct sluice_rc_hello ours, theirs;
	uint64_t retry_at_ns, backoff_ns;

	/* Bulks being sent, and their chunks in the shared bounce buffers. */
	struct sluice_list waiting, offered; /* bulks with bytes left to offer, and without */
	struct sluice_list sender_link;
	uint32_t chunks_offered, chunks_released;
	uint8_t slots[SLUICE_RC_WINDOW];

	/* Transfers, which finish in order. */
	struct sluice_list unposted, posted;
	struct sluice_list mover_link;
	uint32_t in_flight;
	uint32_t chunks_heard, chunks_landed;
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
	struct sluice_lane base;
	struct sluice_env *env;
	struct sluice_rc_port port;
	struct sluice_cache *cache;
	struct sluice_list pairs;
	uint32_t places; /* pairs that count against the cap: ASKING to UP */
	uint32_t closing;
	uint64_t check_at_ns;

	struct sluice_list senders; /* pairs with waiting bulks, in turn */
	uint32_t sender_count;
	uint64_t spill_at_ns; /* when to fall back to datagrams, if no slot is released */

	struct sluice_list movers; /* pairs with unposted transfers, in turn */
	uint64_t busy_requests;	   /* a bit for each */
	uint64_t serial;
	struct sluice_rc_request requests[SLUICE_RC_DEPTH];
};

static inline uint32_t sluice_rc_chunks(uint64_t len)
{
	return (uint32_t)((len + SLUICE_RC_CHUNK - 1) / SLUICE_RC_CHUNK);
}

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
/* Finds or makes the route's state. NULL without memory. */
struct sluice_rc_pair *sluice_rc_pair_of(struct sluice_rc_lane *lane, struct sluice_route *route);
/* The route's pair if it is up. Otherwise starts to connect, where that is allowed. */
struct sluice_rc_pair *sluice_rc_pair_want(struct sluice_rc_lane *lane, struct sluice_route *route);
/* Handles ASK, HELLO, READY and RESET. False if the message is invalid in this state. */
bool sluice_rc_pair_hear(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair,
			 const union sluice_rc_control *control);
/* Sends a control message, unless the pair has failed meanwhile. */
void sluice_rc_pair_tell(struct sluice_rc_pair *pair, const void *control, size_t len);
void sluice_rc_pair_fail(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair,
			 const char *cause);
void sluice_rc_pair_lose(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair, int err);

/* offer.c */
void sluice_rc_offer_add(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair,
			 struct sluice_bulk *bulk);
void sluice_rc_offer_more(struct sluice_rc_lane *lane);
/* False if the peer claims chunks that were never offered. */
bool sluice_rc_offer_release(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair,
			     uint32_t landed);
/* Sends as datagrams the bulks that have waited too long for bounce buffers held by other peers. */
void sluice_rc_offer_spill(struct sluice_rc_lane *lane);
/*
 * For a pair whose queue pair is gone: stop() offers no more, and end() then fails its bulks with
 * `err`, or if that is 0 sends the rest as datagrams.
 */
void sluice_rc_offer_stop(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair);
void sluice_rc_offer_end(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair, int err);

/* transfer.c. The first two return 0 or a negative errno. */
int sluice_rc_transfer_offer(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair,
			     const struct sluice_rc_offer *offer);
int sluice_rc_transfer_copy(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair,
			    struct sluice_copy *copy);
bool sluice_rc_transfer_poll(struct sluice_rc_lane *lane);
/*
 * Like sluice_rc_offer_stop() and _end(), for transfers. With an `err` of 0, no done() is called.
 */
void sluice_rc_transfer_stop(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair);
void sluice_rc_transfer_end(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair, int err);
