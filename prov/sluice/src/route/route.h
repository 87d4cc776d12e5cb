/*
 * A route is the one ordered, reliable channel to a peer. A carrier is something that an endpoint
 * polls: self, shm and flows own routes, and a lane owns bulk paths (see path.h).
 * Everything runs under the endpoint's lock. Errors are negative errno values.
 */
#pragma once

#include <stdatomic.h>

#include "base/env.h"
#include "base/list.h"
#include "mem/layout.h"
#include "route/costs.h"

/* Every route takes envelopes of this size; max_envelope may allow more. */
#define SLUICE_MIN_ENVELOPE 896
#define SLUICE_RESERVED_BYTES 96
/* A send that would complete with its payload still queued is refused once this many bulks wait. */
#define SLUICE_MAX_UNSENT_BULKS 16

struct sluice_peer;
struct sluice_route;
struct sluice_carrier;
struct sluice_lane;
struct sluice_connection;

/*
 * A bulk is payload that the receiver places by name and offset: in any order, each byte once, and
 * never ahead of an envelope committed earlier. The route rereads the layout to resend; the bulk's
 * owner may swap the layout for a copy between calls. An empty bulk is a marker: its done() runs
 * when earlier envelopes have left or, with `confirm`, arrived.
 */
struct sluice_bulk {
	struct sluice_layout *layout;
	uint64_t len;
	uint32_t name;
	bool confirm; /* done() must wait until the peer has it all */
	bool urgent;  /* someone waits for done() */
	void (*done)(struct sluice_bulk *bulk, int err); /* may run inside send_bulk() */

	/* The rest belongs to the route or the pipeline, which never rereads before `released`. */
	struct sluice_list link;
	uint64_t sent, released;
	uint32_t chunks; /* that the pipeline has under way */
	int16_t err;	 /* the first with which one of them ended */
	bool started;	 /* the pipeline has it whole, and is not just primed with it */
	uint64_t mark;	 /* its number in the queue; once all sent, its end in the stream */
};

/*
 * Appends a bulk and numbers it, so that the unsent bulks (`first_unsent`, which may be NULL, and
 * all after it) can be counted without walking the queue.
 */
static inline void sluice_bulk_enqueue(struct sluice_list *queue, struct sluice_bulk *bulk,
				       const struct sluice_bulk *first_unsent)
{
	bulk->mark =
		first_unsent ? container_of(queue->prev, struct sluice_bulk, link)->mark + 1 : 0;
	sluice_list_append(queue, &bulk->link);
}

static inline uint64_t sluice_bulks_unsent(const struct sluice_list *queue,
					   const struct sluice_bulk *first_unsent)
{
	if (!first_unsent)
		return 0;
	return container_of(queue->prev, struct sluice_bulk, link)->mark - first_unsent->mark + 1;
}

enum sluice_commit_flags {
	/* It may wait for the next commit(), send_bulk() or await(), and travel with that. */
	SLUICE_COMMIT_MORE = 1 << 0,
	/*
	 * We wait for the peer to act on this envelope, so a peer that is slow to read it is woken.
	 */
	SLUICE_COMMIT_AWAITED = 1 << 1,
	/*
	 * The send completes now, and the application may not call again. So the route takes the
	 * envelope only if it leaves at once, or if the peer knows that it is waiting here and will
	 * wake us for it.
	 */
	SLUICE_COMMIT_COMPLETES = 1 << 2,
};

struct sluice_route_ops {
	/* Room for one ordered envelope, NULL only without memory. commit() must come next. */
	void *(*reserve)(struct sluice_route *route, size_t len);
	/* False if a SLUICE_COMMIT_COMPLETES envelope is refused: poll and try again. */
	bool (*commit)(struct sluice_route *route, size_t len, unsigned int flags);
	void (*send_bulk)(struct sluice_route *route, struct sluice_bulk *bulk);
	/* Bytes of bulk that could leave now without the peer's help. */
	size_t (*room)(struct sluice_route *route);
	/*
	 * We have begun to wait for the peer to read all that was sent: see SLUICE_COMMIT_AWAITED.
	 */
	void (*await)(struct sluice_route *route);
	/* Called at each tick while the peer owes us something, to check that it is alive. */
	void (*expect)(struct sluice_route *route);
	/* Gives the peer up: lost() follows from the next poll. */
	void (*abandon)(struct sluice_route *route, int err);
	/*
	 * Optional: whether the peer's application has polled just now, and would answer at once.
	 */
	bool (*peer_polls)(struct sluice_route *route);
	/*
	 * Optional: a lane offers a connection beside the verbs link, or with NULL withdraws it.
	 * Nothing is sent from inside this call.
	 */
	void (*offer)(struct sluice_route *route, struct sluice_connection *connection);
	/*
	 * Needed with further rails: the peer's address on one of them. False if it is not known.
	 */
	bool (*rail_address)(struct sluice_route *route, uint8_t rail, struct sluice_addr *addr);
	/* Optional: has the next poll try that rail. An answer sets its bit in `proven_rails`. */
	void (*test_rail)(struct sluice_route *route, uint8_t rail);
};

/* Lives until its carrier closes. */
struct sluice_route {
	const struct sluice_route_ops *ops;
	struct sluice_peer *peer; /* set by the carrier's owner */
	void *reserved; /* NULL, or what reserve() would return for up to SLUICE_RESERVED_BYTES */
	uint16_t max_envelope;
	bool hot;	/* many of the link's recent packets have been this peer's */
	bool congested; /* the backlog is long, so new messages should wait; `reserved` is NULL */
	bool overdue;	/* set by commit(): the envelope is queued, and a poll may release it */
	bool peer_away; /* the peer's progress thread has answered; cleared by the owner */
	/* A bit for each rail that reaches the peer. A lane clears one that it doubts. */
	uint8_t proven_rails;
	const struct sluice_costs *costs; /* of the channel; a bulk path has its own */
	struct sluice_carrier *carrier;
	struct sluice_addr addr;
};

/* Upcalls may send on any route. The data passed to them is valid only until they return. */
struct sluice_upcalls {
	/* A peer made first contact: sets route->peer. False without memory, to be retried. */
	bool (*meet)(void *owner, struct sluice_route *route);
	/* False without memory: nothing was done, and the route will offer it again. */
	bool (*envelope)(struct sluice_peer *peer, const void *data, size_t len);
	/* Places bulk payload. False if no buffer has that name, or none has it yet. */
	bool (*land)(struct sluice_peer *peer, uint32_t name, uint64_t offset, const void *data,
		     size_t len);
	/*
	 * The peer is gone: -ESHUTDOWN if it closed its endpoint. The route has ended its bulks and
	 * copies with that error, and ends later ones at once. Only called from poll().
	 */
	void (*lost)(struct sluice_peer *peer, struct sluice_route *route, int err);
};

struct sluice_carrier_ops {
	/* Optional: the application has inserted this address, and may connect to it later. */
	void (*prepare)(struct sluice_carrier *carrier, const struct sluice_addr *addr);
	/* Optional: the application has removed this address. The peer may still send to us. */
	void (*release)(struct sluice_carrier *carrier, const struct sluice_addr *addr);
	/*
	 * Finds or makes the route. -EHOSTUNREACH asks for the next carrier, -EAGAIN a retry. NULL
	 * if the carrier has no routes.
	 */
	int (*connect)(struct sluice_carrier *carrier, const struct sluice_addr *addr,
		       struct sluice_route **route);
	/* Returns whether anything happened. If `thorough`, the caller may have been asleep. */
	bool (*poll)(struct sluice_carrier *carrier, bool thorough);
	/*
	 * Arranges for `events` to make the first `armed_fds` of `fds` readable, and returns when
	 * to poll anyway. A thorough poll must follow, to catch events from before the arming.
	 */
	uint64_t (*arm)(struct sluice_carrier *carrier, enum sluice_events events);
	/* How long the carrier may go unpolled (see watchdog.h); SLUICE_NEVER without work. */
	uint64_t (*grace)(struct sluice_carrier *carrier);
	/*
	 * Whether closing now would lose nothing. The first call starts the close handshake.
	 * May be NULL.
	 */
	bool (*drained)(struct sluice_carrier *carrier);
	/* Makes no upcall and calls no done(). */
	void (*close)(struct sluice_carrier *carrier);
};

struct sluice_carrier {
	const struct sluice_carrier_ops *ops;
	const struct sluice_upcalls *up; /* the owner sets these four */
	void *owner;
	void (*connect_peer)(struct sluice_peer *peer); /* has the lanes look at a hot route */
	struct sluice_carrier **busy; /* the list of non-idle carriers; the owner prunes it */
	struct sluice_carrier *next_busy;
	struct sluice_env *env;
	struct sluice_lane *lane;   /* NULL if it has no bulk paths */
	enum sluice_link_kind kind; /* 0 for self */
	uint8_t rail_bit;	    /* of the rail that it uses, or 0 */
	bool idle; /* polled only by thorough polls, and once the clock reaches look_ns */
	bool listed;
	uint64_t look_ns;
	int fds[2], fd_count;
	atomic_int armed_fds; /* the progress thread reads it without the lock */
};

static inline void sluice_carrier_list(struct sluice_carrier *carrier)
{
	if (carrier->listed || !carrier->busy)
		return;
	carrier->listed = true;
	carrier->next_busy = *carrier->busy;
	*carrier->busy = carrier;
}

/* Clear `idle` only through this function, which also puts the carrier on the busy list. */
static SLUICE_INLINE void sluice_carrier_mark_busy(struct sluice_carrier *carrier)
{
	if (unlikely(carrier->idle)) {
		carrier->idle = false;
		sluice_carrier_list(carrier);
	}
}
