/* Learns, for the chooser, how long each side computes after it posts and how late receives are. */
#include "proto/choose/choose.h"

/* Times are capped at this, since a longer one would change no choice. */
#define LONGEST_ABSENCE_NS (20 * SLUICE_MS)
/* A shorter time is the MPI's own overhead, and counts as 0. */
#define SHORTEST_ABSENCE_NS (2 * SLUICE_US)
/* A progress thread that answers promptly hides how late its application is. Assume this much. */
#define WOKEN_PEER_LATE_NS (100 * SLUICE_US)

/* This many overlapping long sends, each to another peer, are taken for a collective. */
#define WIDE_FAN_OUT 8

#define FRESH_COPIES_PER_STREAM 2

static void estimate_add(struct sluice_estimate *estimate, uint64_t ns)
{
	ns = ns < SHORTEST_ABSENCE_NS ? 0 : sluice_min(ns, LONGEST_ABSENCE_NS);
	estimate->ns = sluice_min(ns, estimate->last_ns);
	estimate->last_ns = ns;
}

void sluice_learn_posted(struct sluice_engine *engine, enum sluice_op_kind kind)
{
	engine->just_posted |= 1U << kind;
	engine->posted_ns = sluice_clock_refresh(&engine->env->clock);
}

bool sluice_learn_fan_out(const struct sluice_peer *peer)
{
	struct sluice_engine *engine = peer->engine;
	const struct sluice_comp_queue *unread = engine->sinks[SLUICE_OP_SEND].comp_queue;
	const struct sluice_peer *last = engine->last_long_peer;
	bool overlaps = last && last != peer &&
			(last->outgoing || (unread && !sluice_list_empty(&unread->ops)));

	engine->last_long_peer = peer;
	engine->fan_out = overlaps ? engine->fan_out + 1 : 1;
	return engine->fan_out >= WIDE_FAN_OUT;
}

void sluice_learn_long_receive(struct sluice_op *op)
{
	struct sluice_peer *peer = sluice_peer_table_find(&op->engine->peers, op->source);

	op->posted_ns = sluice_clock_refresh(&op->engine->env->clock);
	if (peer)
		peer->awaited = true;
}

bool sluice_learn_exchanges(struct sluice_peer *peer)
{
	const struct sluice_engine *engine = peer->engine;
	bool awaited = peer->awaited;
	const struct sluice_comp_queue *unread = engine->sinks[SLUICE_OP_RECV].comp_queue;
	const struct sluice_op *oldest = sluice_list_first(&engine->active, struct sluice_op, link);

	peer->awaited = false;
	if (awaited)
		return true;
	return engine->just_posted & 1U << SLUICE_OP_RECV &&
	       (engine->matchers[true].posted_count || oldest->kind == SLUICE_OP_RECV ||
		(unread && !sluice_list_empty(&unread->ops)));
}

/*
 * A copy into new memory takes page faults, which cost several times the copy. A program that
 * streams to a peer waits for that peer anyway, so each stream may add only a few buffers to the
 * pool.
 */
bool sluice_learn_copy_pays(const struct sluice_peer *peer, size_t len)
{
	struct sluice_engine *engine = peer->engine;

	if (!peer->unfetched) {
		engine->fresh_copies = 0;
		return true;
	}
	return sluice_buffers_have(&engine->pools->buffers, len) ||
	       engine->fresh_copies++ < FRESH_COPIES_PER_STREAM;
}

void sluice_learn_returned(struct sluice_engine *engine)
{
	uint64_t away_ns = sluice_clock_refresh(&engine->env->clock) - engine->posted_ns;

	for (int kind = SLUICE_OP_SEND; kind <= SLUICE_OP_RECV; kind++) {
		if (engine->just_posted & 1U << kind)
			estimate_add(&engine->away[kind], away_ns);
	}
	engine->just_posted = 0;
}

void sluice_learn_start(struct sluice_op *op, uint64_t expected_ns)
{
	/* Queued behind another send, this one would be slow even if the receiver was not late. */
	if (sluice_peer_under_way(op->peer) > 1)
		return;
	op->engine->timed++;
	op->peer->route->peer_away = false;
	op->due_ns = op->posted_ns + expected_ns;
}

/* Measures up to the last poll that found no answer, since any delay after that may be our own. */
static void add_lateness(struct sluice_op *op, uint64_t excused_ns, uint64_t least_ns)
{
	uint64_t silent_ns = op->engine->env->polled_ns;

	if (!op->due_ns)
		return;
	op->engine->timed--;
	estimate_add(
		&op->peer->late,
		sluice_max(silent_ns - sluice_min(silent_ns, op->due_ns + excused_ns), least_ns));
	op->due_ns = 0;
}

void sluice_learn_delivered(struct sluice_op *op)
{
	add_lateness(op, 0, op->peer->route->peer_away ? WOKEN_PEER_LATE_NS : 0);
}

/* Taking the receive's age off leaves the time between the two posts, however slow the transfer. */
void sluice_learn_answered(struct sluice_op *op, uint32_t age_ns)
{
	add_lateness(op, age_ns, 0);
}

uint32_t sluice_learn_age(const struct sluice_op *op)
{
	if (op->kind != SLUICE_OP_RECV || op->layout.len <= SLUICE_ALWAYS_BUFFERED)
		return UINT32_MAX;
	return sluice_min(sluice_clock_refresh(&op->engine->env->clock) - op->posted_ns,
			  UINT32_MAX);
}
