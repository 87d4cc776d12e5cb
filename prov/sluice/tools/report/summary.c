#include "report/summary.h"

#include <stdlib.h>

/* Keeps a page within about 2 MB. */
#define MOST_CELLS 65536

const char *const sluice_cause_names[SLUICE_CAUSES] = {
	[SLUICE_POSTING] = "posting",
	[SLUICE_LATE_SENDER] = "waiting for a late sender",
	[SLUICE_LATE_RECEIVER] = "waiting for a late receiver",
	[SLUICE_BUSY_PEER] = "waiting for a peer that posted, then computed",
	[SLUICE_TRANSFER] = "waiting for data to move",
};

static struct sluice_cell *find_cell(struct sluice_table *cells, uint32_t from, uint32_t to)
{
	uint64_t key = (uint64_t)from * SLUICE_MAX_ENDPOINTS + to;
	struct sluice_cell *cell = sluice_table_find(cells, key);

	if (!cell) {
		cell = sluice_allocate(1, sizeof(*cell));
		cell->from = from;
		cell->to = to;
		sluice_table_put(cells, key, cell);
	}
	return cell;
}

static void double_groups(struct sluice_summary *summary)
{
	struct sluice_table coarser = { 0 };
	struct sluice_cell *cell;

	sluice_table_for_each(&summary->cells, cell) {
		struct sluice_cell *merged = find_cell(&coarser, cell->from / 2, cell->to / 2);

		merged->tally.messages += cell->tally.messages;
		merged->tally.bytes += cell->tally.bytes;
		merged->waited_ns += cell->waited_ns;
		free(cell);
	}
	sluice_table_free(&summary->cells);
	summary->cells = coarser;
	summary->group_bits++;
}

static void count(struct sluice_volume *tally, const struct sluice_end *send)
{
	tally->messages++;
	tally->bytes += send->len;
}

static void add_traffic(struct sluice_summary *summary, const struct sluice_end *end, uint32_t own,
			uint32_t peer, int64_t waited)
{
	struct sluice_cell *cell;

	while (summary->cells.count >= MOST_CELLS)
		double_groups(summary);
	cell = find_cell(&summary->cells, (end->sending ? own : peer) >> summary->group_bits,
			 (end->sending ? peer : own) >> summary->group_bits);
	cell->waited_ns += (double)waited;
	if (end->sending)
		count(&cell->tally, end);
}

/* How much of the time from `from` to `to` lies before `instant`. */
static int64_t part_before(int64_t from, int64_t to, int64_t instant)
{
	return sluice_later(sluice_earlier(to, instant) - from, 0);
}

struct sluice_delay sluice_delay_of(const struct sluice_timeline *timeline, uint32_t member,
				    uint32_t index)
{
	const struct sluice_end *end = &timeline->ends[index], *other;
	struct sluice_delay delay = { .from = sluice_timeline_blocked_from(timeline, member,
									   index) };

	if (end->partner == SLUICE_UNPAIRED || delay.from >= end->done)
		return delay;
	other = &timeline->ends[end->partner];
	delay.late_ns = part_before(delay.from, end->done, other->post);
	/* An end that finished without its owner's help held nobody up. */
	if (sluice_end_waited(other) && other->wait <= other->done)
		delay.busy_ns = part_before(delay.from, end->done, other->wait) - delay.late_ns;
	return delay;
}

static void add_end(struct sluice_summary *summary, const struct sluice_timeline *timeline,
		    uint32_t member, uint32_t index)
{
	const struct sluice_snapshot_member *members = timeline->job.members;
	const struct sluice_end *end = &timeline->ends[index];
	struct sluice_delay delay = sluice_delay_of(timeline, member, index);
	double *spent = summary->processes[members[member].process].spent_ns;

	if (delay.late_ns)
		summary->processes[members[end->peer].process].caused_ns += (double)delay.late_ns;
	spent[SLUICE_POSTING] += (double)sluice_end_call_ns(end);
	spent[end->sending ? SLUICE_LATE_RECEIVER : SLUICE_LATE_SENDER] += (double)delay.late_ns;
	spent[SLUICE_BUSY_PEER] += (double)delay.busy_ns;
	spent[SLUICE_TRANSFER] += (double)(end->done - delay.from - delay.late_ns - delay.busy_ns);
	if (end->peer != SLUICE_ABSENT)
		add_traffic(summary, end, members[member].process, members[end->peer].process,
			    end->done - delay.from);
	if (end->sending) {
		count(&summary->total, end);
		count(&summary->by_size[sluice_size_class(end->len)], end);
		count(&summary->by_protocol[end->protocol], end);
	}
}

void sluice_summary_make(struct sluice_summary *summary, const struct sluice_timeline *timeline)
{
	const struct sluice_snapshot *job = &timeline->job;

	*summary = (struct sluice_summary){
		.processes = sluice_allocate(job->process_count, sizeof(*summary->processes)),
	};
	for (uint32_t member = 0; member < job->member_count; member++) {
		for (uint32_t i = timeline->first[member]; i < timeline->first[member + 1]; i++)
			add_end(summary, timeline, member, i);
	}
	for (size_t i = 0; i < job->process_count; i++) {
		for (int cause = 0; cause < SLUICE_CAUSES; cause++) {
			summary->spent_ns[cause] += summary->processes[i].spent_ns[cause];
			summary->inside_ns += summary->processes[i].spent_ns[cause];
		}
	}
}

void sluice_summary_free(struct sluice_summary *summary)
{
	struct sluice_cell *cell;

	sluice_table_for_each(&summary->cells, cell)
		free(cell);
	sluice_table_free(&summary->cells);
	free(summary->processes);
}
