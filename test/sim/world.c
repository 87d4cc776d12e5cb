#include "world.h"

#include <stdio.h>

#include "../lib/pool.h"
#include "base/log.h"
#include "host.h"
#include "route/flow/flow.h"
#include "route/rc/rc.h"
#include "shm.h"

#define SPIN_NS 100
/* From an event until a sleeping thread runs. */
#define WAKING_NS (15 * SLUICE_US)

struct sim_world sim_world;

static uint64_t read_clock(struct sluice_clock *clock)
{
	return sim_link_time(&container_of(clock, struct sim_rank, env.clock)->link);
}

static const struct sluice_addr *address(struct sluice_env *env, size_t n)
{
	return n < (size_t)sim_world.rank_count ? &sim_world.ranks[n].env.addr : NULL;
}

static void hear(const char *message)
{
	sim_trace("said: %s", message);
	snprintf(sim_world.last_line, sizeof(sim_world.last_line), "%s", message);
	sim_world.log_lines++;
}

static void poll_at(struct sim_rank *rank, uint64_t at_ns)
{
	if (rank->state == SIM_CLOSED || rank->state == SIM_STOPPED)
		return;
	at_ns = sluice_max(at_ns, rank->link.cpu_free_ns);
	if (!rank->poll.place || at_ns < rank->poll.at_ns)
		sim_schedule(&rank->poll, at_ns);
}

static void notify(struct sim_link *link, bool waking)
{
	struct sim_rank *rank = container_of(link->first, struct sim_rank, link);

	if (rank->state != SIM_COMPUTING)
		poll_at(rank, sim_now_ns + SPIN_NS);
	else if (waking)
		poll_at(rank, sim_now_ns + WAKING_NS);
}

/* The thread of a computing rank sleeps through all but what its link is armed for. */
static void wake_link(struct sim_link *link)
{
	notify(link, link->armed == SLUICE_ALL_EVENTS || link->woken);
}

void sim_rank_wake(struct sim_rank *rank)
{
	if (rank->state != SIM_COMPUTING)
		poll_at(rank, sim_now_ns + SPIN_NS);
}

static bool has_arrivals(const struct sim_rank *rank)
{
	for (int i = 0; i < SIM_MAX_LINKS; i++) {
		if (rank->link.siblings[i]->waiting)
			return true;
	}
	return false;
}

/* What a polling application does every few microseconds. */
static void postpone_watchdog(struct sim_rank *rank)
{
	uint64_t grace_ns = sluice_engine_grace(&rank->engine);

	if (sim_now_ns >= rank->watchdog.postpone_ns)
		sluice_watchdog_set(&rank->watchdog, sim_now_ns,
				    grace_ns == SLUICE_NEVER ? SLUICE_NEVER :
							       sim_now_ns + grace_ns);
}

/* The worst case: the application's last poll took the endpoint back from the thread. */
static void leave_to_thread(struct sim_rank *rank)
{
	uint64_t now_ns = sluice_max(sim_now_ns, rank->link.cpu_free_ns);

	postpone_watchdog(rank);
	sluice_engine_arm(&rank->engine, SLUICE_WAKE_UPS);
	for (int i = 0; i < SIM_MAX_LINKS; i++) {
		if (rank->link.siblings[i]->waiting)
			wake_link(rank->link.siblings[i]);
	}
	if (sim_port_has_event(&rank->device) || sim_port_has_event(&rank->second_device))
		notify(&rank->link, true);
	if (!sim_world.longest_grace_ns)
		poll_at(rank,
			sluice_min(rank->watchdog.due_ns, sluice_next_tick(now_ns)) + WAKING_NS);
	else if (rank->watchdog.due_ns <= now_ns + sim_world.longest_grace_ns &&
		 sluice_engine_grace(&rank->engine) <= sim_world.longest_grace_ns)
		poll_at(rank, rank->watchdog.due_ns + WAKING_NS);
}

static void enter(struct sim_rank *rank, enum sim_state state)
{
	static const char *const names[] = { "closed", "waiting", "computing", "stopped",
					     "closing" };

	sim_trace("%d is %s", rank->number, names[state]);
	rank->state = state;
	rank->since_ns = sim_now_ns;
	sim_cancel(&rank->poll);
	sim_cancel(&rank->resume);
	if (state == SIM_COMPUTING)
		leave_to_thread(rank);
	sim_rank_wake(rank);
}

static bool poll_as_application(struct sim_rank *rank)
{
	bool worked;

	/* The polls that the simulator skipped found nothing. A rank that is at work makes none. */
	if (sim_now_ns > sluice_max(rank->since_ns, rank->link.cpu_free_ns) + SPIN_NS)
		rank->env.polled_ns = sim_now_ns - SPIN_NS;
	worked = sluice_engine_progress_by_clock(&rank->engine, true);
	postpone_watchdog(rank);
	if (sim_world.polled)
		sim_world.polled(rank);
	return worked;
}

static bool finished_closing(struct sim_rank *rank)
{
	return sluice_engine_drained(&rank->engine) ||
	       sim_now_ns > rank->since_ns + sim_world.settings.timeout_s * SLUICE_SECOND;
}

static void sleep_until_event(struct sim_rank *rank)
{
	enum sluice_events events = rank->state == SIM_COMPUTING ?
					    sluice_engine_events_needed(&rank->engine) :
					    SLUICE_ALL_EVENTS;

	poll_at(rank, sluice_max(sluice_engine_arm(&rank->engine, events), sim_now_ns + SPIN_NS));
	/* An application that polls looks at an idle lane by the clock. */
	for (int i = 0; rank->rc && rank->state == SIM_WAITING && i < rank->engine.carrier_count;
	     i++) {
		const struct sluice_carrier *carrier = rank->engine.carriers[i];

		if (carrier->lane && carrier->lane->rail_bit)
			poll_at(rank, sluice_max(carrier->look_ns, sim_now_ns + SPIN_NS));
	}
}

static void take_turn(struct sim_event *event)
{
	struct sim_rank *rank = container_of(event, struct sim_rank, poll);
	enum sim_state state = rank->state;
	bool worked;

	sim_world.running = rank;
	worked = rank->state == SIM_WAITING ? poll_as_application(rank) :
					      sluice_engine_serve(&rank->engine);
	sim_world.running = NULL;
	/* The program has gone to compute, and its thread is still asleep. */
	if (state == SIM_WAITING && rank->state == SIM_COMPUTING)
		return;
	if (rank->state == SIM_CLOSING && finished_closing(rank))
		sim_rank_kill(rank);
	else if ((sim_port_was_drawn_on(&rank->device) +
		  sim_port_was_drawn_on(&rank->second_device)) ||
		 worked || has_arrivals(rank))
		poll_at(rank, sim_now_ns + SPIN_NS);
	else if (rank->state != SIM_CLOSED)
		sleep_until_event(rank);
}

static void resume(struct sim_event *event)
{
	enter(container_of(event, struct sim_rank, resume), SIM_WAITING);
}

void sim_rank_resume_in(struct sim_rank *rank, uint64_t duration_ns)
{
	sim_schedule(&rank->resume, sim_now_ns + duration_ns);
}

void sim_rank_compute(struct sim_rank *rank, uint64_t duration_ns)
{
	enter(rank, SIM_COMPUTING);
	sim_rank_resume_in(rank, duration_ns);
}

void sim_rank_stop(struct sim_rank *rank, uint64_t duration_ns)
{
	enter(rank, SIM_STOPPED);
	sim_rank_resume_in(rank, duration_ns);
}

void sim_rank_close(struct sim_rank *rank)
{
	enter(rank, SIM_CLOSING);
}

void sim_rank_kill(struct sim_rank *rank)
{
	struct sim_completion completion;

	if (sim_world.closed)
		sim_world.closed(rank);
	sluice_engine_close(&rank->engine);
	rank->rc = NULL;
	if (rank->link.device)
		sim_device_close(&rank->device);
	if (rank->more_links->device)
		sim_device_close(&rank->second_device);
	while (sim_rank_read(rank, &completion))
		;
	sluice_pools_free(&rank->pools);
	sluice_table_free(&rank->regions);
	if (rank->credits)
		sluice_credits_leave(rank->credits);
	if (rank->second_credits)
		sluice_credits_leave(rank->second_credits);
	enter(rank, SIM_CLOSED);
}

static struct sluice_credits *join_pool(const struct sim_link *link)
{
	struct sluice_member_attr member = { .pool = sim_world.pools[link->node - sim_world.nodes],
					     .total = sim_world.credits };

	return sim_world.credits ? sluice_credits_join(&member, sim_now_ns) : NULL;
}

static void add_second_rail(struct sim_rank *rank)
{
	struct sim_link *link = rank->more_links;
	struct sluice_carrier *lane;

	rank->second_credits = join_pool(link);
	sim_device_open(&rank->second_device, link, sim_world.node_count);
	sim_rank_add_link(rank, 1);
	sim_check(!sluice_rc_open(&rank->env, &rank->second_device.device, 1, &lane));
	sluice_engine_add_carrier(&rank->engine, lane);
	if (!sim_world.hides_rail)
		sluice_addr_put_second_rail(&rank->env.addr, &rank->env.rails[1]);
}

void sim_rank_open(struct sim_rank *rank)
{
	struct sluice_flow_attr attr = { .first_seq = sim_world.first_seq };
	double failure = sim_heap.failure;

	sim_heap.failure = 0;
	rank->watchdog =
		(struct sluice_watchdog){ .due_ns = SLUICE_NEVER, .postpone_ns = SLUICE_NEVER };
	rank->env = (struct sluice_env){ .clock = { .now_ns = sim_now_ns, .read = read_clock },
					 .settings = &sim_world.settings,
					 .address = address,
					 .watchdog = &rank->watchdog,
					 .job_size = sluice_max(sim_world.job_size,
								sim_world.rank_count) };
	rank->credits = attr.credits = join_pool(&rank->link);
	if (sim_world.devices)
		sim_device_open(&rank->device, &rank->link, sim_world.node_count);
	attr.link = sim_link_open(&rank->link, &rank->env);
	sluice_pools_init(&rank->pools);
	sim_check(!sluice_engine_open(&rank->engine, &rank->env, &rank->pools));
	if (sim_world.shm)
		sluice_engine_add_carrier(&rank->engine, sim_shm_open(&rank->link, &rank->env));
	sim_check(!sluice_flow_open(&rank->env, &attr, &rank->flow));
	sluice_engine_add_carrier(&rank->engine, rank->flow);
	if (sim_world.devices && sim_has_rc) {
		sim_check(!sluice_rc_open(&rank->env, &rank->device.device, 0, &rank->rc));
		sluice_engine_add_carrier(&rank->engine, rank->rc);
	}
	if (sim_world.two_rails)
		add_second_rail(rank);
	for (int id = 0; sim_lanes.costs.copy_ps_per_byte && id <= sim_lanes.two; id++)
		sluice_engine_add_carrier(&rank->engine,
					  sim_lane_open(&rank->link, &rank->env, id));
	sluice_list_init(&rank->comp_queue.ops);
	for (int kind = 0; kind < SLUICE_OP_OWN; kind++)
		rank->engine.sinks[kind].comp_queue = &rank->comp_queue;
	rank->engine.regions = &rank->regions;
	rank->engine.remote_access = FI_REMOTE_READ | FI_REMOTE_WRITE;
	sim_heap.failure = failure;
	enter(rank, SIM_WAITING);
}

void sim_rank_add_link(struct sim_rank *rank, uint32_t number)
{
	struct sluice_flow_attr attr = { .credits = rank->credits,
					 .sibling = rank->flow,
					 .first_seq = sim_world.first_seq };
	double failure = sim_heap.failure;
	struct sluice_carrier *carrier;

	sim_trace("%d adds link %u", rank->number, number);
	sim_heap.failure = 0;
	if (rank->link.siblings[number]->device)
		attr.credits = rank->second_credits;
	attr.link = sim_link_open(rank->link.siblings[number], &rank->env);
	sim_check(!sluice_flow_open(&rank->env, &attr, &carrier));
	sluice_engine_add_carrier(&rank->engine, carrier);
	carrier->up = rank->flow->up;
	sim_heap.failure = failure;
	poll_at(rank, sim_now_ns);
}

void sim_rank_fail_link(struct sim_rank *rank, uint32_t number, bool failed)
{
	sim_trace("link %u of %d %s", number, rank->number, failed ? "fails" : "returns");
	rank->link.siblings[number]->link.failed = failed ? ENODEV : 0;
	poll_at(rank, sim_now_ns);
}

bool sim_rank_read(struct sim_rank *rank, struct sim_completion *completion)
{
	struct sluice_op *op = sluice_comp_queue_first(&rank->comp_queue);

	if (!op)
		return false;
	*completion = (struct sim_completion){ .entry = op->entry, .source = op->source };
	if (op->marks & SLUICE_MARK_FAILED) {
		completion->err = op->err;
		completion->olen = op->olen;
	}
	sluice_comp_queue_drop(&rank->pools, op);
	return true;
}

int sim_send(struct sim_rank *rank, const struct sim_rank *to, uint64_t tag, const void *buffer,
	     size_t len, uint64_t flags)
{
	struct sluice_request request = { .flags = FI_TAGGED | FI_COMPLETION | flags, .tag = tag };
	struct sluice_peer *peer;
	int err = sluice_peer_get(&rank->engine, &to->env.addr, &peer);

	sluice_layout_contiguous(&request.layout, buffer, len);
	if (!err)
		err = sluice_send(peer, &request);
	if (!err && peer->route->overdue) {
		peer->route->overdue = false;
		sluice_engine_poll_once(&rank->engine);
	}
	/*
	 * A refused caller polls, so it hears of the next change and of any timer that it has set.
	 */
	if (err)
		sleep_until_event(rank);
	else
		sim_rank_wake(rank);
	return err;
}

int sim_recv(struct sim_rank *rank, const struct sim_rank *from, uint64_t tag, void *buffer,
	     size_t len)
{
	struct sluice_request request = { .flags = FI_TAGGED | FI_COMPLETION, .tag = tag };

	sluice_layout_contiguous(&request.layout, buffer, len);
	sim_rank_wake(rank);
	return sluice_recv(&rank->engine, from ? from->env.addr.incarnation : 0, &request);
}

void sim_world_start(uint64_t seed)
{
	sim_start(seed);
	sim_net_start();
	sim_lanes = (struct sim_lanes){ 0 };
	sim_rc = (struct sim_rc){ 0 };
	sim_heap = (struct sim_heap){ 0 };
	sim_world = (struct sim_world){ 0 };
	sluice_settings_default(&sim_world.settings);
	sluice_log_redirect(hear);
}

static int pool_count(void)
{
	return sim_world.credits ? sim_world.node_count * (1 + sim_world.two_rails) : 0;
}

void sim_world_open(int nodes, int ranks_per_node)
{
	sim_world.node_count = nodes;
	sim_world.rank_count = nodes * ranks_per_node;
	sim_world.nodes = sim_alloc(2 * nodes * sizeof(*sim_world.nodes));
	sim_world.pools = sim_alloc(2 * nodes * sizeof(void *));
	sim_world.ranks = sim_alloc(sim_world.rank_count * sizeof(*sim_world.ranks));
	sim_host.local_ranks = ranks_per_node;
	for (int i = 0; i < 2 * nodes; i++)
		sim_world.nodes[i].number = i % nodes;
	for (int i = 0; i < pool_count(); i++)
		sim_world.pools[i] = sim_alloc(sluice_pool_size(sim_world.credits));
	for (int i = 0; i < sim_world.rank_count; i++) {
		struct sim_rank *rank = &sim_world.ranks[i];

		rank->number = i;
		rank->poll.fire = take_turn;
		rank->resume.fire = resume;
		rank->link.wake = wake_link;
		rank->link.notify = notify;
		sim_link_attach(&rank->link, &sim_world.nodes[i / ranks_per_node]);
		for (int number = 1; number < SIM_MAX_LINKS; number++)
			sim_link_attach_sibling(&rank->more_links[number - 1], &rank->link, number);
		if (sim_world.two_rails)
			rank->more_links->node += nodes;
		sim_rank_open(rank);
	}
}

void sim_world_finish(void)
{
	for (int i = 0; i < sim_world.rank_count; i++) {
		if (sim_world.ranks[i].state != SIM_CLOSED)
			sim_rank_kill(&sim_world.ranks[i]);
	}
	sim_port_finish();
	sim_net_finish();
	sim_finish();
	sim_check(!sim_heap.blocks);
	sim_check(!sim_lanes.exposures);
	for (int i = 0; i < pool_count(); i++) {
		sim_check(count_free_leases(sim_world.pools[i], sim_world.credits, sim_now_ns) ==
			  sim_world.credits);
		sim_free(sim_world.pools[i]);
	}
	sim_free(sim_world.ranks);
	sim_free(sim_world.pools);
	sim_free(sim_world.nodes);
}

uint64_t sim_world_sum(size_t offset)
{
	uint64_t sum = 0;

	for (int i = 0; i < sim_world.rank_count; i++)
		sum += *(uint64_t *)((char *)&sim_world.ranks[i].env.counters + offset);
	return sum;
}
