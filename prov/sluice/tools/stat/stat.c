/* sluice stat: a live view of this node's ranks. */
#include <limits.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "commands.h"
#include "common/options.h"
#include "common/phrase.h"
#include "common/term.h"
#include "snapshot/lines.h"
#include "snapshot/waits.h"
#include "stat/query.h"

#define PATIENCE_MS 2000
#define FIRST_INTERVAL_NS (250 * SLUICE_MS)
#define LINES_AROUND_TABLE 13
#define LINES_AROUND_RMA_TABLE 4
#define LINES_OF_MOVES 2
#define DISPLACED_NAMED 4

struct view {
	struct sluice_snapshot now, before;
};

/* Per second between the two samples, summed over the process's endpoints. */
static double rate(const struct view *view, const struct sluice_process *process, const char *name)
{
	double sum = 0;

	for (size_t i = 0; i < process->member_count; i++) {
		const struct sluice_status *now = &process->members[i].status, *before;
		uint32_t index = sluice_snapshot_find(&view->before, now->id);

		if (index == SLUICE_ABSENT || view->before.members[index].silent)
			continue;
		before = &view->before.members[index].status;
		if (now->now_ns > before->now_ns)
			sum += (double)(sluice_status_counter(now, name) -
					sluice_status_counter(before, name)) *
			       SLUICE_SECOND / (double)(now->now_ns - before->now_ns);
	}
	return sum;
}

/* These two count what the process began, and not what it served. */
static double rma_rate(const struct view *view, const struct sluice_process *process)
{
	return rate(view, process, "rma_writes") + rate(view, process, "rma_reads") +
	       rate(view, process, "atomics");
}

static double rma_byte_rate(const struct view *view, const struct sluice_process *process)
{
	return rate(view, process, "rma_write_bytes") + rate(view, process, "rma_read_bytes") +
	       rate(view, process, "atomic_bytes");
}

static char *describe_links(const struct sluice_process *process)
{
	static const char *const counters[][2] = { { "shm", "shm_peers" },
						   { "verbs", "verbs_peers" },
						   { "rc", "rc_pairs" },
						   { "udp", "udp_peers" } };
	SLUICE_AUTO_STRINGS struct sluice_strings links = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(counters); i++) {
		uint64_t peers = sluice_process_counter(process, counters[i][1]);

		if (peers)
			sluice_strings_add(&links, "%s:%s", counters[i][0], AS_COUNT(peers));
	}
	return links.count ? sluice_strings_join(&links, " ") : sluice_format("-");
}

static void add_row(struct sluice_section *table, const struct view *view,
		    const struct sluice_process *process)
{
	SLUICE_AUTO_FREE char *rank = sluice_format("%d", process->rank);
	SLUICE_AUTO_FREE char *pid = sluice_format("%u", process->members->status.pid);
	SLUICE_AUTO_FREE char *links = describe_links(process);
	SLUICE_AUTO_FREE char *state = sluice_process_describe(&view->now, process);
	uint64_t hits = sluice_process_counter(process, "cache_hits");
	uint64_t lookups = hits + sluice_process_counter(process, "cache_misses");

	sluice_section_row(
		table, process->rank == SLUICE_NO_RANK ? "-" : rank, pid,
		process->members->status.program, links,
		AS_COUNT((uint64_t)(rate(view, process, "sends") + rate(view, process, "recvs"))),
		AS_BYTES(rate(view, process, "send_bytes")),
		AS_BYTES(rate(view, process, "recv_bytes")),
		AS_COUNT(sluice_process_counter(process, "credit_stalls")),
		AS_COUNT(sluice_process_counter(process, "retransmits")),
		lookups ? AS_SHARE(hits, lookups) : "-",
		AS_BYTES(sluice_process_counter(process, "pinned_bytes")), state);
}

static double rma_rate_at_both_ends(const struct view *view, const struct sluice_process *process)
{
	return rma_rate(view, process) + rate(view, process, "rma_served");
}

/* Scripts read the ranks' table by position, up to its free-text state, so it takes no columns. */
static void add_one_sided(struct sluice_page *page, const struct view *view, size_t rows)
{
	struct sluice_section *table = sluice_page_add(page, "RMA and atomics");
	const struct sluice_snapshot *job = &view->now;
	size_t active = 0;

	sluice_section_table(table, "lrr", "who", "rma/s", "moved/s");
	for (size_t i = 0; i < job->process_count; i++) {
		const struct sluice_process *process = &job->processes[i];
		double operations = rma_rate_at_both_ends(view, process);

		if (operations > 0 && active++ < rows)
			sluice_section_row(table, process->name, AS_COUNT((uint64_t)operations),
					   AS_BYTES(rma_byte_rate(view, process) +
						    rate(view, process, "rma_served_bytes")));
	}
	if (active > rows)
		sluice_strings_add(&table->sentences, "%zu fit here; --once lists all.", rows);
}

static bool has_one_sided(const struct view *view)
{
	for (size_t i = 0; i < view->now.process_count; i++) {
		if (rma_rate_at_both_ends(view, &view->now.processes[i]) > 0)
			return true;
	}
	return false;
}

static void add_totals(struct sluice_section *table, const struct view *view)
{
	const struct sluice_snapshot *job = &view->now;
	double sent = 0, received = 0, begun = 0, moved = 0;

	for (size_t i = 0; i < job->process_count; i++) {
		sent += rate(view, &job->processes[i], "send_bytes");
		received += rate(view, &job->processes[i], "recv_bytes");
		begun += rma_rate(view, &job->processes[i]);
		moved += rma_byte_rate(view, &job->processes[i]);
	}
	sluice_strings_add(&table->sentences, "%zu on %s: %s/s out, %s/s in, %s pinned.",
			   job->process_count, job->nodes->host, AS_BYTES(sent), AS_BYTES(received),
			   AS_BYTES(sluice_snapshot_counter(job, "pinned_bytes")));
	if (begun > 0)
		sluice_strings_add(
			&table->sentences,
			"They also begin %s RMA and atomic operations a second, which move %s/s.",
			AS_COUNT((uint64_t)begun), AS_BYTES(moved));
}

static void add_moves(struct sluice_section *table, const struct sluice_snapshot *job)
{
	uint64_t moves = sluice_snapshot_counter(job, "link_moves");
	uint64_t displaced = sluice_snapshot_counter(job, "displaced_peers");
	SLUICE_AUTO_STRINGS struct sluice_strings names = { 0 };
	SLUICE_AUTO_FREE char *list = NULL;

	if (!moves && !displaced)
		return;
	sluice_strings_add(&table->sentences, "Traffic has moved to another link %s time%s.",
			   AS_COUNT(moves), PLURAL(moves));
	for (size_t i = 0; i < job->process_count && names.count <= DISPLACED_NAMED; i++) {
		if (sluice_process_counter(&job->processes[i], "displaced_peers"))
			sluice_strings_add(&names, "%s",
					   names.count < DISPLACED_NAMED ? job->processes[i].name :
									   "and others");
	}
	list = sluice_strings_join(&names, ", ");
	if (displaced)
		sluice_strings_add(&table->sentences,
				   "%s peer%s off the preferred link now, at %s.",
				   AS_COUNT(displaced), displaced == 1 ? " is" : "s are", list);
	else
		sluice_strings_add(&table->sentences, "No peer is off the preferred link now.");
}

/* If `rows` cannot hold every rank, those that need attention come first. */
static void add_ranks(struct sluice_section *table, const struct view *view, size_t rows)
{
	const struct sluice_snapshot *job = &view->now;
	bool crowded = job->process_count > rows;
	size_t shown = 0;

	add_totals(table, view);
	add_moves(table, job);
	if (crowded)
		sluice_strings_add(&table->sentences, "%zu fit here; --once lists all.", rows);
	sluice_section_table(table, "rrllrrrrrrrl", "rank", "pid", "program", "peers", "msg/s",
			     "out/s", "in/s", "stalls", "resent", "hits", "pinned", "state");
	for (int pass = 0; pass < 2; pass++) {
		for (size_t i = 0; i < job->process_count && shown < rows; i++) {
			const struct sluice_process *process = &job->processes[i];
			bool urgent = process->members->silent || sluice_process_stuck(process) ||
				      sluice_process_counter(process, "displaced_peers");

			if ((crowded && !urgent) == pass) {
				add_row(table, view, process);
				shown++;
			}
		}
	}
}

static void show(const struct view *view, bool full_screen)
{
	struct sluice_page page = { 0 };
	struct sluice_section *table = sluice_page_add(&page, "Ranks");
	struct winsize window;
	bool one_sided = has_one_sided(view);
	size_t rows = SIZE_MAX;

	if (full_screen && !ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) && window.ws_row)
		rows = sluice_max(window.ws_row, LINES_AROUND_TABLE + 4) - LINES_AROUND_TABLE;
	if (sluice_snapshot_counter(&view->now, "link_moves"))
		rows -= LINES_OF_MOVES;
	if (one_sided)
		rows = (sluice_max(rows, LINES_AROUND_RMA_TABLE + 4) - LINES_AROUND_RMA_TABLE) / 2;
	if (view->now.process_count)
		add_ranks(table, view, rows);
	else
		sluice_strings_add(&table->sentences,
				   "None of your processes on this node is using sluice.");
	if (one_sided)
		add_one_sided(&page, view, rows);
	sluice_waits_explain(&view->now, &page);
	fputs(full_screen ? "\033[H\033[J" : "", stdout);
	sluice_page_print(&page, stdout);
	sluice_page_free(&page);
}

static void pause_ns(uint64_t ns)
{
	struct timespec time = { (time_t)(ns / SLUICE_SECOND), (long)(ns % SLUICE_SECOND) };

	nanosleep(&time, NULL);
}

static long *parse_pids(char **words, int count)
{
	long *pids = sluice_allocate((size_t)count + 1, sizeof(*pids));

	for (int i = 0; i < count; i++) {
		char *end;

		pids[i] = strtol(words[i], &end, 10);
		if (*end || pids[i] <= 0 || pids[i] > INT_MAX)
			sluice_usage_error("'%s' is not a process id", words[i]);
	}
	return pids;
}

int sluice_stat_main(int argc, char **argv)
{
	bool once = false, json = false, asked;
	long interval_s = 1;
	const struct sluice_usage usage = {
		.synopsis = "[--once] [--json] [--interval SECONDS] [PID...]",
		.description =
			"Shows your ranks on this node as they run: rates, links, credit\n"
			"stalls, resent packets, cache hits, pinned memory, and what a stuck\n"
			"rank waits for. The job needs no setting and no restart.\n",
		.examples = "  sluice stat\n"
			    "  srun --overlap --jobid JOB --ntasks-per-node 1 \\\n"
			    "    sluice stat --once --json | sluice report -\n",
		.options =
			(const struct sluice_option[]){
				{ "once", NULL, "print one view and exit", .flag = &once },
				{ "json", NULL, "print JSON Lines, which 'sluice report -' reads",
				  .flag = &json },
				{ "interval", "SECONDS", "time between views (default: 1)",
				  .number = &interval_s, .low = 1, .high = 3600 },
				{ 0 },
			},
	};
	int count = sluice_options_parse(&usage, argc, argv);
	SLUICE_AUTO_FREE long *pids = parse_pids(argv, count);
	struct view view = { 0 };

	/* Rates need an earlier sample. */
	if (!json) {
		if (!sluice_query_node(&view.now, pids, (size_t)count, PATIENCE_MS))
			return EXIT_FAILURE;
		pause_ns(view.now.member_count ? FIRST_INTERVAL_NS : 0);
	}
	for (;; pause_ns((uint64_t)interval_s * SLUICE_SECOND)) {
		sluice_snapshot_free(&view.before);
		view = (struct view){ .before = view.now };
		asked = sluice_query_node(&view.now, pids, (size_t)count, PATIENCE_MS);
		if (json)
			sluice_lines_write(&view.now, stdout);
		else if (asked)
			show(&view, !once && isatty(STDOUT_FILENO));
		for (size_t i = 0; i < view.now.notes.count; i++)
			sluice_complain("%s", view.now.notes.items[i]);
		if (once || !asked || fflush(stdout))
			break;
	}
	sluice_snapshot_free(&view.before);
	sluice_snapshot_free(&view.now);
	return asked ? EXIT_SUCCESS : EXIT_FAILURE;
}
