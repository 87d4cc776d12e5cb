/* The fi_atomic(3) calls. */
#include "ofi/post.h"

struct elements {
	const struct fi_ioc *ioc;
	size_t count;
};

static int lay_out(struct sluice_layout *layout, struct iovec *iov, struct elements elements,
		   size_t size)
{
	if (elements.count > SLUICE_IOV_LIMIT)
		return -FI_EINVAL;
	for (size_t i = 0; i < elements.count; i++) {
		if (elements.ioc[i].count > SLUICE_ATOMIC_LIMIT)
			return -FI_EMSGSIZE;
		iov[i] = (struct iovec){ elements.ioc[i].addr, elements.ioc[i].count * size };
	}
	sluice_layout_iovec(layout, iov, elements.count);
	return 0;
}

static ssize_t post_msg(struct fid_ep *ep, const struct fi_msg_atomic *msg,
			enum sluice_reduce_form form, struct elements compares,
			struct elements results, uint64_t flags)
{
	size_t size = sluice_reduce_size(msg->datatype, msg->op, form), len;
	struct elements operands = { msg->msg_iov, msg->op == FI_ATOMIC_READ ? 0 : msg->iov_count };
	struct iovec iov[3][SLUICE_IOV_LIMIT];
	struct fi_rma_iov spans[SLUICE_RMA_IOV_LIMIT];
	struct sluice_rma_request request = {
		.local = { .flags = flags,
			   .data = flags & FI_REMOTE_CQ_DATA ? msg->data : 0,
			   .context = msg->context },
		.spans = spans,
		.span_count = msg->rma_iov_count,
		.form = form,
		.datatype = msg->datatype,
		.op = msg->op,
	};
	int err = size ? lay_out(&request.local.layout, iov[0], operands, size) : -FI_EOPNOTSUPP;

	if (!err)
		err = lay_out(&request.compare, iov[1], compares, size);
	if (!err)
		err = lay_out(&request.result, iov[2], results, size);
	if (err)
		return err;
	len = msg->op == FI_ATOMIC_READ ? request.result.len : request.local.layout.len;
	if (len > SLUICE_ATOMIC_LIMIT)
		return -FI_EMSGSIZE;
	if (msg->rma_iov_count > SLUICE_RMA_IOV_LIMIT ||
	    (form != SLUICE_REDUCE_PLAIN && request.result.len < len) ||
	    (form == SLUICE_REDUCE_COMPARE && request.compare.len < len))
		return -FI_EINVAL;
	if (form != SLUICE_REDUCE_PLAIN)
		request.result.len = len;
	for (size_t i = 0; i < msg->rma_iov_count; i++)
		spans[i] = (struct fi_rma_iov){
			msg->rma_iov[i].addr,
			sluice_min(msg->rma_iov[i].count, SLUICE_ATOMIC_LIMIT) * size,
			msg->rma_iov[i].key
		};
	return sluice_post_rma(sluice_ep_of(ep), msg->addr, &request, len, sluice_rma_atomic);
}

/* The message of a call that names one target, whose length is the operation's. */
#define ONE_TARGET(ioc, ioc_count, context_)                                              \
	(&(struct fi_msg_atomic){ .msg_iov = (ioc),                                       \
				  .iov_count = (ioc_count),                               \
				  .addr = peer,                                           \
				  .rma_iov = &(struct fi_rma_ioc){ addr, SIZE_MAX, key }, \
				  .rma_iov_count = 1,                                     \
				  .datatype = datatype,                                   \
				  .op = op,                                               \
				  .context = (context_) })

static const struct elements none;

static ssize_t atomic_writev(struct fid_ep *ep, const struct fi_ioc *iov, void **desc, size_t count,
			     fi_addr_t peer, uint64_t addr, uint64_t key, enum fi_datatype datatype,
			     enum fi_op op, void *context)
{
	return post_msg(ep, ONE_TARGET(iov, count, context), SLUICE_REDUCE_PLAIN, none, none,
			sluice_ep_of(ep)->tx_flags);
}

static ssize_t atomic_write(struct fid_ep *ep, const void *buf, size_t count, void *desc,
			    fi_addr_t peer, uint64_t addr, uint64_t key, enum fi_datatype datatype,
			    enum fi_op op, void *context)
{
	return atomic_writev(ep, &(struct fi_ioc){ (void *)buf, count }, NULL, 1, peer, addr, key,
			     datatype, op, context);
}

static ssize_t atomic_writemsg(struct fid_ep *ep, const struct fi_msg_atomic *msg, uint64_t flags)
{
	return post_msg(ep, msg, SLUICE_REDUCE_PLAIN, none, none, sluice_post_flags(ep, flags));
}

static ssize_t atomic_inject(struct fid_ep *ep, const void *buf, size_t count, fi_addr_t peer,
			     uint64_t addr, uint64_t key, enum fi_datatype datatype, enum fi_op op)
{
	struct fi_ioc operands = { (void *)buf, count };

	return post_msg(ep, ONE_TARGET(&operands, 1, NULL), SLUICE_REDUCE_PLAIN, none, none,
			FI_INJECT);
}

static ssize_t atomic_readwritev(struct fid_ep *ep, const struct fi_ioc *iov, void **desc,
				 size_t count, struct fi_ioc *results, void **result_desc,
				 size_t result_count, fi_addr_t peer, uint64_t addr, uint64_t key,
				 enum fi_datatype datatype, enum fi_op op, void *context)
{
	return post_msg(ep, ONE_TARGET(iov, count, context), SLUICE_REDUCE_FETCH, none,
			(struct elements){ results, result_count }, sluice_ep_of(ep)->tx_flags);
}

static ssize_t atomic_readwrite(struct fid_ep *ep, const void *buf, size_t count, void *desc,
				void *result, void *result_desc, fi_addr_t peer, uint64_t addr,
				uint64_t key, enum fi_datatype datatype, enum fi_op op,
				void *context)
{
	return atomic_readwritev(ep, &(struct fi_ioc){ (void *)buf, count }, NULL, 1,
				 &(struct fi_ioc){ result, count }, NULL, 1, peer, addr, key,
				 datatype, op, context);
}

static ssize_t atomic_readwritemsg(struct fid_ep *ep, const struct fi_msg_atomic *msg,
				   struct fi_ioc *results, void **result_desc, size_t result_count,
				   uint64_t flags)
{
	return post_msg(ep, msg, SLUICE_REDUCE_FETCH, none,
			(struct elements){ results, result_count }, sluice_post_flags(ep, flags));
}

static ssize_t atomic_compwritev(struct fid_ep *ep, const struct fi_ioc *iov, void **desc,
				 size_t count, const struct fi_ioc *compares, void **compare_desc,
				 size_t compare_count, struct fi_ioc *results, void **result_desc,
				 size_t result_count, fi_addr_t peer, uint64_t addr, uint64_t key,
				 enum fi_datatype datatype, enum fi_op op, void *context)
{
	return post_msg(ep, ONE_TARGET(iov, count, context), SLUICE_REDUCE_COMPARE,
			(struct elements){ compares, compare_count },
			(struct elements){ results, result_count }, sluice_ep_of(ep)->tx_flags);
}

static ssize_t atomic_compwrite(struct fid_ep *ep, const void *buf, size_t count, void *desc,
				const void *compare, void *compare_desc, void *result,
				void *result_desc, fi_addr_t peer, uint64_t addr, uint64_t key,
				enum fi_datatype datatype, enum fi_op op, void *context)
{
	return atomic_compwritev(ep, &(struct fi_ioc){ (void *)buf, count }, NULL, 1,
				 &(struct fi_ioc){ (void *)compare, count }, NULL, 1,
				 &(struct fi_ioc){ result, count }, NULL, 1, peer, addr, key,
				 datatype, op, context);
}

static ssize_t atomic_compwritemsg(struct fid_ep *ep, const struct fi_msg_atomic *msg,
				   const struct fi_ioc *compares, void **compare_desc,
				   size_t compare_count, struct fi_ioc *results, void **result_desc,
				   size_t result_count, uint64_t flags)
{
	return post_msg(ep, msg, SLUICE_REDUCE_COMPARE,
			(struct elements){ compares, compare_count },
			(struct elements){ results, result_count }, sluice_post_flags(ep, flags));
}

static int most_elements(enum fi_datatype datatype, enum fi_op op, enum sluice_reduce_form form,
			 size_t *count)
{
	size_t size = sluice_reduce_size(datatype, op, form);

	if (!size)
		return -FI_EOPNOTSUPP;
	*count = SLUICE_ATOMIC_LIMIT / size;
	return 0;
}

static int atomic_writevalid(struct fid_ep *ep, enum fi_datatype datatype, enum fi_op op,
			     size_t *count)
{
	return most_elements(datatype, op, SLUICE_REDUCE_PLAIN, count);
}

static int atomic_readwritevalid(struct fid_ep *ep, enum fi_datatype datatype, enum fi_op op,
				 size_t *count)
{
	return most_elements(datatype, op, SLUICE_REDUCE_FETCH, count);
}

static int atomic_compwritevalid(struct fid_ep *ep, enum fi_datatype datatype, enum fi_op op,
				 size_t *count)
{
	return most_elements(datatype, op, SLUICE_REDUCE_COMPARE, count);
}

int sluice_query_atomic(struct fid_domain *domain, enum fi_datatype datatype, enum fi_op op,
			struct fi_atomic_attr *attr, uint64_t flags)
{
	enum sluice_reduce_form form = SLUICE_REDUCE_PLAIN;

	if (flags == FI_FETCH_ATOMIC)
		form = SLUICE_REDUCE_FETCH;
	else if (flags == FI_COMPARE_ATOMIC)
		form = SLUICE_REDUCE_COMPARE;
	else if (flags)
		return flags & FI_TAGGED ? -FI_EOPNOTSUPP : -FI_EBADFLAGS;
	attr->size = sluice_reduce_size(datatype, op, form);
	return most_elements(datatype, op, form, &attr->count);
}

struct fi_ops_atomic sluice_atomic_ops = {
	.size = sizeof(struct fi_ops_atomic),
	.write = atomic_write,
	.writev = atomic_writev,
	.writemsg = atomic_writemsg,
	.inject = atomic_inject,
	.readwrite = atomic_readwrite,
	.readwritev = atomic_readwritev,
	.readwritemsg = atomic_readwritemsg,
	.compwrite = atomic_compwrite,
	.compwritev = atomic_compwritev,
	.compwritemsg = atomic_compwritemsg,
	.writevalid = atomic_writevalid,
	.readwritevalid = atomic_readwritevalid,
	.compwritevalid = atomic_compwritevalid,
};
