#include "lane.h"

#include <errno.h>

#include "heap.h"

struct lane {
	struct sluice_lane lane;
	struct sim_link *link;
	struct sluice_list moving, finished;
};

struct window {
	struct sluice_list link;
	struct lane *lane;
	struct sluice_route *route; /* NULL once the peer is lost */
	struct sluice_layout layout;
	size_t len;
	enum sluice_access access;
	uint64_t token;
};

struct transfer {
	struct sim_event event;
	struct sluice_list link;
	struct lane *lane;
	struct sluice_route *route;
	struct sluice_copy *copy;
	int err;
};

struct sim_lanes sim_lanes;

static struct sluice_list windows = { &windows, &windows };
static uint64_t last_token;

static struct lane *lane_of(struct sluice_lane *lane)
{
	return container_of(lane, struct lane, lane);
}

static bool lane_send_bulk(struct sluice_lane *lane, struct sluice_route *route,
			   struct sluice_bulk *bulk)
{
	return false;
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
	*exposure = (struct sluice_exposure){ { .token = window->token }, window };
	sim_lanes.exposures++;
	return 0;
}

static void lane_conceal(struct sluice_lane *lane, struct sluice_route *route,
			 struct sluice_exposure *exposure)
{
	struct window *window = exposure->hold;

	sluice_list_remove(&window->link);
	sim_free(window);
	sim_lanes.exposures--;
}

static int move(struct sluice_copy *copy)
{
	size_t len = sim_chance(sim_lanes.failure) ? sim_below(copy->len) : copy->len;
	struct window *window;

	sluice_list_for_each(&windows, window, link) {
		if (window->token != copy->key.token || !window->route)
			continue;
		sim_check(copy->len <= window->len && copy->len <= copy->layout->len);
		sim_check(window->access == (copy->write ? SLUICE_PEER_WRITES : SLUICE_PEER_READS));
		if (copy->write)
			sluice_layout_copy(&window->layout, copy->layout, len);
		else
			sluice_layout_copy(copy->layout, &window->layout, len);
		sim_lanes.copies++;
		return len == copy->len ? 0 : -EIO;
	}
	sim_lanes.stale_keys++;
	return -EACCES;
}

static void arrive(struct sim_event *event)
{
	struct transfer *transfer = container_of(event, struct transfer, event);
	struct lane *lane = transfer->lane;

	transfer->err = move(transfer->copy);
	sluice_list_remove(&transfer->link);
	sluice_list_append(&lane->finished, &transfer->link);
	lane->lane.active = true;
	lane->link->wake(lane->link);
}

static int lane_copy(struct sluice_lane *lane, struct sluice_route *route, struct sluice_copy *copy)
{
	uint64_t duration_ns =
		lane->costs.copy_setup_ns + copy->len * lane->costs.copy_ps_per_byte / 1000;
	struct transfer *transfer;

	if (sim_chance(sim_lanes.refusal))
		return -EAGAIN;
	if (sim_lanes.immediate) {
		sim_link_work(lane_of(lane)->link, duration_ns);
		copy->done(copy, move(copy));
		return 0;
	}
	transfer = sim_alloc(sizeof(*transfer));
	*transfer = (struct transfer){
		.event.fire = arrive, .lane = lane_of(lane), .route = route, .copy = copy
	};
	sluice_list_append(&lane_of(lane)->moving, &transfer->link);
	sim_schedule(&transfer->event, sim_now_ns + duration_ns);
	return 0;
}

static bool lane_note(struct sluice_lane *lane, struct sluice_route *route, const void *data,
		      size_t len)
{
	return true;
}

static void destroy(struct transfer *transfer)
{
	sim_cancel(&transfer->event);
	sluice_list_remove(&transfer->link);
	sim_free(transfer);
}

static void finish(struct transfer *transfer, int err)
{
	struct sluice_copy *copy = transfer->copy;

	destroy(transfer);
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
	sluice_list_for_each_safe(&lane_of(lane)->moving, transfer, link) {
		if (transfer->route == route)
			finish(transfer, err);
	}
	sluice_list_for_each_safe(&lane_of(lane)->finished, transfer, link) {
		if (transfer->route == route)
			finish(transfer, err);
	}
}

static bool lane_poll(struct sluice_lane *lane)
{
	struct transfer *transfer;

	lane->active = false;
	sluice_list_for_each_safe(&lane_of(lane)->finished, transfer, link)
		finish(transfer, transfer->err);
	return true;
}

static uint64_t lane_arm(struct sluice_lane *lane)
{
	return lane->active ? 0 : SLUICE_NEVER;
}

static void lane_close(struct sluice_lane *lane)
{
	struct transfer *transfer;
	struct window *window;

	sluice_list_for_each(&windows, window, link)
		sim_check(window->lane != lane_of(lane));
	sluice_list_for_each_safe(&lane_of(lane)->moving, transfer, link)
		destroy(transfer);
	sluice_list_for_each_safe(&lane_of(lane)->finished, transfer, link)
		destroy(transfer);
	sim_free(lane_of(lane));
}

static const struct sluice_lane_ops lane_ops = {
	.send_bulk = lane_send_bulk,
	.expose = lane_expose,
	.conceal = lane_conceal,
	.copy = lane_copy,
	.note = lane_note,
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
	return &lane->lane;
}
