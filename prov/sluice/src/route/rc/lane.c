/* The RC lane's entry points, as a lane and as a carrier. */
#include "route/rc/lane.h"

#include <errno.h>
#include <stdlib.h>

#include "base/log.h"
#include "route/rc/rc.h"
#include "route/rc/scatter.h"

/*
 * As datagrams, this much holds UD slots for about as long as connecting holds the command queue.
 */
#define EARNING_BYTES (256 * SLUICE_KIB)
#define CHECK_NS (125 * SLUICE_MS)
/* A pair fails once its device has finished nothing for this many checks. */
#define SILENT_CHECKS 32
/* A route with nothing to send would be slow to notice that its link has gone silent too. */
#define PING_AT_CHECK 3
/* How often a computing rank looks for the end of a pair's task. No traffic waits for that. */
#define TASK_NAP_NS SLUICE_MS

static struct sluice_rc_lane *lane_of(struct sluice_lane *base)
{
	return container_of(base, struct sluice_rc_lane, base);
}

static struct sluice_rc_lane *lane_of_carrier(struct sluice_carrier *carrier)
{
	return container_of(carrier, struct sluice_rc_lane, carrier);
}

static struct sluice_rc_pair *pair_of(struct sluice_path *path)
{
	return container_of(path, struct sluice_rc_pair, path);
}

static bool user_forces_rdma(const struct sluice_settings *settings)
{
	return settings->protocol == SLUICE_READ || settings->protocol == SLUICE_WRITE ||
	       settings->layout == SLUICE_SGL || settings->layout == SLUICE_UMR;
}

static bool has_transfers(const struct sluice_rc_lane *lane)
{
	return lane->busy_requests || lane->closing || lane->ring_failed ||
	       !sluice_list_empty(&lane->ready);
}

/*
 * Every entry point that can start or end work finishes with this. Nobody waits for a task, nor for
 * the completion of a write to a ring, so those need polls but no prompt progress thread.
 */
static void update_active(struct sluice_rc_lane *lane)
{
	struct sluice_carrier *carrier = &lane->carrier;
	bool working = !sluice_list_empty(&lane->working);

	carrier->look_ns = sluice_list_empty(&lane->wanted) ? SLUICE_NEVER : lane->ask_at_ns;
	if (has_transfers(lane) || !(working || lane->signaled_rings))
		sluice_lane_set_active(carrier, has_transfers(lane));
	else
		sluice_carrier_mark_busy(carrier);
	if (working)
		sluice_env_poll_within(lane->env, SLUICE_GRACE_LOSS_NS);
}

/* A route that takes another link may do so because the two devices are not joined. */
static int lane_open_path(struct sluice_lane *base, struct sluice_route *route, bool asked,
			  struct sluice_path **path)
{
	struct sluice_rc_pair *pair;

	if (!asked && route->carrier->kind != SLUICE_LINK_VERBS)
		return -EHOSTUNREACH;
	pair = sluice_rc_pair_new(lane_of(base));
	if (!pair)
		return -ENOMEM;
	*path = &pair->path;
	return 0;
}

static bool lane_connect(struct sluice_path *path)
{
	bool up = sluice_rc_pair_want(lane_of(path->lane), pair_of(path));

	if (!up)
		update_active(lane_of(path->lane));
	return up;
}

static int lane_expose(struct sluice_path *path, struct sluice_layout *layout, size_t len,
		       enum sluice_access access, struct sluice_exposure *exposure)
{
	unsigned int rights =
		access == SLUICE_PEER_READS ? SLUICE_REMOTE_READ : SLUICE_REMOTE_WRITE;
	struct sluice_rc_lane *lane = lane_of(path->lane);
	struct sluice_registration *registration;
	char *block;

	if (!lane_connect(path)) {
		if (layout->kind == SLUICE_CONTIGUOUS)
			sluice_cache_count_use(lane->cache, layout->base, len, rights);
		return -ENOTCONN;
	}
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

static void lane_unexpose(struct sluice_lane *base, struct sluice_exposure *exposure)
{
	if (exposure->key.addr)
		sluice_cache_put(lane_of(base)->cache, exposure->hold);
	else
		sluice_rc_scatter_put(lane_of(base), exposure->hold);
}

static void lane_note_buffer(struct sluice_lane *base, const void *start, size_t len)
{
	if (lane_of(base)->costs.copy_ps_per_byte)
		sluice_cache_count_use(lane_of(base)->cache, start, len, 0);
}

static int lane_copy(struct sluice_path *path, struct sluice_copy *copy)
{
	struct sluice_rc_lane *lane = lane_of(path->lane);
	int err =
		lane_connect(path) ? sluice_rc_transfer_copy(lane, pair_of(path), copy) : -ENOTCONN;

	update_active(lane);
	return err;
}

static int lane_export(struct sluice_path *path, struct sluice_export *export)
{
	return lane_connect(path) ? sluice_rc_export(lane_of(path->lane), export) : -ENOTCONN;
}

static bool lane_unexport(struct sluice_lane *base, struct sluice_export *export)
{
	sluice_rc_unexport(lane_of(base), export);
	return true;
}

static void *lane_take_bounce(struct sluice_path *path, struct sluice_exposure *exposure)
{
	struct sluice_rc_slots *slots = &lane_of(path->lane)->port.shared_bounce;

	if (!slots->free)
		return NULL;
	exposure->hold = sluice_rc_slot_data(slots, sluice_rc_slot_take(slots));
	exposure->key.addr = (uintptr_t)exposure->hold;
	exposure->key.token = sluice_rc_port_key(slots->region);
	return exposure->hold;
}

static void lane_give_bounce(struct sluice_lane *base, struct sluice_exposure *exposure,
			     size_t moved)
{
	struct sluice_rc_slots *slots = &lane_of(base)->port.shared_bounce;

	sluice_rc_slot_give(slots, ((char *)exposure->hold - slots->base) / SLUICE_RC_CHUNK);
	lane_of(base)->env->counters.rc_bytes += moved;
}

static void lane_control(struct sluice_path *path, const void *data, size_t len)
{
	struct sluice_rc_lane *lane = lane_of(path->lane);

	if (!sluice_rc_pair_hear(lane, pair_of(path), data, len)) {
		lane->env->counters.malformed++;
		sluice_rc_pair_fail(lane, pair_of(path),
				    "the peer sent a malformed control message");
	}
	sluice_rc_pairs_advance(lane);
	update_active(lane);
}

static void lane_lost(struct sluice_path *path, int err)
{
	sluice_rc_pair_lose(lane_of(path->lane), pair_of(path), err);
	update_active(lane_of(path->lane));
}

static bool awaits_device(const struct sluice_rc_pair *pair)
{
	const struct sluice_rc_ring *ring = pair->ring;

	return pair->state == SLUICE_RC_UP &&
	       (pair->in_flight || (ring && ring->finished_writes != ring->signaled_writes));
}

/*
 * Has the routes check that peers which owe us a RESET are alive, and ends the pairs that have gone
 * silent or whose routes have left this rail. Silence is counted in checks, so time that this
 * process spent suspended is not.
 */
static void check_pairs(struct sluice_rc_lane *lane)
{
	struct sluice_rc_pair *pair;

	lane->check_at_ns = lane->env->clock.now_ns + CHECK_NS;
	sluice_list_for_each(&lane->pairs, pair, link) {
		if (sluice_rc_state_is_dormant(pair->state))
			break;
		if (pair->state == SLUICE_RC_CLOSING)
			pair->path.route->ops->expect(pair->path.route);
		else if (!sluice_path_reaches(&pair->path))
			sluice_rc_pair_close(lane, pair);
		else if (!awaits_device(pair))
			pair->silent_checks = 0;
		else if (pair->silent_checks++ == SILENT_CHECKS)
			sluice_rc_pair_fail(lane, pair, "the peer's device does not answer");
		else if (pair->silent_checks == PING_AT_CHECK)
			lane->base.tell(&pair->path, &(uint8_t){ SLUICE_RC_PING }, 1,
					SLUICE_COMMIT_AWAITED);
	}
	sluice_rc_transfer_check(lane);
}

static void fail_rings(struct sluice_rc_lane *lane)
{
	lane->ring_failed = false;
	for (uint32_t i = 0; i < lane->port.max_rings; i++) {
		struct sluice_rc_ring *ring = &lane->rings[i];

		if (ring->pair && ring->failure)
			sluice_rc_pair_fail(lane, ring->pair, ring->failure);
	}
}

static bool lane_poll(struct sluice_carrier *carrier, bool thorough)
{
	struct sluice_rc_lane *lane = lane_of_carrier(carrier);
	uint64_t now_ns = lane->env->clock.now_ns;
	bool progress;

	if (carrier->idle && now_ns < carrier->look_ns)
		return false;
	progress = sluice_rc_transfer_poll(lane);
	progress |= sluice_rc_pairs_advance(lane);
	if (unlikely(lane->ring_failed)) {
		fail_rings(lane);
		progress = true;
	}
	if (now_ns >= lane->check_at_ns) {
		check_pairs(lane);
		update_active(lane);
	}
	if (progress)
		update_active(lane);
	return progress;
}

static uint64_t lane_arm(struct sluice_carrier *carrier, enum sluice_events events)
{
	struct sluice_rc_lane *lane = lane_of_carrier(carrier);
	bool all = events == SLUICE_ALL_EVENTS;

	/*
	 * Otherwise the application is polling for its requests, and a sweep would only delay it.
	 */
	if (all || !has_transfers(lane))
		sluice_cache_sweep(lane->cache);
	sluice_rc_port_arm(&lane->port, all && lane->busy_requests);
	if (lane->started && lane->ring_count)
		sluice_rc_port_arm_rings(&lane->port, events);
	if (!sluice_list_empty(&lane->working))
		return lane->env->clock.now_ns + TASK_NAP_NS;
	return carrier->idle ? SLUICE_NEVER : lane->check_at_ns;
}

static uint64_t lane_grace(struct sluice_carrier *carrier)
{
	struct sluice_rc_lane *lane = lane_of_carrier(carrier);

	if (has_transfers(lane))
		return SLUICE_GRACE_LOCAL_NS;
	return sluice_list_empty(&lane->working) ? SLUICE_NEVER : SLUICE_GRACE_LOSS_NS;
}

static void lane_close(struct sluice_carrier *carrier)
{
	struct sluice_rc_lane *lane = lane_of_carrier(carrier);
	struct sluice_rc_pair *pair;

	if (sluice_rc_port_inherited(&lane->port))
		return;
	sluice_list_for_each_safe(&lane->pairs, pair, link) {
		sluice_task_wait(lane->port.device->executor, &pair->task, true);
		if (pair->qp)
			sluice_rc_port_destroy(pair->qp);
		sluice_rc_transfer_end(lane, pair, 0);
		free(pair);
	}
	sluice_rc_exports_close(lane);
	sluice_cache_close(lane->cache);
	for (int i = 0; i < SLUICE_RC_RING_CHUNKS; i++)
		sluice_rc_port_unmap(&lane->port, &lane->ring_chunks[i]);
	sluice_rc_port_close(&lane->port);
	lane->env->counters.pinned_bytes -= lane->pinned_bytes;
	free(lane);
}

static const struct sluice_lane_ops lane_ops = {
	.open_path = lane_open_path,
	.connect = lane_connect,
	.expose = lane_expose,
	.unexpose = lane_unexpose,
	.note_buffer = lane_note_buffer,
	.copy = lane_copy,
	.export = lane_export,
	.unexport = lane_unexport,
	.take_bounce = lane_take_bounce,
	.give_bounce = lane_give_bounce,
	.control = lane_control,
	.lost = lane_lost,
};

static const struct sluice_carrier_ops carrier_ops = {
	.poll = lane_poll,
	.arm = lane_arm,
	.grace = lane_grace,
	.close = lane_close,
};

static int open_lane(struct sluice_rc_lane *lane, struct sluice_env *env,
		     struct sluice_device *device, uint8_t rail)
{
	int fd = sluice_rc_port_open(&lane->port, env, device);

	if (fd < 0)
		return fd;
	lane->cache = sluice_cache_open(&(struct sluice_cache_attr){
		.pin = sluice_rc_port_pin,
		.unpin = sluice_rc_port_unpin,
		.owner = &lane->port,
		.reserved =
			rail ? SLUICE_PIN_LIMIT_RAIL : SLUICE_PIN_LIMIT + env->extra_pinned_bytes,
		.counters = &env->counters,
		/*
		 * A user who forces RDMA wants no transfer copied while its buffer is being pinned.
		 */
		.executor = user_forces_rdma(env->settings) ? NULL : device->executor,
		.unpins_on_any_thread = !lane->port.umr,
		.clock = &env->clock,
		.copy_ps_per_byte = &lane->costs.memcpy_ps_per_byte,
	});
	if (!lane->cache) {
		sluice_rc_port_close(&lane->port);
		return -ENOMEM;
	}
	lane->env = env;
	lane->earning_bytes = user_forces_rdma(env->settings) ? 0 : EARNING_BYTES;
	lane->carrier = (struct sluice_carrier){ .ops = &carrier_ops,
						 .env = env,
						 .lane = &lane->base,
						 .kind = SLUICE_LINK_VERBS,
						 .idle = true,
						 .look_ns = SLUICE_NEVER,
						 .fds = { fd },
						 .fd_count = 1,
						 .armed_fds = 1 };
	lane->base = (struct sluice_lane){ .ops = &lane_ops,
					   .id = SLUICE_LANE_RC + rail,
					   .rail_bit = 1U << rail,
					   .bounce_count = SLUICE_RC_SHARED_BOUNCE_SLOTS,
					   .chunk_bytes = SLUICE_RC_CHUNK };
	lane->affordable_pairs = SLUICE_PIN_LIMIT_PAIRS / SLUICE_PINNED_PER_PAIR;
	sluice_rc_costs_init(lane);
	sluice_rc_rings_init(lane);
	sluice_list_init(&lane->wanted);
	sluice_list_init(&lane->working);
	sluice_list_init(&lane->pairs);
	sluice_list_init(&lane->ready);
	return 0;
}

int sluice_rc_open(struct sluice_env *env, struct sluice_device *device, uint8_t rail,
		   struct sluice_carrier **carrier)
{
	struct sluice_rc_lane *opened = calloc(1, sizeof(*opened));
	int err = opened ? open_lane(opened, env, device, rail) : -ENOMEM;

	if (err) {
		sluice_log_once("cannot prepare RC transfers on %s: %s; check the limits on open "
				"files (ulimit -n) and memory",
				device->info.name, strerror(-err));
		free(opened);
		return err;
	}
	*carrier = &opened->carrier;
	return 0;
}
