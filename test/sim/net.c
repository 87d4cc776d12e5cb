#include "net.h"

#include <errno.h>
#include <string.h>

#include "device.h"
#include "heap.h"
#include "route/flow/wire.h"

#define MAX_BURST 16
#define MAX_MTU 9000
#define BOUNCE_BYTES 64
#define QUEUE_GROWTH 64
#define FIRST_SEND_SLOTS 16

struct packet {
	struct sim_event event;
	struct sluice_list link; /* in flight, or in a link's queue */
	struct sim_link *from, *to;
	struct packet *completion; /* an empty packet that ends the send */
	uint32_t generation;	   /* of `from` */
	uint32_t len;
	int bounced;
	bool dropped, waking;
	char data[];
};

struct sim_net sim_net;

static struct sluice_list in_flight;
static struct sim_link **links;
static uint32_t link_count;
static char burst[MAX_BURST * MAX_MTU];

static struct sim_link *sim_link(struct sluice_link *link)
{
	return container_of(link, struct sim_link, link);
}

static struct packet *packet_of(struct sim_event *event)
{
	return container_of(event, struct packet, event);
}

/* Exactly as long as its data, so that a sanitizer sees any read past the end. */
static struct packet *create(struct sim_link *from, struct sim_link *to, const void *data,
			     size_t len)
{
	struct packet *packet = sim_resize(NULL, offsetof(struct packet, data) + len);

	memset(packet, 0, offsetof(struct packet, data));
	memmove(packet->data, data, len); /* the NIC's work, so not a memcpy() to be timed */
	packet->from = from;
	packet->to = to;
	packet->generation = from->generation;
	packet->len = len;
	sluice_list_append(&in_flight, &packet->link);
	return packet;
}

static void destroy(struct packet *packet)
{
	sim_cancel(&packet->event);
	sluice_list_remove(&packet->link);
	sim_free(packet);
}

static void destroy_all(struct sluice_list *list)
{
	struct packet *packet;

	sluice_list_for_each_safe(list, packet, link)
		destroy(packet);
}

static void forward(struct packet *packet, void (*stage)(struct sim_event *event), uint64_t at_ns)
{
	packet->event.fire = stage;
	sim_schedule(&packet->event, at_ns);
}

static void lose(struct packet *packet, uint64_t *count, const char *cause)
{
	sim_trace("%u > %u: %u bytes lost: %s", packet->from->id, packet->to->id, packet->len,
		  cause);
	(*count)++;
	destroy(packet);
}

static void complete(struct sim_event *event)
{
	struct packet *completion = packet_of(event);
	struct sim_link *from = completion->from;

	from->node->slots_busy -= !completion->dropped;
	if (from->open && from->generation == completion->generation) {
		from->finished++;
		from->dropped += completion->dropped && sim_net.reports_drops;
		from->wake(from);
	}
	destroy(completion);
}

static void deliver(struct sim_event *event)
{
	struct packet *packet = packet_of(event);
	struct sim_link *to = packet->to;

	if (to->cut || to->link.failed || (!to->open && to->first->open)) {
		lose(packet, &sim_net.counts.lost, "the link is down");
	} else if (!to->open && sim_net.bounces && !packet->bounced) {
		packet->to = packet->from;
		packet->bounced = ECONNREFUSED;
		packet->len = sluice_min(packet->len, BOUNCE_BYTES);
		forward(packet, deliver, sim_now_ns + sim_net.latency_ns);
	} else if (!to->open) {
		lose(packet, &sim_net.counts.lost, "closed");
	} else if (to->waiting >= to->link.depth) {
		lose(packet, &sim_net.counts.queue_drops, "receive queue full");
	} else {
		sluice_list_remove(&packet->link);
		sluice_list_append(&to->arrived, &packet->link);
		to->waiting++;
		to->woken |= packet->waking;
		to->wake(to);
	}
}

uint64_t sim_net_cross(struct sim_node *node, bool outward, size_t len)
{
	uint64_t *free_ps = outward ? &node->out_free_ps : &node->in_free_ps;
	size_t packets = sluice_max((len + sim_net.mtu - 1) / sim_net.mtu, 1);

	*free_ps = sluice_max(*free_ps, sim_now_ns * 1000) +
		   (len + packets * sim_net.header_bytes) * sim_net.ps_per_byte *
			   (node->slowdown ?: 1);
	return *free_ps / 1000;
}

static uint64_t detour_ns(void)
{
	return sim_chance(sim_net.reordering) ? sim_below(sim_net.reorder_ns) : 0;
}

static void reach_port(struct sim_event *event)
{
	struct packet *packet = packet_of(event), *completion = packet->completion;
	struct sim_node *node = packet->to->node;
	uint64_t at_ns = sim_now_ns;

	if (sim_links_are_parted(packet->from, packet->to) || sim_chance(sim_net.loss)) {
		lose(packet, &sim_net.counts.lost, "in the fabric");
	} else if (sim_net.queue_bytes &&
		   node->in_free_ps >
			   at_ns * 1000 + (uint64_t)sim_net.queue_bytes * sim_net.ps_per_byte) {
		lose(packet, &sim_net.counts.port_drops, "port queue full");
	} else {
		at_ns = sim_net_cross(node, false, packet->len);
		if (sim_chance(sim_net.duplication))
			forward(create(packet->from, packet->to, packet->data, packet->len),
				deliver, at_ns + sim_below(sim_net.reorder_ns));
		forward(packet, deliver, at_ns + detour_ns());
	}
	if (completion)
		forward(completion, complete, sluice_max(completion->event.at_ns, at_ns));
}

static void reach_nic(struct sim_event *event)
{
	struct packet *packet = packet_of(event), *completion = packet->completion;
	struct sim_node *node = packet->from->node;

	if (completion) {
		completion->event.at_ns = sim_now_ns + sim_net.hold_ns;
		completion->dropped = sim_net.slots && node->slots_busy >= sim_net.slots;
		if (completion->dropped) {
			forward(completion, complete, sim_now_ns + sim_net.latency_ns);
			lose(packet, &sim_net.counts.source_drops, "no slot");
			return;
		}
		node->slots_busy++;
	}
	forward(packet, reach_port, sim_net_cross(node, true, packet->len) + sim_net.latency_ns);
}

void sim_link_work(struct sim_link *link, uint64_t duration_ns)
{
	link->first->cpu_free_ns = sim_link_time(link) + duration_ns;
}

void sim_link_handle(struct sim_link *link, size_t len)
{
	sim_link_work(link, sim_net.cpu_packet_ns + len * sim_net.cpu_ps_per_byte / 1000);
}

static uint32_t room(const struct sim_link *link)
{
	return sim_net.hold_ns ? sim_net.send_depth - link->unreaped : MAX_BURST;
}

void sim_link_trace(const struct sim_link *from, const struct sim_link *to, const char *way,
		    const void *data, size_t len)
{
	const struct sluice_wire_packet *header = data;

	sim_trace("%u > %u: %skind %u, flags %#x, seq %u, ack %u, allow %u, backlog %u, %zu bytes",
		  from->id, to->id, way, header->kind, header->flags, header->seq, header->ack,
		  header->allow, header->backlog, len);
}

static bool link_prepare(struct sluice_link *link, struct sluice_dest *dest)
{
	return sim_device_reach(sim_link(link)->device, links[dest->number]->node, false);
}

/*
 * A send waits for an address handle that it lacks, as on verbs. It also waits for more buffers,
 * where verbs would go on with those that it has.
 */
static void wait_for_commands(struct sim_link *from, const struct sim_link *to)
{
	sim_device_reach(from->device, to->node, true);
	if (from->unreaped < from->send_slots)
		return;
	sim_device_command(from->device, SIM_REGISTER);
	from->send_slots *= 2;
}

static int transmit(struct sluice_link *link, struct sluice_dest *dest, const void *data,
		    size_t len, bool waking)
{
	struct sim_link *from = sim_link(link), *to = links[dest->number]->siblings[from->number];
	struct packet *packet;

	sim_check(from->open && len >= sizeof(struct sluice_wire_packet) && len <= dest->mtu);
	if (!room(from) || link->failed || sim_chance(sim_net.refusal))
		return -EAGAIN;
	if (from->device)
		wait_for_commands(from, to);
	sim_link_trace(from, to, "", data, len);
	sim_link_handle(from, len);
	sim_net.counts.packets++;
	packet = create(from, to, data, len);
	packet->waking = waking;
	if (sim_net.hold_ns) {
		packet->completion = create(from, to, "", 0);
		from->unreaped++;
	}
	if (!from->cut && (!sim_net.tap || sim_net.tap(from, to, data, len))) {
		forward(packet, reach_nic, from->first->cpu_free_ns);
		return 0;
	}
	if (packet->completion) {
		from->node->slots_busy++;
		forward(packet->completion, complete, from->first->cpu_free_ns + sim_net.hold_ns);
	}
	lose(packet, &sim_net.counts.lost, "tapped");
	return 0;
}

static int link_send(struct sluice_link *link, struct sluice_dest *dest, const void *data,
		     size_t len)
{
	return transmit(link, dest, data, len, false);
}

static int link_send_waking(struct sluice_link *link, struct sluice_dest *dest, const void *data,
			    size_t len)
{
	return transmit(link, dest, data, len, true);
}

static void link_arm(struct sluice_link *link, enum sluice_events events)
{
	sim_link(link)->armed = events;
}

static struct sluice_burst link_claim(struct sluice_link *link, struct sluice_dest *dest,
				      uint32_t want)
{
	struct sim_link *from = sim_link(link);

	from->claimed = sluice_min(sluice_min(want, MAX_BURST), room(from));
	return (struct sluice_burst){ burst, MAX_MTU, from->claimed, 0 };
}

static uint32_t link_flush(struct sluice_link *link, struct sluice_dest *dest, uint32_t count,
			   size_t last_len)
{
	uint32_t sent = 0;

	sim_check(count <= sim_link(link)->claimed);
	sim_link(link)->claimed = 0;
	while (sent < count && !link_send(link, dest, burst + (size_t)sent * MAX_MTU,
					  sent + 1 < count ? dest->mtu : last_len))
		sent++;
	return sent;
}

static void register_receives(struct sluice_task *task)
{
	sim_device_command(container_of(task, struct sim_link, growth)->device, SIM_REGISTER);
}

static void begin_growth(struct sim_link *own)
{
	struct sluice_link *link = &own->link;

	if (link->deepening || link->depth >= own->wanted_depth)
		return;
	link->deepening = true;
	own->coming_depth = own->wanted_depth;
	if (!own->device)
		return;
	own->coming_depth = sluice_max(own->coming_depth, link->depth + link->depth / 4);
	own->growth.run = register_receives;
	sluice_task_submit(&own->device->executor, &own->growth);
	sluice_env_poll_within(own->env, SLUICE_GRACE_TRANSFER_NS);
}

/* With a device, the new receives are posted once its executor has registered them. */
static void link_deepen(struct sluice_link *link, uint32_t depth)
{
	struct sim_link *own = sim_link(link);

	own->wanted_depth = sluice_clamp(depth, own->wanted_depth, link->max_depth);
	for (begin_growth(own); link->deepening && !sluice_task_is_pending(&own->growth);
	     begin_growth(own)) {
		while (link->depth < sluice_min(own->coming_depth, link->max_depth))
			link->depth = sluice_min(link->depth + QUEUE_GROWTH, link->max_depth);
		link->deepening = false;
	}
}

static int link_poll(struct sluice_link *link, struct sluice_arrival *arrivals)
{
	struct sim_link *own = sim_link(link);
	int count = 0;

	destroy_all(&own->polled);
	/* As on verbs, a queue that is found nearly full grows. */
	if (own->waiting >= link->depth / 4 * 3)
		link_deepen(link, link->depth + 1);
	for (; count < SLUICE_LINK_POLL_MAX && own->waiting; own->waiting--) {
		struct packet *packet = sluice_list_first(&own->arrived, struct packet, link);

		sluice_list_remove(&packet->link);
		sluice_list_append(&own->polled, &packet->link);
		arrivals[count++] = (struct sluice_arrival){ packet->data, packet->len, packet->len,
							     packet->bounced };
		sim_link_handle(own, packet->len);
	}
	own->woken &= !!own->waiting;
	return count;
}

static struct sluice_reaped link_reap(struct sluice_link *link)
{
	struct sim_link *own = sim_link(link);
	struct sluice_reaped reaped = { own->finished, own->dropped };

	own->unreaped -= own->finished;
	own->finished = 0;
	own->dropped = 0;
	return reaped;
}

static int link_resolve(struct sluice_link *link, const struct sluice_addr *addr,
			struct sluice_dest *dest)
{
	if (addr->qpn >= link_count || !links[addr->qpn]->siblings[sim_link(link)->number])
		return -EHOSTUNREACH;
	*dest = (struct sluice_dest){ .number = addr->qpn, .mtu = link->mtu };
	return 0;
}

static void link_close(struct sluice_link *link)
{
	struct sim_link *own = sim_link(link);

	if (own->device)
		sluice_task_wait(&own->device->executor, &own->growth, true);
	destroy_all(&own->arrived);
	destroy_all(&own->polled);
	own->open = false;
	own->waiting = own->unreaped = own->finished = own->dropped = 0;
}

#define LINK_OPS                                                                              \
	.resolve = link_resolve, .send = link_send, .claim = link_claim, .flush = link_flush, \
	.poll = link_poll, .deepen = link_deepen, .send_waking = link_send_waking,            \
	.arm = link_arm, .close = link_close

static const struct sluice_link_ops udp_ops = { LINK_OPS };
static const struct sluice_link_ops verbs_ops = { LINK_OPS, .reap = link_reap };
static const struct sluice_link_ops device_ops = { LINK_OPS, .reap = link_reap,
						   .prepare = link_prepare };

void sim_link_attach_sibling(struct sim_link *link, struct sim_link *first, uint32_t number)
{
	first->siblings[number] = link;
	link->first = first;
	link->number = number;
	link->id = first->id;
	link->node = first->node;
	link->wake = first->wake;
	link->notify = first->notify;
	sluice_list_init(&link->arrived);
	sluice_list_init(&link->polled);
}

void sim_link_attach(struct sim_link *link, struct sim_node *node)
{
	links = sim_resize(links, (link_count + 1) * sizeof(void *));
	links[link_count] = link;
	link->id = link_count++;
	link->node = node;
	sim_link_attach_sibling(link, link, 0);
}

struct sim_link *sim_link_at(const struct sluice_addr *addr)
{
	return links[addr->qpn];
}

/* Two completion queues, a queue pair taken to RTS, and the first send and receive buffers. */
static void open_on_device(struct sim_link *link)
{
	static const enum sim_command commands[] = {
		SIM_REGISTER,  SIM_REGISTER,  SIM_CREATE_CQ, SIM_CREATE_CQ,
		SIM_CREATE_QP, SIM_MODIFY_QP, SIM_MODIFY_QP, SIM_MODIFY_QP,
	};

	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		sim_device_command(link->device, commands[i]);
	link->link.ops = &device_ops;
	link->send_slots = FIRST_SEND_SLOTS;
}

struct sluice_link *sim_link_open(struct sim_link *link, struct sluice_env *env)
{
	/* Among links with devices, one that has none is not verbs. */
	static const char *const names[SIM_MAX_LINKS] = { "link 0", "link 1", "link 2" };
	bool verbs = sim_net.hold_ns && (link->device || !link->first->device);

	sim_check(sim_net.mtu <= MAX_MTU);
	link->open = true;
	link->cut = false;
	link->generation++;
	link->env = env;
	link->wanted_depth = 0;
	link->link = (struct sluice_link){
		.ops = sim_net.hold_ns ? &verbs_ops : &udp_ops,
		.kind = verbs ? SLUICE_LINK_VERBS : SLUICE_LINK_UDP,
		.rail = link->device ? link->number : 0,
		.name = names[link->number],
		.fd = -1,
		.wake_fd = -1,
		.mtu = sim_net.other_mtus[link->number] ?: sim_net.mtu,
		.depth = sim_net.depth,
		.max_depth = sluice_max(sim_net.depth, sim_net.max_depth),
		.latency_ns = sim_net.nominal_latency_ns ?: sim_net.latency_ns,
		.ps_per_byte = sluice_max(sim_net_nominal_ps(), sim_net.cpu_ps_per_byte),
	};
	if (link->device)
		open_on_device(link);
	if (link->device)
		sluice_env_set_rail(env, link->number,
				    &(struct sluice_rail_addr){ .qpn = link->id, .mtu = 1 });
	if (link->number)
		return &link->link;
	env->addr = (struct sluice_addr){
		.version = SLUICE_WIRE_VERSION,
		.links = link->link.kind,
		.udp_port = link->id + 1,
		.machine = link->id + 1,
		.incarnation = sim_random() | 1,
		.ip = { [10] = 0xff, 0xff, 192, 0, 2, link->id },
		.gid = { [10] = 0xff, 0xff, 192, 0, 2, link->id },
		.qpn = link->id,
		.udp_mtu = sim_net.mtu,
		.pid = link->id,
	};
	return &link->link;
}

void sim_link_inject(struct sim_link *link, const void *data, size_t len)
{
	forward(create(link, link, data, len), deliver, sim_now_ns);
}

void sim_net_start(void)
{
	sluice_list_init(&in_flight);
	sim_net = (struct sim_net){
		.mtu = 1472,
		.latency_ns = 5000,
		.ps_per_byte = 80,
		.depth = 1024,
		.send_depth = 128,
		.cpu_packet_ns = 100,
		.cpu_ps_per_byte = 100,
	};
}

void sim_net_like_h4d(uint32_t hold_ns)
{
	sim_net = (struct sim_net){
		.mtu = 4096,
		.latency_ns = 4000,
		.ps_per_byte = 40,
		.header_bytes = 100,
		.depth = 41,
		.max_depth = 297,
		.hold_ns = hold_ns,
		.slots = 256,
		.send_depth = 128,
		.reports_drops = true,
		.cpu_packet_ns = 150,
		.cpu_ps_per_byte = 100,
	};
}

void sim_net_set_commands(uint32_t command_ns)
{
	for (int i = 0; i < SIM_COMMANDS; i++)
		sim_net.command_ns[i] = command_ns;
}

void sim_net_finish(void)
{
	destroy_all(&in_flight);
	sim_free(links);
	links = NULL;
	link_count = 0;
}
