/* What every call that posts an operation does around the engine. */
#pragma once

#include "ofi/progress.h"

#define SLUICE_TX_FLAGS (SLUICE_TX_OP_FLAGS | FI_REMOTE_CQ_DATA | FI_FENCE | FI_MORE)
/* These belong to capabilities that fi_getinfo() refuses. */
#define SLUICE_IGNORED_FLAGS (FI_TRIGGER | FI_MULTICAST)
#define SLUICE_RARE_FLAGS (SLUICE_IGNORED_FLAGS | FI_COMMIT_COMPLETE)

static inline struct sluice_ep *sluice_ep_of(struct fid_ep *fid)
{
	return container_of(fid, struct sluice_ep, fid);
}

/* Warns of the flags that are ignored, and returns `flags` with the nearest completion level. */
__attribute__((cold)) uint64_t sluice_post_rare_flags(uint64_t flags);

/* The effective flags of a transmit call that has a flags argument. */
static inline uint64_t sluice_post_flags(struct fid_ep *fid, uint64_t flags)
{
	if (unlikely(flags & SLUICE_RARE_FLAGS))
		flags = sluice_post_rare_flags(flags);
	return (flags & SLUICE_TX_FLAGS) | sluice_ep_of(fid)->tx_always;
}

int sluice_post_first_contact(struct sluice_ep *ep, fi_addr_t addr, struct sluice_peer **peer);
/* Makes progress and unlocks after -FI_EAGAIN, since the caller may retry without ever polling. */
void sluice_post_refused(struct sluice_ep *ep);
/* For a route that is overdue: see sluice_send(). */
void sluice_post_catch_up(struct sluice_ep *ep, struct sluice_peer *peer);

/* Finds the incarnation that a receive names, or 0 for any. False if there is no such address. */
static SLUICE_INLINE bool sluice_post_source(const struct sluice_ep *ep, fi_addr_t addr,
					     uint64_t *source)
{
	bool known = ep->directed && addr < ep->av->count;

	*source = likely(known) ? ep->av->addrs[addr].incarnation : 0;
	return likely(*source) || !ep->directed || addr == FI_ADDR_UNSPEC;
}

/* Takes the endpoint's lock and finds the peer. The lock is held even on failure. */
static SLUICE_INLINE int sluice_post_begin(struct sluice_ep *ep, fi_addr_t addr,
					   struct sluice_peer **peer)
{
	sluice_lock(&ep->lock);
	ep->just_received = false;
	*peer = likely(addr < ep->peer_slots) ? ep->peers[addr] : NULL;
	return likely(*peer) ? 0 : sluice_post_first_contact(ep, addr, peer);
}

static SLUICE_INLINE ssize_t sluice_post_end(struct sluice_ep *ep, int err)
{
	if (unlikely(err == -FI_EAGAIN))
		sluice_post_refused(ep);
	else
		sluice_ep_unlock(ep);
	return err;
}

static SLUICE_INLINE bool sluice_post_too_long(const struct sluice_request *request)
{
	return unlikely(request->layout.len > SLUICE_INJECT_LIMIT) &&
	       (request->flags & FI_INJECT || request->layout.len > SLUICE_MAX_MESSAGE);
}

static inline bool sluice_post_iov(struct sluice_layout *layout, const struct iovec *iov,
				   size_t count)
{
	if (likely(count == 1)) {
		sluice_layout_contiguous(layout, iov->iov_base, iov->iov_len);
		return true;
	}
	return count <= SLUICE_IOV_LIMIT && sluice_layout_iovec(layout, iov, count);
}

static SLUICE_INLINE ssize_t sluice_post_send(struct sluice_ep *ep, fi_addr_t addr,
					      struct sluice_request *request)
{
	struct sluice_peer *peer;
	int err;

	if (sluice_post_too_long(request))
		return -FI_EMSGSIZE;
	err = sluice_post_begin(ep, addr, &peer);
	if (likely(!err))
		err = sluice_send(peer, request);
	if (likely(!err) && unlikely(peer->route->overdue))
		sluice_post_catch_up(ep, peer);
	return sluice_post_end(ep, err);
}

static SLUICE_INLINE ssize_t sluice_post_recv(struct sluice_ep *ep, fi_addr_t addr,
					      struct sluice_request *request)
{
	uint64_t source = 0;
	int err = ep->enabled ? 0 : -FI_EOPBADSTATE;

	sluice_lock(&ep->lock);
	ep->just_received = false;
	/* A claimed message is known by its context, and Open MPI gives no address for it. */
	if (likely(!err) && (request->flags & (FI_PEEK | FI_CLAIM)) != FI_CLAIM &&
	    !sluice_post_source(ep, addr, &source))
		err = -FI_EINVAL;
	/* Every probe yields a completion, so a probing loop's queue reads would rarely poll. */
	if (request->flags & FI_PEEK) {
		sluice_engine_set_receiving(&ep->engine, 0);
		sluice_ep_progress(ep);
	}
	if (likely(!err))
		err = sluice_recv(&ep->engine, source, request);
	sluice_ep_unlock(ep);
	return err;
}

/* Cuts the spans to the transfer's length, which they must cover, and starts the transfer. */
ssize_t sluice_post_rma(struct sluice_ep *ep, fi_addr_t addr, struct sluice_rma_request *request,
			size_t len,
			int (*start)(struct sluice_peer *peer, struct sluice_rma_request *request));
