/* The shared-memory carrier: creating and ending routes, and the poll that drives them. */
#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/log.h"
#include "base/prefetch.h"
#include "route/shm/internal.h"

#define TICK_NS SLUICE_MS
/*
 * For ACCEPT_WINDOW_NS after a ring has gone through a socket we tick faster and check ours for
 * more, rather than wait for each peer to wake us.
 */
#define QUICK_TICK_NS (100 * SLUICE_US)
#define ACCEPT_WINDOW_NS (20 * SLUICE_MS)
/* A peer whose heartbeat is this recent is spared the system calls that would find its exit. */
#define RUNNING_NS (250 * SLUICE_MS)
#define CHECK_INTERVAL_NS (SLUICE_TICK_NS * 3 / 2)
/*
 * A longer gap between checks means that we were not running; it counts as only this much silence.
 */
#define LONGEST_GAP_NS (2 * SLUICE_SECOND)

static struct shm *shm_of_carrier(struct sluice_carrier *carrier)
{
	return container_of(carrier, struct shm, carrier);
}

void sluice_shm_abandon(struct sluice_route *base, int err)
{
	struct shm_route *route = shm_route_of(base);

	if (route->err)
		return;
	route->err = err;
	base->reserved = NULL;
	sluice_list_append(&shm_of(route)->ending, &route->ending);
	sluice_env_poll_within(base->carrier->env, SLUICE_GRACE_LOSS_NS);
	if (route->in.ring)
		sluice_shm_watch(shm_of(route), route);
}

static uint32_t heartbeat_of(const struct shm_route *route)
{
	if (route->header)
		return atomic_load(&route->header->heartbeat);
	return route->out.ring ? atomic_load(&route->out.home->heartbeat) : 0;
}

static void shm_expect(struct sluice_route *base)
{
	struct shm_route *route = shm_route_of(base);
	struct sluice_env *env = base->carrier->env;
	uint64_t gap_ns = env->clock.now_ns - route->checked_ns;
	char text[SLUICE_ADDR_TEXT];
	uint32_t heartbeat;
	bool running;

	if (route->err || gap_ns < CHECK_INTERVAL_NS)
		return;
	heartbeat = heartbeat_of(route);
	running = heartbeat != route->heartbeat &&
		  shm_heartbeat_within(heartbeat, env->clock.now_ns, RUNNING_NS);
	route->checked_ns = env->clock.now_ns;
	route->silent_ms += sluice_min(gap_ns, LONGEST_GAP_NS) / SLUICE_MS;
	if (heartbeat != route->heartbeat)
		route->silent_ms = 0;
	route->heartbeat = heartbeat;
	if (!running && sluice_shm_peer_exited(route))
		sluice_shm_abandon(base, -ECONNREFUSED);
	else if (route->silent_ms / 1000 > (uint64_t)env->settings->timeout_s)
		sluice_shm_abandon(base, -ETIMEDOUT);
	else if (route->silent_ms / 1000 >= SLUICE_WARN_AFTER_S)
		sluice_log_once("%s has not run for %d s, and will be given up after %d s; check "
				"whether it is stopped",
				sluice_addr_describe(&base->addr, text), SLUICE_WARN_AFTER_S,
				env->settings->timeout_s);
}

static bool shm_peer_polls(struct sluice_route *base)
{
	const struct shm_header *header = shm_route_of(base)->header;

	return header &&
	       shm_heartbeat_within(atomic_load_explicit(&header->polled, memory_order_relaxed),
				    base->carrier->env->clock.now_ns, 3 * SHM_POLLED_EVERY_NS);
}

static const struct sluice_route_ops shm_route_ops = {
	.reserve = sluice_shm_reserve,
	.commit = sluice_shm_commit,
	.send_bulk = sluice_shm_send_bulk,
	.room = sluice_shm_room,
	.await = sluice_shm_await,
	.expect = shm_expect,
	.abandon = sluice_shm_abandon,
	.peer_polls = shm_peer_polls,
};

struct shm_route *sluice_shm_route(struct shm *shm, const struct sluice_addr *addr)
{
	struct shm_route *route = sluice_peer_table_find(&shm->routes, addr->incarnation);

	if (route)
		return route;
	route = sluice_peer_table_add(&shm->routes, addr->incarnation);
	if (!route)
		return NULL;
	route->route = (struct sluice_route){ .ops = &shm_route_ops,
					      .max_envelope = SLUICE_MIN_ENVELOPE,
					      .carrier = &shm->carrier,
					      .addr = *addr };
	route->in.held = SHM_NO_RING;
	route->out.held = SHM_NO_RING;
	sluice_shm_costs_init(route);
	route->checked_ns = shm->carrier.env->clock.now_ns;
	sluice_list_init(&route->unsent);
	sluice_list_init(&route->unconfirmed);
	sluice_list_init(&route->busy);
	sluice_list_init(&route->watched);
	sluice_list_init(&route->holder);
	sluice_list_init(&route->waiting);
	return route;
}

void sluice_shm_expect_hellos(struct shm *shm)
{
	uint64_t now_ns = shm->carrier.env->clock.now_ns;

	shm->accept_until_ns = now_ns + ACCEPT_WINDOW_NS;
	shm->tick_ns = sluice_min(shm->tick_ns, now_ns + QUICK_TICK_NS);
	shm->due_ns = sluice_min(shm->due_ns, shm->tick_ns);
}

/* A peer that has gone may have left a ring with messages, whose hello is still unread. */
static void look_for_hello(struct shm *shm, const struct shm_route *route)
{
	if (route->in.ring)
		return;
	sluice_shm_read_hellos(shm);
	sluice_shm_accept(shm);
}

static bool is_neighbour(const struct sluice_carrier *carrier, const struct sluice_addr *addr)
{
	return addr->links & SLUICE_LINK_SHM && addr->machine == carrier->env->addr.machine;
}

static void shm_prepare(struct sluice_carrier *carrier, const struct sluice_addr *addr)
{
	if (is_neighbour(carrier, addr) && addr->incarnation != carrier->env->addr.incarnation)
		sluice_shm_prepare(shm_of_carrier(carrier), addr);
}

/*
 * Our mapping keeps a peer's segment allocated after the peer has gone, and nothing else would
 * notice the exit of a peer that we no longer wait for.
 */
static void shm_release(struct sluice_carrier *carrier, const struct sluice_addr *addr)
{
	struct shm *shm = shm_of_carrier(carrier);
	struct shm_route *route = sluice_peer_table_find(&shm->routes, addr->incarnation);

	if (!route || route->err)
		return;
	if (sluice_list_empty(&route->holder)) {
		sluice_shm_segment_unmap(route);
	} else if (route->header && atomic_load(&route->header->closed)) {
		sluice_shm_abandon(&route->route, -ESHUTDOWN);
	} else if (sluice_shm_peer_exited(route)) {
		sluice_shm_abandon(&route->route, -ECONNREFUSED);
	}
}

static int shm_connect(struct sluice_carrier *carrier, const struct sluice_addr *addr,
		       struct sluice_route **found)
{
	struct shm *shm = shm_of_carrier(carrier);
	char text[SLUICE_ADDR_TEXT];
	struct shm_route *route;
	int err;

	if (!is_neighbour(carrier, addr))
		return -EHOSTUNREACH;
	route = sluice_shm_route(shm, addr);
	if (!route)
		return -ENOMEM;
	*found = &route->route;
	err = route->out.ring || route->err ? 0 : sluice_shm_open_ring(shm, route);
	if (!err || err == -EAGAIN)
		return err;
	if (err == -ECONNREFUSED)
		look_for_hello(shm, route);
	if (err == -ECONNREFUSED && route->in.ring) {
		sluice_shm_abandon(*found, err);
		return 0;
	}
	if (err == -EMLINK) {
		sluice_log_once("an endpoint already shares memory with %d living peers, so the "
				"slower network is tried for more; close the endpoints that are "
				"finished with",
				SHM_MAX_PEERS);
		return -EHOSTUNREACH;
	}
	sluice_log_once_per_node("shm",
				 "cannot share memory with %s on this host (%s), so the slower "
				 "network is tried; %s",
				 sluice_addr_describe(addr, text), strerror(-err),
				 err == -ECONNREFUSED || err == -EACCES ?
					 "run both as one user in one network namespace" :
					 "raise ulimit -n, or give the job more memory");
	return -EHOSTUNREACH;
}

static void say_why(struct shm_route *route)
{
	char text[SLUICE_ADDR_TEXT];

	sluice_addr_describe(&route->route.addr, text);
	if (route->err == -ECONNREFUSED)
		sluice_log_once("%s has died, and operations with it fail; look in its output, or "
				"in dmesg for the OOM killer",
				text);
	else if (route->err == -ETIMEDOUT)
		sluice_log_once("%s is given up after not running for %d s, and operations with it "
				"fail; continue it sooner, or raise FI_SLUICE_TIMEOUT",
				text, route->route.carrier->env->settings->timeout_s);
}

/* What a peer wrote before it went is delivered first. */
static void try_to_end(struct shm *shm, struct shm_route *route)
{
	bool gone = route->err == -ESHUTDOWN || route->err == -ECONNREFUSED;

	if (gone)
		look_for_hello(shm, route);
	if (gone && !route->unreadable && !sluice_shm_ring_empty(route))
		return;
	if (gone && route->in.ring && atomic_load(&route->in.home->closed))
		route->err = -ESHUTDOWN;
	say_why(route);
	route->ended = true;
	sluice_list_remove(&route->ending);
	sluice_shm_stop_sending(route);
	/* Our ring is closed by now, which turns away any later access. */
	if (route->in.ring)
		route->in.home->accessed.iov_len = 0;
	sluice_shm_stop_reading(shm, route);
	sluice_shm_segment_unmap(route);
	sluice_shm_reclaim(shm, route);
	/* Receives may wait for a peer whose first message could not be mapped. */
	if (!route->route.peer && route->err == -ENOMEM)
		shm->carrier.up->meet(shm->carrier.owner, &route->route);
	if (route->route.peer)
		shm->carrier.up->lost(route->route.peer, &route->route, route->err);
}

static void tick(struct shm *shm)
{
	uint64_t now_ns = shm->carrier.env->clock.now_ns;
	struct shm_route *route;

	shm->tick_ns = now_ns + (now_ns < shm->accept_until_ns ? QUICK_TICK_NS : TICK_NS);
	atomic_store_explicit(&shm->header->heartbeat, shm_heartbeat_at(now_ns),
			      memory_order_relaxed);
	sluice_shm_unwatch_idle(shm);
	sluice_list_for_each(&shm->busy, route, busy)
		shm_expect(&route->route);
	sluice_list_for_each_safe(&shm->ending, route, ending)
		try_to_end(shm, route);
}

static SLUICE_NOINLINE void keep_time(struct shm *shm, bool thorough)
{
	uint64_t now_ns = shm->carrier.env->clock.now_ns;
	bool ticks = now_ns >= shm->tick_ns;

	if (thorough || (ticks && now_ns < shm->accept_until_ns))
		sluice_shm_accept(shm);
	if (ticks)
		tick(shm);
	shm->polled_due_ns = shm->export_count ? now_ns + SHM_POLLED_EVERY_NS : SLUICE_NEVER;
	if (shm->export_count && !shm->carrier.env->away)
		atomic_store_explicit(&shm->header->polled, shm_heartbeat_at(now_ns),
				      memory_order_relaxed);
}

static SLUICE_NOINLINE bool push_busy(struct shm *shm)
{
	struct shm_route *route;
	bool worked = false;

	sluice_list_for_each_safe(&shm->busy, route, busy)
		worked |= sluice_shm_push(route);
	return worked;
}

static bool shm_poll(struct sluice_carrier *carrier, bool thorough)
{
	struct shm *shm = shm_of_carrier(carrier);
	bool due = thorough || carrier->env->clock.now_ns >= shm->due_ns, worked;

	if (unlikely(due))
		keep_time(shm, thorough);
	shm->streaming_to = NULL;
	worked = sluice_shm_read_rings(shm, thorough);
	if (!sluice_list_empty(&shm->busy))
		worked |= push_busy(shm);
	/* Wake-ups come last, so that progress which the peer has already made is seen. */
	if (unlikely(due))
		shm->due_ns = sluice_min(sluice_shm_wake_due(shm),
					 sluice_min(shm->tick_ns, shm->polled_due_ns));
	return worked;
}

static uint64_t shm_arm(struct sluice_carrier *carrier, enum sluice_events events)
{
	struct shm *shm = shm_of_carrier(carrier);
	bool all = events == SLUICE_ALL_EVENTS, unsure = !sluice_list_empty(&shm->ending);
	uint64_t wake_ns = SLUICE_NEVER;
	struct shm_route *route;

	sluice_shm_drain_wakes(shm);
	atomic_store(&shm->header->armed, all ? SHM_ARMED_FOR_RECORDS : SHM_ARMED_FOR_WAITERS);
	unsure |= all && sluice_shm_ask_for_doorbells(shm);
	sluice_list_for_each(&shm->busy, route, busy) {
		if (all && shm_is_owed(route) && !route->err)
			unsure |= !atomic_exchange(&route->out.ring->writer_asleep, true);
	}
	if (!sluice_list_empty(&shm->waiting))
		wake_ns = sluice_list_first(&shm->waiting, struct shm_route, waiting)->wake_ns;
	/*
	 * Peers read these flags without a fence and may have just missed them, so poll again soon.
	 */
	return unsure ? sluice_min(wake_ns, carrier->env->clock.now_ns + TICK_NS) : wake_ns;
}

static uint64_t shm_grace(struct sluice_carrier *carrier)
{
	struct shm *shm = shm_of_carrier(carrier);
	struct shm_route *route;

	if (!sluice_list_empty(&shm->waiting))
		return SLUICE_GRACE_TRANSFER_NS;
	sluice_list_for_each(&shm->busy, route, busy) {
		if (shm_is_owed(route))
			return SLUICE_GRACE_TRANSFER_NS;
	}
	return sluice_list_empty(&shm->ending) ? SLUICE_NEVER : SLUICE_GRACE_LOSS_NS;
}

/* Records outlive us: the reader has their memfd, or will find it queued on its socket. */
static bool shm_drained(struct sluice_carrier *carrier)
{
	struct shm_route *route;

	sluice_list_for_each(&shm_of_carrier(carrier)->busy, route, busy) {
		if (shm_is_owed(route))
			return false;
	}
	return true;
}

static void close_if_open(int fd)
{
	if (fd >= 0)
		close(fd);
}

static void shm_close(struct sluice_carrier *carrier)
{
	struct shm *shm = shm_of_carrier(carrier);
	struct shm_route *route;

	if (shm->header)
		atomic_store(&shm->header->closed, true);
	sluice_peer_table_for_each(&shm->routes, route) {
		if (route->out.ring) {
			atomic_store(&route->out.home->closed, true);
			sluice_shm_ring_doorbell(route);
		}
		sluice_shm_segment_unmap(route);
		sluice_backlog_clear(&route->backlog);
	}
	for (int i = 0; i < shm->half_open_count; i++)
		close(shm->half_open[i]);
	/* Every ring is unmapped by now, since peers reuse theirs once our sockets are gone. */
	if (shm->header)
		munmap(shm->header, SHM_SEGMENT_BYTES);
	close_if_open(shm->memfd);
	close_if_open(shm->listener);
	close_if_open(shm->waker);
	sluice_peer_table_free(&shm->routes);
	free(shm);
}

static const struct sluice_carrier_ops shm_carrier_ops = {
	.prepare = shm_prepare,
	.release = shm_release,
	.connect = shm_connect,
	.poll = shm_poll,
	.arm = shm_arm,
	.grace = shm_grace,
	.drained = shm_drained,
	.close = shm_close,
};

int sluice_shm_open(struct sluice_env *env, struct sluice_carrier **carrier)
{
	struct shm *shm = calloc(1, sizeof(*shm));
	int err;

	if (!shm)
		return -ENOMEM;
	/* While idle it is polled at every review, as look_ns stays 0, so a hello is seen soon. */
	shm->carrier = (struct sluice_carrier){
		.ops = &shm_carrier_ops, .env = env, .kind = SLUICE_LINK_SHM, .idle = true
	};
	shm->routes = SLUICE_PEER_TABLE(struct shm_route, route.addr.incarnation);
	shm->lane = (struct sluice_lane){ .ops = &sluice_shm_lane_ops, .id = SLUICE_LANE_CMA };
	shm->carrier.lane = &shm->lane;
	shm->listener = -1;
	shm->waker = -1;
	shm->memfd = -1;
	shm->can_prefetch = sluice_can_prefetch_to_write();
	sluice_list_init(&shm->watched);
	sluice_list_init(&shm->busy);
	sluice_list_init(&shm->waiting);
	sluice_list_init(&shm->ending);
	sluice_list_init(&shm->holders);
	err = sluice_shm_segment_create(shm);
	if (!err) {
		sluice_shm_pages_init(shm);
		err = sluice_shm_listen(shm);
	}
	if (err) {
		sluice_log_once_per_node("shm-open",
					 "cannot set up shared memory (%s); allow memfd_create and "
					 "Unix sockets, or raise ulimit -n, -v or -f",
					 strerror(-err));
		shm_close(&shm->carrier);
		return err;
	}
	shm->carrier.fds[shm->carrier.fd_count++] = shm->waker;
	shm->carrier.armed_fds = shm->carrier.fd_count;
	env->addr.links |= SLUICE_LINK_SHM;
	*carrier = &shm->carrier;
	return 0;
}
