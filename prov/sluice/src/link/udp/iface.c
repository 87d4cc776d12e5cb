/* Chooses the network interface and address that the UDP link listens on. */
#include <arpa/inet.h>
#include <errno.h>
#include <ifaddrs.h>
#include <limits.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/route.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/log.h"
#include "link/udp/socket.h"

/* This is IFF_LOWER_UP. IFF_RUNNING lags it by up to a second, so ranks could disagree on that. */
#define HAS_CARRIER 0x10000

#define USABLE_TEXT 640

/* How likely other hosts are to reach an address, from least to most. */
enum merit {
	MERIT_NO_CARRIER,
	MERIT_LOOPBACK,
	MERIT_LINK_LOCAL,
	MERIT_ISOLATED,
	MERIT_TUNNEL,
	MERIT_BRIDGE,
	MERIT_VIRTUAL,
	MERIT_CARD,
	MERIT_GATEWAY,
	MERIT_DEFAULT_ROUTE,
};

static const char *const reasons[] = {
	[MERIT_NO_CARRIER] = "no interface has a carrier",
	[MERIT_LOOPBACK] = "no other interface is usable, so only this host can be reached",
	[MERIT_LINK_LOCAL] = "there is no other address, so only hosts on its link can be reached",
	[MERIT_ISOLATED] = "it is the only kind of interface besides loopback",
	[MERIT_TUNNEL] = "it is a tunnel, and there is no network card or bridge",
	[MERIT_BRIDGE] = "it is a bridge, and no network card has an address",
	[MERIT_VIRTUAL] = "it is a virtual network card, and there is no default route",
	[MERIT_CARD] = "it is a network card, and there is no default route",
	[MERIT_GATEWAY] = "it leads to a router, and there is no default route",
	[MERIT_DEFAULT_ROUTE] = "it carries the default route",
};

/* Addresses of different kinds do not reach each other. The first is preferred. */
enum kind {
	KIND_IPV4,
	KIND_IPV6,
	KIND_LINK_LOCAL,
};

static const struct {
	const char *name;
	const char *subnet; /* as FI_SLUICE_IFACE, it selects that kind on every host */
} kinds[] = {
	[KIND_IPV4] = { "IPv4", "0.0.0.0/0" },
	[KIND_IPV6] = { "IPv6", "::/0" },
	[KIND_LINK_LOCAL] = { "link-local IPv6", "fe80::/10" },
};

static enum kind kind_of(const struct in6_addr *ip)
{
	if (IN6_IS_ADDR_V4MAPPED(ip))
		return KIND_IPV4;
	return IN6_IS_ADDR_LINKLOCAL(ip) ? KIND_LINK_LOCAL : KIND_IPV6;
}

struct candidate {
	struct sluice_udp_iface iface;
	enum merit merit;
	enum merit link_merit; /* of its interface, which decides among link-local addresses */
	unsigned long metric;  /* of its default route */
};

/* Where the fields of a route stand in a line of the kernel's table. */
static const struct route_table {
	const char *path;
	int name, prefix, flags, metric, metric_base;
} ipv4_routes = { "/proc/thread-self/net/route", 0, 7, 3, 6, 10 },
  ipv6_routes = { "/proc/thread-self/net/ipv6_route", 9, 1, 8, 5, 16 };

static void weigh_route(struct candidate *candidate, const struct route_table *table, char *line)
{
	char *fields[10], *rest;
	unsigned long flags;

	for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
		fields[i] = strtok_r(i ? NULL : line, " \t\n", &rest);
		if (!fields[i])
			return;
	}
	flags = strtoul(fields[table->flags], NULL, 16);
	if (strcmp(fields[table->name], candidate->iface.name) != 0 || !(flags & RTF_UP) ||
	    flags & RTF_REJECT)
		return;
	if (!strtoul(fields[table->prefix], NULL, 16)) {
		candidate->merit = MERIT_DEFAULT_ROUTE;
		candidate->metric =
			sluice_min(candidate->metric,
				   strtoul(fields[table->metric], NULL, table->metric_base));
	} else if (flags & RTF_GATEWAY && candidate->merit >= MERIT_BRIDGE) {
		candidate->merit = sluice_max(candidate->merit, MERIT_GATEWAY);
	}
}

static void weigh_routes(struct candidate *candidate)
{
	const struct route_table *table =
		IN6_IS_ADDR_V4MAPPED(&candidate->iface.ip) ? &ipv4_routes : &ipv6_routes;
	FILE *file = fopen(table->path, "re");
	char line[256];

	if (!file)
		return;
	while (fgets(line, sizeof(line), file))
		weigh_route(candidate, table, line);
	fclose(file);
}

/* Asks the driver, since a container's sysfs may describe another network namespace. */
static enum merit driver_merit(int fd, struct ifreq *request)
{
	static const struct {
		const char *driver;
		enum merit merit;
	} drivers[] = {
		{ "dummy", MERIT_ISOLATED }, { "tun", MERIT_TUNNEL },
		{ "vxlan", MERIT_TUNNEL },   { "geneve", MERIT_TUNNEL },
		{ "bridge", MERIT_BRIDGE },  { "openvswitch", MERIT_BRIDGE },
		{ "veth", MERIT_VIRTUAL },
	};
	struct ethtool_drvinfo info = { .cmd = ETHTOOL_GDRVINFO };

	request->ifr_data = (void *)&info;
	if (ioctl(fd, SIOCETHTOOL, request))
		return MERIT_TUNNEL;
	for (size_t i = 0; i < ARRAY_SIZE(drivers); i++) {
		if (!strcmp(info.driver, drivers[i].driver))
			return drivers[i].merit;
	}
	return MERIT_CARD;
}

static bool is_link_local_ipv4(const struct in6_addr *ip)
{
	return IN6_IS_ADDR_V4MAPPED(ip) && ip->s6_addr[12] == 169 && ip->s6_addr[13] == 254;
}

static void weigh(struct candidate *candidate, unsigned int flags, int fd, struct ifreq *request)
{
	if (flags & IFF_LOOPBACK) {
		candidate->merit = MERIT_LOOPBACK;
	} else if (!(flags & HAS_CARRIER)) {
		candidate->merit = MERIT_NO_CARRIER;
	} else if (is_link_local_ipv4(&candidate->iface.ip)) {
		candidate->merit = MERIT_ISOLATED;
	} else {
		candidate->merit = driver_merit(fd, request);
		if (flags & IFF_POINTOPOINT)
			candidate->merit = sluice_min(candidate->merit, MERIT_TUNNEL);
		weigh_routes(candidate);
	}
	candidate->link_merit = candidate->merit;
	/* Nearly every interface has a link-local address, whether or not it leads anywhere. */
	if (IN6_IS_ADDR_LINKLOCAL(&candidate->iface.ip))
		candidate->merit =
			candidate->merit > MERIT_ISOLATED ? MERIT_LINK_LOCAL : MERIT_NO_CARRIER;
	candidate->iface.reason = reasons[candidate->merit];
}

void sluice_udp_local_init(struct sluice_dest *local, const struct sluice_udp_iface *iface)
{
	sluice_udp_dest_init(local, &iface->ip, 0);
	if (iface->scope)
		local->in6.sin6_scope_id = iface->scope;
}

/* Returns 0, -EADDRNOTAVAIL if no endpoint could listen there, or why it could not find out. */
static int examine(const struct ifaddrs *entry, struct candidate *candidate)
{
	struct sluice_udp_iface *iface = &candidate->iface;
	struct ifreq request = { 0 };
	struct sluice_dest local;
	int fd, err = -EADDRNOTAVAIL;

	*candidate = (struct candidate){ .metric = ULONG_MAX };
	if (!entry->ifa_addr || !(entry->ifa_flags & IFF_UP) ||
	    !sluice_udp_ip_of(entry->ifa_addr, &iface->ip))
		return err;
	if (IN6_IS_ADDR_LINKLOCAL(&iface->ip))
		iface->scope = ((const struct sockaddr_in6 *)entry->ifa_addr)->sin6_scope_id;
	/* An IPv4 alias is listed as NAME:LABEL. */
	snprintf(iface->name, sizeof(iface->name), "%.*s", (int)strcspn(entry->ifa_name, ":"),
		 entry->ifa_name);
	memcpy(request.ifr_name, iface->name, sizeof(request.ifr_name));

	sluice_udp_local_init(&local, iface);
	fd = socket(local.in.sin_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (fd < 0)
		return errno == EAFNOSUPPORT ? err : -errno;
	/* Only the address is in question, and the ephemeral ports may all be taken. */
	setsockopt(fd, SOL_IP, IP_BIND_ADDRESS_NO_PORT, &(int){ 1 }, sizeof(int));
	/* An IPv6 address that is tentative or a duplicate is listed, but cannot be bound. */
	if (!bind(fd, (struct sockaddr *)&local, sluice_udp_dest_size(&local)) &&
	    !ioctl(fd, SIOCGIFMTU, &request)) {
		iface->mtu = request.ifr_mtu;
		weigh(candidate, entry->ifa_flags, fd, &request);
		err = 0;
	}
	close(fd);
	return err;
}

/* Ties go to IPv4, then to the first listed, so that hosts set up alike choose alike. */
static bool is_better(const struct candidate *a, const struct candidate *b)
{
	if (a->merit != b->merit)
		return a->merit > b->merit;
	if (kind_of(&a->iface.ip) != kind_of(&b->iface.ip))
		return kind_of(&a->iface.ip) < kind_of(&b->iface.ip);
	if (a->link_merit != b->link_merit)
		return a->link_merit > b->link_merit;
	return a->metric < b->metric;
}

static bool is_in_subnet(const struct in6_addr *ip, const struct in6_addr *subnet,
			 unsigned long bits)
{
	if (bits > 128 || IN6_IS_ADDR_V4MAPPED(ip) != IN6_IS_ADDR_V4MAPPED(subnet) ||
	    memcmp(ip, subnet, bits / 8) != 0)
		return false;
	return !(bits % 8) ||
	       !((ip->s6_addr[bits / 8] ^ subnet->s6_addr[bits / 8]) >> (8 - bits % 8));
}

/* `wanted` is an interface's name, or ADDRESS[%NAME][/BITS] as in RFC 4007. */
static bool is_named(const struct sluice_udp_iface *iface, const char *wanted)
{
	struct in6_addr subnet = { .s6_addr = { [10] = 0xff, [11] = 0xff } };
	char text[SLUICE_IP_TEXT + IF_NAMESIZE + sizeof("/128")], *zone = text, *length = text;
	unsigned long bits = 0;

	if (snprintf(text, sizeof(text), "%s", wanted) >= (int)sizeof(text))
		return false;
	strsep(&length, "/");
	strsep(&zone, "%");
	if (inet_pton(AF_INET, text, &subnet.s6_addr[12]) > 0)
		bits = 96;
	else if (inet_pton(AF_INET6, text, &subnet) <= 0)
		return !strcmp(wanted, iface->name);
	if (length && (!*length || strlen(length) > 3 || length[strspn(length, "0123456789")]))
		return false;
	return (!zone || !strcmp(zone, iface->name)) &&
	       is_in_subnet(&iface->ip, &subnet, length ? bits + strtoul(length, NULL, 10) : 128);
}

static void append_usable(char *list, size_t size, const struct sluice_udp_iface *iface)
{
	char ip[SLUICE_IP_TEXT];
	size_t len = strlen(list);

	snprintf(list + len, size - len, "%s%s (%s)", len ? ", " : "", iface->name,
		 sluice_ip_describe(&iface->ip, ip));
}

/*
 * Finds the best address that `wanted` names, or of all if it is NULL, and lists all in `usable`.
 * Returns 0, -ENODEV if there is none, or why it could not find out.
 */
static int find_best(const char *wanted, struct candidate *best, char usable[USABLE_TEXT])
{
	struct candidate candidate;
	struct ifaddrs *entries;
	int result = -ENODEV;

	*best = (struct candidate){ 0 };
	*usable = '\0';
	if (getifaddrs(&entries))
		return -errno;
	for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next) {
		int err = examine(entry, &candidate);

		if (err == -EADDRNOTAVAIL)
			continue;
		if (err) {
			result = err;
			break;
		}
		append_usable(usable, USABLE_TEXT, &candidate.iface);
		if (wanted && !is_named(&candidate.iface, wanted))
			continue;
		if (result || is_better(&candidate, best))
			*best = candidate;
		result = 0;
	}
	freeifaddrs(entries);
	return result;
}

int sluice_udp_choose(const struct sluice_settings *settings, struct sluice_udp_iface *iface)
{
	char usable[USABLE_TEXT];
	struct candidate best;
	int err = find_best(settings->iface, &best, usable);

	if (!err) {
		*iface = best.iface;
		if (settings->iface)
			iface->reason = "FI_SLUICE_IFACE names it";
		return 0;
	}
	if (err != -ENODEV)
		sluice_log_once("cannot list the network interfaces: %s; %s", strerror(-err),
				sluice_udp_cure(-err));
	else if (*usable)
		sluice_log_once("FI_SLUICE_IFACE=%.100s names no interface that is up and has an "
				"address; use one of %s",
				settings->iface, usable);
	else
		sluice_log_once("no network interface is up and has an address, so UDP cannot be "
				"used; bring one up, if only with 'ip link set lo up'");
	return err;
}

static bool host_has(enum kind kind)
{
	char usable[USABLE_TEXT];
	struct candidate best;

	return !find_best(kinds[kind].subnet, &best, usable) && best.merit > MERIT_LOOPBACK &&
	       kind_of(&best.iface.ip) == kind;
}

bool sluice_udp_kinds_agree(const struct in6_addr *own_ip, const struct in6_addr *peer_ip)
{
	enum kind own = kind_of(own_ip), peer = kind_of(peer_ip), common;
	char own_text[SLUICE_IP_TEXT], peer_text[SLUICE_IP_TEXT], why[64];

	if (own == peer)
		return true;
	snprintf(why, sizeof(why), "one is %s and the other %s", kinds[peer].name, kinds[own].name);
	/* The peer is known to have only the kind that it chose. */
	common = host_has(peer) ? peer : own;
	sluice_log_once("UDP cannot reach a peer at %s from %s: %s; set "
			"FI_SLUICE_IFACE=%s on every host, so that all use %s%s",
			sluice_ip_describe(peer_ip, peer_text),
			sluice_ip_describe(own_ip, own_text), why, kinds[common].subnet,
			kinds[common].name,
			common == peer || common == KIND_LINK_LOCAL ?
				"" :
				" (or fe80::/10, if some have none and all share a link)");
	return false;
}
