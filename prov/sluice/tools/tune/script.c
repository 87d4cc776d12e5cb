/* Turns a timeline into the script that a replay follows. */
#include <stdlib.h>

#include "tune/replay.h"

#define MOST_MESSAGES 150000
#define MOST_STRETCHES 4
#define MESSAGES_A_STRETCH 256 /* for each member, so that its edges matter little */
#define TIME_BINS 65536
#define MOST_CHUNKS 8
#define LONG_POST_NS 300

/* Keeps sums of a damaged trace's costs far from overflowing. */
#define LONGEST_STEP_NS (10 * SLUICE_SECOND)

struct traced_step {
	int64_t begin, finish;
	uint32_t member, end;
	bool waits;
};

static bool is_paired_send(const struct sluice_end *end)
{
	return end->sending && end->partner != SLUICE_UNPAIRED;
}

/* Which bins of time a script takes its messages from. */
struct sample {
	int64_t begin, bin_ns;
	uint32_t sends[TIME_BINS];
	bool taken[TIME_BINS];
};

static size_t bin_of(const struct sample *sample, const struct sluice_end *send)
{
	return (size_t)((send->post - sample->begin) / sample->bin_ns);
}

static void choose_sample(struct sample *sample, const struct sluice_timeline *timeline)
{
	size_t stretches =
		sluice_clamp(MOST_MESSAGES / MESSAGES_A_STRETCH / timeline->job.process_count, 1,
			     MOST_STRETCHES);
	size_t period = timeline->pairs / stretches + 1, length = MOST_MESSAGES / stretches;
	size_t margin = (period - sluice_min(period, length)) / 2, before = 0;

	sample->begin = INT64_MAX;
	for (size_t i = 0; i < timeline->count; i++)
		sample->begin = sluice_earlier(sample->begin, timeline->ends[i].post);
	sample->bin_ns = timeline->span_ns / TIME_BINS + 1;
	for (size_t i = 0; i < timeline->count; i++) {
		if (is_paired_send(&timeline->ends[i]))
			sample->sends[bin_of(sample, &timeline->ends[i])]++;
	}
	for (size_t bin = 0; bin < TIME_BINS; bin++) {
		size_t place = before % period;

		sample->taken[bin] =
			place + sample->sends[bin] > margin && place <= margin + length;
		before += sample->sends[bin];
	}
}

static int64_t bounded(uint64_t ns)
{
	return (int64_t)sluice_min(ns, LONGEST_STEP_NS);
}

static struct sluice_scripted_message describe(struct sluice_classes *classes,
					       const struct sluice_end *send)
{
	const struct sluice_timeline *timeline = classes->timeline;
	const struct sluice_end *recv = &timeline->ends[send->partner];
	struct sluice_scripted_message message = {
		.member = { send->peer, recv->peer },
		.class = sluice_classes_find(classes, send),
		.traced = send->protocol,
		.confirmed = send->confirmed,
		.call_ns = { LONG_POST_NS, LONG_POST_NS },
	};
	uint8_t link = timeline->routes[send->route].link;
	struct sluice_hindsight hindsight;
	struct sluice_cost_inputs *known = &hindsight.known;

	sluice_hindsight_take(&hindsight, classes, send);
	known->invited = !recv->any_source;
	for (int protocol = 0; protocol < SLUICE_PROTOCOLS; protocol++) {
		if (protocol == send->protocol ||
		    sluice_protocol_cost(protocol, known) != SLUICE_IMPOSSIBLE)
			message.possible |= 1U << protocol;
	}
	known->invited = false;
	message.fallback = send->protocol == SLUICE_INVITE ? sluice_choose(known, SLUICE_UNSET) :
							     send->protocol;
	message.one_sided = hindsight.costs.copy_ps_per_byte;
	message.offloaded = hindsight.costs.offloaded;
	message.shares = message.one_sided && !message.offloaded &&
			 known->receiver_away_ns <= sluice_one_sided_ns(known);
	message.chunks =
		sluice_clamp((known->len + known->room) / (known->room + 1), 1, MOST_CHUNKS);
	message.latency_ns = hindsight.costs.latency_ns;
	message.one_sided_ns = bounded(sluice_one_sided_ns(known));
	if (message.class == SLUICE_NO_CLASS) {
		/* A short message's copies are in the calls that were measured. */
		message.chunks = 1;
		message.call_ns[0] = sluice_end_call_ns(recv);
		message.call_ns[1] = sluice_end_call_ns(send);
	} else {
		message.bulk_ns = bounded(sluice_bulk_ns(known));
		/* On shared memory a bulk is one copy on each side, and so times a copy. */
		message.memcpy_ns = link == SLUICE_LINK_SHM ? message.bulk_ns :
							      bounded(sluice_memcpy_ns(known));
		message.hybrid_ns =
			bounded(known->len * classes->paces.hybrid / 1000) ?: message.memcpy_ns;
	}
	message.acknowledged = send->confirmed || (message.chunks > 1 && link & ~SLUICE_LINK_SHM);
	return message;
}

static size_t add_steps(struct traced_step *steps, const struct sluice_end *traced, uint32_t member,
			uint32_t end)
{
	steps[0] = (struct traced_step){ traced->post, traced->post + sluice_end_call_ns(traced),
					 member, end, false };
	steps[1] = (struct traced_step){ traced->wait, sluice_later(traced->wait, traced->done),
					 member, end, true };
	return 1 + sluice_end_waited(traced);
}

static int compare_steps(const void *left, const void *right)
{
	const struct traced_step *a = left, *b = right;

	if (a->member != b->member)
		return a->member < b->member ? -1 : 1;
	if (a->begin != b->begin)
		return a->begin < b->begin ? -1 : 1;
	return b->waits - a->waits ?: (a->end > b->end) - (a->end < b->end);
}

/* Whatever the script leaves out becomes computing. */
static void arrange(struct sluice_script *script, struct traced_step *steps, size_t count,
		    int64_t begin)
{
	int64_t free_at = begin;

	qsort(steps, count, sizeof(*steps), compare_steps);
	script->steps = sluice_allocate(count + 1, sizeof(*script->steps));
	script->first = sluice_allocate(script->member_count + 1, sizeof(*script->first));
	for (size_t i = 0; i < count; i++) {
		const struct traced_step *step = &steps[i], *next = i + 1 < count ? step + 1 : NULL;
		bool last = !next || next->member != step->member;
		int64_t start = sluice_later(step->begin, free_at);

		script->steps[i] = (struct sluice_script_step){
			.compute_ns = start - free_at,
			.end = step->end,
			.waits = step->waits,
			.joined = !last && step->waits && next->waits && next->begin == step->begin,
		};
		script->traced_inside_ns += (double)sluice_later(step->finish - start, 0);
		free_at = last ? begin : sluice_later(start, step->finish);
		script->first[step->member + 1]++;
	}
	for (size_t i = 0; i < script->member_count; i++)
		script->first[i + 1] += script->first[i];
}

uint64_t sluice_script_memory(const struct sluice_timeline *timeline)
{
	/* A message has up to four steps, in the order of the trace and then of the script. */
	return sluice_min(timeline->pairs, MOST_MESSAGES) *
	       (sizeof(struct sluice_scripted_message) +
		4 * (sizeof(struct traced_step) + sizeof(struct sluice_script_step)));
}

void sluice_script_make(struct sluice_script *script, struct sluice_classes *classes)
{
	const struct sluice_timeline *timeline = classes->timeline;
	size_t capacity = sluice_min(timeline->pairs, 2 * MOST_MESSAGES), count = 0;
	SLUICE_AUTO_FREE struct sample *sample = sluice_allocate(1, sizeof(*sample));
	SLUICE_AUTO_FREE struct traced_step *steps =
		sluice_allocate(4 * capacity + 1, sizeof(*steps));

	*script = (struct sluice_script){
		.messages = sluice_allocate(capacity + 1, sizeof(*script->messages)),
		.member_count = timeline->job.member_count,
	};
	choose_sample(sample, timeline);
	for (size_t i = 0; i < timeline->count && script->message_count < capacity; i++) {
		const struct sluice_end *send = &timeline->ends[i], *recv;
		uint32_t end = 2 * (uint32_t)script->message_count;

		if (!is_paired_send(send) || !sample->taken[bin_of(sample, send)])
			continue;
		recv = &timeline->ends[send->partner];
		script->messages[script->message_count++] = describe(classes, send);
		count += add_steps(steps + count, recv, send->peer, end);
		count += add_steps(steps + count, send, recv->peer, end + 1);
	}
	arrange(script, steps, count, sample->begin);
}

void sluice_script_free(struct sluice_script *script)
{
	free(script->messages);
	free(script->steps);
	free(script->first);
}
