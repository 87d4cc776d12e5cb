/* An endpoint's address: what fi_getname() gives. See docs/protocol.md. */
#pragma once

#include "base/compiler.h"

#define SLUICE_WIRE_VERSION 5

/* A rail is one of the NICs that an endpoint uses. It talks to its peers' rails of that number. */
#define SLUICE_MAX_RAILS 4

struct SLUICE_PACKED sluice_rail_addr {
	uint8_t gid[16];
	uint32_t qpn : 24;
	uint32_t mtu : 8; /* enum ibv_mtu; 0 if there is no such rail */
	uint16_t lid;
};
static_assert(sizeof(struct sluice_rail_addr) == 22, "wire size");

struct sluice_addr {
	uint8_t version;
	uint8_t links; /* of enum sluice_link_kind */
	uint16_t udp_port;
	uint32_t machine;     /* equal for endpoints under one running kernel */
	uint64_t incarnation; /* random, never 0; identifies the endpoint and validates packets */
	uint8_t ip[16];	      /* IPv6, or IPv4-mapped */
	uint8_t gid[16];
	uint32_t qpn : 24;
	uint32_t verbs_mtu : 6;	  /* enum ibv_mtu */
	uint32_t second_rail : 1; /* UDP's fields, which are not in use, hold rail 1 */
	uint32_t udp_wake : 1;	  /* listens for wake-ups on udp_port ^ 1 */
	uint16_t lid;
	uint16_t udp_mtu;	/* the largest datagram that its interface takes */
	uint64_t shm_name : 20; /* with pid, names its shared-memory sockets */
	uint64_t pid : 22;
	uint64_t rank : 22; /* the launcher's rank plus 1; 0 if unknown */
};
static_assert(sizeof(struct sluice_addr) == 64, "Open MPI and MPICH leave room for 64 bytes");

/* -1 if unknown. */
static inline int sluice_addr_rank(const struct sluice_addr *addr)
{
	return (int)addr->rank - 1;
}

/* Makes the address's verbs fields, which are normally rail 0's, name that rail. */
void sluice_addr_set_rail(struct sluice_addr *addr, const struct sluice_rail_addr *rail);
/*
 * With a second way in its address, an endpoint can still be met once its first NIC has failed. UDP
 * is such a way; without it, rail 1 takes its place.
 */
void sluice_addr_put_second_rail(struct sluice_addr *addr, const struct sluice_rail_addr *rail);
struct sluice_rail_addr sluice_addr_second_rail(const struct sluice_addr *addr);

#define SLUICE_IP_TEXT 46
#define SLUICE_ADDR_TEXT 160

/* Formats the 16 bytes of an IPv6 address, or of an IPv4-mapped one as IPv4. */
const char *sluice_ip_describe(const void *bytes, char text[SLUICE_IP_TEXT]);

/* Describes the endpoint for a person, as "rank 3, process 7 on 192.0.2.1 (udp port 4000)". */
const char *sluice_addr_describe(const struct sluice_addr *addr, char text[SLUICE_ADDR_TEXT]);
