/* A report as one page that fetches nothing. Text from a trace appears only as escaped text. */
#include <math.h>
#include <string.h>

#include "common/json.h"
#include "report/activity.h"
#include "report/report.h"

static const char style[] =
#include "report/page.css.inc"
	;
static const char script[] =
#include "report/page.js.inc"
	;

static void print_escaped(FILE *out, const char *text)
{
	while (*text) {
		size_t len = sluice_utf8_len(text);

		if (!len || (unsigned char)*text < ' ')
			fputc('?', out);
		else if (strchr("<>&\"'", *text))
			fprintf(out, "&#%d;", *text);
		else
			fwrite(text, 1, len, out);
		text += sluice_max(len, 1);
	}
}

static void print_table(FILE *out, const struct sluice_section *section)
{
	size_t columns = strlen(section->alignment);
	char *const *cell = section->cells.items;

	fputs("<div class=\"scroll\"><table>\n", out);
	for (size_t row = 0; row < section->cells.count / columns; row++) {
		const char *element = row ? "td" : "th";

		fputs("<tr>", out);
		for (size_t i = 0; i < columns; i++) {
			fprintf(out, "<%s class=\"%c\">", element, section->alignment[i]);
			print_escaped(out, *cell++);
			fprintf(out, "</%s>", element);
		}
		if (row && row <= section->bar_count)
			fprintf(out, "<td class=\"bar\"><div style=\"width:%.1f%%\"></div></td>",
				100 * section->bars[row - 1]);
		fputs("</tr>\n", out);
	}
	fputs("</table></div>\n", out);
}

static void print_section(FILE *out, const struct sluice_section *section)
{
	fprintf(out, "<section%s>\n<h2>%s</h2>\n", section->alarming ? " class=\"alarm\"" : "",
		section->title);
	for (size_t i = 0; i < section->sentences.count; i++) {
		fputs("<p>", out);
		print_escaped(out, section->sentences.items[i]);
		fputs("</p>\n", out);
	}
	if (section->alignment)
		print_table(out, section);
	fputs("</section>\n", out);
}

/* The time in each state goes as thousandths of the row's time in that bin. */
static void print_activity(struct sluice_json *json, const struct sluice_timeline *timeline)
{
	struct sluice_activity_grid grid;

	sluice_activity_make(&grid, timeline);
	sluice_json_object(json, "timeline");
	sluice_json_uint(json, "group", grid.group);
	sluice_json_int(json, "bin_ns", grid.bin_ns);
	sluice_json_array(json, "bytes");
	for (size_t bin = 0; bin < grid.bins; bin++)
		sluice_json_uint(json, NULL, grid.bytes[bin]);
	sluice_json_end(json);
	sluice_json_array(json, "shares");
	for (size_t cell = 0; cell < grid.rows * grid.bins; cell++) {
		size_t ranks = sluice_min(grid.group, timeline->job.process_count -
							      cell / grid.bins * grid.group);
		double whole_ns = (double)ranks * (double)grid.bin_ns;

		for (int state = 0; state < SLUICE_STATES; state++)
			sluice_json_int(json, NULL,
					lround(1000 * grid.spent_ns[cell][state] / whole_ns));
	}
	sluice_json_end(json);
	sluice_json_end(json);
	sluice_activity_free(&grid);
}

static void print_data(FILE *out, const struct sluice_report *report)
{
	struct sluice_json json = { .out = out, .one_line = true };
	const struct sluice_snapshot *job = report->job;
	const struct sluice_cell *cell;

	sluice_json_object(&json, NULL);
	sluice_json_uint(&json, "group", (uint64_t)1 << report->summary->group_bits);
	sluice_json_array(&json, "hosts");
	for (size_t i = 0; i < job->node_count; i++)
		sluice_json_string(&json, NULL, job->nodes[i].host);
	sluice_json_end(&json);
	sluice_json_array(&json, "ranks");
	for (size_t i = 0; i < job->process_count; i++)
		sluice_json_int(&json, NULL,
				job->processes[i].rank < 0 ? (int64_t)i : job->processes[i].rank);
	sluice_json_end(&json);
	sluice_json_array(&json, "nodes");
	for (size_t i = 0; i < job->process_count; i++)
		sluice_json_uint(&json, NULL, job->processes[i].node);
	sluice_json_end(&json);
	sluice_json_array(&json, "cells");
	sluice_table_for_each(&report->summary->cells, cell) {
		sluice_json_uint(&json, NULL, cell->from);
		sluice_json_uint(&json, NULL, cell->to);
		sluice_json_uint(&json, NULL, cell->tally.bytes);
		sluice_json_uint(&json, NULL, cell->tally.messages);
		sluice_json_double(&json, NULL, cell->waited_ns);
	}
	sluice_json_end(&json);
	print_activity(&json, report->timeline);
	sluice_json_end(&json);
}

static void print_timeline(FILE *out, const struct sluice_snapshot *job)
{
	static const char *const classes[SLUICE_CAUSES] = {
		[SLUICE_POSTING] = "posting",
		[SLUICE_LATE_SENDER] = "late-sender",
		[SLUICE_LATE_RECEIVER] = "late-receiver",
		[SLUICE_BUSY_PEER] = "busy-peer",
		[SLUICE_TRANSFER] = "transfer",
	};
	bool filled_up = false;

	for (size_t i = 0; i < job->member_count; i++)
		filled_up |= job->members[i].status.unrecorded > 0;
	fputs("<section id=\"timeline\">\n<h2>Timeline</h2>\n<ul id=\"states\">\n", out);
	for (int cause = 0; cause < SLUICE_CAUSES; cause++)
		fprintf(out, "<li class=\"%s\">%s</li>\n", classes[cause],
			sluice_cause_names[cause]);
	fprintf(out,
		"<li class=\"unrecorded\"%s>not recorded, as the trace was full</li>\n</ul>\n"
		"<canvas id=\"time\" role=\"img\" aria-label=\"What each rank waited for, and "
		"when\">"
		"The timeline needs JavaScript.</canvas>\n"
		"<p id=\"moment\"></p>\n"
		"<button id=\"whole-run\" disabled>Whole run</button>\n</section>\n",
		filled_up ? "" : " hidden");
}

static void print_heat_map(FILE *out)
{
	fputs("<section id=\"traffic\">\n<h2>Rank to rank</h2>\n"
	      "<p class=\"controls\"><label>Colour by <select id=\"measure\">"
	      "<option>bytes</option><option>messages</option><option>time waited</option>"
	      "</select></label> <button id=\"whole\" disabled>Whole job</button></p>\n"
	      "<canvas id=\"map\" role=\"img\" aria-label=\"Traffic from each rank to each\">"
	      "The map needs JavaScript.</canvas>\n"
	      "<p id=\"reading\"></p>\n</section>\n",
	      out);
}

void sluice_report_print_html(const struct sluice_report *report, FILE *out)
{
	const struct sluice_page *page = &report->page;
	bool has_events = report->timeline && report->timeline->count;
	size_t next = 0;

	fputs("<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
	      "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
	      "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
	      "style-src 'unsafe-inline'; script-src 'unsafe-inline'\">\n<title>sluice report: ",
	      out);
	print_escaped(out, report->job->members->status.program);
	fprintf(out, "</title>\n<style>\n%s</style>\n<h1>sluice report</h1>\n", style);
	while (next < report->leading_sections)
		print_section(out, &page->sections[next++]);
	if (has_events)
		print_timeline(out, report->job);
	fputs("<main>\n", out);
	if (has_events && report->summary->cells.count)
		print_heat_map(out);
	while (next < page->count)
		print_section(out, &page->sections[next++]);
	fputs("</main>\n", out);
	if (has_events) {
		fputs("<script id=\"data\" type=\"application/json\">", out);
		print_data(out, report);
		fprintf(out, "</script>\n<script>\n%s</script>\n", script);
	}
	fputs("</html>\n", out);
}
