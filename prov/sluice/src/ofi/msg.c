/* The fi_msg(3) and fi_tagged(3) calls. */
#include "ofi/post.h"

#define RX_FLAGS (SLUICE_RX_OP_FLAGS | FI_PEEK | FI_CLAIM | FI_DISCARD)

static SLUICE_INLINE struct sluice_request request_for(const void *buf, size_t len, uint64_t flags,
						       uint64_t tag, uint64_t data_or_ignore,
						       void *context)
{
	struct sluice_request request;

	sluice_layout_contiguous(&request.layout, buf, len);
	request.flags = flags;
	request.tag = tag;
	request.data = data_or_ignore;
	request.context = context;
	return request;
}

static SLUICE_NOINLINE ssize_t send_any(struct fid_ep *fid, const void *buf, size_t len,
					fi_addr_t addr, uint64_t tag, uint64_t flags, uint64_t data,
					void *context)
{
	struct sluice_request request = request_for(buf, len, flags, tag, data, context);

	return sluice_post_send(sluice_ep_of(fid), addr, &request);
}

/*
 * Fast path: for a tiny send by the thread that has the lock's bias, `request` stays in registers.
 */
static SLUICE_INLINE ssize_t send_one(struct fid_ep *fid, const void *buf, size_t len,
				      fi_addr_t addr, uint64_t flags, uint64_t tag, uint64_t data,
				      void *context)
{
	struct sluice_request request = request_for(buf, len, flags, tag, data, context);
	struct sluice_ep *ep = sluice_ep_of(fid);

	if (likely(len <= SLUICE_TINY && sluice_trylock_biased(&ep->lock))) {
		struct sluice_peer *peer = likely(addr < ep->fast_slots) ? ep->peers[addr] : NULL;

		if (likely(peer && sluice_send_is_short(peer, &request) && peer->route->reserved &&
			   !sluice_send_short(&ep->engine, peer, &request, false))) {
			if (unlikely(peer->route->overdue))
				sluice_post_catch_up(ep, peer);
			ep->just_received = false;
			sluice_ep_unlock_biased(ep);
			return 0;
		}
		sluice_ep_unlock_biased(ep);
	}
	return send_any(fid, buf, len, addr, tag, flags, data, context);
}

static ssize_t send_many(struct fid_ep *fid, const struct iovec *iov, size_t count, fi_addr_t addr,
			 uint64_t flags, uint64_t tag, uint64_t data, void *context)
{
	struct sluice_request request = {
		.flags = flags, .tag = tag, .data = data, .context = context
	};

	if (!sluice_post_iov(&request.layout, iov, count))
		return -FI_EINVAL;
	return sluice_post_send(sluice_ep_of(fid), addr, &request);
}

static SLUICE_NOINLINE ssize_t recv_any(struct fid_ep *fid, void *buf, size_t len, uint64_t flags,
					fi_addr_t addr, uint64_t tag, uint64_t ignore,
					void *context)
{
	struct sluice_request request = request_for(buf, len, flags, tag, ignore, context);

	return sluice_post_recv(sluice_ep_of(fid), addr, &request);
}

/* The fast path for receives, like send_one(). `kind` is FI_MSG or FI_TAGGED. */
static SLUICE_INLINE ssize_t recv_one(struct fid_ep *fid, void *buf, size_t len, fi_addr_t addr,
				      uint64_t kind, uint64_t tag, uint64_t ignore, void *context)
{
	struct sluice_request request =
		request_for(buf, len, kind | FI_COMPLETION, tag, ignore, context);
	struct sluice_ep *ep = sluice_ep_of(fid);
	uint64_t source;

	if (likely(len < ep->fast_receive_limit && sluice_trylock_biased(&ep->lock))) {
		if (likely(sluice_post_source(ep, addr, &source) &&
			   sluice_recv_short(&ep->engine, source, &request))) {
			ep->just_received = false;
			sluice_ep_unlock_biased(ep);
			return 0;
		}
		sluice_ep_unlock_biased(ep);
	}
	return recv_any(fid, buf, len, kind | ep->rx_flags, addr, tag, ignore, context);
}

static ssize_t recv_many(struct fid_ep *fid, const struct iovec *iov, size_t count, fi_addr_t addr,
			 uint64_t flags, uint64_t tag, uint64_t ignore, void *context)
{
	struct sluice_request request = {
		.flags = flags, .tag = tag, .ignore = ignore, .context = context
	};

	if (flags & FI_DISCARD && !(flags & (FI_PEEK | FI_CLAIM)))
		return -FI_EBADFLAGS;
	/* A probe's buffer is not looked at. */
	if (flags & (FI_PEEK | FI_DISCARD))
		count = 0;
	if (!sluice_post_iov(&request.layout, iov, count) || (flags & FI_MULTI_RECV && count > 1))
		return -FI_EINVAL;
	return sluice_post_recv(sluice_ep_of(fid), addr, &request);
}

static uint64_t tx_defaults(struct fid_ep *fid)
{
	return sluice_ep_of(fid)->tx_flags;
}

static uint64_t rx_defaults(struct fid_ep *fid)
{
	return sluice_ep_of(fid)->rx_flags;
}

static uint64_t rx_given(struct fid_ep *fid, uint64_t flags)
{
	if (unlikely(flags & SLUICE_IGNORED_FLAGS))
		flags = sluice_post_rare_flags(flags);
	return (flags & RX_FLAGS) | sluice_ep_of(fid)->rx_always;
}

static ssize_t msg_recv(struct fid_ep *ep, void *buf, size_t len, void *desc, fi_addr_t addr,
			void *context)
{
	return recv_one(ep, buf, len, addr, FI_MSG, 0, 0, context);
}

static ssize_t msg_recvv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t addr, void *context)
{
	return recv_many(ep, iov, count, addr, FI_MSG | rx_defaults(ep), 0, 0, context);
}

static ssize_t msg_recvmsg(struct fid_ep *ep, const struct fi_msg *msg, uint64_t flags)
{
	return recv_many(ep, msg->msg_iov, msg->iov_count, msg->addr, FI_MSG | rx_given(ep, flags),
			 0, 0, msg->context);
}

static ssize_t msg_send(struct fid_ep *ep, const void *buf, size_t len, void *desc, fi_addr_t addr,
			void *context)
{
	return send_one(ep, buf, len, addr, FI_MSG | tx_defaults(ep), 0, 0, context);
}

static ssize_t msg_sendv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t addr, void *context)
{
	return send_many(ep, iov, count, addr, FI_MSG | tx_defaults(ep), 0, 0, context);
}

static ssize_t msg_sendmsg(struct fid_ep *ep, const struct fi_msg *msg, uint64_t flags)
{
	return send_many(ep, msg->msg_iov, msg->iov_count, msg->addr,
			 FI_MSG | sluice_post_flags(ep, flags), 0,
			 flags & FI_REMOTE_CQ_DATA ? msg->data : 0, msg->context);
}

static ssize_t msg_inject(struct fid_ep *ep, const void *buf, size_t len, fi_addr_t addr)
{
	return send_one(ep, buf, len, addr, FI_MSG | FI_INJECT, 0, 0, NULL);
}

static ssize_t msg_senddata(struct fid_ep *ep, const void *buf, size_t len, void *desc,
			    uint64_t data, fi_addr_t addr, void *context)
{
	return send_one(ep, buf, len, addr, FI_MSG | FI_REMOTE_CQ_DATA | tx_defaults(ep), 0, data,
			context);
}

static ssize_t msg_injectdata(struct fid_ep *ep, const void *buf, size_t len, uint64_t data,
			      fi_addr_t addr)
{
	return send_one(ep, buf, len, addr, FI_MSG | FI_INJECT | FI_REMOTE_CQ_DATA, 0, data, NULL);
}

struct fi_ops_msg sluice_msg_ops = {
	.size = sizeof(struct fi_ops_msg),
	.recv = msg_recv,
	.recvv = msg_recvv,
	.recvmsg = msg_recvmsg,
	.send = msg_send,
	.sendv = msg_sendv,
	.sendmsg = msg_sendmsg,
	.inject = msg_inject,
	.senddata = msg_senddata,
	.injectdata = msg_injectdata,
};

static ssize_t tagged_recv(struct fid_ep *ep, void *buf, size_t len, void *desc, fi_addr_t addr,
			   uint64_t tag, uint64_t ignore, void *context)
{
	return recv_one(ep, buf, len, addr, FI_TAGGED, tag, ignore, context);
}

static ssize_t tagged_recvv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			    fi_addr_t addr, uint64_t tag, uint64_t ignore, void *context)
{
	return recv_many(ep, iov, count, addr, FI_TAGGED | rx_defaults(ep), tag, ignore, context);
}

static ssize_t tagged_recvmsg(struct fid_ep *ep, const struct fi_msg_tagged *msg, uint64_t flags)
{
	return recv_many(ep, msg->msg_iov, msg->iov_count, msg->addr,
			 FI_TAGGED | rx_given(ep, flags), msg->tag, msg->ignore, msg->context);
}

static ssize_t tagged_send(struct fid_ep *ep, const void *buf, size_t len, void *desc,
			   fi_addr_t addr, uint64_t tag, void *context)
{
	return send_one(ep, buf, len, addr, FI_TAGGED | tx_defaults(ep), tag, 0, context);
}

static ssize_t tagged_sendv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			    fi_addr_t addr, uint64_t tag, void *context)
{
	return send_many(ep, iov, count, addr, FI_TAGGED | tx_defaults(ep), tag, 0, context);
}

static ssize_t tagged_sendmsg(struct fid_ep *ep, const struct fi_msg_tagged *msg, uint64_t flags)
{
	return send_many(ep, msg->msg_iov, msg->iov_count, msg->addr,
			 FI_TAGGED | sluice_post_flags(ep, flags), msg->tag,
			 flags & FI_REMOTE_CQ_DATA ? msg->data : 0, msg->context);
}

static ssize_t tagged_inject(struct fid_ep *ep, const void *buf, size_t len, fi_addr_t addr,
			     uint64_t tag)
{
	return send_one(ep, buf, len, addr, FI_TAGGED | FI_INJECT, tag, 0, NULL);
}

static ssize_t tagged_senddata(struct fid_ep *ep, const void *buf, size_t len, void *desc,
			       uint64_t data, fi_addr_t addr, uint64_t tag, void *context)
{
	return send_one(ep, buf, len, addr, FI_TAGGED | FI_REMOTE_CQ_DATA | tx_defaults(ep), tag,
			data, context);
}

static ssize_t tagged_injectdata(struct fid_ep *ep, const void *buf, size_t len, uint64_t data,
				 fi_addr_t addr, uint64_t tag)
{
	return send_one(ep, buf, len, addr, FI_TAGGED | FI_INJECT | FI_REMOTE_CQ_DATA, tag, data,
			NULL);
}

struct fi_ops_tagged sluice_tagged_ops = {
	.size = sizeof(struct fi_ops_tagged),
	.recv = tagged_recv,
	.recvv = tagged_recvv,
	.recvmsg = tagged_recvmsg,
	.send = tagged_send,
	.sendv = tagged_sendv,
	.sendmsg = tagged_sendmsg,
	.inject = tagged_inject,
	.senddata = tagged_senddata,
	.injectdata = tagged_injectdata,
};
