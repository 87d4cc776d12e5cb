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
#include "proto/transfer/pipeline.h"
#include "scenario.h"

#define DEFAULT_RUNS 200

static struct {
	uint64_t by_protocol[SLUICE_PROTOCOLS];
	uint64_t completions, truncations, cancellations, outrun_cancels, wasted_invites, failures;
	uint64_t retransmits, moves, copies, chunks, second_lane_chunks, shapes, moved_while_away;
	uint64_t rc_packets, rc_copies, rc_errors, evictions, stripes, direct;
} seen;

static char replay[128];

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
	program_add_lifelines();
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
		program_close_rank(rank);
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
	seen.moved_while_away += run.moved_while_away;
}

static void run_seed(const struct scenario *scenario, uint64_t seed)
{
	bool brief = scenario->troubles & SOME;

	snprintf(replay, sizeof(replay), "replay: SIM_SEED=%" PRIu64 " SIM_TRACE=1 properties %s\n",
		 seed, scenario->name);
	sim_world_start(seed);
	model_start();
	scenario_choose(scenario);
	sim_world_open((int)ONE_OF(2, 2, 3), (int)ONE_OF(1, 1, 2));
	for (int i = 0; i < sim_world.rank_count; i++)
		model_adopt(&sim_world.ranks[i]);
	/* The transmit pools count their members, as they would during MPI_Init(). */
	if (run.troubles & DEPARTURES)
		sim_run(SLUICE_SECOND);
	model.starving = run.troubles & STARVATION;
	sim_heap.failure = model.starving ? ONE_OF(0.01, 0.1, 0.4) : 0;

	program_play((int)(brief ? ONE_OF(30, 60, 120) : ONE_OF(30, 150, 400)));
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
