/* The port and the route that rc_world.h describes. It checks every access against its region. */
#include "rc_world.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "../lib/unit.h"
#include "route/rc/rc.h"

#define MAX_WORK (3 * SLUICE_RC_CHUNK)

struct ibv_mr {
	struct sluice_list link;
	struct world_node *node;
	struct sluice_span span;
	unsigned int rights;
	uint32_t key;
};

struct ibv_qp {
	struct sluice_list link, requests;
	struct world_node *node, *peer;
	uint32_t number, peer_number, uncovered;
	bool broken;
};

/* An envelope, a request or an outcome. */
struct item {
	struct sluice_list link;
	union {
		char envelope[WORLD_ENVELOPE];
		struct sluice_rc_work work;
		struct sluice_rc_outcome outcome;
	};
	size_t len;
	bool more; /* the next envelope is in the same packet */
	uint32_t qp_number;
};

struct world world;
static struct sluice_list regions;
static uint32_t numbers;

/* Nothing is really pinned, so no limit applies. */
int __wrap_getrlimit(int resource, struct rlimit *limit);
int __wrap_getrlimit(int resource, struct rlimit *limit)
{
	*limit = (struct rlimit){ RLIM_INFINITY, RLIM_INFINITY };
	return 0;
}

unsigned int world_random(unsigned int below)
{
	return rand_r(&world.seed) % below;
}

static bool fails(void)
{
	return world.failure_odds && !world_random(world.failure_odds);
}

static struct item *push(struct sluice_list *list)
{
	struct item *item = calloc(1, sizeof(*item));

	assert_non_null(item);
	sluice_list_append(list, &item->link);
	return item;
}

static bool pop(struct sluice_list *list, struct item *copy)
{
	struct item *item = sluice_list_first(list, struct item, link);

	if (sluice_list_empty(list))
		return false;
	*copy = *item;
	list->next = item->link.next;
	list->next->prev = list;
	free(item);
	return true;
}

static void discard(struct sluice_list *list)
{
	struct item *item;

	sluice_list_for_each_safe(list, item, link)
		free(item);
}

static struct world_node *node_of(struct sluice_rc_port *port)
{
	return container_of(port->env, struct world_node, env);
}

static struct world_route *route_of(struct sluice_route *route)
{
	return container_of(route, struct world_route, route);
}

static struct world_route *reverse(struct world_route *route)
{
	return &route->to->routes[route->from - world.nodes];
}

static struct ibv_qp *find_qp(uint32_t number)
{
	struct ibv_qp *qp;

	sluice_list_for_each(&world.queue_pairs, qp, link) {
		if (qp->number == number)
			return qp;
	}
	return NULL;
}

bool world_joined(const struct world_node *from, const struct world_node *to)
{
	struct ibv_qp *qp;

	sluice_list_for_each(&world.queue_pairs, qp, link) {
		if (qp->node == from && qp->peer == to)
			return true;
	}
	return false;
}

void *sluice_rc_port_pin(void *owner, struct sluice_span span, unsigned int rights)
{
	struct ibv_mr *region = malloc(sizeof(*region));

	assert_non_null(region);
	*region = (struct ibv_mr){ .node = node_of(owner), span, rights, ++numbers };
	sluice_list_append(&regions, &region->link);
	region->node->regions++;
	return region;
}

void sluice_rc_port_unpin(void *owner, void *handle)
{
	struct ibv_mr *region = handle;

	region->node->regions--;
	sluice_list_remove(&region->link);
	free(region);
}

uint32_t sluice_rc_port_key(const struct ibv_mr *region)
{
	return region->key;
}

int sluice_rc_port_open(struct sluice_rc_port *port, struct sluice_env *env,
			struct sluice_device *device)
{
	*port = (struct sluice_rc_port){ .env = env, .device = device, .max_work = MAX_WORK };
	return 0;
}

static void open_slots(struct sluice_rc_port *port, struct sluice_rc_slots *slots, size_t count,
		       unsigned int rights)
{
	uintptr_t base = (uintptr_t)malloc(count * SLUICE_RC_CHUNK);
	struct sluice_span span = { base, base + count * SLUICE_RC_CHUNK };

	*slots = (struct sluice_rc_slots){ (char *)base, sluice_rc_port_pin(port, span, rights),
					   (1U << count) - 1 };
}

int sluice_rc_port_start(struct sluice_rc_port *port)
{
	if (node_of(port)->cannot_pin)
		return -ENOMEM;
	if (!port->cq) {
		open_slots(port, &port->shared_bounce, SLUICE_RC_SHARED_BOUNCE_SLOTS,
			   SLUICE_REMOTE_READ);
		open_slots(port, &port->local_bounce, SLUICE_RC_LOCAL_BOUNCE_SLOTS, 0);
		port->cq = (struct ibv_cq *)port;
	}
	return 0;
}

void sluice_rc_port_close(struct sluice_rc_port *port)
{
	if (!port->cq)
		return;
	sluice_rc_port_unpin(port, port->shared_bounce.region);
	sluice_rc_port_unpin(port, port->local_bounce.region);
	free(port->shared_bounce.base);
	free(port->local_bounce.base);
}

bool sluice_rc_port_inherited(const struct sluice_rc_port *port)
{
	return false;
}

int sluice_rc_port_create(struct sluice_rc_port *port, struct ibv_qp **qp,
			  struct sluice_rc_hello *hello)
{
	if (fails())
		return -ENOMEM;
	*qp = malloc(sizeof(**qp));
	assert_non_null(*qp);
	**qp = (struct ibv_qp){ .node = node_of(port), .number = ++numbers };
	sluice_list_init(&(*qp)->requests);
	sluice_list_append(&world.queue_pairs, &(*qp)->link);
	node_of(port)->queue_pairs++;
	*hello = (struct sluice_rc_hello){
		.type = SLUICE_RC_HELLO,
		.reads = 1,
		.qpn = numbers,
	};
	return 0;
}

int sluice_rc_port_connect(struct sluice_rc_port *port, struct ibv_qp *qp,
			   const struct sluice_addr *addr, const struct sluice_rc_hello *ours,
			   const struct sluice_rc_hello *theirs)
{
	world.now_ns += world.connect_ns;
	qp->peer = &world.nodes[addr->qpn];
	qp->peer_number = theirs->qpn;
	return fails() ? -EINVAL : 0;
}

void sluice_rc_port_destroy(struct ibv_qp *qp)
{
	qp->node->queue_pairs--;
	discard(&qp->requests);
	sluice_list_remove(&qp->link);
	free(qp);
}

int sluice_rc_port_post(struct ibv_qp *qp, const struct sluice_rc_work *work)
{
	assert_non_null(qp->peer);
	assert_in_range(work->len, 0, MAX_WORK);
	assert_in_range(++qp->uncovered, 1, SLUICE_RC_PAIR_DEPTH);
	if (fails())
		return -ENOMEM;
	push(&qp->requests)->work = *work;
	return 0;
}

/* Its routes take no connection, so its pairs have no rings. */
int sluice_rc_port_map(struct sluice_rc_port *port, struct sluice_rc_slots *slots, size_t len,
		       unsigned int rights)
{
	fail();
	return -ENOMEM;
}

void sluice_rc_port_unmap(struct sluice_rc_port *port, struct sluice_rc_slots *slots)
{
	assert_null(slots->region);
}

int sluice_rc_port_post_receives(struct ibv_qp *qp, uint64_t id, uint32_t count)
{
	fail();
	return -EINVAL;
}

void sluice_rc_port_arm_rings(struct sluice_rc_port *port, enum sluice_events events)
{
	fail();
}

int sluice_rc_port_poll(struct ibv_cq *cq, struct sluice_rc_outcome *outcomes)
{
	struct sluice_rc_port *port = (struct sluice_rc_port *)cq;
	struct item item;
	int count = 0;

	while (count < SLUICE_RC_POLL_MAX && pop(&node_of(port)->outcomes, &item)) {
		struct ibv_qp *qp = find_qp(item.qp_number);

		if (qp)
			qp->uncovered--;
		outcomes[count++] = item.outcome;
	}
	return count;
}

void sluice_rc_port_arm(struct sluice_rc_port *port, bool expecting)
{
}

static bool permits(struct world_node *node, uint32_t key, uintptr_t start, size_t len,
		    unsigned int rights)
{
	struct ibv_mr *region;

	sluice_list_for_each(&regions, region, link) {
		if (region->key == key && region->node == node)
			return !(rights & ~region->rights) &&
			       sluice_span_covers(region->span,
						  (struct sluice_span){ start, start + len });
	}
	return false;
}

/* A request may fail before or after it has moved the data. */
static bool execute(struct ibv_qp *qp)
{
	struct ibv_qp *peer = find_qp(qp->peer_number);
	struct sluice_rc_work *work;
	struct item item, *result;

	if (!pop(&qp->requests, &item))
		return false;
	work = &item.work;
	assert_true(permits(qp->node, work->region->key, (uintptr_t)work->local, work->len, 0));
	if (peer && peer->peer_number != qp->number) {
		assert_true(world.forged);
		peer = NULL;
	}
	qp->broken |= !peer || peer->broken || fails() ||
		      !permits(qp->peer, work->remote_key, work->remote, work->len,
			       work->write ? SLUICE_REMOTE_WRITE : SLUICE_REMOTE_READ);
	if (!qp->broken && work->write)
		memcpy((void *)work->remote, work->local, work->len);
	else if (!qp->broken)
		memcpy(work->local, (void *)work->remote, work->len);
	qp->broken |= fails();
	result = push(&qp->node->outcomes);
	result->outcome = (struct sluice_rc_outcome){ .id = work->id,
						      .failure = qp->broken ? "broken" : NULL };
	result->qp_number = qp->number;
	return true;
}

static void *reserve(struct sluice_route *route, size_t len)
{
	assert_in_range(len, 1, WORLD_ENVELOPE);
	return push(&route_of(route)->envelopes)->envelope;
}

static bool commit(struct sluice_route *route, size_t len, unsigned int flags)
{
	struct item *item = container_of(route_of(route)->envelopes.prev, struct item, link);

	item->len = len;
	item->more = flags & SLUICE_COMMIT_MORE;
	world.controls += !item->more;
	return true;
}

static void send_bulk(struct sluice_route *base, struct sluice_bulk *bulk)
{
	if (base->peer->err || bulk->sent == bulk->len)
		bulk->done(bulk, base->peer->err);
	else
		sluice_list_append(&route_of(base)->datagram_bulks, &bulk->link);
}

static void await(struct sluice_route *route)
{
}

char *world_next_envelope(struct world_route *route)
{
	if (sluice_list_empty(&route->envelopes))
		return NULL;
	return sluice_list_first(&route->envelopes, struct item, link)->envelope;
}

void world_deliver(struct world_route *route, const void *envelope, size_t len)
{
	const struct sluice_wire_chunk *chunk = envelope;
	struct sluice_peer *peer = &route->peer;
	uint8_t type = len ? chunk->type : 0;

	if (peer->err)
		return;
	if (type == SLUICE_ENV_CONTROL && len >= sizeof(struct sluice_wire_control))
		assert_true(sluice_on_control(peer, envelope, len));
	else if (type == SLUICE_ENV_CHUNK_ACK && len >= sizeof(struct sluice_wire_word))
		assert_true(sluice_on_chunk_ack(peer, envelope, len));
	else if (type == SLUICE_ENV_CHUNK && len >= sizeof(*chunk) &&
		 chunk->offset <= UINT64_MAX - chunk->len)
		sluice_pipeline_read(peer, chunk);
	else
		sluice_peer_malformed(peer);
}

void world_lose(struct world_route *route, int err)
{
	struct sluice_bulk *bulk;

	route->peer.err = (int16_t)err;
	sluice_list_for_each_safe(&route->datagram_bulks, bulk, link) {
		sluice_list_remove(&bulk->link);
		bulk->done(bulk, err);
	}
	sluice_pipeline_lose(&route->peer);
}

struct sluice_path *world_path(struct world_route *route)
{
	return sluice_peer_paths(&route->peer)->first;
}

bool world_is_active(const struct world_node *node)
{
	return !node->carrier->idle || node->engine.pipeline.sender_count ||
	       sluice_pipeline_is_busy(&node->engine.pipeline);
}

static bool deliver_envelope(struct world_route *route)
{
	struct item item;

	if (route->to->stopped || !pop(&route->envelopes, &item))
		return false;
	do
		world_deliver(reverse(route), item.envelope, item.len);
	while (item.more && pop(&route->envelopes, &item));
	return true;
}

static bool deliver_datagrams(struct world_route *route)
{
	static char data[SLUICE_RC_CHUNK];
	struct sluice_bulk *bulk;
	size_t len;

	if (route->to->stopped || sluice_list_empty(&route->datagram_bulks))
		return false;
	bulk = sluice_list_first(&route->datagram_bulks, struct sluice_bulk, link);
	len = sluice_min(sizeof(data), bulk->len - bulk->sent);
	sluice_layout_gather(bulk->layout, bulk->sent, data, len);
	route->to->flow.up->land(reverse(route)->route.peer, bulk->name, bulk->sent, data, len);
	world.datagram_bytes += len;
	bulk->sent += len;
	if (bulk->sent == bulk->len) {
		sluice_list_remove(&bulk->link);
		bulk->done(bulk, 0);
	}
	return true;
}

static bool poll_lane(struct world_node *node)
{
	if (node->stopped)
		return false;
	if (sluice_clock_refresh(&node->env.clock) >=
	    sluice_pipeline_due_ns(&node->engine.pipeline)) {
		sluice_pipeline_check(&node->engine);
		sluice_pipeline_spill(&node->engine);
	}
	return node->carrier->ops->poll(node->carrier, false);
}

/* Does each thing that could happen next, if its chance of one in `odds` comes up. */
static bool step(unsigned int odds)
{
	bool progress = false;
	struct ibv_qp *qp;

	sluice_list_for_each(&world.queue_pairs, qp, link)
		progress |= !world_random(odds) && execute(qp);
	for (struct world_node *node = world.nodes; node < world.nodes + world.count; node++) {
		progress |= !world_random(odds) && poll_lane(node);
		for (unsigned int i = 0; i < world.count; i++) {
			progress |= !world_random(odds) && deliver_envelope(&node->routes[i]);
			progress |=
				!world_random(4 * odds - 3) && deliver_datagrams(&node->routes[i]);
		}
	}
	return progress;
}

void world_step(void)
{
	step(3);
}

void world_settle(void)
{
	for (int idle = 0; idle < 2;)
		idle = step(1) ? 0 : idle + 1;
}

static uint64_t read_clock(struct sluice_clock *clock)
{
	return world.now_ns;
}

static void expect(struct sluice_route *route)
{
	route_of(route)->expectations++;
}

void world_open(unsigned int count, unsigned int seed, const struct sluice_upcalls *up)
{
	static const struct sluice_route_ops ops = { .reserve = reserve,
						     .commit = commit,
						     .send_bulk = send_bulk,
						     .await = await,
						     .expect = expect };
	static struct sluice_device device = { .info = { .name = "fake", .max_qps = 1 << 20 } };

	world = (struct world){ .count = count, .seed = seed, .now_ns = 1 };
	sluice_settings_default(&world.settings);
	sluice_list_init(&world.queue_pairs);
	sluice_list_init(&regions);
	for (struct world_node *node = world.nodes; node < world.nodes + count; node++) {
		node->env.clock.read = read_clock;
		node->env.settings = &world.settings;
		sluice_list_init(&node->outcomes);
		assert_int_equal(sluice_rc_open(&node->env, &device, 0, &node->carrier), 0);
		node->lane = node->carrier->lane;
		/* Most tests want a pair at once. */
		world_lane(node)->earning_bytes = 0;
		node->lane->tell = sluice_peer_tell_lane;
		node->flow = (struct sluice_carrier){
			.up = up, .env = &node->env, .kind = SLUICE_LINK_VERBS, .rail_bit = 1
		};
		node->engine = (struct sluice_engine){ .env = &node->env,
						       .carriers = { node->carrier },
						       .carrier_count = 1 };
		sluice_pipeline_init(&node->engine.pipeline);
		for (unsigned int i = 0; i < count; i++) {
			struct world_route *route = &node->routes[i];

			route->route = (struct sluice_route){ .ops = &ops,
							      .peer = &route->peer,
							      .carrier = &node->flow,
							      .addr.qpn = i };
			route->peer = (struct sluice_peer){ .route = &route->route,
							    .engine = &node->engine };
			route->from = node;
			route->to = &world.nodes[i];
			sluice_list_init(&route->envelopes);
			sluice_list_init(&route->datagram_bulks);
		}
	}
}

void world_close(void)
{
	for (struct world_node *node = world.nodes; node < world.nodes + world.count; node++) {
		node->carrier->ops->close(node->carrier);
		assert_int_equal(node->queue_pairs, 0);
		assert_int_equal(node->regions, 0);
		discard(&node->outcomes);
		for (unsigned int i = 0; i < world.count; i++) {
			discard(&node->routes[i].envelopes);
			sluice_pipeline_free(&node->routes[i].peer);
		}
	}
}
