/* The UDP link's state, which udp.c and send.c share. */
#pragma once

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "link/udp/poll_backoff.h"
#include "link/udp/splice.h"

#define UDP_SLOTS 8

struct udp_link {
	struct sluice_link link;
	bool errors_queued;
	uint32_t streak;
	struct sluice_poll_backoff poll_backoff;
	struct sluice_burst claimed;
	char *outgoing; /* one slot, followed by those for receiving */
	struct sluice_udp_socket sock;
	struct sluice_udp_connected_set connected_set;
	struct sluice_udp_splicer splicer;
	struct sluice_env *env;
	struct in6_addr ip;

	/* Consecutive peers are often on one host, so the last route lookup is cached. */
	struct in6_addr routed_ip;
	uint32_t routed_mtu;

	struct mmsghdr headers[UDP_SLOTS];
	struct iovec slots[UDP_SLOTS];
};

static inline struct udp_link *udp_of(struct sluice_link *link)
{
	return container_of(link, struct udp_link, link);
}

/*
 * Returns the result or a negative errno. libc's wrappers are cancellation points, which costs
 * two atomic operations a call and would let a thread die holding the endpoint's lock.
 */
static SLUICE_INLINE long udp_call(long number, int fd, const void *data, long a, long b,
				   const void *address, long address_size)
{
	long result = syscall(number, (long)fd, data, a, b, address, address_size);

	return likely(result >= 0) ? result : -errno;
}

static inline void udp_lower_mtu(struct sluice_dest *dest, uint32_t route_mtu)
{
	if (route_mtu)
		dest->mtu = sluice_clamp(route_mtu, SLUICE_LINK_MIN_MTU, dest->mtu);
}

/* As in struct sluice_link_ops. */
int sluice_udp_send(struct sluice_link *link, struct sluice_dest *dest, const void *data,
		    size_t len);
int sluice_udp_send_waking(struct sluice_link *link, struct sluice_dest *dest, const void *data,
			   size_t len);
struct sluice_burst sluice_udp_claim(struct sluice_link *link, struct sluice_dest *dest,
				     uint32_t want);
struct sluice_burst sluice_udp_lend(struct sluice_link *link, struct sluice_dest *dest,
				    uint32_t want);
void sluice_udp_take_back(struct sluice_link *link, uint8_t loan, bool received);
uint32_t sluice_udp_flush(struct sluice_link *link, struct sluice_dest *dest, uint32_t count,
			  size_t last_len);
