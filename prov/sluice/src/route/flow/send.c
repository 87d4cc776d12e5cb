/* Accepts a route's envelopes and bulks: sends them at once if possible, else queues them. */
#include <errno.h>

#include "route/flow/packet.h"

/* The record of an 8-byte message is no longer than this. */
#define TINY_RECORD 32
/*
 * After this many short sends in a row, a route that lacks transmit credit coalesces the next ones.
 */
#define RUN_WORTH_SHARING 4

/*
 * Sends as much of the route's queue as possible. The peer must learn our demand, since it is the
 * peer that wakes us to send the rest. So the packet that reports it goes ahead of other routes
 * waiting for transmit credit, and is only a header if the window is closed.
 */
static void start_sending(struct flow *flow, struct flow_route *route)
{
	bool unknown =
		!route->demand_known && flow_has_queue(route) && route->state != FLOW_STAGGERED;
	bool header_only = unknown && (!flow_can_send_data(route) ||
				       (route->starved && route->short_run >= RUN_WORTH_SHARING));

	if (header_only && flow_now(flow) < flow_peer_congested_until(route)) {
		header_only = unknown = false;
		flow_rely_on_watchdog(flow);
	}
	route->starved = false;
	if (!route->probe_due_ns)
		flow_restart_probe(flow, route);
	sluice_flow_schedule(route);
	if (flow->polling) {
		if (header_only)
			sluice_flow_want(route, WANTS_ACK);
		return;
	}
	if (header_only || (unknown && flow->stalled))
		sluice_flow_transmit_first(flow, route, header_only);
	sluice_flow_transmit(flow);
	if (header_only)
		flow_note_peers_turn(flow, route);
}

static bool has_credit(struct flow *flow)
{
	if (!flow_take_credits(flow, 1))
		return false;
	if (flow->credits)
		sluice_credits_give(flow->credits, 1, 0, flow_now(flow));
	return true;
}

/*
 * Whether a send that completes now may be queued: only if the peer knows that we have packets
 * queued, or can be told at once.
 */
static bool may_queue_completed(struct flow *flow, struct flow_route *route, unsigned int flags)
{
	if (route->state == FLOW_STAGGERED || route->unprepared)
		return false;
	if (flags & SLUICE_COMMIT_MORE &&
	    sluice_bulks_unsent(&route->bulks, route->current) >= SLUICE_MAX_UNSENT_BULKS)
		return false;
	/* A peer that does not know our demand must be told, even if it is congested. */
	route->peer_congested &= route->demand_known;
	if (route->demand_known || route->use == FLOW_CONNECTED || has_credit(flow))
		return true;
	route->starved = true;
	return false;
}

/* The record is in the scratch datagram, behind the header. */
static SLUICE_NOINLINE bool queue_record(struct flow *flow, struct flow_route *route, size_t len,
					 unsigned int flags)
{
	void *room;

	if (route->err)
		return true;
	if (route->unprepared)
		sluice_flow_prepare(route);
	route->demand_known &= flow_has_queue(route);
	if (flags & SLUICE_COMMIT_COMPLETES && !may_queue_completed(flow, route, flags))
		return false;
	room = sluice_backlog_reserve(&route->backlog, len);
	if (!room) {
		sluice_flow_abandon(&route->route, -ENOMEM);
		return true;
	}
	memcpy(room, flow->scratch + FLOW_HEADER_LEN, len);
	sluice_backlog_commit(&route->backlog, len);
	flow_backlog_changed(flow, route);
	route->awaited |= !!(flags & SLUICE_COMMIT_AWAITED);
	if (flags & SLUICE_COMMIT_MORE)
		return true;
	start_sending(flow, route);
	route->route.overdue = route->backlog.bytes && flow_trips_since_run(flow, route);
	return true;
}

/* Whether a record may bypass the queue, in a packet with a plain header. */
static SLUICE_INLINE bool is_clear(const struct flow *flow, const struct flow_route *route)
{
	return (!flow->holding_back || (route->use == FLOW_CONNECTED && !flow->polling)) &&
	       !(route->send_slow_path | route->receive_slow_path | route->backlog.bytes |
		 (uintptr_t)route->current | (uintptr_t)route->sack);
}

static SLUICE_INLINE bool send_alone(struct flow *flow, struct flow_route *route, size_t len,
				     uint8_t flags)
{
	struct sluice_wire_packet *header = (void *)flow->scratch;

	flow_write_plain_header(flow, route, header, FLOW_HEADER_LEN + len);
	if (flags)
		header->flags = flags;
	return flow_send_packet(flow, route, FLOW_HEADER_LEN + len, false);
}

/* There was no transmit credit, or the link was full. */
static SLUICE_COLD bool could_not_send(struct flow *flow, struct flow_route *route, size_t len,
				       unsigned int flags)
{
	if (!(flags & SLUICE_COMMIT_COMPLETES))
		return queue_record(flow, route, len, flags);
	flow_counters(flow)->credit_stalls++;
	route->starved = true;
	return false;
}

static SLUICE_NOINLINE bool send_record(struct flow *flow, struct flow_route *route, size_t len,
					unsigned int flags)
{
	uint32_t window = flow_window(route), asked_seq = route->asked_seq;
	struct flow_packet *packet = window ? flow_packet_new(flow, len) : NULL;
	bool awaited = flags & SLUICE_COMMIT_AWAITED;

	if (!packet)
		return queue_record(flow, route, len, flags);
	if (!send_alone(flow, route, len,
			flow_ack_request(route, route->next_seq + 1, window - 1, false, awaited))) {
		flow_packet_free(flow, packet);
		route->asked_seq = asked_seq;
		return could_not_send(flow, route, len, flags);
	}
	memcpy(flow_packet_records(packet), flow->scratch + FLOW_HEADER_LEN, len);
	flow_packet_track(flow, route, packet);
	route->ack_due_ns = 0;
	/* Long packets gain nothing by coalescing, so look for the ACK before the window closes. */
	route->route.overdue = window == 1 && route->in_flight > 1 && !flow_packet_is_short(packet);
	if (awaited) {
		route->awaited = true;
		flow_note_peers_turn(flow, route);
	}
	return true;
}

/* Fast path of send_record(): nothing in flight, window to spare, and the record is not awaited. */
static SLUICE_INLINE bool send_lone_record(struct flow *flow, struct flow_route *route, size_t len,
					   unsigned int flags)
{
	struct flow_packet *packet;

	if (unlikely(!send_alone(flow, route, len, 0)))
		return could_not_send(flow, route, len, flags);
	packet = flow_packet_init(sluice_slab_take(&flow->group->packets), len);
	memcpy(packet->small, flow->scratch + FLOW_HEADER_LEN, TINY_RECORD);
	if (unlikely(len > TINY_RECORD))
		memcpy(packet->small, flow->scratch + FLOW_HEADER_LEN, sizeof(packet->small));
	flow_packet_number(route, packet);
	route->first = packet;
	route->short_run = 0;
	route->ack_due_ns = 0;
	flow_set_probe(route, flow_now(flow) + flow_loss_delay(flow, route));
	return true;
}

/* The envelope is in the scratch datagram already. */
bool sluice_flow_commit(struct sluice_route *base, size_t len, unsigned int flags)
{
	struct flow_route *route = flow_route_of(base);
	struct flow *flow = flow_of(route);
	uint16_t prefix = len;

	memcpy(flow->scratch + FLOW_HEADER_LEN, &prefix, FLOW_PREFIX_LEN);
	len += FLOW_PREFIX_LEN;
	if (unlikely(flags & SLUICE_COMMIT_MORE || !is_clear(flow, route)))
		return queue_record(flow, route, len, flags);
	if (likely(!(flags & SLUICE_COMMIT_AWAITED) && len <= FLOW_SMALL_RECORDS &&
		   route->acked == route->next_seq && route->limit - route->next_seq > 1 &&
		   sluice_slab_has_spare(&flow->group->packets)))
		return send_lone_record(flow, route, len, flags);
	return send_record(flow, route, len, flags);
}

void *sluice_flow_reserve(struct sluice_route *route, size_t len)
{
	return flow_envelope_room(flow_of(flow_route_of(route)));
}

void sluice_flow_await(struct sluice_route *base)
{
	struct flow_route *route = flow_route_of(base);

	if (route->err || !flow_is_owed(route))
		return;
	if (route->awaited) {
		/* Envelopes that were committed with SLUICE_COMMIT_MORE may have yet to start. */
		if (route->backlog.bytes && sluice_list_empty(&route->turn))
			start_sending(flow_of(route), route);
		return;
	}
	route->awaited = true;
	if (!flow_has_queue(route) && route->asked_seq != route->next_seq)
		sluice_flow_want(route, WANTS_ACK);
	flow_note_peers_turn(flow_of(route), route);
	start_sending(flow_of(route), route);
}

void sluice_flow_send_bulk(struct sluice_route *base, struct sluice_bulk *bulk)
{
	struct flow_route *route = flow_route_of(base);

	if (route->state == FLOW_ENDED ||
	    (bulk->sent == bulk->len && !flow_is_owed(route) && !route->err)) {
		bulk->done(bulk, route->err);
		return;
	}
	sluice_bulk_enqueue(&route->bulks, bulk, route->current);
	if (!route->current)
		route->current = bulk;
	if (route->err)
		return;
	if (sluice_flow_retire_bulks(route))
		sluice_flow_await(base);
	start_sending(flow_of(route), route);
}

size_t sluice_flow_room(struct sluice_route *base)
{
	struct flow_route *route = flow_route_of(base);
	size_t room = flow_has_queue(route) ? 0 : flow_window(route) * flow_bulk_per_packet(route);

	/* Leave space for the RTS that precedes the payload. */
	return room - sluice_min(room, SLUICE_CACHE_LINE);
}
