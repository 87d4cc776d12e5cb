/*
 * The sender's handling of acknowledgements: freeing packets, loss detection and the congestion
 * window. Delay is not loss: only a gap, or the answer to a probe, causes a retransmission.
 */
#include <errno.h>

#include "base/log.h"
#include "route/flow/internal.h"

#define LEAST_CWND 4
#define PROMPT_TRIPS 8
#define MOST_REORDERING 128
/* Futile resends before we suspect an MTU black hole; with probe back-off, several seconds. */
#define FUTILE_LIMIT 40
#define SAFE_DATAGRAM 1232

void sluice_flow_restart_window(struct flow_route *route)
{
	route->cwnd = FLOW_FIRST_CWND;
	route->ssthresh = SLUICE_MAX_WINDOW;
	route->reordering = FLOW_FIRST_REORDERING;
	route->rtt_ns = 4 * flow_of(route)->link->latency_ns;
	route->timing = false;
	route->failed_resends = 0;
}

void sluice_flow_start_window(struct flow_route *route)
{
	struct flow *flow = flow_of(route);
	/* Any peer of the job may be making first contact with this one now. */
	size_t first_window = flow->first_depth / 2 / sluice_max(flow->carrier.env->job_size, 1);

	route->next_seq = flow->first_seq;
	route->acked = flow->first_seq;
	route->asked_seq = flow->first_seq;
	route->recover_seq = flow->first_seq;
	route->limit = flow->first_seq + sluice_clamp(first_window, 1, FLOW_FIRST_CWND);
	sluice_flow_restart_window(route);
}

void sluice_flow_start_timing(struct flow_route *route, uint32_t seq)
{
	if (route->timing)
		return;
	route->timing = true;
	route->timed_seq = seq;
	route->timed_at = (uint32_t)sluice_clock_refresh(&flow_of(route)->carrier.env->clock);
}

/* A long sample is mostly one side computing, so the estimate rises slowly and falls fast. */
static void finish_timing(struct flow *flow, struct flow_route *route)
{
	uint32_t sample_ns =
		(uint32_t)sluice_clock_refresh(&flow->carrier.env->clock) - route->timed_at;

	route->timing = false;
	if (sample_ns < route->rtt_ns)
		route->rtt_ns -= (route->rtt_ns - sample_ns) / 2;
	else
		route->rtt_ns +=
			sluice_min(sample_ns - route->rtt_ns, 2 * (uint64_t)route->rtt_ns) / 8 + 1;
}

static void grow_window(struct flow_route *route, uint32_t arrived)
{
	if (route->cwnd < route->ssthresh) {
		route->cwnd = sluice_min(route->cwnd + arrived, route->ssthresh);
		return;
	}
	route->cwnd_credit += arrived;
	if (route->cwnd_credit >= route->cwnd) {
		route->cwnd_credit = 0;
		route->cwnd += route->cwnd < SLUICE_MAX_WINDOW;
	}
}

/*
 * Adjusts cwnd during a run of short packets. A short packet costs both hosts as much as a full
 * one, and messages that find the window closed are coalesced. So we shrink the window, unless
 * acknowledgements are slow because either side is computing.
 */
static SLUICE_NOINLINE void fit_window_to_run(struct flow *flow, struct flow_route *route,
					      uint32_t arrived)
{
	if (route->cwnd < FLOW_FIRST_CWND || flow->carrier.env->away ||
	    flow_trips_since_run(flow, route) >= PROMPT_TRIPS) {
		grow_window(route, arrived);
	} else {
		route->cwnd = sluice_max(route->cwnd / 2, FLOW_FIRST_CWND);
		route->short_run = 0;
	}
}

static SLUICE_INLINE void packet_arrived(struct flow *flow, struct flow_route *route,
					 struct flow_packet *packet)
{
	if (unlikely(packet->lost))
		route->lost_count--;
	else
		route->in_flight--;
	if (unlikely(packet->announces))
		route->unheard = route->announcing = false;
	flow_packet_free(flow, packet);
}

static SLUICE_NOINLINE void finish_bulks(struct flow_route *route)
{
	while (!sluice_list_empty(&route->bulks)) {
		struct sluice_bulk *bulk =
			sluice_list_first(&route->bulks, struct sluice_bulk, link);

		if (bulk == route->current || sluice_before(route->acked, (uint32_t)bulk->mark))
			return;
		sluice_list_remove(&bulk->link);
		bulk->done(bulk, 0);
	}
}

void sluice_flow_acked(struct flow_route *route, uint32_t ack)
{
	struct flow *flow = flow_of(route);
	/* A window that is not being used says nothing about a larger one. */
	bool limited = 2 * (route->next_seq - route->acked) >= route->cwnd;
	uint32_t arrived = 0, full = 0;

	for (; route->first && sluice_before(route->first->seq, ack); arrived++) {
		struct flow_packet *packet = route->first;

		full += !flow_packet_is_short(packet);
		route->first = packet->next;
		if (unlikely(packet->loan))
			flow_packet_end_loan(flow, packet, !flow_is_lossy(flow));
		packet_arrived(flow, route, packet);
	}
	route->acked = ack;
	route->failed_resends = 0;
	route->unanswered = 0;
	if (route->awaited && !flow_has_queue(route) && !sluice_before(ack, route->asked_seq))
		route->awaited = false;
	if (unlikely(route->timing) && !sluice_before(ack, route->timed_seq))
		finish_timing(flow, route);
	if (unlikely(route->recovering))
		route->recovering = sluice_before(ack, route->recover_seq);
	else if (unlikely(route->short_run >= FLOW_FIRST_CWND - 1))
		fit_window_to_run(flow, route, limited ? arrived : 0);
	else if (limited)
		grow_window(route, route->cwnd < FLOW_FIRST_CWND ? arrived : full);
	if (flow_is_owed(route) || route->peer_demand)
		flow_restart_probe(flow, route);
	else
		route->probe_due_ns = 0;
	if (!sluice_list_empty(&route->bulks))
		finish_bulks(route);
}

/*
 * Frees the packets that the SACK bitmap covers, and advances `horizon`: transmissions before it
 * were overtaken by more than reordering explains, and count as lost.
 */
static bool free_sacked(struct flow *flow, struct flow_route *route, uint32_t ack,
			const uint8_t *bitmap, size_t len, uint32_t *horizon)
{
	struct flow_packet **at = &route->first, *kept = NULL;
	bool any = false;

	while (*at && (*at)->seq - ack < 8 * len) {
		struct flow_packet *packet = *at;
		uint32_t bit = packet->seq - ack, overtaken = packet->order + 1 - route->reordering;

		if (!(bitmap[bit / 8] >> bit % 8 & 1)) {
			kept = packet;
			at = &packet->next;
			continue;
		}
		/* What a full connection leaves to the link overtakes it, by any distance. */
		if (route->use != FLOW_CONNECTED && sluice_before(*horizon, overtaken))
			*horizon = overtaken;
		any = true;
		*at = packet->next;
		packet_arrived(flow, route, packet);
	}
	if (!*at)
		route->last = kept;
	return any;
}

static void mark_lost(struct flow *flow, struct flow_route *route, uint32_t horizon)
{
	for (struct flow_packet *packet = route->first; packet; packet = packet->next) {
		if (packet->lost || !sluice_before(packet->order, horizon))
			continue;
		packet->lost = true;
		packet->fragments_sent = 0;
		route->in_flight--;
		route->lost_count++;
		route->failed_resends += packet->seq == route->acked;
		sluice_flow_saw_loss(flow);
		if (route->recovering)
			continue;
		route->recovering = true;
		route->recover_seq = route->next_seq;
		route->cwnd = sluice_max(route->cwnd * 3 / 4, LEAST_CWND);
		route->ssthresh = route->cwnd;
	}
}

static void check_black_hole(struct flow_route *route)
{
	const struct flow_packet *packet = route->first;
	char text[SLUICE_ADDR_TEXT];

	if (route->failed_resends < FUTILE_LIMIT || route->backoff < FLOW_MAX_BACKOFF || !packet ||
	    packet->records_len + packet->bulk_len + sizeof(struct sluice_wire_packet) <=
		    SAFE_DATAGRAM)
		return;
	sluice_log_once("%s answers small packets, but those of %u bytes never reach it; make the "
			"MTU equal along the path, or set FI_SLUICE_MTU=1280",
			sluice_addr_describe(&route->route.addr, text), route->dest.mtu);
	sluice_flow_abandon(&route->route, -EMSGSIZE);
}

void sluice_flow_sacked(struct flow_route *route, const struct sluice_wire_packet *header,
			const uint8_t *bitmap, size_t len)
{
	struct flow *flow = flow_of(route);
	uint32_t horizon = route->next_order - INT32_MAX / 2;

	if (header->flags & SLUICE_PACKET_DUPLICATE)
		route->reordering = sluice_min(route->reordering + 2, MOST_REORDERING);
	if (!len && !(header->flags & SLUICE_PACKET_ANSWER))
		return;
	/* A probe follows all that was sent before it, so whatever its answer lacks is lost. */
	if (header->flags & SLUICE_PACKET_ANSWER && !sluice_before(route->next_order, header->seq))
		horizon = header->seq;
	if (free_sacked(flow, route, header->ack, bitmap, len, &horizon)) {
		sluice_flow_saw_loss(flow);
		flow_restart_probe(flow, route);
	}
	mark_lost(flow, route, horizon);
	check_black_hole(route);
}
