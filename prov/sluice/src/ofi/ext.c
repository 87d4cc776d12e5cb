/* The layout extension of fi_sluice_layout(3). A struct fi_sluice_layout is a shape. */
#include <rdma/fi_ext_sluice.h>

#include "base/log.h"
#include "mem/shape.h"
#include "mem/stopwatch.h"
#include "ofi/post.h"

static_assert(FI_SLUICE_LAYOUT_MAX_DEPTH == SLUICE_SHAPE_MAX_DEPTH, "the stated limit");
static_assert(sizeof(struct fi_sluice_part) == sizeof(struct sluice_part) &&
		      offsetof(struct fi_sluice_part, len) == offsetof(struct sluice_part, len) &&
		      offsetof(struct fi_sluice_part, inner) == offsetof(struct sluice_part, inner),
	      "an application's parts are read in place");

#define refuse(err, ...)                                         \
	({                                                       \
		sluice_log_once("layout refused: " __VA_ARGS__); \
		-(err);                                          \
	})

static struct sluice_shape *shape_of(const struct fi_sluice_layout *layout)
{
	return (struct sluice_shape *)layout;
}

static int refuse_null(void)
{
	return refuse(FI_EINVAL, "an argument is NULL; see fi_sluice_layout(3)");
}

static int explain_making(int err)
{
	switch (err) {
	case -EOVERFLOW:
		return refuse(
			FI_EOVERFLOW,
			"its length or one of its offsets overflows; check its counts and strides");
	case -ELOOP:
		return refuse(FI_E2BIG,
			      "it nests more than %d deep; list the inner parts in one index",
			      SLUICE_SHAPE_MAX_DEPTH);
	case -E2BIG:
		return refuse(FI_E2BIG,
			      "its description passes %zu MiB; use strides, or split the transfer",
			      SLUICE_SHAPE_MAX_ENCODED / SLUICE_MIB);
	default:
		return err;
	}
}

static int layout_strided(const struct fi_sluice_part *part, size_t count, ptrdiff_t stride,
			  struct fi_sluice_layout **layout)
{
	if (!part || !layout)
		return refuse_null();
	return explain_making(sluice_shape_strided((const struct sluice_part *)part, count, stride,
						   (struct sluice_shape **)layout));
}

static int layout_indexed(const struct fi_sluice_part *parts, size_t count,
			  struct fi_sluice_layout **layout)
{
	if ((count && !parts) || !layout)
		return refuse_null();
	return explain_making(sluice_shape_indexed((const struct sluice_part *)parts, count,
						   (struct sluice_shape **)layout));
}

static int layout_query(const struct fi_sluice_layout *layout, struct fi_sluice_layout_attr *attr)
{
	const struct sluice_shape *shape = shape_of(layout);

	if (!layout || !attr)
		return refuse_null();
	*attr = (struct fi_sluice_layout_attr){ shape->len, shape->blocks, shape->low,
						shape->high };
	return 0;
}

static int layout_close(struct fi_sluice_layout *layout)
{
	if (!layout)
		return refuse_null();
	sluice_shape_put(shape_of(layout));
	return 0;
}

/* Whether the shape can be used at that address. */
static int check_use(struct sluice_shape *shape, uint64_t base, bool written)
{
	uint64_t bound;
	int err;

	if (__builtin_add_overflow(base, shape->low, &bound) ||
	    __builtin_add_overflow(base, shape->high, &bound))
		return refuse(
			FI_EOVERFLOW,
			"it wraps around the address space; check the address that it is used at");
	err = written ? sluice_shape_check_disjoint(shape) : 0;
	if (err == -EINVAL)
		return refuse(FI_EINVAL, "it names a byte twice, so it cannot be written to; check "
					 "its strides and offsets");
	if (err == -E2BIG)
		return refuse(FI_E2BIG,
			      "its parts interleave, and over %zu blocks are too many to check for "
			      "overlap; split the transfer",
			      SLUICE_SHAPE_MAX_SORTED);
	return err;
}

static int use_layout(struct sluice_layout *layout, void *buf, struct sluice_shape *shape,
		      bool written)
{
	int err = check_use(shape, (uintptr_t)buf, written);

	if (!err)
		sluice_layout_shaped(layout, buf, shape);
	return err;
}

static int begin_message(struct sluice_request *request, const struct fi_sluice_msg *msg,
			 uint64_t flags, bool written)
{
	if (!msg || !msg->layout)
		return refuse_null();
	request->flags = flags & FI_TAGGED ? FI_TAGGED : FI_MSG;
	request->tag = flags & FI_TAGGED ? msg->tag : 0;
	request->context = msg->context;
	return use_layout(&request->layout, msg->buf, shape_of(msg->layout), written);
}

static ssize_t layout_send(struct fid_ep *ep, const struct fi_sluice_msg *msg, uint64_t flags)
{
	struct sluice_request request;
	int err = begin_message(&request, msg, flags, false);

	if (err)
		return err;
	request.flags |= sluice_post_flags(ep, flags);
	request.data = flags & FI_REMOTE_CQ_DATA ? msg->data : 0;
	return sluice_post_send(sluice_ep_of(ep), msg->addr, &request);
}

static ssize_t layout_recv(struct fid_ep *ep, const struct fi_sluice_msg *msg, uint64_t flags)
{
	struct sluice_request request;
	int err = begin_message(&request, msg, flags, true);

	if (err)
		return err;
	if (flags & (FI_MULTI_RECV | FI_PEEK | FI_DISCARD))
		return refuse(FI_EBADFLAGS, "FI_MULTI_RECV, FI_PEEK and FI_DISCARD take none; use "
					    "fi_trecvmsg() or fi_recvmsg()");
	request.flags |= (flags & (FI_COMPLETION | FI_CLAIM)) | sluice_ep_of(ep)->rx_always;
	request.ignore = flags & FI_TAGGED ? msg->ignore : 0;
	return sluice_post_recv(sluice_ep_of(ep), msg->addr, &request);
}

static ssize_t post_rma(struct fid_ep *ep, const struct fi_sluice_msg_rma *msg, uint64_t flags,
			bool write)
{
	struct sluice_shape *local = msg ? shape_of(msg->layout) : NULL;
	struct sluice_shape *remote = msg ? shape_of(msg->remote_layout) : NULL;
	struct sluice_rma_request request = { .span_count = 1 };
	struct fi_rma_iov span;
	int err = 0;

	if (!local && !remote)
		return refuse_null();
	if (local && remote && local->len != remote->len)
		return refuse(FI_EINVAL,
			      "%zu bytes here and %zu at the peer; give both ends the same length",
			      local->len, remote->len);
	if (local)
		err = use_layout(&request.local.layout, msg->buf, local, !write);
	else
		sluice_layout_contiguous(&request.local.layout, msg->buf, remote->len);
	if (!err && remote)
		err = check_use(remote, msg->remote_addr, write);
	if (err)
		return err;

	span = (struct fi_rma_iov){ msg->remote_addr, request.local.layout.len, msg->key };
	if (remote) {
		span.addr += remote->low;
		span.len = remote->high - remote->low;
		request.shape = remote->blocks > 1 ? remote : NULL;
	}
	request.spans = &span;
	request.local.flags = sluice_post_flags(ep, flags);
	request.local.data = flags & FI_REMOTE_CQ_DATA ? msg->data : 0;
	request.local.context = msg->context;
	return sluice_post_rma(sluice_ep_of(ep), msg->addr, &request, span.len,
			       write ? sluice_rma_write : sluice_rma_read);
}

static ssize_t layout_read(struct fid_ep *ep, const struct fi_sluice_msg_rma *msg, uint64_t flags)
{
	return post_rma(ep, msg, flags & ~(FI_INJECT | FI_REMOTE_CQ_DATA), false);
}

static ssize_t layout_write(struct fid_ep *ep, const struct fi_sluice_msg_rma *msg, uint64_t flags)
{
	return post_rma(ep, msg, flags, true);
}

static int start_timing(void)
{
	sluice_stopwatch_start();
	return 0;
}

static int stop_timing(struct fi_sluice_layout_times *times)
{
	uint64_t sums_ns[SLUICE_PHASES];

	if (!times)
		return refuse_null();
	sluice_stopwatch_stop(sums_ns);
	times->serialize_ns = sums_ns[SLUICE_PHASE_SERIALIZE];
	times->register_ns = sums_ns[SLUICE_PHASE_REGISTER];
	times->pack_ns = sums_ns[SLUICE_PHASE_PACK];
	return 0;
}

static struct fi_sluice_layout_ops layout_ops = {
	.size = sizeof(struct fi_sluice_layout_ops),
	.strided = layout_strided,
	.indexed = layout_indexed,
	.query = layout_query,
	.close = layout_close,
	.send = layout_send,
	.recv = layout_recv,
	.read = layout_read,
	.write = layout_write,
	.start_timing = start_timing,
	.stop_timing = stop_timing,
};

int sluice_ext_open(struct fid *fid, const char *name, uint64_t flags, void **ops, void *context)
{
	if (!name || strcmp(name, FI_SLUICE_LAYOUT_OPS) != 0)
		return -FI_ENOSYS;
	if (flags)
		return -FI_EBADFLAGS;
	*ops = &layout_ops;
	return 0;
}
