#include "link/udp/connected.h"

#include <unistd.h>

void sluice_udp_connected_close(struct sluice_udp_connected *connected)
{
	if (connected->peer[0])
		close(connected->fd);
	*connected = (struct sluice_udp_connected){ 0 };
}

/*
 * A Boyer-Moore majority vote picks the peer that gets this entry's socket, so that traffic spread
 * over many peers never pays for making sockets.
 */
void sluice_udp_connected_vote(struct sluice_udp_connected_set *connected_set,
			       struct sluice_udp_connected *connected,
			       const struct sluice_dest *dest, uint32_t hash)
{
	if (!connected->votes)
		connected->rival = hash;
	connected->votes += connected->rival == hash ? 1 : -1;
	if (connected->votes < SLUICE_UDP_CONNECTED_VOTES)
		return;
	sluice_udp_connected_close(connected);
	connected->fd =
		connected_set->model ? sluice_udp_socket_connect(connected_set->model, dest) : -1;
	if (connected->fd >= 0)
		memcpy(connected->peer, dest, sizeof(connected->peer));
}

void sluice_udp_connected_set_end(struct sluice_udp_connected_set *connected_set)
{
	for (int i = 0; i < SLUICE_UDP_CONNECTED_SOCKETS; i++)
		sluice_udp_connected_close(&connected_set->places[i]);
	connected_set->model = NULL;
}
