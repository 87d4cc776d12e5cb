/* Address vectors: a table of addresses. A peer's state is made at its first use. */
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/notice.h"
#include "ofi/objects.h"

static struct sluice_av *av_of(struct fid_av *fid)
{
	return container_of(fid, struct sluice_av, fid);
}

static void forget_index(struct sluice_av *av)
{
	sluice_table_free(&av->by_incarnation);
	av->indexed = false;
}

static bool index_one(struct sluice_av *av, size_t index)
{
	uint64_t incarnation = av->addrs[index].incarnation;

	return !incarnation || sluice_table_find(&av->by_incarnation, incarnation) ||
	       !sluice_table_insert(&av->by_incarnation, incarnation, (void *)(index + 1));
}

fi_addr_t sluice_av_find(struct sluice_av *av, uint64_t incarnation)
{
	fi_addr_t index;

	sluice_lock(&av->index_lock);
	if (!av->indexed) {
		av->indexed = true;
		for (size_t i = 0; i < av->count; i++)
			av->indexed &= index_one(av, i);
	}
	index = (uintptr_t)sluice_table_find(&av->by_incarnation, incarnation) - 1;
	sluice_unlock(&av->index_lock);
	return index;
}

static void tell_endpoints(struct sluice_av *av, fi_addr_t removed)
{
	struct sluice_binding *binding;

	sluice_list_for_each(&av->domain->endpoints.bindings, binding, in_set) {
		struct sluice_ep *ep = binding->ep;

		if (ep->av != av)
			continue;
		ep->env.job_size = av->count - av->removed;
		if (removed < ep->peer_slots)
			ep->peers[removed] = NULL;
	}
}

static void tell_carriers(struct sluice_av *av, const struct sluice_addr *addr, bool inserted)
{
	struct sluice_binding *binding;

	sluice_list_for_each(&av->domain->endpoints.bindings, binding, in_set) {
		struct sluice_ep *ep = binding->ep;

		for (int i = 0; ep->av == av && i < ep->engine.carrier_count; i++) {
			struct sluice_carrier *carrier = ep->engine.carriers[i];

			if (inserted && carrier->ops->prepare)
				carrier->ops->prepare(carrier, addr);
			else if (!inserted && carrier->ops->release)
				carrier->ops->release(carrier, addr);
		}
	}
}

static int make_room(struct sluice_av *av, size_t more)
{
	size_t capacity = sluice_max(av->count + more, av->capacity + av->capacity / 4);
	struct sluice_addr *addrs;

	if (more <= av->capacity - av->count)
		return 0;
	addrs = more <= INT32_MAX ? reallocarray(av->addrs, capacity, sizeof(*addrs)) : NULL;
	if (!addrs)
		return -FI_ENOMEM;
	av->addrs = addrs;
	av->capacity = capacity;
	return 0;
}

static int check(const struct sluice_addr *addr)
{
	if (addr->version == SLUICE_WIRE_VERSION && addr->incarnation)
		return 0;
	if (addr->version && addr->incarnation)
		sluice_log_once("a peer's address has wire version %u, and this sluice speaks "
				"version %u; install the same release on every host",
				addr->version, SLUICE_WIRE_VERSION);
	return FI_EINVAL;
}

/* The lowest free index, as FI_AV_TABLE promises. */
static size_t take_index(struct sluice_av *av)
{
	if (!av->removed)
		return av->count++;
	av->removed--;
	while (av->addrs[av->first_removed].incarnation)
		av->first_removed++;
	return av->first_removed;
}

static int av_insert(struct fid_av *fid, const void *addrs, size_t count, fi_addr_t *fi_addrs,
		     uint64_t flags, void *context)
{
	struct sluice_av *av = av_of(fid);
	int inserted;

	if (flags & ~(FI_MORE | FI_SYNC_ERR))
		return -FI_EBADFLAGS;
	if ((count && !addrs) || (flags & FI_SYNC_ERR && !context))
		return -FI_EINVAL;
	sluice_domain_lock_all(av->domain);
	inserted = make_room(av, count);
	for (size_t i = 0; i < count && inserted >= 0; i++) {
		fi_addr_t index = FI_ADDR_NOTAVAIL;
		struct sluice_addr addr;
		int err;

		memcpy(&addr, (const char *)addrs + i * sizeof(addr), sizeof(addr));
		err = check(&addr);
		if (!err) {
			index = take_index(av);
			av->addrs[index] = addr;
			av->indexed = av->indexed && index_one(av, index);
			tell_carriers(av, &addr, true);
			inserted++;
		}
		if (fi_addrs)
			fi_addrs[i] = index;
		if (flags & FI_SYNC_ERR)
			((int *)context)[i] = err;
	}
	tell_endpoints(av, FI_ADDR_NOTAVAIL);
	sluice_domain_unlock_all(av->domain);
	return inserted;
}

static bool av_holds(const struct sluice_av *av, fi_addr_t index)
{
	return index < av->count && av->addrs[index].incarnation;
}

/*
 * The peer's sequence numbers are kept: it may still send to us, or be inserted again, and without
 * them a late duplicate of its first packet would be delivered twice.
 */
static int av_remove(struct fid_av *fid, fi_addr_t *fi_addrs, size_t count, uint64_t flags)
{
	struct sluice_av *av = av_of(fid);
	int err = 0;

	if (flags)
		return -FI_EBADFLAGS;
	sluice_domain_lock_all(av->domain);
	forget_index(av);
	for (size_t i = 0; i < count; i++) {
		if (!av_holds(av, fi_addrs[i])) {
			err = -FI_EINVAL;
			continue;
		}
		tell_carriers(av, &av->addrs[fi_addrs[i]], false);
		av->addrs[fi_addrs[i]].incarnation = 0;
		av->first_removed =
			av->removed++ ? sluice_min(av->first_removed, fi_addrs[i]) : fi_addrs[i];
		tell_endpoints(av, fi_addrs[i]);
	}
	sluice_domain_unlock_all(av->domain);
	return err;
}

static int av_lookup(struct fid_av *fid, fi_addr_t index, void *addr, size_t *len)
{
	struct sluice_av *av = av_of(fid);
	bool held;

	sluice_lock(&av->domain->endpoints.lock);
	held = av_holds(av, index);
	if (held) {
		sluice_copy_bytes(addr, &av->addrs[index], sluice_min(*len, sizeof(*av->addrs)));
		*len = sizeof(*av->addrs);
	}
	sluice_unlock(&av->domain->endpoints.lock);
	return held ? 0 : -FI_EINVAL;
}

static const char *av_straddr(struct fid_av *fid, const void *raw, char *buf, size_t *len)
{
	char text[SLUICE_ADDR_TEXT];
	struct sluice_addr addr;

	memcpy(&addr, raw, sizeof(addr));
	*len = snprintf(buf, *len, "%s", sluice_addr_describe(&addr, text)) + 1;
	return buf;
}

static int av_close(struct fid *fid)
{
	struct sluice_av *av = container_of(fid, struct sluice_av, fid.fid);

	if (sluice_domain_inherited(av->domain))
		return 0;
	if (av->users)
		return -FI_EBUSY;
	av->domain->users--;
	forget_index(av);
	sluice_lock_destroy(&av->index_lock);
	free(av->addrs);
	free(av);
	return 0;
}

static struct fi_ops av_fid_ops = SLUICE_FID_OPS(av_close, SLUICE_NOSYS, SLUICE_NOSYS);

static struct fi_ops_av av_ops = {
	.size = offsetof(struct fi_ops_av, av_set),
	.insert = av_insert,
	.insertsvc = SLUICE_NOSYS,
	.insertsym = SLUICE_NOSYS,
	.remove = av_remove,
	.lookup = av_lookup,
	.straddr = av_straddr,
	.av_set = SLUICE_NOSYS,
};

int sluice_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **fid,
		   void *context)
{
	struct sluice_av *av;

	if (!attr || attr->type > FI_AV_TABLE)
		return -FI_EINVAL;
	if (attr->name || attr->rx_ctx_bits || attr->flags & ~FI_SYMMETRIC)
		return -FI_ENOSYS;
	av = calloc(1, sizeof(*av));
	if (!av)
		return -FI_ENOMEM;
	if (attr->type == FI_AV_UNSPEC)
		attr->type = FI_AV_TABLE;
	av->fid.fid = (struct fid){ FI_CLASS_AV, context, &av_fid_ops };
	av->fid.ops = &av_ops;
	av->domain = container_of(domain, struct sluice_domain, fid);
	av->domain->users++;
	sluice_lock_init(&av->index_lock);
	sluice_notice_av(av->domain->settings.notify, attr->count);
	*fid = &av->fid;
	return 0;
}
