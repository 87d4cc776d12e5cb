/* Gives routes their turns to send, control packets first, for as long as credit lasts. */
#include "route/flow/packet.h"

/* Some milliseconds of probing: far longer than a connection takes to drain. */
#define OVERTAKING_BACKOFFS 7

/* Whether we wait for an acknowledgement that no packet has asked for. */
static bool must_ask_for_ack(const struct flow_route *route)
{
	return route->in_flight && route->asked_seq != route->next_seq &&
	       (flow_has_queue(route) ? !flow_window(route) : route->awaited);
}

/*
 * A probe that takes the link overtakes the connection, so its answer may call no packet lost. That
 * holds only for a while, since a loss on the link may be what keeps the connection full.
 */
static bool send_connected_probe(struct flow *flow, struct flow_route *route, size_t len,
				 bool waking)
{
	if (flow->connections->send(route->connection, flow->scratch, len, waking)) {
		flow_count_connected(flow, 1);
		return true;
	}
	if (route->backoff < OVERTAKING_BACKOFFS)
		((struct sluice_wire_packet *)flow->scratch)->seq -= INT32_MAX / 2;
	return flow_send_scratch(flow, &route->dest, len, waking);
}

static bool send_control_packet(struct flow *flow, struct flow_route *route, uint8_t kind,
				size_t len, bool waking)
{
	if (kind == SLUICE_PACKET_PROBE && route->use == FLOW_CONNECTED)
		return send_connected_probe(flow, route, len, waking);
	/* A peer that probes by the link may have lost its end of the connection. */
	if (route->answer_by_link)
		return flow_send_scratch(flow, &route->dest, len, waking);
	return flow_send_packet(flow, route, len, waking);
}

static bool send_control(struct flow *flow, struct flow_route *route)
{
	size_t len = flow_header_len(route);
	uint8_t kind = SLUICE_PACKET_ACK, flags = route->ack_flags, sent = WANTS_ACK;
	uint16_t backlog = flow_queued_packets(route);
	uint32_t seq = route->probe_seq;
	bool waking;

	if (route->wants & WANTS_BYE) {
		kind = SLUICE_PACKET_BYE;
		flags = route->err ? SLUICE_PACKET_ANSWER : 0;
		sent = WANTS_BYE | WANTS_ACK | WANTS_PROBE | WANTS_WAKE;
	} else if (!(route->wants & WANTS_ACK)) {
		kind = SLUICE_PACKET_PROBE;
		flags = route->use == FLOW_CONNECTED ? SLUICE_PACKET_CONNECTED : 0;
		seq = route->next_order;
		sent = WANTS_PROBE | WANTS_WAKE;
	} else {
		flags |= (must_ask_for_ack(route) ? SLUICE_PACKET_ACK_NOW : 0) |
			 (flow->carrier.env->away ? SLUICE_PACKET_AWAY : 0);
		if (flags & SLUICE_PACKET_OVERFLOWED && !(route->wants & WANTS_PROBE))
			sent |= WANTS_WAKE;
		if (route->sack)
			len += sluice_flow_write_sack(route, (uint8_t *)flow->scratch + len);
	}
	flow_write_header(flow, route, flow->scratch, kind, flags, seq, len, backlog);
	waking = route->wants & sent & WANTS_WAKE;
	if (!send_control_packet(flow, route, kind, len, waking))
		return false;
	route->demand_known = backlog;
	if (flags & SLUICE_PACKET_ACK_NOW)
		route->asked_seq = route->next_seq;
	/* Two ranks that answer each other's probes must still back off. */
	if (kind == SLUICE_PACKET_ACK &&
	    (!(flags & SLUICE_PACKET_ANSWER) || !route->probe_due_ns) &&
	    (!route->in_flight || flags & SLUICE_PACKET_ACK_NOW))
		flow_note_peers_turn(flow, route);
	route->wants &= ~sent;
	if (kind == SLUICE_PACKET_PROBE) {
		flow_counters(flow)->probes++;
	} else {
		flow_counters(flow)->acks++;
		route->ack_flags = 0;
		route->answer_by_link = false;
		route->ack_due_ns = 0;
	}
	return true;
}

static struct sluice_list *line_of(struct flow_route *route, struct sluice_list *on_link)
{
	return route->use == FLOW_CONNECTED ? &flow_of(route)->connected : on_link;
}

void sluice_flow_schedule(struct flow_route *route)
{
	if (!sluice_list_empty(&route->turn) || !flow_can_send_data(route))
		return;
	sluice_list_append(line_of(route, &flow_of(route)->ready), &route->turn);
	flow_of(route)->waiting = true;
}

void sluice_flow_want(struct flow_route *route, enum flow_wants wants)
{
	if (!route->wants) {
		sluice_list_remove(&route->turn);
		sluice_list_append(line_of(route, &flow_of(route)->control), &route->turn);
	}
	route->wants |= wants;
	flow_of(route)->waiting = true;
}

static bool take_turn(struct flow *flow, struct flow_route *route)
{
	bool may_ride = route->wants == WANTS_ACK && !route->sack && !route->ack_flags &&
			!route->lost_count;

	if ((may_ride || !route->wants) && flow_can_send_data(route))
		return sluice_flow_send_data(flow, route);
	return !route->wants || send_control(flow, route);
}

void sluice_flow_transmit_first(struct flow *flow, struct flow_route *route, bool header_only)
{
	if (route->unprepared && !sluice_flow_prepare(route))
		return;
	if (!header_only) {
		take_turn(flow, route);
		return;
	}
	sluice_flow_want(route, WANTS_ACK);
	send_control(flow, route);
}

static void stall(struct flow *flow)
{
	flow_counters(flow)->credit_stalls += !flow->stalled;
	flow->stalled = true;
	sluice_carrier_mark_busy(&flow->carrier);
	flow_rely_on_watchdog(flow);
}

static void end_turn(struct flow *flow, struct flow_route *route)
{
	if (route->wants)
		return;
	sluice_list_detach(&route->turn);
	sluice_flow_schedule(route);
	flow_counters(flow)->window_stalls +=
		flow_has_queue(route) && sluice_list_empty(&route->turn);
}

static void change_line(struct flow_route *route, struct sluice_list *line)
{
	sluice_list_remove(&route->turn);
	sluice_list_append(line, &route->turn);
}

/* A route whose connection is full, and that finds no credit either, joins the link's line. */
static void transmit_connected(struct flow *flow)
{
	while (!sluice_list_empty(&flow->connected)) {
		struct flow_route *route =
			sluice_list_first(&flow->connected, struct flow_route, turn);

		if (take_turn(flow, route))
			end_turn(flow, route);
		else
			change_line(route, &flow->control);
	}
}

/* Destinations are prepared in the order of asking, but a few that are slow may be overtaken. */
void sluice_flow_resume_prepared(struct flow *flow)
{
	struct flow_route *route;
	int passed = 0;

	sluice_list_for_each_safe(&flow->unprepared, route, turn) {
		if (sluice_flow_prepare(route)) {
			change_line(route, &flow->control);
			flow->waiting = true;
		} else if (++passed == SLUICE_LINK_PREPARES) {
			return;
		}
	}
}

void sluice_flow_transmit(struct flow *flow)
{
	transmit_connected(flow);
	if (unlikely(flow->echo_count) && !sluice_flow_send_echoes(flow)) {
		stall(flow);
		return;
	}
	for (;;) {
		struct sluice_list *line =
			sluice_list_empty(&flow->control) ? &flow->ready : &flow->control;
		struct flow_route *route = sluice_list_first(line, struct flow_route, turn);

		if (sluice_list_empty(line)) {
			if (unlikely(flow->stalled))
				flow_rely_on_watchdog(flow);
			flow->stalled = false;
			flow->waiting = !sluice_list_empty(&flow->grant_queue);
			return;
		}
		if (unlikely(route->unprepared) && !sluice_flow_prepare(route)) {
			change_line(route, &flow->unprepared);
			sluice_carrier_mark_busy(&flow->carrier);
			flow_rely_on_watchdog(flow);
			continue;
		}
		if (!take_turn(flow, route)) {
			stall(flow);
			return;
		}
		end_turn(flow, route);
		transmit_connected(flow);
	}
}
