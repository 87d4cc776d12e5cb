/* The third stage: checks every byte of every protocol, and of buffers that lose their pages. */
#include <inttypes.h>
#include <string.h>

#include "qualify/trial.h"

#define RANKS_PER_SITE 2

#define CONNECTS "RC queue pairs connect without rdma_cm, and carry reads and writes"
#define REGISTERS "Application buffers can be registered, and stay so"
#define NOTICES "The kernel tells sluice when a registered buffer loses its pages"
#define ATTACHES "Ranks on one host can read each other's memory"

struct evidence {
	bool rdma_failed, remap_failed;
	struct sluice_counters remapped;
	uint64_t rc_bytes, rc_errors, cma_bytes;
};

static uint64_t sends_by(const struct sluice_counters *counters, enum sluice_protocol protocol)
{
	const uint64_t sends[SLUICE_PROTOCOLS] = {
		[SLUICE_EAGER] = counters->eager,   [SLUICE_HYBRID] = counters->hybrid,
		[SLUICE_STREAM] = counters->stream, [SLUICE_READ] = counters->read,
		[SLUICE_WRITE] = counters->write,   [SLUICE_INVITE] = counters->invite,
	};

	return sends[protocol];
}

/* Returns false if the link failed whatever the protocol, which makes the rest a waste of time. */
static bool verify_protocols(struct sluice_trial *trial, const char *link,
			     const struct sluice_group *group, struct evidence *evidence)
{
	int failures = 0;

	for (int protocol = 0; protocol < SLUICE_PROTOCOLS && failures < 3; protocol++) {
		const char *name = sluice_protocol_names[protocol];
		SLUICE_AUTO_FREE char *title = sluice_format("%s over %s", name, link);
		SLUICE_AUTO_FREE char *settings =
			sluice_format("FI_SLUICE_LINKS=%s FI_SLUICE_PROTOCOL=%s", link, name);
		struct sluice_counters counters;

		if (!sluice_trial_step(trial, title, SLUICE_JOB_RING, group, settings)) {
			evidence->rdma_failed |= protocol >= SLUICE_STREAM;
			failures++;
			continue;
		}
		counters = sluice_group_counters(group);
		evidence->rc_bytes += counters.rc_bytes;
		evidence->rc_errors += counters.rc_errors;
		evidence->cma_bytes += counters.cma_bytes;
		if (sends_by(&counters, protocol))
			sluice_trial_check(trial, SLUICE_PASSED, title, NULL,
					   "every byte right in %" PRIu64 " messages, %" PRIu64
					   " by this protocol",
					   counters.recvs, sends_by(&counters, protocol));
		else
			sluice_trial_check(
				trial, SLUICE_UNTESTED, title, NULL,
				"it does not apply here; others carried every byte right");
	}
	return failures < 3;
}

static bool verify_link(struct sluice_trial *trial, const char *link,
			const struct sluice_group *group, struct evidence *evidence)
{
	SLUICE_AUTO_FREE char *title = sluice_format("remapped buffers over %s", link);
	SLUICE_AUTO_FREE char *settings =
		sluice_format("FI_SLUICE_LINKS=%s FI_SLUICE_PROTOCOL", link);

	if (!verify_protocols(trial, link, group, evidence))
		return false;
	evidence->remap_failed =
		!sluice_trial_step(trial, title, SLUICE_JOB_REMAP, group, settings);
	evidence->remapped = sluice_group_counters(group);
	if (!evidence->remap_failed)
		sluice_trial_check(trial, SLUICE_PASSED, title, NULL,
				   "every byte right after mmap, madvise and mremap");
	return true;
}

static void judge_verbs(struct sluice_trial *trial, const struct evidence *evidence)
{
	const struct sluice_counters *remapped = &evidence->remapped;
	const char *without_rc = "export FI_SLUICE_RC_PAIRS=0, which sends everything as datagrams";

	if (!trial->settings.rc_pairs)
		sluice_trial_assume(trial, SLUICE_UNTESTED, CONNECTS, NULL,
				    "FI_SLUICE_RC_PAIRS is 0");
	else
		sluice_trial_assume(trial,
				    evidence->rdma_failed		       ? SLUICE_FAILED :
				    evidence->rc_errors || !evidence->rc_bytes ? SLUICE_SLOWER :
										 SLUICE_PASSED,
				    CONNECTS, without_rc,
				    "%" PRIu64 " MiB moved, with %" PRIu64 " errors",
				    evidence->rc_bytes / SLUICE_MIB, evidence->rc_errors);
	if (evidence->remap_failed) {
		sluice_trial_assume(trial, SLUICE_UNTESTED, REGISTERS, NULL, "its check failed");
		sluice_trial_assume(trial, SLUICE_FAILED, NOTICES, without_rc,
				    "the check of remapped buffers failed");
		return;
	}
	sluice_trial_assume(
		trial,
		remapped->cache_hits ? SLUICE_PASSED :
		evidence->rc_bytes   ? SLUICE_SLOWER :
				       SLUICE_UNTESTED,
		REGISTERS,
		evidence->rc_bytes ?
			"ulimit -l unlimited, and sysctl -w vm.unprivileged_userfaultfd=1" :
			NULL,
		"%" PRIu64 " registrations, used again %" PRIu64 " times", remapped->registrations,
		remapped->cache_hits);
	sluice_trial_assume(
		trial, remapped->cache_hits ? SLUICE_PASSED : SLUICE_UNTESTED, NOTICES, NULL, "%s",
		remapped->cache_hits ? "no stale page was used" : "no buffer stayed registered");
}

/* Among several rails, the provider would go round one that fails, and every byte be right. */
static void verify_rail(struct sluice_trial *trial, struct sluice_rail *rail)
{
	SLUICE_AUTO_GROUP struct sluice_group sample = sluice_rail_sample(rail, RANKS_PER_SITE);
	SLUICE_AUTO_FREE char *title = sluice_rail_title(trial, rail, "transfers");
	struct sluice_counters counters;
	bool by_rc;

	if (sample.count < 2) {
		sluice_trial_check(trial, SLUICE_UNTESTED, title, NULL, "only %s has this rail",
				   rail->sites->name);
		return;
	}
	if (!sluice_rail_step(trial, rail, title, SLUICE_JOB_RAIL_RING, &sample,
			      "FI_SLUICE_LINKS=verbs FI_SLUICE_PROTOCOL=write", 0))
		return;
	counters = sluice_group_counters(&sample);
	by_rc = counters.rc_bytes && !counters.rc_errors;
	sluice_trial_check(trial,
			   by_rc || !trial->settings.rc_pairs ? SLUICE_PASSED : SLUICE_SLOWER,
			   title, SLUICE_RAIL_CURE,
			   "every byte right in %" PRIu64 " messages; %" PRIu64
			   " MiB moved by RC, with %" PRIu64 " errors",
			   counters.recvs, counters.rc_bytes / SLUICE_MIB, counters.rc_errors);
}

/* The first two ranks that share a host. The all-to-all covers shared memory on the others. */
static struct sluice_group find_neighbours(const struct sluice_workers *workers)
{
	struct sluice_group pair = { 0 };

	for (size_t i = 1; i < workers->count && !pair.count; i++) {
		if (!strcmp(workers->members[i - 1].hello.host, workers->members[i].hello.host)) {
			sluice_group_add(&pair, &workers->members[i - 1]);
			sluice_group_add(&pair, &workers->members[i]);
		}
	}
	return pair;
}

void sluice_trial_verify(struct sluice_trial *trial)
{
	SLUICE_AUTO_GROUP struct sluice_group sample = sluice_trial_sample(trial, RANKS_PER_SITE);
	SLUICE_AUTO_GROUP struct sluice_group neighbours = find_neighbours(&trial->workers);
	static const char *const of_verbs[] = { CONNECTS, REGISTERS, NOTICES };
	struct evidence network = { 0 }, shm = { 0 };
	bool works;

	for (size_t i = 0; trial->rail_count > 1 && i < trial->rail_count; i++) {
		if (!trial->rails[i].broken)
			verify_rail(trial, &trial->rails[i]);
	}
	works = verify_link(trial, trial->network, &sample, &network);
	if (works && !strcmp(trial->network, "verbs")) {
		judge_verbs(trial, &network);
	} else {
		for (size_t i = 0; i < ARRAY_SIZE(of_verbs); i++)
			sluice_trial_assume(trial, SLUICE_UNTESTED, of_verbs[i], NULL, "%s",
					    works ? "no RDMA device is used" :
						    "the link does not work");
	}
	if (!neighbours.count || !(trial->settings.links & SLUICE_LINK_SHM))
		sluice_trial_assume(trial, SLUICE_UNTESTED, ATTACHES, NULL,
				    "no two ranks share memory");
	else if (!verify_link(trial, "shm", &neighbours, &shm))
		sluice_trial_assume(trial, SLUICE_UNTESTED, ATTACHES, NULL,
				    "shared memory does not work");
	else
		sluice_trial_assume(trial, shm.cma_bytes ? SLUICE_PASSED : SLUICE_SLOWER, ATTACHES,
				    "sysctl -w kernel.yama.ptrace_scope=0, and run a node's ranks "
				    "in one container",
				    "%" PRIu64 " MiB moved in one copy",
				    shm.cma_bytes / SLUICE_MIB);
}
