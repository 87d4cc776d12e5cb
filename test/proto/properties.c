/*
 * Random programs on random networks, checked against the reference in model.h. A seed fixes the
 * whole run. SIM_RUNS=N runs N seeds of each test, from SIM_SEED on; SIM_SEED alone runs that one.
 */
#include <inttypes.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "../lib/unit.h"
#include "model.h"
#include "proto/transfer/pipeline.h"

#define TIMEOUT_S 60
#define DEFAULT_RUNS 200
#define MOST_RANKS 6

enum trouble {
	FAULTS = 1 << 0,  /* loss, duplication, reordering, full queues, failing copies */
	OUTAGES = 1 << 1, /* partitions, and ranks that compute or are stopped */
	RESTARTS = 1 << 2,
	STARVATION = 1 << 3,
	LINKS = 1 << 4, /* ranks gain links, and links fail, are cut and return */
	PAIRS = 1 << 5, /* the lane is the real one, whose pairs fail, go silent and are evicted */
	SOME = 1 << 6,	/* each seed has only some of the others, and is brief */
	DEPARTURES = 1 << 7,   /* ranks stop calling, and nothing may wait for a timer */
	RAILS = 1 << 8,	       /* the lane is the real one, and ranks have two NICs */
	ALWAYS_LINKS = 1 << 9, /* SOME leaves LINKS in */
};

/* Beside those of enum sluice_protocol, and SLUICE_UNSET. */
enum {
	BY_RUN = SLUICE_PROTOCOLS, /* each seed forces one, or none */
	BY_MESSAGE
};

struct scenario {
	const char *name;
	int protocol;
	unsigned int troubles;
};

static struct {
	unsigned int troubles;
	bool mixed;
	size_t longest;
	uint64_t tags, gap_ns, crossings;
	double receive_share, wildcards;
	struct sim_event heal;
	uint32_t lifeline; /* the link that is never lost, once a rank has it */
} run;

static struct {
	uint64_t by_protocol[SLUICE_PROTOCOLS];
	uint64_t completions, truncations, cancellations, outrun_cancels, wasted_invites, failures;
	uint64_t retransmits, moves, copies, chunks, second_lane_chunks, shapes, moved_while_away;
	uint64_t rc_packets, rc_copies, rc_errors, evictions, stripes, direct;
} seen;

static char replay[128];

#define ONE_OF(...)                                        \
	({                                                 \
		const double choices_[] = { __VA_ARGS__ }; \
		choices_[sim_below(ARRAY_SIZE(choices_))]; \
	})

static void choose_devices(void)
{
	sim_world.devices = true;
	sim_net_set_commands(ONE_OF(0, 2000, 100000, 1000000));
	sim_rc.pinning = ONE_OF(0.3, 1);
	sim_world.two_rails = run.troubles & RAILS || sim_chance(0.3);
	/* Only copies this long are striped. */
	if (sim_world.two_rails && sim_chance(0.5))
		run.longest = MODEL_MAX_LEN;
	if (!(run.troubles & PAIRS))
		return;
	sim_rc.failure = ONE_OF(0, 0.01, 0.1);
	sim_world.settings.rc_pairs = (int)ONE_OF(SLUICE_UNSET, 1, 2);
}

static void choose_network(void)
{
	bool real_lane = sim_has_rc && (run.troubles & (PAIRS | RAILS) || sim_chance(0.25));

	sim_net.mtu = ONE_OF(SLUICE_LINK_MIN_MTU, 1472, 4096, 8972);
	sim_net.latency_ns = ONE_OF(1000, 5000, run.troubles & DEPARTURES ? 2000 : 100000);
	sim_net.ps_per_byte = ONE_OF(40, 80, 800);
	sim_world.first_seq = sim_chance(0.5) ? 0 : -(uint32_t)sim_below(200);
	if (real_lane || sim_chance(0.5)) {
		sim_net.hold_ns = ONE_OF(2000, 50000);
		sim_net.send_depth = ONE_OF(4, 128);
		sim_net.reports_drops = sim_chance(0.5);
		sim_net.slots = sim_world.credits = ONE_OF(0, 1, 3, 16, 256);
	} else {
		sim_net.bounces = sim_chance(0.5);
	}
	if (real_lane) {
		sim_net.mtu = sluice_min(sim_net.mtu, 4096);
		choose_devices();
	} else if (sim_chance(0.7)) {
		sim_lanes.costs = (struct sluice_costs){ .latency_ns = sim_net.latency_ns,
							 .bulk_ps_per_byte = 200,
							 .copy_ps_per_byte = ONE_OF(40, 150),
							 .copy_setup_ns = ONE_OF(500, 20000),
							 .offloaded = sim_chance(0.7) };
		sim_lanes.costs.local_block_ns = ONE_OF(0, 20, 70);
		sim_lanes.costs.remote_block_ns = ONE_OF(0, 20, 280);
		sim_lanes.immediate = !sim_lanes.costs.offloaded;
		if (sim_lanes.costs.offloaded) {
			sim_lanes.costs.window_block_ns = ONE_OF(0, 17);
			sim_lanes.chunk_bytes = ONE_OF(0, 8192, 65536);
			sim_lanes.two = sim_chance(0.3);
		}
	}
}

static void choose_faults(void)
{
	sim_net.loss = ONE_OF(0, 0.01, 0.05, 0.2);
	sim_net.duplication = ONE_OF(0, 0.01, 0.2);
	sim_net.reordering = ONE_OF(0, 0.02, 0.5);
	sim_net.reorder_ns = ONE_OF(5000, 200000, 20000000);
	sim_net.refusal = ONE_OF(0, 0, 0.1);
	sim_net.depth = ONE_OF(32, 128, 1024);
	sim_world.job_size = ONE_OF(0, 0, 2000);
	sim_net.max_depth = ONE_OF(0, 512);
	sim_net.queue_bytes = ONE_OF(0, 0, 32768);
	if (sim_net.hold_ns && sim_chance(0.2))
		sim_net.slots = 8;
	sim_lanes.refusal = ONE_OF(0, 0.2);
	sim_lanes.failure = ONE_OF(0, 0.2);
}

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

static void close_rank(struct sim_rank *rank)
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

static void add_lifelines(void)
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
		add_lifelines();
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
		sim_schedule(&run.heal, sim_now_ns + duration_ns);
	} else if (run.troubles & RESTARTS && sim_chance(0.005)) {
		sim_rank_kill(rank);
	} else if (run.troubles & RESTARTS && sim_chance(0.005)) {
		close_rank(rank);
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
	seen.moved_while_away += model.completions - completions;
	sim_trace("nothing more may happen");
	sim_run(3 * SLUICE_SECOND);
	for (int i = 0; i < sim_world.rank_count; i++) {
		if ((all || !away[i]) && progress_of(sim_world.ranks[i].program, all) != before[i])
			sim_fail("%d waited for a timer, or for a rank that computes", i);
	}
}

static void play(int steps)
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
			add_lifelines();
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

/* Whether the engine has let go of all that it held for operations, and owes no budget unsaid. */
static bool at_rest(struct life *life)
{
	struct sluice_engine *engine = &life->rank->engine;

	if (!sluice_list_empty(&engine->active) || engine->held_count)
		return false;
	sim_check(!engine->held_bytes && !engine->copied_bytes && !engine->timed);
	sim_check(!engine->pipeline.sender_count);
	if (sluice_pipeline_is_busy(&engine->pipeline))
		return false;
	for (int i = 0; i < sim_world.rank_count && !model.starving; i++) {
		struct sim_rank *other = &sim_world.ranks[i];
		struct sluice_peer *ours, *theirs;

		if (other->state == SIM_CLOSED)
			continue;
		ours = sluice_peer_table_find(&engine->peers, other->env.addr.incarnation);
		theirs = sluice_peer_table_find(&other->engine.peers, life->addr.incarnation);
		if (ours && theirs && !model_broken(life, other->program) &&
		    (ours->outgoing || ours->budget + theirs->owed != theirs->share))
			return false;
	}
	return true;
}

/* Takes every message, then cancels the receives that are left. True once nothing is. */
static bool wind_down(struct life *life)
{
	struct message *message;

	if (life->rank->state != SIM_WAITING)
		return life->rank->state == SIM_CLOSED;
	model_collect(life);
	while (!sluice_list_empty(&life->claimed))
		model_claim(life, 0, run.longest);
	while (!sluice_list_empty(&life->unexpected)) {
		message = sluice_list_first(&life->unexpected, struct message, link);
		model_recv(life,
			   (struct filter){ message->from, message->flags & (FI_MSG | FI_TAGGED),
					    message->tag, 0 },
			   0, message->len);
	}
	sluice_list_for_each(&life->coming, message, link) {
		if (model_owed(message))
			return false;
	}
	for (struct sluice_list *item = life->posted.next; item != &life->posted;) {
		struct task *task = container_of(item, struct task, posted);

		item = item->next;
		model_cancel(task);
	}
	return sluice_list_empty(&life->tasks) && at_rest(life);
}

static void report_hang(void)
{
	struct message *message;
	struct task *task;

	for (int i = 0; i < sim_world.rank_count; i++) {
		struct life *life = sim_world.ranks[i].program;

		if (life->rank->state == SIM_WAITING && !at_rest(life))
			sim_print("%d still holds an operation, a message or budget", i);
		sluice_list_for_each(&life->tasks, task, link)
			sim_print("%d still waits for %p", i, (void *)task);
		sluice_list_for_each(&life->coming, message, link) {
			if (model_owed(message))
				sim_print("%d lacks %zu bytes from %d", i, message->len,
					  message->from->rank->number);
		}
	}
	sim_fail("the job hangs");
}

static void settle(void)
{
	uint64_t start_ns = sim_now_ns;

	sim_heap.failure = 0;
	sim_rc.cut &= sim_chance(0.5);
	add_lifelines();
	for (bool done = false; !done;) {
		if (sim_now_ns > start_ns + 4 * TIMEOUT_S * SLUICE_SECOND)
			report_hang();
		sim_run(100 * SLUICE_US + (sim_now_ns - start_ns) / 2);
		done = true;
		for (int i = 0; i < sim_world.rank_count; i++)
			done &= wind_down(sim_world.ranks[i].program);
	}
}

static void check_and_close(void)
{
	bool whole = !(run.troubles & (RESTARTS | STARVATION));
	uint64_t start_ns = sim_now_ns;

	for (int i = 0; i < sim_world.rank_count; i++) {
		struct sim_rank *rank = &sim_world.ranks[i];
		struct life *life = rank->program;

		if (rank->state == SIM_CLOSED)
			continue;
		sim_check(life->notices == life->notices_due || !whole);
		close_rank(rank);
	}
	for (int i = 0; i < sim_world.rank_count; i++) {
		while (sim_world.ranks[i].state != SIM_CLOSED)
			sim_check(sim_step(start_ns + 2 * TIMEOUT_S * SLUICE_SECOND));
	}
	if (whole)
		sim_check(!sim_lanes.stale_keys && !sim_rc.stale_keys && !model.failures);
	if (!(run.troubles & ~(DEPARTURES | RAILS)))
		sim_check(!sim_world_count(retransmits) && !sim_net.counts.source_drops);
}

static void add_to_seen(void)
{
	for (int protocol = 0; protocol < SLUICE_PROTOCOLS; protocol++)
		seen.by_protocol[protocol] += sim_world_sum(
			offsetof(struct sluice_counters, eager) + protocol * sizeof(uint64_t));
	seen.completions += model.completions;
	seen.truncations += model.truncations;
	seen.cancellations += model.cancellations;
	seen.failures += model.failures;
	seen.retransmits += sim_world_count(retransmits);
	seen.moves += sim_world_count(link_moves);
	seen.copies += sim_lanes.copies;
	seen.chunks += sim_lanes.chunks;
	seen.second_lane_chunks += sim_lanes.chunks_by_lane[1];
	seen.outrun_cancels += model.outrun_cancels;
	seen.wasted_invites += sim_world_count(invites_wasted);
	seen.shapes += sim_world_count(layouts_described);
	seen.rc_packets += sim_world_count(rc_packets);
	seen.rc_copies += sim_rc.reads + sim_rc.writes;
	seen.rc_errors += sim_world_count(rc_errors);
	seen.stripes += sim_world_count(stripes);
	seen.direct += sim_world_count(rma_direct);
	seen.evictions += model.evictions;
}

static void choose_settings(int protocol)
{
	if (protocol == BY_RUN)
		protocol = (int)ONE_OF(SLUICE_UNSET, BY_MESSAGE, sim_below(SLUICE_PROTOCOLS));
	run.mixed = protocol == BY_MESSAGE;
	sim_world.settings.protocol = run.mixed ? SLUICE_UNSET : protocol;
	sim_world.settings.layout = (int)ONE_OF(SLUICE_UNSET, sim_below(SLUICE_SCHEMES));
	sim_world.settings.timeout_s = TIMEOUT_S;
}

static unsigned int choose_troubles(unsigned int troubles)
{
	if (!(troubles & SOME))
		return troubles;
	troubles &= ~SOME;
	for (unsigned int trouble = FAULTS; trouble < SOME; trouble *= 2) {
		if (sim_chance(trouble <= OUTAGES ? 0.2 : 0.55))
			troubles &= ~trouble;
	}
	return troubles & ALWAYS_LINKS ? troubles | LINKS : troubles;
}

static void run_seed(const struct scenario *scenario, uint64_t seed)
{
	bool brief = scenario->troubles & SOME;

	snprintf(replay, sizeof(replay), "replay: SIM_SEED=%" PRIu64 " SIM_TRACE=1 properties %s\n",
		 seed, scenario->name);
	sim_world_start(seed);
	model_start();
	run = (__typeof__(run)){ .troubles = choose_troubles(scenario->troubles),
				 .heal.fire = heal };
	run.longest = ONE_OF(20000, brief ? 40000 : MODEL_MAX_LEN, 70000);
	run.tags = ONE_OF(1, 4, 32);
	run.crossings = ONE_OF(0, 10, 60);
	run.gap_ns = ONE_OF(500, 20000, 500000);
	run.receive_share = ONE_OF(0.2, 0.5, 0.7);
	run.wildcards = ONE_OF(0, 0.1, 0.5);
	choose_settings(scenario->protocol);
	choose_network();
	if (run.troubles & FAULTS)
		choose_faults();
	if (run.troubles & LINKS) {
		run.lifeline = sim_below(SIM_MAX_LINKS);
		sim_world.hides_rail = run.lifeline != 1 && sim_chance(0.5);
		for (int i = 1; i < SIM_MAX_LINKS; i++)
			sim_net.other_mtus[i] = ONE_OF(0, SLUICE_LINK_MIN_MTU, 1472, 8972);
		if (sim_world.two_rails)
			sim_net.other_mtus[1] = sluice_min(sim_net.other_mtus[1], 4096);
	}
	/* As in a large job, where a window is a packet or two. */
	if (run.troubles & DEPARTURES && sim_chance(0.5)) {
		sim_net.depth = 64;
		sim_world.job_size = 32;
	}
	sim_world_open((int)ONE_OF(2, 2, 3), (int)ONE_OF(1, 1, 2));
	for (int i = 0; i < sim_world.rank_count; i++)
		model_adopt(&sim_world.ranks[i]);
	/* The transmit pools count their members, as they would during MPI_Init(). */
	if (run.troubles & DEPARTURES)
		sim_run(SLUICE_SECOND);
	model.starving = run.troubles & STARVATION;
	sim_heap.failure = model.starving ? ONE_OF(0.01, 0.1, 0.4) : 0;

	play((int)(brief ? ONE_OF(30, 60, 120) : ONE_OF(30, 150, 400)));
	settle();
	check_and_close();
	add_to_seen();
	sim_cancel(&run.heal);
	sim_world_finish();
	model_finish();
}

static uint64_t setting(const char *name, uint64_t otherwise)
{
	const char *text = getenv(name);

	return text ? strtoull(text, NULL, 10) : otherwise;
}

static void holds(void **state)
{
	const struct scenario *scenario = *state;
	uint64_t runs = setting("SIM_RUNS", getenv("SIM_SEED") ? 1 : DEFAULT_RUNS);
	uint64_t first =
		setting("SIM_SEED", sluice_hash(scenario->troubles * 8 + scenario->protocol + 2));

	memset(&seen, 0, sizeof(seen));
	for (uint64_t i = 0; i < runs; i++)
		run_seed(scenario, first + i);
	print_message("%" PRIu64 " runs, %" PRIu64 " completions, %" PRIu64
		      " moves between links, %" PRIu64 " packets by RC\n",
		      runs, seen.completions, seen.moves, seen.rc_packets);
	if (runs < DEFAULT_RUNS)
		return;
	/* The runs reached what they are meant to test. */
	assert_true(seen.truncations && seen.cancellations && seen.shapes);
	assert_true(seen.direct || scenario->troubles & (PAIRS | RAILS | STARVATION));
	assert_true((seen.rc_packets > runs && seen.rc_copies) || !sim_has_rc);
	if (sim_has_rc && scenario->troubles & PAIRS && !(scenario->troubles & SOME)) {
		assert_true(seen.rc_errors && seen.evictions);
	} else if (sim_has_rc && scenario->troubles & RAILS) {
		assert_true(seen.stripes);
	} else {
		assert_true(seen.chunks && seen.second_lane_chunks);
		assert_true(seen.copies || scenario->protocol == SLUICE_STREAM);
	}
	if (scenario->protocol >= 0 && scenario->protocol < SLUICE_PROTOCOLS)
		assert_true(seen.by_protocol[scenario->protocol] > runs);
	for (int i = 0; scenario->protocol == BY_MESSAGE && i < SLUICE_PROTOCOLS; i++)
		assert_true(seen.by_protocol[i] > runs / 4);
	if (scenario->protocol == SLUICE_INVITE)
		assert_true(seen.wasted_invites && seen.outrun_cancels);
	assert_true(seen.moved_while_away > runs || !(scenario->troubles & DEPARTURES));
	assert_true(seen.moves > runs || !(scenario->troubles & LINKS) ||
		    scenario->troubles & SOME);
	assert_true(seen.retransmits || !(scenario->troubles & FAULTS));
	assert_true(seen.failures || !(scenario->troubles & (RESTARTS | STARVATION)));
}

static void say_seed(int number)
{
	if (write(STDERR_FILENO, replay, strlen(replay)) < 0)
		_exit(2);
	_exit(1);
}

/* cmocka sets its own handlers for each test, which would go on from a broken heap. */
static void holds_or_says_seed(void **state)
{
	signal(SIGABRT, say_seed);
	signal(SIGSEGV, say_seed);
	holds(state);
}

/* Sanitizers then end by a signal, so that the seed is said. */
const char *sanitizer_options(void) __asm__("__asan_default_options");
__attribute__((visibility("default"))) const char *sanitizer_options(void)
{
	return "abort_on_error=1";
}

int main(int argc, char **argv)
{
	static struct scenario scenarios[] = {
		{ "calm", BY_RUN, 0 },
		{ "departures", BY_RUN, DEPARTURES },
		{ "chosen", SLUICE_UNSET, FAULTS | OUTAGES },
		{ "eager", SLUICE_EAGER, FAULTS | OUTAGES },
		{ "hybrid", SLUICE_HYBRID, FAULTS | OUTAGES },
		{ "stream", SLUICE_STREAM, FAULTS | OUTAGES },
		{ "read", SLUICE_READ, FAULTS | OUTAGES },
		{ "write", SLUICE_WRITE, FAULTS | OUTAGES },
		{ "invite", SLUICE_INVITE, FAULTS | OUTAGES },
		{ "mixed", BY_MESSAGE, FAULTS | OUTAGES },
		{ "links", BY_RUN, LINKS },
		{ "faulty-links", BY_RUN, FAULTS | OUTAGES | LINKS },
		{ "pairs", BY_RUN, OUTAGES | PAIRS },
		{ "rails", BY_RUN, RAILS },
		{ "failing-rails", BY_RUN, OUTAGES | LINKS | RAILS },
		{ "restarts", BY_RUN, FAULTS | OUTAGES | RESTARTS },
		{ "starvation", BY_RUN, FAULTS | OUTAGES | RESTARTS | STARVATION },
		{ "soak", BY_RUN,
		  SOME | FAULTS | OUTAGES | RESTARTS | STARVATION | ALWAYS_LINKS | PAIRS },
	};
	struct CMUnitTest tests[ARRAY_SIZE(scenarios)];

	for (size_t i = 0; i < ARRAY_SIZE(scenarios); i++)
		tests[i] = (struct CMUnitTest){ .name = scenarios[i].name,
						.test_func = holds_or_says_seed,
						.initial_state = &scenarios[i] };
	/* Otherwise a third of the time goes to faulting the same pages in again. */
	mallopt(M_TRIM_THRESHOLD, 256 * SLUICE_MIB);
	mallopt(M_MMAP_THRESHOLD, 16 * SLUICE_MIB);
	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
