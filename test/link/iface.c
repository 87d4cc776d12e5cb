/* Prints the interface that the UDP link would listen on, for iface.test. */
#include <stdio.h>

#include "link/udp/socket.h"

int main(void)
{
	struct sluice_settings settings;
	struct sluice_udp_socket sock;
	struct sluice_udp_iface iface;
	char ip[SLUICE_IP_TEXT];

	if (sluice_settings_load(&settings, NULL) || sluice_udp_choose(&settings, &iface) ||
	    sluice_udp_socket_open(&sock, &iface, &settings))
		return 1;
	printf("%s %s: %s\n", iface.name, sluice_ip_describe(&iface.ip, ip), iface.reason);
	return 0;
}
