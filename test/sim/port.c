/* The simulated port's queue pairs and regions, and the commands that each costs. */
#include <errno.h>

#include "heap.h"
#include "port_state.h"

struct region {
	struct ibv_mr mr;
	struct sim_port *port;
	struct sluice_span span;
	unsigned int rights;
};

struct sim_rc sim_rc;
const bool sim_has_rc = true;

/* Queue pairs and regions by number, from 1. No number is used twice. */
static void **objects;
static uint32_t numbers, capacity;

static uint32_t add_object(void *object)
{
	if (++numbers >= capacity) {
		capacity = 2 * capacity + 64;
		objects = sim_resize(objects, capacity * sizeof(*objects));
	}
	objects[numbers] = object;
	return numbers;
}

static void *find_object(uint32_t number)
{
	sim_check(number && number <= numbers);
	return objects[number];
}

void sim_port_finish(void)
{
	for (; numbers; numbers--)
		sim_check(!objects[numbers]);
	sim_check(!sim_rc.moving);
	sim_free(objects);
	objects = NULL;
	capacity = 0;
}

static struct sim_port *port_of(const struct sluice_rc_port *port)
{
	return container_of(port->device, struct sim_device, device)->port;
}

int sluice_rc_port_open(struct sluice_rc_port *port, struct sluice_env *env,
			struct sluice_device *device)
{
	struct sim_port *own = sim_alloc(sizeof(*own));

	*port = (struct sluice_rc_port){ .env = env, .device = device, .inline_bytes = 101 };
	own->base = port;
	own->device = container_of(device, struct sim_device, device);
	own->device->port = own;
	own->sends.port = own->receives.port = own;
	sluice_list_init(&own->sends.entries);
	sluice_list_init(&own->receives.entries);
	sim_pinning_open(own);
	return 0;
}

void sluice_rc_port_close(struct sluice_rc_port *port)
{
	struct sim_port *own = port_of(port);

	sim_pinning_close(own);
	sluice_rc_port_unmap(port, &port->shared_bounce);
	sluice_rc_port_unmap(port, &port->local_bounce);
	sim_cq_clear(&own->sends);
	sim_cq_clear(&own->receives);
	own->device->port = NULL;
	sim_free(own);
}

bool sluice_rc_port_inherited(const struct sluice_rc_port *port)
{
	return false;
}

struct ibv_mr *sim_region_open(struct sim_port *port, struct sluice_span span, unsigned int rights)
{
	struct region *region = sim_resize(NULL, sizeof(*region));

	*region = (struct region){ .port = port, .span = span, .rights = rights };
	region->mr.lkey = region->mr.rkey = add_object(region);
	return &region->mr;
}

void sim_region_close(struct ibv_mr *mr)
{
	objects[mr->lkey] = NULL;
	sim_free(container_of(mr, struct region, mr));
}

bool sim_port_permits(const struct sim_port *port, uint32_t key, uintptr_t start, size_t len,
		      unsigned int rights)
{
	const struct region *region = find_object(key);

	return region && region->port == port && !(rights & ~region->rights) &&
	       sluice_span_covers(region->span, (struct sluice_span){ start, start + len });
}

void *sluice_rc_port_pin(void *owner, struct sluice_span span, unsigned int rights)
{
	sim_device_command(port_of(owner)->device, SIM_REGISTER);
	return sim_region_open(port_of(owner), span, rights);
}

void sluice_rc_port_unpin(void *owner, void *handle)
{
	sim_device_command(port_of(owner)->device, SIM_DESTROY);
	sim_region_close(handle);
}

uint32_t sluice_rc_port_key(const struct ibv_mr *region)
{
	return region->rkey;
}

static void map(struct sluice_rc_port *port, struct sluice_rc_slots *slots, size_t len,
		unsigned int rights)
{
	slots->base = sim_resize(NULL, len);
	slots->region = sluice_rc_port_pin(
		port, (struct sluice_span){ (uintptr_t)slots->base, (uintptr_t)slots->base + len },
		rights);
}

int sluice_rc_port_map(struct sluice_rc_port *port, struct sluice_rc_slots *slots, size_t len,
		       unsigned int rights)
{
	if (sim_chance(sim_rc.failure))
		return -ENOMEM;
	map(port, slots, len, rights);
	return 0;
}

void sluice_rc_port_unmap(struct sluice_rc_port *port, struct sluice_rc_slots *slots)
{
	if (!slots->region)
		return;
	sluice_rc_port_unpin(port, slots->region);
	sim_free(slots->base);
	*slots = (struct sluice_rc_slots){ 0 };
}

static void open_slots(struct sluice_rc_port *port, struct sluice_rc_slots *slots,
		       unsigned int count, unsigned int rights)
{
	slots->free = (1U << count) - 1;
	map(port, slots, (size_t)count * SLUICE_RC_CHUNK, rights);
}

static struct ibv_cq *create_cq(struct sim_cq *cq, uint32_t size)
{
	sim_device_command(cq->port->device, SIM_CREATE_CQ);
	cq->size = size;
	return &cq->cq;
}

int sluice_rc_port_start(struct sluice_rc_port *port)
{
	uint32_t ring_entries = port->max_rings * SLUICE_RC_RING_WRITES;

	if (port->cq)
		return 0;
	port->max_list = SLUICE_RC_MAX_LIST;
	port->max_work = 4 * SLUICE_MIB;
	open_slots(port, &port->shared_bounce, SLUICE_RC_SHARED_BOUNCE_SLOTS, SLUICE_REMOTE_READ);
	open_slots(port, &port->local_bounce, SLUICE_RC_LOCAL_BOUNCE_SLOTS, 0);
	port->ring_cq = create_cq(&port_of(port)->receives, ring_entries + 1);
	port->cq = create_cq(&port_of(port)->sends, ring_entries + 4 * SLUICE_RC_DEPTH);
	return 0;
}

int sluice_rc_port_create(struct sluice_rc_port *port, struct ibv_qp **qp,
			  struct sluice_rc_hello *hello)
{
	struct sim_qp *own;

	sim_device_command(port_of(port)->device, SIM_CREATE_QP);
	if (sim_chance(sim_rc.failure))
		return -ENOMEM;
	own = sim_alloc(sizeof(*own));
	own->port = port_of(port);
	own->qp.qp_num = add_object(own);
	sim_requests_open(own);
	*qp = &own->qp;
	*hello = (struct sluice_rc_hello){ SLUICE_RC_HELLO, .reads = 8, .qpn = own->qp.qp_num };
	return 0;
}

/* To INIT, RTR and RTS. */
int sluice_rc_port_connect(struct sluice_rc_port *port, struct ibv_qp *qp,
			   const struct sluice_addr *addr, const struct sluice_rc_hello *ours,
			   const struct sluice_rc_hello *theirs)
{
	for (int i = 0; i < 3; i++)
		sim_device_command(port_of(port)->device, SIM_MODIFY_QP);
	if (sim_chance(sim_rc.failure))
		return -EINVAL;
	sim_qp_of(qp)->far = sim_link_at(addr)->siblings[port_of(port)->device->link->number];
	sim_qp_of(qp)->far_number = theirs->qpn;
	return 0;
}

struct sim_qp *sim_qp_find(uint32_t number)
{
	return find_object(number);
}

void sluice_rc_port_destroy(struct ibv_qp *qp)
{
	sim_device_command(sim_qp_of(qp)->port->device, SIM_DESTROY);
	sim_requests_close(sim_qp_of(qp));
	objects[qp->qp_num] = NULL;
	sim_free(sim_qp_of(qp));
}

/* A real request for events lasts until one comes. The worst case is that only the last counts. */
void sluice_rc_port_arm(struct sluice_rc_port *port, bool expecting)
{
	port_of(port)->sends.armed = expecting;
}

void sluice_rc_port_arm_rings(struct sluice_rc_port *port, enum sluice_events events)
{
	port_of(port)->receives.armed = events == SLUICE_ALL_EVENTS;
}
