/*
 * The simulated link. A datagram takes a slot of its node's NIC, crosses that node's port, the
 * fabric and the receiving node's port, and waits in the receiver's queue. Faults strike between.
 */
#pragma once

#include "base/executor.h"
#include "base/list.h"
#include "link/link.h"
#include "sim.h"

#define SIM_MAX_LINKS 3

struct sim_link;

/* The firmware commands of a device: see device.h. */
enum sim_command {
	SIM_CREATE_CQ,
	SIM_CREATE_QP,
	SIM_MODIFY_QP,
	SIM_REGISTER,
	SIM_CREATE_HANDLE,
	SIM_DESTROY,
	SIM_COMMANDS
};

struct sim_net {
	uint32_t mtu;
	uint32_t latency_ns;
	uint32_t ps_per_byte;	   /* of a node's port, each way */
	uint32_t header_bytes;	   /* that the wire adds to a datagram */
	uint32_t queue_bytes;	   /* before a receiving port; 0 never overflows */
	uint32_t depth, max_depth; /* of an endpoint's receive queue */

	/*
	 * With `hold_ns`, sends complete as on verbs: after that long, and not before the
	 * receiving port has taken them. One that finds all `slots` of its node busy is
	 * dropped; 0 is no limit.
	 */
	uint32_t hold_ns, slots;
	uint32_t send_depth; /* sends that an endpoint may have unreaped */
	bool reports_drops;
	bool bounces; /* a datagram for a closed endpoint comes back, as on UDP */

	/* What the code under test is told of the first two; 0 tells it the truth. */
	uint32_t nominal_latency_ns, nominal_ps_per_byte;
	uint32_t command_ns[SIM_COMMANDS];

	/* What it costs a process to send or receive a datagram. */
	uint32_t cpu_packet_ns, cpu_ps_per_byte;

	/* Faults, which may change at any time. */
	double loss, duplication, reordering, refusal;
	uint32_t reorder_ns;
	/* Sees each datagram as it is sent; false loses it. */
	bool (*tap)(struct sim_link *from, struct sim_link *to, const void *data, size_t len);

	/* Of a rank's further links, by number; 0 is as `mtu`. */
	uint32_t other_mtus[SIM_MAX_LINKS];

	struct sim_net_counts {
		uint64_t packets, lost, source_drops, port_drops, queue_drops;
	} counts;
};

/* A node, or a node's second NIC. Zeroed to begin with. */
struct sim_node {
	uint64_t out_free_ps, in_free_ps;
	uint64_t command_free_ns, commands[SIM_COMMANDS];
	uint32_t slots_busy;
	uint32_t slowdown; /* how many times slower its port is than it claims; 0 for 1 */
	int number;
	int side; /* nodes on different sides of a partition cannot talk */
};

/*
 * One endpoint's place on a network. It outlives its link, and may be opened again. An endpoint's
 * further links are on networks of their own, and talk to the links of the same number.
 */
struct sim_link {
	struct sluice_link link;
	struct sim_node *node;
	uint32_t id;
	struct sim_link *first; /* of its endpoint, which has the process's time */
	struct sim_link *siblings[SIM_MAX_LINKS]; /* in the first, by number */
	uint32_t number;
	bool open;
	bool cut;			     /* nothing gets in or out, and the link is not told */
	uint64_t cpu_free_ns;		     /* its process is busy until then */
	void (*wake)(struct sim_link *link); /* there is something to poll or reap */
	/* Likewise beside the link. Only with `waking` does a sleeping thread hear of it. */
	void (*notify)(struct sim_link *link, bool waking);
	struct sim_device *device; /* NULL if nothing costs a command */
	struct sim_shm *shm;
	enum sluice_events armed;
	bool woken; /* a wake-up has arrived, and the queue has not been emptied since */

	struct sluice_list arrived, polled;
	uint32_t waiting;		      /* arrived and not yet polled */
	uint32_t unreaped, finished, dropped; /* sends */
	uint32_t generation;
	uint32_t claimed;
	uint32_t send_slots; /* that it has registered */
	/* The receive queue: the depth that was asked for, and that which `growth` registers. */
	uint32_t wanted_depth, coming_depth;
	struct sluice_task growth;
	struct sluice_env *env;
};

extern struct sim_net sim_net;

/* A perfect, fast network with links like UDP's. Change sim_net before opening any. */
void sim_net_start(void);
/* Changes it to 200 Gbit/s NICs with 256 slots, under the verbs link's queues. */
void sim_net_like_h4d(uint32_t hold_ns);
/* Gives every kind of command that time. */
void sim_net_set_commands(uint32_t command_ns);
/* Discards what is in flight. */
void sim_net_finish(void);

/* Returns when that much payload, offered now, has crossed one direction of a node's port. */
uint64_t sim_net_cross(struct sim_node *node, bool outward, size_t len);

static inline uint32_t sim_net_nominal_ps(void)
{
	return sim_net.nominal_ps_per_byte ?: sim_net.ps_per_byte;
}

static inline bool sim_links_are_parted(const struct sim_link *a, const struct sim_link *b)
{
	return a->first->node->side != b->first->node->side;
}

void sim_link_attach(struct sim_link *link, struct sim_node *node);
void sim_link_attach_sibling(struct sim_link *link, struct sim_link *first, uint32_t number);
/* A first link fills in env->addr, with a new incarnation. */
struct sluice_link *sim_link_open(struct sim_link *link, struct sluice_env *env);

struct sim_link *sim_link_at(const struct sluice_addr *addr);

/* Traces a datagram's header. */
void sim_link_trace(const struct sim_link *from, const struct sim_link *to, const char *way,
		    const void *data, size_t len);
/* Puts any bytes in the receive queue. */
void sim_link_inject(struct sim_link *link, const void *data, size_t len);
/* Occupies the link's process. */
void sim_link_work(struct sim_link *link, uint64_t duration_ns);
/* Likewise, for as long as sending or receiving a datagram takes. */
void sim_link_handle(struct sim_link *link, size_t len);

/* In a call, the process's own time runs ahead of the simulator's by the work that it does. */
static inline uint64_t sim_link_time(const struct sim_link *link)
{
	return sluice_max(sim_now_ns, link->first->cpu_free_ns);
}
