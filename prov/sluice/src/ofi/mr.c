/* Memory regions. They only open memory to RMA, and no local buffer needs one. */
#include <stdlib.h>

#include "ofi/poll_set.h"

#define REMOTE_ACCESS (FI_REMOTE_READ | FI_REMOTE_WRITE)
/* A peer that has not let go of an export by then is stopped or cut off, and is not waited for. */
#define PEERS_AGREE_NS SLUICE_SECOND

struct mr {
	struct fid_mr fid;
	struct sluice_domain *domain;
	struct sluice_region region;
	struct sluice_cntr *cntr;
};

static bool mr_unused(void *argument)
{
	return !((struct mr *)argument)->region.users;
}

struct unexport {
	struct sluice_domain *domain;
	const struct sluice_region *region;
	uint64_t hurry_ns;
};

static bool unexported(void *argument)
{
	const struct unexport *unexport = argument;
	bool hurry = sluice_monotonic_ns() > unexport->hurry_ns, done = true;
	struct sluice_binding *binding;

	sluice_list_for_each(&unexport->domain->endpoints.bindings, binding, in_set) {
		sluice_lock(&binding->ep->lock);
		done &= sluice_rma_unexported(&binding->ep->engine, unexport->region, hurry);
		sluice_ep_unlock(binding->ep);
	}
	return done;
}

/* No event tells that a peer on this node has finished a copy, so each wait is short. */
void sluice_domain_unexport(struct sluice_domain *domain, const struct sluice_region *region)
{
	struct unexport unexport = { domain, region, sluice_monotonic_ns() + PEERS_AGREE_NS };

	if (region && !region->exporters)
		return;
	sluice_lock(&domain->endpoints.lock);
	while (!sluice_poll_set_wait(&domain->endpoints, unexported, &unexport, 1))
		;
	sluice_unlock(&domain->endpoints.lock);
}

/* Transfers under way finish first, so none touches the memory afterwards. */
static int mr_close(struct fid *fid)
{
	struct mr *mr = container_of(fid, struct mr, fid.fid);
	struct sluice_domain *domain = mr->domain;

	if (sluice_domain_inherited(domain))
		return 0;
	if (mr->region.access) {
		sluice_domain_lock_all(domain);
		sluice_table_remove(&domain->regions, mr->region.key);
		sluice_domain_unlock_all(domain);
	}
	sluice_domain_unexport(domain, &mr->region);
	if (mr->region.users) {
		sluice_lock(&domain->endpoints.lock);
		sluice_poll_set_wait(&domain->endpoints, mr_unused, mr, -1);
		sluice_unlock(&domain->endpoints.lock);
	}
	if (mr->cntr)
		mr->cntr->users--;
	domain->users--;
	free(mr);
	return 0;
}

/* A write to the region may arrive at any of the domain's endpoints. */
static int poll_every_endpoint(struct sluice_cntr *cntr)
{
	struct sluice_domain *domain = cntr->domain;
	struct sluice_binding *binding;
	int err = 0;

	sluice_lock(&domain->endpoints.lock);
	if (sluice_list_empty(&cntr->link))
		sluice_list_append(&domain->region_counters, &cntr->link);
	sluice_list_for_each(&domain->endpoints.bindings, binding, in_set)
		err = err ?: sluice_cntr_attach(cntr, binding->ep);
	sluice_unlock(&domain->endpoints.lock);
	return err;
}

static int mr_bind(struct fid *fid, struct fid *bound, uint64_t flags)
{
	struct mr *mr = container_of(fid, struct mr, fid.fid);
	struct sluice_cntr *cntr;

	if (!bound)
		return -FI_EINVAL;
	cntr = container_of(bound, struct sluice_cntr, fid.fid);
	if (bound->fclass == FI_CLASS_EP)
		return 0;
	if (bound->fclass != FI_CLASS_CNTR || cntr->domain != mr->domain || mr->cntr)
		return -FI_EINVAL;
	if (flags != FI_REMOTE_WRITE)
		return -FI_EBADFLAGS;
	if (poll_every_endpoint(cntr))
		return -FI_ENOMEM;
	sluice_domain_lock_all(mr->domain);
	mr->cntr = cntr;
	mr->region.writes = &cntr->comp_counter;
	cntr->users++;
	sluice_domain_unlock_all(mr->domain);
	sluice_domain_unexport(mr->domain, &mr->region);
	return 0;
}

static int mr_control(struct fid *fid, int command, void *argument)
{
	return command == FI_ENABLE || command == FI_REFRESH ? 0 : -FI_ENOSYS;
}

static struct fi_ops mr_fid_ops = SLUICE_FID_OPS(mr_close, mr_bind, mr_control);

static int publish(struct sluice_domain *domain, struct sluice_region *region)
{
	int err;

	if (domain->mr_mode == SLUICE_MR_BASIC) {
		region->key = domain->next_key++;
		region->start = (uintptr_t)region->base;
	}
	if (!region->access)
		return 0;
	sluice_domain_lock_all(domain);
	/* The requested key is kept where it is free, for callers that never ask fi_mr_key(). */
	while (domain->mr_mode == FI_MR_PROV_KEY &&
	       sluice_table_find(&domain->regions, region->key))
		region->key = domain->next_key++;
	err = sluice_table_find(&domain->regions, region->key) ?
		      -FI_ENOKEY :
		      sluice_table_insert(&domain->regions, region->key, region);
	sluice_domain_unlock_all(domain);
	return err;
}

/* fi_mr(3) reserves `offset`. Here it is the address by which peers name the first byte. */
static int mr_reg(struct fid *fid, const void *buf, size_t len, uint64_t access, uint64_t offset,
		  uint64_t key, uint64_t flags, struct fid_mr **made, void *context)
{
	struct sluice_domain *domain = container_of(fid, struct sluice_domain, fid.fid);
	struct mr *mr;
	int err;

	if (flags & ~FI_RMA_EVENT)
		return -FI_EBADFLAGS;
	if (fid->fclass != FI_CLASS_DOMAIN || len > UINTPTR_MAX - (uintptr_t)buf)
		return -FI_EINVAL;
	mr = calloc(1, sizeof(*mr));
	if (!mr)
		return -FI_ENOMEM;
	mr->region = (struct sluice_region){ .base = (char *)buf,
					     .start = offset,
					     .len = len,
					     .key = key,
					     .access = access & REMOTE_ACCESS };
	err = publish(domain, &mr->region);
	if (err) {
		free(mr);
		return err;
	}
	mr->fid.fid = (struct fid){ FI_CLASS_MR, context, &mr_fid_ops };
	mr->fid.mem_desc = mr;
	mr->fid.key = mr->region.key;
	mr->domain = domain;
	domain->users++;
	*made = &mr->fid;
	return 0;
}

static int mr_regv(struct fid *fid, const struct iovec *iov, size_t count, uint64_t access,
		   uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **made,
		   void *context)
{
	if (count != 1)
		return -FI_EINVAL;
	return mr_reg(fid, iov->iov_base, iov->iov_len, access, offset, key, flags, made, context);
}

/* `iface` counts only with FI_HMEM, which is not offered. */
static int mr_regattr(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
		      struct fid_mr **made)
{
	if (flags & ~FI_RMA_EVENT)
		return -FI_EBADFLAGS;
	return mr_regv(fid, attr->mr_iov, attr->iov_count, attr->access, attr->offset,
		       attr->requested_key, flags, made, attr->context);
}

struct fi_ops_mr sluice_mr_ops = {
	.size = sizeof(struct fi_ops_mr),
	.reg = mr_reg,
	.regv = mr_regv,
	.regattr = mr_regattr,
};
