/*
 * A connection carries a link's datagrams to one peer by other means: in order, without loss unless
 * it ends, and without transmit credit. It may be full, and then the link itself takes them.
 */
#pragma once

#include "link/link.h"

struct sluice_connection;

/* The connections beside one link. Arrivals are valid until the next call of any of these. */
struct sluice_connections {
	/* As the link's. */
	int (*poll)(struct sluice_connections *connections, struct sluice_arrival *arrivals);
	/* False if it is full. */
	bool (*send)(struct sluice_connection *connection, const void *data, size_t len,
		     bool waking);
	struct sluice_burst (*claim)(struct sluice_connection *connection, uint32_t mtu,
				     uint32_t want);
	/* Sends the first `len` bytes just claimed. */
	void (*flush)(struct sluice_connection *connection, size_t len);
	uint16_t window; /* unacknowledged packets for which each has room */
};

struct sluice_connection {
	struct sluice_connections *set;
	bool sendable; /* until then it only receives, and it is offered again when it is */
};
