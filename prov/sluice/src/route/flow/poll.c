/* The poll that drives a flow: arrivals, finished sends, timers, and then what waits to leave. */
#include "route/flow/internal.h"

/* Most batches of arrivals that one poll takes while more of a transfer is coming. */
#define POLL_ROUNDS 8
#define IDLE_AFTER_NS (100 * SLUICE_MS)
/* How often an idle link is polled, and one that no peer has ever used. */
#define IDLE_LOOK_NS (20 * SLUICE_US)
#define UNUSED_LOOK_NS SLUICE_MS
/* A longer gap between polls means that the application was away. */
#define ABSENCE_NS (100 * SLUICE_US)
/*
 * How long we may sleep when out of transmit credit, or while the link prepares a destination.
 * Neither wait ends with an event.
 */
#define STALLED_NAP_NS (100 * SLUICE_US)
/* How often a computing rank looks for new receives to post. */
#define DEEPENING_NAP_NS SLUICE_MS

static SLUICE_INLINE void reap(struct flow *flow, uint64_t now_ns)
{
	struct sluice_reaped reaped = flow->link->ops->reap(flow->link);

	if (!reaped.count)
		return;
	atomic_fetch_add_explicit(&flow->reaped, reaped.count, memory_order_relaxed);
	if (unlikely(reaped.dropped))
		atomic_fetch_add_explicit(&flow->dropped, reaped.dropped, memory_order_relaxed);
	if (flow->credits)
		sluice_credits_give(flow->credits, reaped.count, reaped.dropped, now_ns);
}

void sluice_flow_reap(struct sluice_spender *spender, uint64_t now_ns)
{
	reap(container_of(spender, struct flow, spender), now_ns);
}

/* Returns how many arrivals, at most FLOW_POLL_MAX. */
static SLUICE_INLINE int take_arrivals(struct flow *flow, struct sluice_arrival *arrivals)
{
	int count = flow->link->ops->poll(flow->link, arrivals);

	if (flow->connections)
		count += flow->connections->poll(flow->connections, arrivals + count);
	return count;
}

/* Every arrival is acknowledged, so checking for sends, made or due, covers both directions. */
static bool is_quiet(const struct flow *flow)
{
	return flow->sent == flow->judged_sent && !flow->stalled &&
	       sluice_list_empty(&flow->unprepared) && !(flow->recent && flow->recent->ack_due_ns);
}

/* Does all the time-driven work, once for each new reading of the clock. */
static void keep_time(struct flow *flow)
{
	struct sluice_env *env = flow->carrier.env;
	uint32_t dropped = atomic_load_explicit(&flow->dropped, memory_order_relaxed);
	uint64_t now_ns = flow_now(flow);

	if (now_ns - flow->polled_ns > ABSENCE_NS)
		flow->resumed_ns = now_ns;
	flow->polled_ns = now_ns;
	flow->carrier.look_ns = now_ns + (flow->route_count ? IDLE_LOOK_NS : UNUSED_LOOK_NS);
	if (unlikely(flow->link->failed))
		sluice_flow_evacuate(flow);
	if (unlikely(flow->generation != flow->link->generation))
		sluice_flow_announce(flow);
	if (unlikely(flow->link->deepening))
		flow->link->ops->deepen(flow->link, 0);
	if (flow->depth != flow->link->depth)
		sluice_flow_set_default_window(flow);
	sluice_flow_run_timers(flow);
	if (unlikely(!sluice_list_empty(&flow->unprepared)))
		sluice_flow_resume_prepared(flow);
	if (unlikely(flow->notify_next))
		sluice_flow_notify_of_overflow(flow);
	if (flow->credits)
		sluice_credits_tick(flow->credits, env->host_peers, now_ns);
	if (unlikely(dropped != flow->counted_drops)) {
		env->counters.source_drops += dropped - flow->counted_drops;
		flow->counted_drops = dropped;
		sluice_flow_saw_drop(flow);
	}
	/* A link that carries only ECHOs is polled once a millisecond, so as not to slow others. */
	if (!flow->route_count && !flow->hears_others && !flow->stalled && !flow_has_unreaped(flow))
		flow->carrier.idle = true;
	if (now_ns >= flow->idle_check_ns) {
		if (is_quiet(flow))
			flow->carrier.idle = true;
		else
			sluice_carrier_mark_busy(&flow->carrier);
		flow->judged_sent = flow->sent;
		sluice_flow_review_busy(flow);
		sluice_flow_retry_links(flow);
		sluice_flow_drop_fragments(flow->group, false);
		sluice_buffers_sweep(&flow->group->buffers, now_ns);
		flow->idle_check_ns = now_ns + IDLE_AFTER_NS;
	}
}

static void send_waiting(struct flow *flow)
{
	if (unlikely(!sluice_list_empty(&flow->grant_queue)))
		sluice_flow_grant(flow);
	if (flow->waiting)
		sluice_flow_transmit(flow);
}

/*
 * Header prediction: whether this is the last sender's next packet, with one short envelope and at
 * most one packet acknowledged. The test of `to` also excludes a packet of ours that has bounced.
 */
static SLUICE_INLINE bool is_predicted(const struct flow *flow, const struct flow_route *route,
				       const struct sluice_arrival *arrival)
{
	const struct sluice_wire_packet *header = (const void *)arrival->data;
	uint32_t envelope_len = arrival->len - FLOW_HEADER_LEN - FLOW_PREFIX_LEN;

	return route && envelope_len <= SLUICE_MIN_ENVELOPE &&
	       header->start == (arrival->len | SLUICE_PACKET_DATA << 16) &&
	       header->seq == route->next_expected &&
	       header->to == flow->carrier.env->addr.incarnation &&
	       header->from == route->route.addr.incarnation &&
	       header->windows <= SLUICE_MAX_WINDOW &&
	       flow_record_prefix((const char *)(header + 1)) == envelope_len &&
	       (header->ack == route->acked ||
		(route->first && header->ack == route->first->seq + 1));
}

/* Whether the route is in the common state, where an acknowledgement only has to free a packet. */
static SLUICE_INLINE bool is_steady(const struct flow_route *route)
{
	return !(route->send_slow_path | route->receive_slow_path | route->backlog.bytes |
		 (uintptr_t)route->sack) &&
	       !route->ack_slow_path && sluice_list_empty(&route->bulks);
}

/* What receive.c and ack.c do, as far as it concerns a predicted packet on a steady route. */
static SLUICE_INLINE void receive_predicted(struct flow *flow, struct flow_route *route,
					    const struct sluice_arrival *arrival)
{
	const struct sluice_wire_packet *header = (const void *)arrival->data;
	uint32_t ack = header->ack;

	route->limit = ack + header->allow;
	flow_note_heard(flow, route);
	if (ack != route->acked) {
		struct flow_packet *packet = route->first;

		route->first = packet->next;
		route->acked = ack;
		route->in_flight--;
		if (likely(ack == route->next_seq))
			route->probe_due_ns = 0;
		else
			flow_restart_probe(flow, route);
		flow_packet_free(flow, packet);
	}
	if (unlikely(!flow->carrier.up->envelope(route->route.peer,
						 (const char *)(header + 1) + FLOW_PREFIX_LEN,
						 arrival->len - FLOW_HEADER_LEN - FLOW_PREFIX_LEN)))
		return;
	flow_advance_expected(route);
	if (!route->ack_due_ns)
		flow_ack_within(flow, route, FLOW_ACK_LATE_NS);
}

/* An acknowledgement costs many times what a look does, and may as well cover the next arrival. */
static bool owes_only_an_ack(const struct flow *flow)
{
	const struct flow_route *route = flow->recent;

	return route && route->wants == WANTS_ACK && !route->sack && !flow_has_queue(route);
}

/*
 * Catching up takes at most one receive queue's worth, so that a steady stream cannot hold us here.
 */
static SLUICE_NOINLINE void receive_rounds(struct flow *flow, struct sluice_arrival *arrivals,
					   int count, bool catching_up)
{
	const struct sluice_counters *counters = flow_counters(flow);
	uint64_t end = counters->packets_received + flow->depth, began_ns = flow_now(flow);

	for (uint32_t round = 1; count > 0; round++) {
		bool more_is_coming, ack_waits;

		for (int i = 0; i < count; i++)
			sluice_flow_receive(flow, &arrivals[i]);
		if (catching_up && (counters->packets_received >= end || round >= flow->depth)) {
			sluice_flow_overflowed(flow, began_ns);
			break;
		}
		more_is_coming = flow->peers_with_demand || count >= SLUICE_LINK_POLL_MAX;
		ack_waits = !more_is_coming && round % POLL_ROUNDS && owes_only_an_ack(flow);
		/* The application may have what it waits for; polling again would delay it. */
		if (!catching_up && (round == POLL_ROUNDS || !(more_is_coming || ack_waits)))
			break;
		if (!ack_waits)
			send_waiting(flow);
		sluice_clock_refresh(&flow->carrier.env->clock);
		count = take_arrivals(flow, arrivals);
	}
}

/* Returns whether anything happened. */
static SLUICE_NOINLINE bool run_deferred(struct flow *flow, bool thorough)
{
	uint32_t sent = flow->sent;

	flow->polling = true;
	if (flow->polled_ns != flow_now(flow) || thorough)
		keep_time(flow);
	flow->polling = false;
	send_waiting(flow);
	return sent != flow->sent;
}

static SLUICE_NOINLINE bool catch_up(struct flow *flow)
{
	struct sluice_arrival arrivals[FLOW_POLL_MAX];
	int count = take_arrivals(flow, arrivals);

	if (count > 0)
		sluice_carrier_mark_busy(&flow->carrier);
	flow->polling = true;
	receive_rounds(flow, arrivals, count, true);
	if (flow_has_unreaped(flow))
		sluice_flow_reap(&flow->spender, flow_now(flow));
	return run_deferred(flow, true) || count > 0;
}

bool sluice_flow_poll(struct sluice_carrier *carrier, bool thorough)
{
	struct flow *flow = flow_of_carrier(carrier);
	struct sluice_arrival arrivals[FLOW_POLL_MAX];
	int count;

	if (unlikely(thorough || carrier->env->catching_up))
		return catch_up(flow);
	count = take_arrivals(flow, arrivals);
	if (count > 0) {
		struct flow_route *route = flow->recent;

		sluice_carrier_mark_busy(carrier);
		flow->polling = true;
		if (likely(count == 1 && is_predicted(flow, route, arrivals) && is_steady(route)))
			receive_predicted(flow, route, arrivals);
		else
			receive_rounds(flow, arrivals, count, false);
		flow->polling = false;
	}
	if (flow_has_unreaped(flow))
		reap(flow, flow_now(flow));
	if (unlikely(flow->waiting || flow->polled_ns != flow_now(flow)))
		return run_deferred(flow, false) || count > 0;
	return count > 0;
}

uint64_t sluice_flow_arm(struct sluice_carrier *carrier, enum sluice_events events)
{
	struct flow *flow = flow_of_carrier(carrier);
	uint64_t wake_ns = flow->heap_count ? flow->heap[1]->wake_ns : SLUICE_NEVER;

	/* The application seldom polls a link without peers, so a first contact must wake us. */
	if (!flow->route_count)
		events = SLUICE_ALL_EVENTS;
	carrier->armed_fds = events == SLUICE_ALL_EVENTS ? carrier->fd_count : 1;
	if (flow->link->ops->arm)
		flow->link->ops->arm(flow->link, events);
	if (flow->credits)
		wake_ns = sluice_min(wake_ns,
				     sluice_credits_tick(flow->credits, carrier->env->host_peers,
							 flow_now(flow)));
	if (flow->link->deepening)
		wake_ns = sluice_min(wake_ns, flow_now(flow) + DEEPENING_NAP_NS);
	if (flow->notify_next && !flow->stalled)
		return flow_now(flow);
	return flow->stalled || !sluice_list_empty(&flow->unprepared) ?
		       sluice_min(wake_ns, flow_now(flow) + STALLED_NAP_NS) :
		       wake_ns;
}

uint64_t sluice_flow_grace(struct sluice_carrier *carrier)
{
	struct flow *flow = flow_of_carrier(carrier);

	if (flow->waiting || flow->notify_next || !sluice_list_empty(&flow->unprepared) ||
	    flow->polled_ns < flow->congested_until_ns ||
	    (flow->credits && sluice_credits_sharing(flow->credits)))
		return SLUICE_GRACE_LOCAL_NS;
	if (flow->waking_until_ns >= flow->polled_ns || flow->link->deepening)
		return SLUICE_GRACE_TRANSFER_NS;
	return flow->heap_count ? SLUICE_GRACE_LOSS_NS : SLUICE_NEVER;
}
