/*
 * A route's timers: delayed acknowledgements, probes, BYE retries, and giving up on a silent peer.
 * A probe both finds lost packets and wakes a peer that computes; it is sent sooner if we are
 * waiting for that peer.
 */
#include <errno.h>

#include "base/log.h"
#include "route/flow/internal.h"

#define LONGEST_PROBE_NS (250 * SLUICE_MS)
/* Probes stay quick for this long after a loss anywhere on the link. */
#define LOSSY_NS (10 * SLUICE_SECOND)
/* A peer that has been woken needs no second wake-up, so the next probe waits 8 times as long. */
#define BACKOFF_AFTER_WAKING 3
#define KEEPALIVE_NS (2 * SLUICE_SECOND)
#define BYE_TRIES 12
#define BYE_INTERVAL_NS (40 * SLUICE_MS)
/* Delays the end of a route, so that a BYE still in the receive queue can override ECONNREFUSED. */
#define ABANDON_DELAY_NS SLUICE_MS

bool sluice_flow_timers_grow(struct flow *flow)
{
	uint32_t size = flow->heap_size + flow->heap_size / 8 + 16;
	struct flow_route **heap;

	if (flow->route_count + 1 < flow->heap_size)
		return true;
	heap = realloc(flow->heap, size * sizeof(struct flow_route *));
	if (!heap)
		return false;
	flow->heap = heap;
	flow->heap_size = size;
	return true;
}

static void heap_place(struct flow *flow, struct flow_route *route, uint32_t index)
{
	flow->heap[index] = route;
	route->heap_index = index;
}

void sluice_flow_advance_timer(struct flow_route *route, uint64_t wake_ns)
{
	struct flow *flow = flow_of(route);
	uint32_t index = route->heap_index ? route->heap_index : ++flow->heap_count;

	route->wake_ns = wake_ns;
	for (; index > 1 && flow->heap[index / 2]->wake_ns > wake_ns; index /= 2)
		heap_place(flow, flow->heap[index / 2], index);
	heap_place(flow, route, index);
	sluice_env_poll_within(flow->carrier.env, SLUICE_GRACE_LOSS_NS);
}

void sluice_flow_wake_peer_soon(struct flow *flow, struct flow_route *route)
{
	uint64_t due_ns = flow_now(flow) + flow_wake_delay(flow, route);

	sluice_env_poll_within(flow->carrier.env, SLUICE_GRACE_TRANSFER_NS);
	flow_set_probe(route, due_ns);
	flow->waking_until_ns = sluice_max(flow->waking_until_ns, due_ns);
}

static struct flow_route *heap_pop(struct flow *flow)
{
	struct flow_route *first = flow->heap[1], *last = flow->heap[flow->heap_count--];
	uint32_t index = 1;

	for (uint32_t child = 2; child <= flow->heap_count; index = child, child *= 2) {
		child += child < flow->heap_count &&
			 flow->heap[child + 1]->wake_ns < flow->heap[child]->wake_ns;
		if (last->wake_ns <= flow->heap[child]->wake_ns)
			break;
		heap_place(flow, flow->heap[child], index);
	}
	heap_place(flow, last, index);
	first->heap_index = 0;
	first->wake_ns = SLUICE_NEVER;
	return first;
}

void sluice_flow_cancel_timer(struct flow_route *route)
{
	if (!route->heap_index)
		return;
	sluice_flow_advance_timer(route, 0);
	heap_pop(flow_of(route));
}

void sluice_flow_saw_loss(struct flow *flow)
{
	flow->lossy_until_ns = flow_now(flow) + LOSSY_NS;
}

/*
 * The driver does not say which packet it dropped, so all routes with packets in flight probe soon.
 */
void sluice_flow_saw_drop(struct flow *flow)
{
	bool was_lossless = !flow_is_lossy(flow);

	sluice_flow_saw_loss(flow);
	/* Safe while iterating: an earlier deadline only moves entries at lower heap indices. */
	for (uint32_t i = 1; was_lossless && i <= flow->heap_count; i++) {
		if (flow->heap[i]->in_flight && flow->heap[i]->probe_due_ns)
			flow_restart_probe(flow, flow->heap[i]);
	}
}

void sluice_flow_expect(struct sluice_route *base)
{
	struct flow_route *route = flow_route_of(base);
	struct flow *flow = flow_of(route);

	if (route->err || route->expected || flow_now(flow) - route->heard_ns < KEEPALIVE_NS)
		return;
	route->expected = true;
	if (!flow_is_owed(route))
		flow_restart_probe(flow, route);
}

void sluice_flow_abandon(struct sluice_route *base, int err)
{
	struct flow_route *route = flow_route_of(base);

	if (route->err)
		return;
	route->err = err;
	flow_set_state(route, FLOW_FAILED);
	route->probe_due_ns = 0;
	route->end_ns = flow_now(flow_of(route)) + ABANDON_DELAY_NS;
	flow_set_timer(route, route->end_ns);
}

/* Silence is counted in timer periods, so time that this process spent suspended is not. */
static void count_silence(struct flow *flow, struct flow_route *route, uint64_t period_ns)
{
	uint32_t timeout_s = flow->carrier.env->settings->timeout_s, before_ms = route->silent_ms;
	char text[SLUICE_ADDR_TEXT];

	route->silent_ms += period_ns / SLUICE_MS;
	if (route->silent_ms / 1000 >= timeout_s)
		sluice_flow_abandon(&route->route, -ETIMEDOUT);
	else if (before_ms / 1000 < SLUICE_WARN_AFTER_S &&
		 route->silent_ms / 1000 >= SLUICE_WARN_AFTER_S)
		sluice_log_once("%s has been silent for %d s, and will be given up after %u s; "
				"check that it runs and that no firewall blocks it",
				sluice_addr_describe(&route->route.addr, text), SLUICE_WARN_AFTER_S,
				timeout_s);
}

/*
 * Returns a future time if it is too soon to call the peer silent, and otherwise a time already
 * past.
 */
static uint64_t probe_deferred_until(const struct flow *flow, const struct flow_route *route,
				     bool waits, uint64_t delay_ns)
{
	if (route->backoff)
		return 0;
	/* The timer may have been set from a clock reading that went stale while we computed. */
	if (!waits)
		return route->deferrals ? 0 : flow->resumed_ns + delay_ns;
	/* A peer that sends is awake, so defer; but not for ever, as our packet may be lost. */
	if (route->in_flight && (route->deferrals == UINT8_MAX || flow_is_lossy(flow)))
		return 0;
	return sluice_max(route->heard_ns + delay_ns, flow_peer_congested_until(route));
}

static void probe_due(struct flow *flow, struct flow_route *route)
{
	bool waits = flow_waits_for_peer(flow, route);
	uint64_t delay_ns = waits ? flow_wake_delay(flow, route) : flow_loss_delay(flow, route);
	uint64_t now_ns = flow_now(flow), period_ns;

	if (route->err || (!flow_is_owed(route) && !route->expected && !waits)) {
		route->probe_due_ns = 0;
		return;
	}
	route->probe_due_ns = probe_deferred_until(flow, route, waits, delay_ns);
	if (route->probe_due_ns > now_ns) {
		route->deferrals += route->deferrals < UINT8_MAX;
		if (waits)
			flow->waking_until_ns =
				sluice_max(flow->waking_until_ns, route->probe_due_ns);
		return;
	}
	period_ns = sluice_min(delay_ns << route->backoff, LONGEST_PROBE_NS);
	count_silence(flow, route, period_ns);
	if (route->err)
		return;
	if (period_ns == LONGEST_PROBE_NS && !route->unprepared)
		sluice_flow_suspect_link(route);
	route->backoff = sluice_min(
		route->backoff + (waits && !flow_is_lossy(flow) ? BACKOFF_AFTER_WAKING : 1),
		FLOW_MAX_BACKOFF);
	route->probe_due_ns = now_ns + sluice_min(delay_ns << route->backoff, LONGEST_PROBE_NS);
	/* Packets that only wait here for transmit credit are no reason to probe the peer. */
	if (!route->in_flight && !sluice_list_empty(&route->turn))
		return;
	/* The first quick probes after a loss assume that the peer polls, and do not wake it. */
	sluice_flow_want(route, waits || period_ns >= SLUICE_GRACE_LOSS_NS ?
					WANTS_PROBE | WANTS_WAKE :
					WANTS_PROBE);
}

static void bye_due(struct flow *flow, struct flow_route *route)
{
	if (route->byes_sent++ >= BYE_TRIES) {
		sluice_flow_abandon(&route->route, -ESHUTDOWN);
		return;
	}
	route->end_ns = flow_now(flow) + BYE_INTERVAL_NS;
	sluice_flow_want(route, WANTS_BYE | WANTS_WAKE);
}

static void say_why(struct flow *flow, struct flow_route *route)
{
	char text[SLUICE_ADDR_TEXT];

	sluice_addr_describe(&route->route.addr, text);
	if (route->err == -ETIMEDOUT && route->unheard)
		sluice_log_once(
			"%s never answered in %d s, and operations with it fail; %s", text,
			flow->carrier.env->settings->timeout_s,
			flow->link->kind == SLUICE_LINK_UDP ?
				"if a firewall is in the way, open a range for FI_SLUICE_PORTS, or "
				"choose another network with FI_SLUICE_IFACE" :
				"if the RDMA devices are not joined, choose others with "
				"FI_SLUICE_DEVICE and FI_SLUICE_GID, or leave verbs out of "
				"FI_SLUICE_LINKS");
	else if (route->err == -ETIMEDOUT)
		sluice_log_once("%s is given up after %d s of silence, and operations with it "
				"fail; check that host and the network, or raise FI_SLUICE_TIMEOUT",
				text, flow->carrier.env->settings->timeout_s);
	else if (route->err == -ECONNREFUSED)
		sluice_log_once("%s refuses packets, and operations with it fail; it has died, or "
				"a firewall rejects them (see FI_SLUICE_PORTS and FI_SLUICE_IFACE)",
				text);
}

static void route_due(struct flow *flow, struct flow_route *route)
{
	uint64_t now_ns = flow_now(flow);

	if (route->state == FLOW_ENDED)
		return;
	if (route->state == FLOW_FAILED && now_ns >= route->end_ns) {
		say_why(flow, route);
		sluice_flow_route_end(route);
		return;
	}
	if (route->state == FLOW_STAGGERED && now_ns >= route->end_ns)
		sluice_flow_end_stagger(route);
	if (route->ack_due_ns && now_ns >= route->ack_due_ns) {
		route->ack_due_ns = 0;
		sluice_flow_want(route, WANTS_ACK);
	}
	if (route->grant && now_ns >= route->heard_ns + FLOW_GRANT_LIFE_NS)
		sluice_flow_note_demand(route, 0);
	if (route->probe_due_ns && now_ns >= route->probe_due_ns)
		probe_due(flow, route);
	if (route->state == FLOW_CLOSING && now_ns >= route->end_ns)
		bye_due(flow, route);

	if (route->ack_due_ns)
		flow_set_timer(route, route->ack_due_ns);
	if (route->probe_due_ns)
		flow_set_timer(route, route->probe_due_ns);
	if (route->grant)
		flow_set_timer(route, route->heard_ns + FLOW_GRANT_LIFE_NS);
	if (route->state != FLOW_OPEN)
		flow_set_timer(route, route->end_ns);
}

void sluice_flow_run_timers(struct flow *flow)
{
	while (flow->heap_count && flow->heap[1]->wake_ns <= flow_now(flow))
		route_due(flow, heap_pop(flow));
}
