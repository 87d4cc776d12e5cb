/* Peers: choosing their routes, dispatching their envelopes, and handling their loss. */
#include <stdlib.h>

#include "base/log.h"
#include "proto/engine.h"
#include "proto/layout/scheme.h"
#include "proto/msg/internal.h"
#include "proto/transfer/pipeline.h"

/* With more operations than this in a list, it is cheaper to check on every peer. */
#define CHECK_LIMIT 4096

static const struct {
	sluice_handler *handle;
	size_t least_len;
} handlers[SLUICE_ENV_TYPES] = {
	[SLUICE_ENV_MESSAGE] = { sluice_on_message, sizeof(struct sluice_wire_message) },
	[SLUICE_ENV_RTS] = { sluice_on_rts, sizeof(struct sluice_wire_rts) },
	[SLUICE_ENV_CTS] = { sluice_on_cts, sizeof(struct sluice_wire_cts) },
	[SLUICE_ENV_FIN] = { sluice_on_fin, sizeof(struct sluice_wire_fin) },
	[SLUICE_ENV_RTR] = { sluice_on_rtr, sizeof(struct sluice_wire_rtr) },
	[SLUICE_ENV_REVOKE] = { sluice_on_revoke, sizeof(struct sluice_wire_word) },
	[SLUICE_ENV_REVOKED] = { sluice_on_revoked, sizeof(struct sluice_wire_word) },
	[SLUICE_ENV_BUDGET] = { sluice_on_budget, sizeof(struct sluice_wire_word) },
	[SLUICE_ENV_FETCH] = { sluice_on_fetch, sizeof(struct sluice_wire_word) },
	[SLUICE_ENV_WRITE] = { sluice_on_rma, sizeof(struct sluice_wire_rma) },
	[SLUICE_ENV_READ] = { sluice_on_rma, sizeof(struct sluice_wire_rma) },
	[SLUICE_ENV_ATOMIC] = { sluice_on_rma, sizeof(struct sluice_wire_rma) },
	[SLUICE_ENV_SHAPE] = { sluice_on_shape, sizeof(struct sluice_wire_shape) },
	[SLUICE_ENV_CHUNK] = { sluice_on_chunk, sizeof(struct sluice_wire_chunk) },
	[SLUICE_ENV_CHUNK_ACK] = { sluice_on_chunk_ack, sizeof(struct sluice_wire_word) },
	[SLUICE_ENV_CONTROL] = { sluice_on_control, sizeof(struct sluice_wire_control) },
	[SLUICE_ENV_EXPORT] = { sluice_on_export, sizeof(struct sluice_wire_export) },
	[SLUICE_ENV_UNEXPORT] = { sluice_on_unexport, SLUICE_WIRE_UNEXPORT_LEN },
	[SLUICE_ENV_UNEXPORTED] = { sluice_on_unexported, SLUICE_WIRE_UNEXPORT_LEN },
};

static SLUICE_NOINLINE bool dispatch(struct sluice_peer *peer, const void *envelope, size_t len)
{
	uint8_t type = len ? *(const uint8_t *)envelope : 0;

	if (!type || type >= SLUICE_ENV_TYPES || len < handlers[type].least_len)
		return sluice_peer_malformed(peer);
	if (likely(handlers[type].handle(peer, envelope, len)))
		return true;
	sluice_log_waiting_for_memory();
	return false;
}

/* The entry point for every arriving envelope, which has not been validated yet. */
static bool on_envelope(struct sluice_peer *peer, const void *envelope, size_t len)
{
	const struct sluice_wire_message *message = envelope;

	if (likely(len - sizeof(*message) <= SLUICE_TINY && message->type == SLUICE_ENV_MESSAGE))
		return sluice_recv_tiny(peer, message, len - sizeof(*message));
	return dispatch(peer, envelope, len);
}

static int find_route(struct sluice_engine *engine, const struct sluice_addr *addr,
		      struct sluice_route **route)
{
	char text[SLUICE_ADDR_TEXT];

	for (int i = 0; i < engine->carrier_count; i++) {
		struct sluice_carrier *carrier = engine->carriers[i];
		int err = carrier->ops->connect ? carrier->ops->connect(carrier, addr, route) :
						  -FI_EHOSTUNREACH;

		if (err != -FI_EHOSTUNREACH)
			return err;
	}
	sluice_log_once(
		"no link reaches %s; give every host a common link, and the same FI_SLUICE_LINKS",
		sluice_addr_describe(addr, text));
	return -FI_EHOSTUNREACH;
}

/* Containers may give two processes the same pid, but a launcher gives them different ranks. */
static uint64_t process_of(const struct sluice_addr *addr)
{
	return (uint64_t)addr->rank << 32 | addr->pid;
}

/* Without memory a process may be counted twice, which errs on the safe side. */
static void count_neighbour(struct sluice_engine *engine, const struct sluice_addr *addr)
{
	struct sluice_env *env = engine->env;

	if (addr->machine != env->addr.machine || process_of(addr) == process_of(&env->addr) ||
	    sluice_table_find(&engine->neighbours, process_of(addr)))
		return;
	sluice_table_insert(&engine->neighbours, process_of(addr), engine);
	env->host_peers++;
}

static void count_peer(struct sluice_engine *engine, const struct sluice_route *route)
{
	struct sluice_env *env = engine->env;

	env->counters.shm_peers += route->carrier->kind == SLUICE_LINK_SHM;
	env->counters.verbs_peers += route->carrier->kind == SLUICE_LINK_VERBS;
	env->counters.udp_peers += route->carrier->kind == SLUICE_LINK_UDP;
	count_neighbour(engine, &route->addr);
}

int sluice_peer_get(struct sluice_engine *engine, const struct sluice_addr *addr,
		    struct sluice_peer **found)
{
	struct sluice_route *route;
	struct sluice_peer *peer;
	int err;

	*found = sluice_peer_table_find(&engine->peers, addr->incarnation);
	if (*found)
		return 0;
	err = find_route(engine, addr, &route);
	if (err)
		return err;
	peer = sluice_peer_table_add(&engine->peers, addr->incarnation);
	if (!peer)
		return -FI_ENOMEM;
	peer->route = route;
	peer->engine = engine;
	peer->budget = sluice_budget_first(engine);
	peer->share = SLUICE_FIRST_BUDGET;
	sluice_list_init(&peer->named);
	route->peer = peer;
	count_peer(engine, route);
	*found = peer;
	return 0;
}

static bool on_meet(void *owner, struct sluice_route *route)
{
	int err = sluice_peer_get(owner, &route->addr, &route->peer);

	if (err == -FI_ENOMEM)
		sluice_log_waiting_for_memory();
	return !err;
}

/* Receives from a peer that closed normally stay posted, since programs often leave some behind. */
static void end_posted(struct sluice_op *op, struct sluice_peer *peer)
{
	if (op->state == SLUICE_RECV_REVOKING)
		sluice_recv_abort(op, -FI_ECANCELED);
	else if (peer->err != -FI_ESHUTDOWN)
		sluice_recv_abort(op, peer->err);
	else if (sluice_recv_is_invited(op))
		sluice_invite_settle(op, NULL);
}

static void end_active(struct sluice_op *op, struct sluice_peer *peer)
{
	sluice_op_fail(op, peer->err);
	if (op->transfer != SLUICE_TRANSFER_MOVING)
		sluice_op_finish(op);
}

static void on_lost(struct sluice_peer *peer, struct sluice_route *route, int err)
{
	struct sluice_engine *engine = peer->engine;
	char text[SLUICE_ADDR_TEXT];
	struct sluice_op *op;

	if (route != peer->route) {
		peer->route->ops->abandon(peer->route, err);
		return;
	}
	peer->err = err;
	if (err != -FI_ESHUTDOWN)
		sluice_counters_of(engine)->dead_peers++;
	if (err == -FI_ENOMEM)
		sluice_log_once("out of memory while answering %s, so operations with it fail; "
				"raise the memory limit",
				sluice_addr_describe(&route->addr, text));
	sluice_pipeline_lose(peer);
	sluice_list_for_each_safe(&engine->active, op, link) {
		if (op->peer == peer)
			end_active(op, peer);
	}
	for (int tagged = 0; tagged < 2; tagged++) {
		sluice_list_for_each_safe(&engine->matchers[tagged].posted, op, link) {
			if (op->source == peer->incarnation)
				end_posted(op, peer);
		}
	}
}

/* Checks on the peers of up to `limit` operations in each list. False if there are more. */
static bool check_by_operation(struct sluice_engine *engine, size_t limit)
{
	size_t left = limit;
	struct sluice_op *op;

	sluice_list_for_each_safe(&engine->active, op, link) {
		if (!left--)
			return false;
		if (op->peer->err)
			end_active(op, op->peer);
		else
			op->peer->route->ops->expect(op->peer->route);
	}
	for (int tagged = 0; tagged < 2; tagged++) {
		left = limit;
		sluice_list_for_each_safe(&engine->matchers[tagged].posted, op, link) {
			struct sluice_peer *peer =
				sluice_peer_table_find(&engine->peers, op->source);

			if (!left--)
				return false;
			if (peer && peer->err)
				end_posted(op, peer);
			else if (peer)
				peer->route->ops->expect(peer->route);
		}
	}
	return true;
}

void sluice_peers_check(struct sluice_engine *engine)
{
	struct sluice_peer *peer;
	bool any_dead = false;

	if (check_by_operation(engine, CHECK_LIMIT))
		return;
	sluice_peer_table_for_each(&engine->peers, peer) {
		if (!peer->err)
			peer->route->ops->expect(peer->route);
		any_dead |= peer->err && peer->err != -FI_ESHUTDOWN;
	}
	/* Operations may have been posted for a dead peer since it was lost. */
	if (any_dead)
		check_by_operation(engine, SIZE_MAX);
}

const struct sluice_upcalls sluice_engine_upcalls = {
	.meet = on_meet,
	.envelope = on_envelope,
	.land = sluice_transfer_land,
	.lost = on_lost,
};
