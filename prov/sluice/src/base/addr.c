#include "base/addr.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/settings.h"

static void format_ip(const uint8_t bytes[16], char *text, size_t size)
{
	struct in6_addr ip;

	memcpy(&ip, bytes, sizeof(ip));
	if (IN6_IS_ADDR_V4MAPPED(&ip))
		inet_ntop(AF_INET, bytes + 12, text, size);
	else
		inet_ntop(AF_INET6, &ip, text, size);
}

const char *sluice_addr_describe(const struct sluice_addr *addr, char text[SLUICE_ADDR_TEXT])
{
	char host[65] = "", where[32], rank[16] = "";

	if (addr->links & SLUICE_LINK_VERBS) {
		format_ip(addr->gid, host, sizeof(host));
		sprintf(where, "queue pair %u", (unsigned int)addr->qpn);
	} else if (addr->links & SLUICE_LINK_UDP) {
		format_ip(addr->ip, host, sizeof(host));
		sprintf(where, "udp port %u", addr->udp_port);
	} else {
		gethostname(host, sizeof(host) - 1);
		sprintf(where, "shm %05x", (unsigned int)addr->shm_name);
	}
	if (addr->rank)
		sprintf(rank, "rank %u, ", (unsigned int)addr->rank - 1);
	snprintf(text, SLUICE_ADDR_TEXT, "%sprocess %u on %s (%s)", rank, (unsigned int)addr->pid,
		 host, where);
	return text;
}
