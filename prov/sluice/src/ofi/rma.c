/* The fi_rma(3) calls. */
#include "ofi/post.h"

static ssize_t post_msg(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t flags, bool write)
{
	struct sluice_rma_request request = {
		.local = { .flags = flags,
			   .data = flags & FI_REMOTE_CQ_DATA ? msg->data : 0,
			   .context = msg->context },
		.spans = msg->rma_iov,
		.span_count = msg->rma_iov_count,
	};

	if (!write)
		request.local.flags &= ~(FI_INJECT | FI_REMOTE_CQ_DATA);
	if (!sluice_post_iov(&request.local.layout, msg->msg_iov, msg->iov_count))
		return -FI_EINVAL;
	return sluice_post_rma(sluice_ep_of(ep), msg->addr, &request, request.local.layout.len,
			       write ? sluice_rma_write : sluice_rma_read);
}

static ssize_t post_iov(struct fid_ep *ep, const struct iovec *iov, size_t count, fi_addr_t peer,
			uint64_t addr, uint64_t key, void *context, uint64_t data, uint64_t flags,
			bool write)
{
	struct fi_rma_iov span = { addr, SIZE_MAX, key };
	struct fi_msg_rma msg = { .msg_iov = iov,
				  .iov_count = count,
				  .addr = peer,
				  .rma_iov = &span,
				  .rma_iov_count = 1,
				  .context = context,
				  .data = data };

	return post_msg(ep, &msg, flags, write);
}

static ssize_t rma_readv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t peer, uint64_t addr, uint64_t key, void *context)
{
	return post_iov(ep, iov, count, peer, addr, key, context, 0, sluice_ep_of(ep)->tx_flags,
			false);
}

static ssize_t rma_read(struct fid_ep *ep, void *buf, size_t len, void *desc, fi_addr_t peer,
			uint64_t addr, uint64_t key, void *context)
{
	return rma_readv(ep, &(struct iovec){ buf, len }, NULL, 1, peer, addr, key, context);
}

static ssize_t rma_readmsg(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t flags)
{
	return post_msg(ep, msg, sluice_post_flags(ep, flags), false);
}

static ssize_t rma_writev(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			  fi_addr_t peer, uint64_t addr, uint64_t key, void *context)
{
	return post_iov(ep, iov, count, peer, addr, key, context, 0, sluice_ep_of(ep)->tx_flags,
			true);
}

static ssize_t rma_write(struct fid_ep *ep, const void *buf, size_t len, void *desc, fi_addr_t peer,
			 uint64_t addr, uint64_t key, void *context)
{
	return rma_writev(ep, &(struct iovec){ (void *)buf, len }, NULL, 1, peer, addr, key,
			  context);
}

static ssize_t rma_writemsg(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t flags)
{
	return post_msg(ep, msg, sluice_post_flags(ep, flags), true);
}

static ssize_t rma_inject(struct fid_ep *ep, const void *buf, size_t len, fi_addr_t peer,
			  uint64_t addr, uint64_t key)
{
	return post_iov(ep, &(struct iovec){ (void *)buf, len }, 1, peer, addr, key, NULL, 0,
			FI_INJECT, true);
}

static ssize_t rma_writedata(struct fid_ep *ep, const void *buf, size_t len, void *desc,
			     uint64_t data, fi_addr_t peer, uint64_t addr, uint64_t key,
			     void *context)
{
	return post_iov(ep, &(struct iovec){ (void *)buf, len }, 1, peer, addr, key, context, data,
			sluice_ep_of(ep)->tx_flags | FI_REMOTE_CQ_DATA, true);
}

static ssize_t rma_injectdata(struct fid_ep *ep, const void *buf, size_t len, uint64_t data,
			      fi_addr_t peer, uint64_t addr, uint64_t key)
{
	return post_iov(ep, &(struct iovec){ (void *)buf, len }, 1, peer, addr, key, NULL, data,
			FI_INJECT | FI_REMOTE_CQ_DATA, true);
}

struct fi_ops_rma sluice_rma_ops = {
	.size = sizeof(struct fi_ops_rma),
	.read = rma_read,
	.readv = rma_readv,
	.readmsg = rma_readmsg,
	.write = rma_write,
	.writev = rma_writev,
	.writemsg = rma_writemsg,
	.inject = rma_inject,
	.writedata = rma_writedata,
	.injectdata = rma_injectdata,
};
