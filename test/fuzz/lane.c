#include "lane.h"

#include <errno.h>

#include "../sim/heap.h"
#include "../sim/sim.h"
#include "fuzz.h"

#define MOST_PENDING 8
#define MOST_PATHS 16
#define BOUNCE_BUFFERS 4
#define CHUNK_BYTES (16 * SLUICE_KIB)
/* A shape may name the same bytes any number of times, so a copy can be of any length. */
#define LONGEST_COPY (128 * SLUICE_KIB)
#define COPY_NS (10 * SLUICE_US)

struct lane {
	struct sluice_carrier carrier;
	struct sluice_lane lane;
	struct sluice_costs costs;
	struct sluice_path paths[MOST_PATHS];
	size_t path_count, bounces;
	char bounce[CHUNK_BYTES];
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

static int lane_open_path(struct sluice_lane *base, struct sluice_route *route, bool asked,
			  struct sluice_path **path)
{
	struct lane *lane = lane_of(base);

	if (!route->carrier->kind || lane->path_count == MOST_PATHS)
		return -EHOSTUNREACH;
	*path = &lane->paths[lane->path_count++];
	(*path)->costs = &lane->costs;
	return 0;
}

/* All are one buffer, since no peer really reads it. */
static void *lane_take_bounce(struct sluice_path *path, struct sluice_exposure *exposure)
{
	struct lane *lane = lane_of(path->lane);

	if (lane->bounces == BOUNCE_BUFFERS)
		return NULL;
	lane->bounces++;
	return lane->bounce;
}

static void lane_give_bounce(struct sluice_lane *base, struct sluice_exposure *exposure,
			     size_t moved)
{
	struct lane *lane = lane_of(base);

	fuzz_check(lane->bounces-- &&
		   !memmem(lane->bounce, CHUNK_BYTES, &lane->secret, sizeof(lane->secret)));
}

static int lane_expose(struct sluice_path *path, struct sluice_layout *layout, size_t len,
		       enum sluice_access access, struct sluice_exposure *exposure)
{
	fuzz_check(len <= layout->len);
	lane_of(path->lane)->exposures++;
	return 0;
}

static void lane_unexpose(struct sluice_lane *lane, struct sluice_exposure *exposure)
{
	fuzz_check(lane_of(lane)->exposures);
	lane_of(lane)->exposures--;
}

/* An odd token is refused by the peer. */
static int move(const struct lane *lane, struct sluice_copy *copy)
{
	static char written[LONGEST_COPY], zeros[LONGEST_COPY];
	struct iovec blocks[4];

	fuzz_check(copy->len <= (copy->layout ? copy->layout->len : CHUNK_BYTES));
	if (copy->key.token % 2 || copy->len > LONGEST_COPY)
		return -EACCES;
	if (!copy->layout) {
		copy->land(copy, 0, zeros, copy->len);
		return 0;
	}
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

static int lane_copy(struct sluice_path *path, struct sluice_copy *copy)
{
	struct lane *lane = lane_of(path->lane);

	if (!lane->costs.offloaded) {
		copy->done(copy, move(lane, copy));
		return 0;
	}
	for (int i = 0; i < MOST_PENDING; i++) {
		if (!lane->pending[i].copy) {
			lane->pending[i] = (struct pending){ path->route, copy };
			lane->due_ns = sim_now_ns + COPY_NS;
			sluice_lane_set_active(&lane->carrier, true);
			return 0;
		}
	}
	return -EAGAIN;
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

static void lane_lost(struct sluice_path *path, int err)
{
	finish_copies(lane_of(path->lane), path->route, err);
}

static bool lane_poll(struct sluice_carrier *carrier, bool thorough)
{
	struct lane *lane = container_of(carrier, struct lane, carrier);

	if (carrier->idle || sim_now_ns < lane->due_ns)
		return false;
	sluice_lane_set_active(carrier, false);
	finish_copies(lane, NULL, 0);
	return true;
}

static uint64_t lane_arm(struct sluice_carrier *carrier, enum sluice_events events)
{
	return carrier->idle ? SLUICE_NEVER : container_of(carrier, struct lane, carrier)->due_ns;
}

static uint64_t lane_grace(struct sluice_carrier *carrier)
{
	return carrier->idle ? SLUICE_NEVER : SLUICE_GRACE_LOCAL_NS;
}

static void lane_close(struct sluice_carrier *carrier)
{
	struct lane *lane = container_of(carrier, struct lane, carrier);

	fuzz_check(!lane->exposures);
	sim_free(lane);
}

struct sluice_carrier *fuzz_lane_open(struct sluice_env *env, bool offloaded, uint64_t secret)
{
	static const struct sluice_lane_ops ops = {
		.open_path = lane_open_path,
		.expose = lane_expose,
		.unexpose = lane_unexpose,
		.copy = lane_copy,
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
	struct lane *lane = sim_alloc(sizeof(*lane));

	lane->secret = secret;
	lane->carrier = (struct sluice_carrier){ .ops = &carrier_ops,
						 .env = env,
						 .lane = &lane->lane,
						 .idle = true,
						 .look_ns = SLUICE_NEVER };
	lane->lane = (struct sluice_lane){ .ops = &ops,
					   .bounce_count = offloaded ? BOUNCE_BUFFERS : 0,
					   .chunk_bytes = offloaded ? CHUNK_BYTES : 0 };
	lane->costs = (struct sluice_costs){ .latency_ns = 5000,
					     .bulk_ps_per_byte = 100,
					     .copy_ps_per_byte = offloaded ? 20 : 400,
					     .copy_setup_ns = 1000,
					     .local_block_ns = 20,
					     .remote_block_ns = 20,
					     .offloaded = offloaded };
	return &lane->carrier;
}
