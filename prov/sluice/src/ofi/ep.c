/* The endpoint object: opening, binding, options, and a close that drains. */
#include <stdlib.h>

#include "base/log.h"
#include "base/notice.h"
#include "ofi/poll_set.h"
#include "ofi/post.h"
#include "ofi/status_server.h"
#include "ofi/thread.h"

#define DEFAULT_MIN_MULTI_RECV 64
/* Added to the timeout, so that a silent peer is declared dead and logged before close gives up. */
#define CLOSE_GRACE_MS 5000

/* The bind flag for each kind of operation that a counter can count. */
static const uint64_t counted_as[SLUICE_OP_OWN] = {
	[SLUICE_OP_SEND] = FI_SEND,
	[SLUICE_OP_RECV] = FI_RECV,
	[SLUICE_OP_WRITE] = FI_WRITE,
	[SLUICE_OP_READ] = FI_READ,
	[SLUICE_OP_REMOTE_WRITE] = FI_REMOTE_WRITE,
	[SLUICE_OP_REMOTE_READ] = FI_REMOTE_READ,
};

static struct sluice_ep *ep_of(struct fid *fid)
{
	return container_of(fid, struct sluice_ep, fid.fid);
}

static int bind_av(struct sluice_ep *ep, struct sluice_av *av)
{
	if (ep->av || av->domain != ep->domain)
		return -FI_EINVAL;
	ep->av = av;
	av->users++;
	return 0;
}

static int bind_cq(struct sluice_ep *ep, struct sluice_cq *cq, uint64_t flags)
{
	uint64_t always = flags & FI_SELECTIVE_COMPLETION ? 0 : FI_COMPLETION;

	if (flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION) ||
	    !(flags & (FI_TRANSMIT | FI_RECV)))
		return -FI_EBADFLAGS;
	if (cq->domain != ep->domain || (flags & FI_TRANSMIT && ep->tx_cq) ||
	    (flags & FI_RECV && ep->rx_cq))
		return -FI_EINVAL;
	if (flags & FI_TRANSMIT) {
		ep->tx_cq = cq;
		ep->tx_always = always;
		ep->tx_flags |= always;
		cq->users++;
	}
	if (flags & FI_RECV) {
		ep->rx_cq = cq;
		ep->rx_always = always;
		ep->rx_flags |= always;
		cq->users++;
	}
	return 0;
}

static int check_cntr(const struct sluice_ep *ep, const struct sluice_cntr *cntr, uint64_t flags)
{
	uint64_t unknown = flags;

	for (int kind = 0; kind < SLUICE_OP_OWN; kind++) {
		if (flags & counted_as[kind] && ep->cntrs[kind])
			return -FI_EINVAL;
		unknown &= ~counted_as[kind];
	}
	if (unknown)
		return -FI_EBADFLAGS;
	return cntr->domain == ep->domain ? 0 : -FI_EINVAL;
}

static void start_counting(struct sluice_ep *ep, struct sluice_cntr *cntr, uint64_t flags)
{
	sluice_lock(&ep->lock);
	for (int kind = 0; kind < SLUICE_OP_OWN; kind++) {
		if (flags & counted_as[kind]) {
			ep->cntrs[kind] = cntr;
			ep->engine.sinks[kind].comp_counter = &cntr->comp_counter;
			cntr->users++;
		}
	}
	/* The fast path for sends does not count. */
	if (flags & FI_SEND)
		ep->fast_slots = 0;
	sluice_ep_unlock(ep);
}

/* fi_endpoint(3) forbids this after fi_enable(), but Sandia OpenSHMEM does it then. */
static int bind_cntr(struct sluice_ep *ep, struct sluice_cntr *cntr, uint64_t flags)
{
	int err;

	sluice_lock(&ep->domain->endpoints.lock);
	err = check_cntr(ep, cntr, flags);
	if (!err && ep->enabled && flags)
		err = sluice_cntr_attach(cntr, ep);
	if (!err)
		start_counting(ep, cntr, flags);
	sluice_unlock(&ep->domain->endpoints.lock);
	if (!err && ep->enabled && flags & (FI_REMOTE_READ | FI_REMOTE_WRITE))
		sluice_domain_unexport(ep->domain, NULL);
	return err;
}

static int ep_bind(struct fid *fid, struct fid *bound, uint64_t flags)
{
	struct sluice_ep *ep = ep_of(fid);
	int err;

	if (!bound)
		return -FI_EINVAL;
	if (bound->fclass == FI_CLASS_CNTR)
		return bind_cntr(ep, container_of(bound, struct sluice_cntr, fid.fid), flags);
	sluice_lock(&ep->lock);
	if (ep->enabled)
		err = -FI_EOPBADSTATE;
	else if (bound->fclass == FI_CLASS_AV)
		err = bind_av(ep, container_of(bound, struct sluice_av, fid.fid));
	else if (bound->fclass == FI_CLASS_CQ)
		err = bind_cq(ep, container_of(bound, struct sluice_cq, fid.fid), flags);
	else
		err = bound->fclass == FI_CLASS_EQ ? 0 : -FI_EINVAL;
	sluice_ep_unlock(ep);
	return err;
}

static void set_fast_receive_limit(struct sluice_ep *ep)
{
	bool possible = ep->enabled && ep->rx_flags == FI_COMPLETION && !ep->engine.trace;

	ep->fast_receive_limit = possible ? ep->engine.long_receive : 0;
}

/* Joins the poll sets of the bound queues and counters. The caller holds the domain's lock. */
static int attach(struct sluice_ep *ep)
{
	struct sluice_comp_queue *tx = ep->tx_cq ? sluice_cq_attach(ep->tx_cq, ep) : NULL;
	struct sluice_comp_queue *rx = ep->rx_cq ? sluice_cq_attach(ep->rx_cq, ep) : NULL;
	int err = !tx != !ep->tx_cq || !rx != !ep->rx_cq ? -FI_ENOMEM : 0;
	struct sluice_sink *sinks = ep->engine.sinks;
	struct sluice_cntr *cntr;

	sinks[SLUICE_OP_SEND].comp_queue = tx;
	sinks[SLUICE_OP_WRITE].comp_queue = tx;
	sinks[SLUICE_OP_READ].comp_queue = tx;
	sinks[SLUICE_OP_RECV].comp_queue = rx;
	sinks[SLUICE_OP_REMOTE_WRITE].comp_queue = rx;
	for (int kind = 0; kind < SLUICE_OP_OWN && !err; kind++)
		err = ep->cntrs[kind] ? sluice_cntr_attach(ep->cntrs[kind], ep) : 0;
	sluice_list_for_each(&ep->domain->region_counters, cntr, link)
		err = err ?: sluice_cntr_attach(cntr, ep);
	return err ?: sluice_poll_set_bind(&ep->domain->endpoints, ep) ? 0 : -FI_ENOMEM;
}

static void detach(struct sluice_ep *ep)
{
	struct sluice_poll_set *all = &ep->domain->endpoints;
	struct sluice_binding *binding;

	sluice_lock(&all->lock);
	if (ep->tx_cq)
		sluice_cq_detach(ep->tx_cq, ep);
	if (ep->rx_cq)
		sluice_cq_detach(ep->rx_cq, ep);
	sluice_list_for_each_safe(&ep->bindings, binding, in_ep) {
		struct sluice_poll_set *set = binding->set;

		if (set != all)
			sluice_lock(&set->lock);
		sluice_binding_free(binding);
		if (set != all)
			sluice_unlock(&set->lock);
	}
	sluice_unlock(&all->lock);
}

/* A queue's fast path starts to poll the endpoint here, unless the queue has had another. */
static void allow_fast_reads(struct sluice_ep *ep, struct sluice_cq *cq)
{
	if (!cq)
		return;
	sluice_lock(&cq->set.lock);
	sluice_lock(&ep->lock);
	if (cq->set.bindings.next == cq->set.bindings.prev)
		cq->first->sole = true;
	sluice_unlock(&ep->lock);
	sluice_unlock(&cq->set.lock);
}

static int ep_enable(struct sluice_ep *ep)
{
	struct sluice_domain *domain = ep->domain;
	int err;

	if (ep->enabled)
		return 0;
	if (!ep->av)
		return -FI_ENOAV;
	sluice_lock(&domain->endpoints.lock);
	err = attach(ep);
	if (!err)
		ep->env.job_size = ep->av->count - ep->av->removed;
	sluice_unlock(&domain->endpoints.lock);
	if (!err)
		err = sluice_progress_thread_reserve();
	if (err)
		return err;
	sluice_status_server_start(ep);
	sluice_lock(&ep->lock);
	ep->engine.profile = domain->profile.count ? &domain->profile : NULL;
	ep->enabled = true;
	set_fast_receive_limit(ep);
	sluice_ep_unlock(ep);
	allow_fast_reads(ep, ep->tx_cq);
	allow_fast_reads(ep, ep->rx_cq);
	sluice_progress_thread_add(ep);
	return 0;
}

static uint64_t tx_defaults(uint64_t flags)
{
	return sluice_post_rare_flags(flags) & SLUICE_TX_OP_FLAGS;
}

static int default_flags(struct sluice_ep *ep, int command, uint64_t *flags)
{
	bool tx = *flags & FI_TRANSMIT;
	uint64_t *defaults = tx ? &ep->tx_flags : &ep->rx_flags,
		 always = tx ? ep->tx_always : ep->rx_always;

	if (tx == !!(*flags & FI_RECV))
		return -FI_EINVAL;
	if (command == FI_GETOPSFLAG) {
		*flags = *defaults;
		return 0;
	}
	*defaults = (tx ? tx_defaults(*flags) : *flags & SLUICE_RX_OP_FLAGS) | always;
	set_fast_receive_limit(ep);
	return 0;
}

static int ep_control(struct fid *fid, int command, void *argument)
{
	if (command == FI_ENABLE)
		return ep_enable(ep_of(fid));
	if (command == FI_GETOPSFLAG || command == FI_SETOPSFLAG)
		return default_flags(ep_of(fid), command, argument);
	return -FI_ENOSYS;
}

static bool ep_drained(void *argument)
{
	struct sluice_ep *ep = argument;
	bool drained;

	sluice_lock(&ep->lock);
	drained = sluice_engine_drained(&ep->engine);
	sluice_ep_unlock(ep);
	return drained;
}

static void drain(struct sluice_ep *ep)
{
	int wait_ms =
		sluice_min(ep->domain->settings.timeout_s * 1000ULL + CLOSE_GRACE_MS, INT32_MAX);
	struct sluice_poll_set *all = &ep->domain->endpoints;
	bool drained;

	/* What is still unfinished is dropped without a completion, as fi_close() says. */
	sluice_lock(&ep->lock);
	memset(ep->engine.sinks, 0, sizeof(ep->engine.sinks));
	sluice_unlock(&ep->lock);
	/* Poll the whole domain, since the peers that we wait for may be our siblings. */
	sluice_lock(&all->lock);
	drained = sluice_poll_set_wait(all, ep_drained, ep, wait_ms);
	sluice_unlock(&all->lock);
	if (!drained)
		sluice_log_once(
			"an endpoint closed after waiting %d s for a peer to take its data, "
			"so completed sends may be lost; look for a peer that is short of "
			"memory, or raise FI_SLUICE_TIMEOUT",
			wait_ms / 1000);
}

static void release_bound_objects(struct sluice_ep *ep)
{
	if (ep->tx_cq)
		ep->tx_cq->users--;
	if (ep->rx_cq)
		ep->rx_cq->users--;
	for (int kind = 0; kind < SLUICE_OP_OWN; kind++) {
		if (ep->cntrs[kind])
			ep->cntrs[kind]->users--;
	}
	if (ep->av)
		ep->av->users--;
	ep->domain->users--;
}

static int ep_close(struct fid *fid)
{
	struct sluice_ep *ep = ep_of(fid);

	if (sluice_domain_inherited(ep->domain))
		return 0;
	sluice_status_server_stop(ep);
	if (ep->enabled) {
		drain(ep);
		sluice_progress_thread_remove(ep);
	}
	detach(ep);
	sluice_lock(&ep->lock);
	ep->enabled = false;
	sluice_ep_set_unattended(ep, 0);
	if (ep->domain->settings.stats)
		sluice_stats_print(ep);
	sluice_ep_disassemble(ep);
	sluice_buffers_free(&ep->pools.buffers);
	ep->watchdog.changed = false;
	sluice_unlock(&ep->lock);
	sluice_ep_progress_close(ep);
	release_bound_objects(ep);
	free(ep->peers);
	sluice_ep_put(ep);
	return 0;
}

/* Finding nothing to cancel is no error: the operation has completed, or is about to. */
static ssize_t ep_cancel(struct fid *fid, void *context)
{
	struct sluice_ep *ep = ep_of(fid);

	sluice_lock(&ep->lock);
	sluice_cancel(&ep->engine, context);
	sluice_ep_unlock(ep);
	return 0;
}

static int ep_getopt(struct fid *fid, int level, int name, void *value, size_t *len)
{
	size_t room = *len;

	if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV)
		return -FI_ENOPROTOOPT;
	*len = sizeof(size_t);
	if (room < sizeof(size_t))
		return -FI_ETOOSMALL;
	*(size_t *)value = ep_of(fid)->engine.min_multi_recv;
	return 0;
}

static int ep_setopt(struct fid *fid, int level, int name, const void *value, size_t len)
{
	struct sluice_ep *ep = ep_of(fid);

	if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV)
		return -FI_ENOPROTOOPT;
	if (len != sizeof(size_t))
		return -FI_EINVAL;
	sluice_lock(&ep->lock);
	ep->engine.min_multi_recv = *(const size_t *)value;
	sluice_ep_unlock(ep);
	return 0;
}

static int ep_getname(struct fid *fid, void *addr, size_t *len)
{
	size_t room = *len;

	*len = sizeof(struct sluice_addr);
	if (addr)
		memcpy(addr, &ep_of(fid)->env.addr, sluice_min(room, *len));
	return room < *len ? -FI_ETOOSMALL : 0;
}

static struct fi_ops ep_fid_ops = SLUICE_FID_OPS(ep_close, ep_bind, ep_control);

static struct fi_ops_ep ep_ops = {
	.size = offsetof(struct fi_ops_ep, tx_size_left) + sizeof(void *),
	.cancel = ep_cancel,
	.getopt = ep_getopt,
	.setopt = ep_setopt,
	.tx_ctx = SLUICE_NOSYS,
	.rx_ctx = SLUICE_NOSYS,
	.rx_size_left = SLUICE_NOSYS,
	.tx_size_left = SLUICE_NOSYS,
};

static struct fi_ops_cm cm_ops = {
	.size = sizeof(struct fi_ops_cm),
	.setname = SLUICE_NOSYS,
	.getname = ep_getname,
	.getpeer = SLUICE_NOSYS,
	.connect = SLUICE_NOSYS,
	.listen = SLUICE_NOSYS,
	.accept = SLUICE_NOSYS,
	.reject = SLUICE_NOSYS,
	.shutdown = SLUICE_NOSYS,
	.join = SLUICE_NOSYS,
};

/* Capabilities that name no kind of transfer allow every kind. */
static uint64_t effective_caps(uint64_t caps)
{
	const uint64_t transfers = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC;

	return !caps || caps & transfers ? caps : caps | transfers;
}

static uint64_t remote_access_of(uint64_t caps)
{
	if (caps & (FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE))
		return caps & (FI_REMOTE_READ | FI_REMOTE_WRITE);
	return caps & (FI_RMA | FI_ATOMIC) ? FI_REMOTE_READ | FI_REMOTE_WRITE : 0;
}

int sluice_ep_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **fid,
		   void *context)
{
	struct sluice_ep *ep;
	int err;

	if (!info || (info->ep_attr && info->ep_attr->type != FI_EP_RDM &&
		      info->ep_attr->type != FI_EP_UNSPEC))
		return -FI_EINVAL;
	ep = sluice_calloc_apart(sizeof(*ep));
	if (!ep)
		return -FI_ENOMEM;
	ep->domain = container_of(domain, struct sluice_domain, fid);
	sluice_pools_init(&ep->pools);
	err = sluice_ep_progress_open(ep);
	if (err)
		goto free_ep;
	err = sluice_ep_assemble(ep);
	if (err)
		goto close_progress;
	sluice_lock_init(&ep->lock);
	sluice_list_init(&ep->bindings);
	ep->references = 1;
	ep->engine.regions = &ep->domain->regions;
	ep->fid.fid = (struct fid){ FI_CLASS_EP, context, &ep_fid_ops };
	ep->fid.ops = &ep_ops;
	ep->fid.cm = &cm_ops;
	ep->fid.msg = &sluice_msg_ops;
	ep->fid.tagged = &sluice_tagged_ops;
	ep->fid.rma = &sluice_rma_ops;
	ep->fid.atomic = &sluice_atomic_ops;
	ep->tx_flags = info->tx_attr ? tx_defaults(info->tx_attr->op_flags) : 0;
	ep->rx_flags = info->rx_attr ? info->rx_attr->op_flags & SLUICE_RX_OP_FLAGS : 0;
	ep->engine.ordered = info->tx_attr && info->tx_attr->msg_order & SLUICE_ACCESS_ORDERS;
	ep->directed = info->caps & FI_DIRECTED_RECV;
	ep->engine.min_multi_recv = DEFAULT_MIN_MULTI_RECV;
	ep->engine.remote_access = remote_access_of(effective_caps(info->caps));
	ep->domain->users++;
	sluice_notice_endpoint(ep->domain->settings.notify,
			       effective_caps(info->caps) & (FI_MSG | FI_TAGGED));
	*fid = &ep->fid;
	return 0;

close_progress:
	sluice_ep_progress_close(ep);
free_ep:
	free(ep);
	return err;
}
