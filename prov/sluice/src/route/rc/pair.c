/*
 * Connecting and tearing down a queue pair. Control messages are reliable and ordered, and each end
 * sends one RESET for each attempt, so a message always belongs to the attempt under way and needs
 * no generation number.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/host.h"
#include "base/log.h"
#include "route/rc/lane.h"

/*
 * A pair that has been idle for this long gives its place to a peer that has earned one. It is
 * longer than a step of computing, or a rank with more partners than places would reconnect in
 * every step.
 */
#define EVICT_AFTER_NS (60 * SLUICE_SECOND)
/* Connecting takes at most 1/CONNECT_RARITY of the time of the device's command queue. */
#define CONNECT_RARITY 2
/* Until the cost is known, a rank of a shared node waits this long between asks. */
#define FIRST_SPACING_NS SLUICE_SECOND
#define MAX_QPN 0xffffff
/* The reconnect back-off quadruples, since where RC cannot work each attempt stalls for seconds. */
#define FIRST_BACKOFF_NS SLUICE_SECOND
#define MAX_BACKOFF_NS (3600 * SLUICE_SECOND)
/* A pair that has worked for this long starts again from the first back-off. */
#define PROVEN_NS (60 * SLUICE_SECOND)

static uint32_t node_processes(const struct sluice_rc_lane *lane)
{
	return sluice_max(sluice_host_local_ranks(), lane->env->host_peers + 1);
}

uint32_t sluice_rc_cap(const struct sluice_rc_lane *lane)
{
	if (lane->env->settings->rc_pairs != SLUICE_UNSET)
		return lane->env->settings->rc_pairs;
	return sluice_min(lane->affordable_pairs,
			  lane->port.device->info.max_qps / 2 / node_processes(lane));
}

/*
 * Divides the pinned memory that the job's size allows between message rings and queue pairs. At
 * least half of it is kept for pairs, if the job has peers enough.
 */
static void fix_budget(struct sluice_rc_lane *lane)
{
	size_t peers = sluice_max(lane->env->job_size, 2) - 1;
	size_t extra = sluice_pin_extra(peers + 1).pair_bytes,
	       bytes = SLUICE_PIN_LIMIT_PAIRS + extra;
	size_t for_pairs =
		sluice_min(sluice_min(peers, SLUICE_MAX_PAIRS) * SLUICE_PINNED_PER_PAIR, bytes / 2);

	/* Short messages keep to the first rail. */
	if (lane->base.id == SLUICE_LANE_RC)
		lane->port.max_rings =
			sluice_min((bytes - for_pairs) / SLUICE_PINNED_PER_RING, SLUICE_MAX_RINGS);
	bytes -= lane->port.max_rings * SLUICE_PINNED_PER_RING;
	lane->affordable_pairs = sluice_min(bytes / SLUICE_PINNED_PER_PAIR, SLUICE_MAX_PAIRS);
	if (lane->base.id != SLUICE_LANE_RC)
		extra = lane->affordable_pairs * SLUICE_PINNED_PER_PAIR - SLUICE_PIN_LIMIT_PAIRS;
	sluice_cache_reserve(lane->cache, extra);
	lane->sized = true;
}

static bool holds_place(enum sluice_rc_state state)
{
	return state >= SLUICE_RC_ASKING && state <= SLUICE_RC_UP;
}

static void become(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair,
		   enum sluice_rc_state state)
{
	lane->places += holds_place(state) - holds_place(pair->state);
	lane->closing += (state == SLUICE_RC_CLOSING) - (pair->state == SLUICE_RC_CLOSING);
	if (sluice_rc_state_is_dormant(state) != sluice_rc_state_is_dormant(pair->state)) {
		sluice_list_remove(&pair->link);
		(sluice_rc_state_is_dormant(state) ? sluice_list_append : sluice_list_prepend)(
			&lane->pairs, &pair->link);
	}
	pair->state = state;
}

struct sluice_rc_pair *sluice_rc_pair_new(struct sluice_rc_lane *lane)
{
	struct sluice_rc_pair *pair = calloc(1, sizeof(*pair));

	if (!pair)
		return NULL;
	pair->path.costs = &lane->costs;
	pair->backoff_ns = FIRST_BACKOFF_NS;
	sluice_list_init(&pair->unposted);
	sluice_list_init(&pair->posted);
	sluice_list_init(&pair->ready_link);
	sluice_list_init(&pair->wanted_link);
	sluice_list_append(&lane->pairs, &pair->link);
	return pair;
}

static void tell(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair, uint8_t type)
{
	lane->base.tell(&pair->path, &type, sizeof(type),
			type >= SLUICE_RC_RESET ? SLUICE_COMMIT_AWAITED : 0);
}

static void back_off(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair)
{
	pair->path.down_until_ns = sluice_clock_refresh(&lane->env->clock) + pair->backoff_ns;
	pair->backoff_ns = sluice_min(4 * pair->backoff_ns, MAX_BACKOFF_NS);
}

static void destroy(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair,
		    enum sluice_rc_state state)
{
	sluice_task_wait(lane->port.device->executor, &pair->task, true);
	sluice_list_detach(&pair->wanted_link);
	if (pair->qp)
		sluice_rc_port_destroy(pair->qp);
	sluice_rc_ring_free(lane, pair);
	pair->qp = NULL;
	pair->theirs.type = 0;
	pair->peer_ready = false;
	pair->silent_checks = 0;
	pair->path.route->hot = false;
	pair->path.demand_bytes = 0;
	pair->path.down_until_ns = SLUICE_NEVER;
	sluice_rc_transfer_stop(lane, pair);
	become(lane, pair, state);
}

void sluice_rc_pair_close(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair)
{
	/* Where the rail itself has failed, its test holds off the next attempt. */
	if (!sluice_path_reaches(&pair->path) ||
	    (pair->state == SLUICE_RC_UP && lane->env->clock.now_ns > pair->up_ns + PROVEN_NS))
		pair->backoff_ns = FIRST_BACKOFF_NS;
	pair->path.route->proven_rails &= ~lane->base.rail_bit;
	destroy(lane, pair, SLUICE_RC_CLOSING);
	tell(lane, pair, SLUICE_RC_RESET);
}

/*
 * Transfers end only now, after the peer's RESET: until both queue pairs are gone, a late read or
 * write could touch a buffer that we had given back.
 */
static void end_closing(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair)
{
	back_off(lane, pair);
	become(lane, pair, SLUICE_RC_DOWN);
	sluice_rc_transfer_end(lane, pair, -ECONNRESET);
}

void sluice_rc_pair_fail(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair,
			 const char *cause)
{
	char peer[SLUICE_ADDR_TEXT];

	if (!holds_place(pair->state))
		return;
	lane->env->counters.rc_errors++;
	sluice_log_once(
		"the RC queue pair to %s failed on %s (%s); nothing is lost, and its data goes "
		"another way until a new one connects. If this recurs, check the network, or set "
		"FI_SLUICE_RC_PAIRS=0",
		sluice_addr_describe(&pair->path.route->addr, peer), lane->port.device->info.name,
		cause);
	sluice_rc_pair_close(lane, pair);
}

void sluice_rc_pair_note_use(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair)
{
	if (lane->env->clock.now_ns < sluice_max(pair->up_ns, pair->pinged_ns) + EVICT_AFTER_NS / 2)
		return;
	pair->pinged_ns = lane->env->clock.now_ns;
	lane->base.tell(&pair->path, &(uint8_t){ SLUICE_RC_PING }, 1, SLUICE_COMMIT_AWAITED);
}

void sluice_rc_pair_lose(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair, int err)
{
	destroy(lane, pair, SLUICE_RC_GONE);
	sluice_rc_transfer_end(lane, pair, err);
}

static void explain_refusal(struct sluice_rc_lane *lane, int err)
{
	sluice_log_once_per_node("rc-refused",
				 "%s refused an RC queue pair or its %zu KiB of buffers (%s), so "
				 "some large messages go by UD; raise the limits on memory "
				 "(ulimit -l and -v), or lower FI_SLUICE_RC_PAIRS",
				 lane->port.device->info.name, SLUICE_RC_PINNED / SLUICE_KIB,
				 strerror(-err));
}

/* Of two pairs, either of which may be NULL, the one that has been idle longer, and long enough. */
static struct sluice_rc_pair *idler(const struct sluice_rc_lane *lane,
				    struct sluice_rc_pair *oldest, struct sluice_rc_pair *pair)
{
	if (!pair || pair->state != SLUICE_RC_UP || pair->in_flight || pair->path.chunks ||
	    lane->env->clock.now_ns < pair->path.used_ns + EVICT_AFTER_NS)
		return oldest;
	return !oldest || pair->path.used_ns < oldest->path.used_ns ? pair : oldest;
}

static bool evict(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair)
{
	if (!pair)
		return false;
	pair->backoff_ns = FIRST_BACKOFF_NS;
	destroy(lane, pair, SLUICE_RC_CLOSING);
	tell(lane, pair, SLUICE_RC_EVICT);
	return true;
}

static bool has_ring(struct sluice_rc_lane *lane)
{
	struct sluice_rc_pair *oldest = NULL;

	if (!lane->sized)
		fix_budget(lane);
	if (lane->ring_count < lane->port.max_rings)
		return true;
	for (uint32_t i = 0; i < lane->port.max_rings; i++)
		oldest = idler(lane, oldest, lane->rings[i].pair);
	return evict(lane, oldest);
}

static bool has_room(struct sluice_rc_lane *lane)
{
	struct sluice_rc_pair *pair, *oldest = NULL;

	if (!lane->sized)
		fix_budget(lane);
	if (lane->places < sluice_rc_cap(lane))
		return true;
	sluice_clock_refresh(&lane->env->clock);
	sluice_list_for_each(&lane->pairs, pair, link)
		oldest = idler(lane, oldest, pair);
	return evict(lane, oldest);
}

/*
 * A node's ranks queue for one device's commands, so each spaces its pairs by what all of them
 * would take. The least time seen is the cost without that queue; the most bounds the spacing, in
 * case even the least had to queue.
 */
static uint64_t spacing_ns(const struct sluice_rc_lane *lane)
{
	uint64_t others = node_processes(lane) - 1;

	if (!lane->longest_connect_ns)
		return 0;
	return sluice_min(
		CONNECT_RARITY * lane->connect_ns * others,
		sluice_max(4 * CONNECT_RARITY * lane->longest_connect_ns, FIRST_SPACING_NS));
}

/* ASK is sent before a queue pair is created, so that none is wasted on a peer at its cap. */
static void ask(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair)
{
	sluice_list_detach(&pair->wanted_link);
	/* Short messages earn a pair only if it would get a ring to carry them. */
	if (pair->path.demand_bytes < lane->earning_bytes && !has_ring(lane))
		return;
	if (!has_room(lane)) {
		back_off(lane, pair);
		return;
	}
	if (lane->port.device->executor && node_processes(lane) > 1)
		lane->ask_at_ns = lane->env->clock.now_ns + FIRST_SPACING_NS;
	become(lane, pair, SLUICE_RC_ASKING);
	tell(lane, pair, SLUICE_RC_ASK);
}

bool sluice_rc_pair_want(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair)
{
	uint64_t now_ns;

	if (pair->state == SLUICE_RC_UP)
		pair->path.used_ns = sluice_max(pair->path.used_ns, lane->env->clock.now_ns);
	if (pair->state != SLUICE_RC_DOWN ||
	    (pair->path.demand_bytes < lane->earning_bytes && !pair->path.route->hot))
		return pair->state == SLUICE_RC_UP;
	now_ns = sluice_clock_refresh(&lane->env->clock);
	if (now_ns < pair->path.down_until_ns)
		return false;
	if (now_ns >= lane->ask_at_ns)
		ask(lane, pair);
	else if (pair->path.route->hot && sluice_list_empty(&pair->wanted_link))
		sluice_list_append(&lane->wanted, &pair->wanted_link);
	return false;
}

static struct sluice_rc_lane *lane_of(const struct sluice_rc_pair *pair)
{
	return container_of(pair->path.lane, struct sluice_rc_lane, base);
}

static void run_create(struct sluice_task *task)
{
	struct sluice_rc_pair *pair = container_of(task, struct sluice_rc_pair, task);
	struct sluice_rc_lane *lane = lane_of(pair);

	pair->task_err = sluice_rc_port_start(&lane->port) ?:
				 sluice_rc_port_create(&lane->port, &pair->qp, &pair->ours);
	if (!pair->task_err && pair->ring)
		sluice_rc_ring_map(lane, pair);
}

static void run_join(struct sluice_task *task)
{
	struct sluice_rc_pair *pair = container_of(task, struct sluice_rc_pair, task);

	pair->task_err = sluice_rc_port_connect(&lane_of(pair)->port, pair->qp, &pair->addr,
						&pair->ours, &pair->theirs);
}

static void submit(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair,
		   enum sluice_rc_state state)
{
	uint64_t began_ns = sluice_clock_refresh(&lane->env->clock);
	struct sluice_route *route = pair->path.route;

	become(lane, pair, state);
	pair->addr = route->addr;
	if (lane->base.id != SLUICE_LANE_RC)
		route->ops->rail_address(route, lane->base.id, &pair->addr);
	pair->task.run = state == SLUICE_RC_CREATING ? run_create : run_join;
	sluice_list_remove(&pair->wanted_link);
	sluice_list_append(&lane->working, &pair->wanted_link);
	sluice_task_submit(lane->port.device->executor, &pair->task);
	if (!lane->port.device->executor)
		pair->task.took_ns = sluice_clock_refresh(&lane->env->clock) - began_ns;
}

static void create(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair)
{
	sluice_rc_ring_take(lane, pair);
	submit(lane, pair, SLUICE_RC_CREATING);
}

static void created(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair)
{
	if (pair->task_err) {
		explain_refusal(lane, pair->task_err);
		sluice_rc_pair_close(lane, pair);
		return;
	}
	if (!lane->started) {
		lane->started = true;
		lane->pinned_bytes += SLUICE_RC_PINNED;
		lane->env->counters.pinned_bytes += SLUICE_RC_PINNED;
	}
	if (pair->ring)
		sluice_rc_ring_mapped(lane, pair);
	lane->env->counters.rc_pairs++;
	pair->create_ns = pair->task.took_ns;
	become(lane, pair, SLUICE_RC_GREETING);
	lane->base.tell(&pair->path, &pair->ours, sizeof(pair->ours), 0);
	if (pair->theirs.type)
		submit(lane, pair, SLUICE_RC_JOINING);
}

static void come_up(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair)
{
	become(lane, pair, SLUICE_RC_UP);
	pair->path.down_until_ns = 0;
	pair->path.used_ns = pair->up_ns = sluice_clock_refresh(&lane->env->clock);
	if (pair->ring)
		sluice_rc_ring_offer(pair);
}

/* Pairs that peers ask for use the command queue too, so they put our own next one off. */
static void learn_cost(struct sluice_rc_lane *lane, uint64_t took_ns)
{
	uint64_t now_ns = sluice_clock_refresh(&lane->env->clock);

	lane->connect_ns = sluice_min(lane->connect_ns ?: took_ns, took_ns);
	lane->longest_connect_ns = sluice_max(lane->longest_connect_ns, took_ns);
	lane->paid_until_ns = sluice_max(lane->paid_until_ns, now_ns) + spacing_ns(lane);
	lane->ask_at_ns = lane->paid_until_ns;
}

static void joined(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair)
{
	if (!pair->theirs.ring)
		sluice_rc_ring_free(lane, pair);
	if (!pair->task_err && pair->ring)
		pair->task_err = sluice_rc_ring_listen(pair);
	if (pair->task_err) {
		sluice_rc_pair_fail(lane, pair, strerror(-pair->task_err));
		return;
	}
	if (pair->ring)
		sluice_rc_port_arm_rings(&lane->port, SLUICE_WAKE_UPS);
	learn_cost(lane, pair->create_ns + pair->task.took_ns);
	become(lane, pair, SLUICE_RC_CONNECTING);
	tell(lane, pair, SLUICE_RC_READY);
	if (pair->peer_ready)
		come_up(lane, pair);
}

static struct sluice_rc_pair *first_of(struct sluice_list *list)
{
	return sluice_list_empty(list) ?
		       NULL :
		       sluice_list_first(list, struct sluice_rc_pair, wanted_link);
}

bool sluice_rc_pairs_advance(struct sluice_rc_lane *lane)
{
	struct sluice_rc_pair *pair;
	bool any = false;

	for (; (pair = first_of(&lane->working)) && !sluice_task_is_pending(&pair->task);
	     any = true) {
		sluice_list_detach(&pair->wanted_link);
		(pair->state == SLUICE_RC_CREATING ? created : joined)(lane, pair);
	}
	for (; (pair = first_of(&lane->wanted)) && lane->env->clock.now_ns >= lane->ask_at_ns;
	     any = true) {
		sluice_list_detach(&pair->wanted_link);
		if (pair->path.route->hot && sluice_path_is_usable(&pair->path))
			ask(lane, pair);
	}
	return any;
}

static bool hear_ask(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair)
{
	struct sluice_route *route = pair->path.route;
	struct sluice_addr addr;

	/* The peer has tested the rail, and that has told us its address there. */
	if (lane->base.id == SLUICE_LANE_RC ||
	    route->ops->rail_address(route, lane->base.id, &addr))
		route->proven_rails |= lane->base.rail_bit;
	if (pair->state == SLUICE_RC_ASKING ||
	    (pair->state == SLUICE_RC_DOWN && sluice_path_reaches(&pair->path) && has_room(lane)))
		create(lane, pair);
	else if (pair->state == SLUICE_RC_DOWN)
		sluice_rc_pair_close(lane, pair);
	else
		return false;
	return true;
}

static bool hear_hello(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair,
		       const struct sluice_rc_hello *hello)
{
	if (pair->state < SLUICE_RC_ASKING || pair->state > SLUICE_RC_GREETING ||
	    pair->theirs.type || !hello->reads || hello->qpn > MAX_QPN)
		return false;
	pair->theirs = *hello;
	if (pair->state == SLUICE_RC_ASKING)
		create(lane, pair);
	else if (pair->state == SLUICE_RC_GREETING)
		submit(lane, pair, SLUICE_RC_JOINING);
	return true;
}

static bool hear_reset(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair, bool evicted)
{
	if (pair->state == SLUICE_RC_DOWN)
		return false;
	if (evicted)
		pair->backoff_ns = FIRST_BACKOFF_NS;
	else if (pair->state == SLUICE_RC_UP)
		lane->env->counters.rc_errors++;
	if (pair->state != SLUICE_RC_CLOSING)
		sluice_rc_pair_close(lane, pair);
	end_closing(lane, pair);
	return true;
}

bool sluice_rc_pair_hear(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair,
			 const uint8_t *control, size_t len)
{
	uint8_t type = len ? control[0] : 0;
	struct sluice_rc_hello hello;

	if (type == SLUICE_RC_COSTS)
		return sluice_rc_costs_hear(lane, control, len);
	if (type == SLUICE_RC_PING) {
		pair->path.used_ns = lane->env->clock.now_ns;
		return len == 1;
	}
	if (!type || type > SLUICE_RC_EVICT || len != (type == SLUICE_RC_HELLO ? sizeof(hello) : 1))
		return false;
	/* Ignore what the peer sent before it saw our RESET. */
	if (pair->state == SLUICE_RC_GONE ||
	    (pair->state == SLUICE_RC_CLOSING && type < SLUICE_RC_RESET))
		return true;
	if (type == SLUICE_RC_ASK)
		return hear_ask(lane, pair);
	if (type == SLUICE_RC_HELLO)
		return hear_hello(lane, pair, memcpy(&hello, control, sizeof(hello)));
	if (type >= SLUICE_RC_RESET)
		return hear_reset(lane, pair, type == SLUICE_RC_EVICT);
	if ((pair->state != SLUICE_RC_JOINING && pair->state != SLUICE_RC_CONNECTING) ||
	    pair->peer_ready)
		return false;
	pair->peer_ready = true;
	if (pair->state == SLUICE_RC_CONNECTING)
		come_up(lane, pair);
	return true;
}
