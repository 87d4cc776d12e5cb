#include "ofi/post.h"

#include <stdlib.h>

#include "base/log.h"

uint64_t sluice_post_rare_flags(uint64_t flags)
{
	if (flags & SLUICE_IGNORED_FLAGS)
		sluice_log_once("FI_TRIGGER and FI_MULTICAST are not supported, so the operation "
				"starts at once and has one peer; ask fi_getinfo() for the "
				"capability, to get a provider that has it");
	/* No region is persistent, so data is committed as far as it can be once delivered. */
	return flags & FI_COMMIT_COMPLETE ? flags | FI_DELIVERY_COMPLETE : flags;
}

int sluice_post_first_contact(struct sluice_ep *ep, fi_addr_t addr, struct sluice_peer **peer)
{
	struct sluice_av *av = ep->av;
	int err;

	if (!ep->enabled)
		return -FI_EOPBADSTATE;
	if (addr >= av->count || !av->addrs[addr].incarnation)
		return -FI_EINVAL;
	if (addr >= ep->peer_slots) {
		struct sluice_peer **peers =
			reallocarray(ep->peers, av->capacity, sizeof(struct sluice_peer *));

		if (!peers)
			return -FI_ENOMEM;
		memset(peers + ep->peer_slots, 0,
		       (av->capacity - ep->peer_slots) * sizeof(struct sluice_peer *));
		ep->peers = peers;
		ep->peer_slots = av->capacity;
		ep->fast_slots = ep->engine.trace || ep->cntrs[SLUICE_OP_SEND] ? 0 : ep->peer_slots;
	}
	err = sluice_peer_get(&ep->engine, &av->addrs[addr], peer);
	if (!err)
		ep->peers[addr] = *peer;
	return err;
}

void sluice_post_refused(struct sluice_ep *ep)
{
	sluice_ep_unlock_idle(ep, !sluice_ep_progress(ep));
}

void sluice_post_catch_up(struct sluice_ep *ep, struct sluice_peer *peer)
{
	peer->route->overdue = false;
	sluice_ep_progress(ep);
}

ssize_t sluice_post_rma(struct sluice_ep *ep, fi_addr_t addr, struct sluice_rma_request *request,
			size_t len,
			int (*start)(struct sluice_peer *peer, struct sluice_rma_request *request))
{
	struct fi_rma_iov spans[SLUICE_RMA_IOV_LIMIT];
	struct sluice_rma_request cut = *request;
	struct sluice_peer *peer;
	int err;

	if (request->span_count > SLUICE_RMA_IOV_LIMIT)
		return -FI_EINVAL;
	if (sluice_post_too_long(&request->local))
		return -FI_EMSGSIZE;
	for (size_t i = 0; i < request->span_count; i++) {
		spans[i] = request->spans[i];
		spans[i].len = sluice_min(spans[i].len, len);
		len -= spans[i].len;
	}
	if (len)
		return -FI_EINVAL;
	cut.spans = spans;
	err = sluice_post_begin(ep, addr, &peer);
	return sluice_post_end(ep, err ? err : start(peer, &cut));
}
