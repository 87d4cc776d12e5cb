/* Delivery waits for the next poll, so that no upcall runs inside a send. */
#include "route/self.h"

#include <errno.h>

#include "route/backlog.h"

#define BLOCKS_AT_ONCE 16

struct self {
	struct sluice_carrier carrier;
	struct sluice_route route;
	struct sluice_backlog envelopes;
	struct sluice_list bulks;
	int err;
	bool lost;
};

static const struct sluice_costs self_costs = { .latency_ns = 50, .bulk_ps_per_byte = 35 };

static struct self *self_of(struct sluice_route *route)
{
	return container_of(route, struct self, route);
}

static void *self_reserve(struct sluice_route *route, size_t len)
{
	return sluice_backlog_reserve(&self_of(route)->envelopes, len);
}

static void schedule_delivery(struct self *self)
{
	sluice_carrier_mark_busy(&self->carrier);
	sluice_env_poll_within(self->carrier.env, SLUICE_GRACE_LOCAL_NS);
}

static bool self_commit(struct sluice_route *route, size_t len, unsigned int flags)
{
	struct self *self = self_of(route);

	sluice_backlog_commit(&self->envelopes, len);
	route->congested = self->envelopes.bytes > SLUICE_BACKLOG_LIMIT;
	schedule_delivery(self);
	return true;
}

static void self_send_bulk(struct sluice_route *route, struct sluice_bulk *bulk)
{
	struct self *self = self_of(route);

	sluice_list_append(&self->bulks, &bulk->link);
	schedule_delivery(self);
}

static size_t self_room(struct sluice_route *route)
{
	return 0;
}

/* An endpoint need neither wake itself nor check that it lives. */
static void self_ignore(struct sluice_route *route)
{
}

static void self_abandon(struct sluice_route *route, int err)
{
	self_of(route)->err = err;
	schedule_delivery(self_of(route));
}

static const struct sluice_route_ops self_route_ops = {
	.reserve = self_reserve,
	.commit = self_commit,
	.send_bulk = self_send_bulk,
	.room = self_room,
	.await = self_ignore,
	.expect = self_ignore,
	.abandon = self_abandon,
};

static int self_connect(struct sluice_carrier *carrier, const struct sluice_addr *addr,
			struct sluice_route **route)
{
	if (addr->incarnation != carrier->env->addr.incarnation)
		return -EHOSTUNREACH;
	*route = &container_of(carrier, struct self, carrier)->route;
	(*route)->addr = *addr;
	return 0;
}

static void land_bulk(struct self *self, struct sluice_bulk *bulk)
{
	struct iovec blocks[BLOCKS_AT_ONCE];

	while (bulk->sent < bulk->len && !self->err) {
		size_t count = sluice_layout_blocks(bulk->layout, bulk->sent,
						    bulk->len - bulk->sent, blocks, BLOCKS_AT_ONCE);

		for (size_t i = 0; i < count; bulk->sent += blocks[i++].iov_len)
			self->carrier.up->land(self->route.peer, bulk->name, bulk->sent,
					       blocks[i].iov_base, blocks[i].iov_len);
	}
	sluice_list_remove(&bulk->link);
	bulk->done(bulk, self->err);
}

static bool self_poll(struct sluice_carrier *carrier, bool thorough)
{
	struct self *self = container_of(carrier, struct self, carrier);

	if (carrier->idle)
		return false;
	for (;;) {
		size_t len;
		const void *envelope = sluice_backlog_peek(&self->envelopes, &len);

		if (envelope && !self->err &&
		    !carrier->up->envelope(self->route.peer, envelope, len))
			return false;
		if (envelope)
			sluice_backlog_pop(&self->envelopes);
		else if (!sluice_list_empty(&self->bulks))
			land_bulk(self, sluice_list_first(&self->bulks, struct sluice_bulk, link));
		else
			break;
	}
	carrier->idle = true;
	self->route.congested = false;
	if (self->err && !self->lost) {
		self->lost = true;
		carrier->up->lost(self->route.peer, &self->route, self->err);
	}
	return true;
}

static uint64_t self_arm(struct sluice_carrier *carrier, enum sluice_events events)
{
	return carrier->idle ? SLUICE_NEVER : carrier->env->clock.now_ns + SLUICE_MS;
}

static uint64_t self_grace(struct sluice_carrier *carrier)
{
	return carrier->idle ? SLUICE_NEVER : SLUICE_GRACE_LOCAL_NS;
}

static bool self_drained(struct sluice_carrier *carrier)
{
	return true;
}

static void self_close(struct sluice_carrier *carrier)
{
	struct self *self = container_of(carrier, struct self, carrier);

	sluice_backlog_clear(&self->envelopes);
	free(self);
}

static const struct sluice_carrier_ops self_carrier_ops = {
	.connect = self_connect,
	.poll = self_poll,
	.arm = self_arm,
	.grace = self_grace,
	.drained = self_drained,
	.close = self_close,
};

int sluice_self_open(struct sluice_env *env, struct sluice_carrier **carrier)
{
	struct self *self = calloc(1, sizeof(*self));

	if (!self)
		return -ENOMEM;
	self->carrier = (struct sluice_carrier){
		.ops = &self_carrier_ops, .env = env, .idle = true, .look_ns = SLUICE_NEVER
	};
	self->route = (struct sluice_route){ .ops = &self_route_ops,
					     .max_envelope = SLUICE_MIN_ENVELOPE,
					     .costs = &self_costs,
					     .carrier = &self->carrier };
	sluice_list_init(&self->bulks);
	*carrier = &self->carrier;
	return 0;
}
