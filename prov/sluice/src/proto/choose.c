/* The chooser: costs each protocol for one message, from what it has learnt of both sides. */
#include "proto/protocol.h"

/* Time lost by a side that computes after it posts counts more: the other side would only wait. */
#define BUSY_SIDE_WEIGHT 4

const struct sluice_protocol_ops *const sluice_protocols[SLUICE_PROTOCOLS] = {
	[SLUICE_EAGER] = &sluice_eager,	  [SLUICE_HYBRID] = &sluice_hybrid,
	[SLUICE_STREAM] = &sluice_stream, [SLUICE_READ] = &sluice_read,
	[SLUICE_WRITE] = &sluice_write,	  [SLUICE_INVITE] = &sluice_invite,
};

/* A side's waiting overlaps with its computing, up to away_ns. Its CPU work always counts. */
static uint64_t side_cost(const struct sluice_case *known, struct sluice_effort effort,
			  uint64_t away_ns)
{
	uint64_t waiting_ns =
		effort.elapsed_ns - sluice_min(effort.elapsed_ns, effort.work_ns + away_ns);

	return (effort.work_ns + waiting_ns) *
	       (away_ns > sluice_bulk_ns(known) ? BUSY_SIDE_WEIGHT : 1);
}

uint64_t sluice_cost(const struct sluice_case *known, struct sluice_effort sender,
		     struct sluice_effort receiver)
{
	return side_cost(known, sender, known->sender_away_ns) +
	       side_cost(known, receiver, known->receiver_away_ns);
}

int sluice_choose_forced(const struct sluice_peer *peer, bool sending, uint64_t tag, uint64_t len)
{
	const struct sluice_env *env = peer->engine->env;
	const struct sluice_addr *own = &env->addr, *other = &peer->route->addr;

	if (likely(!peer->engine->profile) || env->settings->protocol != SLUICE_UNSET)
		return env->settings->protocol;
	return sluice_profile_find(peer->engine->profile, sluice_addr_rank(sending ? own : other),
				   sluice_addr_rank(sending ? other : own), tag, len);
}

enum sluice_protocol sluice_choose(const struct sluice_case *known, int forced)
{
	enum sluice_protocol best = SLUICE_STREAM;
	uint64_t least = SLUICE_IMPOSSIBLE;

	if (forced != SLUICE_UNSET && sluice_protocols[forced]->cost(known) != SLUICE_IMPOSSIBLE)
		return forced;
	if (known->len <= SLUICE_ALWAYS_BUFFERED && known->budgeted)
		return SLUICE_EAGER;
	if (known->len <= SLUICE_ALWAYS_BUFFERED && known->may_copy)
		return SLUICE_HYBRID;
	for (int protocol = 0; protocol < SLUICE_PROTOCOLS; protocol++) {
		uint64_t cost = sluice_protocols[protocol]->cost(known);

		if (cost < least) {
			least = cost;
			best = protocol;
		}
	}
	return best;
}
