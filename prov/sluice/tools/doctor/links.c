/* Asks the provider's own code what it would choose here, and moves data over each link. */
#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "common/files.h"
#include "common/term.h"
#include "doctor/exam.h"
#include "link/udp/udp.h"
#include "link/verbs/verbs.h"
#include "workers/traffic.h"
#include "workers/workers.h"

#define PREFIX "FI_SLUICE_"
#define TRANSFER_LIMIT_S 60

static char last_message[1024];

static void keep_message(const char *message)
{
	snprintf(last_message, sizeof(last_message), "%s", message);
}

/* The library's messages end with their cure. */
static void report_message(struct sluice_exam *exam, const char *check, const char *effect)
{
	const char *cure = strstr(last_message, "; ");

	sluice_exam_find(exam, SLUICE_BROKEN, check, "%.*s",
			 cure ? (int)(cure - last_message) : (int)sizeof(last_message),
			 last_message);
	sluice_exam_advise(exam, effect, "%s", cure ? cure + 2 : "see fi_sluice(7)");
	*last_message = '\0';
}

static bool is_setting(const char *name, size_t len)
{
	for (const struct sluice_setting *setting = sluice_setting_table; setting->name;
	     setting++) {
		if (strlen(setting->name) == len && !strncmp(setting->name, name, len))
			return true;
	}
	return false;
}

static void check_variables(struct sluice_exam *exam)
{
	for (char **variable = environ; *variable; variable++) {
		const char *name = *variable + strlen(PREFIX);

		if (strncmp(*variable, PREFIX, strlen(PREFIX)) != 0)
			continue;
		if (is_setting(name, strcspn(name, "="))) {
			sluice_exam_find(exam, SLUICE_FINE, "settings", "%s", *variable);
		} else {
			sluice_exam_find(exam, SLUICE_NOTE, "settings", "%s is not a setting",
					 *variable);
			sluice_exam_advise(exam, "it is ignored",
					   "check its spelling in fi_sluice(7)");
		}
	}
	if (strtol(getenv("IRDMA_TRANSPARENT_UD_QD_OVERRIDE") ?: "0", NULL, 10)) {
		sluice_exam_find(exam, SLUICE_NOTE, "settings",
				 "the irdma driver's own throttle is on");
		sluice_exam_advise(
			exam, "sends wait for its credits as well as for sluice's",
			"unset IRDMA_TRANSPARENT_UD_QD_OVERRIDE, unless PSM3 jobs share the node");
	}
}

static void check_pool(struct sluice_exam *exam, const struct sluice_settings *settings,
		       const struct sluice_device_info *info)
{
	unsigned int slots = settings->credits == SLUICE_UNSET ? info->ud_slots :
								 (unsigned int)settings->credits;
	const char *folder = settings->pool_dir ?: SLUICE_DEFAULT_POOL_DIR;

	if (info->ud_slots && (!slots || slots > info->ud_slots)) {
		sluice_exam_find(exam, SLUICE_SLOW, "credits",
				 "%s: " PREFIX
				 "CREDITS=%u allows more than its %u datagrams in flight",
				 info->name, slots, info->ud_slots);
		sluice_exam_advise(exam, "bursts may be dropped at the source, and sent again",
				   "unset " PREFIX "CREDITS, unless sluice qualify advised it");
	} else {
		sluice_check_credits(exam, info->name, slots);
	}
	if (slots && access(folder, W_OK | X_OK)) {
		sluice_exam_find(exam, SLUICE_SLOW, "credits",
				 "the pool's file cannot be made in %s", folder);
		sluice_exam_advise(exam, "each rank keeps to a small fixed share of the credits",
				   "set " PREFIX "POOL_DIR to a writable folder that is local to "
				   "the node and common to its ranks");
	}
}

static void try_link(struct sluice_exam *exam, struct sluice_workers *workers, const char *link,
		     const struct sluice_device_info *device)
{
	SLUICE_AUTO_FREE char *label =
		sluice_format("%s%s%s", link, device ? " on " : "", device ? device->name : "");
	SLUICE_AUTO_FREE char *title = sluice_format("moving data over %s", label);
	struct sluice_step step = { .title = title, .seconds = TRANSFER_LIMIT_S };
	SLUICE_AUTO_GROUP struct sluice_group pair = { 0 };
	const struct sluice_member *failed;

	sluice_strings_split(&step.environment,
			     "FI_PROVIDER=sluice " PREFIX "STATS=1 " PREFIX "TRACE", " ");
	sluice_strings_add(&step.environment, PREFIX "LINKS=%s", link);
	/* Alone, since the provider would go round a rail that fails. */
	if (device)
		sluice_strings_add(&step.environment, PREFIX "DEVICE=%s:%u", device->name,
				   device->port);
	for (size_t i = 0; i < workers->count; i++)
		sluice_group_add(&pair, &workers->members[i]);
	failed = sluice_workers_step(workers, &step, &pair);
	sluice_strings_free(&step.environment);
	if (failed) {
		sluice_exam_find(exam, SLUICE_BROKEN, "transfer", "%s: %s", label,
				 failed->result.error);
		sluice_exam_advise(
			exam, "jobs cannot use this link", "%s",
			*failed->result.said ?
				failed->result.said :
				"cure the other findings first; then check the firewall and dmesg");
		return;
	}
	sluice_exam_find(exam, SLUICE_FINE, "transfer",
			 "%s: two processes exchanged %.1f MiB, and every byte was right", label,
			 (double)sluice_group_counters(&pair).recv_bytes / SLUICE_MIB);
}

static char *name_devices(const struct sluice_device_info *infos, int count)
{
	SLUICE_AUTO_STRINGS struct sluice_strings names = { 0 };

	for (int i = 0; i < count; i++) {
		if (infos[i].port == 1)
			sluice_strings_add(&names, "%s", infos[i].name);
		else
			sluice_strings_add(&names, "%s:%u", infos[i].name, infos[i].port);
	}
	return sluice_strings_join(&names, ", ");
}

/* A job's count of ranks decides, and not that of the shell or step in which this runs. */
static void check_rails(struct sluice_exam *exam, const struct sluice_settings *settings,
			const struct sluice_device_info *infos, int count)
{
	int rails = settings->device ? count : sluice_device_equals(infos, count), equals = 1;
	SLUICE_AUTO_FREE char *names = name_devices(infos, rails);

	/* There may be more of them than a rank has rails. */
	while (equals < count && sluice_device_equals(&infos[equals - 1], 2) == 2)
		equals++;
	if (settings->device) {
		sluice_exam_find(exam, SLUICE_FINE, "rails",
				 "every rank uses %s, as " PREFIX "DEVICE says", names);
	} else if (rails == 1) {
		sluice_exam_find(exam, SLUICE_FINE, "rails",
				 "every rank uses only %s, since no other NIC is its equal", names);
	} else {
		sluice_exam_find(exam, SLUICE_FINE, "rails",
				 "with fewer than %d ranks on this node, each uses %s%s", equals,
				 equals > rails ? "those nearest to it, from here " : "", names);
		sluice_exam_find(exam, SLUICE_FINE, "rails",
				 "with %d or more, each uses one NIC, from here %s", equals,
				 infos->name);
	}
}

static void check_verbs(struct sluice_exam *exam, struct sluice_workers *workers,
			const struct sluice_settings *settings)
{
	struct sluice_device_info infos[SLUICE_MAX_DEVICES];
	int count = sluice_device_list(settings, infos);
	char gid[INET6_ADDRSTRLEN];

	if (count <= 0 &&
	    (*last_message || exam->rdma_devices || settings->links != SLUICE_UNSET)) {
		if (!*last_message)
			keep_message("no RDMA device can be used; check that ibv_devinfo lists "
				     "one, and that sluice was built with verbs");
		report_message(exam, "device",
			       "sluice run refuses to start jobs, which would otherwise use UDP");
	}
	for (int i = 0; i < count; i++) {
		const struct sluice_device_info *info = &infos[i];
		const char *why = settings->device ? "is used, as " PREFIX "DEVICE says" :
				  i	     ? "is for ranks that are nearer to it, or as near" :
				  count == 1 ? "is used, as the only usable one" :
					       "is used from here, as the fastest and then nearest";

		sluice_exam_find(exam, SLUICE_FINE, "device",
				 "%s port %u %s; MTU %u; GID %u (%s), since %s", info->name,
				 info->port, why, info->mtu, info->gid_index,
				 inet_ntop(AF_INET6, info->gid, gid, sizeof(gid)), info->reason);
		check_pool(exam, settings, info);
		try_link(exam, workers, "verbs", info);
	}
	if (count > 1)
		check_rails(exam, settings, infos, count);
}

static void check_udp(struct sluice_exam *exam, struct sluice_workers *workers,
		      const struct sluice_settings *settings)
{
	struct sluice_udp_iface iface;
	char ip[SLUICE_IP_TEXT];

	if (sluice_udp_choose(settings, &iface)) {
		report_message(exam, "interface", "jobs cannot use UDP");
		return;
	}
	sluice_exam_find(exam, SLUICE_FINE, "interface", "UDP uses %s (%s, MTU %u), since %s",
			 iface.name, sluice_ip_describe(&iface.ip, ip), iface.mtu, iface.reason);
	try_link(exam, workers, "udp", NULL);
}

void sluice_check_links(struct sluice_exam *exam)
{
	static sluice_job_fn *const jobs[] = { sluice_traffic_ring };
	struct sluice_settings settings;
	struct sluice_workers workers = { 0 };

	sluice_log_redirect(keep_message);
	if (sluice_settings_load(&settings, NULL)) {
		report_message(exam, "settings", "sluice refuses to start");
		return;
	}
	check_variables(exam);
	/* The workers are forked before this process has touched a device. */
	if (!sluice_workers_fork(&workers, 2, jobs, ARRAY_SIZE(jobs))) {
		sluice_exam_find(exam, SLUICE_BROKEN, "transfer", "no process could be started");
		sluice_exam_advise(exam, "no link was tried", "raise ulimit -u");
	} else {
		/* Unset, every bit is on. */
		if (settings.links & SLUICE_LINK_VERBS)
			check_verbs(exam, &workers, &settings);
		if (settings.links & SLUICE_LINK_UDP)
			check_udp(exam, &workers, &settings);
		if (settings.links & SLUICE_LINK_SHM)
			try_link(exam, &workers, "shm", NULL);
	}
	sluice_workers_dismiss(&workers);
}
