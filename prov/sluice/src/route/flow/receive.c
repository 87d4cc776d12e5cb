/*
 * Checks arriving datagrams and delivers their records: envelopes in order, bulk as it comes.
 * poll.c has a shortcut past this file and ack.c, which must be kept in step with them.
 */
#include <errno.h>

#include "base/log.h"
#include "route/flow/internal.h"

#define ACK_SOON_NS (20 * SLUICE_US)

/* A packet's records, kept until those before it have come. */
struct held {
	struct sluice_list link;
	uint32_t seq, len;
	char records[];
};

static void malformed(struct flow *flow)
{
	flow_counters(flow)->malformed++;
}

static SLUICE_INLINE bool land(struct flow *flow, struct flow_route *route, const char *record,
			       size_t len)
{
	const struct sluice_wire_bulk *bulk = (const void *)record;

	if (unlikely(len <= sizeof(*bulk))) {
		malformed(flow);
		return true;
	}
	return flow->carrier.up->land(route->route.peer, bulk->name, bulk->offset, bulk + 1,
				      len - sizeof(*bulk));
}

/* Delivers the next packet in order. False without memory; a retry resumes where this stopped. */
static SLUICE_INLINE bool deliver(struct flow *flow, struct flow_route *route, const char *records,
				  size_t len)
{
	for (size_t at = route->delivered_len; at + sizeof(uint16_t) <= len;) {
		uint16_t prefix = flow_record_prefix(records + at);
		const char *data = records + at + sizeof(prefix);

		if (prefix == SLUICE_RECORD_BULK) {
			land(flow, route, records + at, len - at);
			break;
		}
		if (unlikely(prefix > len - at - sizeof(prefix))) {
			malformed(flow);
			break;
		}
		if (unlikely(!flow->carrier.up->envelope(route->route.peer, data, prefix))) {
			route->delivered_len = at;
			return false;
		}
		at += sizeof(prefix) + prefix;
	}
	route->delivered_len = 0;
	return true;
}

static bool sack_seen(const struct flow_sack_state *sack, uint32_t seq)
{
	return sack->seen[seq % SLUICE_MAX_WINDOW / 64] >> seq % 64 & 1;
}

static void sack_flip(struct flow_sack_state *sack, uint32_t seq)
{
	sack->seen[seq % SLUICE_MAX_WINDOW / 64] ^= (uint64_t)1 << seq % 64;
}

size_t sluice_flow_write_sack(const struct flow_route *route, uint8_t *bitmap)
{
	uint32_t bits = route->sack->end - route->next_expected;

	memset(bitmap, 0, (bits + 7) / 8);
	for (uint32_t bit = 0; bit < bits; bit++)
		bitmap[bit / 8] |= sack_seen(route->sack, route->next_expected + bit) << bit % 8;
	return (bits + 7) / 8;
}

void sluice_flow_drop_sack_state(struct flow_route *route)
{
	struct held *held;

	if (!route->sack)
		return;
	sluice_list_for_each_safe(&route->sack->held, held, link)
		free(held);
	free(route->sack);
	route->sack = NULL;
}

static bool hold(struct flow_sack_state *sack, uint32_t seq, const char *records, size_t len)
{
	struct held *held = malloc(sizeof(*held) + len);
	struct sluice_list *after = sack->held.prev;

	if (!held)
		return false;
	held->seq = seq;
	held->len = len;
	memcpy(held->records, records, len);
	while (after != &sack->held &&
	       sluice_before(seq, container_of(after, struct held, link)->seq))
		after = after->prev;
	sluice_list_prepend(after, &held->link);
	return true;
}

/* Delivers the held packets that are in order now that a gap has been filled. */
static SLUICE_NOINLINE void deliver_held(struct flow *flow, struct flow_route *route)
{
	struct flow_sack_state *sack = route->sack;

	sluice_flow_want(route, WANTS_ACK);
	for (; sack_seen(sack, route->next_expected); route->next_expected++) {
		struct held *held = sluice_list_first(&sack->held, struct held, link);

		if (!sluice_list_empty(&sack->held) && held->seq == route->next_expected) {
			if (!deliver(flow, route, held->records, held->len))
				return;
			sluice_list_remove(&held->link);
			free(held);
		}
		sack_flip(sack, route->next_expected);
		sack->count--;
	}
	if (!sack->count)
		sluice_flow_drop_sack_state(route);
}

/* Returns whether the packet was new, and taken. */
static SLUICE_NOINLINE bool on_unordered(struct flow *flow, struct flow_route *route, uint32_t seq,
					 const char *records, size_t len)
{
	struct flow_sack_state *sack = route->sack;

	sluice_flow_want(route, WANTS_ACK);
	if (seq - route->next_expected >= SLUICE_MAX_WINDOW || (sack && sack_seen(sack, seq))) {
		flow_counters(flow)->duplicates++;
		route->ack_flags |= SLUICE_PACKET_DUPLICATE;
		return false;
	}
	if (!sack) {
		sack = calloc(1, sizeof(*sack));
		if (!sack)
			return false;
		sack->end = route->next_expected;
		sluice_list_init(&sack->held);
		route->sack = sack;
		sluice_flow_saw_loss(flow);
	}
	if (seq == route->next_expected) {
		if (!deliver(flow, route, records, len))
			return false;
	} else if (len < sizeof(uint16_t) || flow_record_prefix(records) != SLUICE_RECORD_BULK ||
		   !land(flow, route, records, len)) {
		if (!hold(sack, seq, records, len))
			return false;
	}
	sack_flip(sack, seq);
	sack->count++;
	if (!sluice_before(seq, sack->end))
		sack->end = seq + 1;
	deliver_held(flow, route);
	return true;
}

/* A peer with packets queued may go to compute, so we wake it if they stop coming. */
static void on_demand(struct flow *flow, struct flow_route *route,
		      const struct sluice_wire_packet *header)
{
	bool changed = !header->backlog != !route->peer_demand;

	sluice_flow_note_demand(route, header->backlog);
	if (changed || (header->kind == SLUICE_PACKET_DATA && route->backoff))
		flow_restart_probe(flow, route);
}

static SLUICE_INLINE void on_data(struct flow *flow, struct flow_route *route,
				  const struct sluice_wire_packet *header, const char *records,
				  size_t len)
{
	if (likely(header->seq == route->next_expected && !route->sack)) {
		if (unlikely(!deliver(flow, route, records, len)))
			return;
		flow_advance_expected(route);
	} else if (!on_unordered(flow, route, header->seq, records, len)) {
		return;
	}
	if (route->grant) {
		route->grant--;
		flow->granted--;
	}
	if (header->backlog | route->peer_demand)
		on_demand(flow, route, header);
	/*
	 * When short of buffers we delay the ACK until the grant is spent, so that it can carry a
	 * new one.
	 */
	if (header->flags & SLUICE_PACKET_ACK_NOW && !(flow->short_of_buffers && route->grant)) {
		sluice_flow_want(route, WANTS_ACK);
	} else if (header->flags & SLUICE_PACKET_ACK_SOON) {
		flow_ack_within(flow, route, ACK_SOON_NS);
	} else if (!route->ack_due_ns) {
		flow_ack_within(flow, route, FLOW_ACK_LATE_NS);
	}
}

static void on_fragment(struct flow *flow, struct flow_route *route,
			const struct sluice_wire_packet *header, const char *fragment, size_t len)
{
	char *body = sluice_flow_reassemble(route, header->seq, fragment, &len);

	if (body)
		on_data(flow, route, header, body, len);
	free(body);
}

static SLUICE_NOINLINE void on_control(struct flow *arrived_on, struct flow_route *route,
				       const struct sluice_wire_packet *header, const char *body,
				       size_t len)
{
	struct flow *flow = flow_of(route);

	switch ((enum sluice_packet_kind)header->kind) {
	case SLUICE_PACKET_ACK:
		if (header->backlog | route->peer_demand)
			on_demand(flow, route, header);
		if (header->flags & SLUICE_PACKET_ACK_NOW)
			sluice_flow_want(route, WANTS_ACK);
		if (header->flags & SLUICE_PACKET_ANSWER)
			route->unanswered = 0;
		if (header->flags & SLUICE_PACKET_OVERFLOWED)
			sluice_flow_on_overflow(route);
		if (header->ack == route->acked)
			sluice_flow_sacked(route, header, (const uint8_t *)body, len);
		break;
	case SLUICE_PACKET_PROBE:
		route->probe_seq = header->seq;
		route->ack_flags |= SLUICE_PACKET_ANSWER;
		route->answer_by_link = !(header->flags & SLUICE_PACKET_CONNECTED);
		on_demand(flow, route, header);
		sluice_flow_want(route, WANTS_ACK);
		if (route->sack)
			deliver_held(flow, route);
		break;
	case SLUICE_PACKET_BYE:
		/* BYE overrides ECONNREFUSED, which a peer that closed cleanly also causes. */
		route->err = -ESHUTDOWN;
		sluice_flow_route_end(route);
		if (!(header->flags & SLUICE_PACKET_ANSWER))
			sluice_flow_want(route, WANTS_BYE);
		break;
	case SLUICE_PACKET_FRAGMENT:
		on_fragment(flow, route, header, body, len);
		break;
	case SLUICE_PACKET_ECHO:
		sluice_flow_on_echo(arrived_on, route, header, body, len);
		break;
	case SLUICE_PACKET_DATA:
	case SLUICE_PACKET_KINDS:
		break;
	}
}

/* Finds the route of a HELLO, which may create it, or of a packet not from the last sender. */
static SLUICE_NOINLINE struct flow_route *identify(struct flow *flow,
						   const struct sluice_wire_packet *header)
{
	struct flow_route *route = sluice_peer_table_find(&flow->group->routes, header->from);
	struct sluice_addr addr;
	int err;

	if (!route && header->flags & SLUICE_PACKET_HELLO) {
		memcpy(&addr, header + 1, sizeof(addr));
		if (addr.version != SLUICE_WIRE_VERSION || addr.incarnation != header->from ||
		    !header->from || header->from == header->to) {
			malformed(flow);
			return NULL;
		}
		err = sluice_flow_route_new(flow, &addr, &route);
		if (err == -ENOMEM)
			sluice_log_waiting_for_memory();
		if (err)
			route = NULL;
	}
	if (!route || route->state == FLOW_ENDED) {
		if (route && route->err == -ESHUTDOWN && header->kind == SLUICE_PACKET_BYE) {
			if (!(header->flags & SLUICE_PACKET_ANSWER)) {
				sluice_flow_want(route, WANTS_BYE);
				sluice_carrier_mark_busy(route->route.carrier);
			}
		} else {
			flow_counters(flow)->strays++;
		}
		return NULL;
	}
	if (!route->route.peer && !flow->carrier.up->meet(flow->carrier.owner, &route->route))
		return NULL;
	if (header->flags & SLUICE_PACKET_HELLO)
		sluice_flow_on_hello(route, header + 1);
	route->unheard = route->announcing;
	if (flow_of(route) == flow)
		flow->recent = route;
	return route;
}

/* `flow` is the route's own, and the packet has been checked. */
static SLUICE_INLINE void on_packet(struct flow *flow, struct flow *arrived_on,
				    struct flow_route *route,
				    const struct sluice_wire_packet *header, size_t header_len)
{
	const char *body = (const char *)header + header_len;
	size_t len = header->len - header_len;

	if (unlikely(sluice_before(route->next_seq, header->ack))) {
		malformed(flow);
		return;
	}
	flow_note_heard(flow, route);
	route->expected = false;
	route->peer_congested = header->flags & SLUICE_PACKET_CONGESTED;
	if (unlikely(header->flags & SLUICE_PACKET_AWAY)) {
		route->timing = false;
		route->route.peer_away = true;
	}
	/* An ECHO's acknowledgement would hide that the route's own link brings none. */
	if (likely(!sluice_before(header->ack, route->acked) &&
		   header->kind != SLUICE_PACKET_ECHO)) {
		route->limit = route->switching ? route->next_seq : header->ack + header->allow;
		if (header->ack != route->acked)
			sluice_flow_acked(route, header->ack);
		if (unlikely(route->switching))
			sluice_flow_switch(route);
	}
	if (likely(header->kind == SLUICE_PACKET_DATA))
		on_data(flow, route, header, body, len);
	else
		on_control(arrived_on, route, header, body, len);
	if (unlikely(flow_has_queue(route) || route->lost_count))
		sluice_flow_schedule(route);
}

/* The route's own flow is not being polled, so what the packet makes it send is sent here. */
static SLUICE_COLD void on_other_link(struct flow *arrived_on, struct flow_route *route,
				      const struct sluice_wire_packet *header, size_t header_len)
{
	struct flow *flow;

	/*
	 * A peer probes only on the link that it sends on, so we follow it there. We send no probe
	 * back, or two that crossed would make both ends swap links for ever.
	 */
	if (header->kind == SLUICE_PACKET_PROBE && sluice_flow_move(route, arrived_on))
		route->wants = (route->wants & ~(WANTS_PROBE | WANTS_WAKE)) | WANTS_ACK;
	flow = flow_of(route);
	if (flow == arrived_on) {
		on_packet(flow, flow, route, header, header_len);
		return;
	}
	arrived_on->hears_others |= header->kind != SLUICE_PACKET_ECHO;
	sluice_carrier_mark_busy(&flow->carrier);
	flow->polling = true;
	on_packet(flow, arrived_on, route, header, header_len);
	flow->polling = false;
	sluice_flow_grant(flow);
	sluice_flow_transmit(flow);
}

static SLUICE_INLINE void on_datagram(struct flow *flow, const char *datagram, size_t len)
{
	const struct sluice_wire_packet *header = (const void *)datagram;
	struct flow_route *route = flow->recent;
	size_t header_len = sizeof(*header);

	if (unlikely(len < header_len)) {
		malformed(flow);
		return;
	}
	if (unlikely(header->to != flow->carrier.env->addr.incarnation)) {
		flow_counters(flow)->strays++;
		return;
	}
	if (unlikely(header->flags & SLUICE_PACKET_HELLO))
		header_len += sizeof(struct sluice_addr);
	if (unlikely(header->len != len || len < header_len ||
		     header->kind - 1U >= SLUICE_PACKET_KINDS - 1 ||
		     header->allow > SLUICE_MAX_WINDOW)) {
		malformed(flow);
		return;
	}
	if (unlikely(!route || route->route.addr.incarnation != header->from ||
		     header->flags & SLUICE_PACKET_HELLO)) {
		route = identify(flow, header);
		if (!route)
			return;
		if (unlikely(flow_of(route) != flow)) {
			on_other_link(flow, route, header, header_len);
			return;
		}
	}
	on_packet(flow, flow, route, header, header_len);
}

/* The peer's host says that nothing listens at its port any more. */
static SLUICE_COLD void on_bounce(struct flow *flow, const struct sluice_arrival *arrival)
{
	const struct sluice_wire_packet *header = (const void *)arrival->data;
	struct flow_route *route;

	if (arrival->len < sizeof(*header) || header->from != flow->carrier.env->addr.incarnation)
		return;
	route = sluice_peer_table_find(&flow->group->routes, header->to);
	if (route && flow_of(route) == flow && header->kind != SLUICE_PACKET_ACK &&
	    header->kind != SLUICE_PACKET_ECHO)
		sluice_flow_abandon(&route->route, header->kind == SLUICE_PACKET_BYE ?
							   -ESHUTDOWN :
							   -arrival->bounced);
}

void sluice_flow_receive(struct flow *flow, const struct sluice_arrival *arrival)
{
	size_t at = 0;

	if (unlikely(arrival->bounced)) {
		on_bounce(flow, arrival);
		return;
	}
	do {
		size_t len = sluice_min(arrival->len - at,
					arrival->segment ? arrival->segment : arrival->len);

		on_datagram(flow, arrival->data + at, len);
		at += len;
	} while (at < arrival->len);
}
