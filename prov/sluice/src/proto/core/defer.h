/*
 * Deferred operations. One that has FI_FENCE, or that must stay in order, may have to wait for
 * earlier ones to the same peer. It is then kept in a queue, with all that is posted after it.
 */
#pragma once

#include "proto/core/peer.h"

/* A request flag: it comes from the head of that queue. */
#define SLUICE_RELEASED (1ULL << 63)

struct sluice_deferred {
	struct sluice_list link;
	/* Posts the request again, with SLUICE_RELEASED. */
	int (*start)(struct sluice_peer *peer, struct sluice_deferred *deferred);
	struct sluice_shape *shapes[2]; /* that it holds references to */
	char *spare;			/* the unused part of its storage */
};

/* A closing endpoint gives up the sends that nobody has matched, but still orders its accesses. */
static inline bool sluice_peer_is_fenced(const struct sluice_peer *peer)
{
	return peer->engine->closing ? peer->paths && peer->paths->accesses : peer->outgoing;
}

/* 0 if an operation may start now, -FI_EBUSY if it must be deferred, or -FI_EAGAIN. */
static inline int sluice_peer_admit(struct sluice_peer *peer, uint64_t flags)
{
	if (peer->deferring && !(flags & SLUICE_RELEASED))
		return -FI_EBUSY;
	if (peer->err)
		return 0;
	if (flags & FI_FENCE && sluice_peer_is_fenced(peer))
		return -FI_EBUSY;
	return peer->route->congested ? -FI_EAGAIN : 0;
}

/* The storage that sluice_deferred_keep() needs for the layout. */
size_t sluice_deferred_bytes(const struct sluice_layout *layout, uint64_t flags);
/*
 * Queues an object of `size` bytes that begins with a struct sluice_deferred, and has `storage`
 * bytes behind it. Returns 0, or an error if the queue is full or memory is lacking.
 */
int sluice_defer(struct sluice_peer *peer, uint64_t flags, size_t size, size_t storage,
		 struct sluice_deferred **deferred);
/* Makes a layout outlast the call that posted it: copies its iovecs, or with FI_INJECT its data. */
void sluice_deferred_keep(struct sluice_deferred *deferred, struct sluice_layout *layout,
			  uint64_t flags);

/* Notes an access with FI_MORE, which leaves at the latest with the next poll. */
void sluice_defer_flush(struct sluice_peer *peer);

/* Starts what no longer has to wait. Returns whether there was any. */
bool sluice_deferred_run(struct sluice_engine *engine);
void sluice_deferred_drop(struct sluice_engine *engine);
