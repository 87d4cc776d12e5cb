/* The second stage: finds how many datagrams each NIC takes at once, and judges the result. */
#include <inttypes.h>
#include <string.h>

#include "qualify/burst.h"
#include "qualify/search.h"
#include "route/credit/pool.h"

#define LIMIT "The NIC takes as many datagrams as sluice keeps in flight"
#define REACH "Datagrams of a full MTU reach other nodes on the chosen GID"
#define LOSS "Within the limit, under 1% of datagrams are lost"
#define REPORTS "The driver reports the datagrams that it drops"
#define PROMPT "A send completes within a credit's one-second lease"

/* Each site sends to the next, rank to rank. A lone site's ranks send to their neighbours. */
static const struct sluice_site *target_of(const struct sluice_rail *rail, size_t index)
{
	return &rail->sites[(index + 1) % rail->site_count];
}

static void assign(const struct sluice_rail *rail, size_t index, size_t first_rank, uint32_t window)
{
	const struct sluice_group *ranks = &rail->sites[index].ranks;
	size_t target_first = index + 1 < rail->site_count ? first_rank + ranks->count : 0;
	size_t senders = sluice_min(ranks->count, target_of(rail, index)->ranks.count);

	for (size_t i = 0; i < ranks->count; i++) {
		int64_t *args = ranks->members[i]->args;

		args[SLUICE_BURST_TARGET] =
			(int64_t)(target_first + (i + (rail->site_count == 1)) % senders);
		args[SLUICE_BURST_ALONE] = i ? 0 : window;
		args[SLUICE_BURST_TOGETHER] =
			i < senders ? (int64_t)(window / senders + (i < window % senders)) : 0;
	}
}

static uint64_t total(const struct sluice_site *site, int value)
{
	uint64_t sum = 0;

	for (size_t i = 0; i < site->ranks.count; i++)
		sum += site->ranks.members[i]->result.values[value];
	return sum;
}

static void collect(struct sluice_site *site, const struct sluice_site *target, uint32_t window)
{
	struct sluice_sweep_point point = {
		.window = window,
		.sent = total(site, SLUICE_BURST_SENT),
		.full_sent = total(site, SLUICE_BURST_SENT_FULL),
		.reported = total(site, SLUICE_BURST_REPORTED),
	};

	point.lost = point.sent - sluice_min(point.sent, total(target, SLUICE_BURST_RECEIVED));
	point.full_lost = point.full_sent -
			  sluice_min(point.full_sent, total(target, SLUICE_BURST_RECEIVED_FULL));
	sluice_sweep_add(&site->sweep, &point);
	for (size_t i = 0; i < site->ranks.count; i++)
		site->sweep.longest_ns =
			sluice_max(site->sweep.longest_ns,
				   site->ranks.members[i]->result.values[SLUICE_BURST_LONGEST_NS]);
}

/* A host's NICs take turns, in case they share a queue or a bus. Returns false if a step failed. */
static bool search(struct sluice_trial *trial, struct sluice_rail *rail, const char *what,
		   unsigned int ordinal)
{
	SLUICE_AUTO_FREE uint32_t *windows = sluice_allocate(rail->site_count, sizeof(*windows));

	for (;;) {
		SLUICE_AUTO_GROUP struct sluice_group all = { 0 };
		SLUICE_AUTO_FREE char *title = NULL;
		uint32_t widest = 0;

		for (size_t i = 0; i < rail->site_count; i++) {
			struct sluice_site *site = &rail->sites[i];

			windows[i] = site->ordinal == ordinal ? sluice_sweep_next(&site->sweep) : 0;
			widest = sluice_max(widest, windows[i]);
			assign(rail, i, all.count, windows[i]);
			for (size_t k = 0; k < site->ranks.count; k++)
				sluice_group_add(&all, site->ranks.members[k]);
		}
		if (!widest)
			return true;
		title = sluice_format("%s, with %u in flight", what, widest);
		/* The driver's own throttle would hide the NIC's limit. */
		if (!sluice_rail_step(
			    trial, rail, title, SLUICE_JOB_BURST, &all,
			    "IRDMA_TRANSPARENT_UD_QD_OVERRIDE IRDMA_PASS_CIE_VENDOR_ERR=1", 0))
			return false;
		for (size_t i = 0; i < rail->site_count; i++) {
			if (windows[i])
				collect(&rail->sites[i], target_of(rail, i), windows[i]);
		}
	}
}

/* The index of the rail's first site whose datagrams do not arrive, or the number of its sites. */
static size_t find_cut(const struct sluice_rail *rail)
{
	size_t index = 0;

	while (index < rail->site_count && !sluice_sweep_is_cut_off(&rail->sites[index].sweep))
		index++;
	return index;
}

static char *describe_cut(const struct sluice_rail *rail, size_t index)
{
	const struct sluice_sweep_point *single = &rail->sites[index].sweep.points[0];

	return sluice_format("%" PRIu64 " of %" PRIu64 " from %s to %s were lost, %" PRIu64
			     " of them full",
			     single->lost, single->sent, rail->sites[index].name,
			     target_of(rail, index)->name, single->full_lost);
}

/* Returns false if a step failed. */
static bool sweep_rail(struct sluice_trial *trial, struct sluice_rail *rail)
{
	SLUICE_AUTO_FREE char *title = sluice_rail_title(trial, rail, "sweep");
	SLUICE_AUTO_FREE char *evidence = NULL;
	unsigned int ordinals = 0;

	for (size_t i = 0; i < rail->site_count; i++) {
		struct sluice_site *site = &rail->sites[i];

		site->sweep.allowed = trial->settings.credits == SLUICE_UNSET ?
					      site->device.ud_slots :
					      (uint32_t)trial->settings.credits;
		ordinals = sluice_max(ordinals, site->ordinal + 1);
	}
	for (unsigned int ordinal = 0; ordinal < ordinals; ordinal++) {
		if (!search(trial, rail, title, ordinal))
			return false;
	}
	rail->broken = find_cut(rail) < rail->site_count;
	/* The assumption below has room for only one rail. */
	if (rail->broken && trial->rail_count > 1) {
		evidence = describe_cut(rail, find_cut(rail));
		sluice_trial_check(trial, SLUICE_FAILED, title, SLUICE_RAIL_CURE, "%s", evidence);
	}
	return true;
}

static void refute_reach(struct sluice_trial *trial, const struct sluice_rail *rail, size_t index)
{
	const struct sluice_sweep_point *single = &rail->sites[index].sweep.points[0];
	bool only_full = 4 * (single->lost - single->full_lost) <= single->sent - single->full_sent;
	SLUICE_AUTO_FREE char *evidence = describe_cut(rail, index);

	sluice_trial_assume(
		trial, SLUICE_FAILED, REACH,
		only_full ? "give the interfaces and every switch between them the same MTU" :
			    "set FI_SLUICE_GID to a GID that is routed (sluice doctor shows the "
			    "one chosen)",
		"%s", evidence);
}

static bool judge_reach(struct sluice_trial *trial)
{
	for (size_t i = 0; i < trial->rail_count; i++) {
		if (trial->rails[i].broken) {
			refute_reach(trial, &trial->rails[i], find_cut(&trial->rails[i]));
			return false;
		}
	}
	sluice_trial_assume(trial, trial->host_count > 1 ? SLUICE_PASSED : SLUICE_UNTESTED, REACH,
			    "run on two hosts or more", "%u bytes arrived on GID %u%s",
			    trial->sites[0].device.mtu, trial->sites[0].device.gid_index,
			    trial->host_count > 1 ? "" : ", but within one host");
	return true;
}

static bool exceeds_limit(const struct sluice_sweep *sweep)
{
	return sweep->lossy && (!sweep->allowed || sweep->allowed >= sweep->lossy);
}

static void judge_limit(struct sluice_trial *trial)
{
	const struct sluice_site *worst = &trial->sites[0];
	SLUICE_AUTO_FREE char *allowed = NULL, *advice = NULL;
	const struct sluice_sweep *sweep;

	for (size_t i = 1; i < trial->all_site_count; i++) {
		sweep = &trial->sites[i].sweep;
		if (exceeds_limit(sweep) != exceeds_limit(&worst->sweep) ?
			    exceeds_limit(sweep) :
			    sweep->clean < worst->sweep.clean)
			worst = &trial->sites[i];
	}
	sweep = &worst->sweep;
	allowed = sweep->allowed ? sluice_format("allows %u", sweep->allowed) :
				   sluice_format("sets no limit");
	advice = sluice_format("export FI_SLUICE_CREDITS=%u", sweep->clean);
	if (exceeds_limit(sweep))
		trial->safe_credits = sweep->clean;
	if (sweep->lossy)
		sluice_trial_assume(trial, exceeds_limit(sweep) ? SLUICE_FAILED : SLUICE_PASSED,
				    LIMIT, advice, "%s takes %u and drops at %u; sluice %s",
				    worst->name, sweep->clean, sweep->lossy, allowed);
	else
		sluice_trial_assume(trial, SLUICE_PASSED, LIMIT, NULL,
				    "no loss with %u in flight, the most tried; sluice %s",
				    sweep->clean, allowed);
}

static void judge_loss(struct sluice_trial *trial)
{
	const struct sluice_site *worst = &trial->sites[0];
	const struct sluice_sweep_point *single;

	for (size_t i = 1; i < trial->all_site_count; i++) {
		if (trial->sites[i].sweep.points[0].lost > worst->sweep.points[0].lost)
			worst = &trial->sites[i];
	}
	single = &worst->sweep.points[0];
	sluice_trial_assume(trial,
			    100 * single->lost < single->sent ? SLUICE_PASSED : SLUICE_SLOWER, LOSS,
			    "check cables and switch counters; with PFC, set FI_SLUICE_TCLASS to "
			    "the lossless class",
			    "%s lost %" PRIu64 " of %" PRIu64 " sent one at a time", worst->name,
			    single->lost, single->sent);
}

static void judge_driver(struct sluice_trial *trial)
{
	uint64_t lost = 0, reported = 0, longest_ns = 0;

	for (size_t i = 0; i < trial->all_site_count; i++) {
		const struct sluice_sweep *sweep = &trial->sites[i].sweep;

		longest_ns = sluice_max(longest_ns, sweep->longest_ns);
		for (size_t k = 0;
		     trial->sites[i].device.ud_slots && sweep->lossy && k < sweep->count; k++) {
			lost += sweep->points[k].window >= sweep->lossy ? sweep->points[k].lost : 0;
			reported += sweep->points[k].reported;
		}
	}
	if (!lost)
		sluice_trial_assume(trial, SLUICE_UNTESTED, REPORTS, NULL, "%s",
				    trial->sites[0].device.ud_slots ?
					    "none was dropped" :
					    "sluice assumes it only of H4D's");
	else
		sluice_trial_assume(trial, reported ? SLUICE_PASSED : SLUICE_SLOWER, REPORTS,
				    "install Google's rdma-core; until then, where users share a "
				    "node, divide FI_SLUICE_CREDITS among them",
				    "it reported %" PRIu64 " of %" PRIu64, reported, lost);
	sluice_trial_assume(
		trial, longest_ns < SLUICE_POOL_EXPIRY_NS ? SLUICE_PASSED : SLUICE_SLOWER, PROMPT,
		"halve FI_SLUICE_CREDITS, since credits are used again while their "
		"sends are still queued",
		"the longest wait was %.1f ms", (double)longest_ns / SLUICE_MS);
}

static void leave_untested(struct sluice_trial *trial, size_t first, const char *why)
{
	static const char *const assumptions[] = { REACH, LIMIT, LOSS, REPORTS, PROMPT };

	for (size_t i = first; i < ARRAY_SIZE(assumptions); i++)
		sluice_trial_assume(trial, SLUICE_UNTESTED, assumptions[i], NULL, "%s", why);
}

void sluice_trial_sweep(struct sluice_trial *trial)
{
	bool swept = true;

	if (strcmp(trial->network, "verbs") != 0) {
		leave_untested(trial, 0, "no RDMA device is used");
		return;
	}
	for (size_t i = 0; i < trial->rail_count; i++)
		swept &= sweep_rail(trial, &trial->rails[i]);
	if (!swept) {
		leave_untested(trial, 0, "the bursts failed");
		return;
	}
	if (!judge_reach(trial)) {
		leave_untested(trial, 1, "too few datagrams arrive");
		return;
	}
	judge_limit(trial);
	judge_loss(trial);
	judge_driver(trial);
}
