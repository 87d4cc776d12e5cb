/* Creating and destroying a flow carrier and its routes. */
#include <errno.h>

#include "route/flow/internal.h"

static const struct sluice_route_ops flow_route_ops = {
	.reserve = sluice_flow_reserve,
	.commit = sluice_flow_commit,
	.send_bulk = sluice_flow_send_bulk,
	.room = sluice_flow_room,
	.await = sluice_flow_await,
	.expect = sluice_flow_expect,
	.abandon = sluice_flow_abandon,
	.offer = sluice_flow_offer,
	.rail_address = sluice_flow_rail_address,
	.test_rail = sluice_flow_test_rail,
};

int sluice_flow_route_new(struct flow *flow, const struct sluice_addr *addr,
			  struct flow_route **made)
{
	struct sluice_dest dest;
	int err = sluice_flow_resolve(flow, addr, &dest);
	struct flow_route *route;

	if (err)
		return err;
	if (!sluice_flow_timers_grow(flow))
		return -ENOMEM;
	route = sluice_peer_table_add(&flow->group->routes, addr->incarnation);
	if (!route)
		return -ENOMEM;
	route->dest = dest;
	route->route = (struct sluice_route){
		.ops = &flow_route_ops,
		.reserved = flow_envelope_room(flow),
		.max_envelope = flow_max_envelope(&dest),
		.costs = &flow->costs,
		.carrier = &flow->carrier,
		.addr = *addr,
	};
	route->unheard = true;
	route->unprepared = flow->link->ops->prepare;
	route->hot_mark = flow_counters(flow)->packets_received;
	route->next_expected = flow->first_seq;
	route->wake_ns = SLUICE_NEVER;
	route->heard_ns = flow_now(flow);
	sluice_list_init(&route->bulks);
	sluice_list_init(&route->turn);
	sluice_list_init(&route->grant_queue);
	/* Without peers the progress thread wakes for every datagram; have it rearm. */
	if (!flow->route_count++)
		sluice_env_poll_within(flow->carrier.env, 0);
	sluice_flow_start_window(route);
	sluice_flow_set_default_window(flow);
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
	sluice_flow_drop_sack_state(route);
}

void sluice_flow_route_end(struct flow_route *route)
{
	struct flow *flow = flow_of(route);

	route->connection = NULL;
	sluice_flow_disconnect(route);
	route_clear(flow, route);
	sluice_flow_note_demand(route, 0);
	sluice_flow_make_idle(route);
	sluice_list_detach(&route->turn);
	flow_set_state(route, FLOW_ENDED);
	route->wants = 0;
	route->current = NULL;
	route->in_flight = 0;
	route->lost_count = 0;
	route->acked = route->next_seq;
	flow_backlog_changed(flow, route);
	sluice_flow_set_displaced(route, false);
	if (flow->recent == route)
		flow->recent = NULL;
	while (!sluice_list_empty(&route->bulks)) {
		struct sluice_bulk *bulk =
			sluice_list_first(&route->bulks, struct sluice_bulk, link);

		sluice_list_remove(&bulk->link);
		bulk->done(bulk, route->err);
	}
	if (route->route.peer)
		flow->carrier.up->lost(route->route.peer, &route->route, route->err);
}

static bool has_working_successor(const struct flow *flow)
{
	do
		flow = flow->next;
	while (flow && flow->link->failed);
	return flow;
}

static int flow_connect(struct sluice_carrier *carrier, const struct sluice_addr *addr,
			struct sluice_route **found)
{
	struct flow *flow = flow_of_carrier(carrier);
	struct flow_route *route = sluice_peer_table_find(&flow->group->routes, addr->incarnation);

	if (!route) {
		int err = flow->link->failed && has_working_successor(flow) ?
				  -EHOSTUNREACH :
				  sluice_flow_route_new(flow, addr, &route);

		if (err)
			return err;
		for (struct flow *better = flow->group->first; better != flow;
		     better = better->next) {
			if (better->link->failed)
				sluice_flow_set_displaced(route, true);
		}
		sluice_flow_stagger(route);
	}
	if (route->state == FLOW_ENDED && !route->route.peer) {
		flow_set_state(route, FLOW_FAILED);
		flow_set_timer(route, route->end_ns);
	}
	*found = &route->route;
	return 0;
}

/* BYE carries our last acknowledgement, so it is resent until answered, up to a limit. */
static bool flow_drained(struct sluice_carrier *carrier)
{
	struct flow *flow = flow_of_carrier(carrier);
	bool drained = sluice_list_empty(&flow->control) && sluice_list_empty(&flow->unprepared);
	struct flow_route *route;

	sluice_peer_table_for_each(&flow->group->routes, route) {
		if (flow_of(route) != flow || route->state == FLOW_ENDED ||
		    (route->unheard && !flow_is_owed(route)))
			continue;
		drained = false;
		sluice_flow_await(&route->route);
		if (route->state < FLOW_CLOSING && !flow_is_owed(route)) {
			flow_set_state(route, FLOW_CLOSING);
			route->end_ns = flow_now(flow);
			flow_set_timer(route, route->end_ns);
		}
	}
	if (flow->link->failed)
		return drained || (flow == flow->group->first && !flow->next);
	return drained && !flow_has_unreaped(flow);
}

/* The first flow to close frees the routes of all. */
static void leave_group(struct flow *flow)
{
	struct flow_group *group = flow->group;
	struct flow **at = &group->first;
	struct flow_route *route;

	sluice_flow_drop_fragments(group, true);
	sluice_peer_table_for_each(&group->routes, route)
		route_clear(flow, route);
	sluice_peer_table_free(&group->routes);
	sluice_flow_free_rails(group);
	sluice_slab_free(&group->packets);
	sluice_buffers_free(&group->buffers);
	while (*at != flow)
		at = &(*at)->next;
	*at = flow->next;
	if (!group->first)
		free(group);
}

static bool join_group(struct flow *flow, struct sluice_carrier *sibling)
{
	struct flow **end;

	flow->group = sibling ? flow_of_carrier(sibling)->group : calloc(1, sizeof(*flow->group));
	if (!flow->group)
		return false;
	if (!sibling) {
		flow->group->routes = SLUICE_PEER_TABLE(struct flow_route, route.addr.incarnation);
		sluice_list_init(&flow->group->partials);
		sluice_slab_init(&flow->group->packets, sizeof(struct flow_packet), UINT32_MAX,
				 NULL);
	}
	for (end = &flow->group->first; *end;)
		end = &(*end)->next;
	*end = flow;
	return true;
}

static void flow_close(struct sluice_carrier *carrier)
{
	struct flow *flow = flow_of_carrier(carrier);

	if (flow->credits) {
		sluice_credits_detach(flow->credits, &flow->spender);
		if (flow_has_unreaped(flow))
			sluice_credits_give(flow->credits, flow->posted - flow->reaped, 0,
					    flow_now(flow));
	}
	if (flow->group->lender == flow->link)
		flow->group->lender = NULL;
	flow->link->ops->close(flow->link);
	sluice_flow_drop_echoes(flow);
	leave_group(flow);
	free(flow->heap);
	free(flow->scratch);
	free(flow);
}

static const struct sluice_carrier_ops flow_carrier_ops = {
	.connect = flow_connect,
	.poll = sluice_flow_poll,
	.arm = sluice_flow_arm,
	.grace = sluice_flow_grace,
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
	if (!flow->scratch || !join_group(flow, attr->sibling)) {
		free(flow->scratch);
		free(flow);
		return -ENOMEM;
	}
	flow->carrier = (struct sluice_carrier){ .ops = &flow_carrier_ops,
						 .env = env,
						 .kind = link->kind,
						 .idle = true,
						 .fds = { link->wake_fd },
						 .fd_count = 1 };
	if (link->kind == SLUICE_LINK_VERBS)
		flow->carrier.rail_bit = 1U << link->rail;
	if (link->fd != link->wake_fd)
		flow->carrier.fds[flow->carrier.fd_count++] = link->fd;
	((struct sluice_wire_packet *)flow->scratch)->from = env->addr.incarnation;
	flow->link = link;
	if (link->ops->lend)
		flow->group->lender = link;
	flow->credits = link->ops->reap ? attr->credits : NULL;
	flow->first_seq = attr->first_seq;
	flow->first_depth = link->depth;
	flow->slow_probe_ns = FLOW_SLOW_PROBE_NS + (env->addr.incarnation & FLOW_PROBE_SPREAD_MASK);
	flow->costs = (struct sluice_costs){ .latency_ns = link->latency_ns,
					     .bulk_ps_per_byte = link->ps_per_byte };
	flow->spender.reap = sluice_flow_reap;
	sluice_list_init(&flow->connected);
	sluice_list_init(&flow->unprepared);
	sluice_list_init(&flow->echoes);
	sluice_list_init(&flow->control);
	sluice_list_init(&flow->ready);
	sluice_list_init(&flow->grant_queue);
	if (flow->credits)
		sluice_credits_attach(flow->credits, &flow->spender);
	*carrier = &flow->carrier;
	return 0;
}
