/* Sockets and their addresses, for the files of the UDP link. An IP is IPv6 or IPv4-mapped. */
#pragma once

#include <netinet/udp.h>

#include "link/udp/udp.h"

/* False if the address is of neither IP family. */
bool sluice_udp_ip_of(const struct sockaddr *address, struct in6_addr *ip);
void sluice_udp_dest_init(struct sluice_dest *dest, const struct in6_addr *ip, uint16_t port);

/* What to bind to. A socket on a link-local address sends only on that link. */
void sluice_udp_local_init(struct sluice_dest *local, const struct sluice_udp_iface *iface);

/* Whether both are IPv4, IPv6 or link-local IPv6. If not, logs the setting that makes them so. */
bool sluice_udp_kinds_agree(const struct in6_addr *own_ip, const struct in6_addr *peer_ip);

static inline socklen_t sluice_udp_dest_size(const struct sluice_dest *dest)
{
	return dest->in.sin_family == AF_INET ? sizeof(dest->in) : sizeof(dest->in6);
}

/* Advice for the user when making a socket fails with this errno. */
const char *sluice_udp_cure(int err);

struct sluice_udp_socket {
	int fd;
	int wake_fd; /* at the same address, with the port's lowest bit flipped; or -1 */
	struct sluice_dest local; /* its mtu is the largest datagram that the interface takes */
	uint32_t depth;		  /* how many of those the receive buffer holds */
	int tclass;
	bool segments;	/* the kernel cuts one send into datagrams (GSO) */
	bool coalesces; /* the kernel joins datagrams into one receive (GRO) */
};

/* Opens a non-blocking socket on the interface. Logs why it fails. */
int sluice_udp_socket_open(struct sluice_udp_socket *sock, const struct sluice_udp_iface *iface,
			   const struct sluice_settings *settings);
void sluice_udp_socket_close(const struct sluice_udp_socket *sock);

/* Makes a send-only socket with the options of `sock`, connected to `dest`. Returns it, or -1. */
int sluice_udp_socket_connect(const struct sluice_udp_socket *sock, const struct sluice_dest *dest);

/* While fragments are forbidden, as they are at first, too large a send fails with EMSGSIZE. */
void sluice_udp_socket_allow_fragments(const struct sluice_udp_socket *sock, bool allow);

/* The largest datagram that the kernel's route to `dest` carries whole, or 0 if it has none. */
uint32_t sluice_udp_socket_route_mtu(const struct sluice_udp_socket *sock,
				     const struct sluice_dest *dest);

#ifndef UDP_SEGMENT
#define UDP_SEGMENT 103
#endif
#ifndef UDP_GRO
#define UDP_GRO 104
#endif
