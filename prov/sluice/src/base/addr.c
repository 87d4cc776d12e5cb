#include "base/addr.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/settings.h"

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
