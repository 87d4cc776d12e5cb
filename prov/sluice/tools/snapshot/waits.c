#include "snapshot/waits.h"
#include "common/phrase.h"

#include <inttypes.h>
#include <stdlib.h>

#define NOBODY UINT32_MAX
#define MOST_FINDINGS 5
#define MOST_STEPS 12

struct vertex {
	bool stuck;
	bool hopeful;	   /* it waits, perhaps through others, on something that may yet move */
	bool way_out;	   /* hopeful by the waits that are listed */
	uint32_t awaited;  /* its waits on processes that may lead to a cycle */
	uint32_t walk;	   /* the first search for a cycle that came here, from 1 */
	uint32_t *waiters; /* the stuck processes that wait on it */
	size_t waiter_count;
};

struct graph {
	const struct sluice_snapshot *job;
	struct vertex *vertices;
	uint32_t *queue;
	struct sluice_section *section;
};

#define for_each_wait(process, wait)                                                               \
	for (const struct sluice_snapshot_member *m_ = (process)->members;                         \
	     m_ < (process)->members + (process)->member_count; m_++)                              \
		for ((wait) = m_->status.waits; (wait) < m_->status.waits + m_->status.wait_count; \
		     (wait)++)

static uint64_t quiet_ns(const struct sluice_process *process)
{
	uint64_t quiet = UINT64_MAX;

	for (size_t i = 0; i < process->member_count; i++)
		quiet = sluice_min(quiet, process->members[i].status.quiet_ns);
	return quiet;
}

static bool is_doing(const struct sluice_process *process, enum sluice_activity activity)
{
	for (size_t i = 0; i < process->member_count; i++) {
		if (!process->members[i].silent && process->members[i].status.activity == activity)
			return true;
	}
	return false;
}

bool sluice_process_stuck(const struct sluice_process *process)
{
	return is_doing(process, SLUICE_POLLING) && quiet_ns(process) >= SLUICE_STUCK_NS;
}

static uint32_t awaited_process(const struct sluice_snapshot *job,
				const struct sluice_status_wait *wait)
{
	uint32_t member = wait->peer_id ? sluice_snapshot_find(job, wait->peer_id) : SLUICE_ABSENT;

	return member == SLUICE_ABSENT ? NOBODY : job->members[member].process;
}

static char *name_peer(const struct sluice_snapshot *job, const struct sluice_status_wait *wait)
{
	uint32_t process = awaited_process(job, wait);

	if (process != NOBODY)
		return sluice_format("%s", job->processes[process].name);
	if (!wait->peer_id)
		return sluice_format("any rank");
	return wait->peer_rank < 0 ? sluice_format("endpoint %016" PRIx64, wait->peer_id) :
				     sluice_format("rank %d", wait->peer_rank);
}

static char *describe_wait(const struct sluice_snapshot *job, const struct sluice_status_wait *wait)
{
	static const char *const verbs[SLUICE_WAIT_KINDS] = {
		[SLUICE_WAIT_RECEIVE] = "receive from",
		[SLUICE_WAIT_SEND] = "send to",
		[SLUICE_WAIT_PROBE] = "probe for a message from",
		[SLUICE_WAIT_WRITE] = "RMA write to",
		[SLUICE_WAIT_READ] = "RMA read from",
		[SLUICE_WAIT_ATOMIC] = "atomic operation on",
	};
	enum sluice_wait_kind kind = sluice_wait_kind(wait);
	SLUICE_AUTO_FREE char *peer = name_peer(job, wait);

	if (kind == SLUICE_WAIT_RECEIVE || kind == SLUICE_WAIT_SEND)
		return sluice_format("%s %s, tag 0x%" PRIx64 ", %s", verbs[kind], peer, wait->tag,
				     AS_BYTES(wait->len));
	if (kind == SLUICE_WAIT_PROBE)
		return sluice_format("%s %s, tag 0x%" PRIx64, verbs[kind], peer, wait->tag);
	return sluice_format("%s %s", verbs[kind], peer);
}

/* A named peer says more than any rank, and a probe is what the process is in now. */
static int interest(const struct sluice_status_wait *wait)
{
	return 2 * !!wait->peer_id + (sluice_wait_kind(wait) == SLUICE_WAIT_PROBE);
}

char *sluice_process_describe(const struct sluice_snapshot *job,
			      const struct sluice_process *process)
{
	const struct sluice_status_wait *wait, *first = NULL;
	SLUICE_AUTO_FREE char *what = NULL, *more = NULL;
	uint64_t pending = 0;

	if (!is_doing(process, SLUICE_POLLING) && !is_doing(process, SLUICE_COMPUTING))
		return sluice_format(is_doing(process, SLUICE_CLOSED) ? "finished" :
									"not answering (stopped?)");
	if (!is_doing(process, SLUICE_POLLING) && quiet_ns(process) >= SLUICE_STUCK_NS)
		return sluice_format("computing, %s since its last message",
				     AS_TIME(quiet_ns(process)));
	if (!sluice_process_stuck(process))
		return sluice_format("running");
	for_each_wait(process, wait) {
		first = first && interest(first) >= interest(wait) ? first : wait;
		pending += wait->count;
	}
	for (size_t i = 0; i < process->member_count; i++)
		pending += process->members[i].status.waits_omitted;
	if (!first)
		return sluice_format("polling %s with no send or receive pending",
				     AS_TIME(quiet_ns(process)));
	what = describe_wait(job, first);
	more = pending > 1 ? sluice_format(", and %s more", AS_COUNT(pending - 1)) : NULL;
	return sluice_format("stuck %s: %s%s", AS_TIME(quiet_ns(process)), what, more ?: "");
}

/* Returns how many processes are stuck. */
static size_t link_waiters(struct graph *graph)
{
	const struct sluice_snapshot *job = graph->job;
	size_t stuck = 0;

	for (size_t i = 0; i < job->process_count; i++)
		stuck += graph->vertices[i].stuck = sluice_process_stuck(&job->processes[i]);
	for (uint32_t i = 0; i < job->process_count; i++) {
		struct vertex *vertex = &graph->vertices[i];
		const struct sluice_status_wait *wait;

		for_each_wait(&job->processes[i], wait) {
			uint32_t other = awaited_process(job, wait);
			struct vertex *awaited = other == NOBODY ? NULL : &graph->vertices[other];

			if (awaited && vertex->stuck) {
				awaited->waiters = sluice_grow(awaited->waiters,
							       awaited->waiter_count, sizeof(i));
				awaited->waiters[awaited->waiter_count++] = i;
				vertex->awaited++;
			} else if (wait->peer_id || stuck < job->process_count) {
				vertex->hopeful = true;
			}
		}
		vertex->hopeful |= !vertex->awaited;
	}
	return stuck;
}

/* Marks all who wait on `source`, however indirectly, and counts those newly marked. */
static size_t spread_hope(struct graph *graph, uint32_t source)
{
	size_t count = 1;

	graph->queue[0] = source;
	for (size_t next = 0; next < count; next++) {
		const struct vertex *vertex = &graph->vertices[graph->queue[next]];

		for (size_t i = 0; i < vertex->waiter_count; i++) {
			if (!graph->vertices[vertex->waiters[i]].hopeful) {
				graph->vertices[vertex->waiters[i]].hopeful = true;
				graph->queue[count++] = vertex->waiters[i];
			}
		}
	}
	return count - 1;
}

/* The ends of the chains: others wait on them, and they wait on nobody who is known here. */
static void name_causes(struct graph *graph)
{
	const struct sluice_snapshot *job = graph->job;
	size_t causes = 0;

	for (uint32_t i = 0; i < job->process_count; i++) {
		const struct sluice_process *process = &job->processes[i];
		SLUICE_AUTO_FREE char *state = NULL;
		size_t held;

		if (graph->vertices[i].awaited || !graph->vertices[i].waiter_count)
			continue;
		held = spread_hope(graph, i);
		if (++causes > MOST_FINDINGS)
			continue;
		state = sluice_process_describe(job, process);
		sluice_strings_add(&graph->section->sentences,
				   "Look at %s on %s (%s): at least %zu wait%s on it.",
				   process->name, job->nodes[process->node].host, state,
				   (size_t)sluice_max(held, 1), held > 1 ? "" : "s");
	}
	if (causes > MOST_FINDINGS)
		sluice_strings_add(&graph->section->sentences, "%zu more like that are waited on.",
				   causes - MOST_FINDINGS);
	for (uint32_t i = 0; i < job->process_count; i++) {
		if (graph->vertices[i].hopeful)
			spread_hope(graph, i);
	}
}

/* A wait that a snapshot had no room for may be on anything. */
static void allow_for_omitted_waits(struct graph *graph)
{
	const struct sluice_snapshot *job = graph->job;

	for (size_t i = 0; i < job->process_count; i++)
		graph->vertices[i].way_out = graph->vertices[i].hopeful;
	for (size_t i = 0; i < job->member_count; i++) {
		uint32_t process = job->members[i].process;

		if (job->members[i].status.waits_omitted && !graph->vertices[process].hopeful) {
			graph->vertices[process].hopeful = true;
			spread_hope(graph, process);
		}
	}
}

/* Afterwards only those whose waits lead into a cycle have any `awaited`. */
static void remove_chains(struct graph *graph)
{
	size_t count = 0;

	for (uint32_t i = 0; i < graph->job->process_count; i++) {
		if (!graph->vertices[i].awaited)
			graph->queue[count++] = i;
	}
	for (size_t next = 0; next < count; next++) {
		const struct vertex *vertex = &graph->vertices[graph->queue[next]];

		for (size_t i = 0; i < vertex->waiter_count; i++) {
			if (!--graph->vertices[vertex->waiters[i]].awaited)
				graph->queue[count++] = vertex->waiters[i];
		}
	}
}

static uint32_t follow(const struct graph *graph, uint32_t process)
{
	const struct sluice_status_wait *wait;

	for_each_wait(&graph->job->processes[process], wait) {
		uint32_t other = awaited_process(graph->job, wait);

		if (other != NOBODY && graph->vertices[other].awaited)
			return other;
	}
	return process;
}

static char *spell_cycle(const struct graph *graph, uint32_t start)
{
	SLUICE_AUTO_STRINGS struct sluice_strings steps = { 0 };
	uint32_t at = start;
	size_t length = 0;

	do {
		if (length++ < MOST_STEPS)
			sluice_strings_add(&steps, "%s", graph->job->processes[at].name);
		at = follow(graph, at);
	} while (at != start);
	if (length > MOST_STEPS)
		sluice_strings_add(&steps, "%s more", AS_COUNT(length - MOST_STEPS));
	sluice_strings_add(&steps, "%s", graph->job->processes[start].name);
	return sluice_strings_join(&steps, " -> ");
}

static const char *doubt_of(const struct vertex *vertex)
{
	if (vertex->way_out)
		return ", but some also wait on a rank outside the cycle";
	return vertex->hopeful ? ", but some have more waits than could be listed" : "";
}

static void name_cycles(struct graph *graph)
{
	size_t cycles = 0;

	for (uint32_t i = 0; i < graph->job->process_count; i++) {
		SLUICE_AUTO_FREE char *cycle = NULL;
		const char *doubt;
		uint32_t at = i;

		for (; graph->vertices[at].awaited && !graph->vertices[at].walk;
		     at = follow(graph, at))
			graph->vertices[at].walk = i + 1;
		if (graph->vertices[at].walk != i + 1 || ++cycles > MOST_FINDINGS)
			continue;
		cycle = spell_cycle(graph, at);
		doubt = doubt_of(&graph->vertices[at]);
		sluice_strings_add(&graph->section->sentences, "%s: %s. Each waits on the next%s.",
				   *doubt ? "Possible deadlock" : "Deadlock", cycle, doubt);
	}
	if (cycles > MOST_FINDINGS)
		sluice_strings_add(&graph->section->sentences, "There are %s more cycles.",
				   AS_COUNT(cycles - MOST_FINDINGS));
}

struct sluice_section *sluice_waits_explain(const struct sluice_snapshot *job,
					    struct sluice_page *page)
{
	struct graph graph = {
		.job = job,
		.vertices = sluice_allocate(job->process_count + 1, sizeof(*graph.vertices)),
		.queue = sluice_allocate(job->process_count + 1, sizeof(*graph.queue)),
	};
	size_t stuck = link_waiters(&graph);

	if (stuck) {
		graph.section = sluice_page_add(page, "Who waits on whom");
		graph.section->alarming = true;
		sluice_strings_add(&graph.section->sentences,
				   "Polling without finishing a message for %s or more: %s of %s.",
				   AS_TIME(SLUICE_STUCK_NS), AS_COUNT(stuck),
				   AS_COUNT(job->process_count));
		name_causes(&graph);
		allow_for_omitted_waits(&graph);
		remove_chains(&graph);
		name_cycles(&graph);
	}
	for (size_t i = 0; i < job->process_count; i++)
		free(graph.vertices[i].waiters);
	free(graph.vertices);
	free(graph.queue);
	return graph.section;
}
