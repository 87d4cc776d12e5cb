#include "base/addr.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/settings.h"

void sluice_addr_set_rail(struct sluice_addr *addr, const struct sluice_rail_addr *rail)
{
	memcpy(addr->gid, rail->gid, sizeof(addr->gid));
	addr->qpn = rail->qpn;
	addr->verbs_mtu = rail->mtu;
	addr->lid = rail->lid;
}

/* On InfiniBand the LID replaces the first two bytes of the GID, which all subnets share. */
void sluice_addr_put_second_rail(struct sluice_addr *addr, const struct sluice_rail_addr *rail)
{
	if (addr->links & SLUICE_LINK_UDP || !addr->lid != !rail->lid)
		return;
	addr->second_rail = true;
	memcpy(addr->ip, rail->gid, sizeof(addr->ip));
	if (rail->lid)
		memcpy(addr->ip, &(uint16_t){ rail->lid }, sizeof(uint16_t));
	addr->udp_port = rail->qpn;
	addr->udp_mtu = rail->qpn >> 16 | rail->mtu << 8;
}

struct sluice_rail_addr sluice_addr_second_rail(const struct sluice_addr *addr)
{
	struct sluice_rail_addr rail = { .qpn = addr->udp_port | (addr->udp_mtu & 0xff) << 16,
					 .mtu = addr->second_rail ? addr->udp_mtu >> 8 : 0 };
	uint16_t lid = 0;

	memcpy(rail.gid, addr->ip, sizeof(rail.gid));
	if (addr->lid) {
		memcpy(&lid, addr->ip, sizeof(lid));
		memcpy(rail.gid, addr->gid, sizeof(lid));
	}
	rail.lid = lid;
	return rail;
}

const char *sluice_ip_describe(const void *bytes, char text[SLUICE_IP_TEXT])
{
	struct in6_addr ip;

	memcpy(&ip, bytes, sizeof(ip));
	if (IN6_IS_ADDR_V4MAPPED(&ip))
		return inet_ntop(AF_INET, &ip.s6_addr[12], text, SLUICE_IP_TEXT);
	return inet_ntop(AF_INET6, &ip, text, SLUICE_IP_TEXT);
}

const char *sluice_addr_describe(const struct sluice_addr *addr, char text[SLUICE_ADDR_TEXT])
{
	char host[65] = "", where[32], rank[16] = "";

	if (addr->links & SLUICE_LINK_VERBS) {
		sluice_ip_describe(addr->gid, host);
		sprintf(where, "queue pair %u", (unsigned int)addr->qpn);
	} else if (addr->links & SLUICE_LINK_UDP) {
		sluice_ip_describe(addr->ip, host);
		sprintf(where, "udp port %u", addr->udp_port);
	} else {
		gethostname(host, sizeof(host) - 1);
		sprintf(where, "shm %05x", (unsigned int)addr->shm_name);
	}
	if (addr->rank)
		sprintf(rank, "rank %d, ", sluice_addr_rank(addr));
	snprintf(text, SLUICE_ADDR_TEXT, "%sprocess %u on %s (%s)", rank, (unsigned int)addr->pid,
		 host, where);
	return text;
}
