#include "shm.h"

#include <errno.h>

#include "heap.h"

#define LATENCY_NS 300
#define MAX_ENVELOPE (4 * SLUICE_KIB)

struct sim_shm {
	struct sluice_carrier carrier;
	struct sim_link *link;
	struct sluice_list inbox;
	struct route **routes; /* by the peer's link */
	uint32_t route_room;
};

struct route {
	struct sluice_route route;
	struct sim_link *far;
};

/* An envelope, or a whole bulk. */
struct item {
	struct sluice_list link;
	const struct sluice_addr *from;
	bool is_bulk;
	uint32_t name;
	size_t offset, len;
	char data[];
};

static const struct sluice_costs costs = { .latency_ns = LATENCY_NS, .bulk_ps_per_byte = 100 };
static char scratch[MAX_ENVELOPE];

static struct sim_shm *shm_of(struct sluice_carrier *carrier)
{
	return container_of(carrier, struct sim_shm, carrier);
}

static struct sim_link *far_of(struct sluice_route *route)
{
	return container_of(route, struct route, route)->far;
}

static struct item *push(struct sluice_route *route, size_t len, bool waking)
{
	struct item *item = sim_resize(NULL, sizeof(*item) + len);
	struct sim_link *far = far_of(route);

	*item = (struct item){ .from = &route->carrier->env->addr, .len = len };
	sim_link_handle(shm_of(route->carrier)->link, len);
	sluice_list_append(&far->shm->inbox, &item->link);
	sluice_carrier_mark_busy(&far->shm->carrier);
	far->notify(far, waking);
	return item;
}

static void *reserve(struct sluice_route *route, size_t len)
{
	return scratch;
}

static bool commit(struct sluice_route *route, size_t len, unsigned int flags)
{
	memcpy(push(route, len, flags & SLUICE_COMMIT_AWAITED)->data, scratch, len);
	return true;
}

static void send_bulk(struct sluice_route *route, struct sluice_bulk *bulk)
{
	if (bulk->sent < bulk->len) {
		struct item *item = push(route, bulk->len - bulk->sent, false);

		item->is_bulk = true;
		item->name = bulk->name;
		item->offset = bulk->sent;
		sluice_layout_gather(bulk->layout, item->offset, item->data, item->len);
	}
	bulk->sent = bulk->released = bulk->len;
	bulk->done(bulk, 0);
}

static size_t room(struct sluice_route *route)
{
	return SLUICE_MIB;
}

static void await(struct sluice_route *route)
{
	far_of(route)->notify(far_of(route), true);
}

static void expect(struct sluice_route *route)
{
}

static void abandon(struct sluice_route *route, int err)
{
	sim_fail("simulated shared memory cannot lose a peer");
}

static const struct sluice_route_ops route_ops = {
	.reserve = reserve,
	.commit = commit,
	.send_bulk = send_bulk,
	.room = room,
	.await = await,
	.expect = expect,
	.abandon = abandon,
};

static int shm_connect(struct sluice_carrier *carrier, const struct sluice_addr *addr,
		       struct sluice_route **found)
{
	struct sim_shm *shm = shm_of(carrier);
	struct sim_link *far = sim_link_at(addr);

	if (far->node != shm->link->node)
		return -EHOSTUNREACH;
	if (far->id >= shm->route_room) {
		uint32_t count = sluice_align(far->id + 1, 256);

		shm->routes = sim_resize(shm->routes, count * sizeof(void *));
		while (shm->route_room < count)
			shm->routes[shm->route_room++] = NULL;
	}
	if (!shm->routes[far->id]) {
		shm->routes[far->id] = sim_resize(NULL, sizeof(struct route));
		*shm->routes[far->id] = (struct route){ { .ops = &route_ops,
							  .max_envelope = MAX_ENVELOPE,
							  .costs = &costs,
							  .carrier = carrier,
							  .addr = *addr },
							far };
	}
	*found = &shm->routes[far->id]->route;
	return 0;
}

static bool shm_poll(struct sluice_carrier *carrier, bool thorough)
{
	struct sim_shm *shm = shm_of(carrier);
	bool any = !sluice_list_empty(&shm->inbox);
	struct item *item;

	sluice_list_for_each_safe(&shm->inbox, item, link) {
		struct sluice_route *route = NULL;

		sim_check(!shm_connect(carrier, item->from, &route));
		sim_check(route->peer || carrier->up->meet(carrier->owner, route));
		sim_link_handle(shm->link, item->len);
		if (item->is_bulk)
			carrier->up->land(route->peer, item->name, item->offset, item->data,
					  item->len);
		else
			sim_check(carrier->up->envelope(route->peer, item->data, item->len));
		sluice_list_remove(&item->link);
		sim_free(item);
	}
	carrier->idle = true;
	return any;
}

static uint64_t shm_arm(struct sluice_carrier *carrier, enum sluice_events events)
{
	return SLUICE_NEVER;
}

static uint64_t shm_grace(struct sluice_carrier *carrier)
{
	return SLUICE_NEVER;
}

static void shm_close(struct sluice_carrier *carrier)
{
	struct sim_shm *shm = shm_of(carrier);
	struct item *item;

	sluice_list_for_each_safe(&shm->inbox, item, link)
		sim_free(item);
	for (uint32_t i = 0; i < shm->route_room; i++)
		sim_free(shm->routes[i]);
	shm->link->shm = NULL;
	sim_free(shm->routes);
	sim_free(shm);
}

static const struct sluice_carrier_ops carrier_ops = {
	.connect = shm_connect,
	.poll = shm_poll,
	.arm = shm_arm,
	.grace = shm_grace,
	.close = shm_close,
};

struct sluice_carrier *sim_shm_open(struct sim_link *link, struct sluice_env *env)
{
	struct sim_shm *shm = sim_alloc(sizeof(*shm));

	shm->carrier = (struct sluice_carrier){ .ops = &carrier_ops,
						.env = env,
						.kind = SLUICE_LINK_SHM,
						.idle = true,
						.look_ns = SLUICE_NEVER };
	shm->link = link;
	sluice_list_init(&shm->inbox);
	link->shm = shm;
	env->addr.links |= SLUICE_LINK_SHM;
	env->addr.machine = link->node->number + 1;
	return &shm->carrier;
}
