#include "link/verbs/port.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/sysfs.h"

/* File descriptors that libibverbs needs at once to list a device and open it. */
#define DESCRIPTORS_TO_OPEN 4

#define PKEY_FULL_MEMBER 0x8000

/* From worst to best. */
enum gid_kind {
	GID_EMPTY,
	GID_ROCE_V1,
	GID_LINK_LOCAL,
	GID_IPV6,
	GID_IPV4,
	GID_INFINIBAND,
};

static const char *const gid_reasons[] = {
	[GID_ROCE_V1] = "the port has only RoCE v1, which does not cross routers",
	[GID_LINK_LOCAL] = "the port has only link-local addresses, which do not cross routers",
	[GID_IPV6] = "it is RoCE v2 with a routable IPv6 address, and none has an IPv4 one",
	[GID_IPV4] = "it is RoCE v2 with a routable IPv4 address",
	[GID_INFINIBAND] = "it is the InfiniBand port's own",
};

const char *sluice_verbs_cure(int err)
{
	if (err == EMFILE || err == ENFILE)
		return "raise the limit on open files (ulimit -n)";
	if (err == ENOMEM)
		return "raise the limits on memory (ulimit -l and -v), or run fewer ranks on the "
		       "node";
	if (err == ENOENT || err == EACCES || err == EPERM)
		return "give the job access to /dev/infiniband";
	return "see the driver's messages in dmesg";
}

int sluice_verbs_true_error(int err)
{
	int fds[DESCRIPTORS_TO_OPEN], count = 0;

	while (count < DESCRIPTORS_TO_OPEN && (fds[count] = open("/", O_PATH | O_CLOEXEC)) >= 0)
		count++;
	if (count < DESCRIPTORS_TO_OPEN && (errno == EMFILE || errno == ENFILE))
		err = errno;
	while (count)
		close(fds[--count]);
	return err;
}

static enum gid_kind read_gid(struct ibv_context *context, uint8_t port,
			      const struct ibv_port_attr *attr, int index, union ibv_gid *gid)
{
	char type[32];

	if (index >= attr->gid_tbl_len || ibv_query_gid(context, port, index, gid) ||
	    (!gid->global.interface_id && !gid->global.subnet_prefix))
		return GID_EMPTY;
	if (attr->link_layer != IBV_LINK_LAYER_ETHERNET)
		return gid->global.interface_id ? GID_INFINIBAND : GID_EMPTY;
	sluice_sysfs_read(type, sizeof(type), "%s/ports/%u/gid_attrs/types/%d",
			  context->device->ibdev_path, port, index);
	if (strstr(type, "v1"))
		return GID_ROCE_V1;
	if (sluice_gid_is_ipv4(gid->raw))
		return gid->raw[12] == 169 && gid->raw[13] == 254 ? GID_LINK_LOCAL : GID_IPV4;
	return gid->raw[0] == 0xfe && (gid->raw[1] & 0xc0) == 0x80 ? GID_LINK_LOCAL : GID_IPV6;
}

static void explain_gids(struct ibv_context *context, uint8_t port,
			 const struct ibv_port_attr *attr, char why[SLUICE_WHY_TEXT])
{
	char list[SLUICE_WHY_TEXT - 64], text[INET6_ADDRSTRLEN];
	union ibv_gid gid;
	size_t len = 0;

	for (int index = 0; index <= UINT8_MAX && len < sizeof(list); index++) {
		enum gid_kind kind = read_gid(context, port, attr, index, &gid);

		if (kind == GID_EMPTY)
			continue;
		len += snprintf(list + len, sizeof(list) - len, "%s%d (%s%s)", len ? ", " : "",
				index, inet_ntop(AF_INET6, gid.raw, text, sizeof(text)),
				kind == GID_ROCE_V1 ? ", RoCE v1" : "");
	}
	if (len)
		snprintf(why, SLUICE_WHY_TEXT,
			 "FI_SLUICE_GID names none of its GIDs; use one of %s", list);
	else
		snprintf(why, SLUICE_WHY_TEXT, "port %u has no GID; give its interface an address",
			 port);
}

static bool choose_gid(struct ibv_context *context, const struct ibv_port_attr *attr, int wanted,
		       struct sluice_device_info *info)
{
	int last = wanted == SLUICE_UNSET ? UINT8_MAX : wanted;
	enum gid_kind best = GID_EMPTY;
	union ibv_gid gid;

	for (int index = wanted == SLUICE_UNSET ? 0 : wanted; index <= last && best < GID_IPV4;
	     index++) {
		enum gid_kind kind = read_gid(context, info->port, attr, index, &gid);

		if (kind > best) {
			best = kind;
			info->gid_index = index;
			memcpy(info->gid, gid.raw, sizeof(info->gid));
		}
	}
	info->routable = best >= GID_IPV6;
	info->reason = wanted == SLUICE_UNSET ? gid_reasons[best] : "FI_SLUICE_GID names it";
	return best != GID_EMPTY;
}

/* Two limited members of a partition cannot talk. Partition 0 marks an empty entry. */
static uint16_t choose_pkey(struct ibv_context *context, uint8_t port,
			    const struct ibv_port_attr *attr)
{
	for (int index = 0; index < attr->pkey_tbl_len; index++) {
		__be16 key;

		if (!ibv_query_pkey(context, port, index, &key) && ntohs(key) > PKEY_FULL_MEMBER)
			return index;
	}
	return 0;
}

/* Both fields have one bit set; see ibv_query_port(3). */
static uint64_t speed_bps(const struct ibv_port_attr *attr)
{
	static const uint32_t lane_mbps[] = {
		2500, 5000, 10000, 10000, 14000, 25000, 50000, 100000
	};
	static const uint8_t lanes[] = { 1, 4, 8, 12, 2, 0, 0, 0 };

	if (!attr->active_speed || !attr->active_width)
		return 0;
	return (uint64_t)lane_mbps[__builtin_ctz(attr->active_speed)] *
	       lanes[__builtin_ctz(attr->active_width)] * 1000000;
}

static bool examine_port(struct ibv_context *context, uint8_t port, int gid,
			 struct sluice_device_info *info, char why[SLUICE_WHY_TEXT])
{
	struct ibv_port_attr attr;

	if (ibv_query_port(context, port, &attr) || attr.state < IBV_PORT_ACTIVE) {
		snprintf(why, SLUICE_WHY_TEXT,
			 "port %u is down; check its cable and its interface, or on InfiniBand the "
			 "subnet manager",
			 port);
		return false;
	}
	info->port = port;
	info->lid = attr.link_layer == IBV_LINK_LAYER_ETHERNET ? 0 : attr.lid;
	info->pkey_index = choose_pkey(context, port, &attr);
	info->needs_grh = !info->lid || attr.flags & IBV_QPF_GRH_REQUIRED;
	info->mtu = 128U << attr.active_mtu;
	info->speed_bps = speed_bps(&attr);
	if (info->mtu < SLUICE_LINK_MIN_MTU) {
		snprintf(
			why, SLUICE_WHY_TEXT,
			"port %u carries only %u bytes a packet; raise its interface's MTU to 1500",
			port, info->mtu);
		return false;
	}
	if (choose_gid(context, &attr, gid, info))
		return true;
	explain_gids(context, port, &attr, why);
	return false;
}

/* The last part of where a link in the device's sysfs folder leads, or "". */
static void read_link_name(const struct ibv_device *device, const char *link, char *name,
			   size_t size)
{
	char path[PATH_MAX], target[PATH_MAX] = "";

	snprintf(path, sizeof(path), "%s/%s", device->ibdev_path, link);
	if (readlink(path, target, sizeof(target) - 1) < 0)
		*target = '\0';
	snprintf(name, size, "%.*s", (int)size - 1, basename(target));
}

static void locate(const struct ibv_device *device, struct sluice_device_info *info)
{
	char text[32], *at = text;

	read_link_name(device, "device/driver", info->driver, sizeof(info->driver));
	info->numa_node =
		sluice_sysfs_read(text, sizeof(text), "%s/device/numa_node", device->ibdev_path) ?
			(int)strtol(text, NULL, 10) :
			-1;
	read_link_name(device, "device/subsystem", text, sizeof(text));
	info->on_pci = !strcmp(text, "pci");
	if (!info->on_pci)
		return;
	/* As in 0000:3b:00.1. */
	read_link_name(device, "device", text, sizeof(text));
	info->pci_domain = strtoul(at, &at, 16);
	info->pci_bus = strtoul(at + !!*at, &at, 16);
	info->pci_device = strtoul(at + !!*at, &at, 16);
	info->pci_function = strtoul(at + !!*at, &at, 16);
}

static bool examine_open(struct ibv_context *context, int wanted_port, int gid,
			 struct sluice_device_info *info, char why[SLUICE_WHY_TEXT])
{
	struct ibv_device_attr attr;
	int err = ibv_query_device(context, &attr);

	if (err) {
		snprintf(why, SLUICE_WHY_TEXT, "it does not answer (%s); %s", strerror(err),
			 sluice_verbs_cure(err));
		return false;
	}
	info->vendor_id = attr.vendor_id;
	info->part_id = attr.vendor_part_id;
	info->max_qps = attr.max_qp;
	info->max_handles = attr.max_ah;
	info->ud_slots = sluice_device_ud_slots(attr.vendor_id, attr.vendor_part_id);
	snprintf(why, SLUICE_WHY_TEXT, "it has no such port; use one from 1 to %u",
		 attr.phys_port_cnt);
	for (int port = 1; port <= attr.phys_port_cnt; port++) {
		if ((wanted_port == SLUICE_UNSET || port == wanted_port) &&
		    examine_port(context, port, gid, info, why))
			return true;
	}
	return false;
}

bool sluice_port_examine(struct ibv_device *device, int port, int gid,
			 struct sluice_device_info *info, char why[SLUICE_WHY_TEXT])
{
	struct ibv_context *context;
	bool usable;

	*info = (struct sluice_device_info){ 0 };
	snprintf(info->name, sizeof(info->name), "%s", ibv_get_device_name(device));
	if (device->transport_type == IBV_TRANSPORT_IWARP) {
		snprintf(why, SLUICE_WHY_TEXT,
			 "it is in iWARP mode, which has no datagrams; switch it to RoCE v2 (for "
			 "irdma, with the module option roce_ena=1 or devlink's enable_roce)");
		return false;
	}
	if (device->transport_type != IBV_TRANSPORT_IB) {
		snprintf(why, SLUICE_WHY_TEXT,
			 "it is neither RoCE nor InfiniBand; use its own libfabric provider");
		return false;
	}
	context = ibv_open_device(device);
	if (!context) {
		int err = sluice_verbs_true_error(errno);

		snprintf(why, SLUICE_WHY_TEXT, "it cannot be opened (%s); %s", strerror(err),
			 sluice_verbs_cure(err));
		return false;
	}
	usable = examine_open(context, port, gid, info, why);
	ibv_close_device(context);
	if (usable)
		locate(device, info);
	return usable;
}
