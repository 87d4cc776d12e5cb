/* The fabric object. */
#include <stdlib.h>

#include "ofi/objects.h"

static int fabric_close(struct fid *fid)
{
	struct sluice_fabric *fabric = container_of(fid, struct sluice_fabric, fid.fid);

	if (fabric->users)
		return -FI_EBUSY;
	free(fabric);
	return 0;
}

static int trywait_one(struct fid *fid)
{
	switch (fid->fclass) {
	case FI_CLASS_CQ:
		return sluice_cq_trywait(fid);
	case FI_CLASS_CNTR:
		return sluice_cntr_trywait(fid);
	case FI_CLASS_EQ:
		return sluice_eq_trywait(fid);
	default:
		return -FI_EINVAL;
	}
}

static int fabric_trywait(struct fid_fabric *fabric, struct fid **fids, int count)
{
	int err = 0;

	for (int i = 0; i < count && !err; i++)
		err = trywait_one(fids[i]);
	return err;
}

static struct fi_ops fabric_fid_ops = SLUICE_FID_OPS(fabric_close, SLUICE_NOSYS, SLUICE_NOSYS);

static struct fi_ops_fabric fabric_ops = {
	.size = offsetof(struct fi_ops_fabric, domain2),
	.domain = sluice_domain_open,
	.passive_ep = SLUICE_NOSYS,
	.eq_open = sluice_eq_open,
	.wait_open = SLUICE_NOSYS,
	.trywait = fabric_trywait,
};

struct sluice_fabric *sluice_fabric_from(struct fid_fabric *fid)
{
	return fid && fid->ops == &fabric_ops ? container_of(fid, struct sluice_fabric, fid) : NULL;
}

int sluice_fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **fid, void *context)
{
	struct sluice_fabric *fabric = calloc(1, sizeof(*fabric));

	if (!fabric)
		return -FI_ENOMEM;
	fabric->fid.fid = (struct fid){ FI_CLASS_FABRIC, context, &fabric_fid_ops };
	fabric->fid.ops = &fabric_ops;
	*fid = &fabric->fid;
	return 0;
}
