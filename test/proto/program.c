/* The random program of a run: its calls, and the troubles that fall between them. */
#include "scenario.h"

static void heal(struct sim_event *event)
{
	for (int i = 0; i < sim_world.node_count; i++)
		sim_world.nodes[i].side = 0;
}

/* Every order of magnitude is as likely, and so are the sizes at which behaviour changes. */
static size_t random_len(void)
{
	if (sim_chance(0.2))
		return (size_t)ONE_OF(SLUICE_TINY, sim_net.mtu - 40, SLUICE_INJECT_LIMIT, 16384) +
		       sim_below(48) - 32;
	return sim_below((run.longest >> sim_below(sim_chance(0.5) ? 3 : 18)) + 1);
}

static struct sim_rank *random_rank(void)
{
	return &sim_world.ranks[sim_below(sim_world.rank_count)];
}

static struct life *random_peer(struct life *life)
{
	struct life *peer = random_rank()->program;

	return peer == life && sim_chance(0.8) ? random_rank()->program : peer;
}

static uint64_t random_tag(void)
{
	return sim_below(run.tags) * 0x0100000000000001;
}

static struct filter random_filter(struct life *life)
{
	struct filter filter = { .from = sim_chance(run.wildcards) ? NULL : random_peer(life),
				 .kind = sim_chance(0.85) ? FI_TAGGED : FI_MSG };

	if (filter.kind == FI_TAGGED) {
		filter.tag = random_tag();
		if (sim_chance(run.wildcards))
			filter.ignore = sim_chance(0.3) ? UINT64_MAX : random_tag();
	}
	return filter;
}

static void random_send(struct life *life)
{
	uint64_t flags = FI_COMPLETION | (sim_chance(0.85) ? FI_TAGGED : FI_MSG);
	size_t len = random_len();

	if (sim_chance(0.3))
		flags |= FI_REMOTE_CQ_DATA;
	if (len <= SLUICE_INJECT_LIMIT && sim_chance(0.3))
		flags = (flags | FI_INJECT) & ~(sim_chance(0.7) ? FI_COMPLETION : 0);
	if (flags & FI_COMPLETION && sim_chance(0.3))
		flags |= (uint64_t)ONE_OF(FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE,
					  flags & FI_INJECT ? 0 : FI_MATCH_COMPLETE, FI_FENCE);
	model_send(life, random_peer(life), flags, flags & FI_TAGGED ? random_tag() : 0, len);
}

static void random_recv(struct life *life)
{
	struct filter filter = random_filter(life);

	/* Without memory a multi-receive buffer retires early, which the reference cannot know. */
	if (sim_chance(0.04) && !(run.troubles & STARVATION)) {
		filter.from = run.troubles & RESTARTS ? NULL : filter.from;
		model_recv(life, filter, FI_MULTI_RECV, 1 + random_len());
	} else {
		model_recv(life, filter, 0, sim_chance(0.7) ? run.longest : random_len());
	}
}

static void random_cancel(struct life *life)
{
	struct sluice_list *item = sim_chance(0.5) ? life->posted.prev : life->posted.next;

	if (item != &life->posted)
		model_cancel(container_of(item, struct task, posted));
}

/* A receive and its message at about the same time, so that RTR, revoke and message cross. */
static void cross(struct life *life)
{
	struct filter filter = { random_peer(life), FI_TAGGED, sim_random(), 0 };
	uint64_t trip_ns = 3 * (uint64_t)sim_net.latency_ns;
	size_t len = random_len();

	model_recv(life, filter, 0, sim_chance(0.8) ? run.longest : len / 2);
	sim_run(sim_below(2 * trip_ns));
	if (sim_chance(0.2)) {
		random_cancel(life);
		sim_run(sim_below(trip_ns));
	}
	if (filter.from->rank->state != SIM_WAITING)
		return;
	if (sim_chance(0.3))
		random_send(filter.from);
	model_send(filter.from, life, FI_TAGGED | FI_COMPLETION, filter.tag, len);
}

static void act(struct life *life)
{
	uint64_t dice = sim_below(100);

	model_collect(life);
	if (run.mixed)
		sim_world.settings.protocol = (int)sim_below(SLUICE_PROTOCOLS + 1) + SLUICE_UNSET;
	if (dice < run.crossings)
		cross(life);
	else if (dice < 75 && sim_chance(run.receive_share))
		random_recv(life);
	else if (dice < 75)
		random_send(life);
	else if (dice < 81)
		model_peek(life, random_filter(life), ONE_OF(0, FI_CLAIM, FI_DISCARD));
	else if (dice < 85 && !sluice_list_empty(&life->claimed))
		model_claim(life, ONE_OF(0, 0, FI_DISCARD), random_len());
	else if (dice < 90)
		random_cancel(life);
	else
		model_access(life, random_peer(life));
}

void program_close_rank(struct sim_rank *rank)
{
	struct life *life = rank->program;

	model_collect(life);
	life->state = LIFE_CLOSING;
	sim_rank_close(rank);
}

/* Each rank keeps a link that it has, and gains the lifeline before any peer would give it up. */
static void change_links(struct sim_rank *rank)
{
	uint32_t number = sim_below(SIM_MAX_LINKS);
	struct sim_link *link = rank->link.siblings[number];

	if (!link->open)
		sim_rank_add_link(rank, number);
	else if (number == run.lifeline || !rank->link.siblings[run.lifeline]->open)
		return;
	else if (!link->link.failed && (link->cut || sim_chance(0.5)))
		link->cut = !link->cut;
	else
		sim_rank_fail_link(rank, number, !link->link.failed);
}

void program_add_lifelines(void)
{
	for (int i = 0; i < sim_world.rank_count; i++) {
		struct sim_rank *rank = &sim_world.ranks[i];

		if (rank->state != SIM_CLOSED && !rank->link.siblings[run.lifeline]->open)
			sim_rank_add_link(rank, run.lifeline);
	}
}

/* The pauses outlast the wait after a failure, a pair's silence, and its claim to a place. */
static void trouble_pairs(void)
{
	if (sim_chance(sim_rc.cut ? 0.2 : 0.01))
		sim_rc.cut = !sim_rc.cut;
	if (sim_chance(0.03)) {
		program_add_lifelines();
		sim_run((uint64_t)ONE_OF(1e7, 1.1e9, 6e9, 61e9));
	}
}

static void make_trouble(struct sim_rank *rank)
{
	uint64_t duration_ns = sim_below((uint64_t)ONE_OF(1e5, 1e6, 3e7, 3e9));

	if (run.troubles & OUTAGES && sim_chance(0.04)) {
		sim_rank_compute(rank, duration_ns);
	} else if (run.troubles & OUTAGES && sim_chance(0.01)) {
		sim_rank_stop(rank, duration_ns);
	} else if (run.troubles & OUTAGES && sim_chance(0.005)) {
		rank->link.node->side = 1;
		run.heal.fire = heal;
		sim_schedule(&run.heal, sim_now_ns + duration_ns);
	} else if (run.troubles & RESTARTS && sim_chance(0.005)) {
		sim_rank_kill(rank);
	} else if (run.troubles & RESTARTS && sim_chance(0.005)) {
		program_close_rank(rank);
	}
}

static bool devices_are_at_work(void)
{
	for (int i = 0; i < sim_world.rank_count; i++) {
		const struct sim_rank *rank = &sim_world.ranks[i];

		if (rank->device.running || rank->second_device.running ||
		    rank->link.cpu_free_ns > sim_now_ns + SLUICE_US)
			return true;
	}
	return sim_lanes.moving || sim_rc.moving;
}

/* Runs until no packet has been sent, and no device has been at work, for that long. */
static void run_until_quiet(uint64_t quiet_ns)
{
	uint64_t last_ns = sim_now_ns, seen_work = 0;

	for (bool busy = devices_are_at_work(); sim_step(last_ns + quiet_ns) || busy;) {
		uint64_t work = sim_world_count(packets_sent) + sim_world_count(packets_received) +
				sim_lanes.copies + sim_lanes.chunks;

		if (work != seen_work || busy)
			last_ns = sim_now_ns;
		busy = devices_are_at_work();
		seen_work = work;
	}
}

/* A number that changes with whatever the rank's program could see; or with its sends' ends. */
static uint64_t progress_of(struct life *life, bool only_sends)
{
	const struct sluice_counters *counters = &life->rank->env.counters;
	uint64_t progress = only_sends ? 0 : counters->recvs + counters->unexpected + life->notices;
	struct task *task;

	model_collect(life);
	sluice_list_for_each(&life->tasks, task, link)
		progress -= !only_sends || task->outgoing;
	return progress;
}

/*
 * Some ranks stop calling where they stand. When the network has gone quiet, the others must have
 * all that they can get, so that no timer and no returning rank brings them more.
 *
 * For those that wait, the only watchdogs that run are those for a rank's own device and credit,
 * and quiet is shorter than any other timer. If all have stopped, watchdogs start the transfers,
 * and every send that can complete must have done so before any timer for loss.
 */
static void depart(void)
{
	uint64_t before[MOST_RANKS] = { 0 }, completions = model.completions;
	bool all = sim_chance(0.3), away[MOST_RANKS] = { false };

	sim_world.longest_grace_ns = all ? SLUICE_GRACE_TRANSFER_NS : SLUICE_GRACE_LOCAL_NS;
	for (int i = 0; i < sim_world.rank_count; i++) {
		away[i] = all || sim_chance(0.5);
		if (away[i])
			sim_rank_compute(&sim_world.ranks[i], 50 * SLUICE_MS + SLUICE_SECOND * 2);
	}
	run_until_quiet(all ? 2 * SLUICE_GRACE_TRANSFER_NS : 700 * SLUICE_US);
	for (int i = 0; i < sim_world.rank_count; i++) {
		/* A transfer's last word may lie in the queue, for whichever poll comes next. */
		if (all)
			sluice_engine_serve(&sim_world.ranks[i].engine);
		model_collect(sim_world.ranks[i].program);
		before[i] = progress_of(sim_world.ranks[i].program, all);
	}
	run.moved_while_away += model.completions - completions;
	sim_trace("nothing more may happen");
	sim_run(3 * SLUICE_SECOND);
	for (int i = 0; i < sim_world.rank_count; i++) {
		if ((all || !away[i]) && progress_of(sim_world.ranks[i].program, all) != before[i])
			sim_fail("%d waited for a timer, or for a rank that computes", i);
	}
}

void program_play(int steps)
{
	for (; steps; steps--) {
		struct sim_rank *rank = random_rank();

		if (rank->state == SIM_CLOSED && sim_chance(0.2)) {
			sim_rank_open(rank);
			model_adopt(rank);
		}
		if (rank->state != SIM_WAITING) {
			sim_run(sim_below((uint64_t)ONE_OF(1e4, 1e4, 1e6, 1e8)));
			continue;
		}
		/* A poll that does not read the clock, as most of a real program's do not. */
		if (sim_chance(0.2))
			sluice_engine_progress(&rank->engine);
		act(rank->program);
		if (run.troubles & LINKS && sim_chance(0.2))
			change_links(rank);
		if (run.troubles & LINKS && sim_chance(0.03)) {
			program_add_lifelines();
			sim_run(sim_below(4 * SLUICE_SECOND));
		}
		if (run.troubles & PAIRS)
			trouble_pairs();
		if (rank->state == SIM_WAITING)
			make_trouble(rank);
		if (run.troubles & DEPARTURES && sim_chance(0.04))
			depart();
		if (sim_chance(0.5))
			sim_run(sim_below(run.gap_ns));
	}
}
