/* The writer's side of a ring. */
#include <errno.h>

#include "base/prefetch.h"
#include "route/shm/internal.h"

/* Small pieces let the reader start sooner; large ones cost fewer records. */
#define SMALLEST_PIECE (8 * SLUICE_KIB)
#define LARGEST_PIECE (32 * SLUICE_KIB)
#define PIECES_WANTED 8
#define LINES_AHEAD 2

static_assert(sizeof(union shm_tag) + SLUICE_RESERVED_BYTES <= (size_t)LINES_AHEAD * SHM_LINE,
	      "it fits the room that is reserved");

/* Pairs with the reader's release: it has finished with those lines, and the pages they named. */
void sluice_shm_look_at_reader(struct shm_route *route)
{
	uint32_t consumed = atomic_load_explicit(&route->out.ring->consumed, memory_order_acquire);

	if (route->out.position - consumed <= route->out.lines)
		route->consumed = consumed;
}

static SLUICE_INLINE bool has_room(const struct shm_route *route, uint32_t lines)
{
	return route->out.position + lines - route->consumed <= route->out.lines;
}

static SLUICE_INLINE bool fits(const struct shm_route *route, uint32_t lines)
{
	return route->out.line + lines <= route->out.lines && has_room(route, lines);
}

void sluice_shm_ring_bit(struct shm_route *route, uint32_t bit)
{
	shm_doorbell_set(route->header, bit);
	if (atomic_load(&route->header->armed) == SHM_ARMED_FOR_RECORDS)
		sluice_shm_wake(route);
}

SLUICE_NOINLINE void sluice_shm_ring_doorbell(struct shm_route *route)
{
	uint32_t bit = atomic_load_explicit(&route->out.ring->doorbell, memory_order_relaxed) - 1;

	if (bit >= SHM_MAX_PEERS)
		return;
	/* Until we have mapped its doorbell, the reader watches this ring whenever it is awake. */
	if (route->header)
		sluice_shm_ring_bit(route, bit);
	else
		sluice_shm_wake(route);
}

/*
 * Pairs with the reader's acquire of the tag. No fence precedes our read of the doorbell request,
 * so we may miss a new one; the reader therefore keeps watching the ring for a while after asking.
 */
static SLUICE_INLINE void publish(struct shm_route *route, enum shm_record_type type, size_t len)
{
	struct shm_cursor *out = &route->out;
	union shm_tag tag = { { .len = len, .type = type, .lap = out->lap } };

	atomic_store_explicit(shm_tag_at(out->ring, out->line), tag.word, memory_order_release);
	shm_cursor_advance(out, shm_record_lines(len));
	route->route.reserved = NULL;
	atomic_signal_fence(memory_order_seq_cst);
	if (unlikely(atomic_load_explicit(&out->ring->doorbell, memory_order_relaxed)))
		sluice_shm_ring_doorbell(route);
}

/* The lines that the reader has yet to consume in the old ring count against the new one. */
void sluice_shm_move(struct shm_route *route, uint8_t number)
{
	struct shm_cursor *out = &route->out;
	struct shm_ring *next = out->home;

	if (number != SHM_HOME)
		next = (struct shm_ring *)((char *)shm_of(route)->header +
					   shm_spare_offset(number));
	atomic_store(&next->consumed, route->consumed);
	atomic_store(&next->writer_waits, atomic_load(&out->ring->writer_waits));
	*(uint8_t *)shm_body_at(out->ring, out->line) = number;
	publish(route, SHM_MOVE, sizeof(number));
	shm_cursor_move(out, number == SHM_HOME ? NULL : next);
}

/* A ring that is filled by bulk, for lack of pages, says nothing about this pair. */
static SLUICE_COLD void outgrow(struct shm_route *route)
{
	if (!sluice_list_empty(&route->unsent))
		return;
	route->outgrown = !has_room(route, 1);
	if (!route->outgrown)
		sluice_shm_spare_take(route);
}

static SLUICE_NOINLINE bool make_room(struct shm_route *route, uint32_t lines)
{
	struct shm_cursor *out = &route->out;
	uint32_t to_end = out->lines - out->line;

	sluice_shm_look_at_reader(route);
	if (out->ring != out->home) {
		sluice_shm_spare_touch(route);
	} else if (out->lines < shm_ring_lines(SHM_LARGEST_RING) &&
		   (route->outgrown || !has_room(route, lines + (lines > to_end ? to_end : 0)))) {
		outgrow(route);
		to_end = out->lines - out->line;
	}
	if (lines > to_end) {
		if (!has_room(route, to_end))
			return false;
		publish(route, SHM_WRAP, (size_t)to_end * SHM_LINE - sizeof(union shm_tag));
	}
	return has_room(route, lines);
}

/* Where a record's body goes, or NULL if the ring is full. */
static SLUICE_INLINE char *claim(struct shm_route *route, size_t len)
{
	uint32_t lines = shm_record_lines(len);

	if (unlikely(!fits(route, lines)) && !make_room(route, lines))
		return NULL;
	return shm_body_at(route->out.ring, route->out.line);
}

static void mark_busy(struct shm_route *route)
{
	if (sluice_list_empty(&route->busy))
		sluice_list_append(&shm_of(route)->busy, &route->busy);
}

/*
 * Called after writing all that fits. The reader must know if more waits, as it wakes us for that.
 */
static void note_remainder(struct shm_route *route)
{
	bool blocked = route->backlog.bytes || !sluice_list_empty(&route->unsent);

	if (route->err)
		return;
	if (blocked != route->blocked)
		atomic_store(&route->out.ring->writer_blocked, blocked);
	route->blocked = blocked;
	if (shm_is_owed(route) && route->awaited != route->out.position)
		sluice_shm_await(&route->route);
}

static void flush_backlog(struct shm_route *route)
{
	const void *envelope;
	size_t len;

	while ((envelope = sluice_backlog_peek(&route->backlog, &len))) {
		char *body = claim(route, len);

		if (!body)
			break;
		memcpy(body, envelope, len);
		publish(route, SHM_ENVELOPE, len);
		sluice_backlog_pop(&route->backlog);
		/* The backlog does not record which envelopes are awaited; most are. */
		sluice_shm_await(&route->route);
	}
	route->route.congested = route->backlog.bytes > SLUICE_BACKLOG_LIMIT;
}

void *sluice_shm_reserve(struct sluice_route *base, size_t len)
{
	struct shm_route *route = shm_route_of(base);
	char *body = likely(!route->backlog.bytes && !route->err) ? claim(route, len) : NULL;

	route->reserved_aside = !body;
	if (likely(body))
		return body;
	base->reserved = NULL;
	return shm_of(route)->aside;
}

/*
 * Marks the route busy so that ticks check on the peer: a sender that only retries has no pending
 * operation through which the peer's death would be noticed.
 */
static bool refuse(struct shm_route *route)
{
	route->refused = true;
	mark_busy(route);
	sluice_shm_await(&route->route);
	return false;
}

/*
 * The ring is full, so the envelope goes to the backlog. A send that would complete now is refused
 * instead, since the reader cannot reach the backlog without our help.
 */
static SLUICE_NOINLINE bool commit_aside(struct shm_route *route, size_t len, unsigned int flags)
{
	void *room;

	if (route->err)
		return true;
	if (flags & SLUICE_COMMIT_COMPLETES)
		return refuse(route);
	room = sluice_backlog_reserve(&route->backlog, len);
	if (!room) {
		sluice_shm_abandon(&route->route, -ENOMEM);
		return true;
	}
	memcpy(room, shm_of(route)->aside, len);
	sluice_backlog_commit(&route->backlog, len);
	mark_busy(route);
	flush_backlog(route);
	note_remainder(route);
	return true;
}

static struct sluice_bulk *first_unsent(struct shm_route *route)
{
	if (sluice_list_empty(&route->unsent))
		return NULL;
	return sluice_list_first(&route->unsent, struct sluice_bulk, link);
}

/* For an envelope that is awaited or has a bulk behind it. */
static SLUICE_NOINLINE bool commit_part(struct shm_route *route, size_t len, unsigned int flags)
{
	if (flags & SLUICE_COMMIT_COMPLETES && flags & SLUICE_COMMIT_MORE &&
	    sluice_bulks_unsent(&route->unsent, first_unsent(route)) >= SLUICE_MAX_UNSENT_BULKS) {
		/* Erase the refused body, or its words could be mistaken for later tags. */
		for (uint32_t i = 1; i < shm_record_lines(len); i++)
			atomic_store(shm_tag_at(route->out.ring, route->out.line + i), 0);
		return refuse(route);
	}
	publish(route, SHM_ENVELOPE, len);
	if (flags & SLUICE_COMMIT_AWAITED)
		sluice_shm_await(&route->route);
	return true;
}

bool sluice_shm_commit(struct sluice_route *base, size_t len, unsigned int flags)
{
	struct shm_route *route = shm_route_of(base);
	struct shm *shm = shm_of(route);

	if (unlikely(route->reserved_aside))
		return commit_aside(route, len, flags);
	if (unlikely(flags & (SLUICE_COMMIT_MORE | SLUICE_COMMIT_AWAITED)))
		return commit_part(route, len, flags);
	publish(route, SHM_ENVELOPE, len);
	if (unlikely(!fits(route, LINES_AHEAD + 1)))
		return true;
	base->reserved = shm_body_at(route->out.ring, route->out.line);
	/*
	 * Each line must be fetched from the reader's cache; in a stream, prefetching hides that.
	 */
	if (shm->streaming_to == route && shm->can_prefetch)
		sluice_prefetch_to_write(route->out.ring->lines[route->out.line + LINES_AHEAD]);
	shm->streaming_to = route;
	return true;
}

static void fill_pages(struct shm_route *route, struct sluice_bulk *bulk, uint16_t page, size_t len)
{
	char *pages = (char *)shm_of(route)->header + SHM_PAGES_OFFSET + (size_t)page * SHM_PAGE;
	bool timed = shm_piece_is_timed(bulk->sent, len) && bulk->layout->kind == SLUICE_CONTIGUOUS;
	uint64_t began_ns = timed ? sluice_monotonic_ns() : 0;

	shm_set_copying(route, true);
	sluice_layout_gather(bulk->layout, bulk->sent, pages, len);
	shm_set_copying(route, false);
	if (timed)
		sluice_shm_timed_bulk(
			route, bulk->len, len, sluice_monotonic_ns() - began_ns,
			atomic_load_explicit(&route->out.ring->reading_ps, memory_order_relaxed));
}

/* Without pages to lend, bulk still moves, through the ring itself. */
static bool send_piece(struct shm_route *route, struct sluice_bulk *bulk)
{
	size_t piece = sluice_clamp(sluice_align(bulk->len / PIECES_WANTED, SHM_PAGE),
				    SMALLEST_PIECE, LARGEST_PIECE);
	size_t len = sluice_min(bulk->len - bulk->sent, piece);
	struct shm_bulk *record = (struct shm_bulk *)claim(route, sizeof(*record));
	uint16_t page = SHM_NO_LOAN;

	if (!record)
		return false;
	if (route->shared || sluice_shm_share_segment(route))
		page = sluice_shm_pages_lend(route, sluice_align(len, SHM_PAGE) / SHM_PAGE,
					     route->out.position + 1);
	if (page != SHM_NO_LOAN) {
		fill_pages(route, bulk, page, len);
		*record = (struct shm_bulk){ bulk->name, bulk->sent, page, len };
		publish(route, SHM_BULK_PAGES, sizeof(*record));
	} else {
		len = sluice_min(len, route->route.max_envelope - sizeof(*record));
		record = route->lent_pages ? NULL :
					     (struct shm_bulk *)claim(route, sizeof(*record) + len);
		if (!record)
			return false;
		*record = (struct shm_bulk){ .name = bulk->name, .offset = bulk->sent };
		sluice_layout_gather(bulk->layout, bulk->sent, record + 1, len);
		publish(route, SHM_BULK, sizeof(*record) + len);
	}
	bulk->sent += len;
	bulk->released = bulk->sent;
	return true;
}

static void flush_bulks(struct shm_route *route)
{
	while (!sluice_list_empty(&route->unsent) && !route->backlog.bytes && !route->err) {
		struct sluice_bulk *bulk =
			sluice_list_first(&route->unsent, struct sluice_bulk, link);

		while (bulk->sent < bulk->len) {
			if (!send_piece(route, bulk))
				return;
		}
		sluice_list_remove(&bulk->link);
		bulk->mark = route->out.position;
		if (bulk->confirm)
			sluice_list_append(&route->unconfirmed, &bulk->link);
		else
			bulk->done(bulk, 0);
	}
}

static bool confirm_bulks(struct shm_route *route)
{
	bool any = false;

	while (!sluice_list_empty(&route->unconfirmed)) {
		struct sluice_bulk *bulk =
			sluice_list_first(&route->unconfirmed, struct sluice_bulk, link);

		if (sluice_before(route->consumed, (uint32_t)bulk->mark))
			break;
		sluice_list_remove(&bulk->link);
		bulk->done(bulk, 0);
		any = true;
	}
	return any;
}

static void collect(struct shm_route *route)
{
	sluice_shm_look_at_reader(route);
	sluice_shm_pages_collect(route, route->consumed);
}

bool sluice_shm_push(struct shm_route *route)
{
	uint32_t position = route->out.position;
	bool confirmed;

	if (route->err)
		return false;
	collect(route);
	flush_backlog(route);
	flush_bulks(route);
	confirmed = confirm_bulks(route);
	note_remainder(route);
	route->refused &= route->consumed != route->out.position;
	if (!shm_is_owed(route) && !route->lent_pages && !route->refused)
		sluice_list_detach(&route->busy);
	return confirmed || position != route->out.position;
}

void sluice_shm_send_bulk(struct sluice_route *base, struct sluice_bulk *bulk)
{
	struct shm_route *route = shm_route_of(base);

	if (route->ended) {
		bulk->done(bulk, route->err);
		return;
	}
	sluice_bulk_enqueue(&route->unsent, bulk, first_unsent(route));
	mark_busy(route);
	if (!route->err && route->lent_pages &&
	    bulk->len > sluice_shm_pages_allowed(route) * (size_t)SHM_PAGE)
		collect(route);
	flush_bulks(route);
	note_remainder(route);
}

size_t sluice_shm_room(struct sluice_route *base)
{
	struct shm_route *route = shm_route_of(base);

	if (route->backlog.bytes || !sluice_list_empty(&route->unsent))
		return 0;
	return (size_t)sluice_shm_pages_allowed(route) * SHM_PAGE;
}

static void fail_bulks(struct sluice_list *bulks, int err)
{
	while (!sluice_list_empty(bulks)) {
		struct sluice_bulk *bulk = sluice_list_first(bulks, struct sluice_bulk, link);

		sluice_list_remove(&bulk->link);
		bulk->done(bulk, err);
	}
}

/* A route's error may have come from the peer's network link, which says nothing of this. */
static bool has_stopped_reading(const struct shm_route *route)
{
	return (route->in.home && atomic_load(&route->in.home->closed)) ||
	       (route->header && atomic_load(&route->header->closed)) ||
	       sluice_shm_peer_exited(route);
}

void sluice_shm_stop_sending(struct shm_route *route)
{
	if (route->out.ring) {
		collect(route);
		atomic_store(&route->out.home->closed, true);
		sluice_shm_ring_doorbell(route);
	}
	/* Take the pages back only if the reader is gone: a stopped one may yet read them. */
	if (route->lent_pages && (route->err == -ESHUTDOWN || route->err == -ECONNREFUSED) &&
	    has_stopped_reading(route))
		sluice_shm_pages_collect(route, route->out.position);
	sluice_backlog_clear(&route->backlog);
	route->route.congested = false;
	sluice_list_detach(&route->busy);
	sluice_list_detach(&route->waiting);
	confirm_bulks(route);
	fail_bulks(&route->unconfirmed, route->err);
	fail_bulks(&route->unsent, route->err);
}
