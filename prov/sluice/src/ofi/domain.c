/* The domain object: one device, one set of settings, and the memory regions. */
#include <stdlib.h>
#include <unistd.h>

#include "base/host.h"
#include "ofi/poll_set.h"

static int domain_close(struct fid *fid)
{
	struct sluice_domain *domain = container_of(fid, struct sluice_domain, fid.fid);

	if (sluice_domain_inherited(domain)) {
		domain->fabric->users--;
		return 0;
	}
	if (domain->users)
		return -FI_EBUSY;
	sluice_table_free(&domain->regions);
	sluice_profile_free(&domain->profile);
	sluice_poll_set_free(&domain->endpoints);
	domain->fabric->users--;
	free(domain);
	return 0;
}

/* An event queue may be bound, though registration never reports to it. */
static int domain_bind(struct fid *fid, struct fid *bound, uint64_t flags)
{
	if (!bound || bound->fclass != FI_CLASS_EQ)
		return -FI_EINVAL;
	return flags ? -FI_ENOSYS : 0;
}

static struct fi_ops domain_fid_ops = { .size = sizeof(struct fi_ops),
					.close = domain_close,
					.bind = domain_bind,
					.control = SLUICE_NOSYS,
					.ops_open = sluice_ext_open,
					.tostr = SLUICE_NOSYS,
					.ops_set = SLUICE_NOSYS };

static struct fi_ops_domain domain_ops = {
	.size = offsetof(struct fi_ops_domain, query_collective),
	.av_open = sluice_av_open,
	.cq_open = sluice_cq_open,
	.endpoint = sluice_ep_open,
	.scalable_ep = SLUICE_NOSYS,
	.cntr_open = sluice_cntr_open,
	.poll_open = SLUICE_NOSYS,
	.stx_ctx = SLUICE_NOSYS,
	.srx_ctx = SLUICE_NOSYS,
	.query_atomic = sluice_query_atomic,
	.query_collective = SLUICE_NOSYS,
};

struct sluice_domain *sluice_domain_from(struct fid_domain *fid)
{
	return fid && fid->ops == &domain_ops ? container_of(fid, struct sluice_domain, fid) : NULL;
}

static int choose_device(struct sluice_domain *domain, const char *name)
{
	struct sluice_device_info devices[SLUICE_MAX_DEVICES];
	int count = sluice_info_devices(&domain->settings, devices);

	for (int i = 0; i < count; i++) {
		if (name && strcmp(name, devices[i].name) != 0)
			continue;
		domain->rails[domain->rail_count++] = devices[i];
		/* A program that asks for another device than the first gets that one alone. */
		for (int rail = 1; !i && rail < count && devices[rail].rail; rail++)
			domain->rails[domain->rail_count++] = devices[rail];
		return 0;
	}
	return count > 0 ? -FI_EINVAL : count;
}

int sluice_domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **fid,
		       void *context)
{
	struct sluice_domain *domain;
	int err;

	if (!info || !info->domain_attr)
		return -FI_EINVAL;
	domain = calloc(1, sizeof(*domain));
	if (!domain)
		return -FI_ENOMEM;
	err = sluice_provider_settings(&domain->settings);
	if (!err)
		err = choose_device(domain, info->domain_attr->name);
	if (err) {
		free(domain);
		return err;
	}
	domain->fid.fid = (struct fid){ FI_CLASS_DOMAIN, context, &domain_fid_ops };
	domain->fid.ops = &domain_ops;
	domain->fid.mr = &sluice_mr_ops;
	domain->fabric = container_of(fabric, struct sluice_fabric, fid);
	domain->fabric->users++;
	/* fi_getinfo() never answers with FI_MR_PROV_KEY, but ADIOS2 sets it afterwards. */
	domain->mr_mode = info->domain_attr->mr_mode;
	if (domain->mr_mode != SLUICE_MR_BASIC)
		domain->mr_mode &= FI_MR_PROV_KEY;
	domain->cpus = sluice_host_cpus();
	domain->local_ranks = sluice_host_local_ranks();
	domain->pid = getpid();
	if (domain->settings.profile)
		sluice_profile_load(&domain->profile, domain->settings.profile, sluice_host_rank());
	sluice_domain_time_reviews(domain);
	sluice_poll_set_init(&domain->endpoints, FI_WAIT_NONE);
	sluice_list_init(&domain->region_counters);
	*fid = &domain->fid;
	return 0;
}
