/* An engine's life: opening, the progress loop, and closing. */
#include "proto/engine.h"

#include <stdlib.h>

#include "proto/core/defer.h"
#include "proto/layout/scheme.h"
#include "proto/msg/internal.h"
#include "proto/transfer/pipeline.h"
#include "route/self.h"

/*
 * After a longer gap between polls, the next one takes all that has arrived. Where the clock is
 * slow to read, the gap is QUIET_READINGS readings instead.
 */
#define QUIET_NS (25 * SLUICE_US)
#define QUIET_READINGS 400
/* No event need tell when a full route has room again for a deferred operation. */
#define REFUSED_NAP_NS (100 * SLUICE_US)
/* An application that receives in a loop posts again within this time, page faults included. */
#define RECEIVING_NS (200 * SLUICE_US)

int sluice_engine_open(struct sluice_engine *engine, struct sluice_env *env,
		       struct sluice_pools *pools)
{
	struct sluice_carrier *self;
	int err = sluice_self_open(env, &self);

	if (err)
		return err;
	*engine = (struct sluice_engine){ .env = env, .pools = pools };
	engine->long_receive =
		1 +
		(env->settings->protocol == SLUICE_INVITE ? SLUICE_TINY : SLUICE_ALWAYS_BUFFERED);
	engine->tick_ns = sluice_next_tick(sluice_clock_refresh(&env->clock));
	engine->peers = SLUICE_PEER_TABLE(struct sluice_peer, incarnation);
	sluice_pipeline_init(&engine->pipeline);
	sluice_list_init(&engine->active);
	sluice_list_init(&engine->claimed);
	sluice_list_init(&engine->deferring);
	sluice_index_init(&engine->claimed_by_context);
	sluice_matcher_init(&engine->matchers[0]);
	sluice_matcher_init(&engine->matchers[1]);
	sluice_engine_add_carrier(engine, self);
	return 0;
}

static void list_busy(struct sluice_engine *engine)
{
	engine->busy = NULL;
	for (int i = engine->carrier_count; i--;) {
		engine->carriers[i]->listed = false;
		if (!engine->carriers[i]->idle)
			sluice_carrier_list(engine->carriers[i]);
	}
}

void sluice_engine_add_carrier(struct sluice_engine *engine, struct sluice_carrier *carrier)
{
	assert(engine->carrier_count < SLUICE_MAX_CARRIERS);
	carrier->up = &sluice_engine_upcalls;
	carrier->owner = engine;
	carrier->connect_peer = sluice_peer_connect;
	carrier->busy = &engine->busy;
	if (carrier->lane)
		carrier->lane->tell = sluice_peer_tell_lane;
	engine->carriers[engine->carrier_count++] = carrier;
	list_busy(engine);
}

static bool poll_by_the_clock(struct sluice_engine *engine, bool thorough)
{
	struct sluice_env *env = engine->env;
	uint64_t now_ns = env->clock.now_ns;
	bool worked = false;

	env->catching_up =
		thorough ||
		now_ns - env->polled_ns > sluice_max(QUIET_NS, QUIET_READINGS * env->clock.cost_ns);
	for (int i = 0; i < engine->carrier_count; i++) {
		struct sluice_carrier *carrier = engine->carriers[i];

		if (!carrier->idle || thorough || now_ns >= carrier->look_ns)
			worked |= carrier->ops->poll(carrier, thorough);
	}
	env->catching_up = false;
	if (unlikely(engine->holding))
		worked |= sluice_deferred_run(engine);
	if (unlikely(now_ns >= sluice_pipeline_due_ns(&engine->pipeline)))
		sluice_pipeline_spill(engine);
	list_busy(engine);
	env->polled_ns = now_ns;
	if (engine->polled_recvs != env->counters.recvs)
		sluice_engine_set_receiving(engine, env->away ? 0 : now_ns + RECEIVING_NS);
	if (now_ns >= engine->tick_ns) {
		engine->tick_ns = sluice_next_tick(now_ns);
		sluice_peers_check(engine);
		sluice_pipeline_check(engine);
		sluice_buffers_sweep(&engine->pools->buffers, now_ns);
	}
	return worked;
}

bool sluice_engine_progress_by_clock(struct sluice_engine *engine, bool thorough)
{
	if (engine->just_posted)
		sluice_learn_returned(engine);
	else
		sluice_clock_refresh(&engine->env->clock);
	return poll_by_the_clock(engine, thorough);
}

bool sluice_engine_serve(struct sluice_engine *engine)
{
	bool worked;

	sluice_clock_refresh(&engine->env->clock);
	engine->env->away = true;
	worked = poll_by_the_clock(engine, true);
	engine->env->away = false;
	return worked;
}

uint64_t sluice_engine_arm(struct sluice_engine *engine, enum sluice_events events)
{
	uint64_t wake_ns = sluice_min(engine->tick_ns, sluice_pipeline_due_ns(&engine->pipeline));

	if (engine->deferred_refused)
		wake_ns = sluice_min(wake_ns, engine->env->clock.now_ns + REFUSED_NAP_NS);
	for (int i = 0; i < engine->carrier_count; i++)
		wake_ns = sluice_min(wake_ns,
				     engine->carriers[i]->ops->arm(engine->carriers[i], events));
	return wake_ns;
}

uint64_t sluice_engine_grace(struct sluice_engine *engine)
{
	uint64_t grace_ns = sluice_pipeline_is_busy(&engine->pipeline) || engine->holding ?
				    SLUICE_GRACE_LOCAL_NS :
				    SLUICE_NEVER;

	for (int i = 0; i < engine->carrier_count; i++)
		grace_ns =
			sluice_min(grace_ns, engine->carriers[i]->ops->grace(engine->carriers[i]));
	return grace_ns;
}

/* The copies are of sends that have completed, so they must not be lost with the engine. */
static void ask_peers_to_fetch(struct sluice_engine *engine)
{
	struct sluice_op *op;

	engine->fetch_due = false;
	sluice_list_for_each(&engine->active, op, link) {
		if (op->marks & SLUICE_MARK_FETCHABLE && !op->peer->asked_to_fetch) {
			op->peer->asked_to_fetch = true;
			sluice_peer_tell_word(op->peer, SLUICE_ENV_FETCH, 0, 0);
			sluice_peer_await(op->peer);
		}
	}
}

static void begin_closing(struct sluice_engine *engine)
{
	struct sluice_op *op;

	engine->closing = true;
	engine->fetch_due = true;
	sluice_rma_unexport(engine, NULL);
	sluice_list_for_each_safe(&engine->matchers[true].posted, op, link) {
		if (op->state == SLUICE_RECV_INVITED) {
			op->kind = SLUICE_OP_OWN;
			sluice_recv_cancel(op);
		}
	}
}

/* Whether a peer, a route or a device still needs the buffer of one of these operations. */
static bool any_in_use(struct sluice_list *ops)
{
	struct sluice_op *op;

	sluice_list_for_each(ops, op, link) {
		if (op->marks & SLUICE_MARK_FETCHABLE || sluice_op_is_writable(op) ||
		    op->transfer == SLUICE_TRANSFER_MOVING)
			return true;
	}
	return false;
}

bool sluice_engine_drained(struct sluice_engine *engine)
{
	bool drained = true;

	if (!engine->closing)
		begin_closing(engine);
	if (engine->fetch_due)
		ask_peers_to_fetch(engine);
	if (engine->holding || !sluice_rma_unexported(engine, NULL, true) ||
	    any_in_use(&engine->active) || any_in_use(&engine->matchers[true].posted))
		return false;
	for (int i = 0; i < engine->carrier_count; i++) {
		struct sluice_carrier *carrier = engine->carriers[i];

		drained &= !carrier->ops->drained || carrier->ops->drained(carrier);
	}
	return drained;
}

static void drop_ops(struct sluice_list *ops)
{
	struct sluice_op *op;

	sluice_list_for_each_safe(ops, op, link) {
		struct sluice_op *buffer =
			op->marks & SLUICE_MARK_CHILD ? sluice_multi_leave(op) : NULL;

		sluice_op_discard(op);
		if (buffer)
			sluice_op_discard(buffer);
	}
}

static void drop_messages(struct sluice_list *messages)
{
	struct sluice_unexpected *message;

	sluice_list_for_each_safe(messages, message, link)
		sluice_unexpected_free(message);
}

void sluice_engine_close(struct sluice_engine *engine)
{
	struct sluice_peer *peer;
	struct sluice_op *op;

	/*
	 * Unexpose while the lanes exist, and close the carriers before freeing their operations.
	 */
	sluice_list_for_each(&engine->active, op, link)
		sluice_op_unexpose(op);
	sluice_list_for_each(&engine->matchers[true].posted, op, link)
		sluice_op_unexpose(op);
	sluice_rma_close(engine);
	sluice_deferred_drop(engine);
	for (int i = engine->carrier_count; i--;)
		engine->carriers[i]->ops->close(engine->carriers[i]);
	drop_ops(&engine->active);
	drop_messages(&engine->claimed);
	sluice_index_clear(&engine->claimed_by_context);
	for (int tagged = 0; tagged < 2; tagged++) {
		sluice_matcher_free(&engine->matchers[tagged]);
		drop_ops(&engine->matchers[tagged].posted);
		drop_messages(&engine->matchers[tagged].unexpected);
	}
	sluice_peer_table_for_each(&engine->peers, peer) {
		sluice_describe_free(peer);
		sluice_rma_forget_peer(peer);
		sluice_pipeline_free(peer);
		free(peer->invites);
	}
	sluice_peer_table_free(&engine->peers);
	sluice_table_free(&engine->neighbours);
	sluice_table_free(&engine->descriptions);
	free(engine->autotuners);
}
