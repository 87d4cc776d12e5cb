/* The shared-memory carrier's state, and what its files call in one another. */
#pragma once

#include <sys/mman.h>
#include <sys/types.h>

#include "base/madvise.h"
#include "base/peer_table.h"
#include "route/backlog.h"
#include "route/path.h"
#include "route/shm/segment.h"
#include "route/shm/shm.h"

#define SHM_MAX_ENVELOPE (4 * SLUICE_KIB + SHM_LINE)
#define SHM_HALF_OPEN 16
#define SHM_NO_LOAN UINT16_MAX
#define SHM_NO_RING UINT16_MAX

/* One side's place in a ring. */
struct shm_cursor {
	struct shm_ring *ring; /* NULL until this direction exists */
	struct shm_ring *home; /* the ring of first contact, which `ring` is unless it is a spare */
	uint32_t line, lines;
	uint32_t position; /* lines passed since the start */
	uint8_t lap;
	bool own_mapping; /* the ring lies beyond SHM_MAPPED_BYTES of the peer's segment */
	uint16_t held;	  /* the ring's number if it is in our segment, or SHM_NO_RING */
	uint16_t home_line, home_lines; /* where to go on after leaving a spare ring */
	uint8_t home_lap;
};

/* A run of pages lent to a reader for one record. shm->loans is indexed by the run's first page. */
struct shm_loan {
	uint32_t until; /* the pages are free once the reader has consumed this many lines */
	uint16_t next, pages;
};

struct shm_spare {
	struct shm_route *route; /* whose reader may still touch the ring, or NULL */
	uint64_t used_ns;	 /* when its writer last wrapped around or found it full */
	uint32_t until; /* once the writer has left, it is free when the reader reaches this line */
};

struct shm_route {
	struct sluice_route route;
	uint16_t bit; /* of `in` in our doorbell */
	int err;      /* set when the route is given up; `ended` follows once `in` is drained */

	struct shm_cursor out;
	uint32_t consumed; /* the reader's position, as last seen */
	uint32_t awaited;  /* we wait for the reader to reach this position */
	bool reserved_aside;
	bool blocked;  /* as ring->writer_blocked */
	bool refused;  /* a send found the ring full, and the reader has not emptied it since */
	bool outgrown; /* `out` was full, and moves to a spare once it has a free line */
	bool ended;
	bool shared; /* the peer is known to have our segment, mapped or queued on its socket */
	struct sluice_backlog backlog;
	struct sluice_list unsent, unconfirmed; /* bulks */
	uint16_t first_loan, last_loan, lent_pages;
	struct sluice_list busy; /* in shm->busy while envelopes, bulks or loans are outstanding */

	struct shm_cursor in;
	struct shm_header *header; /* starts our mapping of the peer's segment, if we have one */
	struct shm_ring *prepared; /* our preferred ring there, if it is mapped but not yet `out` */
	struct sluice_list watched;
	bool active;		 /* the peer has written since the last tick */
	bool doorbell_requested; /* the peer has been asked to ring our doorbell */
	bool unreadable;
	uint16_t mapped_pages;	/* none of the peer's later pages has been touched here */
	uint16_t visited_pages; /* lent pages that the last visit read */
	pid_t pid;
	uint64_t cookie_at, verified_ns; /* see attach.c */

	bool timed_uncached; /* the last timed piece belonged to `uncached_costs` */
	struct sluice_costs costs, uncached_costs;
	struct sluice_path path; /* by cross-memory attach */

	struct sluice_list waiting; /* in shm->waiting while we may be waiting for the peer */
	uint64_t wake_ns;	    /* when to wake the peer, unless `moves` has changed */
	uint32_t moves;
	uint8_t copy_waits; /* wake-ups skipped in a row because the peer was copying */

	uint32_t heartbeat;
	uint64_t checked_ns, silent_ms;

	struct shm_route *same_bit;
	struct sluice_list holder; /* in shm->holders until its rings and pages are reclaimed */
	struct sluice_list ending; /* in shm->ending from `err` until `ended` */
};

struct shm {
	struct sluice_carrier carrier;
	struct sluice_lane lane;
	struct shm_header *header;
	struct sluice_list watched; /* rings that are read at every poll */
	struct sluice_list busy;
	struct sluice_list waiting; /* by wake_ns */
	uint32_t watched_count;
	bool can_prefetch;
	bool attach_works; /* cross-memory attach has reached a peer that we found through /proc */
	const struct shm_route *streaming_to; /* the route last sent on, since the last poll */
	uint64_t tick_ns;
	uint64_t accept_until_ns; /* ticks check the listening socket until then */
	uint64_t due_ns;	  /* no later than the tick, or the first wake_ns */

	uint64_t exported[SHM_EXPORTS / 64]; /* a bit for each of header->exports that is in use */
	uint32_t export_count;
	uint64_t polled_due_ns; /* when to write header->polled again */

	uint64_t free_pages[SHM_PAGES / 64];
	uint32_t free_page_count;
	uint32_t backed_pages; /* this many pages, from the first, are allocated */
	struct shm_loan loans[SHM_PAGES];
	struct shm_spare spares[SHM_SPARE_RINGS];

	struct sluice_peer_table routes;

	struct sluice_list ending, holders;
	uint32_t holder_count, prepared_count, next_bit;
	uint64_t net_namespace;
	int memfd, listener, waker;
	int half_open[SHM_HALF_OPEN], half_open_count; /* accepted, and their hello still to come */
	char aside[SHM_MAX_ENVELOPE];
	struct shm_route *by_bit[SHM_MAX_PEERS]; /* chains of the routes that have `in` */
};

static inline struct shm_route *shm_route_of(struct sluice_route *route)
{
	return container_of(route, struct shm_route, route);
}

static inline struct shm *shm_of(const struct shm_route *route)
{
	return container_of(route->route.carrier, struct shm, carrier);
}

static inline void shm_doorbell_set(struct shm_header *header, uint32_t bit)
{
	atomic_fetch_or(&header->doorbell[bit / 64], (uint64_t)1 << bit % 64);
	atomic_fetch_or(&header->summary, (uint64_t)1 << bit / 64);
}

static inline void shm_cursor_advance(struct shm_cursor *cursor, uint32_t lines)
{
	cursor->position += lines;
	cursor->line += lines;
	if (unlikely(cursor->line == cursor->lines)) {
		cursor->line = 0;
		cursor->lap++;
	}
}

static inline struct shm_cursor shm_cursor_at(void *mapping, uint32_t offset, uint32_t bytes)
{
	struct shm_ring *ring = (struct shm_ring *)((char *)mapping + offset);

	return (struct shm_cursor){
		.ring = ring, .home = ring, .lines = shm_ring_lines(bytes), .held = SHM_NO_RING
	};
}

/* Moves a cursor from its home ring to `spare`, or back if that is NULL. */
static inline void shm_cursor_move(struct shm_cursor *cursor, struct shm_ring *spare)
{
	if (spare) {
		cursor->home_line = cursor->line;
		cursor->home_lines = cursor->lines;
		cursor->home_lap = cursor->lap;
	}
	cursor->ring = spare ? spare : cursor->home;
	cursor->line = spare ? 0 : cursor->home_line;
	cursor->lines = spare ? shm_ring_lines(SHM_LARGEST_RING) : cursor->home_lines;
	cursor->lap = spare ? 0 : cursor->home_lap;
}

/* Whether the peer has mapped our segment, or can do so without our help. */
static inline bool shm_peer_has_segment(struct shm_route *route)
{
	if (!route->shared && route->in.ring)
		route->shared = atomic_load(&route->in.home->can_ring);
	return route->shared;
}

/* A heartbeat is the time of an endpoint's last tick, in units of about a microsecond. */
static inline uint32_t shm_heartbeat_at(uint64_t now_ns)
{
	return now_ns >> 10;
}

/* A peer in another time namespace seldom seems recent, which costs only a slower check. */
static inline bool shm_heartbeat_within(uint32_t heartbeat, uint64_t now_ns, uint64_t span_ns)
{
	uint32_t span = shm_heartbeat_at(span_ns);

	return shm_heartbeat_at(now_ns) - heartbeat + span < 2 * span;
}

static inline bool shm_is_owed(const struct shm_route *route)
{
	return route->backlog.bytes || !sluice_list_empty(&route->unsent) ||
	       !sluice_list_empty(&route->unconfirmed);
}

/* Maps lent pages in one call, where the kernel can, and not by a fault each. Returns how many. */
static inline uint32_t shm_populate(const char *start, size_t len, int advice)
{
	madvise((void *)start, len, advice);
	return sluice_align(len, SHM_PAGE) / SHM_PAGE;
}

/* Set around a long copy, so that peers do not take us for a rank that computes, and wake us. */
static inline void shm_set_copying(const struct shm_route *route, bool copying)
{
	atomic_store_explicit(&shm_of(route)->header->copying, copying, memory_order_relaxed);
}

/* shm.c */

/* Finds or makes the route, with neither ring yet. NULL without memory. */
struct shm_route *sluice_shm_route(struct shm *shm, const struct sluice_addr *addr);
void sluice_shm_abandon(struct sluice_route *base, int err);
/* Has the next polls check the listening socket, since hellos tend to come together. */
void sluice_shm_expect_hellos(struct shm *shm);

/* segment.c */

int sluice_shm_segment_create(struct shm *shm);
/* Opens a peer's segment through /proc, and reads its owner. Returns a descriptor, or -1. */
int sluice_shm_segment_open(const struct shm *shm, const struct sluice_addr *addr,
			    struct shm_owner *owner);
/* Whether a descriptor that a peer has sent is safe to map. Reads its owner. */
bool sluice_shm_segment_check(int memfd, struct shm_owner *owner);
/* Sets route->header. False without memory. */
bool sluice_shm_segment_map(struct shm_route *route, int memfd);
/* Maps one ring of a peer's segment by itself. NULL without memory. */
struct shm_ring *sluice_shm_segment_map_alone(int memfd, uint32_t offset, uint32_t bytes);
/* Points `cursor` at a ring in the peer's segment, which is mapped. False without memory. */
bool sluice_shm_segment_map_ring(struct shm_route *route, struct shm_cursor *cursor, int memfd,
				 uint32_t offset, uint32_t bytes);
/* Unmaps the peer's segment, and forgets both rings. */
void sluice_shm_segment_unmap(struct shm_route *route);

/* hello.c */

/* Maps a neighbour's segment ahead of first contact, if /proc leads to it. */
void sluice_shm_prepare(struct shm *shm, const struct sluice_addr *addr);
/* Makes `out`, and tells the peer. -EAGAIN asks for a retry; -EMLINK if every ring is held. */
int sluice_shm_open_ring(struct shm *shm, struct shm_route *route);
/* Sends our memfd unless the peer has the segment already. Returns whether it now does. */
bool sluice_shm_share_segment(struct shm_route *route);
/* Starts reading the rings that peers have claimed in our segment. */
void sluice_shm_read_hellos(struct shm *shm);
/* Handles a hello from the listening socket. */
void sluice_shm_on_hello(struct shm *shm, const struct shm_hello *hello, int memfd, pid_t pid);

/* wake.c */

/* Starts waiting for the peer to read all that has been written so far. */
void sluice_shm_await(struct sluice_route *base);
/* We may be waiting for the peer: wakes it unless it reads or writes soon. */
void sluice_shm_wait_for_peer(struct shm_route *route);
/* Wakes the peers that are due, and returns when the next one is. */
uint64_t sluice_shm_wake_due(struct shm *shm);
/* Wakes the peer, unless a wake-up is already on its way. */
void sluice_shm_wake(struct shm_route *route);

/* rings.c */

/* Claims and backs a segment's lowest free ring. Returns its number, or -EMLINK without one. */
int sluice_shm_ring_claim(struct shm_header *header, int memfd);
/* Claims a large ring, or else ring `preferred`, and does not back it. -1 if they are all taken. */
int sluice_shm_ring_claim_preferred(struct shm_header *header, uint32_t preferred);
/* Gives back a ring that is all zeroes. */
void sluice_shm_ring_release(struct shm_header *header, uint32_t number);
/* Lists a route that has a ring, so that sluice_shm_review_holders() notices its peer's exit. */
void sluice_shm_add_holder(struct shm *shm, struct shm_route *route);
/* Checks a few holders for peers that have gone. Returns whether a later poll will free a ring. */
bool sluice_shm_review_holders(struct shm *shm);
/* Frees the rings and pages of a route that has ended, if its peer can no longer touch them. */
void sluice_shm_reclaim(struct shm *shm, struct shm_route *route);

/* spares.c */

/* Moves `out`, which has a free line, to a spare ring if one can be had. */
void sluice_shm_spare_take(struct shm_route *route);
/* Notes that the route's spare ring is in use, which keeps it from being recalled. */
void sluice_shm_spare_touch(struct shm_route *route);
/* Frees the spare ring of a route whose peer has exited. */
void sluice_shm_spare_free(struct shm_route *route);

/* sockets.c: how endpoints find, wake and check on each other, with no name in a file system. */

int sluice_shm_listen(struct shm *shm);
/* Sends the memfd and the hello. -EAGAIN asks for a retry. */
int sluice_shm_introduce(struct shm *shm, const struct sluice_addr *to,
			 const struct shm_hello *hello);
/* Calls sluice_shm_on_hello() for each hello that has come. */
void sluice_shm_accept(struct shm *shm);
/* False if the wake-up could not be sent. */
bool sluice_shm_send_wake(struct shm_route *route);
void sluice_shm_drain_wakes(struct shm *shm);
bool sluice_shm_peer_exited(const struct shm_route *route);

/* receive.c */

/* Gives `in` a doorbell bit and watches it, until sluice_shm_stop_reading(). */
void sluice_shm_start_reading(struct shm *shm, struct shm_route *route);
void sluice_shm_stop_reading(struct shm *shm, struct shm_route *route);
void sluice_shm_watch(struct shm *shm, struct shm_route *route);
/* Delivers what the watched rings and the doorbell have. Returns whether there was any. */
bool sluice_shm_read_rings(struct shm *shm, bool thorough);
bool sluice_shm_ring_empty(const struct shm_route *route);
/* At each tick: stops watching rings that have gone quiet. */
void sluice_shm_unwatch_idle(struct shm *shm);
/*
 * Asks the writer of every watched ring to use the doorbell. True if a record may be waiting, or
 * could still come without the doorbell being rung.
 */
bool sluice_shm_ask_for_doorbells(struct shm *shm);

/* send.c */

void *sluice_shm_reserve(struct sluice_route *base, size_t len);
bool sluice_shm_commit(struct sluice_route *base, size_t len, unsigned int flags);
void sluice_shm_send_bulk(struct sluice_route *base, struct sluice_bulk *bulk);
size_t sluice_shm_room(struct sluice_route *base);
void sluice_shm_look_at_reader(struct shm_route *route);
/* Sends and completes whatever was waiting for the reader. Returns whether anything progressed. */
bool sluice_shm_push(struct shm_route *route);
/* Continues `out`, which has a free line, in spare ring `number`, or at SHM_HOME. */
void sluice_shm_move(struct shm_route *route, uint8_t number);
void sluice_shm_ring_doorbell(struct shm_route *route);
/* Sets a bit in the peer's doorbell, and wakes the peer if it sleeps until records come. */
void sluice_shm_ring_bit(struct shm_route *route, uint32_t bit);
/* Closes the ring, and ends its bulks with the route's error. */
void sluice_shm_stop_sending(struct shm_route *route);

/* pages.c */

void sluice_shm_pages_init(struct shm *shm);
/* Pages that this route may still borrow. */
uint32_t sluice_shm_pages_allowed(const struct shm_route *route);
/* Lends a run until the reader reaches `until`. Returns its first page, or SHM_NO_LOAN. */
uint16_t sluice_shm_pages_lend(struct shm_route *route, uint32_t pages, uint32_t until);
void sluice_shm_pages_collect(struct shm_route *route, uint32_t consumed);

/* attach.c: cross-memory attach. */

/* An exporter says this often that it polls. Saying it costs its peers a cache miss. */
#define SHM_POLLED_EVERY_NS (16 * SLUICE_US)

bool sluice_shm_can_attach(const struct shm_route *route);
extern const struct sluice_lane_ops sluice_shm_lane_ops;

/* costs.c */

/* Shorter transfers are not timed, since their cost is mostly fixed overhead. */
#define SHM_TIMED_FROM (64 * SLUICE_KIB)

/*
 * Both ends time the same pieces: numbers 4, 16, 64 and so on. A long transfer thus counts for
 * only a few samples, much as a one-sided copy counts for one.
 */
static inline bool shm_piece_is_timed(uint64_t offset, size_t len)
{
	uint64_t number = len >= SHM_TIMED_FROM / 8 ? offset / len : 0;

	return number >= 4 && !(number & (number - 1)) && !(__builtin_ctzll(number) % 2);
}

void sluice_shm_costs_init(struct shm_route *route);
void sluice_shm_costs_attach(struct shm_route *route);
/*
 * Each takes `len` bytes of a transfer of `whole`, and their time. `reading_ps` is the reader's
 * pace for the last piece that was timed before this one.
 */
void sluice_shm_timed_bulk(struct shm_route *route, uint64_t whole, size_t len, uint64_t ns,
			   uint32_t reading_ps);
void sluice_shm_timed_copy(struct shm_route *route, uint64_t whole, size_t len, uint64_t ns);
