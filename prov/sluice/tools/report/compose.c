/* Turns a job's figures into the sections of its report. */
#include <stdlib.h>
#include <string.h>

#include "base/settings.h"
#include "common/phrase.h"
#include "report/report.h"
#include "snapshot/waits.h"

#define WORST 5
#define MOST_STUCK 16

/* The items with the highest positive scores, highest first. */
struct ranking {
	size_t count, items[WORST];
	double scores[WORST];
};

static void rank_item(struct ranking *ranking, size_t item, double score)
{
	size_t place = ranking->count;

	if (score <= 0 || (place == WORST && score <= ranking->scores[WORST - 1]))
		return;
	ranking->count += place < WORST;
	for (place = ranking->count - 1; place && score > ranking->scores[place - 1]; place--) {
		ranking->items[place] = ranking->items[place - 1];
		ranking->scores[place] = ranking->scores[place - 1];
	}
	ranking->items[place] = item;
	ranking->scores[place] = score;
}

static const struct {
	const char *name, *counter, *bytes;
} one_sided[] = {
	{ "RMA write", "rma_writes", "rma_write_bytes" },
	{ "RMA read", "rma_reads", "rma_read_bytes" },
	{ "atomic operation", "atomics", "atomic_bytes" },
};

static void summarise_one_sided(const struct sluice_report *report, struct sluice_section *section)
{
	SLUICE_AUTO_STRINGS struct sluice_strings parts = { 0 };
	SLUICE_AUTO_FREE char *list = NULL;

	for (size_t i = 0; i < ARRAY_SIZE(one_sided); i++) {
		uint64_t count = sluice_snapshot_counter(report->job, one_sided[i].counter);
		uint64_t bytes = sluice_snapshot_counter(report->job, one_sided[i].bytes);

		/* Some snapshots have no counters of these bytes, so 0 may mean unknown. */
		if (bytes)
			sluice_strings_add(&parts, "%s %s%s (%s)", AS_COUNT(count),
					   one_sided[i].name, PLURAL(count), AS_BYTES(bytes));
		else if (count)
			sluice_strings_add(&parts, "%s %s%s", AS_COUNT(count), one_sided[i].name,
					   PLURAL(count));
	}
	if (!parts.count)
		return;
	list = sluice_strings_join(&parts, ", ");
	sluice_strings_add(&section->sentences, "One-sided traffic: %s.", list);
	if (report->timeline)
		sluice_strings_add(&section->sentences, "A trace only counts these, so its times, "
							"sizes and charts are of messages alone.");
}

static void add_overview(struct sluice_report *report)
{
	const struct sluice_snapshot *job = report->job;
	struct sluice_section *section = sluice_page_add(&report->page, "Job");
	uint64_t longest = 0, sends = sluice_snapshot_counter(job, "sends"),
		 first = job->members->status.job;
	bool mixed = false;

	for (size_t i = 0; i < job->member_count; i++) {
		const struct sluice_status *status = &job->members[i].status;

		longest = sluice_max(longest, status->now_ns - status->opened_ns);
		mixed |= !job->members[i].silent && status->job != first;
	}
	sluice_strings_add(
		&section->sentences, "%s: %s rank%s on %s node%s sent %s message%s (%s) in %s.",
		*job->members->status.program ? job->members->status.program : "The job",
		AS_COUNT(job->process_count), PLURAL(job->process_count), AS_COUNT(job->node_count),
		PLURAL(job->node_count), AS_COUNT(sends), PLURAL(sends),
		AS_BYTES(sluice_snapshot_counter(job, "send_bytes")), AS_TIME(longest));
	if (report->timeline)
		sluice_strings_add(
			&section->sentences, "The trace has both ends of %s of them, over %s.",
			AS_COUNT(report->timeline->pairs), AS_TIME(report->timeline->span_ns));
	summarise_one_sided(report, section);
	if (report->timeline && report->timeline->clock_spread_ns)
		sluice_strings_add(&section->sentences, "Node clocks were corrected by up to %s.",
				   AS_TIME(report->timeline->clock_spread_ns));
	if (mixed)
		sluice_strings_add(&section->sentences,
				   "These ranks belong to several jobs, and may share numbers.");
	for (size_t i = 0; i < job->notes.count; i++)
		sluice_strings_add(&section->sentences, "%s", job->notes.items[i]);
}

static void add_waits(struct sluice_report *report)
{
	const struct sluice_snapshot *job = report->job;
	struct sluice_section *section = sluice_waits_explain(job, &report->page);
	size_t shown = 0;

	if (!section)
		return;
	sluice_section_table(section, "llrl", "who", "node", "pid", "state");
	for (size_t i = 0; i < job->process_count && shown < MOST_STUCK; i++) {
		const struct sluice_process *process = &job->processes[i];
		SLUICE_AUTO_FREE char *state = NULL, *pid = NULL;

		if (!sluice_process_stuck(process))
			continue;
		state = sluice_process_describe(job, process);
		pid = sluice_format("%u", process->members->status.pid);
		sluice_section_row(section, process->name, job->nodes[process->node].host, pid,
				   state);
		shown++;
	}
}

static void add_time(struct sluice_report *report)
{
	const struct sluice_summary *summary = report->summary;
	struct sluice_section *section = sluice_page_add(&report->page, "Time inside sluice");
	double ranks = (double)report->job->process_count;

	sluice_strings_add(&section->sentences, "%s a rank on average, %s of the traced time.",
			   AS_TIME(summary->inside_ns / ranks),
			   AS_SHARE(summary->inside_ns / ranks, report->timeline->span_ns));
	sluice_section_table(section, "lrr", "spent", "a rank", "share");
	for (int cause = 0; cause < SLUICE_CAUSES; cause++) {
		sluice_section_row(section, sluice_cause_names[cause],
				   AS_TIME(summary->spent_ns[cause] / ranks),
				   AS_SHARE(summary->spent_ns[cause], summary->inside_ns));
		sluice_section_bar(section, summary->spent_ns[cause], summary->inside_ns);
	}
}

static void add_late_ranks(struct sluice_report *report)
{
	const struct sluice_snapshot *job = report->job;
	struct sluice_section *section;
	struct ranking latest = { 0 };

	for (size_t i = 0; i < job->process_count; i++)
		rank_item(&latest, i, report->summary->processes[i].caused_ns);
	if (!latest.count)
		return;
	section = sluice_page_add(&report->page, "Ranks that kept others waiting");
	sluice_section_table(section, "llrr", "who", "node", "waited itself", "others waited");
	for (size_t i = 0; i < latest.count; i++) {
		const struct sluice_process *process = &job->processes[latest.items[i]];
		const double *spent = report->summary->processes[latest.items[i]].spent_ns;

		sluice_section_row(section, process->name, job->nodes[process->node].host,
				   AS_TIME(spent[SLUICE_LATE_SENDER] + spent[SLUICE_LATE_RECEIVER]),
				   AS_TIME(latest.scores[i]));
		sluice_section_bar(section, latest.scores[i], latest.scores[0]);
	}
}

static void add_targets(struct sluice_report *report)
{
	const struct sluice_snapshot *job = report->job;
	uint64_t served = sluice_snapshot_counter(job, "rma_served");
	struct sluice_section *section;
	struct ranking busiest = { 0 };

	for (size_t i = 0; i < job->process_count; i++)
		rank_item(&busiest, i,
			  (double)sluice_process_counter(&job->processes[i], "rma_served"));
	if (!busiest.count)
		return;
	section = sluice_page_add(&report->page, "Busiest targets of RMA and atomics");
	sluice_section_table(section, "llrrr", "who", "node", "served", "share", "bytes");
	for (size_t i = 0; i < busiest.count; i++) {
		const struct sluice_process *process = &job->processes[busiest.items[i]];

		sluice_section_row(section, process->name, job->nodes[process->node].host,
				   AS_COUNT(sluice_process_counter(process, "rma_served")),
				   AS_SHARE(busiest.scores[i], served),
				   AS_BYTES(sluice_process_counter(process, "rma_served_bytes")));
		sluice_section_bar(section, busiest.scores[i], busiest.scores[0]);
	}
}

static void add_tally(struct sluice_section *section, const char *name,
		      const struct sluice_volume *tally, const struct sluice_volume *total)
{
	if (!tally->messages)
		return;
	sluice_section_row(section, name, AS_COUNT(tally->messages),
			   AS_SHARE(tally->messages, total->messages), AS_BYTES(tally->bytes),
			   AS_SHARE(tally->bytes, total->bytes));
	sluice_section_bar(section, (double)tally->bytes, (double)total->bytes);
}

static void add_messages(struct sluice_report *report)
{
	const struct sluice_summary *summary = report->summary;
	struct sluice_section *section = sluice_page_add(&report->page, "Sizes");

	sluice_section_table(section, "lrrrr", "from", "messages", "share", "bytes", "share");
	for (unsigned int size = 0; size < SLUICE_SIZE_CLASSES; size++)
		add_tally(section, AS_BYTES(((uint64_t)1 << size) >> 1), &summary->by_size[size],
			  &summary->total);
	section = sluice_page_add(&report->page, "Protocols");
	sluice_section_table(section, "lrrrr", "protocol", "messages", "share", "bytes", "share");
	for (int protocol = 0; protocol < SLUICE_PROTOCOLS; protocol++)
		add_tally(section, sluice_protocol_names[protocol], &summary->by_protocol[protocol],
			  &summary->total);
}

static void sum_nodes(struct sluice_report *report)
{
	const struct sluice_snapshot *job = report->job;

	report->nodes = sluice_allocate(job->node_count, sizeof(*report->nodes));
	for (size_t i = 0; i < job->process_count; i++) {
		const struct sluice_process *process = &job->processes[i];
		struct sluice_node_trouble *node = &report->nodes[process->node];

		node->host = job->nodes[process->node].host;
		node->process_count++;
		node->stalls += sluice_process_counter(process, "credit_stalls");
		node->retransmits += sluice_process_counter(process, "retransmits");
		node->drops += sluice_process_counter(process, "source_drops");
		node->packets += sluice_process_counter(process, "packets_sent");
		node->caused_ns += report->summary ? report->summary->processes[i].caused_ns : 0;
	}
}

static void add_worst_nodes(struct sluice_report *report, bool by_stalls)
{
	struct sluice_section *section =
		sluice_page_add(&report->page, by_stalls ? "Worst nodes by credit stalls" :
							   "Worst nodes by retransmissions");
	struct ranking worst = { 0 };

	for (size_t i = 0; i < report->job->node_count; i++)
		rank_item(&worst, i,
			  (double)(by_stalls ? report->nodes[i].stalls :
					       report->nodes[i].retransmits));
	if (!worst.count) {
		sluice_strings_add(&section->sentences, "No node had any.");
		return;
	}
	sluice_section_table(section, "lrrr", "node", "ranks", by_stalls ? "stalls" : "resent",
			     "of its packets");
	for (size_t i = 0; i < worst.count; i++) {
		const struct sluice_node_trouble *node = &report->nodes[worst.items[i]];

		sluice_section_row(section, node->host, AS_COUNT(node->process_count),
				   AS_COUNT(by_stalls ? node->stalls : node->retransmits),
				   AS_SHARE(worst.scores[i], node->packets));
		sluice_section_bar(section, worst.scores[i], worst.scores[0]);
	}
}

void sluice_report_compose(struct sluice_report *report)
{
	sum_nodes(report);
	add_overview(report);
	add_waits(report);
	sluice_report_advise(report, sluice_page_add(&report->page, "Advice"));
	report->leading_sections = report->page.count;
	if (report->summary && report->timeline->count) {
		add_time(report);
		add_late_ranks(report);
	}
	add_worst_nodes(report, true);
	add_worst_nodes(report, false);
	if (report->summary && report->summary->total.messages)
		add_messages(report);
	add_targets(report);
}

void sluice_report_free(struct sluice_report *report)
{
	free(report->nodes);
	sluice_page_free(&report->page);
}
