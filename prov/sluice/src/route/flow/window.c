/*
 * Receive windows. Half of the link's receive queue is split evenly into default windows, which
 * peers may use without asking; the other half is granted, in turns, to peers that report demand.
 * In a large job the default is a packet or two, so the few peers that are busy now also share a
 * quarter of the queue. That overlaps with the default windows, which the idle peers are not using.
 */
#include "route/flow/internal.h"

#define QUEUE_PER_PEER 12
/* Idle peers keep their default window, so it is sized for up to this many peers from the start. */
#define EXPECTED_PEERS 32
#define LEAST_GRANT 8
/*
 * The queue grows to give each busy peer this window: a 16 KiB message and its successors on verbs.
 */
#define WANTED_BUSY_WINDOW 20
/*
 * A busy peer that has been silent this long gives way to another; or after the second, in any
 * case.
 */
#define BUSY_YIELDS_NS (50 * SLUICE_MS)
#define BUSY_LIFE_NS (2 * SLUICE_SECOND)
/* About the time that a receiver takes to handle one first contact. */
#define STAGGER_NS_PER_PEER 1000
#define LONGEST_STAGGER_NS (2 * SLUICE_MS)
/* Staggering takes at most 1/STAGGER_RARITY of a process's time. */
#define STAGGER_RARITY 32

void sluice_flow_set_default_window(struct flow *flow)
{
	struct sluice_link *link = flow->link;
	size_t others = sluice_max(flow->carrier.env->job_size, 2) - 1;
	size_t peers = sluice_max(flow->route_count, sluice_min(others, EXPECTED_PEERS));
	size_t wanted_depth = sluice_max(QUEUE_PER_PEER * (uint64_t)flow->route_count,
					 4 * WANTED_BUSY_WINDOW * (uint64_t)flow->busy_count);

	/* A place for every rank of the job lets us be late to a gather, and lose nothing. */
	if (flow->route_count && others > EXPECTED_PEERS)
		wanted_depth = sluice_max(wanted_depth, 2 * others);
	if (link->ops->deepen && link->depth < sluice_min(wanted_depth, link->max_depth))
		link->ops->deepen(link, sluice_min(wanted_depth, link->max_depth));
	flow->depth = link->depth;
	flow->short_of_buffers = peers > flow->depth / 2;
	flow->windows[FLOW_IDLE] = sluice_clamp(flow->depth / 2 / peers, 1, SLUICE_MAX_WINDOW / 2);
	flow->windows[FLOW_BUSY] = sluice_clamp(flow->depth / 4 / sluice_max(flow->busy_count, 1),
						flow->windows[FLOW_IDLE], SLUICE_MAX_WINDOW / 2);
}

void sluice_flow_make_idle(struct flow_route *route)
{
	struct flow *flow = flow_of(route);
	struct flow_route **at = flow->busy_routes;

	if (route->use != FLOW_BUSY)
		return;
	while (*at != route)
		at++;
	*at = flow->busy_routes[--flow->busy_count];
	route->use = FLOW_IDLE;
	sluice_flow_set_default_window(flow);
}

/* The peers are told, or in time every peer would believe that it has a wide window. */
static void drop_silent(struct flow *flow, uint64_t silence_ns, uint32_t most)
{
	for (uint32_t i = flow->busy_count; i-- && most;) {
		struct flow_route *route = flow->busy_routes[i];

		if (flow_now(flow) < route->heard_ns + silence_ns)
			continue;
		sluice_flow_make_idle(route);
		sluice_flow_want(route, WANTS_ACK);
		most--;
	}
}

void sluice_flow_review_busy(struct flow *flow)
{
	drop_silent(flow, BUSY_LIFE_NS, FLOW_BUSY_PEERS);
}

void sluice_flow_make_busy(struct flow_route *route)
{
	struct flow *flow = flow_of(route);

	/* Among a few peers, the default window is already the wider. */
	if (route->err || sluice_max(flow->route_count + 1, flow->carrier.env->job_size) <= 3)
		return;
	if (flow->busy_count == FLOW_BUSY_PEERS)
		drop_silent(flow, BUSY_YIELDS_NS, 1);
	if (flow->busy_count == FLOW_BUSY_PEERS)
		return;
	flow->busy_routes[flow->busy_count++] = route;
	route->use = FLOW_BUSY;
	sluice_flow_set_default_window(flow);
}

/*
 * No receive window is under one packet, so a job with more ranks than a receive queue has entries
 * could overrun it if all made first contact at once. Each rank therefore delays its first packet
 * by a different, short time.
 */
void sluice_flow_stagger(struct flow_route *route)
{
	struct flow *flow = flow_of(route);
	struct sluice_env *env = flow->carrier.env;
	uint64_t span_ns = sluice_min(env->job_size * STAGGER_NS_PER_PEER, LONGEST_STAGGER_NS);

	if (env->job_size <= flow->link->max_depth ||
	    sluice_clock_refresh(&env->clock) < flow->stagger_ns)
		return;
	flow->stagger_ns = flow_now(flow) + STAGGER_RARITY * span_ns;
	sluice_carrier_mark_busy(&flow->carrier);
	flow_set_state(route, FLOW_STAGGERED);
	route->limit = route->next_seq;
	route->end_ns =
		flow_now(flow) +
		sluice_hash(env->addr.incarnation + route->route.addr.incarnation) % span_ns;
	flow_set_timer(route, route->end_ns);
	flow->waking_until_ns = sluice_max(flow->waking_until_ns, route->end_ns);
	sluice_env_poll_within(env, SLUICE_GRACE_TRANSFER_NS);
}

void sluice_flow_end_stagger(struct flow_route *route)
{
	flow_set_state(route, FLOW_OPEN);
	if (!route->unheard)
		return;
	route->limit = route->next_seq + 1;
	sluice_flow_schedule(route);
}

static uint32_t fair_grant(const struct flow *flow, const struct flow_route *route)
{
	uint32_t share =
		sluice_max(flow->depth / 2 / sluice_max(flow->peers_with_demand, 1), LEAST_GRANT);
	uint32_t base = flow->short_of_buffers ? 0 : flow->windows[FLOW_IDLE];

	share = sluice_min(share, sluice_min(flow->depth / 2, SLUICE_MAX_WINDOW / 2));
	return sluice_min(share, route->peer_demand - sluice_min(route->peer_demand, base));
}

void sluice_flow_note_demand(struct flow_route *route, uint16_t backlog)
{
	struct flow *flow = flow_of(route);

	/* A connection has its own buffers, so its demand takes no part in the grants. */
	if (route->use == FLOW_CONNECTED) {
		route->peer_demand = backlog;
		return;
	}
	flow->peers_with_demand += !!backlog - !!route->peer_demand;
	route->peer_demand = backlog;
	if (!backlog) {
		flow->granted -= route->grant;
		route->grant = 0;
		sluice_list_detach(&route->grant_queue);
	} else if (sluice_list_empty(&route->grant_queue)) {
		sluice_list_append(&flow->grant_queue, &route->grant_queue);
		flow->waiting = true;
	}
}

void sluice_flow_grant(struct flow *flow)
{
	struct sluice_link *link = flow->link;

	while (!sluice_list_empty(&flow->grant_queue)) {
		struct flow_route *route =
			sluice_list_first(&flow->grant_queue, struct flow_route, grant_queue);
		uint32_t fair = fair_grant(flow, route);

		if (2 * route->grant < fair) {
			if (link->ops->deepen && link->depth < link->max_depth &&
			    route->peer_demand > flow->depth / 2)
				link->ops->deepen(link, 2 * link->depth);
			if (flow->granted + fair - route->grant > flow->depth / 2) {
				sluice_env_poll_within(flow->carrier.env, SLUICE_GRACE_LOCAL_NS);
				return;
			}
			flow->granted += fair - route->grant;
			route->grant = fair;
			/* Otherwise the grant travels in the next ACK that the peer asks for. */
			if (flow->short_of_buffers)
				sluice_flow_want(route, WANTS_ACK);
			flow_set_timer(route, flow_now(flow) + FLOW_GRANT_LIFE_NS);
		}
		sluice_list_detach(&route->grant_queue);
	}
}
