/* Lists the usable RDMA devices, best first, and says why when there is none. */
#include "link/verbs/choose.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/host.h"
#include "base/log.h"
#include "base/sysfs.h"
#include "link/verbs/irdma.h"
#include "link/verbs/port.h"

#define SYSFS_DEVICES "/sys/class/infiniband"
#define SYSFS_NODES "/sys/class/infiniband_verbs"

/* IPv6, UDP, the longest transport headers and the checksum. */
#define ROCE_HEADER_BYTES 96

/* What enumeration found. */
struct survey {
	struct sluice_device_info *infos;
	int count;
	char refused[64], why[SLUICE_WHY_TEXT]; /* the first device that cannot be used */
};

/* Finds a device that the kernel has, whatever libibverbs makes of it; NULL `wanted` is any. */
static bool find_in_sysfs(const char *wanted, char name[64])
{
	DIR *folder = opendir(SYSFS_DEVICES);
	const struct dirent *entry;
	int err = folder ? 0 : errno;
	bool found = false;

	if ((err == EMFILE || err == ENFILE) && !access(SYSFS_DEVICES, F_OK))
		sluice_log_once("cannot list the RDMA devices: %s; %s", strerror(err),
				sluice_verbs_cure(err));
	while (folder && !found && (entry = readdir(folder))) {
		found = *entry->d_name != '.' && (!wanted || !strcmp(wanted, entry->d_name));
		if (found)
			snprintf(name, 64, "%.63s", entry->d_name);
	}
	if (folder)
		closedir(folder);
	return found;
}

/* Finds the file under /dev through which a device is opened. */
static bool find_node(const char *name, char *node, size_t size)
{
	DIR *folder = opendir(SYSFS_NODES);
	const struct dirent *entry;
	bool found = false;
	char owner[64];

	while (folder && !found && (entry = readdir(folder))) {
		sluice_sysfs_read(owner, sizeof(owner), SYSFS_NODES "/%s/ibdev", entry->d_name);
		snprintf(node, size, "/dev/infiniband/%.32s", entry->d_name);
		found = !strcmp(owner, name);
	}
	if (folder)
		closedir(folder);
	return found;
}

/* Why libibverbs does not list a device that the kernel has. */
static void explain_absence(const char *name, int err, char why[SLUICE_WHY_TEXT])
{
	char node[64];

	if (err == EMFILE || err == ENFILE)
		snprintf(why, SLUICE_WHY_TEXT, "%s; %s", strerror(err), sluice_verbs_cure(err));
	else if (!find_node(name, node, sizeof(node)))
		snprintf(why, SLUICE_WHY_TEXT,
			 "the kernel does not offer it to programs; run 'modprobe ib_uverbs'");
	else if (access(node, F_OK))
		snprintf(why, SLUICE_WHY_TEXT, "%s is missing; %s", node,
			 sluice_verbs_cure(ENOENT));
	else
		snprintf(why, SLUICE_WHY_TEXT,
			 "libibverbs has no driver for it; install ibverbs-providers (Debian) or "
			 "libibverbs (Rocky), or the vendor's rdma-core");
}

static void survey_devices(struct survey *survey, const char *wanted, int port, int gid)
{
	char why[SLUICE_WHY_TEXT], name[64];
	bool in_sysfs = find_in_sysfs(wanted, name);
	struct ibv_device **devices;
	int err;

	if (in_sysfs)
		sluice_irdma_ask_for_drop_reports();
	devices = ibv_get_device_list(NULL);
	err = devices ? 0 : errno;
	for (int i = 0; devices && devices[i] && survey->count < SLUICE_MAX_DEVICES; i++) {
		struct sluice_device_info *info = &survey->infos[survey->count];

		if (wanted && strcmp(wanted, ibv_get_device_name(devices[i])) != 0)
			continue;
		if (sluice_port_examine(devices[i], port, gid, info, why)) {
			survey->count++;
		} else if (!*survey->refused) {
			memcpy(survey->refused, info->name, sizeof(survey->refused));
			memcpy(survey->why, why, sizeof(why));
		}
	}
	if (devices)
		ibv_free_device_list(devices);
	if (!in_sysfs || survey->count || *survey->refused)
		return;
	memcpy(survey->refused, name, sizeof(name));
	explain_absence(name, sluice_verbs_true_error(err), survey->why);
}

/* Negative if `a` is the better card, wherever the two are. */
static int compare_cards(const struct sluice_device_info *a, const struct sluice_device_info *b)
{
	const uint64_t keys[][2] = {
		{ a->routable, b->routable },
		{ a->on_pci, b->on_pci },
		{ a->speed_bps, b->speed_bps },
		{ !!a->lid, !!b->lid },
	};

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
		if (keys[i][0] != keys[i][1])
			return keys[i][0] > keys[i][1] ? -1 : 1;
	}
	return 0;
}

/* Speed outranks distance: a nearer, slower card is for management. */
static int compare(const struct sluice_device_info *a, const struct sluice_device_info *b,
		   const struct sluice_topology *topology)
{
	uint32_t to_a = sluice_topology_distance(topology, a->numa_node);
	uint32_t to_b = sluice_topology_distance(topology, b->numa_node);

	return compare_cards(a, b) ?: (to_a > to_b) - (to_a < to_b);
}

static int count_equals(const struct sluice_device_info *infos, int count)
{
	int equals = 0;

	while (equals < count && !compare_cards(&infos[0], &infos[equals]))
		equals++;
	return equals;
}

int sluice_device_equals(const struct sluice_device_info *infos, int count)
{
	return sluice_min(count_equals(infos, count), SLUICE_MAX_RAILS);
}

static int compare_then_name(const void *left, const void *right, void *topology)
{
	const struct sluice_device_info *a = left, *b = right;
	int order = compare(a, b, topology);

	return order ? order : strverscmp(a->name, b->name);
}

void sluice_device_order(struct sluice_device_info *infos, int count,
			 const struct sluice_topology *topology, unsigned int local_rank,
			 int local_ranks)
{
	struct sluice_device_info chosen;
	unsigned int index;
	int ties = 1;

	qsort_r(infos, count, sizeof(*infos), compare_then_name, (void *)topology);
	/* Ranks keep this order, so that rails of one number are likely to be on one network. */
	if (local_ranks > 0 && local_ranks < count_equals(infos, count)) {
		for (int i = 0; i < sluice_device_equals(infos, count); i++)
			infos[i].rail = true;
		return;
	}
	while (ties < count && !compare(&infos[0], &infos[ties], topology))
		ties++;
	index = sluice_topology_spread(topology, local_rank, ties);
	chosen = infos[index];
	memmove(&infos[1], &infos[0], index * sizeof(*infos));
	infos[0] = chosen;
}

/* `item` is the part of FI_SLUICE_DEVICE that is at fault, or NULL if FI_SLUICE_GID is. */
static void refuse_setting(const struct sluice_settings *settings, const struct survey *failed,
			   const char *item)
{
	struct survey others = { .infos = failed->infos };
	char usable[256] = "none", wish[128];
	size_t len = 0;

	survey_devices(&others, NULL, SLUICE_UNSET, SLUICE_UNSET);
	for (int i = 0; i < others.count && len < sizeof(usable); i++)
		len += snprintf(usable + len, sizeof(usable) - len, "%s%s", i ? ", " : "",
				others.infos[i].name);
	if (item && strcmp(item, settings->device) != 0)
		snprintf(wish, sizeof(wish), "%.100s in FI_SLUICE_DEVICE", item);
	else if (item)
		snprintf(wish, sizeof(wish), "FI_SLUICE_DEVICE=%.100s", item);
	else
		snprintf(wish, sizeof(wish), "FI_SLUICE_GID=%d", settings->gid);
	if (*failed->refused)
		sluice_log_once("%s cannot be used on %s: %s (usable devices: %s)", wish,
				failed->refused, failed->why, usable);
	else
		sluice_log_once(
			"%s matches no RDMA device; correct or unset it (usable devices: %s)", wish,
			usable);
}

/* Verbs MTUs are powers of two, and do not count the headers. */
static void limit_mtu(struct sluice_device_info *info, int packet_bytes)
{
	while (packet_bytes != SLUICE_UNSET && info->mtu > SLUICE_LINK_MIN_MTU &&
	       info->mtu + ROCE_HEADER_BYTES > (uint32_t)packet_bytes)
		info->mtu /= 2;
}

/* Splits NAME or NAME:PORT. */
static int parse_device(const char *text, char *name, size_t size)
{
	const char *colon = strrchr(text, ':');
	char *end = NULL;
	unsigned long port = colon ? strtoul(colon + 1, &end, 10) : 0;
	bool has_port = colon && end != colon + 1 && !*end && port <= UINT8_MAX;

	snprintf(name, size, "%.*s", (int)(has_port ? (size_t)(colon - text) : size - 1), text);
	return has_port ? (int)port : SLUICE_UNSET;
}

/* Appends the device that one item of FI_SLUICE_DEVICE names. Logs why it cannot. */
static bool survey_named(struct survey *survey, const struct sluice_settings *settings,
			 const char *item)
{
	struct survey one = { .infos = &survey->infos[survey->count] };
	char name[128];
	int port = parse_device(item, name, sizeof(name));

	if (survey->count == SLUICE_MAX_RAILS) {
		sluice_log_once(
			"FI_SLUICE_DEVICE=%.100s names more than %d devices; leave some out",
			settings->device, SLUICE_MAX_RAILS);
		return false;
	}
	survey_devices(&one, name, port, settings->gid);
	if (!one.count) {
		one.infos = survey->infos;
		refuse_setting(settings, &one, item);
		return false;
	}
	for (int i = 0; i < survey->count; i++) {
		if (!strcmp(survey->infos[i].name, name) &&
		    survey->infos[i].port == one.infos->port)
			return true;
	}
	survey->infos[survey->count++].rail = true;
	return true;
}

static bool survey_list(struct survey *survey, const struct sluice_settings *settings)
{
	char list[512], *rest, *item;

	snprintf(list, sizeof(list), "%s", settings->device);
	for (item = strtok_r(list, ", \t", &rest); item; item = strtok_r(NULL, ", \t", &rest)) {
		if (!survey_named(survey, settings, item))
			return false;
	}
	if (!survey->count)
		refuse_setting(settings, survey, settings->device);
	return survey->count;
}

static bool survey_all(struct survey *survey, const struct sluice_settings *settings)
{
	struct sluice_topology topology;

	survey_devices(survey, NULL, SLUICE_UNSET, settings->gid);
	if (!survey->count && settings->gid != SLUICE_UNSET) {
		refuse_setting(settings, survey, NULL);
		return false;
	}
	if (!survey->count && *survey->refused)
		sluice_log_once_per_node("device", "RDMA device %s cannot be used: %s",
					 survey->refused, survey->why);
	if (survey->count > 1) {
		sluice_topology_read_own(&topology);
		sluice_device_order(survey->infos, survey->count, &topology,
				    sluice_host_local_rank() < 0 ? 0 : sluice_host_local_rank(),
				    sluice_host_local_ranks());
	}
	return true;
}

int sluice_device_list(const struct sluice_settings *settings,
		       struct sluice_device_info infos[SLUICE_MAX_DEVICES])
{
	struct survey survey = { .infos = infos };

	if (!(settings->device ? survey_list : survey_all)(&survey, settings))
		return -ENODEV;
	for (int i = 0; i < survey.count; i++) {
		infos[i].rail |= !i;
		infos[i].umr = settings->umr || settings->layout == SLUICE_UMR;
		limit_mtu(&infos[i], settings->mtu);
	}
	return survey.count;
}
