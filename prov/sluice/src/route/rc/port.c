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
/* More would double the size of irdma's queue entries. */
#define MAX_INLINE 101
#define PSN_MASK 0xffffff
/* 4.096 us << 17, tried eight times. irdma ignores these, so the lane also has its own clock. */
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
	port->inline_bytes = sluice_min(device->inline_bytes, MAX_INLINE);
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

int sluice_rc_port_map(struct sluice_rc_port *port, struct sluice_rc_slots *slots, size_t len,
		       unsigned int rights)
{
	char *base = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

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
	return 0;
}

void sluice_rc_port_unmap(struct sluice_rc_port *port, struct sluice_rc_slots *slots)
{
	size_t len;

	if (!slots->region)
		return;
	len = slots->region->length;
	ibv_dereg_mr(slots->region);
	munmap(slots->base, len);
	*slots = (struct sluice_rc_slots){ 0 };
}

static int slots_open(struct sluice_rc_port *port, struct sluice_rc_slots *slots,
		      unsigned int count, unsigned int rights)
{
	slots->free = (1U << count) - 1;
	return sluice_rc_port_map(port, slots, (size_t)count * SLUICE_RC_CHUNK, rights);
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

static int create_cq(struct sluice_rc_port *port, struct ibv_cq **cq, uint32_t entries)
{
	*cq = ibv_create_cq(port->device->context, (int)entries, NULL, port->channel,
			    sluice_device_vector(port->device));
	return *cq ? 0 : last_error();
}

static void stop(struct sluice_rc_port *port)
{
	if (port->cq)
		ibv_destroy_cq(port->cq);
	if (port->ring_cq)
		ibv_destroy_cq(port->ring_cq);
	port->cq = port->ring_cq = NULL;
	sluice_rc_port_unmap(port, &port->shared_bounce);
	sluice_rc_port_unmap(port, &port->local_bounce);
}

int sluice_rc_port_start(struct sluice_rc_port *port)
{
	uint32_t ring_entries = port->max_rings * SLUICE_RC_RING_WRITES;
	int err;

	if (port->cq)
		return 0;
	err = learn_limits(port);
	if (!err)
		err = slots_open(port, &port->shared_bounce, SLUICE_RC_SHARED_BOUNCE_SLOTS,
				 SLUICE_REMOTE_READ);
	if (!err)
		err = slots_open(port, &port->local_bounce, SLUICE_RC_LOCAL_BOUNCE_SLOTS, 0);
	if (!err)
		err = create_cq(port, &port->ring_cq, ring_entries + 1);
	/* Oversized, to hold the completions that destroyed queue pairs leave behind. */
	if (!err)
		err = create_cq(port, &port->cq, ring_entries + 4 * SLUICE_RC_DEPTH);
	if (err)
		stop(port);
	return err;
}

void sluice_rc_port_close(struct sluice_rc_port *port)
{
	if (port->umr)
		sluice_umr_close(port->umr);
	stop(port);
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
		.recv_cq = port->ring_cq,
		.cap = { .max_send_wr = SLUICE_RC_PAIR_DEPTH + SLUICE_RC_RING_WRITES,
			 .max_recv_wr = SLUICE_RC_RING_WRITES,
			 .max_inline_data = port->inline_bytes,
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
		.path_mtu =
			sluice_min(__builtin_ctz(port->device->info.mtu / 128), addr->verbs_mtu),
		.dest_qp_num = theirs->qpn,
		.rq_psn = theirs->psn & PSN_MASK,
		.sq_psn = ours->psn,
		.max_dest_rd_atomic = port->reads,
		.max_rd_atomic = sluice_min(port->reads, theirs->reads),
		.timeout = ACK_TIMEOUT,
		.retry_cnt = RETRIES,
		.rnr_retry = RETRIES,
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
				 work->region ? work->region->lkey : 0 };
	struct ibv_send_wr *refused;
	struct ibv_send_wr request = {
		.wr_id = work->id,
		.sg_list = work->list ? work->list : &piece,
		.num_sge = work->list ? (int)work->list_count : !!work->len,
		.opcode = work->write ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ,
		.send_flags = (work->flags & SLUICE_RC_UNSIGNALED ? 0 : IBV_SEND_SIGNALED) |
			      (work->flags & SLUICE_RC_SOLICITED ? IBV_SEND_SOLICITED : 0) |
			      (work->list || work->region ? 0 : IBV_SEND_INLINE),
		.wr.rdma = { work->remote, work->remote_key },
	};

	if (work->flags & SLUICE_RC_IMMEDIATE) {
		request.opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
		request.imm_data = htobe32(work->immediate);
	}
	return -ibv_post_send(qp, &request, &refused);
}

int sluice_rc_port_post_receives(struct ibv_qp *qp, uint64_t id, uint32_t count)
{
	struct ibv_recv_wr requests[SLUICE_RC_RING_WRITES], *first = NULL, *refused;

	for (uint32_t i = 0; i < count; first = &requests[i++])
		requests[i] = (struct ibv_recv_wr){ .wr_id = id, .next = first };
	return -ibv_post_recv(qp, first, &refused);
}

int sluice_rc_port_poll(struct ibv_cq *cq, struct sluice_rc_outcome *outcomes)
{
	struct ibv_wc completions[SLUICE_RC_POLL_MAX];
	int count = ibv_poll_cq(cq, SLUICE_RC_POLL_MAX, completions);

	/* irdma reports an internal error as a positive EINVAL. */
	if (count < 0 || count > SLUICE_RC_POLL_MAX)
		return -EIO;
	for (int i = 0; i < count; i++) {
		enum ibv_wc_status status = completions[i].status;

		outcomes[i].id = completions[i].wr_id;
		outcomes[i].failure = status ? ibv_wc_status_str(status) : NULL;
		outcomes[i].immediate = be32toh(completions[i].imm_data);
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

void sluice_rc_port_arm_rings(struct sluice_rc_port *port, enum sluice_events events)
{
	ibv_req_notify_cq(port->ring_cq, events != SLUICE_ALL_EVENTS);
	port->armed = true;
}
