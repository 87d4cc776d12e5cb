/*
 * The reader's side of the rings. A few recently active rings are watched at every poll, so that a
 * message costs one cache-line transfer. The writers of the rest ring a doorbell, so that idle
 * rings cost nothing.
 */
#include <errno.h>

#include "base/log.h"
#include "route/shm/internal.h"

/*
 * A rank that keeps polling takes only so much from a ring at a time. More would run ahead of its
 * receives, and be copied twice.
 */
#define RECORDS_PER_VISIT 64
#define BYTES_PER_VISIT (16 * SLUICE_KIB)
#define MOST_WATCHED 16
#define ALWAYS_WATCHED 4

void sluice_shm_watch(struct shm *shm, struct shm_route *route)
{
	route->active = true;
	if (!sluice_list_empty(&route->watched))
		return;
	sluice_list_append(&shm->watched, &route->watched);
	shm->watched_count++;
}

static void unwatch(struct shm *shm, struct shm_route *route)
{
	shm->watched_count -= !sluice_list_empty(&route->watched);
	sluice_list_detach(&route->watched);
}

/*
 * Doorbell bits are assigned round-robin. If two rings share a bit, both are checked when it rings.
 */
void sluice_shm_start_reading(struct shm *shm, struct shm_route *route)
{
	route->bit = SHM_HELLO_BIT + 1 + shm->next_bit++ % (SHM_MAX_PEERS - 1);
	route->same_bit = shm->by_bit[route->bit];
	shm->by_bit[route->bit] = route;
	sluice_shm_watch(shm, route);
}

void sluice_shm_stop_reading(struct shm *shm, struct shm_route *route)
{
	struct shm_route **at = &shm->by_bit[route->bit];

	unwatch(shm, route);
	if (!route->in.ring)
		return;
	while (*at != route)
		at = &(*at)->same_bit;
	*at = route->same_bit;
}

/*
 * On AMD processors a line that two caches share is slow to write: five times slower than one that
 * a single cache holds, if the cores are on different dies. Storing to each lent line after reading
 * it leaves ours the only copy, ready for the writer's next use; a prefetch does not. The byte
 * keeps its value, in case a damaged record names pages that are lent to another reader.
 */
static void unshare_lines(volatile char *pages, size_t len)
{
	if (!sluice_cpu_is_amd())
		return;
	for (size_t at = 0; at < len; at += SHM_LINE) {
		char byte = pages[at];

		pages[at] = byte;
	}
}

static void land(struct shm_route *route, const struct shm_bulk *bulk, char *payload, bool lent)
{
	bool timed = shm_piece_is_timed(bulk->offset, bulk->len);
	uint64_t began_ns = timed ? sluice_monotonic_ns() : 0;

	shm_set_copying(route, true);
	route->route.carrier->up->land(route->route.peer, bulk->name, bulk->offset, payload,
				       bulk->len);
	if (lent)
		unshare_lines(payload, bulk->len);
	shm_set_copying(route, false);
	if (timed)
		atomic_store_explicit(&route->in.ring->reading_ps,
				      (sluice_monotonic_ns() - began_ns) * 1000 / bulk->len,
				      memory_order_relaxed);
}

/* Each call at least doubles what is mapped, as far as the pages that every writer has backed. */
static void map_pages(struct shm_route *route, const struct shm_bulk *bulk, const char *payload)
{
	size_t ahead = sluice_min(bulk->first_page,
				  SHM_FIRST_PAGES - sluice_min(bulk->first_page, SHM_FIRST_PAGES));

	shm_set_copying(route, true);
	route->mapped_pages =
		bulk->first_page +
		shm_populate(payload, sluice_max(bulk->len, ahead * SHM_PAGE), MADV_POPULATE_READ);
}

static SLUICE_NOINLINE bool deliver_bulk(struct shm_route *route, union shm_tag tag,
					 const char *body)
{
	struct shm_bulk bulk;
	char *payload = (char *)body + sizeof(bulk);

	if (tag.len < sizeof(bulk))
		return false;
	memcpy(&bulk, body, sizeof(bulk));
	if (tag.type == SHM_BULK) {
		bulk.len = tag.len - sizeof(bulk);
	} else {
		if (bulk.first_page >= SHM_PAGES ||
		    bulk.len > (SHM_PAGES - bulk.first_page) * SHM_PAGE)
			return false;
		payload = (char *)route->header + SHM_PAGES_OFFSET +
			  (size_t)bulk.first_page * SHM_PAGE;
		if (bulk.first_page >= route->mapped_pages && bulk.len)
			map_pages(route, &bulk, payload);
		route->visited_pages += sluice_align(bulk.len, SHM_PAGE) / SHM_PAGE;
	}
	if (bulk.len)
		land(route, &bulk, payload, tag.type == SHM_BULK_PAGES);
	return true;
}

/* Pairs with the writer's release in publish(). */
static SLUICE_INLINE bool next_tag(const struct shm_cursor *in, union shm_tag *tag)
{
	tag->word = atomic_load_explicit(shm_tag_at(in->ring, in->line), memory_order_acquire);
	return tag->lap == in->lap && tag->type;
}

bool sluice_shm_ring_empty(const struct shm_route *route)
{
	union shm_tag tag;

	return !route->in.ring || !next_tag(&route->in, &tag);
}

static SLUICE_COLD void corrupt(struct shm *shm, struct shm_route *route)
{
	char text[SLUICE_ADDR_TEXT];

	shm->carrier.env->counters.malformed++;
	sluice_log_once("the memory shared with %s has been overwritten, and operations with it "
			"fail; look for a stray write in either process",
			sluice_addr_describe(&route->route.addr, text));
	sluice_shm_abandon(&route->route, -EIO);
	route->unreadable = true;
}

/* A writer that lends pages or a ring has sent us its segment, unless we had opened it. */
static SLUICE_COLD bool accept_segment(struct shm *shm, struct shm_route *route)
{
	sluice_shm_accept(shm);
	/* A route that is ending cannot wait for a free descriptor. */
	route->unreadable |= !route->header && route->err;
	return route->header;
}

static void ask_for_doorbell(struct shm_route *route)
{
	route->doorbell_requested = true;
	atomic_store(&route->in.ring->doorbell, route->bit + 1);
}

/* Follows the writer to another ring. False if the record is malformed. */
static bool follow(struct shm *shm, struct shm_route *route, union shm_tag tag, const char *body)
{
	struct shm_cursor *in = &route->in;
	struct shm_ring *spare = NULL;
	uint8_t number = *body;

	if (tag.len != sizeof(number) || (number == SHM_HOME) != (in->ring != in->home))
		return false;
	if (number != SHM_HOME) {
		if (number >= SHM_SPARE_RINGS)
			return false;
		spare = (struct shm_ring *)((char *)route->header + shm_spare_offset(number));
		if (spare->reader != shm->carrier.env->addr.incarnation)
			return false;
	}
	shm_cursor_advance(in, 1);
	shm_cursor_move(in, spare);
	route->doorbell_requested = false;
	atomic_store(&in->ring->doorbell, 0);
	sluice_shm_watch(shm, route);
	/* The writer may miss a new request for the doorbell, so a sleeper must poll again soon. */
	if (atomic_load(&shm->header->armed) == SHM_ARMED_FOR_RECORDS) {
		ask_for_doorbell(route);
		sluice_env_poll_within(shm->carrier.env, SLUICE_GRACE_TRANSFER_NS);
	}
	/* The writer may now reuse a spare ring that we have left. */
	atomic_store_explicit(&in->ring->consumed, in->position, memory_order_release);
	return true;
}

static SLUICE_COLD bool consume_move(struct shm *shm, struct shm_route *route, union shm_tag tag,
				     const char *body)
{
	if (!route->header && !accept_segment(shm, route))
		return false;
	if (follow(shm, route, tag, body))
		return true;
	corrupt(shm, route);
	return false;
}

/* False if the record must stay for a later poll. */
static SLUICE_INLINE bool consume(struct shm *shm, struct shm_route *route, union shm_tag tag)
{
	struct shm_cursor *in = &route->in;
	uint32_t lines = shm_record_lines(tag.len);
	const char *body = shm_body_at(in->ring, in->line);

	if (unlikely(lines > in->lines - in->line)) {
		corrupt(shm, route);
		return false;
	}
	if (likely(tag.type == SHM_ENVELOPE)) {
		if (unlikely(!shm->carrier.up->envelope(route->route.peer, body, tag.len)))
			return false;
	} else if (tag.type == SHM_MOVE) {
		return consume_move(shm, route, tag, body);
	} else if (tag.type == SHM_BULK_PAGES && !route->header && !accept_segment(shm, route)) {
		return false;
	} else if (tag.type != SHM_WRAP &&
		   (tag.type > SHM_WRAP || !deliver_bulk(route, tag, body))) {
		corrupt(shm, route);
		return false;
	}
	for (uint32_t i = 1; i < lines; i++)
		atomic_store_explicit(shm_tag_at(in->ring, in->line + i), 0, memory_order_relaxed);
	shm_cursor_advance(in, lines);
	atomic_store_explicit(&in->ring->consumed, in->position, memory_order_release);
	return true;
}

/* We have made room for a writer that needs it. */
static SLUICE_NOINLINE void tell_writer(struct shm_route *route)
{
	struct shm_ring *ring = route->in.ring;

	if (atomic_load(&ring->writer_asleep) && atomic_exchange(&ring->writer_asleep, false))
		sluice_shm_wake(route);
	else
		sluice_shm_wait_for_peer(route);
}

/*
 * What a record counts against BYTES_PER_VISIT. A record of lent pages counts as two pages, the
 * least that it carries except at a bulk's end.
 */
static SLUICE_INLINE uint32_t visit_bytes(union shm_tag tag)
{
	return tag.type == SHM_BULK_PAGES ?
		       BYTES_PER_VISIT / 2 :
		       sluice_max(tag.len, BYTES_PER_VISIT / RECORDS_PER_VISIT);
}

/* Whether a visit has taken all that can have been waiting when it began, at `began`. */
static bool has_caught_up(const struct shm_route *route, uint32_t began)
{
	return route->in.position - began >= route->in.lines ||
	       route->visited_pages > SHM_FIRST_PAGES;
}

static SLUICE_INLINE bool visit(struct shm *shm, struct shm_route *route, bool thorough)
{
	union shm_tag tag;
	uint32_t began = route->in.position, bytes = 0;

	if (!next_tag(&route->in, &tag))
		return false;
	if (unlikely(!route->route.peer || route->unreadable) &&
	    (route->unreadable || !shm->carrier.up->meet(shm->carrier.owner, &route->route)))
		return false;
	shm->carrier.env->ran_ahead = false;
	route->visited_pages = 0;
	while (consume(shm, route, tag)) {
		if (!next_tag(&route->in, &tag) || shm->carrier.env->ran_ahead)
			break;
		bytes += visit_bytes(tag);
		if (shm->carrier.env->catching_up || thorough ? has_caught_up(route, began) :
								bytes >= BYTES_PER_VISIT)
			break;
	}
	route->active = true;
	if (unlikely(route->doorbell_requested) && !thorough &&
	    !sluice_list_empty(&route->watched) &&
	    atomic_load(&shm->header->armed) != SHM_ARMED_FOR_RECORDS) {
		route->doorbell_requested = false;
		atomic_store_explicit(&route->in.ring->doorbell, 0, memory_order_relaxed);
	}
	if (unlikely(atomic_load_explicit(&route->in.ring->writer_waits, memory_order_relaxed)))
		tell_writer(route);
	return route->in.position != began;
}

static void notice_close(struct shm_route *route)
{
	if (route->in.ring && atomic_load(&route->in.home->closed))
		sluice_shm_abandon(&route->route, -ESHUTDOWN);
}

static SLUICE_INLINE bool answer_bit(struct shm *shm, uint32_t bit, bool thorough)
{
	bool worked = false;

	for (struct shm_route *route = shm->by_bit[bit]; route; route = route->same_bit) {
		worked |= visit(shm, route, thorough);
		notice_close(route);
		if (shm->watched_count < MOST_WATCHED || !sluice_shm_ring_empty(route))
			sluice_shm_watch(shm, route);
	}
	return worked;
}

/* New rings join the end of the watched list, and are read at once. */
static bool answer_hellos(struct shm *shm, bool thorough)
{
	struct sluice_list *last = shm->watched.prev;
	bool worked = false;

	sluice_shm_read_hellos(shm);
	while ((last = last->next) != &shm->watched)
		worked |= visit(shm, container_of(last, struct shm_route, watched), thorough);
	return worked;
}

static SLUICE_NOINLINE bool answer_doorbell(struct shm *shm, bool thorough)
{
	bool worked = false;

	for (uint64_t words = atomic_exchange(&shm->header->summary, 0); words;
	     words &= words - 1) {
		uint32_t word = __builtin_ctzll(words);

		for (uint64_t bits = atomic_exchange(&shm->header->doorbell[word], 0); bits;
		     bits &= bits - 1) {
			uint32_t bit = 64 * word + __builtin_ctzll(bits);

			worked |= bit == SHM_HELLO_BIT ? answer_hellos(shm, thorough) :
							 answer_bit(shm, bit, thorough);
		}
	}
	return worked;
}

bool sluice_shm_read_rings(struct shm *shm, bool thorough)
{
	struct shm_route *route;
	bool worked = false;

	sluice_list_for_each(&shm->watched, route, watched)
		worked |= visit(shm, route, thorough);
	if (unlikely(atomic_load_explicit(&shm->header->summary, memory_order_relaxed)))
		worked |= answer_doorbell(shm, thorough);
	return worked;
}

/*
 * We keep polling a ring for one more tick after asking for its doorbell, so that a write which
 * missed the request is still seen.
 */
void sluice_shm_unwatch_idle(struct shm *shm)
{
	struct shm_route *route;

	sluice_list_for_each_safe(&shm->watched, route, watched) {
		bool quiet = !route->active && shm->watched_count > ALWAYS_WATCHED &&
			     atomic_load(&route->in.home->can_ring) && sluice_shm_ring_empty(route);

		notice_close(route);
		if (!atomic_load(&route->in.home->can_ring))
			atomic_store(&route->in.home->heartbeat,
				     shm_heartbeat_at(shm->carrier.env->clock.now_ns));
		route->active = false;
		if (quiet && !route->doorbell_requested)
			ask_for_doorbell(route);
		else if (quiet && !route->err)
			unwatch(shm, route);
	}
}

bool sluice_shm_ask_for_doorbells(struct shm *shm)
{
	struct shm_route *route;
	bool unsure = false;

	sluice_list_for_each(&shm->watched, route, watched) {
		unsure |= !route->doorbell_requested || !sluice_shm_ring_empty(route);
		if (!route->doorbell_requested) {
			ask_for_doorbell(route);
			route->active = true;
		}
	}
	return unsure;
}
