/* What to do about what a report shows. Each piece names its evidence and a next step. */
#include "common/phrase.h"
#include "report/report.h"
#include "snapshot/waits.h"

#define ADVISE(...) sluice_strings_add(&section->sentences, __VA_ARGS__)

/* Fewer than this say nothing about a rate. */
#define ENOUGH 100

static void advise_on_hang(const struct sluice_snapshot *job, struct sluice_section *section)
{
	for (size_t i = 0; i < job->process_count; i++) {
		const struct sluice_process *process = &job->processes[i];

		if (sluice_process_stuck(process)) {
			ADVISE("Ranks are stuck. While the job runs, 'gdb -p %u -batch -ex bt' on "
			       "%s shows where %s waits. In a cycle, post the receives first or "
			       "use MPI_Sendrecv.",
			       process->members->status.pid, job->nodes[process->node].host,
			       process->name);
			return;
		}
	}
}

static void advise_on_nodes(const struct sluice_report *report, struct sluice_section *section)
{
	const struct sluice_node_trouble *lossy = report->nodes, *dropping = report->nodes;
	uint64_t packets = 0, stalls = 0, retransmits = 0;

	for (size_t i = 0; i < report->job->node_count; i++) {
		const struct sluice_node_trouble *node = &report->nodes[i];

		lossy = node->retransmits > lossy->retransmits ? node : lossy;
		dropping = node->drops > dropping->drops ? node : dropping;
		packets += node->packets;
		stalls += node->stalls;
		retransmits += node->retransmits;
	}
	if (dropping->drops)
		ADVISE("The NIC on %s dropped %s packets before sending them. Something else "
		       "shares its transmit queue, or FI_SLUICE_CREDITS is too high; run 'sluice "
		       "doctor' there.",
		       dropping->host, AS_COUNT(dropping->drops));
	if (lossy->retransmits >= ENOUGH && lossy->retransmits > lossy->packets / 1000) {
		if (report->job->node_count > 2 && lossy->retransmits > retransmits / 2)
			ADVISE("%s resent %s of its packets, more than all other nodes together. "
			       "Check it with 'sluice qualify', or leave it out of the job.",
			       lossy->host, AS_SHARE(lossy->retransmits, lossy->packets));
		else
			ADVISE("%s of all packets were resent. 'sluice qualify' shows whether the "
			       "fabric loses packets with no job on it.",
			       AS_SHARE(retransmits, packets));
	}
	if (stalls >= ENOUGH && stalls > packets / 10)
		ADVISE("Sending waited for transmit credit %s times in %s packets. The NIC's queue "
		       "is the limit: send fewer and larger messages, or place fewer ranks on a "
		       "node.",
		       AS_COUNT(stalls), AS_COUNT(packets));
}

static void advise_on_counters(const struct sluice_snapshot *job, struct sluice_section *section)
{
	uint64_t hits = sluice_snapshot_counter(job, "cache_hits");
	uint64_t misses = sluice_snapshot_counter(job, "cache_misses");
	uint64_t udp = sluice_snapshot_counter(job, "udp_peers");
	uint64_t dead = sluice_snapshot_counter(job, "dead_peers");

	if (dead)
		ADVISE("Ranks lost a peer %s time%s. The job's stderr names the first one to go.",
		       AS_COUNT(dead), PLURAL(dead));
	if (udp && sluice_snapshot_counter(job, "verbs_peers"))
		ADVISE("%s of the routes fell back to UDP while others use RDMA. Run 'sluice "
		       "doctor' on every node.",
		       AS_COUNT(udp));
	if (misses >= ENOUGH * job->process_count && misses > hits)
		ADVISE("%s of large buffers were not registered yet, and were copied. Reusing "
		       "buffers lets the NIC move them directly.",
		       AS_SHARE(misses, hits + misses));
}

/* Among thousands of ranks, a slow node's own few cannot stand out one by one. */
static void advise_on_late_node(const struct sluice_report *report, struct sluice_section *section,
				double late_ns)
{
	const struct sluice_node_trouble *latest = report->nodes;
	size_t nodes = report->job->node_count;

	for (size_t i = 0; i < nodes; i++)
		latest =
			report->nodes[i].caused_ns > latest->caused_ns ? &report->nodes[i] : latest;
	if (nodes > 2 && latest->process_count > 1 &&
	    latest->caused_ns > late_ns * (0.25 + 1 / (double)nodes))
		ADVISE("The ranks on %s caused %s of the waiting for late ranks. Give them less "
		       "work, or run 'sluice doctor' there.",
		       latest->host, AS_SHARE(latest->caused_ns, late_ns));
}

static void advise_on_time(const struct sluice_report *report, struct sluice_section *section)
{
	const struct sluice_summary *summary = report->summary;
	const struct sluice_snapshot *job = report->job;
	const double *spent = summary->spent_ns;
	double whole = (double)report->timeline->span_ns * (double)job->process_count;
	double late = spent[SLUICE_LATE_SENDER] + spent[SLUICE_LATE_RECEIVER];
	double curable = spent[SLUICE_LATE_RECEIVER] + spent[SLUICE_BUSY_PEER];
	size_t latest = 0;

	for (size_t i = 0; i < job->process_count; i++) {
		if (summary->processes[i].caused_ns > summary->processes[latest].caused_ns)
			latest = i;
	}
	if (curable > whole / 50)
		ADVISE("%s of the ranks' time went to late receivers and to peers that were "
		       "computing. Other protocols may win that back: run 'sluice tune' on this "
		       "folder.",
		       AS_SHARE(curable, whole));
	if (late > whole / 100)
		advise_on_late_node(report, section, late);
	if (spent[SLUICE_LATE_SENDER] <= whole / 10)
		return;
	if (job->process_count > 2 &&
	    summary->processes[latest].caused_ns > late * (0.25 + 1 / (double)job->process_count))
		ADVISE("%s on %s caused %s of the waiting for late ranks. Give it less work, or "
		       "check its node and CPU binding.",
		       job->processes[latest].name, job->nodes[job->processes[latest].node].host,
		       AS_SHARE(summary->processes[latest].caused_ns, late));
	else
		ADVISE("%s of the ranks' time went to waiting for sends that were not yet posted. "
		       "No transport cures that: balance the work, or compute while waiting.",
		       AS_SHARE(spent[SLUICE_LATE_SENDER], whole));
}

void sluice_report_advise(const struct sluice_report *report, struct sluice_section *section)
{
	advise_on_hang(report->job, section);
	advise_on_nodes(report, section);
	advise_on_counters(report->job, section);
	if (report->summary)
		advise_on_time(report, section);
	if (!section->sentences.count)
		ADVISE("Nothing stands out.");
}
