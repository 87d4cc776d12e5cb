#include "link/udp/shortcut.h"

#include <unistd.h>

void sluice_udp_shortcut_close(struct sluice_udp_shortcut *shortcut)
{
	if (shortcut->peer[0])
		close(shortcut->fd);
	*shortcut = (struct sluice_udp_shortcut){ 0 };
}

/*
 * A Boyer-Moore majority vote picks the peer that gets this entry's socket, so that traffic spread
 * over many peers never pays for making sockets.
 */
void sluice_udp_shortcut_vote(struct sluice_udp_shortcuts *shortcuts,
			      struct sluice_udp_shortcut *shortcut, const struct sluice_dest *dest,
			      uint32_t hash)
{
	if (!shortcut->votes)
		shortcut->rival = hash;
	shortcut->votes += shortcut->rival == hash ? 1 : -1;
	if (shortcut->votes < SLUICE_UDP_SHORTCUT_VOTES)
		return;
	sluice_udp_shortcut_close(shortcut);
	shortcut->fd = shortcuts->model ? sluice_udp_socket_connect(shortcuts->model, dest) : -1;
	if (shortcut->fd >= 0)
		memcpy(shortcut->peer, dest, sizeof(shortcut->peer));
}

void sluice_udp_shortcuts_end(struct sluice_udp_shortcuts *shortcuts)
{
	for (int i = 0; i < SLUICE_UDP_SHORTCUTS; i++)
		sluice_udp_shortcut_close(&shortcuts->places[i]);
	shortcuts->model = NULL;
}
