/*
 * Shortcuts are connected sockets for the few peers that get most of the datagrams. Sending on one
 * skips the kernel's route lookup. They only send, so there is still one socket to poll.
 */
#pragma once

#include <string.h>

#include "base/table.h"
#include "link/udp/socket.h"

#define SLUICE_UDP_SHORTCUTS 8

/* A peer needs this lead, in sends, over the others that share its place in the table. */
#define SLUICE_UDP_SHORTCUT_VOTES 64

struct sluice_udp_shortcut {
	uint64_t peer[3]; /* the start of its socket address; zeroes if there is none */
	int fd;
	uint32_t rival, votes; /* the hash of the peer that may take over, and its lead */
};

struct sluice_udp_shortcuts {
	struct sluice_udp_shortcut places[SLUICE_UDP_SHORTCUTS];
	const struct sluice_udp_socket *model; /* NULL if no shortcut may be made */
};

void sluice_udp_shortcut_vote(struct sluice_udp_shortcuts *shortcuts,
			      struct sluice_udp_shortcut *shortcut, const struct sluice_dest *dest,
			      uint32_t hash);
void sluice_udp_shortcut_close(struct sluice_udp_shortcut *shortcut);

/* Closes them all, and makes no more. */
void sluice_udp_shortcuts_end(struct sluice_udp_shortcuts *shortcuts);

/* Counts one send to `dest`, and returns its shortcut or NULL. */
static inline struct sluice_udp_shortcut *
sluice_udp_shortcut_use(struct sluice_udp_shortcuts *shortcuts, const struct sluice_dest *dest)
{
	struct sluice_udp_shortcut *shortcut;
	uint64_t peer[3];
	uint32_t hash;

	memcpy(peer, dest, sizeof(peer));
	hash = sluice_hash(peer[0] ^ peer[2]);
	shortcut = &shortcuts->places[hash % SLUICE_UDP_SHORTCUTS];
	if (!memcmp(peer, shortcut->peer, sizeof(peer))) {
		shortcut->votes -= shortcut->votes > 0;
		return shortcut;
	}
	sluice_udp_shortcut_vote(shortcuts, shortcut, dest, hash);
	return NULL;
}
