/*
 * Recovery from a full receive queue. In a job with more ranks than the queue has places, a rank
 * that is late to a gather loses first packets, and cannot tell whose. Their senders would probe
 * only after tens of milliseconds. So it tells every rank that it has not heard from, a few in each
 * poll, which also paces what they send again.
 */
#include "route/flow/internal.h"

#define NOTICES_PER_POLL 8
/* Telling a whole job is too dear to repeat often. */
#define NOTIFY_EVERY_NS SLUICE_SECOND

void sluice_flow_overflowed(struct flow *flow, uint64_t found_ns)
{
	struct sluice_env *env = flow->carrier.env;

	if (!env->address || env->job_size <= flow->depth || flow->notify_next ||
	    flow_now(flow) < flow->notify_again_ns)
		return;
	flow->notify_next = 1;
	flow->overflow_ns = found_ns;
	sluice_env_poll_within(env, SLUICE_GRACE_LOCAL_NS);
}

static bool may_use_link(const struct flow *flow, const struct sluice_addr *addr)
{
	const struct sluice_addr *own = &flow->carrier.env->addr;

	return addr->incarnation && addr->incarnation != own->incarnation &&
	       !(addr->machine == own->machine && addr->links & own->links & SLUICE_LINK_SHM);
}

static void notify(struct flow *flow, const struct sluice_addr *addr)
{
	struct flow_route *route = sluice_peer_table_find(&flow->group->routes, addr->incarnation);

	if (route ? flow_of(route) != flow || route->err || route->use == FLOW_CONNECTED ||
			    route->heard_ns >= flow->overflow_ns :
		    sluice_flow_route_new(flow, addr, &route) != 0)
		return;
	route->ack_flags |= SLUICE_PACKET_OVERFLOWED;
	sluice_flow_want(route, WANTS_ACK | WANTS_WAKE);
}

void sluice_flow_notify_of_overflow(struct flow *flow)
{
	struct sluice_env *env = flow->carrier.env;

	sluice_carrier_mark_busy(&flow->carrier);
	for (int i = 0; i < NOTICES_PER_POLL && !flow->stalled; i++) {
		const struct sluice_addr *addr = env->address(env, flow->notify_next++ - 1);

		if (!addr) {
			flow->notify_next = 0;
			flow->notify_again_ns = flow_now(flow) + NOTIFY_EVERY_NS;
			return;
		}
		if (may_use_link(flow, addr))
			notify(flow, addr);
	}
}

/* Only the probe's answer can say what was lost: our packets may have crossed the notice. */
void sluice_flow_on_overflow(struct flow_route *route)
{
	if (!route->in_flight || route->err)
		return;
	sluice_flow_saw_loss(flow_of(route));
	flow_restart_probe(flow_of(route), route);
	sluice_flow_want(route, WANTS_PROBE);
}
