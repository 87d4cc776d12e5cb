/* The parts of sluice report. */
#pragma once

#include "report/summary.h"
#include "snapshot/page.h"

/* A node's counters, summed over its processes. */
struct sluice_node_trouble {
	const char *host;
	uint32_t process_count;
	uint64_t stalls, retransmits, drops, packets;
	double caused_ns; /* of waiting for its late ranks; 0 without a trace */
};

struct sluice_report {
	const struct sluice_snapshot *job;
	/* These two are NULL for snapshots without a trace. */
	const struct sluice_timeline *timeline;
	const struct sluice_summary *summary;
	struct sluice_node_trouble *nodes; /* in the job's order */
	struct sluice_page page;
	size_t leading_sections; /* what the job was and what to do; the rest is detail */
};

/* Fills in all that follows `summary`. */
void sluice_report_compose(struct sluice_report *report);
void sluice_report_advise(const struct sluice_report *report, struct sluice_section *section);
void sluice_report_free(struct sluice_report *report);

void sluice_report_print_html(const struct sluice_report *report, FILE *out);
