/* Takes envelopes and bulks for a route: at once into a packet if it can, else into its queue. */
#include <errno.h>

#include "route/flow/packet.h"

/* A lane needs the peer's help, so no more than this counts as able to leave by itself. */
#define ROOM_BESIDE_LANE (32 * SLUICE_KIB)
/* The record of an 8-byte message is no longer than this. */
#define TINY_RECORD 32

static void start_sending(struct flow *flow, struct flow_route *route)
{
	if (!route->probe_due_ns)
		flow_restart_probe(flow, route);
	sluice_flow_wake(route);
	if (!flow->polling)
		sluice_flow_transmit(flow);
}

/* The record is in the scratch datagram, behind the header. */
static SLUICE_NOINLINE void queue_record(struct flow *flow, struct flow_route *route, size_t len,
					 bool more)
{
	void *room;

	if (route->err)
		return;
	room = sluice_backlog_reserve(&route->backlog, len);
	if (!room) {
		sluice_flow_abandon(&route->route, -ENOMEM);
		return;
	}
	memcpy(room, flow->scratch + FLOW_HEADER_LEN, len);
	sluice_backlog_commit(&route->backlog, len);
	flow_backlog_changed(flow, route);
	if (more)
		return;
	start_sending(flow, route);
	route->route.overdue = route->backlog.bytes && flow_trips_since_run(flow, route);
}

/* Whether a record may pass the queue, in a packet whose header has nothing special to say. */
static SLUICE_INLINE bool is_clear(const struct flow *flow, const struct flow_route *route)
{
	return !flow->holding_back &&
	       !(route->send_troubles | route->receive_troubles | route->backlog.bytes |
		 (uintptr_t)route->current | (uintptr_t)route->gaps);
}

static SLUICE_INLINE bool send_alone(struct flow *flow, struct flow_route *route, size_t len,
				     uint8_t flags)
{
	struct sluice_wire_packet *header = (void *)flow->scratch;

	flow_write_plain_header(flow, route, header, FLOW_HEADER_LEN + len);
	if (flags)
		header->flags = flags;
	return flow_send_scratch(flow, route, FLOW_HEADER_LEN + len);
}

static SLUICE_NOINLINE void send_record(struct flow *flow, struct flow_route *route, size_t len)
{
	uint32_t window = flow_window(route);
	struct flow_packet *packet = window ? flow_packet_new(flow, len) : NULL;

	if (!packet) {
		queue_record(flow, route, len, false);
	} else if (send_alone(flow, route, len,
			      flow_ack_request(route, route->next_seq + 1, window - 1, false))) {
		memcpy(flow_packet_records(packet), flow->scratch + FLOW_HEADER_LEN, len);
		flow_packet_track(flow, route, packet);
		route->ack_due_ns = 0;
	} else {
		flow_packet_free(flow, packet);
		route->asked_seq = route->acked;
		queue_record(flow, route, len, false);
	}
}

/* As send_record(), for the only packet out, with window to spare. */
static SLUICE_INLINE void send_lone_record(struct flow *flow, struct flow_route *route, size_t len)
{
	struct flow_packet *packet;

	if (unlikely(!send_alone(flow, route, len, 0))) {
		queue_record(flow, route, len, false);
		return;
	}
	packet = flow_packet_init(sluice_slab_take(&flow->packets), len);
	memcpy(packet->small, flow->scratch + FLOW_HEADER_LEN, TINY_RECORD);
	if (unlikely(len > TINY_RECORD))
		memcpy(packet->small, flow->scratch + FLOW_HEADER_LEN, sizeof(packet->small));
	flow_packet_number(route, packet);
	route->first = packet;
	route->short_run = 0;
	route->ack_due_ns = 0;
	flow_restart_probe(flow, route);
}

/* The envelope or note is in the scratch datagram already. */
static SLUICE_INLINE void commit(struct flow_route *route, uint16_t prefix, size_t len, bool more)
{
	struct flow *flow = flow_of(route);

	memcpy(flow->scratch + FLOW_HEADER_LEN, &prefix, FLOW_PREFIX_LEN);
	len += FLOW_PREFIX_LEN;
	if (unlikely(more || !is_clear(flow, route)))
		queue_record(flow, route, len, more);
	else if (likely(len <= FLOW_SMALL_RECORDS && route->acked == route->next_seq &&
			route->limit - route->next_seq > 1 &&
			sluice_slab_has_spare(&flow->packets)))
		send_lone_record(flow, route, len);
	else
		send_record(flow, route, len);
}

void *sluice_flow_reserve(struct sluice_route *route, size_t len)
{
	return flow_spot(flow_of(flow_route_of(route)));
}

void sluice_flow_commit(struct sluice_route *route, size_t len, bool more)
{
	commit(flow_route_of(route), len, len, more);
}

void sluice_flow_send_note(struct sluice_route *route, const void *data, size_t len)
{
	memcpy(sluice_flow_reserve(route, len), data, len);
	commit(flow_route_of(route), SLUICE_RECORD_NOTE | len, len, false);
}

void sluice_flow_send_bulk(struct sluice_route *base, struct sluice_bulk *bulk)
{
	struct flow_route *route = flow_route_of(base);

	if (route->ended || (bulk->sent == bulk->len && !flow_is_owed(route) && !route->err)) {
		bulk->done(bulk, route->err);
		return;
	}
	sluice_list_append(&route->bulks, &bulk->link);
	if (!route->current)
		route->current = bulk;
	if (route->err)
		return;
	if (sluice_flow_retire_bulks(route))
		sluice_flow_want(route, WANTS_PROBE);
	start_sending(flow_of(route), route);
}

void sluice_flow_offer_bulk(struct sluice_route *base, struct sluice_bulk *bulk)
{
	struct flow_route *route = flow_route_of(base);
	struct flow *flow = flow_of(route);

	if (!flow->lane || !bulk->len || route->err ||
	    !flow->lane->ops->send_bulk(flow->lane, base, bulk))
		sluice_flow_send_bulk(base, bulk);
	else if (route->backlog.bytes)
		start_sending(flow, route);
}

size_t sluice_flow_room(struct sluice_route *base)
{
	struct flow_route *route = flow_route_of(base);
	size_t room = flow_has_queue(route) ? 0 : flow_window(route) * flow_bulk_per_packet(route);

	/* The announcement comes out of it. */
	room -= sluice_min(room, SLUICE_CACHE_LINE);
	return flow_of(route)->lane ? sluice_min(room, ROOM_BESIDE_LANE) : room;
}
