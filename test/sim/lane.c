#include "lane.h"

#include <errno.h>

#include "heap.h"

#define CHUNKS_OUT 6

struct lane {
	struct sluice_lane lane;
	struct sim_link *link;
	struct sluice_list moving, finished;
	struct sluice_list bulks; /* of all routes, in the order given */
	uint64_t wire_free_ns;
};

struct lane_bulk {
	struct sluice_list link;
	struct sluice_route *route;
	struct sluice_bulk *bulk;
};

/* Offers a chunk; or without one, releases `len` bytes of the oldest bulk. */
struct control {
	uint64_t token, offset;
	uint32_t name, len;
};

struct window {
	struct sluice_list link;
	struct lane *lane;
	struct sluice_route *route; /* NULL once the peer is lost */
	struct sluice_layout layout;
	size_t len;
	enum sluice_access access;
	uint64_t token;
	char chunk[]; /* in a window that the lane opened itself */
};

struct transfer {
	struct sim_event event;
	struct sluice_list link;
	struct lane *lane;
	struct sluice_route *route;
	struct sluice_copy *copy; /* NULL when it reads an offered chunk */
	struct control offer;
	char *chunk;
	int err;
};

struct sim_lanes sim_lanes;

static struct sluice_list windows = { &windows, &windows }, chunks = { &chunks, &chunks };
static uint64_t last_token;

static struct lane *lane_of(struct sluice_lane *lane)
{
	return container_of(lane, struct lane, lane);
}

static struct window *find_window(struct sluice_list *list, uint64_t token)
{
	struct window *window;

	sluice_list_for_each(list, window, link) {
		if (window->token == token && window->route)
			return window;
	}
	return NULL;
}

static void close_window(struct window *window)
{
	sluice_list_remove(&window->link);
	sim_free(window);
}

static void offer_chunk(struct lane *lane, struct sluice_route *route, struct sluice_bulk *bulk)
{
	uint32_t len = sluice_min(bulk->len - bulk->sent, sim_lanes.chunk_bytes);
	struct window *window = sim_resize(NULL, sizeof(*window) + len);
	struct control offer = { ++last_token, bulk->sent, bulk->name, len };

	*window = (struct window){ .lane = lane, .route = route, .len = len, .token = offer.token };
	sluice_list_append(&chunks, &window->link);
	sluice_layout_gather(bulk->layout, bulk->sent, window->chunk, len);
	bulk->sent += len;
	sluice_flow_send_control(route, &offer, sizeof(offer), SLUICE_COMMIT_AWAITED);
}

static void offer_more(struct lane *lane, struct sluice_route *route)
{
	uint64_t room = CHUNKS_OUT * (uint64_t)sim_lanes.chunk_bytes;
	struct lane_bulk *queued;

	sluice_list_for_each(&lane->bulks, queued, link) {
		struct sluice_bulk *bulk = queued->bulk;

		if (queued->route != route)
			continue;
		while (bulk->sent < bulk->len && bulk->sent - bulk->released < room)
			offer_chunk(lane, route, bulk);
		room -= sluice_min(room, bulk->sent - bulk->released);
	}
}

static bool lane_send_bulk(struct sluice_lane *lane, struct sluice_route *route,
			   struct sluice_bulk *bulk)
{
	struct lane_bulk *queued;

	if (!sim_lanes.chunk_bytes || bulk->len < sim_lanes.chunk_bytes / 2 ||
	    sim_chance(sim_lanes.refusal))
		return false;
	queued = sim_alloc(sizeof(*queued));
	queued->route = route;
	queued->bulk = bulk;
	sluice_list_append(&lane_of(lane)->bulks, &queued->link);
	lane->active = true;
	offer_more(lane_of(lane), route);
	return true;
}

static struct lane_bulk *oldest_bulk(struct lane *lane, const struct sluice_route *route)
{
	struct lane_bulk *queued;

	sluice_list_for_each(&lane->bulks, queued, link) {
		if (queued->route == route)
			return queued;
	}
	return NULL;
}

static void end_bulk(struct lane_bulk *queued, int err)
{
	struct sluice_bulk *bulk = queued->bulk;

	sluice_list_remove(&queued->link);
	sim_free(queued);
	bulk->done(bulk, err);
}

static void release(struct lane *lane, struct sluice_route *route, uint32_t len)
{
	struct lane_bulk *queued = oldest_bulk(lane, route);

	sim_check(queued);
	queued->bulk->released += len;
	if (queued->bulk->released == queued->bulk->len)
		end_bulk(queued, 0);
	offer_more(lane, route);
}

static int lane_expose(struct sluice_lane *lane, struct sluice_route *route,
		       struct sluice_layout *layout, size_t len, enum sluice_access access,
		       struct sluice_exposure *exposure)
{
	struct window *window;

	sim_check(len <= layout->len);
	if (sim_chance(sim_lanes.refusal))
		return -EAGAIN;
	window = sim_alloc(sizeof(*window));
	*window = (struct window){ .lane = lane_of(lane),
				   .route = route,
				   .layout = *layout,
				   .len = len,
				   .access = access,
				   .token = ++last_token };
	sluice_list_append(&windows, &window->link);
	*exposure = (struct sluice_exposure){
		{ .addr = (uintptr_t)layout->base, .token = window->token }, window
	};
	sim_lanes.exposures++;
	return 0;
}

static void lane_unexpose(struct sluice_lane *lane, struct sluice_route *route,
			  struct sluice_exposure *exposure)
{
	close_window(exposure->hold);
	sim_lanes.exposures--;
}

/* What the key, and any shape, name in a window. They must stay within it. */
static struct sluice_layout far_end(const struct sluice_copy *copy, const struct window *window)
{
	struct sluice_layout theirs = window->layout;
	uint64_t offset = copy->key.addr - (uintptr_t)theirs.base, len = copy->len;

	sim_check(theirs.kind == SLUICE_CONTIGUOUS || (!offset && !copy->remote));
	if (copy->remote) {
		struct iovec extent = sluice_layout_extent(copy->remote);

		sim_check(copy->len <= copy->remote->len);
		offset = (uintptr_t)extent.iov_base - (uintptr_t)theirs.base;
		len = extent.iov_len;
		theirs = *copy->remote;
	} else if (offset) {
		sluice_layout_contiguous(&theirs, theirs.base + offset, len);
	}
	sim_check(offset <= window->len && len <= window->len - offset);
	return theirs;
}

static int move(struct sluice_copy *copy)
{
	size_t len = sim_chance(sim_lanes.failure) ? sim_below(copy->len) : copy->len;
	struct window *window = find_window(&windows, copy->key.token);
	struct sluice_layout theirs;

	if (!window) {
		sim_lanes.stale_keys++;
		return -EACCES;
	}
	sim_check(copy->len <= copy->layout->len);
	sim_check(window->access == (copy->write ? SLUICE_PEER_WRITES : SLUICE_PEER_READS));
	theirs = far_end(copy, window);
	if (copy->write)
		sluice_layout_copy(&theirs, copy->layout, len);
	else
		sluice_layout_copy(copy->layout, &theirs, len);
	sim_lanes.copies++;
	return len == copy->len ? 0 : -EIO;
}

static int read_chunk(struct transfer *transfer)
{
	struct window *window = find_window(&chunks, transfer->offer.token);

	if (!window)
		return -EACCES;
	transfer->chunk = memcpy(sim_resize(NULL, window->len), window->chunk, window->len);
	close_window(window);
	sim_lanes.chunks++;
	return 0;
}

static void arrive(struct sim_event *event)
{
	struct transfer *transfer = container_of(event, struct transfer, event);
	struct lane *lane = transfer->lane;

	sim_lanes.moving--;
	transfer->err = transfer->copy ? move(transfer->copy) : read_chunk(transfer);
	sluice_list_remove(&transfer->link);
	sluice_list_append(&lane->finished, &transfer->link);
	lane->link->wake(lane->link);
}

/* A read or a write is a round trip, and a lane's payloads cross the wire one after another. */
static struct transfer *start(struct lane *lane, struct sluice_route *route, uint64_t len)
{
	struct transfer *transfer = sim_alloc(sizeof(*transfer));

	*transfer = (struct transfer){ .event.fire = arrive, .lane = lane, .route = route };
	sim_link_work(lane->link, sim_net.cpu_packet_ns);
	lane->wire_free_ns = sluice_max(lane->wire_free_ns, lane->link->cpu_free_ns) +
			     len * lane->lane.costs.copy_ps_per_byte / 1000;
	sluice_list_append(&lane->moving, &transfer->link);
	sim_lanes.moving++;
	lane->lane.active = true;
	sim_schedule(&transfer->event, lane->wire_free_ns + 2 * (uint64_t)sim_net.latency_ns);
	return transfer;
}

static int lane_copy(struct sluice_lane *lane, struct sluice_route *route, struct sluice_copy *copy)
{
	if (sim_chance(sim_lanes.refusal))
		return -EAGAIN;
	if (!sim_lanes.immediate) {
		start(lane_of(lane), route, copy->len)->copy = copy;
		return 0;
	}
	sim_link_work(lane_of(lane)->link,
		      lane->costs.copy_setup_ns + copy->len * lane->costs.copy_ps_per_byte / 1000);
	copy->done(copy, move(copy));
	return 0;
}

static bool lane_control(struct sluice_lane *lane, struct sluice_route *route, const void *data,
			 size_t len)
{
	struct control control;

	if (!sim_lanes.chunk_bytes)
		return true;
	sim_check(len == sizeof(control));
	memcpy(&control, data, len);
	if (control.token)
		start(lane_of(lane), route, control.len)->offer = control;
	else
		release(lane_of(lane), route, control.len);
	return true;
}

static void destroy(struct transfer *transfer)
{
	sim_lanes.moving -= !!transfer->event.place;
	sim_cancel(&transfer->event);
	sluice_list_remove(&transfer->link);
	sim_free(transfer->chunk);
	sim_free(transfer);
}

static void land(struct transfer *transfer)
{
	struct sluice_route *route = transfer->route;
	struct control offer = transfer->offer, receipt = { .len = offer.len };

	route->carrier->up->land(route->peer, offer.name, offer.offset, transfer->chunk, offer.len);
	sluice_flow_send_control(route, &receipt, sizeof(receipt), 0);
}

/* A chunk cannot be read only if its sender has given this end up, which silence will tell. */
static void finish(struct transfer *transfer, int err)
{
	struct sluice_copy *copy = transfer->copy;

	if (!copy && !err)
		land(transfer);
	destroy(transfer);
	if (copy)
		copy->done(copy, err);
}

static void lane_lost(struct sluice_lane *lane, struct sluice_route *route, int err)
{
	struct transfer *transfer;
	struct window *window;

	sluice_list_for_each(&windows, window, link) {
		if (window->route == route)
			window->route = NULL;
	}
	sluice_list_for_each_safe(&chunks, window, link) {
		if (window->route == route)
			close_window(window);
	}
	while (oldest_bulk(lane_of(lane), route))
		end_bulk(oldest_bulk(lane_of(lane), route), err);
	sluice_list_for_each_safe(&lane_of(lane)->moving, transfer, link) {
		if (transfer->route == route)
			finish(transfer, err);
	}
	sluice_list_for_each_safe(&lane_of(lane)->finished, transfer, link) {
		if (transfer->route == route)
			finish(transfer, err);
	}
}

/* As the real lane, it is active while its device has requests, or bulk waits for a peer. */
static bool lane_poll(struct sluice_lane *lane)
{
	bool any = !sluice_list_empty(&lane_of(lane)->finished);
	struct transfer *transfer;

	sluice_list_for_each_safe(&lane_of(lane)->finished, transfer, link)
		finish(transfer, transfer->err);
	lane->active = !sluice_list_empty(&lane_of(lane)->moving) ||
		       !sluice_list_empty(&lane_of(lane)->bulks);
	return any;
}

static uint64_t lane_arm(struct sluice_lane *lane)
{
	return sluice_list_empty(&lane_of(lane)->finished) ? SLUICE_NEVER : 0;
}

static void lane_close(struct sluice_lane *lane)
{
	struct transfer *transfer;
	struct lane_bulk *queued;
	struct window *window;

	sluice_list_for_each(&windows, window, link)
		sim_check(window->lane != lane_of(lane));
	sluice_list_for_each_safe(&chunks, window, link) {
		if (window->lane == lane_of(lane))
			close_window(window);
	}
	sluice_list_for_each_safe(&lane_of(lane)->bulks, queued, link)
		sim_free(queued);
	sluice_list_for_each_safe(&lane_of(lane)->moving, transfer, link)
		destroy(transfer);
	sluice_list_for_each_safe(&lane_of(lane)->finished, transfer, link)
		destroy(transfer);
	sim_free(lane_of(lane));
}

static const struct sluice_lane_ops lane_ops = {
	.send_bulk = lane_send_bulk,
	.expose = lane_expose,
	.unexpose = lane_unexpose,
	.copy = lane_copy,
	.control = lane_control,
	.lost = lane_lost,
	.poll = lane_poll,
	.arm = lane_arm,
	.close = lane_close,
};

struct sluice_lane *sim_lane_open(struct sim_link *link)
{
	struct lane *lane;

	if (!sim_lanes.costs.copy_ps_per_byte)
		return NULL;
	lane = sim_alloc(sizeof(*lane));
	lane->lane = (struct sluice_lane){ .ops = &lane_ops, .costs = sim_lanes.costs, .fd = -1 };
	lane->link = link;
	sluice_list_init(&lane->moving);
	sluice_list_init(&lane->finished);
	sluice_list_init(&lane->bulks);
	return &lane->lane;
}
