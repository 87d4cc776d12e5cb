/* Checks the RDMA devices as sysfs shows them: mode, ports, addresses, queues and capacity. */
#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

#include "common/files.h"
#include "doctor/exam.h"
#include "link/verbs/verbs.h"

#define DEVICES "%s/sys/class/infiniband"
#define NODE_TYPE_IWARP 4
#define PORT_ACTIVE 4
/* RoCE's largest packet, 4096 bytes, with its headers. */
#define MTU_WANTED 4200
#define RECEIVE_QUEUES_WANTED 4
/* H4D has twice this. */
#define GBPS_PER_CORE_MIN 0.5

struct nic {
	const char *name;
	char *folder, *device; /* the second is NULL unless it is on PCI */
	char *port;	       /* the folder of an active one, or NULL */
	bool iwarp;
};

static void read_nic(struct nic *nic, const char *root, const char *name)
{
	SLUICE_AUTO_STRINGS struct sluice_strings ports = { 0 };

	nic->name = name;
	nic->folder = sluice_format(DEVICES "/%s", root, name);
	nic->iwarp = sluice_file_number(0, "%s/node_type", nic->folder) == NODE_TYPE_IWARP;
	if (sluice_file_exists("%s/device/vendor", nic->folder))
		nic->device = sluice_path_real("%s/device", nic->folder);
	sluice_folder_list(&ports, "[0-9]*", "%s/ports", nic->folder);
	for (size_t i = 0; i < ports.count && !nic->port; i++) {
		if (sluice_file_number(0, "%s/ports/%s/state", nic->folder, ports.items[i]) >=
		    PORT_ACTIVE)
			nic->port = sluice_format("%s/ports/%s", nic->folder, ports.items[i]);
	}
}

static bool is_usable(const struct nic *nic)
{
	return nic->port && !nic->iwarp;
}

/* The second port of a card is often left without a cable. */
static bool has_usable_twin(const struct nic *nic, const struct nic *nics, size_t count)
{
	for (size_t i = 0; nic->device && i < count; i++) {
		if (is_usable(&nics[i]) && nics[i].device &&
		    !strncmp(nics[i].device, nic->device, strlen(nic->device) - 1))
			return true;
	}
	return false;
}

static char *find_interface(const struct nic *nic)
{
	SLUICE_AUTO_STRINGS struct sluice_strings names = { 0 };
	char *name = sluice_file_text("%s/ports/1/gid_attrs/ndevs/0", nic->folder);

	if (name)
		return name;
	sluice_folder_list(&names, "*", "%s/device/net", nic->folder);
	return sluice_format("%s", names.count ? names.items[0] : "INTERFACE");
}

static void report_unusable(struct sluice_exam *exam, const struct nic *nic,
			    enum sluice_health health)
{
	SLUICE_AUTO_FREE char *interface = find_interface(nic);
	const char *address = nic->device ? basename(nic->device) : "ADDRESS";

	if (nic->iwarp) {
		sluice_exam_find(exam, health, "iwarp", "%s: in iWARP mode", nic->name);
		sluice_exam_advise(exam, "iWARP has no datagrams, so sluice cannot use the device",
				   "devlink dev param set pci/%s name enable_iwarp value false "
				   "cmode runtime, then the same with enable_roce and true; with "
				   "Intel's own driver, modprobe irdma roce_ena=1",
				   address);
	} else {
		sluice_exam_find(exam, health, "port", "%s: no port is active", nic->name);
		sluice_exam_advise(exam, "sluice cannot use the device",
				   "ip link set %s up, and check the cable and the switch, or on "
				   "InfiniBand the subnet manager",
				   interface);
	}
}

static bool is_routable(const char *port, const char *index, char text[INET6_ADDRSTRLEN])
{
	SLUICE_AUTO_FREE char *type = sluice_file_text("%s/gid_attrs/types/%s", port, index);
	SLUICE_AUTO_FREE char *gid = sluice_file_text("%s/gids/%s", port, index);
	struct in6_addr address;

	return type && strstr(type, "v2") && gid && inet_pton(AF_INET6, gid, &address) == 1 &&
	       !IN6_IS_ADDR_UNSPECIFIED(&address) && !IN6_IS_ADDR_LINKLOCAL(&address) &&
	       inet_ntop(AF_INET6, &address, text, INET6_ADDRSTRLEN) &&
	       strncmp(text, "::ffff:169.254.", 15) != 0;
}

static void check_gids(struct sluice_exam *exam, const struct nic *nic, const char *interface)
{
	SLUICE_AUTO_STRINGS struct sluice_strings indexes = { 0 };
	char text[INET6_ADDRSTRLEN];

	sluice_folder_list(&indexes, "[0-9]*", "%s/gids", nic->port);
	for (size_t i = 0; i < indexes.count; i++) {
		if (is_routable(nic->port, indexes.items[i], text)) {
			sluice_exam_find(exam, SLUICE_FINE, "gid",
					 "%s: GID %s, %s, is routable RoCE v2", nic->name,
					 indexes.items[i], text);
			return;
		}
	}
	sluice_exam_find(exam, SLUICE_BROKEN, "gid", "%s: no GID is routable RoCE v2", nic->name);
	sluice_exam_advise(
		exam, "no peer beyond a router can be reached, and on H4D that is every peer",
		"give the interface an address: dhclient %s, or ip address add ADDRESS dev %s",
		interface, interface);
}

static void check_interface(struct sluice_exam *exam, const struct nic *nic, const char *interface)
{
	long mtu = sluice_file_number(0, "%s/sys/class/net/%s/mtu", exam->root, interface);
	SLUICE_AUTO_STRINGS struct sluice_strings queues = { 0 };
	bool few;

	if (!mtu)
		return;
	sluice_exam_find(exam, mtu < MTU_WANTED ? SLUICE_SLOW : SLUICE_FINE, "mtu",
			 "%s: %s has MTU %ld", nic->name, interface, mtu);
	if (mtu < MTU_WANTED)
		sluice_exam_advise(
			exam,
			"RDMA packets are smaller than 4096 bytes, and each credit moves less",
			"ip link set %s mtu %d or more, on every node and switch (on H4D, 8896)",
			interface, MTU_WANTED);
	sluice_folder_list(&queues, "rx-*", "%s/sys/class/net/%s/queues", exam->root, interface);
	if (!nic->device || !queues.count)
		return;
	few = queues.count < sluice_min(RECEIVE_QUEUES_WANTED, exam->cores);
	sluice_exam_find(exam, few ? SLUICE_SLOW : SLUICE_FINE, "queues",
			 "%s: %s has %zu receive queue%s", nic->name, interface, queues.count,
			 queues.count == 1 ? "" : "s");
	if (few)
		sluice_exam_advise(exam,
				   "few cores handle all UDP and TCP traffic on the interface; "
				   "RDMA has its own queues",
				   "ethtool -L %s combined %d", interface,
				   (int)sluice_min(exam->cores, 16));
}

/* A copied tree need not have /dev. */
static void check_access(struct sluice_exam *exam, const struct nic *nic)
{
	SLUICE_AUTO_STRINGS struct sluice_strings files = { 0 };

	sluice_folder_list(&files, "uverbs*", "%s/dev/infiniband", exam->root);
	if (files.count || !sluice_file_exists("%s/dev", exam->root))
		return;
	sluice_exam_find(exam, SLUICE_BROKEN, "access", "%s: /dev/infiniband has no uverbs file",
			 nic->name);
	sluice_exam_advise(exam, "programs cannot open the device",
			   "modprobe ib_uverbs; in a container, pass /dev/infiniband in");
}

void sluice_check_credits(struct sluice_exam *exam, const char *name, unsigned int slots)
{
	if (!slots) {
		sluice_exam_find(exam, SLUICE_FINE, "credits",
				 "%s: no limit on datagrams in flight, so no pool", name);
	} else if (exam->cores <= slots) {
		sluice_exam_find(exam, SLUICE_FINE, "credits",
				 "%s: %u datagrams in flight on the node; with a rank on each "
				 "core, %u are fixed and %u shared",
				 name, slots, exam->cores, slots - exam->cores);
	} else {
		sluice_exam_find(exam, SLUICE_SLOW, "credits",
				 "%s: %u datagrams in flight on the node, fewer than its %u cores",
				 name, slots, exam->cores);
		sluice_exam_advise(
			exam,
			"with a rank on each core no credit is fixed, and ranks take turns to send",
			"run at most %u ranks on a node, with threads on the other cores", slots);
	}
}

/* Returns its speed in Gbit/s. */
static double check_usable(struct sluice_exam *exam, const struct nic *nic)
{
	SLUICE_AUTO_FREE char *layer = sluice_file_text("%s/link_layer", nic->port);
	SLUICE_AUTO_FREE char *rate = sluice_file_text("%s/rate", nic->port);
	SLUICE_AUTO_FREE char *interface = find_interface(nic);
	bool roce = layer && !strcmp(layer, "Ethernet");
	double gbps = rate ? strtod(rate, NULL) : 0;

	sluice_exam_find(exam, SLUICE_FINE, "port", "%s: port %s is active, %s at %g Gbit/s",
			 nic->name, basename(nic->port), roce ? "RoCE" : "InfiniBand", gbps);
	check_access(exam, nic);
	if (roce) {
		check_gids(exam, nic, interface);
		check_interface(exam, nic, interface);
	}
	if (!nic->device)
		return 0;
	sluice_check_pcie(exam, nic->name, nic->device);
	sluice_check_locality(exam, nic->name, nic->device);
	if (*exam->root) /* on this host, the provider itself is asked */
		sluice_check_credits(
			exam, nic->name,
			sluice_device_ud_slots(sluice_file_number(0, "%s/vendor", nic->device),
					       sluice_file_number(0, "%s/device", nic->device)));
	return gbps;
}

static void check_capacity(struct sluice_exam *exam, unsigned int nics, double gbps)
{
	double share = gbps / exam->cores;

	sluice_exam_find(exam, share < GBPS_PER_CORE_MIN ? SLUICE_SLOW : SLUICE_FINE,
			 "cores-per-nic", "%u cores for each NIC, and %.2f Gbit/s for each core",
			 exam->cores / nics, share);
	if (share < GBPS_PER_CORE_MIN)
		sluice_exam_advise(exam, "a job with a rank on every core waits for the network",
				   "check that the port negotiated its full speed (ethtool), add a "
				   "NIC, or run fewer ranks on a node");
}

/* The module that gives a PCI function its RDMA device, or NULL. */
static const char *find_rdma_module(const char *device)
{
	static const struct {
		long vendor, first_part, last_part;
		const char *module;
	} cards[] = {
		{ 0x8086, 0x145c, 0x145c, "irdma" }, /* H4D */
		{ 0x8086, 0x1591, 0x1593, "irdma" }, /* E810 */
		{ 0x8086, 0x1599, 0x159b, "irdma" },
		{ 0x15b3, 0x1013, 0x1025, "mlx5_ib" }, /* ConnectX-4 and later */
	};
	long vendor = sluice_file_number(0, "%s/vendor", device);
	long part = sluice_file_number(0, "%s/device", device);

	for (size_t i = 0; i < ARRAY_SIZE(cards); i++) {
		if (vendor == cards[i].vendor && part >= cards[i].first_part &&
		    part <= cards[i].last_part)
			return cards[i].module;
	}
	return NULL;
}

static void explain_absence(struct sluice_exam *exam)
{
	SLUICE_AUTO_FREE char *bus = sluice_format("%s/sys/bus/pci/devices", exam->root);
	SLUICE_AUTO_STRINGS struct sluice_strings functions = { 0 };

	sluice_folder_list(&functions, "*", "%s", bus);
	for (size_t i = 0; i < functions.count; i++) {
		SLUICE_AUTO_FREE char *device = sluice_format("%s/%s", bus, functions.items[i]);
		const char *module = find_rdma_module(device);

		if (!module)
			continue;
		sluice_exam_find(
			exam, SLUICE_SLOW, "driver",
			"the NIC at %s is of a kind that does RDMA, but has no RDMA device",
			functions.items[i]);
		sluice_exam_advise(
			exam, "jobs use UDP between nodes",
			"modprobe %s; in a container, show it the host's /sys/class/infiniband",
			module);
		return;
	}
	sluice_exam_find(exam, SLUICE_NOTE, "driver",
			 "there is no RDMA device, so jobs use UDP between nodes");
}

void sluice_check_nics(struct sluice_exam *exam)
{
	SLUICE_AUTO_STRINGS struct sluice_strings names = { 0 };
	SLUICE_AUTO_FREE struct nic *nics = NULL;
	unsigned int usable = 0;
	double gbps = 0;

	sluice_folder_list(&names, "*", DEVICES, exam->root);
	exam->rdma_devices = names.count;
	nics = sluice_allocate(names.count, sizeof(*nics));
	for (size_t i = 0; i < names.count; i++) {
		read_nic(&nics[i], exam->root, names.items[i]);
		usable += is_usable(&nics[i]);
	}
	for (size_t i = 0; i < names.count; i++) {
		if (is_usable(&nics[i]))
			gbps += check_usable(exam, &nics[i]);
		else if (!nics[i].port && has_usable_twin(&nics[i], nics, names.count))
			report_unusable(exam, &nics[i], SLUICE_NOTE);
		else
			report_unusable(exam, &nics[i], usable ? SLUICE_SLOW : SLUICE_BROKEN);
	}
	if (!names.count)
		explain_absence(exam);
	if (gbps > 0 && usable && exam->cores)
		check_capacity(exam, usable, gbps);
	for (size_t i = 0; i < names.count; i++) {
		free(nics[i].folder);
		free(nics[i].device);
		free(nics[i].port);
	}
}
