/* The flow carrier: its routes' lives, and the poll that drives them. */
#include <errno.h>

#include "route/flow/internal.h"

/* Rounds of arrivals in one poll, while they bring only part of a transfer. */
#define POLL_ROUNDS 8
#define IDLE_AFTER_NS (100 * SLUICE_MS)
/* How often an idle link is polled, and one that no peer has ever used. */
#define IDLE_LOOK_NS (20 * SLUICE_US)
#define UNUSED_LOOK_NS SLUICE_MS
/* A longer gap between polls means that the application was away. */
#define ABSENCE_NS (100 * SLUICE_US)
/* Other processes return credits without waking us. */
#define STALLED_NAP_NS (100 * SLUICE_US)

static struct flow *flow_of_carrier(struct sluice_carrier *carrier)
{
	return container_of(carrier, struct flow, carrier);
}

void **sluice_flow_lane_state(struct sluice_route *route)
{
	return &flow_route_of(route)->lane_state;
}

static struct sluice_lane *lane_of(struct sluice_route *route)
{
	struct flow *flow = flow_of_carrier(route->carrier);

	flow->carrier.idle = false;
	return flow->lane;
}

static int flow_expose(struct sluice_route *route, struct sluice_layout *layout, size_t len,
		       enum sluice_access access, struct sluice_exposure *exposure)
{
	struct sluice_lane *lane = lane_of(route);
	int err = flow_route_of(route)->err;

	return err ? err : lane->ops->expose(lane, route, layout, len, access, exposure);
}

static void flow_conceal(struct sluice_route *route, struct sluice_exposure *exposure)
{
	struct sluice_lane *lane = lane_of(route);

	lane->ops->conceal(lane, route, exposure);
}

static int flow_copy(struct sluice_route *route, struct sluice_copy *copy)
{
	struct sluice_lane *lane = lane_of(route);
	int err = flow_route_of(route)->err;

	return err ? err : lane->ops->copy(lane, route, copy);
}

static const struct sluice_route_ops flow_route_ops = {
	.reserve = sluice_flow_reserve,
	.commit = sluice_flow_commit,
	.send_bulk = sluice_flow_offer_bulk,
	.room = sluice_flow_room,
	.expect = sluice_flow_expect,
	.abandon = sluice_flow_abandon,
	.expose = flow_expose,
	.conceal = flow_conceal,
	.copy = flow_copy,
};

int sluice_flow_route_new(struct flow *flow, const struct sluice_addr *addr,
			  struct flow_route **made)
{
	struct sluice_path path = { 0 };
	int err = flow->link->ops->resolve(flow->link, addr, &path);
	struct flow_route *route;

	if (err)
		return err;
	if (!sluice_flow_timers_grow(flow))
		return -ENOMEM;
	route = sluice_roster_add(&flow->routes, addr->incarnation);
	if (!route)
		return -ENOMEM;
	route->path = path;
	route->route = (struct sluice_route){
		.ops = &flow_route_ops,
		.max_envelope = route->path.mtu - sizeof(struct sluice_wire_packet) -
				sizeof(*addr) - sizeof(uint16_t),
		.costs = flow->lane ? &flow->lane->costs : &flow->costs,
		.carrier = &flow->carrier,
		.addr = *addr,
	};
	route->next_expected = flow->first_seq;
	route->wake_ns = SLUICE_NEVER;
	route->heard_ns = flow_now(flow);
	sluice_list_init(&route->bulks);
	sluice_list_init(&route->turn);
	sluice_list_init(&route->hungry);
	sluice_flow_start_window(route);
	sluice_flow_share_queue(flow);
	*made = route;
	return 0;
}

static void route_clear(struct flow *flow, struct flow_route *route)
{
	while (route->first) {
		struct flow_packet *packet = route->first;

		route->first = packet->next;
		flow_packet_free(flow, packet);
	}
	sluice_backlog_clear(&route->backlog);
	sluice_flow_drop_gaps(route);
}

void sluice_flow_route_end(struct flow_route *route)
{
	struct flow *flow = flow_of(route);

	route_clear(flow, route);
	sluice_flow_note_backlog(route, 0);
	sluice_list_detach(&route->turn);
	route->ended = true;
	route->wants = 0;
	route->current = NULL;
	route->in_flight = 0;
	route->lost_count = 0;
	route->acked = route->next_seq;
	route->route.congested = false;
	if (flow->recent == route)
		flow->recent = NULL;
	if (flow->lane)
		flow->lane->ops->lost(flow->lane, &route->route, route->err);
	while (!sluice_list_empty(&route->bulks)) {
		struct sluice_bulk *bulk =
			sluice_list_first(&route->bulks, struct sluice_bulk, link);

		sluice_list_remove(&bulk->link);
		bulk->done(bulk, route->err);
	}
	if (route->route.peer)
		flow->carrier.up->lost(route->route.peer, &route->route, route->err);
}

static int flow_connect(struct sluice_carrier *carrier, const struct sluice_addr *addr,
			struct sluice_route **found)
{
	struct flow *flow = flow_of_carrier(carrier);
	struct flow_route *route = sluice_roster_find(&flow->routes, addr->incarnation);

	if (!route) {
		int err = sluice_flow_route_new(flow, addr, &route);

		if (err)
			return err;
		sluice_flow_stagger(route);
	}
	*found = &route->route;
	return 0;
}

static bool sends_unreaped(struct flow *flow)
{
	return flow->link->ops->reap &&
	       flow->posted != atomic_load_explicit(&flow->reaped, memory_order_relaxed);
}

/* All that depends on time, once for each new reading of the clock. */
static SLUICE_NOINLINE void keep_time(struct flow *flow)
{
	struct sluice_env *env = flow->carrier.env;
	uint32_t dropped = atomic_load_explicit(&flow->dropped, memory_order_relaxed);
	uint64_t now_ns = flow_now(flow);
	struct flow_route *route;

	if (now_ns - flow->polled_ns > ABSENCE_NS)
		flow->resumed_ns = now_ns;
	flow->polled_ns = now_ns;
	flow->carrier.look_ns = now_ns + (flow->routes.count ? IDLE_LOOK_NS : UNUSED_LOOK_NS);
	if (unlikely(flow->link->failed)) {
		sluice_roster_for_each(&flow->routes, route)
			sluice_flow_abandon(&route->route, -flow->link->failed);
	}
	if (flow->depth != flow->link->depth)
		sluice_flow_share_queue(flow);
	sluice_flow_run_timers(flow);
	if (flow->credits)
		sluice_credits_tick(flow->credits, env->host_peers, now_ns);
	if (unlikely(dropped != (uint32_t)env->counters.source_drops)) {
		env->counters.source_drops = dropped;
		sluice_flow_saw_drop(flow);
	}
	if (now_ns >= flow->idle_check_ns) {
		flow->carrier.idle =
			!flow->active && !flow->stalled && !(flow->lane && flow->lane->active);
		flow->active = false;
		sluice_buffers_sweep(&flow->buffers, now_ns);
		flow->idle_check_ns = now_ns + IDLE_AFTER_NS;
	}
}

static SLUICE_INLINE void send_waiting(struct flow *flow)
{
	if (unlikely(!sluice_list_empty(&flow->hungry)))
		sluice_flow_grant(flow);
	if (!sluice_list_empty(&flow->control) || !sluice_list_empty(&flow->ready) || flow->stalled)
		sluice_flow_transmit(flow);
}

static bool flow_poll(struct sluice_carrier *carrier, bool thorough)
{
	struct flow *flow = flow_of_carrier(carrier);
	struct sluice_arrival arrivals[SLUICE_LINK_POLL_MAX];
	struct sluice_link *link = flow->link;
	uint32_t posted = flow->posted;
	bool worked = false;

	flow->polling = true;
	for (int round = 0; round < POLL_ROUNDS; round++) {
		int count = link->ops->poll(link, arrivals);

		if (count <= 0)
			break;
		for (int i = 0; i < count; i++)
			sluice_flow_receive(flow, &arrivals[i]);
		worked = true;
		flow->active = true;
		carrier->idle = false;
		/* Otherwise the application may have its answer, and another look would delay it.
		 */
		if (likely(!flow->backlogged && count < SLUICE_LINK_POLL_MAX && !thorough))
			break;
		send_waiting(flow);
	}
	if (sends_unreaped(flow))
		sluice_flow_reap(&flow->spender, flow_now(flow));
	if (flow->lane && flow->lane->active)
		worked |= flow->lane->ops->poll(flow->lane);
	if (flow->polled_ns != flow_now(flow) || thorough)
		keep_time(flow);
	flow->polling = false;
	send_waiting(flow);
	return worked || posted != flow->posted;
}

static uint64_t flow_arm(struct sluice_carrier *carrier)
{
	struct flow *flow = flow_of_carrier(carrier);
	uint64_t wake_ns = flow->heap_count ? flow->heap[1]->wake_ns : SLUICE_NEVER;

	if (flow->link->ops->arm)
		flow->link->ops->arm(flow->link);
	if (flow->lane)
		wake_ns = sluice_min(wake_ns, flow->lane->ops->arm(flow->lane));
	if (flow->credits)
		wake_ns = sluice_min(wake_ns,
				     sluice_credits_tick(flow->credits, carrier->env->host_peers,
							 flow_now(flow)));
	return flow->stalled ? sluice_min(wake_ns, flow_now(flow) + STALLED_NAP_NS) : wake_ns;
}

/* A goodbye is the last acknowledgement, so it is repeated until it is answered, for a while. */
static bool flow_drained(struct sluice_carrier *carrier)
{
	struct flow *flow = flow_of_carrier(carrier);
	bool drained = sluice_list_empty(&flow->control);
	struct flow_route *route;

	sluice_roster_for_each(&flow->routes, route) {
		if (route->ended || (!route->heard && !flow_is_owed(route)))
			continue;
		drained = false;
		if (!route->leaving && !route->err && !flow_is_owed(route)) {
			route->leaving = 1;
			route->end_ns = flow_now(flow);
			flow_wake_by(route, route->end_ns);
		}
	}
	return flow->link->failed || (drained && !sends_unreaped(flow));
}

static void flow_close(struct sluice_carrier *carrier)
{
	struct flow *flow = flow_of_carrier(carrier);
	struct flow_route *route;

	if (flow->lane)
		flow->lane->ops->close(flow->lane);
	if (flow->credits) {
		sluice_credits_detach(flow->credits, &flow->spender);
		if (sends_unreaped(flow))
			sluice_credits_give(flow->credits, flow->posted - flow->reaped, 0,
					    flow_now(flow));
	}
	flow->link->ops->close(flow->link);
	sluice_roster_for_each(&flow->routes, route)
		route_clear(flow, route);
	sluice_roster_free(&flow->routes);
	sluice_slab_free(&flow->packets);
	sluice_buffers_free(&flow->buffers);
	free(flow->heap);
	free(flow->scratch);
	free(flow);
}

static const struct sluice_carrier_ops flow_carrier_ops = {
	.connect = flow_connect,
	.poll = flow_poll,
	.arm = flow_arm,
	.drained = flow_drained,
	.close = flow_close,
};

int sluice_flow_open(struct sluice_env *env, const struct sluice_flow_attr *attr,
		     struct sluice_carrier **carrier)
{
	struct sluice_link *link = attr->link;
	struct flow *flow = calloc(1, sizeof(*flow));

	if (!flow)
		return -ENOMEM;
	flow->scratch = calloc(1, link->mtu);
	if (!flow->scratch) {
		free(flow);
		return -ENOMEM;
	}
	flow->carrier = (struct sluice_carrier){ .ops = &flow_carrier_ops,
						 .env = env,
						 .kind = link->kind,
						 .idle = true,
						 .fds = { link->fd },
						 .fd_count = 1 };
	if (attr->lane)
		flow->carrier.fds[flow->carrier.fd_count++] = attr->lane->fd;
	flow->link = link;
	flow->lane = attr->lane;
	flow->credits = link->ops->reap ? attr->credits : NULL;
	flow->first_seq = attr->first_seq;
	flow->first_depth = link->depth;
	flow->costs = (struct sluice_costs){ .latency_ns = link->latency_ns,
					     .bulk_ps_per_byte = link->ps_per_byte };
	flow->spender.reap = sluice_flow_reap;
	flow->routes = SLUICE_ROSTER(struct flow_route, route.addr.incarnation);
	sluice_list_init(&flow->control);
	sluice_list_init(&flow->ready);
	sluice_list_init(&flow->hungry);
	sluice_slab_init(&flow->packets, sizeof(struct flow_packet), UINT32_MAX, NULL);
	if (flow->credits)
		sluice_credits_attach(flow->credits, &flow->spender);
	*carrier = &flow->carrier;
	return 0;
}
