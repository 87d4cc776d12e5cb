/*
 * Preloaded, breaks RC queue pairs in mid-transfer. At a pair's BREAK_AT-th request, it forces the
 * pair into the error state just after posting, or with BREAK_KEY set gives the request a wrong
 * key.
 */
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdlib.h>

static int (*device_post_send)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **refused)
{
	const char *at = getenv("BREAK_AT");
	uintptr_t posts;
	int err;

	if (qp->qp_type != IBV_QPT_RC || !at)
		return device_post_send(qp, request, refused);
	posts = (uintptr_t)qp->qp_context + 1; /* which sluice leaves unused */
	qp->qp_context = (void *)posts;
	if (posts != strtoul(at, NULL, 10))
		return device_post_send(qp, request, refused);

	if (getenv("BREAK_KEY")) {
		request->wr.rdma.rkey ^= 0xff;
		return device_post_send(qp, request, refused);
	}
	err = device_post_send(qp, request, refused);
	ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE);
	return err;
}

/* RTLD_NEXT would miss a libibverbs that a plug-in brought in. */
struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	void *libibverbs = dlopen("libibverbs.so.1", RTLD_LAZY);
	__typeof__(&ibv_open_device) open_device = dlsym(libibverbs, "ibv_open_device");
	struct ibv_context *context = open_device(device);

	if (context) {
		device_post_send = context->ops.post_send;
		context->ops.post_send = post_send;
	}
	return context;
}
