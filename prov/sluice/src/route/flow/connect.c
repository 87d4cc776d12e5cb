/*
 * Moving a route between its link and a connection. The sequence space stays, so a move needs no
 * handshake, and each direction moves by itself. Toward the connection we first let the packets in
 * flight be acknowledged: overtaking them would look like loss.
 */
#include "route/flow/internal.h"

/* A route is hot if it has at least this share of the packets. An all-to-all's peers have less. */
#define HOT_ONE_IN 64

void sluice_flow_judge_traffic(struct flow_route *route)
{
	struct flow *flow = flow_of(route);
	uint32_t received = flow_counters(flow)->packets_received;

	if (flow->link->kind != SLUICE_LINK_VERBS || route->connection)
		return;
	route->route.hot = received - route->hot_mark <= HOT_ONE_IN * FLOW_HOT_PACKETS;
	route->hot_mark = received;
	if (route->route.hot && flow->carrier.connect_peer)
		flow->carrier.connect_peer(route->route.peer);
}

/* The route's place in line depends on whether it needs transmit credit. */
static void set_use(struct flow_route *route, enum flow_use use)
{
	enum flow_wants wants = route->wants;
	uint16_t demand = route->peer_demand;

	sluice_flow_note_demand(route, 0);
	sluice_flow_make_idle(route);
	route->use = use;
	sluice_flow_note_demand(route, demand);
	sluice_list_detach(&route->turn);
	route->wants = 0;
	if (wants)
		sluice_flow_want(route, wants);
	else
		sluice_flow_schedule(route);
}

/* As for any window that closes, the peer is asked for an ACK, and woken if it computes. */
static void close_window(struct flow_route *route)
{
	route->switching = true;
	route->limit = route->next_seq;
	route->awaited = true;
	sluice_flow_want(route, WANTS_ACK);
	flow_note_peers_turn(flow_of(route), route);
}

void sluice_flow_switch(struct flow_route *route)
{
	struct flow *flow = flow_of(route);

	if (!route->connection || route->connection->set != flow->connections || route->err)
		return;
	if (route->acked != route->next_seq) {
		if (!route->switching)
			close_window(route);
		return;
	}
	route->switching = false;
	route->limit = route->next_seq + flow->windows[FLOW_CONNECTED];
	set_use(route, FLOW_CONNECTED);
}

void sluice_flow_disconnect(struct flow_route *route)
{
	struct flow *flow = flow_of(route);

	/* The window is the link's again, and is learnt from the peer's next packet. */
	if (route->switching || route->use == FLOW_CONNECTED)
		route->limit = route->next_seq + 1;
	route->switching = false;
	if (route->use != FLOW_CONNECTED) {
		sluice_flow_schedule(route);
		return;
	}
	set_use(route, FLOW_IDLE);
	if (route->in_flight && !route->err) {
		sluice_flow_saw_loss(flow);
		flow_restart_probe(flow, route);
	}
}

void sluice_flow_offer(struct sluice_route *base, struct sluice_connection *connection)
{
	struct flow_route *route = flow_route_of(base);
	struct flow *flow = flow_of(route)->group->first;

	route->connection = connection && connection->sendable ? connection : NULL;
	if (!connection) {
		sluice_flow_disconnect(route);
		return;
	}
	flow->connections = connection->set;
	flow->windows[FLOW_CONNECTED] = connection->set->window;
	sluice_flow_switch(route);
}

/*
 * Our first contact also waits while the receive queue grows to the size of the job: ranks tend to
 * make theirs together, and would overrun each other's short queues. An answer does not wait, or
 * the peer would send again.
 */
bool sluice_flow_prepare(struct flow_route *route)
{
	struct flow *flow = flow_of(route);
	struct sluice_link *link = flow->link;

	route->unprepared =
		(link->ops->prepare && !link->ops->prepare(link, &route->dest)) ||
		(route->unheard && link->deepening && link->depth < flow->carrier.env->job_size);
	return !route->unprepared;
}
