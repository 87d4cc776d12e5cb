/*
 * Connected sockets, for the few peers that get most of the datagrams. Sending on one skips
 * the kernel's route lookup. They only send, so there is still one socket to poll.
 */
#pragma once

#include <string.h>

#include "base/table.h"
#include "link/udp/socket.h"

#define SLUICE_UDP_CONNECTED_SOCKETS 8

/* A peer needs this lead, in sends, over the others that share its place in the table. */
#define SLUICE_UDP_CONNECTED_VOTES 64

struct sluice_udp_connected {
	uint64_t peer[3]; /* the start of its socket address; zeroes if there is none */
	int fd;
	uint16_t stride;       /* its UDP_SEGMENT option */
	uint32_t rival, votes; /* the hash of the peer that may take over, and its lead */
};

struct sluice_udp_connected_set {
	struct sluice_udp_connected places[SLUICE_UDP_CONNECTED_SOCKETS];
	const struct sluice_udp_socket *model; /* NULL if no connected socket may be made */
};

void sluice_udp_connected_vote(struct sluice_udp_connected_set *connected_set,
			       struct sluice_udp_connected *connected,
			       const struct sluice_dest *dest, uint32_t hash);
void sluice_udp_connected_close(struct sluice_udp_connected *connected);

/* Closes them all, and makes no more. */
void sluice_udp_connected_set_end(struct sluice_udp_connected_set *connected_set);

static inline uint32_t sluice_udp_connected_hash(const struct sluice_dest *dest)
{
	uint64_t peer[3];

	memcpy(peer, dest, sizeof(peer));
	return sluice_hash(peer[0] ^ peer[2]);
}

static inline struct sluice_udp_connected *
sluice_udp_connected_find(struct sluice_udp_connected_set *connected_set,
			  const struct sluice_dest *dest)
{
	struct sluice_udp_connected *connected =
		&connected_set
			 ->places[sluice_udp_connected_hash(dest) % SLUICE_UDP_CONNECTED_SOCKETS];

	return memcmp(dest, connected->peer, sizeof(connected->peer)) ? NULL : connected;
}

/* Counts one send to `dest`, and returns its connected socket or NULL. */
static inline struct sluice_udp_connected *
sluice_udp_connected_use(struct sluice_udp_connected_set *connected_set,
			 const struct sluice_dest *dest)
{
	struct sluice_udp_connected *connected = sluice_udp_connected_find(connected_set, dest);
	uint32_t hash = sluice_udp_connected_hash(dest);

	if (connected)
		connected->votes -= connected->votes > 0;
	else
		sluice_udp_connected_vote(
			connected_set, &connected_set->places[hash % SLUICE_UDP_CONNECTED_SOCKETS],
			dest, hash);
	return connected;
}
