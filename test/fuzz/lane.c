#include "lane.h"

#include <errno.h>

#include "../sim/heap.h"
#include "../sim/sim.h"
#include "fuzz.h"

#define MOST_PENDING 8
/* A shape may name the same bytes any number of times, so a copy can be of any length. */
#define LONGEST_COPY (128 * SLUICE_KIB)
#define COPY_NS (10 * SLUICE_US)

struct lane {
	struct sluice_lane lane;
	uint64_t secret, due_ns;
	size_t exposures;
	struct pending {
		struct sluice_route *route;
		struct sluice_copy *copy;
	} pending[MOST_PENDING];
};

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
	fuzz_check(len <= layout->len);
	*exposure = (struct sluice_exposure){ 0 };
	lane_of(lane)->exposures++;
	return 0;
}

static void lane_unexpose(struct sluice_lane *lane, struct sluice_route *route,
			  struct sluice_exposure *exposure)
{
	fuzz_check(lane_of(lane)->exposures);
	lane_of(lane)->exposures--;
}

/* An odd token is refused by the peer. */
static int move(const struct lane *lane, struct sluice_copy *copy)
{
	static char written[LONGEST_COPY], zeros[LONGEST_COPY];
	struct iovec blocks[4];

	fuzz_check(copy->len <= copy->layout->len);
	if (copy->key.token % 2 || copy->len > LONGEST_COPY)
		return -EACCES;
	if (copy->remote)
		sluice_layout_blocks(copy->remote, 0, copy->len, blocks, ARRAY_SIZE(blocks));
	if (copy->write) {
		sluice_layout_gather(copy->layout, 0, written, copy->len);
		fuzz_check(!memmem(written, copy->len, &lane->secret, sizeof(lane->secret)));
	} else {
		sluice_layout_scatter(copy->layout, 0, zeros, copy->len);
	}
	return 0;
}

static int lane_copy(struct sluice_lane *base, struct sluice_route *route, struct sluice_copy *copy)
{
	struct lane *lane = lane_of(base);

	if (!base->costs.offloaded) {
		copy->done(copy, move(lane, copy));
		return 0;
	}
	for (int i = 0; i < MOST_PENDING; i++) {
		if (!lane->pending[i].copy) {
			lane->pending[i] = (struct pending){ route, copy };
			lane->due_ns = sim_now_ns + COPY_NS;
			base->active = true;
			return 0;
		}
	}
	return -EAGAIN;
}

static bool lane_control(struct sluice_lane *lane, struct sluice_route *route, const void *data,
			 size_t len)
{
	return true;
}

/* Ends the copies of one route with `err`, or without one makes them all. */
static void finish_copies(struct lane *lane, const struct sluice_route *route, int err)
{
	for (int i = 0; i < MOST_PENDING; i++) {
		struct sluice_copy *copy = lane->pending[i].copy;

		if (copy && (!err || lane->pending[i].route == route)) {
			lane->pending[i].copy = NULL;
			copy->done(copy, err ?: move(lane, copy));
		}
	}
}

static void lane_lost(struct sluice_lane *lane, struct sluice_route *route, int err)
{
	finish_copies(lane_of(lane), route, err);
}

static bool lane_poll(struct sluice_lane *lane)
{
	if (sim_now_ns < lane_of(lane)->due_ns)
		return false;
	lane->active = false;
	finish_copies(lane_of(lane), NULL, 0);
	return true;
}

static uint64_t lane_arm(struct sluice_lane *lane)
{
	return lane->active ? lane_of(lane)->due_ns : SLUICE_NEVER;
}

static void lane_close(struct sluice_lane *lane)
{
	fuzz_check(!lane_of(lane)->exposures);
	sim_free(lane_of(lane));
}

struct sluice_lane *fuzz_lane_open(bool offloaded, uint64_t secret)
{
	static const struct sluice_lane_ops ops = {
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
	struct lane *lane = sim_alloc(sizeof(*lane));

	lane->secret = secret;
	lane->lane.ops = &ops;
	lane->lane.costs = (struct sluice_costs){ .latency_ns = 5000,
						  .bulk_ps_per_byte = 100,
						  .copy_ps_per_byte = offloaded ? 20 : 400,
						  .copy_setup_ns = 1000,
						  .local_block_ns = 20,
						  .remote_block_ns = 20,
						  .offloaded = offloaded };
	return &lane->lane;
}
