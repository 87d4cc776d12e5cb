/* Prints the interface that the UDP link would choose, for iface.test. */
#include <stdio.h>

#include "link/udp/socket.h"

int main(void)
{
	struct sluice_settings settings;
	struct sluice_udp_iface iface;
	char ip[INET6_ADDRSTRLEN];

	if (sluice_settings_load(&settings, NULL) || sluice_udp_choose(&settings, &iface))
		return 1;
	printf("%s %s: %s\n", iface.name, sluice_udp_ip_text(&iface.ip, ip), iface.reason);
	return 0;
}
