/* What every way of sending has in common: transmit credit, headers, and tracking what has left. */
#pragma once

#include "route/flow/internal.h"

static SLUICE_INLINE uint32_t flow_take_credits(struct flow *flow, uint32_t want)
{
	uint32_t taken;

	if (!flow->credits)
		return want;
	taken = sluice_credits_take(flow->credits, want, flow_now(flow));
	if (unlikely(sluice_credits_sharing(flow->credits)))
		sluice_env_poll_within(flow->carrier.env, SLUICE_GRACE_LOCAL_NS);
	return taken;
}

static SLUICE_INLINE void flow_count_sent(struct flow *flow, uint32_t count)
{
	flow->sent += count;
	flow_counters(flow)->packets_sent += count;
	sluice_carrier_mark_busy(&flow->carrier);
}

static SLUICE_INLINE void flow_count_connected(struct flow *flow, uint32_t count)
{
	flow_counters(flow)->rc_packets += count;
	flow_count_sent(flow, count);
}

static SLUICE_INLINE void flow_settle_credits(struct flow *flow, uint32_t taken, uint32_t used)
{
	flow->posted += used;
	flow_count_sent(flow, used);
	if (likely(used == taken))
		return;
	if (flow->credits)
		sluice_credits_give(flow->credits, taken - used, 0, flow_now(flow));
	if (!used && flow->link->ops->reap)
		sluice_flow_reap(&flow->spender, flow_now(flow));
}

static SLUICE_INLINE bool flow_send_scratch(struct flow *flow, struct sluice_dest *dest, size_t len,
					    bool waking)
{
	const struct sluice_link_ops *ops = flow->link->ops;

	if (unlikely(!flow_take_credits(flow, 1)))
		return false;
	if (unlikely((waking ? ops->send_waking : ops->send)(flow->link, dest, flow->scratch,
							     len))) {
		flow_settle_credits(flow, 1, 0);
		return false;
	}
	flow_settle_credits(flow, 1, 1);
	return true;
}

/* Sends the scratch datagram by the route's connection, or if that is full by the link. */
static SLUICE_INLINE bool flow_send_packet(struct flow *flow, struct flow_route *route, size_t len,
					   bool waking)
{
	if (route->use != FLOW_CONNECTED ||
	    !flow->connections->send(route->connection, flow->scratch, len, waking))
		return flow_send_scratch(flow, &route->dest, len, waking);
	flow_count_connected(flow, 1);
	return true;
}

static inline size_t flow_header_len(const struct flow_route *route)
{
	return FLOW_HEADER_LEN + (route->unheard ? sizeof(struct sluice_addr) : 0);
}

static inline size_t flow_bulk_per_packet(const struct flow_route *route)
{
	return route->dest.mtu - flow_header_len(route) - sizeof(struct sluice_wire_bulk);
}

/* Roughly how many packets wait. Later bulks count as much as the first, to save walking them. */
static inline uint16_t flow_queued_packets(const struct flow_route *route)
{
	const struct sluice_bulk *bulk = route->current;
	uint64_t bytes = route->backlog.bytes;

	if (bulk)
		bytes += bulk->len - bulk->sent +
			 (bulk->link.next != &route->bulks ? bulk->len + 1 : 0);
	return sluice_min((bytes + flow_bulk_per_packet(route) - 1) / flow_bulk_per_packet(route),
			  UINT16_MAX);
}

/*
 * Writes the header of the next data packet, for a route with no backlog. `from` is left out, since
 * the scratch datagram already has it.
 */
static SLUICE_INLINE void flow_write_plain_header(const struct flow *flow,
						  const struct flow_route *route,
						  struct sluice_wire_packet *header, size_t len)
{
	header->start = len | SLUICE_PACKET_DATA << 16;
	header->seq = route->next_seq;
	header->to = route->route.addr.incarnation;
	header->ack = route->next_expected;
	header->windows = flow->windows[route->use];
}

static SLUICE_INLINE void flow_write_header(const struct flow *flow, const struct flow_route *route,
					    char *datagram, uint8_t kind, uint8_t flags,
					    uint32_t seq, size_t len, uint16_t backlog)
{
	struct sluice_wire_packet *header = (void *)datagram;

	flow_write_plain_header(flow, route, header, len);
	header->kind = kind;
	header->flags = flags | (unlikely(flow->stalled) && route->use != FLOW_CONNECTED ?
					 SLUICE_PACKET_CONGESTED :
					 0);
	header->seq = seq;
	header->from = flow->carrier.env->addr.incarnation;
	header->allow = flow_receive_window(flow, route);
	header->backlog = backlog;
	if (unlikely(route->unheard)) {
		header->flags |= SLUICE_PACKET_HELLO;
		memcpy(header + 1, &flow->carrier.env->addr, sizeof(struct sluice_addr));
	}
}

/*
 * A data packet has piggybacked the ACK. Only a SACK bitmap or ACK flags still need their own
 * packet.
 */
static SLUICE_INLINE void flow_ack_rode_along(struct flow_route *route)
{
	if (likely(!route->sack && !route->ack_flags)) {
		route->ack_due_ns = 0;
		route->wants &= ~WANTS_ACK;
	}
}

static SLUICE_INLINE uint8_t flow_ack_request_for_window(struct flow_route *route,
							 uint32_t next_seq, uint32_t window_left,
							 bool wanted)
{
	uint32_t unacked = next_seq - route->acked;
	uint32_t unasked = sluice_min(next_seq - route->asked_seq, unacked);

	if (likely(!wanted && unacked <= window_left))
		return 0;
	if (!wanted && !window_left && unacked == 1)
		return SLUICE_PACKET_ACK_SOON;
	/* A connection loses nothing, so half as many acknowledgements will do. */
	if (!wanted && window_left &&
	    (route->use == FLOW_CONNECTED ? 2 : 4) * unasked < unacked + window_left)
		return 0;
	route->asked_seq = next_seq;
	sluice_flow_start_timing(route, next_seq);
	return SLUICE_PACKET_ACK_NOW;
}

/*
 * Asks for acknowledgement early enough that the window never closes on a steady sender, and so
 * that a peer which polls is heard from before we would wake it.
 */
static SLUICE_INLINE uint8_t flow_ack_request(struct flow_route *route, uint32_t next_seq,
					      uint32_t window_left, bool wanted, bool awaited)
{
	uint8_t flags = flow_ack_request_for_window(route, next_seq, window_left, wanted);

	if (!awaited)
		return flags;
	route->asked_seq = next_seq;
	return flags ?: SLUICE_PACKET_ACK_SOON;
}

static SLUICE_INLINE struct flow_packet *flow_packet_init(struct flow_packet *packet,
							  size_t records_len)
{
	packet->records_len = records_len;
	packet->bulk_len = 0;
	packet->lost = false;
	packet->sent = true;
	packet->loan = 0;
	packet->announces = false;
	return packet;
}

static SLUICE_INLINE struct flow_packet *flow_packet_new(struct flow *flow, size_t records_len)
{
	struct flow_packet *packet = sluice_slab_get(&flow->group->packets);

	if (unlikely(!packet)) {
		sluice_log_waiting_for_memory();
		return NULL;
	}
	if (records_len > FLOW_SMALL_RECORDS) {
		packet->large = sluice_buffer_get(&flow->group->buffers, records_len);
		if (!packet->large) {
			sluice_slab_put(&flow->group->packets, packet);
			sluice_log_waiting_for_memory();
			return NULL;
		}
	}
	return flow_packet_init(packet, records_len);
}

/* Numbers the packet as the newest in flight. The caller links it into the list. */
static SLUICE_INLINE void flow_packet_number(struct flow_route *route, struct flow_packet *packet)
{
	packet->seq = route->next_seq;
	packet->order = route->next_order;
	packet->next = NULL;
	route->last = packet;
	route->next_seq++;
	route->next_order++;
	route->in_flight++;
}

static SLUICE_INLINE void flow_packet_track(struct flow *flow, struct flow_route *route,
					    struct flow_packet *packet)
{
	if (route->acked == route->next_seq)
		flow_restart_probe(flow, route);
	/* In a ping-pong one packet is always unacknowledged, so that does not make a run. */
	if (route->in_flight <= 1 || !flow_packet_is_short(packet))
		route->short_run = route->in_flight && flow_packet_is_short(packet);
	else if ((route->short_run += route->short_run < UINT8_MAX) >= FLOW_FIRST_CWND / 2)
		route->short_sent_at = (uint32_t)sluice_clock_refresh(&flow->carrier.env->clock);
	*(route->first ? &route->last->next : &route->first) = packet;
	flow_packet_number(route, packet);
}
