/* Every verbs call of the lane. None needs rdma_cm, shared receive queues, ODP or atomics. */
#include "route/rc/port.h"

#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <sys/mman.h>

#include "base/host.h"
#include "base/topology.h"
#include "link/verbs/device.h"
#include "link/verbs/umr.h"
#include "mem/cache.h"

#define MAX_READS 8
/*
 * Bytes per work request: enough to fill the link, without holding up the pair's other transfers.
 */
#define MAX_WORK (4 * SLUICE_MIB)
#define PSN_MASK 0xffffff
/* 4.096 us << 17, tried eight times: a pair fails after about four seconds of silence. */
#define ACK_TIMEOUT 17
#define RETRIES 7

static int last_error(void)
{
	return errno ? -errno : -EIO;
}

int sluice_rc_port_open(struct sluice_rc_port *port, struct sluice_env *env,
			struct sluice_device *device)
{
	*port = (struct sluice_rc_port){ .env = env, .device = device };
	port->channel = ibv_create_comp_channel(device->context);
	if (!port->channel)
		return last_error();
	if (fcntl(port->channel->fd, F_SETFL, O_NONBLOCK)) {
		int err = last_error();

		ibv_destroy_comp_channel(port->channel);
		return err;
	}
	port->umr = device->info.umr ? sluice_umr_open(device) : NULL;
	return port->channel->fd;
}

void *sluice_rc_port_pin(void *owner, struct sluice_span span, unsigned int rights)
{
	struct sluice_rc_port *port = owner;
	int access = IBV_ACCESS_LOCAL_WRITE;

	if (rights & SLUICE_REMOTE_READ)
		access |= IBV_ACCESS_REMOTE_READ;
	if (rights & SLUICE_REMOTE_WRITE)
		access |= IBV_ACCESS_REMOTE_WRITE;
	return sluice_device_register(port->device, (void *)span.start, sluice_span_len(span),
				      access);
}

void sluice_rc_port_unpin(void *owner, void *handle)
{
	struct sluice_rc_port *port = owner;

	if (port->umr)
		sluice_umr_forget(port->umr, ((struct ibv_mr *)handle)->lkey);
	ibv_dereg_mr(handle);
}

uint32_t sluice_rc_port_key(const struct ibv_mr *region)
{
	return region->rkey;
}

static int slots_open(struct sluice_rc_port *port, struct sluice_rc_slots *slots,
		      unsigned int count, unsigned int rights)
{
	size_t len = (size_t)count * SLUICE_RC_CHUNK;
	char *base;

	if (slots->region)
		return 0;
	base = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (base == MAP_FAILED)
		return last_error();
	madvise(base, len, MADV_DONTFORK);
	sluice_topology_place(base, len, port->device->info.numa_node);
	slots->region = sluice_rc_port_pin(
		port, (struct sluice_span){ (uintptr_t)base, (uintptr_t)base + len }, rights);
	if (!slots->region) {
		int err = last_error();

		munmap(base, len);
		return err;
	}
	slots->base = base;
	slots->free = (1U << count) - 1;
	port->env->counters.pinned_bytes += len;
	return 0;
}

static void slots_close(struct sluice_rc_port *port, struct sluice_rc_slots *slots)
{
	size_t len;

	if (!slots->region)
		return;
	len = slots->region->length;
	ibv_dereg_mr(slots->region);
	munmap(slots->base, len);
	port->env->counters.pinned_bytes -= len;
	*slots = (struct sluice_rc_slots){ 0 };
}

static int learn_limits(struct sluice_rc_port *port)
{
	struct ibv_device_attr device;
	struct ibv_port_attr attr;

	if (ibv_query_device(port->device->context, &device) ||
	    ibv_query_port(port->device->context, port->device->info.port, &attr))
		return -EIO;
	if (device.max_qp_rd_atom < 1 || device.max_qp_init_rd_atom < 1 ||
	    attr.max_msg_sz < SLUICE_RC_CHUNK)
		return -ENOTSUP;
	port->reads = sluice_min(MAX_READS,
				 sluice_min(device.max_qp_rd_atom, device.max_qp_init_rd_atom));
	port->max_list =
		sluice_clamp(sluice_min(device.max_sge, device.max_sge_rd), 1, SLUICE_RC_MAX_LIST);
	port->max_work = sluice_min(MAX_WORK, attr.max_msg_sz);
	return 0;
}

int sluice_rc_port_start(struct sluice_rc_port *port)
{
	int err;

	if (port->cq)
		return 0;
	err = learn_limits(port);
	if (!err)
		err = slots_open(port, &port->shared_bounce, SLUICE_RC_SHARED_BOUNCE_SLOTS,
				 SLUICE_REMOTE_READ);
	if (!err)
		err = slots_open(port, &port->local_bounce, SLUICE_RC_LOCAL_BOUNCE_SLOTS, 0);
	if (!err) {
		/* Oversized, to hold the completions that destroyed queue pairs leave behind. */
		port->cq = ibv_create_cq(port->device->context, 4 * SLUICE_RC_DEPTH, NULL,
					 port->channel, sluice_device_vector(port->device));
		err = port->cq ? 0 : last_error();
	}
	if (err) {
		slots_close(port, &port->shared_bounce);
		slots_close(port, &port->local_bounce);
	}
	return err;
}

void sluice_rc_port_close(struct sluice_rc_port *port)
{
	if (port->umr)
		sluice_umr_close(port->umr);
	if (port->cq)
		ibv_destroy_cq(port->cq);
	slots_close(port, &port->shared_bounce);
	slots_close(port, &port->local_bounce);
	ibv_destroy_comp_channel(port->channel);
}

/* A random first PSN keeps out late packets of an earlier queue pair that had the same QPN. */
static uint32_t first_psn(void)
{
	return sluice_host_random() & PSN_MASK;
}

int sluice_rc_port_create(struct sluice_rc_port *port, struct ibv_qp **qp,
			  struct sluice_rc_hello *hello)
{
	struct ibv_qp_init_attr init = {
		.send_cq = port->cq,
		.recv_cq = port->cq,
		.cap = { .max_send_wr = SLUICE_RC_PAIR_DEPTH,
			 .max_recv_wr = 1,
			 .max_send_sge = port->max_list,
			 .max_recv_sge = 1 },
		.qp_type = IBV_QPT_RC,
	};

	*qp = ibv_create_qp(port->device->pd, &init);
	if (!*qp)
		return last_error();
	*hello = (struct sluice_rc_hello){
		.type = SLUICE_RC_HELLO,
		.reads = port->reads,
		.qpn = (*qp)->qp_num,
		.psn = first_psn(),
	};
	return 0;
}

int sluice_rc_port_connect(struct sluice_rc_port *port, struct ibv_qp *qp,
			   const struct sluice_addr *addr, const struct sluice_rc_hello *ours,
			   const struct sluice_rc_hello *theirs)
{
	const struct sluice_destination *destination =
		sluice_device_destination(port->device, port->env->settings, addr);
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.pkey_index = port->device->info.pkey_index,
		.port_num = port->device->info.port,
		.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
		.path_mtu = sluice_min(port->env->addr.verbs_mtu, addr->verbs_mtu),
		.dest_qp_num = theirs->qpn,
		.rq_psn = theirs->psn & PSN_MASK,
		.sq_psn = ours->psn,
		.max_dest_rd_atomic = port->reads,
		.max_rd_atomic = sluice_min(port->reads, theirs->reads),
		.timeout = ACK_TIMEOUT,
		.retry_cnt = RETRIES,
	};
	int err;

	if (!destination)
		return -ENOMEM;
	attr.ah_attr = destination->attr;
	err = ibv_modify_qp(qp, &attr,
			    IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
	if (err)
		return -err;
	attr.qp_state = IBV_QPS_RTR;
	err = ibv_modify_qp(qp, &attr,
			    IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				    IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				    IBV_QP_MIN_RNR_TIMER);
	if (err)
		return -err;
	attr.qp_state = IBV_QPS_RTS;
	return -ibv_modify_qp(qp, &attr,
			      IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				      IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC);
}

bool sluice_rc_port_inherited(const struct sluice_rc_port *port)
{
	return sluice_device_inherited(port->device);
}

void sluice_rc_port_destroy(struct ibv_qp *qp)
{
	sluice_device_destroy_qp(qp);
}

int sluice_rc_port_post(struct ibv_qp *qp, const struct sluice_rc_work *work)
{
	struct ibv_sge piece = { (uintptr_t)work->local, work->len,
				 work->list ? 0 : work->region->lkey };
	struct ibv_send_wr *refused;
	struct ibv_send_wr request = {
		.wr_id = work->id,
		.sg_list = work->list ? work->list : &piece,
		.num_sge = work->list ? (int)work->list_count : 1,
		.opcode = work->write ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ,
		.send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = { work->remote, work->remote_key },
	};

	return -ibv_post_send(qp, &request, &refused);
}

int sluice_rc_port_poll(struct sluice_rc_port *port, struct sluice_rc_outcome *outcomes)
{
	struct ibv_wc completions[SLUICE_RC_POLL_MAX];
	int count = ibv_poll_cq(port->cq, SLUICE_RC_POLL_MAX, completions);

	/* irdma reports an internal error as a positive EINVAL. */
	if (count < 0 || count > SLUICE_RC_POLL_MAX)
		return -EIO;
	for (int i = 0; i < count; i++) {
		enum ibv_wc_status status = completions[i].status;

		outcomes[i].id = completions[i].wr_id;
		outcomes[i].failure = status ? ibv_wc_status_str(status) : NULL;
	}
	return count;
}

void sluice_rc_port_arm(struct sluice_rc_port *port, bool expecting)
{
	struct ibv_cq *cq;
	void *context;

	while (port->armed && !ibv_get_cq_event(port->channel, &cq, &context))
		ibv_ack_cq_events(cq, 1);
	if (expecting) {
		ibv_req_notify_cq(port->cq, 0);
		port->armed = true;
	}
}
