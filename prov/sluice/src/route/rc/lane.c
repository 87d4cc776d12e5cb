/*
 * The lane's entry points: which transfers it accepts, validation of control messages, and timers.
 */
#include "route/rc/lane.h"

#include <errno.h>
#include <stdlib.h>

#include "base/log.h"
#include "route/rc/rc.h"
#include "route/rc/scatter.h"

/* A shorter bulk takes no more packets as datagrams than its OFFER, RDMA read and RELEASE would. */
#define MIN_BULK (32 * SLUICE_KIB)
#define CHECK_NS SLUICE_SECOND

/* Estimates for the chooser. Bulk pays for a copy on top of the wire. */
#define LATENCY_NS 5000
#define COPY_SETUP_NS 2000
/* A block costs one SGE if local, one work request if remote, or one entry of an indirect key. */
#define LOCAL_BLOCK_NS 70
#define REMOTE_BLOCK_NS 280
#define WINDOW_BLOCK_NS 17
#define MEMCPY_PS_PER_BYTE 100
#define DEFAULT_SPEED_BPS 25000000000

static struct sluice_rc_lane *lane_of(struct sluice_lane *base)
{
	return container_of(base, struct sluice_rc_lane, base);
}

static bool shared_bounce_in_use(const struct sluice_rc_lane *lane)
{
	return lane->port.cq &&
	       __builtin_popcount(lane->port.shared_bounce.free) < SLUICE_RC_SHARED_BOUNCE_SLOTS;
}

/* Every entry point that can start or end work finishes with this. */
static void update_active(struct sluice_rc_lane *lane)
{
	lane->base.active = lane->busy_requests || lane->closing || lane->sender_count ||
			    !sluice_list_empty(&lane->movers) || shared_bounce_in_use(lane);
}

static bool lane_send_bulk(struct sluice_lane *base, struct sluice_route *route,
			   struct sluice_bulk *bulk)
{
	struct sluice_rc_lane *lane = lane_of(base);
	struct sluice_rc_pair *pair =
		bulk->len < MIN_BULK ? NULL : sluice_rc_pair_want(lane, route);

	if (!pair)
		return false;
	sluice_rc_offer_add(lane, pair, bulk);
	update_active(lane);
	return true;
}

static int lane_expose(struct sluice_lane *base, struct sluice_route *route,
		       struct sluice_layout *layout, size_t len, enum sluice_access access,
		       struct sluice_exposure *exposure)
{
	unsigned int rights =
		access == SLUICE_PEER_READS ? SLUICE_REMOTE_READ : SLUICE_REMOTE_WRITE;
	struct sluice_rc_lane *lane = lane_of(base);
	struct sluice_registration *registration;
	char *block;

	if (!sluice_rc_pair_want(lane, route))
		return -ENOTCONN;
	if (layout->kind != SLUICE_CONTIGUOUS && layout->scheme == SLUICE_UMR)
		return sluice_rc_scatter_expose(lane, layout, rights, exposure);
	block = sluice_rc_block(layout, len);
	if (!block)
		return -ENOTSUP;
	registration = sluice_cache_get(lane->cache, block, len, rights);
	if (!registration)
		return -ENOBUFS;
	exposure->key.addr = (uintptr_t)block;
	exposure->key.token = sluice_rc_port_key(registration->handle);
	exposure->hold = registration;
	return 0;
}

static void lane_unexpose(struct sluice_lane *base, struct sluice_route *route,
			  struct sluice_exposure *exposure)
{
	if (exposure->key.addr)
		sluice_cache_put(lane_of(base)->cache, exposure->hold);
	else
		sluice_rc_scatter_put(lane_of(base), exposure->hold);
}

static int lane_copy(struct sluice_lane *base, struct sluice_route *route, struct sluice_copy *copy)
{
	struct sluice_rc_lane *lane = lane_of(base);
	struct sluice_rc_pair *pair = sluice_rc_pair_want(lane, route);
	int err = pair ? sluice_rc_transfer_copy(lane, pair, copy) : -ENOTCONN;

	update_active(lane);
	return err;
}

static bool well_formed(const uint8_t *data, size_t len)
{
	static const size_t lengths[] = {
		[SLUICE_RC_ASK] = 1,
		[SLUICE_RC_HELLO] = sizeof(struct sluice_rc_hello),
		[SLUICE_RC_READY] = 1,
		[SLUICE_RC_OFFER] = sizeof(struct sluice_rc_offer),
		[SLUICE_RC_RELEASE] = sizeof(struct sluice_rc_receipt),
		[SLUICE_RC_RESET] = sizeof(struct sluice_rc_receipt),
	};

	return len && data[0] < ARRAY_SIZE(lengths) && lengths[data[0]] == len;
}

static int hear(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair,
		const union sluice_rc_control *control)
{
	/* Ignore what the peer sent before it saw our RESET; its own RESET says what landed. */
	if (pair->state == SLUICE_RC_GONE ||
	    (pair->state == SLUICE_RC_CLOSING && control->type != SLUICE_RC_RESET))
		return 0;
	if (control->type != SLUICE_RC_OFFER && control->type != SLUICE_RC_RELEASE)
		return sluice_rc_pair_hear(lane, pair, control) ? 0 : -EINVAL;
	if (pair->state != SLUICE_RC_UP)
		return -EINVAL;
	if (control->type == SLUICE_RC_OFFER)
		return sluice_rc_transfer_offer(lane, pair, &control->offer);
	return sluice_rc_offer_release(lane, pair, control->receipt.landed) ? 0 : -EINVAL;
}

static bool lane_control(struct sluice_lane *base, struct sluice_route *route, const void *data,
			 size_t len)
{
	struct sluice_rc_lane *lane = lane_of(base);
	struct sluice_rc_pair *pair = sluice_rc_pair_of(lane, route);
	union sluice_rc_control control;
	int err = -EINVAL;

	if (!pair)
		return false;
	if (well_formed(data, len)) {
		memcpy(&control, data, len);
		err = hear(lane, pair, &control);
	}
	if (err == -EINVAL) {
		lane->env->counters.malformed++;
		sluice_rc_pair_fail(lane, pair, "the peer sent a malformed note");
	}
	sluice_rc_offer_more(lane);
	update_active(lane);
	return err != -ENOMEM;
}

static void lane_lost(struct sluice_lane *base, struct sluice_route *route, int err)
{
	struct sluice_rc_lane *lane = lane_of(base);
	struct sluice_rc_pair *pair = *sluice_flow_lane_state(route);

	if (pair)
		sluice_rc_pair_lose(lane, pair, err);
	update_active(lane);
}

/* Has the route check that peers which owe us a RELEASE or a RESET are alive. */
static void check_pairs(struct sluice_rc_lane *lane, uint64_t now_ns)
{
	struct sluice_rc_pair *pair;

	lane->check_at_ns = now_ns + CHECK_NS;
	sluice_list_for_each(&lane->pairs, pair, link) {
		if (pair->state == SLUICE_RC_CLOSING ||
		    pair->chunks_offered != pair->chunks_released)
			pair->route->ops->expect(pair->route);
	}
}

static bool lane_poll(struct sluice_lane *base)
{
	struct sluice_rc_lane *lane = lane_of(base);
	bool progress = sluice_rc_transfer_poll(lane);

	if (lane->closing || lane->sender_count || shared_bounce_in_use(lane)) {
		uint64_t now_ns = sluice_clock_refresh(&lane->env->clock);

		if (now_ns >= lane->check_at_ns)
			check_pairs(lane, now_ns);
		sluice_rc_offer_more(lane);
		if (lane->sender_count && now_ns >= lane->spill_at_ns)
			sluice_rc_offer_spill(lane);
	}
	update_active(lane);
	return progress;
}

static uint64_t lane_arm(struct sluice_lane *base)
{
	struct sluice_rc_lane *lane = lane_of(base);
	uint64_t wake_ns =
		lane->closing || shared_bounce_in_use(lane) ? lane->check_at_ns : SLUICE_NEVER;

	sluice_cache_sweep(lane->cache);
	sluice_rc_port_arm(&lane->port, lane->busy_requests);
	return lane->sender_count ? sluice_min(wake_ns, lane->spill_at_ns) : wake_ns;
}

static void lane_close(struct sluice_lane *base)
{
	struct sluice_rc_lane *lane = lane_of(base);
	struct sluice_rc_pair *pair;

	if (sluice_rc_port_inherited(&lane->port))
		return;
	sluice_list_for_each_safe(&lane->pairs, pair, link) {
		if (pair->qp)
			sluice_rc_port_destroy(pair->qp);
		sluice_rc_transfer_end(lane, pair, 0);
		free(pair);
	}
	sluice_cache_close(lane->cache);
	sluice_rc_port_close(&lane->port);
	free(lane);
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

static struct sluice_costs estimate_costs(const struct sluice_rc_lane *lane)
{
	uint64_t speed_bps = lane->port.device->info.speed_bps ?: DEFAULT_SPEED_BPS;
	uint32_t wire_ps = sluice_clamp(8000 * SLUICE_SECOND / speed_bps, 1, UINT16_MAX);

	return (struct sluice_costs){
		.latency_ns = LATENCY_NS,
		.bulk_ps_per_byte = wire_ps + MEMCPY_PS_PER_BYTE,
		.copy_ps_per_byte = sluice_rc_cap(lane) ? wire_ps : 0,
		.copy_setup_ns = COPY_SETUP_NS,
		.local_block_ns = LOCAL_BLOCK_NS,
		.remote_block_ns = REMOTE_BLOCK_NS,
		.window_block_ns = lane->port.umr ? WINDOW_BLOCK_NS : 0,
		.offloaded = true,
	};
}

static int open_lane(struct sluice_rc_lane *lane, struct sluice_env *env,
		     struct sluice_device *device)
{
	lane->base.fd = sluice_rc_port_open(&lane->port, env, device);
	if (lane->base.fd < 0)
		return lane->base.fd;
	lane->cache = sluice_cache_open(&(struct sluice_cache_attr){
		.pin = sluice_rc_port_pin,
		.unpin = sluice_rc_port_unpin,
		.owner = &lane->port,
		.reserved = SLUICE_PIN_LIMIT,
		.counters = &env->counters,
	});
	if (!lane->cache) {
		sluice_rc_port_close(&lane->port);
		return -ENOMEM;
	}
	lane->env = env;
	lane->base.ops = &lane_ops;
	lane->base.costs = estimate_costs(lane);
	sluice_list_init(&lane->pairs);
	sluice_list_init(&lane->senders);
	sluice_list_init(&lane->movers);
	return 0;
}

int sluice_rc_open(struct sluice_env *env, struct sluice_device *device, struct sluice_lane **lane)
{
	struct sluice_rc_lane *opened = calloc(1, sizeof(*opened));
	int err = opened ? open_lane(opened, env, device) : -ENOMEM;

	if (err) {
		sluice_log_once("cannot prepare RC transfers on %s: %s; check the limits on open "
				"files (ulimit -n) and memory",
				device->info.name, strerror(-err));
		free(opened);
		return err;
	}
	*lane = &opened->base;
	return 0;
}
