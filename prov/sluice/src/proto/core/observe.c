#include "proto/core/observe.h"

#include "proto/core/peer.h"

/* Bounds how long a snapshot holds the endpoint's lock. The oldest waits say the most anyway. */
#define MOST_WAITS_WALKED 4096

/* A probe that has not been repeated for this long no longer counts as waiting. */
#define PROBE_LAPSE_NS (500 * SLUICE_MS)

void sluice_observe_send(struct sluice_op *op, size_t len)
{
	op->marks |= SLUICE_MARK_TRACED;
	op->traced = (struct sluice_op_trace){
		.peer = op->peer,
		.len = len,
		.number = op->peer->messages_sent,
		.protocol = SLUICE_EAGER,
	};
	sluice_trace_mark(op->engine->trace, &op->traced.mark);
}

void sluice_observe_receive(struct sluice_op *op)
{
	op->marks |= SLUICE_MARK_TRACED;
	op->traced = (struct sluice_op_trace){ .any_source = !op->source };
	sluice_trace_mark(op->engine->trace, &op->traced.mark);
}

void sluice_observe_choice(struct sluice_op *op, enum sluice_protocol protocol, uint64_t room)
{
	op->traced.protocol = protocol;
	op->traced.room = sluice_min(room, UINT32_MAX);
}

void sluice_observe_match(struct sluice_op *op, struct sluice_peer *peer, uint32_t number)
{
	struct sluice_clock *clock = &op->engine->env->clock;

	/* A claim, or a piece of a multi-receive buffer, counts as posted when it matches. */
	if (!(op->marks & SLUICE_MARK_TRACED))
		op->traced = (struct sluice_op_trace){ .mark.post_ns = clock->read(clock),
						       .any_source = true };
	op->marks |= SLUICE_MARK_TRACED;
	op->traced.peer = peer;
	op->traced.len = op->entry.len;
	op->traced.number = number;
}

void sluice_observe_handover(struct sluice_op *heir, const struct sluice_op *op)
{
	heir->traced = op->traced;
	sluice_trace_move(op->engine->trace, &op->traced.mark, &heir->traced.mark);
}

void sluice_observe_finish(struct sluice_op *op)
{
	const struct sluice_op_trace *traced = &op->traced;
	bool sending = op->kind == SLUICE_OP_SEND;
	struct sluice_trace_message message;
	const struct sluice_costs *costs;
	struct sluice_route *route;

	op->marks &= ~SLUICE_MARK_TRACED;
	/* An endpoint that is closing has ended its trace. */
	if (!op->engine->trace || (op->marks & SLUICE_MARK_FAILED && op->err != -FI_ETRUNC))
		return;
	route = traced->peer->route;
	costs = sluice_costs_for(sluice_peer_costs(traced->peer), traced->len);
	message = (struct sluice_trace_message){
		.kind = sending ? SLUICE_RECORD_SEND : SLUICE_RECORD_RECV,
		.protocol = traced->protocol,
		.confirmed = op->marks & SLUICE_MARK_CONFIRM,
		.any_source = traced->any_source,
		.number = traced->number,
		.tag = sending ? op->sent_tag : op->entry.tag,
		.len = traced->len,
		.peer = &route->addr,
		.costs = {
			.latency_ns = costs->latency_ns,
			.bulk_ps_per_byte = costs->bulk_ps_per_byte,
			.copy_ps_per_byte = costs->copy_ps_per_byte,
			.copy_setup_ns = costs->copy_setup_ns,
			.room = traced->room,
			.link = route->carrier->kind,
			.offloaded = costs->offloaded,
			.slows_rewriting = costs->slows_rewriting,
		},
	};
	sluice_trace_complete(op->engine->trace, &traced->mark, &message);
}

static bool has_lapsed(const struct sluice_missed_probe *probe, uint64_t now_ns)
{
	return now_ns > probe->missed_ns + PROBE_LAPSE_NS;
}

void sluice_observe_probe(struct sluice_engine *engine, uint64_t source, uint64_t tag, bool found)
{
	struct sluice_probes *probes = &engine->probes;
	struct sluice_missed_probe *slot = probes->missed, *end = slot + probes->count;
	uint64_t now_ns = engine->env->clock.now_ns;

	if (found) {
		probes->count = 0;
		return;
	}
	while (slot < end && slot->source != source && !has_lapsed(slot, now_ns))
		slot++;
	if (slot == probes->missed + ARRAY_SIZE(probes->missed)) {
		/* The last entry stands for all the sources that do not fit, as any source. */
		slot--;
		source = 0;
	} else if (slot == end) {
		probes->count++;
	}
	*slot = (struct sluice_missed_probe){ source, tag, now_ns };
}

static void add_active(struct sluice_status *status, const struct sluice_op *op)
{
	const struct sluice_addr *peer = &op->peer->route->addr;

	if (op->kind == SLUICE_OP_SEND)
		sluice_status_add_wait(status, peer, SLUICE_WAIT_SEND, op->sent_tag,
				       op->layout.len);
	else if (op->kind == SLUICE_OP_RECV)
		sluice_status_add_wait(status, peer, SLUICE_WAIT_RECEIVE, op->entry.tag,
				       op->layout.len);
	else if (op->kind == SLUICE_OP_WRITE || op->kind == SLUICE_OP_READ)
		sluice_status_add_wait(status, peer,
				       op->entry.flags & FI_ATOMIC ? SLUICE_WAIT_ATOMIC :
				       op->kind == SLUICE_OP_READ  ? SLUICE_WAIT_READ :
								     SLUICE_WAIT_WRITE,
				       0, 0);
}

void sluice_observe_waits(struct sluice_engine *engine, struct sluice_status *status,
			  const struct sluice_addr *(*find_address)(struct sluice_engine *engine,
								    uint64_t incarnation))
{
	size_t walked = 0;
	struct sluice_op *op;

	/* Probes come first: they are current, while the rest may have been posted long ago. */
	for (unsigned int i = 0; i < engine->probes.count; i++) {
		const struct sluice_missed_probe *probe = &engine->probes.missed[i];

		if (!has_lapsed(probe, status->now_ns))
			sluice_status_add_wait(
				status, probe->source ? find_address(engine, probe->source) : NULL,
				SLUICE_WAIT_PROBE, probe->tag, 0);
	}
	sluice_list_for_each(&engine->active, op, link) {
		if (++walked > MOST_WAITS_WALKED)
			break;
		add_active(status, op);
	}
	for (int tagged = 1; tagged >= 0; tagged--) {
		walked = 0;
		sluice_list_for_each(&engine->matchers[tagged].posted, op, link) {
			if (++walked > MOST_WAITS_WALKED) {
				status->waits_omitted +=
					engine->matchers[tagged].posted_count - MOST_WAITS_WALKED;
				break;
			}
			/* MPIs keep multi-receive buffers posted, and never wait for them. */
			if (!(op->marks & SLUICE_MARK_MULTI))
				sluice_status_add_wait(
					status,
					op->source ? find_address(engine, op->source) : NULL,
					SLUICE_WAIT_RECEIVE, op->entry.tag, op->layout.len);
		}
	}
}
