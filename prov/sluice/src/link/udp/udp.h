/* The UDP link. */
#pragma once

#include <net/if.h>

#include "link/link.h"

struct sluice_udp_iface {
	char name[IF_NAMESIZE];
	struct in6_addr ip; /* IPv6, or IPv4-mapped */
	uint32_t scope;	    /* the interface's index if the address is link-local, or 0 */
	unsigned int mtu;
	const char *reason; /* why this one, for a person */
};

/* Chooses the interface. If FI_SLUICE_IFACE names no usable one, logs those that are. */
int sluice_udp_choose(const struct sluice_settings *settings, struct sluice_udp_iface *iface);

/* Adds SLUICE_LINK_UDP and its fields to env->addr. Logs why it fails. */
int sluice_udp_open(struct sluice_env *env, struct sluice_link **link);
