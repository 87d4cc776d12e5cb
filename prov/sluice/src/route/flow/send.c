/* Turns a route's envelopes and bulks into packets, as the window and transmit credit allow. */
#include <errno.h>

#include "route/flow/internal.h"

#define HEADER_LEN sizeof(struct sluice_wire_packet)
#define PREFIX_LEN sizeof(uint16_t)
#define BURST_LIMIT 64
/* A lane needs the peer's help, so no more than this counts as able to leave by itself. */
#define ROOM_BESIDE_LANE (32 * SLUICE_KIB)

void sluice_flow_reap(struct sluice_spender *spender, uint64_t now_ns)
{
	struct flow *flow = container_of(spender, struct flow, spender);
	uint32_t dropped = 0, count = flow->link->ops->reap(flow->link, &dropped);

	if (!count)
		return;
	atomic_fetch_add_explicit(&flow->reaped, count, memory_order_relaxed);
	if (unlikely(dropped))
		atomic_fetch_add_explicit(&flow->dropped, dropped, memory_order_relaxed);
	if (flow->credits)
		sluice_credits_give(flow->credits, count, dropped, now_ns);
}

static SLUICE_INLINE uint32_t take_credits(struct flow *flow, uint32_t want)
{
	return flow->credits ? sluice_credits_take(flow->credits, want, flow_now(flow)) : want;
}

static SLUICE_INLINE void settle_credits(struct flow *flow, uint32_t taken, uint32_t used)
{
	flow->posted += used;
	flow_counters(flow)->packets_sent += used;
	flow->active = true;
	flow->carrier.idle = false;
	if (likely(used == taken))
		return;
	if (flow->credits)
		sluice_credits_give(flow->credits, taken - used, 0, flow_now(flow));
	if (!used && flow->link->ops->reap)
		sluice_flow_reap(&flow->spender, flow_now(flow));
}

static SLUICE_INLINE bool send_scratch(struct flow *flow, struct flow_route *route, size_t len)
{
	bool sent;

	if (unlikely(!take_credits(flow, 1)))
		return false;
	sent = !flow->link->ops->send(flow->link, &route->path, flow->scratch, len);
	settle_credits(flow, 1, sent);
	return sent;
}

static size_t header_len(const struct flow_route *route)
{
	return HEADER_LEN + (route->heard ? 0 : sizeof(struct sluice_addr));
}

static size_t bulk_per_packet(const struct flow_route *route)
{
	return route->path.mtu - header_len(route) - sizeof(struct sluice_wire_bulk);
}

/* Roughly how many packets wait. Later bulks count as much as the first, to save walking them. */
static uint16_t queued_packets(const struct flow_route *route)
{
	const struct sluice_bulk *bulk = route->current;
	uint64_t bytes = route->backlog.bytes;

	if (bulk)
		bytes += bulk->len - bulk->sent +
			 (bulk->link.next != &route->bulks ? bulk->len + 1 : 0);
	return sluice_min((bytes + bulk_per_packet(route) - 1) / bulk_per_packet(route),
			  UINT16_MAX);
}

static SLUICE_INLINE void write_header(const struct flow *flow, const struct flow_route *route,
				       char *datagram, uint8_t kind, uint8_t flags, uint32_t seq,
				       size_t len, uint16_t backlog)
{
	struct sluice_wire_packet *header = (void *)datagram;

	header->len = len;
	header->kind = kind;
	header->flags = flags;
	header->seq = seq;
	header->to = route->route.addr.incarnation;
	header->from = flow->carrier.env->addr.incarnation;
	header->ack = route->next_expected;
	header->allow = flow_allowance(flow, route);
	header->backlog = backlog;
	if (unlikely(!route->heard)) {
		header->flags |= SLUICE_PACKET_HELLO;
		memcpy(header + 1, &flow->carrier.env->addr, sizeof(struct sluice_addr));
	}
}

/* Every header acknowledges; only gaps and answers need a packet of their own. */
static SLUICE_INLINE void ack_rode_along(struct flow_route *route)
{
	if (likely(!route->gaps && !route->ack_flags)) {
		route->ack_due_ns = 0;
		route->wants &= ~WANTS_ACK;
	}
}

/* Asks for acknowledgement early enough that the window never closes on a steady sender. */
static SLUICE_INLINE uint8_t ack_request(struct flow_route *route, uint32_t next_seq,
					 uint32_t window_left, bool wanted)
{
	uint32_t unacked = next_seq - route->acked;
	uint32_t unasked = sluice_min(next_seq - route->asked_seq, unacked);

	if (likely(!wanted && unacked <= window_left))
		return 0;
	if (!wanted && !window_left && unacked == 1)
		return SLUICE_PACKET_ACK_SOON;
	if (!wanted && window_left && 4 * unasked < unacked + window_left)
		return 0;
	route->asked_seq = next_seq;
	sluice_flow_start_timing(route, next_seq);
	return SLUICE_PACKET_ACK_NOW;
}

static SLUICE_INLINE struct flow_packet *packet_new(struct flow *flow, size_t records_len)
{
	struct flow_packet *packet = sluice_slab_get(&flow->packets);

	if (unlikely(!packet))
		return NULL;
	packet->records = packet->small;
	if (records_len > sizeof(packet->small)) {
		packet->records = sluice_buffer_get(&flow->buffers, records_len);
		if (!packet->records) {
			sluice_slab_put(&flow->packets, packet);
			return NULL;
		}
	}
	packet->records_len = records_len;
	packet->bulk_len = 0;
	return packet;
}

static SLUICE_INLINE void packet_track(struct flow *flow, struct flow_route *route,
				       struct flow_packet *packet)
{
	if (route->acked == route->next_seq)
		flow_restart_probe(flow, route);
	if (likely(!route->in_flight) || !flow_packet_is_short(packet))
		route->short_run = 0;
	else if ((route->short_run += route->short_run < UINT8_MAX) >= FLOW_FIRST_CWND / 2)
		route->short_sent_at = (uint32_t)sluice_clock_refresh(&flow->carrier.env->clock);
	packet->next = NULL;
	packet->seq = route->next_seq++;
	packet->order = route->next_order++;
	packet->lost = false;
	packet->sent = true;
	*(route->first ? &route->last->next : &route->first) = packet;
	route->last = packet;
	route->in_flight++;
}

/* It has its number but did not leave, so it goes as a resend would. */
static void packet_hold_back(struct flow_route *route, struct flow_packet *packet)
{
	packet->lost = true;
	packet->sent = false;
	route->in_flight--;
	route->lost_count++;
}

static size_t packet_len(const struct flow_route *route, const struct flow_packet *packet)
{
	return header_len(route) + packet->records_len +
	       (packet->bulk_len ? sizeof(struct sluice_wire_bulk) + packet->bulk_len : 0);
}

static SLUICE_INLINE void packet_write(const struct flow *flow, const struct flow_route *route,
				       const struct flow_packet *packet, char *datagram,
				       uint16_t backlog)
{
	char *body = datagram + header_len(route);

	write_header(flow, route, datagram, SLUICE_PACKET_DATA, 0, packet->seq,
		     packet_len(route, packet), backlog);
	if (packet->records_len)
		memcpy(body, packet->records, packet->records_len);
	if (packet->bulk_len) {
		struct sluice_wire_bulk *bulk = (void *)(body + packet->records_len);

		*bulk = (struct sluice_wire_bulk){ SLUICE_RECORD_BULK, packet->bulk->name,
						   packet->offset };
		sluice_layout_gather(packet->bulk->layout, packet->offset, bulk + 1,
				     packet->bulk_len);
	}
}

/* Moves past bulks that have nothing left to send. Returns whether someone waits for one. */
static bool retire_bulks(struct flow_route *route)
{
	bool urgent = false;

	while (route->current && route->current->sent == route->current->len &&
	       !route->backlog.bytes) {
		struct sluice_list *next = route->current->link.next;

		route->current->mark = route->next_seq;
		urgent |= route->current->urgent;
		route->current =
			next == &route->bulks ? NULL : container_of(next, struct sluice_bulk, link);
	}
	return urgent;
}

/* Fills a packet from the queue: all the envelopes that fit, then bulk if none is left. */
static struct flow_packet *packet_cut(struct flow *flow, struct flow_route *route, size_t room)
{
	size_t records_len =
		route->backlog.bytes ? sluice_backlog_fitting(&route->backlog, room) : 0;
	struct flow_packet *packet = packet_new(flow, records_len);
	struct sluice_bulk *bulk = route->current;

	if (!packet)
		return NULL;
	for (size_t at = 0, len; at < records_len; at += len) {
		const void *record = sluice_backlog_peek(&route->backlog, &len);

		memcpy(packet->records + at, record, len);
		sluice_backlog_pop(&route->backlog);
	}
	if (bulk && !route->backlog.bytes && records_len + sizeof(struct sluice_wire_bulk) < room) {
		packet->bulk = bulk;
		packet->offset = bulk->sent;
		packet->bulk_len = sluice_min(bulk->len - bulk->sent,
					      room - records_len - sizeof(struct sluice_wire_bulk));
		bulk->sent += packet->bulk_len;
	}
	packet_track(flow, route, packet);
	return packet;
}

/* Cuts packets into the burst until one is short, which must be its last. Returns how many. */
static uint32_t fill_burst(struct flow *flow, struct flow_route *route, struct sluice_burst burst,
			   struct flow_packet **packets, bool *urgent)
{
	size_t mtu = route->path.mtu, room = mtu - header_len(route);
	uint16_t backlog = queued_packets(route);
	uint32_t count = 0;

	while (count < burst.count && flow_has_queue(route)) {
		struct flow_packet *packet = packet_cut(flow, route, room);

		if (!packet)
			break;
		*urgent |= retire_bulks(route);
		if (unlikely(packet->records_len > room)) {
			/* The path has narrowed since this envelope was accepted. */
			packet_hold_back(route, packet);
			break;
		}
		backlog = flow_has_queue(route) ? sluice_max(backlog, 2) - 1 : 0;
		packet_write(flow, route, packet, burst.base + (size_t)count * burst.stride,
			     backlog);
		packets[count++] = packet;
		if (packet_len(route, packet) < mtu)
			break;
	}
	return count;
}

/* False if credit, the link or memory ran out before anything was sent. */
static bool send_burst(struct flow *flow, struct flow_route *route)
{
	uint32_t want =
		sluice_min(sluice_min(flow_window(route), queued_packets(route)), BURST_LIMIT);
	struct sluice_burst burst = flow->link->ops->claim(flow->link, &route->path, want);
	uint32_t taken = burst.count ? take_credits(flow, burst.count) : 0, count, sent = 0;
	struct flow_packet *packets[BURST_LIMIT];
	bool urgent = false;

	if (!burst.count && flow->link->ops->reap)
		sluice_flow_reap(&flow->spender, flow_now(flow));
	if (!taken)
		return false;
	burst.count = taken;
	count = fill_burst(flow, route, burst, packets, &urgent);
	if (count) {
		struct sluice_wire_packet *last =
			(void *)(burst.base + (size_t)(count - 1) * burst.stride);
		uint32_t left = flow_window(route);

		last->flags |= ack_request(route, route->next_seq, left,
					   urgent || (!left && last->backlog));
		sent = flow->link->ops->flush(flow->link, &route->path, count, last->len);
	}
	settle_credits(flow, taken, sent);
	for (uint32_t i = sent; i < count; i++)
		packet_hold_back(route, packets[i]);
	if (sent)
		ack_rode_along(route);
	route->route.congested = route->backlog.bytes > SLUICE_BACKLOG_LIMIT;
	return sent || route->lost_count;
}

static bool resend(struct flow *flow, struct flow_route *route)
{
	for (struct flow_packet *packet = route->first;
	     route->lost_count && route->in_flight < route->cwnd; packet = packet->next) {
		struct sluice_wire_packet *header = (void *)flow->scratch;

		if (!packet->lost)
			continue;
		packet_write(flow, route, packet, flow->scratch, queued_packets(route));
		header->flags |= SLUICE_PACKET_ACK_NOW;
		if (!send_scratch(flow, route, header->len))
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

static bool can_send_data(const struct flow_route *route)
{
	if (route->lost_count)
		return route->in_flight < route->cwnd;
	return flow_has_queue(route) && flow_window(route);
}

static bool send_data(struct flow *flow, struct flow_route *route)
{
	return route->lost_count ? resend(flow, route) : send_burst(flow, route);
}

static bool send_control(struct flow *flow, struct flow_route *route)
{
	size_t len = header_len(route);
	uint8_t kind = SLUICE_PACKET_ACK, flags = route->ack_flags, sent = WANTS_ACK;
	uint32_t seq = route->probe_seq;

	if (route->wants & WANTS_BYE) {
		kind = SLUICE_PACKET_BYE;
		flags = route->err ? SLUICE_PACKET_ANSWER : 0;
		sent = WANTS_BYE | WANTS_ACK | WANTS_PROBE;
	} else if (!(route->wants & WANTS_ACK)) {
		kind = SLUICE_PACKET_PROBE;
		flags = 0;
		seq = route->next_order;
		sent = WANTS_PROBE;
	} else if (route->gaps) {
		len += sluice_flow_write_gaps(route, (uint8_t *)flow->scratch + len);
	}
	write_header(flow, route, flow->scratch, kind, flags, seq, len, queued_packets(route));
	if (!send_scratch(flow, route, len))
		return false;
	route->wants &= ~sent;
	if (kind == SLUICE_PACKET_PROBE) {
		flow_counters(flow)->probes++;
	} else {
		flow_counters(flow)->acks++;
		route->ack_flags = 0;
		route->ack_due_ns = 0;
	}
	return true;
}

void sluice_flow_wake(struct flow_route *route)
{
	if (sluice_list_empty(&route->turn) && can_send_data(route))
		sluice_list_append(&flow_of(route)->ready, &route->turn);
}

void sluice_flow_want(struct flow_route *route, enum flow_wants wants)
{
	if (!route->wants) {
		sluice_list_remove(&route->turn);
		sluice_list_append(&flow_of(route)->control, &route->turn);
	}
	route->wants |= wants;
}

static bool take_turn(struct flow *flow, struct flow_route *route)
{
	bool may_ride = route->wants == WANTS_ACK && !route->gaps && !route->ack_flags &&
			!route->lost_count;

	if ((may_ride || !route->wants) && can_send_data(route))
		return send_data(flow, route);
	return !route->wants || send_control(flow, route);
}

void sluice_flow_transmit(struct flow *flow)
{
	for (;;) {
		struct sluice_list *line =
			sluice_list_empty(&flow->control) ? &flow->ready : &flow->control;
		struct flow_route *route = sluice_list_first(line, struct flow_route, turn);

		if (sluice_list_empty(line)) {
			flow->stalled = false;
			return;
		}
		if (!take_turn(flow, route)) {
			flow_counters(flow)->credit_stalls += !flow->stalled;
			flow->stalled = true;
			flow->carrier.idle = false;
			return;
		}
		if (route->wants)
			continue;
		sluice_list_detach(&route->turn);
		sluice_flow_wake(route);
		flow_counters(flow)->window_stalls +=
			flow_has_queue(route) && sluice_list_empty(&route->turn);
	}
}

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
	memcpy(room, flow->scratch + HEADER_LEN, len);
	sluice_backlog_commit(&route->backlog, len);
	route->route.congested = route->backlog.bytes > SLUICE_BACKLOG_LIMIT;
	if (more)
		return;
	start_sending(flow, route);
	route->route.overdue = route->backlog.bytes && flow_trips_since_run(flow, route);
}

static SLUICE_INLINE void send_record(struct flow *flow, struct flow_route *route, uint16_t prefix,
				      size_t len, bool more)
{
	uint32_t window = flow_window(route);
	struct flow_packet *packet;

	memcpy(flow->scratch + HEADER_LEN, &prefix, PREFIX_LEN);
	len += PREFIX_LEN;
	if (unlikely(more | flow->polling | flow->stalled | !route->heard || !window ||
		     route->err || route->lost_count || flow_has_queue(route) ||
		     !(packet = packet_new(flow, len)))) {
		queue_record(flow, route, len, more);
		return;
	}
	write_header(flow, route, flow->scratch, SLUICE_PACKET_DATA,
		     ack_request(route, route->next_seq + 1, window - 1, false), route->next_seq,
		     HEADER_LEN + len, 0);
	if (unlikely(!send_scratch(flow, route, HEADER_LEN + len))) {
		flow_packet_free(flow, packet);
		route->asked_seq = route->acked;
		queue_record(flow, route, len, false);
		return;
	}
	/* The bookkeeping is done while the packet is on its way. */
	if (likely(len <= 32))
		memcpy(packet->records, flow->scratch + HEADER_LEN, 32);
	else
		memcpy(packet->records, flow->scratch + HEADER_LEN, len);
	packet_track(flow, route, packet);
	ack_rode_along(route);
}

void *sluice_flow_reserve(struct sluice_route *route, size_t len)
{
	return flow_of(flow_route_of(route))->scratch + HEADER_LEN + PREFIX_LEN;
}

void sluice_flow_commit(struct sluice_route *route, size_t len, bool more)
{
	send_record(flow_of(flow_route_of(route)), flow_route_of(route), len, len, more);
}

int sluice_flow_send_note(struct sluice_route *route, const void *data, size_t len)
{
	memcpy(sluice_flow_reserve(route, len), data, len);
	send_record(flow_of(flow_route_of(route)), flow_route_of(route), SLUICE_RECORD_NOTE | len,
		    len, false);
	return 0;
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
	if (retire_bulks(route))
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
	size_t room = flow_has_queue(route) ? 0 : flow_window(route) * bulk_per_packet(route);

	/* The announcement comes out of it. */
	room -= sluice_min(room, SLUICE_CACHE_LINE);
	return flow_of(route)->lane ? sluice_min(room, ROOM_BESIDE_LANE) : room;
}
