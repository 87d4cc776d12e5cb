/*
 * A link carries unreliable datagrams. Its caller holds the endpoint's lock, except in reap().
 * Errors are negative errno values. A datagram that cannot leave is simply lost.
 * The caller begins every datagram with its length, as a uint16_t.
 */
#pragma once

#include <netinet/in.h>

#include "base/env.h"

/* Every link carries at least this much; IPv6 promises 1232. */
#define SLUICE_LINK_MIN_MTU 1024
#define SLUICE_LINK_POLL_MAX 16
/* Destinations that a link may be preparing at once. */
#define SLUICE_LINK_PREPARES 8

/*
 * A destination: how to reach one endpoint. Only `mtu` is read outside the link, which may lower
 * it.
 */
struct sluice_dest {
	union {
		struct sockaddr_in in;
		struct sockaddr_in6 in6;
		struct SLUICE_PACKED {
			void *handle;
			uint32_t number;
		};
	};
	uint16_t mtu;
	bool udp_wake; /* copied from the peer's struct sluice_addr */
};

/* Room in which to build `count` datagrams, `stride` bytes apart. */
struct sluice_burst {
	char *base;
	uint32_t stride;
	uint16_t count;
	uint8_t loan; /* see lend(); below 128 */
};

/* Datagrams that arrived back to back: each is `segment` bytes, but the last may be shorter. */
struct sluice_arrival {
	const char *data;
	uint32_t len, segment;
	/* If not 0, the errno with which one of our datagrams bounced; `data` is its start. */
	int bounced;
};

/* Sends that have finished, and how many of them the driver says it dropped. */
struct sluice_reaped {
	size_t count, dropped;
};

struct sluice_link;

struct sluice_link_ops {
	/*
	 * -EHOSTUNREACH if this link cannot reach the address, whose verbs fields are for its rail.
	 */
	int (*resolve)(struct sluice_link *link, const struct sluice_addr *addr,
		       struct sluice_dest *dest);
	/*
	 * Whether a send to the destination would return at once. If not, what it needs is being
	 * made in the background, and no event tells when that is over. May be NULL.
	 */
	bool (*prepare)(struct sluice_link *link, struct sluice_dest *dest);
	/* Copies and sends one datagram. Returns 0, or -EAGAIN when the link is full. */
	int (*send)(struct sluice_link *link, struct sluice_dest *dest, const void *data,
		    size_t len);
	/* As send(), and the datagram also wakes a peer that is armed only for wake-ups. */
	int (*send_waking)(struct sluice_link *link, struct sluice_dest *dest, const void *data,
			   size_t len);
	/*
	 * Offers room for up to `want` datagrams of dest->mtu, until the next send() or claim().
	 * A count of 0 means that the link is full.
	 */
	struct sluice_burst (*claim)(struct sluice_link *link, struct sluice_dest *dest,
				     uint32_t want);
	/*
	 * As claim(), but the link may send from the room itself, and then sets the burst's `loan`.
	 * The caller must give that to take_back(), with `received` only if the peer has had the
	 * one copy of every datagram in it. Both may be NULL.
	 */
	struct sluice_burst (*lend)(struct sluice_link *link, struct sluice_dest *dest,
				    uint32_t want);
	void (*take_back)(struct sluice_link *link, uint8_t loan, bool received);
	/*
	 * Sends the first `count` datagrams just claimed. All but the last are as long as dest->mtu
	 * was at claim(). Returns how many left before the link became full.
	 */
	uint32_t (*flush)(struct sluice_link *link, struct sluice_dest *dest, uint32_t count,
			  size_t last_len);
	/* Fills up to SLUICE_LINK_POLL_MAX arrivals, valid until the next poll() or arm(). */
	int (*poll)(struct sluice_link *link, struct sluice_arrival *arrivals);
	/* Collects finished sends, on any thread. NULL where a send is over when it returns. */
	struct sluice_reaped (*reap)(struct sluice_link *link);
	/*
	 * Asks for `depth` to become at least this, as far as max_depth. That does not block: while
	 * `deepening` is set, a later call, with any depth, completes it. May be NULL.
	 */
	void (*deepen)(struct sluice_link *link, uint32_t depth);
	/*
	 * Makes `wake_fd` readable at the next wake-up and, with SLUICE_ALL_EVENTS, `fd` at the
	 * next arrival or finished send. The caller must poll once more before it sleeps, to catch
	 * what came before the arming. May be NULL.
	 */
	void (*arm)(struct sluice_link *link, enum sluice_events events);
	void (*close)(struct sluice_link *link);
};

struct sluice_link {
	const struct sluice_link_ops *ops;
	enum sluice_link_kind kind;
	uint8_t rail;		   /* of a verbs link */
	int fd, wake_fd;	   /* may be the same */
	uint32_t mtu;		   /* bounds every destination's MTU and arrival's segment */
	uint32_t depth, max_depth; /* datagrams that can wait to be polled */
	bool deepening;
	uint32_t latency_ns, ps_per_byte; /* typical, for the chooser */
	int failed;			  /* a positive errno while the device is gone */
	uint32_t generation;		  /* counts the changes of its queue pair number */
	const char *name;		  /* for a person */
};
