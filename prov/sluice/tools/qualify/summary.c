/* What sluice qualify found, for the terminal. */
#include <string.h>

#include "common/term.h"
#include "qualify/trial.h"

#define FINDINGS_SHOWN 12

static void print_outcome(enum sluice_outcome outcome, bool is_assumption, int width)
{
	static const enum sluice_style styles[] = { SLUICE_GREEN, SLUICE_DIM, SLUICE_YELLOW,
						    SLUICE_RED };

	printf("%s%-*s%s", sluice_style(stdout, styles[outcome]), width,
	       sluice_outcome_name(outcome, is_assumption), sluice_style(stdout, SLUICE_PLAIN));
}

static void print_heading(const char *heading)
{
	printf("\n%s%s%s\n", sluice_style(stdout, SLUICE_BOLD), heading,
	       sluice_style(stdout, SLUICE_PLAIN));
}

static void print_verdicts(const struct sluice_trial *trial, bool assumptions)
{
	bool first = true;

	for (size_t i = 0; i < trial->verdict_count; i++) {
		const struct sluice_verdict *verdict = &trial->verdicts[i];

		if (verdict->is_assumption != assumptions)
			continue;
		if (first)
			print_heading(assumptions ? "What sluice assumes" : "Checks");
		first = false;
		print_outcome(verdict->outcome, assumptions, 11);
		sluice_print_text(stdout, verdict->subject);
		fputs(assumptions ? ":\n             " : ": ", stdout);
		sluice_print_text(stdout, verdict->evidence);
		putchar('\n');
		if (verdict->advice)
			printf("             cure: %s\n", verdict->advice);
	}
}

static void print_findings(const struct sluice_trial *trial)
{
	size_t count = 0;

	for (size_t i = 0; i < trial->site_count; i++) {
		const struct sluice_site *site = &trial->sites[i];

		for (size_t k = 0; k < site->findings.count; k++) {
			if (!count++)
				print_heading("Host tuning (sluice doctor gives the cures)");
			if (count > FINDINGS_SHOWN)
				continue;
			sluice_print_text(stdout, site->ranks.members[0]->hello.host);
			fputs(": ", stdout);
			sluice_print_text(stdout, site->findings.items[k]);
			putchar('\n');
		}
	}
	if (count > FINDINGS_SHOWN)
		printf("and %zu more, in the report file\n", count - FINDINGS_SHOWN);
}

static void print_costs(const struct sluice_trial *trial)
{
	bool first = true;

	for (size_t i = 0; i < trial->all_site_count; i++) {
		const uint64_t *costs = trial->sites[i].costs;

		/* It is the first to be measured. */
		if (!costs[SLUICE_TIMING_REGISTER_SMALL_NS])
			continue;
		if (first) {
			print_heading("NIC costs (medians in us, but for MB/s)");
			puts("  RC round        RC  register  register    create   connect   "
			     "address   UD slot\n"
			     "      trip      MB/s     4 KiB     4 MiB      a QP      a QP    "
			     "handle      held  NIC");
		}
		first = false;
		for (int k = 0; k < SLUICE_TIMINGS; k++) {
			if (!costs[k])
				printf(" %9s", "-");
			else if (k == SLUICE_TIMING_BYTES_PER_S)
				printf(" %9.0f", (double)costs[k] / 1e6);
			else
				printf(" %9.1f", (double)costs[k] / SLUICE_US);
		}
		fputs("  ", stdout);
		sluice_print_text(stdout, trial->sites[i].name);
		putchar('\n');
	}
}

static void print_speed(const struct sluice_measurement *measurement)
{
	if (!measurement->path_count)
		return;
	printf("%12.1f %14.0f %14.3f  ", measurement->latency_us, measurement->megabytes_per_s,
	       measurement->all_to_all_s);
	sluice_print_text(stdout, measurement->provider);
	putchar('\n');
}

static void print_gaps(const struct sluice_trial *trial)
{
	if (strcmp(trial->network, "verbs") != 0)
		puts("No RDMA device was used, so this run says nothing of RDMA; 'sluice doctor' "
		     "shows why.");
	if (trial->host_count < 2)
		puts("All ranks were on one host, so no network was tested; start them on two or "
		     "more.");
	if (trial->sweep_only)
		puts("No protocol was checked; leave out --sweep-only for that.");
}

static void print_result(const struct sluice_trial *trial)
{
	enum sluice_outcome outcome = sluice_trial_outcome(trial);
	size_t untested = sluice_trial_untested(trial);

	fputs("\nResult: ", stdout);
	if (outcome == SLUICE_PASSED && 2 * untested >= SLUICE_ASSUMPTIONS) {
		printf("%spassed, but %zu of %d assumptions went untested%s.\n",
		       sluice_style(stdout, SLUICE_YELLOW), untested, SLUICE_ASSUMPTIONS,
		       sluice_style(stdout, SLUICE_PLAIN));
	} else {
		print_outcome(outcome, false, 0);
		puts(".");
		if (untested)
			printf("%zu of %d assumptions went untested.\n", untested,
			       SLUICE_ASSUMPTIONS);
	}
	if (trial->network)
		print_gaps(trial);
}

void sluice_trial_print(const struct sluice_trial *trial)
{
	printf("%zu ranks", trial->workers.count);
	if (trial->network)
		printf(" on %zu host%s, over %s", trial->host_count,
		       trial->host_count == 1 ? "" : "s", trial->network);
	putchar('\n');
	if (trial->safe_credits)
		printf("sluice would drop packets here, so all after the sweep uses "
		       "FI_SLUICE_CREDITS=%u.\n",
		       trial->safe_credits);
	print_verdicts(trial, false);
	print_verdicts(trial, true);
	print_findings(trial);
	print_costs(trial);
	if (trial->own.path_count || trial->other.path_count) {
		print_heading("Speed (the median path, between single ranks)");
		puts("latency (us) bandwidth MB/s all-to-all (s)  provider");
		print_speed(&trial->own);
		print_speed(&trial->other);
	}
	print_result(trial);
}
