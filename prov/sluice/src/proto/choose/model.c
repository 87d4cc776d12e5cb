/* What each protocol would cost for one message. These are pure functions of their inputs. */
#include "proto/choose/choose.h"

/* Time lost by a side that computes after it posts counts more: the other side would only wait. */
#define BUSY_SIDE_WEIGHT 4
/* Without one-sided reads, the sender's CPU must send the copy, and it may be busy computing. */
#define COMPUTING_SENDER_NS (1 * SLUICE_MS)
/* To wake a computing side's progress thread, besides two round trips. */
#define WAKE_UP_NS (60 * SLUICE_US)
/*
 * On RDMA a longer copy needs as much pinned memory again, and the NIC cannot start until the whole
 * copy is made. It pays only if it is over before a late receiver would have read the original.
 */
#define LONGEST_OFFLOADED (256 * SLUICE_KIB)

/* What a message costs one side: CPU time, and the time until its part is over. */
struct effort {
	uint64_t work_ns, elapsed_ns;
};

/* A side's waiting overlaps with its computing, up to away_ns. Its CPU work always counts. */
static uint64_t side_cost(const struct sluice_cost_inputs *inputs, struct effort effort,
			  uint64_t away_ns)
{
	uint64_t waiting_ns =
		effort.elapsed_ns - sluice_min(effort.elapsed_ns, effort.work_ns + away_ns);

	return (effort.work_ns + waiting_ns) *
	       (away_ns > sluice_bulk_ns(inputs) ? BUSY_SIDE_WEIGHT : 1);
}

static uint64_t both_sides(const struct sluice_cost_inputs *inputs, struct effort sender,
			   struct effort receiver)
{
	return side_cost(inputs, sender, inputs->sender_away_ns) +
	       side_cost(inputs, receiver, inputs->receiver_away_ns);
}

/*
 * How long one side's computing holds up the other, which itself computes for `own_ns` and then
 * wakes the first side's progress thread. The steps of an RDMA transfer mostly wake nobody.
 */
static uint64_t held_up_ns(const struct sluice_cost_inputs *inputs, uint64_t computes_ns,
			   uint64_t own_ns)
{
	if (inputs->costs->offloaded)
		return computes_ns;
	return sluice_min(computes_ns,
			  own_ns + WAKE_UP_NS + 4 * (uint64_t)inputs->costs->latency_ns);
}

static uint64_t push_cost(const struct sluice_cost_inputs *inputs)
{
	uint64_t bulk_ns = sluice_bulk_ns(inputs);
	struct effort sender = { bulk_ns, bulk_ns };
	struct effort receiver = { bulk_ns, bulk_ns + inputs->costs->latency_ns };

	/* The part beyond `room` moves only while both sides, or their progress threads, poll. */
	if (inputs->len > inputs->room) {
		sender.elapsed_ns +=
			inputs->late_ns +
			held_up_ns(inputs, inputs->receiver_away_ns,
				   inputs->sender_away_ns -
					   sluice_min(inputs->sender_away_ns, inputs->late_ns));
		receiver.elapsed_ns +=
			held_up_ns(inputs, inputs->sender_away_ns, inputs->receiver_away_ns);
	}
	/* On RDMA, each chunk is offered, read and released, and the sender waits for all three. */
	if (inputs->len > inputs->room && inputs->costs->offloaded) {
		sender.elapsed_ns += 4 * (uint64_t)inputs->costs->latency_ns;
		receiver.elapsed_ns += 2 * (uint64_t)inputs->costs->latency_ns;
	}
	return both_sides(inputs, sender, receiver);
}

static uint64_t eager_cost(const struct sluice_cost_inputs *inputs)
{
	/* An unexpected payload is copied once more, if the receiver polls before it posts. */
	uint64_t risk_ns = sluice_memcpy_ns(inputs) / (inputs->late_ns ? 2 : 16);

	return inputs->budgeted ? push_cost(inputs) + risk_ns : SLUICE_IMPOSSIBLE;
}

static uint64_t hybrid_cost(const struct sluice_cost_inputs *inputs)
{
	uint64_t copy_ns = sluice_memcpy_ns(inputs),
		 trip_ns = 2 * (uint64_t)inputs->costs->latency_ns;
	struct effort sender = { copy_ns, copy_ns }, receiver;

	if (!inputs->may_copy)
		return SLUICE_IMPOSSIBLE;
	if (inputs->costs->offloaded && inputs->len > LONGEST_OFFLOADED &&
	    (!inputs->late_ns || inputs->late_ns + sluice_one_sided_ns(inputs) < copy_ns))
		return SLUICE_IMPOSSIBLE - 1; /* only if forced */
	if (inputs->costs->copy_ps_per_byte) {
		uint64_t read_ns = sluice_one_sided_ns(inputs) - inputs->blocks_ns;

		receiver.elapsed_ns = read_ns + trip_ns;
		receiver.work_ns = inputs->costs->offloaded ? 0 : read_ns;
	} else {
		receiver.work_ns = sluice_bulk_ns(inputs);
		receiver.elapsed_ns = receiver.work_ns + trip_ns + COMPUTING_SENDER_NS;
		sender.work_ns += receiver.work_ns;
	}
	receiver.elapsed_ns += copy_ns - sluice_min(copy_ns, inputs->late_ns);
	if (!inputs->late_ns)
		receiver.elapsed_ns += inputs->receiver_away_ns;
	return both_sides(inputs, sender, receiver);
}

/* From the send's post until the receiver acts on the RTS. */
static uint64_t until_rts_seen_ns(const struct sluice_cost_inputs *inputs)
{
	return inputs->late_ns ?:
				 held_up_ns(inputs, inputs->receiver_away_ns, inputs->sender_away_ns);
}

/* From the send's post until the sender acts on a CTS. */
static uint64_t until_cts_seen_ns(const struct sluice_cost_inputs *inputs)
{
	return sluice_max(inputs->sender_away_ns, until_rts_seen_ns(inputs));
}

/* From the receive's post until the sender, or its progress thread, acts on a CTS. */
static uint64_t wait_for_sender_ns(const struct sluice_cost_inputs *inputs)
{
	return held_up_ns(inputs,
			  inputs->sender_away_ns -
				  sluice_min(inputs->sender_away_ns, inputs->late_ns),
			  inputs->receiver_away_ns);
}

static uint64_t stream_cost(const struct sluice_cost_inputs *inputs)
{
	uint64_t bulk_ns = sluice_bulk_ns(inputs), latency_ns = inputs->costs->latency_ns;
	struct effort sender = { bulk_ns, bulk_ns + 2 * latency_ns };
	struct effort receiver = { bulk_ns, bulk_ns + 3 * latency_ns };

	sender.elapsed_ns += until_cts_seen_ns(inputs);
	if (inputs->late_ns && inputs->len > inputs->room)
		sender.elapsed_ns += held_up_ns(inputs, inputs->receiver_away_ns, 0);
	receiver.elapsed_ns += wait_for_sender_ns(inputs);
	return both_sides(inputs, sender, receiver);
}

/* What it costs the sender later that the receiver has read `len` bytes of its buffer. */
static uint64_t rewriting_ns(const struct sluice_cost_inputs *inputs, uint64_t len)
{
	return inputs->costs->slows_rewriting ? len * inputs->costs->copy_ps_per_byte / 1000 : 0;
}

static uint64_t read_cost(const struct sluice_cost_inputs *inputs)
{
	uint64_t copy_ns = sluice_one_sided_ns(inputs), latency_ns = inputs->costs->latency_ns;
	struct effort sender = { 0, until_rts_seen_ns(inputs) + copy_ns + 2 * latency_ns };
	struct effort receiver = { inputs->costs->offloaded ? 0 : copy_ns, copy_ns + latency_ns };

	if (!inputs->costs->copy_ps_per_byte || !inputs->exposable)
		return SLUICE_IMPOSSIBLE;
	/* A receiver that posted first reads when it next polls, or is woken from its computing. */
	if (!inputs->late_ns)
		receiver.elapsed_ns += inputs->receiver_away_ns;
	/*
	 * A late receiver starts the RDMA read at once, but sends the FIN only when it next polls.
	 */
	else if (inputs->costs->offloaded)
		sender.elapsed_ns += inputs->receiver_away_ns;
	return both_sides(inputs, sender, receiver) + rewriting_ns(inputs, inputs->len);
}

static uint64_t write_cost_with(const struct sluice_cost_inputs *inputs, uint64_t copy_ns,
				bool shared)
{
	uint64_t latency_ns = inputs->costs->latency_ns;
	struct effort sender = { inputs->costs->offloaded ? 0 : copy_ns,
				 copy_ns + (shared ? 4 : 2) * latency_ns };
	struct effort receiver = { shared ? copy_ns : 0, copy_ns + 3 * latency_ns };

	sender.elapsed_ns += until_cts_seen_ns(inputs);
	receiver.elapsed_ns += wait_for_sender_ns(inputs);
	if (!inputs->late_ns)
		receiver.elapsed_ns += inputs->receiver_away_ns;
	/* In a shared write, the sender completes only after the receiver has answered. */
	else if (shared)
		sender.elapsed_ns += held_up_ns(inputs, inputs->receiver_away_ns, 0);
	return both_sides(inputs, sender, receiver) +
	       rewriting_ns(inputs, shared ? inputs->len / 2 : 0);
}

static uint64_t whole_write_cost(const struct sluice_cost_inputs *inputs)
{
	return write_cost_with(inputs, sluice_one_sided_ns(inputs), false);
}

static uint64_t shared_write_cost(const struct sluice_cost_inputs *inputs)
{
	if (inputs->costs->offloaded || inputs->blocks_ns)
		return SLUICE_IMPOSSIBLE;
	return write_cost_with(
		inputs, (sluice_one_sided_ns(inputs) + inputs->costs->copy_setup_ns) / 2, true);
}

static uint64_t write_cost(const struct sluice_cost_inputs *inputs)
{
	if (!inputs->costs->copy_ps_per_byte || !inputs->exposable)
		return SLUICE_IMPOSSIBLE;
	return sluice_min(whole_write_cost(inputs), shared_write_cost(inputs));
}

static uint64_t invite_cost(const struct sluice_cost_inputs *inputs)
{
	uint64_t copy_ns = sluice_one_sided_ns(inputs), told_ns = copy_ns;
	struct sluice_cost_inputs punctual = *inputs;

	if (!inputs->invited)
		return SLUICE_IMPOSSIBLE;
	punctual.late_ns = 0;
	if (!inputs->invited_to_write)
		return push_cost(&punctual);
	/*
	 * The FIN of an RDMA write leaves only when the sender next polls, and no peer wakes it for
	 * that. The receiver posted earlier, by any amount, so it may wait for all of that time.
	 */
	if (inputs->costs->offloaded && inputs->sender_away_ns > copy_ns)
		told_ns = inputs->sender_away_ns + inputs->receiver_away_ns;
	/*
	 * An invited sender is the later side, so CPU time taken from its computing counts double.
	 */
	if (!inputs->costs->offloaded && inputs->sender_away_ns)
		copy_ns *= 2;
	return both_sides(inputs,
			  (struct effort){ inputs->costs->offloaded ? 0 : copy_ns, copy_ns },
			  (struct effort){ 0, told_ns + inputs->costs->latency_ns });
}

bool sluice_sharing_pays(const struct sluice_cost_inputs *inputs)
{
	return shared_write_cost(inputs) < whole_write_cost(inputs);
}

uint64_t sluice_protocol_cost(enum sluice_protocol protocol,
			      const struct sluice_cost_inputs *inputs)
{
	static uint64_t (*const costs[SLUICE_PROTOCOLS])(
		const struct sluice_cost_inputs *inputs) = {
		[SLUICE_EAGER] = eager_cost,   [SLUICE_HYBRID] = hybrid_cost,
		[SLUICE_STREAM] = stream_cost, [SLUICE_READ] = read_cost,
		[SLUICE_WRITE] = write_cost,   [SLUICE_INVITE] = invite_cost,
	};

	return costs[protocol](inputs);
}
