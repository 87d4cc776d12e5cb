/* Cuts a route's queued envelopes and bulks into packets, and builds lost ones again. */
#include "route/flow/packet.h"

#define BURST_LIMIT 64

/* The packet has a sequence number but did not leave, so it is queued as if for retransmission. */
static void packet_hold_back(struct flow_route *route, struct flow_packet *packet)
{
	packet->lost = true;
	packet->sent = false;
	packet->fragments_sent = 0;
	route->in_flight--;
	route->lost_count++;
}

struct flow_packet *sluice_flow_queue_empty(struct flow_route *route)
{
	struct flow_packet *packet = flow_packet_new(flow_of(route), 0);

	if (!packet)
		return NULL;
	flow_packet_track(flow_of(route), route, packet);
	packet_hold_back(route, packet);
	sluice_flow_schedule(route);
	return packet;
}

static size_t packet_len(const struct flow_route *route, const struct flow_packet *packet)
{
	return flow_header_len(route) + packet->records_len +
	       (packet->bulk_len ? sizeof(struct sluice_wire_bulk) + packet->bulk_len : 0);
}

static SLUICE_INLINE void packet_write(const struct flow *flow, const struct flow_route *route,
				       struct flow_packet *packet, char *datagram, uint16_t backlog,
				       bool bypassing)
{
	char *body = datagram + flow_header_len(route);

	flow_write_header(flow, route, datagram, SLUICE_PACKET_DATA, 0, packet->seq,
			  packet_len(route, packet), backlog);
	if (packet->records_len)
		memcpy(body, flow_packet_records(packet), packet->records_len);
	if (packet->bulk_len) {
		struct sluice_wire_bulk *bulk = (void *)(body + packet->records_len);
		struct sluice_layout *layout = packet->bulk->layout;

		*bulk = (struct sluice_wire_bulk){ SLUICE_RECORD_BULK, packet->bulk->name,
						   packet->offset };
		if (bypassing && layout->kind == SLUICE_CONTIGUOUS)
			sluice_copy_bypassing(bulk + 1, sluice_layout_at(layout, packet->offset),
					      packet->bulk_len);
		else
			sluice_layout_gather(layout, packet->offset, bulk + 1, packet->bulk_len);
	}
}

bool sluice_flow_retire_bulks(struct flow_route *route)
{
	bool urgent = false;

	while (route->current && route->current->sent == route->current->len &&
	       !route->backlog.bytes) {
		struct sluice_bulk *bulk = route->current;
		struct sluice_list *next = bulk->link.next;

		route->current =
			next == &route->bulks ? NULL : container_of(next, struct sluice_bulk, link);
		if (bulk->len || bulk->confirm) {
			bulk->mark = route->next_seq;
			urgent |= bulk->urgent;
		} else {
			sluice_list_remove(&bulk->link);
			bulk->done(bulk, 0);
		}
	}
	return urgent;
}

/* Fills a packet from the queue: all the envelopes that fit, then bulk if none is left. */
static struct flow_packet *packet_cut(struct flow *flow, struct flow_route *route, size_t room)
{
	size_t records_len =
		route->backlog.bytes ? sluice_backlog_fitting(&route->backlog, room) : 0;
	struct flow_packet *packet = flow_packet_new(flow, records_len);
	struct sluice_bulk *bulk = route->current;

	if (!packet)
		return NULL;
	for (size_t at = 0, len; at < records_len; at += len) {
		const void *record = sluice_backlog_peek(&route->backlog, &len);

		memcpy(flow_packet_records(packet) + at, record, len);
		sluice_backlog_pop(&route->backlog);
	}
	if (bulk && !route->backlog.bytes && records_len + sizeof(struct sluice_wire_bulk) < room) {
		packet->bulk = bulk;
		packet->offset = bulk->sent;
		packet->bulk_len = sluice_min(bulk->len - bulk->sent,
					      room - records_len - sizeof(struct sluice_wire_bulk));
		bulk->sent += packet->bulk_len;
	}
	flow_packet_track(flow, route, packet);
	return packet;
}

/* Cuts packets into the burst until one is short, which must be its last. Returns how many. */
static uint32_t fill_burst(struct flow *flow, struct flow_route *route, struct sluice_burst burst,
			   struct flow_packet **packets, bool *urgent)
{
	size_t mtu = route->dest.mtu, room = mtu - flow_header_len(route);
	uint16_t backlog = flow_queued_packets(route);
	uint32_t count = 0;

	while (count < burst.count && flow_has_queue(route)) {
		struct flow_packet *packet = packet_cut(flow, route, room);

		if (!packet)
			break;
		*urgent |= sluice_flow_retire_bulks(route);
		if (unlikely(packet->records_len > room)) {
			/* The MTU has shrunk since this envelope was accepted. */
			packet_hold_back(route, packet);
			break;
		}
		backlog = flow_has_queue(route) ? sluice_max(backlog, 2) - 1 : 0;
		packet_write(flow, route, packet, burst.base + (size_t)count * burst.stride,
			     backlog, burst.loan && flow->loans.bypassing);
		packets[count++] = packet;
		if (packet_len(route, packet) < mtu)
			break;
	}
	return count;
}

/* As fill_burst(). A loan is read in place, so how best to fill it depends on its reader. */
static uint32_t fill_loan(struct flow *flow, struct flow_route *route, struct sluice_burst burst,
			  struct flow_packet **packets, bool *urgent)
{
	struct sluice_clock *clock = &flow->carrier.env->clock;
	bool timed = sluice_outbound_is_timed(&flow->loans);
	uint64_t began_ns = timed ? sluice_clock_refresh(clock) : 0;
	uint32_t count = fill_burst(flow, route, burst, packets, urgent);

	sluice_outbound_filled(&flow->loans, count * burst.stride,
			       timed ? sluice_clock_refresh(clock) - began_ns : 0);
	return count;
}

/*
 * An acknowledgement proves that the link has done with a loan only if no other copy of its packets
 * can be on the way.
 */
static bool may_borrow(const struct flow *flow, const struct flow_route *route)
{
	return flow->link == flow->group->lender && !flow_is_lossy(flow) &&
	       route->reordering == FLOW_FIRST_REORDERING;
}

/* Room in the link for up to `want` packets, and the transmit credit for them. */
static struct sluice_burst claim_link(struct flow *flow, struct flow_route *route, uint32_t want)
{
	const struct sluice_link_ops *ops = flow->link->ops;
	struct sluice_burst burst =
		(may_borrow(flow, route) ? ops->lend : ops->claim)(flow->link, &route->dest, want);

	if (burst.count)
		burst.count = flow_take_credits(flow, burst.count);
	else if (flow->link->ops->reap)
		sluice_flow_reap(&flow->spender, flow_now(flow));
	return burst;
}

static bool send_burst(struct flow *flow, struct flow_route *route)
{
	uint32_t want =
		sluice_min(sluice_min(flow_window(route), flow_queued_packets(route)), BURST_LIMIT);
	struct sluice_burst burst = { 0 };
	struct flow_packet *packets[BURST_LIMIT];
	bool urgent = false, connected;
	uint32_t count, sent = 0;

	if (route->use == FLOW_CONNECTED)
		burst = flow->connections->claim(route->connection, route->dest.mtu, want);
	connected = burst.count;
	if (!connected)
		burst = claim_link(flow, route, want);
	if (!burst.count)
		return false;
	count = (burst.loan ? fill_loan : fill_burst)(flow, route, burst, packets, &urgent);
	if (burst.loan && !count)
		flow->link->ops->take_back(flow->link, burst.loan, true);
	if (count) {
		struct sluice_wire_packet *last =
			(void *)(burst.base + (size_t)(count - 1) * burst.stride);
		uint32_t left = flow_window(route);

		packets[count - 1]->loan = burst.loan;
		route->awaited |= urgent;
		last->flags |= flow_ack_request(route, route->next_seq, left,
						urgent || (!left && last->backlog),
						route->awaited && !last->backlog);
		if (connected)
			flow->connections->flush(route->connection,
						 (char *)last + last->len - burst.base);
		sent = connected ?
			       count :
			       flow->link->ops->flush(flow->link, &route->dest, count, last->len);
	}
	if (connected)
		flow_count_connected(flow, sent);
	else
		flow_settle_credits(flow, burst.count, sent);
	for (uint32_t i = sent; i < count; i++)
		packet_hold_back(route, packets[i]);
	if (sent) {
		route->demand_known = sent < count || flow_has_queue(route);
		flow_ack_rode_along(route);
		flow_note_peers_turn(flow, route);
	}
	flow_backlog_changed(flow, route);
	return sent || route->lost_count;
}

static bool resend_packet(struct flow *flow, struct flow_route *route, struct flow_packet *packet)
{
	size_t len = packet_len(route, packet);
	char *datagram = likely(len <= route->dest.mtu) ? flow->scratch : malloc(len);
	bool sent;

	if (!datagram)
		return false;
	packet_write(flow, route, packet, datagram, flow_queued_packets(route), false);
	((struct sluice_wire_packet *)datagram)->flags |= SLUICE_PACKET_ACK_NOW;
	if (datagram == flow->scratch)
		return flow_send_packet(flow, route, len, false);
	sent = sluice_flow_send_fragments(flow, route, packet, datagram);
	free(datagram);
	return sent;
}

static bool resend(struct flow *flow, struct flow_route *route)
{
	for (struct flow_packet *packet = route->first;
	     route->lost_count && route->in_flight < route->cwnd; packet = packet->next) {
		if (!packet->lost)
			continue;
		if (!resend_packet(flow, route, packet))
			return false;
		flow_counters(flow)->retransmits += packet->sent;
		packet->order = route->next_order++;
		packet->lost = false;
		packet->sent = true;
		route->lost_count--;
		route->in_flight++;
		route->timing = false;
	}
	return true;
}

bool sluice_flow_send_data(struct flow *flow, struct flow_route *route)
{
	return route->lost_count ? resend(flow, route) : send_burst(flow, route);
}
