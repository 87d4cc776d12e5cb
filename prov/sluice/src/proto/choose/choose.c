#include "proto/choose/choose.h"

int sluice_choose_forced(const struct sluice_peer *peer, bool sending, uint64_t tag, uint64_t len)
{
	const struct sluice_env *env = peer->engine->env;
	const struct sluice_addr *own = &env->addr, *other = &peer->route->addr;

	if (likely(!peer->engine->profile) || env->settings->protocol != SLUICE_UNSET)
		return env->settings->protocol;
	return sluice_profile_find(peer->engine->profile, sluice_addr_rank(sending ? own : other),
				   sluice_addr_rank(sending ? other : own), tag, len);
}

enum sluice_protocol sluice_choose(struct sluice_cost_inputs *inputs, int forced)
{
	enum sluice_protocol best = SLUICE_STREAM;
	uint64_t least = SLUICE_IMPOSSIBLE;

	if (inputs->way == SLUICE_WAY_STAGED)
		inputs->exposable = inputs->invited_to_write = inputs->may_copy = false;
	if (forced == SLUICE_UNSET && inputs->way == SLUICE_WAY_DIRECT)
		forced = SLUICE_READ;
	/*
	 * The model counts each message's waits in full, but in a wide fan-out they overlap and
	 * only CPU time matters. Where a CPU copies, `read` takes the least: one copy, and no
	 * buffer.
	 */
	if (forced == SLUICE_UNSET && inputs->fans_out && !inputs->costs->offloaded)
		forced = SLUICE_READ;
	if (forced != SLUICE_UNSET && sluice_protocol_cost(forced, inputs) != SLUICE_IMPOSSIBLE)
		return forced;
	if (inputs->len <= SLUICE_ALWAYS_BUFFERED && inputs->budgeted)
		return SLUICE_EAGER;
	if (inputs->len <= SLUICE_ALWAYS_BUFFERED && inputs->may_copy)
		return SLUICE_HYBRID;
	/* In an exchange, completing early frees nobody, and lets the ranks fall out of step. */
	inputs->may_copy &= !inputs->exchanges || !inputs->costs->copy_ps_per_byte;
	for (int protocol = 0; protocol < SLUICE_PROTOCOLS; protocol++) {
		uint64_t cost = sluice_protocol_cost(protocol, inputs);

		if (cost < least) {
			least = cost;
			best = protocol;
		}
	}
	return best;
}

bool sluice_choose_rma_copy(const struct sluice_cost_inputs *inputs)
{
	if (inputs->way != SLUICE_WAY_ESTIMATED)
		return inputs->way == SLUICE_WAY_DIRECT;
	return inputs->len > SLUICE_ALWAYS_BUFFERED &&
	       sluice_one_sided_ns(inputs) + inputs->costs->latency_ns < sluice_bulk_ns(inputs);
}

/* An invite must beat the protocol that the sender would probably choose without one. */
bool sluice_choose_invite(struct sluice_cost_inputs *inputs)
{
	uint64_t without = sluice_protocol_cost(sluice_choose(inputs, SLUICE_UNSET), inputs), with;

	inputs->invited = true;
	with = sluice_protocol_cost(SLUICE_INVITE, inputs);
	if (inputs->costs->copy_ps_per_byte) {
		inputs->invited_to_write = true;
		inputs->invited_to_write = sluice_protocol_cost(SLUICE_INVITE, inputs) < with;
		with = sluice_protocol_cost(SLUICE_INVITE, inputs);
	}
	/* The RTR costs an envelope, and may be wasted. RDMA latency is mostly not CPU time. */
	with += inputs->costs->offloaded ? inputs->costs->latency_ns / 4 :
					   2 * (uint64_t)inputs->costs->latency_ns;
	return with < without - without / 10;
}

/* Transfers with the same peer and traits cost the same, so they share their measurements. */
enum sluice_way sluice_choose_way(const struct sluice_op *op, size_t remote_blocks)
{
	const uint64_t traits[] = { op->kind, op->layout.len,
				    sluice_layout_block_count(&op->layout), remote_blocks };
	uint64_t name = op->peer->incarnation;

	if (op->layout.len <= SLUICE_ALWAYS_BUFFERED || !sluice_peer_best_path(op->peer))
		return SLUICE_WAY_ESTIMATED;
	for (size_t i = 0; i < ARRAY_SIZE(traits); i++)
		name = name * 0x9e3779b97f4a7c15 + traits[i];
	return sluice_autotuner_use(&op->engine->autotuners, name, &op->engine->env->clock);
}
