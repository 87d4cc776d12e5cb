#include "lane.h"

#include <errno.h>

#include "heap.h"

#define BOUNCE_BUFFERS 8

struct lane {
	struct sluice_carrier carrier;
	struct sluice_lane lane;
	struct sluice_costs costs;
	struct sim_link *link;
	struct sluice_list moving, finished;
	struct sluice_list paths;
	uint32_t bounces;
	uint64_t wire_free_ns;
};

struct path {
	struct sluice_path path;
	struct sluice_list link;
};

struct window {
	struct sluice_list link;
	struct lane *lane;
	struct sluice_route *route; /* NULL once the peer is lost */
	struct sluice_layout layout;
	size_t len;
	enum sluice_access access;
	uint32_t token;
	char chunk[]; /* in a bounce buffer */
};

struct transfer {
	struct sim_event event;
	struct sluice_list link;
	struct lane *lane;
	struct sluice_route *route;
	struct sluice_copy *copy;
	char *chunk;
	int err;
};

struct sim_lanes sim_lanes;

static struct sluice_list windows = { &windows, &windows }, chunks = { &chunks, &chunks };
static struct sluice_list exports = { &exports, &exports };
static uint32_t last_token;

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

static int lane_open_path(struct sluice_lane *lane, struct sluice_route *route, bool asked,
			  struct sluice_path **opened)
{
	struct path *path;

	if (!route->carrier->kind)
		return -EHOSTUNREACH;
	path = sim_alloc(sizeof(*path));
	path->path.costs = &lane_of(lane)->costs;
	sluice_list_append(&lane_of(lane)->paths, &path->link);
	*opened = &path->path;
	return 0;
}

static bool lane_connect(struct sluice_path *path)
{
	return !sim_chance(sim_lanes.refusal);
}

static void *lane_take_bounce(struct sluice_path *path, struct sluice_exposure *exposure)
{
	struct lane *lane = lane_of(path->lane);
	struct window *window;

	if (lane->bounces == BOUNCE_BUFFERS)
		return NULL;
	lane->bounces++;
	window = sim_resize(NULL, sizeof(*window) + sim_lanes.chunk_bytes);
	*window = (struct window){ .lane = lane,
				   .route = path->route,
				   .len = sim_lanes.chunk_bytes,
				   .token = ++last_token };
	sluice_list_append(&chunks, &window->link);
	exposure->key.token = window->token;
	exposure->hold = window;
	return window->chunk;
}

static void lane_give_bounce(struct sluice_lane *lane, struct sluice_exposure *exposure,
			     size_t moved)
{
	close_window(exposure->hold);
	lane_of(lane)->bounces--;
}

static int lane_expose(struct sluice_path *path, struct sluice_layout *layout, size_t len,
		       enum sluice_access access, struct sluice_exposure *exposure)
{
	struct window *window;

	sim_check(len <= layout->len);
	if (sim_chance(sim_lanes.refusal))
		return -EAGAIN;
	window = sim_alloc(sizeof(*window));
	*window = (struct window){ .lane = lane_of(path->lane),
				   .route = path->route,
				   .layout = *layout,
				   .len = len,
				   .access = access,
				   .token = ++last_token };
	sluice_list_append(&windows, &window->link);
	exposure->key.addr = (uintptr_t)layout->base;
	exposure->key.token = window->token;
	exposure->hold = window;
	sim_lanes.exposures++;
	return 0;
}

static void lane_unexpose(struct sluice_lane *lane, struct sluice_exposure *exposure)
{
	close_window(exposure->hold);
	sim_lanes.exposures--;
}

/* An export is a window that allows what its region does, and that any peer may use. */
static int lane_export(struct sluice_path *path, struct sluice_export *export)
{
	struct window *window = export->hold;

	if (sim_chance(sim_lanes.refusal))
		return -EAGAIN;
	if (!window) {
		window = export->hold = sim_alloc(sizeof(*window));
		*window = (struct window){ .lane = lane_of(path->lane),
					   .route = path->route,
					   .len = export->len,
					   .token = ++last_token };
		sluice_layout_contiguous(&window->layout, export->base, export->len);
		sluice_list_append(&exports, &window->link);
	}
	export->key.addr = (uintptr_t) export->base;
	export->key.token = window->token;
	return 0;
}

static bool lane_unexport(struct sluice_lane *lane, struct sluice_export *export)
{
	close_window(export->hold);
	export->hold = NULL;
	return true;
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

static int move(struct lane *lane, struct sluice_copy *copy)
{
	size_t len = sim_chance(sim_lanes.failure) ? sim_below(copy->len) : copy->len;
	struct window *window = find_window(copy->guard ? &exports : &windows, copy->key.token);
	struct sluice_layout theirs;

	if (!window) {
		sim_lanes.stale_keys += !copy->guard;
		return -EACCES;
	}
	sim_check(copy->len <= copy->layout->len && window->lane->lane.id == lane->lane.id);
	sim_check(copy->guard ||
		  window->access == (copy->write ? SLUICE_PEER_WRITES : SLUICE_PEER_READS));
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
	struct window *window = find_window(&chunks, transfer->copy->key.token);
	size_t len = transfer->copy->len;

	if (!window) {
		sim_lanes.stale_keys++;
		return -EACCES;
	}
	sim_check(len <= window->len && window->lane->lane.id == transfer->lane->lane.id);
	if (sim_chance(sim_lanes.failure))
		return -EIO;
	transfer->chunk = memcpy(sim_resize(NULL, len), window->chunk, len);
	sim_lanes.chunks++;
	sim_lanes.chunks_by_lane[window->lane->lane.id]++;
	return 0;
}

static void arrive(struct sim_event *event)
{
	struct transfer *transfer = container_of(event, struct transfer, event);
	struct lane *lane = transfer->lane;

	sim_lanes.moving--;
	transfer->err = transfer->copy->layout ? move(lane, transfer->copy) : read_chunk(transfer);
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
			     len * lane->costs.copy_ps_per_byte / 1000;
	sluice_list_append(&lane->moving, &transfer->link);
	sim_lanes.moving++;
	sluice_lane_set_active(&lane->carrier, true);
	sim_schedule(&transfer->event, lane->wire_free_ns + 2 * (uint64_t)sim_net.latency_ns);
	return transfer;
}

static int lane_copy(struct sluice_path *path, struct sluice_copy *copy)
{
	struct lane *lane = lane_of(path->lane);

	if (sim_chance(sim_lanes.refusal))
		return -EAGAIN;
	if (!sim_lanes.immediate) {
		start(lane, path->route, copy->len)->copy = copy;
		return 0;
	}
	sim_link_work(lane->link,
		      lane->costs.copy_setup_ns + copy->len * lane->costs.copy_ps_per_byte / 1000);
	copy->done(copy, move(lane, copy));
	return 0;
}

static void destroy(struct transfer *transfer)
{
	sim_lanes.moving -= !!transfer->event.place;
	sim_cancel(&transfer->event);
	sluice_list_remove(&transfer->link);
	sim_free(transfer->chunk);
	sim_free(transfer);
}

static void finish(struct transfer *transfer, int err)
{
	struct sluice_copy *copy = transfer->copy;

	if (!copy->layout && !err)
		copy->land(copy, 0, transfer->chunk, copy->len);
	destroy(transfer);
	copy->done(copy, err);
}

static void lane_lost(struct sluice_path *path, int err)
{
	struct sluice_route *route = path->route;
	struct sluice_lane *lane = path->lane;
	struct transfer *transfer;
	struct window *window;

	sluice_list_for_each(&windows, window, link) {
		if (window->route == route)
			window->route = NULL;
	}
	sluice_list_for_each_safe(&chunks, window, link) {
		if (window->route == route)
			window->route = NULL;
	}
	sluice_list_for_each_safe(&lane_of(lane)->moving, transfer, link) {
		if (transfer->route == route)
			finish(transfer, err);
	}
	sluice_list_for_each_safe(&lane_of(lane)->finished, transfer, link) {
		if (transfer->route == route)
			finish(transfer, err);
	}
}

static struct lane *lane_of_carrier(struct sluice_carrier *carrier)
{
	return container_of(carrier, struct lane, carrier);
}

/* As the real lane, it is active while its device has requests. */
static bool lane_poll(struct sluice_carrier *carrier, bool thorough)
{
	struct lane *lane = lane_of_carrier(carrier);
	bool any = !sluice_list_empty(&lane->finished);
	struct transfer *transfer;

	sluice_list_for_each_safe(&lane->finished, transfer, link)
		finish(transfer, transfer->err);
	sluice_lane_set_active(carrier, !sluice_list_empty(&lane->moving));
	return any;
}

static uint64_t lane_arm(struct sluice_carrier *carrier, enum sluice_events events)
{
	return events != SLUICE_ALL_EVENTS ||
			       sluice_list_empty(&lane_of_carrier(carrier)->finished) ?
		       SLUICE_NEVER :
		       0;
}

static uint64_t lane_grace(struct sluice_carrier *carrier)
{
	return carrier->idle ? SLUICE_NEVER : SLUICE_GRACE_LOCAL_NS;
}

static void lane_close(struct sluice_carrier *carrier)
{
	struct lane *lane = lane_of_carrier(carrier);
	struct transfer *transfer;
	struct window *window;
	struct path *path;

	sluice_list_for_each(&windows, window, link)
		sim_check(window->lane != lane);
	sluice_list_for_each_safe(&chunks, window, link) {
		if (window->lane == lane)
			close_window(window);
	}
	sluice_list_for_each_safe(&lane->paths, path, link)
		sim_free(path);
	sluice_list_for_each_safe(&lane->moving, transfer, link)
		destroy(transfer);
	sluice_list_for_each_safe(&lane->finished, transfer, link)
		destroy(transfer);
	sim_free(lane);
}

static const struct sluice_lane_ops lane_ops = {
	.open_path = lane_open_path,
	.connect = lane_connect,
	.expose = lane_expose,
	.unexpose = lane_unexpose,
	.copy = lane_copy,
	.export = lane_export,
	.unexport = lane_unexport,
	.take_bounce = lane_take_bounce,
	.give_bounce = lane_give_bounce,
	.lost = lane_lost,
};

static const struct sluice_carrier_ops carrier_ops = {
	.poll = lane_poll,
	.arm = lane_arm,
	.grace = lane_grace,
	.close = lane_close,
};

struct sluice_carrier *sim_lane_open(struct sim_link *link, struct sluice_env *env, uint8_t id)
{
	struct lane *lane = sim_alloc(sizeof(*lane));

	lane->carrier = (struct sluice_carrier){ .ops = &carrier_ops,
						 .env = env,
						 .lane = &lane->lane,
						 .idle = true,
						 .look_ns = SLUICE_NEVER };
	lane->lane =
		(struct sluice_lane){ .ops = &lane_ops,
				      .id = id,
				      .bounce_count = sim_lanes.chunk_bytes ? BOUNCE_BUFFERS : 0,
				      .chunk_bytes = sim_lanes.chunk_bytes };
	lane->costs = sim_lanes.costs;
	lane->link = link;
	sluice_list_init(&lane->moving);
	sluice_list_init(&lane->finished);
	sluice_list_init(&lane->paths);
	return &lane->carrier;
}
