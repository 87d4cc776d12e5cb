#include "snapshot/snapshot.h"

#include <stdlib.h>
#include <string.h>

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

struct sluice_snapshot_member *sluice_snapshot_add(struct sluice_snapshot *job,
						   const struct sluice_status *status)
{
	struct sluice_snapshot_member *member;
	struct sluice_status *own;

	if (job->member_count == SLUICE_MAX_ENDPOINTS)
		return NULL;
	job->members = sluice_grow(job->members, job->member_count, sizeof(*job->members));
	member = &job->members[job->member_count++];
	*member = (struct sluice_snapshot_member){ .status = *status };
	own = &member->status;
	own->host[sizeof(own->host) - 1] = '\0';
	own->program[sizeof(own->program) - 1] = '\0';
	own->rank = own->rank < 0 ? SLUICE_NO_RANK : own->rank;
	own->activity = own->activity < SLUICE_ACTIVITIES ? own->activity : SLUICE_COMPUTING;
	own->counter_count = sluice_min(own->counter_count, SLUICE_STATUS_COUNTERS);
	own->wait_count = sluice_min(own->wait_count, SLUICE_STATUS_WAITS);
	for (uint32_t i = 0; i < own->counter_count; i++)
		own->counters[i].name[sizeof(own->counters[i].name) - 1] = '\0';
	return member;
}

static int compare_nodes(const struct sluice_status *a, const struct sluice_status *b)
{
	return strcmp(a->host, b->host) ?: COMPARE(a->machine, b->machine);
}

static int compare_processes(const struct sluice_status *a, const struct sluice_status *b)
{
	int by_rank = COMPARE((uint32_t)a->rank, (uint32_t)b->rank);

	return by_rank ?: compare_nodes(a, b) ?: COMPARE(a->pid, b->pid);
}

/* The latest snapshot of an endpoint comes first. */
static int compare_members(const void *left, const void *right)
{
	const struct sluice_status *a = left, *b = right;

	return compare_processes(a, b) ?: COMPARE(a->id, b->id) ?: COMPARE(b->now_ns, a->now_ns);
}

static uint32_t find_node(struct sluice_snapshot *job, struct sluice_table *seen,
			  const struct sluice_process *process)
{
	const struct sluice_status *status = &process->members->status;
	const struct sluice_process *other;
	uint64_t key = status->machine;

	for (const char *c = status->host; *c; c++)
		key = (key ^ (uint8_t)*c) * 0x100000001b3;
	for (; (other = sluice_table_find(seen, key)); key++) {
		if (!compare_nodes(&other->members->status, status))
			return other->node;
	}
	sluice_table_put(seen, key, (void *)process);
	job->nodes[job->node_count].host = status->host;
	return (uint32_t)job->node_count++;
}

void sluice_snapshot_gather(struct sluice_snapshot *job)
{
	struct sluice_process *process = NULL;
	struct sluice_table nodes = { 0 };
	size_t count = job->member_count;

	if (count)
		qsort(job->members, count, sizeof(*job->members), compare_members);
	job->processes = sluice_allocate(count + 1, sizeof(*job->processes));
	job->nodes = sluice_allocate(count + 1, sizeof(*job->nodes));
	job->member_count = 0;
	for (size_t i = 0; i < count; i++) {
		struct sluice_snapshot_member *member = &job->members[job->member_count];
		const struct sluice_status *status = &member->status;

		if (sluice_table_find(&job->by_id, job->members[i].status.id))
			continue;
		memmove(member, &job->members[i], sizeof(*member));
		job->member_count++;
		sluice_table_put(&job->by_id, status->id, member);
		if (!process || compare_processes(&process->members->status, status)) {
			process = &job->processes[job->process_count++];
			process->rank = status->rank;
			process->name = status->rank == SLUICE_NO_RANK ?
						sluice_format("process %u on %s", status->pid,
							      status->host) :
						sluice_format("rank %d", status->rank);
			process->members = member;
			process->node = find_node(job, &nodes, process);
			job->nodes[process->node].process_count++;
		}
		process->member_count++;
		member->process = (uint32_t)(job->process_count - 1);
	}
	sluice_table_free(&nodes);
}

void sluice_snapshot_free(struct sluice_snapshot *job)
{
	for (size_t i = 0; i < job->process_count; i++)
		free(job->processes[i].name);
	free(job->members);
	free(job->processes);
	free(job->nodes);
	sluice_table_free(&job->by_id);
	sluice_strings_free(&job->notes);
	*job = (struct sluice_snapshot){ 0 };
}

uint32_t sluice_snapshot_find(const struct sluice_snapshot *job, uint64_t id)
{
	const struct sluice_snapshot_member *member = sluice_table_find(&job->by_id, id);

	return member ? (uint32_t)(member - job->members) : SLUICE_ABSENT;
}

uint64_t sluice_process_counter(const struct sluice_process *process, const char *name)
{
	uint64_t sum = 0;

	for (size_t i = 0; i < process->member_count; i++)
		sum += sluice_status_counter(&process->members[i].status, name);
	return sum;
}

uint64_t sluice_snapshot_counter(const struct sluice_snapshot *job, const char *name)
{
	uint64_t sum = 0;

	for (size_t i = 0; i < job->process_count; i++)
		sum += sluice_process_counter(&job->processes[i], name);
	return sum;
}
