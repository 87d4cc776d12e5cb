/* sluice report: a job-wide summary of a trace, or of what sluice stat saw. */
#include "report/report.h"

#include <stdlib.h>
#include <string.h>

#include "commands.h"
#include "common/options.h"
#include "snapshot/lines.h"

static void print_report(struct sluice_report *report, bool html)
{
	sluice_report_compose(report);
	if (html)
		sluice_report_print_html(report, stdout);
	else
		sluice_page_print(&report->page, stdout);
	sluice_report_free(report);
}

static bool report_on_snapshots(bool html)
{
	struct sluice_snapshot job = { 0 };
	bool usable = sluice_lines_read(&job, stdin);

	if (usable)
		print_report(&(struct sluice_report){ .job = &job }, html);
	sluice_snapshot_free(&job);
	return usable;
}

static bool report_on_trace(const char *folder, bool html)
{
	struct sluice_timeline timeline;
	struct sluice_summary summary;
	struct sluice_report report = { .job = &timeline.job,
					.timeline = &timeline,
					.summary = &summary };

	if (!sluice_timeline_load(&timeline, folder))
		return false;
	sluice_summary_make(&summary, &timeline);
	print_report(&report, html);
	sluice_summary_free(&summary);
	sluice_timeline_free(&timeline);
	return true;
}

int sluice_report_main(int argc, char **argv)
{
	bool html = false;
	const struct sluice_usage usage = {
		.synopsis = "[--html] DIR|-",
		.description =
			"Sums up the trace in DIR: where the time went, late ranks, the worst\n"
			"nodes, sizes, protocols and advice. With -, reads\n"
			"'sluice stat --once --json' from any number of nodes, and shows who\n"
			"waits on whom.\n",
		.examples = "  sluice run --trace trace -- mpirun -n 8 ./app\n"
			    "  sluice report trace\n"
			    "  sluice report --html trace >report.html\n",
		.options =
			(const struct sluice_option[]){
				{ "html", NULL,
				  "print one self-contained page, with a timeline and a heat map",
				  .flag = &html },
				{ 0 },
			},
	};

	if (sluice_options_parse(&usage, argc, argv) != 1)
		sluice_usage_error("name one trace folder, or - for the output of sluice stat");
	return (strcmp(argv[0], "-") ? report_on_trace(argv[0], html) : report_on_snapshots(html)) ?
		       EXIT_SUCCESS :
		       EXIT_FAILURE;
}
