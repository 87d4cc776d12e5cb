#include "proto/transfer/pipeline.h"

#include <stdlib.h>

#include "proto/transfer/stripe.h"

/* Bounce buffers that one peer must leave, so that one which stops reading blocks no other. */
#define BUFFERS_FOR_OTHERS 2
/* Far longer than a peer takes to answer unless it is stopped or cut off. */
#define SPILL_NS (250 * SLUICE_MS)
/* More than any peer has bounce buffers. It bounds what a broken one can make us hold. */
#define MAX_READS 64

struct chunk {
	struct sluice_list link;    /* in its peer's chunks */
	struct sluice_list bounced; /* in the pipeline's chunks, while it has `buffer` */
	struct sluice_paths *paths;
	struct sluice_bulk *bulk; /* NULL once forgotten */
	uint64_t offset;
	uint32_t len, id;
	struct sluice_exposure buffer; /* its path is NULL while the route has the chunk */
	struct sluice_bulk part;       /* what the route has */
};

struct read {
	struct sluice_list link;
	struct sluice_peer *peer;
	struct sluice_wire_chunk wire;
	struct sluice_copy copy;
};

void sluice_pipeline_init(struct sluice_pipeline *pipeline)
{
	sluice_list_init(&pipeline->senders);
	sluice_list_init(&pipeline->chunks);
}

static struct sluice_pipeline *pipeline_of(const struct sluice_paths *paths)
{
	return &paths->peer->engine->pipeline;
}

/*
 * Under half a chunk takes no more packets on the route than a CHUNK, a read and an answer would.
 */
static size_t least_bulk(const struct sluice_path *path)
{
	return path->lane->bounce_count ? path->lane->chunk_bytes / 2 : SIZE_MAX;
}

/* Whether some path is up for a bulk of this length. Those that are not may begin to connect. */
static bool has_path_for(struct sluice_paths *paths, size_t len)
{
	bool any = false;

	for (struct sluice_path *path = paths->first; path; path = path->next)
		any |= len >= least_bulk(path) && sluice_path_want(path, len);
	return any;
}

/* Peers with bulks waiting get equal parts of a lane's bounce buffers. */
static uint32_t quota(const struct sluice_paths *paths, const struct sluice_path *path)
{
	uint32_t count = path->lane->bounce_count;

	return sluice_clamp(count / sluice_max(pipeline_of(paths)->sender_count, 1), 1,
			    count - sluice_min(count - 1, BUFFERS_FOR_OTHERS));
}

/*
 * How many chunks the path may have, if it is not to be the last to finish: as many as it moves in
 * the time that any one other path would need for all the rest.
 */
static uint64_t worth_having(const struct sluice_paths *paths, const struct sluice_path *path,
			     const struct sluice_bulk *bulk)
{
	uint64_t own_ps = sluice_stripe_ps_per_byte(path), most = UINT64_MAX;
	uint64_t left = (bulk->len - bulk->sent - 1) / path->lane->chunk_bytes + 1;

	for (const struct sluice_path *other = paths->first; other; other = other->next) {
		if (other->chunks && sluice_stripe_ps_per_byte(other) < own_ps)
			most = sluice_min(most, (other->chunks + left) *
							sluice_stripe_ps_per_byte(other) / own_ps);
	}
	return most;
}

static void set_spill_time(struct sluice_engine *engine)
{
	engine->pipeline.spill_ns = sluice_clock_refresh(&engine->env->clock) + SPILL_NS;
}

/* Copies the chunk into a bounce buffer of the path, and tells the peer. False if none is free. */
static bool bounce(struct chunk *chunk, struct sluice_path *path, uint8_t flags)
{
	struct sluice_pipeline *pipeline = pipeline_of(chunk->paths);
	struct sluice_peer *peer = chunk->paths->peer;
	void *buffer = path->lane->ops->take_bounce(path, &chunk->buffer);

	if (!buffer)
		return false;
	sluice_layout_gather(chunk->bulk->layout, chunk->offset, buffer, chunk->len);
	chunk->buffer.path = path;
	chunk->buffer.key.lane = path->lane->id;
	chunk->id = ++pipeline->last_id;
	path->chunks++;
	path->uses++;
	sluice_list_append(&pipeline->chunks, &chunk->bounced);
	sluice_peer_tell(peer,
			 &(struct sluice_wire_chunk){ SLUICE_ENV_CHUNK, flags, chunk->id,
						      chunk->bulk->name, chunk->len, chunk->offset,
						      chunk->buffer.key },
			 sizeof(struct sluice_wire_chunk),
			 flags & SLUICE_CHUNK_LAST ? SLUICE_COMMIT_AWAITED : SLUICE_COMMIT_MORE);
	/* The answer wakes nobody, so the progress thread must be ready for it. */
	sluice_env_poll_within(peer->engine->env, SLUICE_GRACE_LOCAL_NS);
	return true;
}

static void unbounce(struct chunk *chunk, bool moved)
{
	struct sluice_path *path = chunk->buffer.path;

	path->lane->ops->give_bounce(path->lane, &chunk->buffer, moved ? chunk->len : 0);
	path->chunks--;
	pipeline_of(chunk->paths)->clogged = false;
	chunk->buffer.path = NULL;
	sluice_list_remove(&chunk->bounced);
}

/* Sends the bulk's next chunk by the path. False without a bounce buffer, or memory. */
static bool cut_chunk(struct sluice_paths *paths, struct sluice_path *path,
		      struct sluice_bulk *bulk, uint8_t flags)
{
	struct chunk *chunk = calloc(1, sizeof(*chunk));

	if (!chunk)
		return false;
	chunk->paths = paths;
	chunk->bulk = bulk;
	chunk->offset = bulk->sent;
	chunk->len = sluice_min(bulk->len - bulk->sent, path->lane->chunk_bytes);
	if (bulk->sent + chunk->len == bulk->len)
		flags |= SLUICE_CHUNK_LAST;
	if (!bounce(chunk, path, flags)) {
		free(chunk);
		return false;
	}
	sluice_list_append(&paths->chunks, &chunk->link);
	bulk->sent += chunk->len;
	bulk->chunks++;
	return true;
}

/* A bulk is queued only while it has bytes that no chunk has taken. */
static void dequeue(struct sluice_paths *paths, struct sluice_bulk *bulk)
{
	sluice_list_detach(&bulk->link);
	if (!sluice_list_empty(&paths->bulks) || sluice_list_empty(&paths->turn))
		return;
	sluice_list_detach(&paths->turn);
	pipeline_of(paths)->sender_count--;
}

/*
 * A path with nothing outstanding gets one chunk, so that the peer starts at once. Later batches
 * are half of the quota, so that the peer reads one half while we refill the other.
 */
static bool send_batch(struct sluice_paths *paths, struct sluice_path *path,
		       struct sluice_bulk *bulk)
{
	uint32_t allowed = sluice_min(quota(paths, path), worth_having(paths, path, bulk));
	uint32_t count, sent = 0;

	if (path->chunks >= allowed)
		return false;
	count = path->chunks ? sluice_min(allowed - path->chunks, (allowed + 1) / 2) : 1;
	while (sent < count && bulk->sent < bulk->len) {
		if (!cut_chunk(paths, path, bulk, sent + 1 == count ? SLUICE_CHUNK_LAST : 0)) {
			if (sent)
				sluice_peer_await(paths->peer);
			break;
		}
		sent++;
	}
	return sent;
}

static bool holds_buffers(const struct sluice_paths *paths)
{
	const struct sluice_path *path = paths->first;

	while (path && !path->chunks)
		path = path->next;
	return path;
}

/* Gives the route each of the peer's bulks that has no chunk under way. */
static void give_to_route(struct sluice_paths *paths)
{
	struct sluice_route *route = paths->peer->route;
	struct sluice_list leaving;
	struct sluice_bulk *bulk;

	/* Move them to a private list first, since a done() may queue others. */
	sluice_list_init(&leaving);
	sluice_list_for_each_safe(&paths->bulks, bulk, link) {
		if (bulk->chunks)
			continue;
		dequeue(paths, bulk);
		sluice_list_append(&leaving, &bulk->link);
	}
	sluice_list_for_each_safe(&leaving, bulk, link) {
		sluice_list_remove(&bulk->link);
		route->ops->send_bulk(route, bulk);
	}
}

/* Sends one batch on each of the peer's paths that has room. Returns whether any had. */
static bool take_turn(struct sluice_paths *paths)
{
	struct sluice_bulk *bulk = sluice_list_first(&paths->bulks, struct sluice_bulk, link);
	bool any_up = false, sent = false;

	for (struct sluice_path *path = paths->first; path; path = path->next) {
		if (bulk->sent == bulk->len || bulk->len < least_bulk(path) ||
		    !sluice_path_connect(path))
			continue;
		any_up = true;
		sent |= send_batch(paths, path, bulk);
	}
	if (bulk->sent == bulk->len)
		dequeue(paths, bulk);
	/* With no chunk anywhere, no answer will come to bring another turn. */
	else if (!any_up || !sluice_pipeline_is_busy(pipeline_of(paths)) ||
		 (pipeline_of(paths)->clogged && !holds_buffers(paths)))
		give_to_route(paths);
	return sent;
}

/* Peers take turns until none can send. */
static void send_more(struct sluice_pipeline *pipeline)
{
	for (uint32_t passed = 0; passed < pipeline->sender_count;) {
		struct sluice_paths *paths =
			sluice_list_first(&pipeline->senders, struct sluice_paths, turn);
		uint32_t count = pipeline->sender_count;

		sluice_list_remove(&paths->turn);
		sluice_list_append(&pipeline->senders, &paths->turn);
		passed = take_turn(paths) || count != pipeline->sender_count ? 0 : passed + 1;
	}
}

static void enqueue(struct sluice_paths *paths, struct sluice_bulk *bulk)
{
	struct sluice_pipeline *pipeline = pipeline_of(paths);

	sluice_list_append(&paths->bulks, &bulk->link);
	if (!sluice_list_empty(&paths->turn))
		return;
	if (!pipeline->sender_count++)
		set_spill_time(paths->peer->engine);
	sluice_list_append(&pipeline->senders, &paths->turn);
}

void sluice_pipeline_send(struct sluice_peer *peer, struct sluice_bulk *bulk)
{
	struct sluice_paths *paths = bulk->len ? sluice_peer_paths(peer) : peer->paths;

	/* A primed bulk may have been cut short by its receiver. */
	bulk->sent = sluice_min(bulk->sent, bulk->len);
	if (!bulk->chunks &&
	    (!paths || bulk->sent == bulk->len || !has_path_for(paths, bulk->len))) {
		peer->route->ops->send_bulk(peer->route, bulk);
		return;
	}
	sluice_list_init(&bulk->link);
	bulk->started = true;
	if (bulk->sent < bulk->len)
		enqueue(paths, bulk);
	send_more(&peer->engine->pipeline);
	/* The envelope before the bulk must leave, even if no bounce buffer was free. */
	sluice_peer_await(peer);
}

size_t sluice_pipeline_room(struct sluice_peer *peer)
{
	struct sluice_path *path = sluice_peer_best_path(peer);

	return sluice_min(peer->route->ops->room(peer->route), path ? least_bulk(path) : SIZE_MAX);
}

/* Only an idle pipeline is primed, since these chunks are outside any quota. */
bool sluice_pipeline_can_prime(struct sluice_peer *peer, size_t len)
{
	struct sluice_path *path = sluice_peer_best_path(peer);

	return path && len >= least_bulk(path) &&
	       !sluice_pipeline_is_busy(&peer->engine->pipeline) && sluice_path_connect(path);
}

void sluice_pipeline_prime(struct sluice_peer *peer, struct sluice_bulk *bulk)
{
	struct sluice_path *path = sluice_peer_best_path(peer);

	if (path && path->lane->bounce_count)
		cut_chunk(peer->paths, path, bulk, SLUICE_CHUNK_EARLY | SLUICE_CHUNK_LAST);
}

void sluice_pipeline_forget(struct sluice_peer *peer, struct sluice_bulk *bulk)
{
	struct chunk *chunk;

	if (!bulk->chunks)
		return;
	sluice_list_for_each(&peer->paths->chunks, chunk, link) {
		if (chunk->bulk == bulk)
			chunk->bulk = NULL;
	}
}

/* Frees the chunk, and ends its bulk if nothing else is left of that. */
static void end_chunk(struct chunk *chunk, int err)
{
	struct sluice_paths *paths = chunk->paths;
	struct sluice_bulk *bulk = chunk->bulk;

	sluice_list_remove(&chunk->link);
	free(chunk);
	if (!bulk)
		return;
	bulk->chunks--;
	bulk->err = bulk->err ?: err;
	if (!bulk->started || bulk->chunks || (bulk->sent < bulk->len && !bulk->err))
		return;
	dequeue(paths, bulk);
	bulk->done(bulk, bulk->err);
}

static void part_done(struct sluice_bulk *part, int err)
{
	struct chunk *chunk = container_of(part, struct chunk, part);
	struct sluice_pipeline *pipeline = pipeline_of(chunk->paths);

	end_chunk(chunk, err);
	if (!err)
		send_more(pipeline);
}

static void retry(struct chunk *chunk, const struct sluice_path *failed)
{
	struct sluice_route *route = chunk->paths->peer->route;
	struct sluice_bulk *bulk = chunk->bulk;

	if (bulk && !bulk->started)
		bulk->sent = 0;
	if (!bulk || !bulk->started || chunk->offset >= bulk->len) {
		end_chunk(chunk, 0);
		return;
	}
	chunk->len = sluice_min(chunk->len, bulk->len - chunk->offset);
	/* Paths are tried in their order, so a chunk that fails on all comes to the route. */
	for (struct sluice_path *path = failed->next; path; path = path->next) {
		if (chunk->len <= path->lane->chunk_bytes && sluice_path_connect(path) &&
		    bounce(chunk, path, SLUICE_CHUNK_LAST))
			return;
	}
	chunk->part = (struct sluice_bulk){ .layout = bulk->layout,
					    .sent = chunk->offset,
					    .len = chunk->offset + chunk->len,
					    .name = bulk->name,
					    .confirm = bulk->confirm,
					    .urgent = true,
					    .done = part_done };
	route->ops->send_bulk(route, &chunk->part);
}

bool sluice_on_chunk_ack(struct sluice_peer *peer, const void *envelope, size_t len)
{
	const struct sluice_wire_word ack = *(const struct sluice_wire_word *)envelope;
	struct chunk *chunk;

	if (!peer->paths)
		return sluice_peer_malformed(peer);
	sluice_list_for_each(&peer->paths->chunks, chunk, link) {
		struct sluice_path *path = chunk->buffer.path;

		if (!path || chunk->id != ack.value)
			continue;
		unbounce(chunk, !(ack.flags & SLUICE_CHUNK_FAILED));
		if (ack.flags & SLUICE_CHUNK_FAILED)
			retry(chunk, path);
		else
			end_chunk(chunk, 0);
		if (peer->engine->pipeline.sender_count)
			set_spill_time(peer->engine);
		/* Wait for the rest of the batch, so that the next batch is as large. */
		if (ack.flags & (SLUICE_CHUNK_LAST | SLUICE_CHUNK_FAILED))
			send_more(&peer->engine->pipeline);
		return true;
	}
	return sluice_peer_malformed(peer);
}

static void land(struct sluice_copy *copy, uint64_t offset, const void *data, size_t len)
{
	struct read *read = container_of(copy, struct read, copy);

	read->peer->route->carrier->up->land(read->peer, read->wire.name,
					     read->wire.offset + offset, data, len);
}

/* The answers to one batch share a packet, unless one of them is a failure. */
static void answer(struct sluice_peer *peer, const struct sluice_wire_chunk *wire, int err)
{
	bool last = err || wire->flags & SLUICE_CHUNK_LAST || !peer->paths->read_count;
	struct sluice_wire_word ack = { SLUICE_ENV_CHUNK_ACK,
					(last ? SLUICE_CHUNK_LAST : 0) |
						(err ? SLUICE_CHUNK_FAILED : 0),
					wire->id };

	sluice_peer_tell(peer, &ack, sizeof(ack), last ? 0 : SLUICE_COMMIT_MORE);
}

static void read_done(struct sluice_copy *copy, int err)
{
	struct read *read = container_of(copy, struct read, copy);

	read->peer->paths->read_count--;
	sluice_list_remove(&read->link);
	answer(read->peer, &read->wire, err);
	free(read);
}

void sluice_pipeline_read(struct sluice_peer *peer, const struct sluice_wire_chunk *wire)
{
	struct sluice_path *path = sluice_peer_path_on(peer, wire->key.lane);
	struct read *read = NULL;
	int err;

	/* One chunk is one request, so it lands whole or not at all. */
	if (path && wire->len && wire->len <= path->lane->chunk_bytes &&
	    peer->paths->read_count < MAX_READS)
		read = malloc(sizeof(*read));
	if (!read) {
		answer(peer, wire, -FI_EAGAIN);
		return;
	}
	*read = (struct read){
		.peer = peer,
		.wire = *wire,
		.copy = { .len = wire->len, .key = wire->key, .land = land, .done = read_done },
	};
	sluice_list_append(&peer->paths->reads, &read->link);
	peer->paths->read_count++;
	err = path->lane->ops->copy(path, &read->copy);
	if (err)
		read_done(&read->copy, err);
}

void sluice_pipeline_spill(struct sluice_engine *engine)
{
	struct sluice_pipeline *pipeline = &engine->pipeline;

	for (uint32_t turns = pipeline->sender_count; turns && pipeline->sender_count; turns--) {
		struct sluice_paths *paths =
			sluice_list_first(&pipeline->senders, struct sluice_paths, turn);

		sluice_list_remove(&paths->turn);
		sluice_list_append(&pipeline->senders, &paths->turn);
		if (!holds_buffers(paths))
			give_to_route(paths);
	}
	pipeline->clogged = true;
	set_spill_time(engine);
}

void sluice_pipeline_check(struct sluice_engine *engine)
{
	struct chunk *chunk;

	sluice_list_for_each(&engine->pipeline.chunks, chunk, bounced)
		chunk->paths->peer->route->ops->expect(chunk->paths->peer->route);
}

/* The route has already ended the chunks that it had. */
void sluice_pipeline_lose(struct sluice_peer *peer)
{
	struct sluice_paths *paths = peer->paths;
	struct chunk *chunk;

	if (!paths)
		return;
	for (struct sluice_path *path = paths->first; path; path = path->next)
		path->down_until_ns = SLUICE_NEVER;
	for (struct sluice_path *path = paths->first; path; path = path->next) {
		if (path->lane->ops->lost)
			path->lane->ops->lost(path, peer->err);
	}
	sluice_list_for_each_safe(&paths->chunks, chunk, link) {
		unbounce(chunk, false);
		end_chunk(chunk, peer->err);
	}
	give_to_route(paths);
	send_more(&peer->engine->pipeline);
}

void sluice_pipeline_free(struct sluice_peer *peer)
{
	struct chunk *chunk;
	struct read *read;

	if (!peer->paths)
		return;
	sluice_list_for_each_safe(&peer->paths->chunks, chunk, link)
		free(chunk);
	sluice_list_for_each_safe(&peer->paths->reads, read, link)
		free(read);
	sluice_stripe_free(peer->paths);
	free(peer->paths);
}
