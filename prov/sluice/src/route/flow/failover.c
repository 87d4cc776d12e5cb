/*
 * Moving a route between links. The route numbers and acknowledges its packets itself, so a move
 * needs no handshake: the probe that follows it finds what the old link lost, and makes the peer
 * move too. A route moves when its link fails, or when the peer is silent on it but echoes on
 * another. It moves back when a preferred link echoes again.
 */
#include <stdio.h>

#include "base/log.h"
#include "route/flow/packet.h"

/* route->unanswered counts slow probes, a quarter of a second apart. Then we try other links. */
#define SUSPECT_AT 3
/*
 * The count jumps to this at the first echo. A peer that was only stopped answers on every link at
 * once, so the route moves only if a later echo comes with its own link still silent.
 */
#define ECHOED 4
#define CONFIRMING 5

#define RETRY_NS SLUICE_SECOND
/* A question and an answer. */
#define ECHOES_PER_ROUTE 2

/* An ECHO that waits for transmit credit. */
struct echo {
	struct sluice_list link;
	struct flow_route *route;
	uint32_t seq;
	uint8_t flags;
};

static bool is_preferred(const struct flow *flow, const struct flow *to)
{
	while (flow && flow != to)
		flow = flow->next;
	return flow;
}

static bool can_reach(struct flow *flow, const struct flow_route *route, struct sluice_dest *dest)
{
	return !flow->link->failed && !sluice_flow_resolve(flow, &route->route.addr, dest);
}

void sluice_flow_set_displaced(struct flow_route *route, bool displaced)
{
	int change = displaced - route->displaced;

	flow_of(route)->displaced_count += change;
	flow_counters(flow_of(route))->displaced_peers += change;
	route->displaced = displaced;
}

/* An echo that cannot be queued is as good as lost, and another will follow. */
static void queue_echo(struct flow *flow, struct flow_route *route, uint8_t flags, uint32_t seq)
{
	struct echo *echo = flow->echo_count < ECHOES_PER_ROUTE * flow->group->routes.count ?
				    malloc(sizeof(*echo)) :
				    NULL;

	if (!echo)
		return;
	*echo = (struct echo){ .route = route, .seq = seq, .flags = flags };
	sluice_list_append(&flow->echoes, &echo->link);
	flow->echo_count++;
	flow->waiting = true;
	sluice_carrier_mark_busy(&flow->carrier);
	sluice_env_poll_within(flow->carrier.env, SLUICE_GRACE_LOCAL_NS);
}

static void say_move(const struct flow_route *route, const struct flow *from, const struct flow *to)
{
	char text[SLUICE_ADDR_TEXT], state[2 * sizeof(text)];

	snprintf(state, sizeof(state), "move-%.32s-%.32s", from->link->name, to->link->name);
	if (!sluice_log_changed_on_node(state))
		return;
	sluice_addr_describe(&route->route.addr, text);
	if (is_preferred(from, to))
		sluice_log("%s no longer reaches %s, so its traffic takes %s until that mends; "
			   "nothing is lost. Check the device and the network",
			   from->link->name, text, to->link->name);
	else
		sluice_log("%s reaches %s again, so its traffic has come back from %s",
			   to->link->name, text, from->link->name);
}

static void leave(struct flow *flow, struct flow_route *route)
{
	sluice_flow_disconnect(route);
	sluice_flow_note_demand(route, 0);
	sluice_flow_make_idle(route);
	sluice_flow_cancel_timer(route);
	sluice_list_detach(&route->turn);
	if (flow->recent == route)
		flow->recent = NULL;
	sluice_flow_set_displaced(route, false);
	flow->route_count--;
	sluice_flow_set_default_window(flow);
}

static void join(struct flow *flow, struct flow_route *route, const struct sluice_dest *dest)
{
	enum flow_wants wants = route->wants | WANTS_PROBE | WANTS_WAKE;

	route->dest = *dest;
	route->unprepared = flow->link->ops->prepare;
	route->route.carrier = &flow->carrier;
	route->route.costs = &flow->costs;
	route->route.max_envelope = flow_max_envelope(dest);
	route->unanswered = 0;
	sluice_flow_set_displaced(route, flow != flow->group->first);
	flow->route_count++;
	sluice_flow_set_default_window(flow);
	flow_backlog_changed(flow, route);
	sluice_flow_restart_window(route);

	route->wants = 0;
	sluice_flow_want(route, wants);
	sluice_flow_switch(route);
	/* What was under way is probably lost, so probe as quickly as after a loss. */
	sluice_flow_saw_loss(flow);
	flow_restart_probe(flow, route);
	flow_set_timer(route, flow_now(flow));
	sluice_carrier_mark_busy(&flow->carrier);
	sluice_env_poll_within(flow->carrier.env, SLUICE_GRACE_LOCAL_NS);
}

bool sluice_flow_move(struct flow_route *route, struct flow *to)
{
	struct flow *from = flow_of(route);
	struct sluice_dest dest;

	if (route->err || !can_reach(to, route, &dest) || !sluice_flow_timers_grow(to))
		return false;
	leave(from, route);
	join(to, route, &dest);
	flow_counters(to)->link_moves++;
	/* Only a move to a preferred link leaves one that works. */
	route->route.proven_rails &= ~from->carrier.rail_bit;
	if (is_preferred(to, from) && !from->link->failed)
		route->route.proven_rails |= from->carrier.rail_bit;
	/*
	 * Should this link fail too, it would be too late to ask where the peer's other rails are.
	 */
	if (to->carrier.env->rail_count > 1 && !sluice_flow_knows_rails(route))
		queue_echo(to, route, 0, 0);
	say_move(route, from, to);
	return true;
}

void sluice_flow_evacuate(struct flow *flow)
{
	struct flow_route *route;

	if (!flow->route_count)
		return;
	sluice_peer_table_for_each(&flow->group->routes, route) {
		struct flow *to = flow->group->first;
		struct sluice_dest dest;

		if (flow_of(route) != flow)
			continue;
		/* The answer to a BYE cannot leave, and must not hold up our own close. */
		if (route->state == FLOW_ENDED) {
			route->wants = 0;
			sluice_list_detach(&route->turn);
		}
		if (route->err)
			continue;
		while (to && !can_reach(to, route, &dest))
			to = to->next;
		/* A move that lacks memory is tried again at the next poll. */
		if (to)
			sluice_flow_move(route, to);
		else
			sluice_flow_abandon(&route->route, -flow->link->failed);
	}
}

/*
 * An unheard route puts our address in each packet. Word from the peer proves nothing here, since
 * it may come by a connection or another link, so the route stays unheard until a new packet has
 * been acknowledged. The address of a further rail goes by ECHO instead.
 */
void sluice_flow_announce(struct flow *flow)
{
	struct flow_route *route;

	sluice_peer_table_for_each(&flow->group->routes, route) {
		struct flow *own = flow_of(route);
		struct flow_packet *last;

		if (route->err)
			continue;
		if (flow->link->rail)
			queue_echo(flow, route, 0, 0);
		sluice_flow_saw_loss(own);
		last = sluice_flow_queue_empty(route);
		if (!last)
			return;
		for (struct flow_packet *packet = route->first; packet; packet = packet->next)
			packet->announces = packet == last;
		route->unheard = route->announcing = true;
		flow_restart_probe(own, route);
		sluice_carrier_mark_busy(&own->carrier);
	}
	flow->generation = flow->link->generation;
}

/* The path is the same, and may have narrowed since it was first resolved. */
static void resolve_again(struct flow_route *route)
{
	struct sluice_dest dest;

	if (!can_reach(flow_of(route), route, &dest))
		return;
	dest.mtu = route->dest.mtu;
	route->dest = dest;
}

void sluice_flow_on_hello(struct flow_route *route, const void *hello)
{
	struct sluice_addr addr;

	memcpy(&addr, hello, sizeof(addr));
	if (addr.qpn == route->route.addr.qpn || addr.version != SLUICE_WIRE_VERSION ||
	    addr.incarnation != route->route.addr.incarnation)
		return;
	route->route.addr.qpn = addr.qpn;
	resolve_again(route);
}

/*
 * Making an address handle for a peer that is out of reach can take a second, so none is awaited.
 */
static bool can_echo(struct flow *flow, const struct flow_route *route, struct sluice_dest *dest)
{
	struct sluice_link *link = flow->link;

	return !route->err && can_reach(flow, route, dest) &&
	       (!link->ops->prepare || link->ops->prepare(link, dest));
}

bool sluice_flow_send_echoes(struct flow *flow)
{
	struct echo *echo;

	sluice_list_for_each_safe(&flow->echoes, echo, link) {
		struct flow_route *route = echo->route;
		size_t len = flow_header_len(route);
		struct sluice_dest dest;

		if (can_echo(flow, route, &dest)) {
			len += sluice_flow_write_rails(flow, flow->scratch + len);
			flow_write_header(flow_of(route), route, flow->scratch, SLUICE_PACKET_ECHO,
					  echo->flags, echo->seq, len, 0);
			if (!flow_send_scratch(flow, &dest, len, true))
				return false;
			flow_counters(flow)->probes += !echo->flags;
		}
		sluice_list_remove(&echo->link);
		flow->echo_count--;
		free(echo);
	}
	return true;
}

void sluice_flow_drop_echoes(struct flow *flow)
{
	struct echo *echo;

	sluice_list_for_each_safe(&flow->echoes, echo, link)
		free(echo);
}

static void send_echo(struct flow *flow, struct flow_route *route, uint8_t flags, uint32_t seq)
{
	queue_echo(flow, route, flags, seq);
	if (!flow->polling)
		sluice_flow_transmit(flow);
}

/* The answer to an echo on the route's own link tells where the peer's other rails are. */
void sluice_flow_test_rail(struct sluice_route *base, uint8_t rail)
{
	struct flow_route *route = flow_route_of(base);
	struct flow *flow = flow_of(route)->group->first;
	struct sluice_dest dest;

	while (flow && flow->carrier.rail_bit != 1U << rail)
		flow = flow->next;
	if (flow && can_reach(flow, route, &dest))
		queue_echo(flow, route, 0, 0);
	else if (flow && rail && !sluice_flow_knows_rails(route))
		queue_echo(flow_of(route), route, 0, 0);
}

void sluice_flow_suspect_link(struct flow_route *route)
{
	struct flow *own = flow_of(route);

	if (route->unanswered < SUSPECT_AT) {
		route->unanswered++;
		return;
	}
	if (route->unanswered == ECHOED)
		route->unanswered = CONFIRMING;
	for (struct flow *flow = own->group->first; flow; flow = flow->next) {
		if (flow != own)
			send_echo(flow, route, 0, route->unanswered);
	}
}

/* Only routes in use are tried, so that an idle endpoint stays quiet. */
void sluice_flow_retry_links(struct flow *own)
{
	struct flow_route *route;

	if (!own->displaced_count || flow_now(own) < own->echo_ns)
		return;
	own->echo_ns = flow_now(own) + RETRY_NS;
	sluice_peer_table_for_each(&own->group->routes, route) {
		if (flow_of(route) != own || !route->displaced || route->err ||
		    flow_now(own) > route->heard_ns + RETRY_NS)
			continue;
		for (struct flow *flow = own->group->first; flow != own; flow = flow->next)
			send_echo(flow, route, 0, 0);
	}
}

/* An echo's `seq` is route->unanswered when it was sent, or 0 for a retry. */
void sluice_flow_on_echo(struct flow *arrived_on, struct flow_route *route,
			 const struct sluice_wire_packet *header, const char *body, size_t len)
{
	struct flow *own = flow_of(route);

	if (sluice_flow_read_rails(route, body, len))
		resolve_again(route);
	if (!(header->flags & SLUICE_PACKET_ANSWER)) {
		/* While we cannot answer on the route's link, an echo would make that seem dead. */
		if (!header->seq || !route->unprepared || sluice_flow_prepare(route))
			send_echo(arrived_on, route, SLUICE_PACKET_ANSWER, header->seq);
		return;
	}
	if (arrived_on == own)
		return;
	route->route.proven_rails |= arrived_on->carrier.rail_bit;
	if (header->seq ? header->seq == CONFIRMING && route->unanswered == CONFIRMING :
			  is_preferred(arrived_on, own))
		sluice_flow_move(route, arrived_on);
	else if (header->seq && route->unanswered == SUSPECT_AT)
		route->unanswered = ECHOED;
}
