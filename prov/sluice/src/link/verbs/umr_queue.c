/* The queue pair, connected to itself, that programs indirect keys. */
#include "link/verbs/umr_queue.h"

#include <errno.h>

/* A window's keys go in one batch. */
#define DEPTH (SLUICE_UMR_ENTRIES + 1)
/* A key's entries travel inside its work request, 16 bytes each. */
#define INLINE_BYTES (SLUICE_UMR_ENTRIES * 16)
/* Programming takes microseconds; this long means that the device is stuck. */
#define TIMEOUT_NS SLUICE_SECOND

static int queue_connect(struct ibv_qp *qp, const struct sluice_device_info *info)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.pkey_index = info->pkey_index,
		.port_num = info->port,
		.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
		.path_mtu = IBV_MTU_256,
		.dest_qp_num = qp->qp_num,
		.ah_attr = { .grh = { .sgid_index = info->gid_index, .hop_limit = 1 },
			     .dlid = info->lid,
			     .is_global = !info->lid,
			     .port_num = info->port },
		.max_dest_rd_atomic = 1,
		.max_rd_atomic = 1,
		.min_rnr_timer = 12,
		.timeout = 14,
		.retry_cnt = 7,
	};
	int err;

	memcpy(attr.ah_attr.grh.dgid.raw, info->gid, sizeof(info->gid));
	err = ibv_modify_qp(qp, &attr,
			    IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
	attr.qp_state = IBV_QPS_RTR;
	if (!err)
		err = ibv_modify_qp(qp, &attr,
				    IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
					    IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
					    IBV_QP_MIN_RNR_TIMER);
	attr.qp_state = IBV_QPS_RTS;
	if (!err)
		err = ibv_modify_qp(qp, &attr,
				    IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT |
					    IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
					    IBV_QP_MAX_QP_RD_ATOMIC);
	return -err;
}

int sluice_umr_queue_open(struct sluice_umr_queue *queue, const struct sluice_mlx5 *mlx5,
			  struct sluice_device *device)
{
	struct ibv_cq *cq = ibv_create_cq(device->context, DEPTH, NULL, NULL, 0);
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { .max_send_wr = DEPTH, .max_send_sge = 1, .max_inline_data = INLINE_BYTES },
		.qp_type = IBV_QPT_RC,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = device->pd,
		.send_ops_flags = IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_RDMA_WRITE |
				  IBV_QP_EX_WITH_LOCAL_INV,
	};
	struct mlx5dv_qp_init_attr mlx5_attr = {
		.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS |
			     MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS,
		.create_flags = MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE,
		.send_ops_flags = MLX5DV_QP_EX_WITH_MR_INTERLEAVED | MLX5DV_QP_EX_WITH_MR_LIST,
	};

	*queue = (struct sluice_umr_queue){ .cq = cq };
	queue->qp = cq ? mlx5->create_qp(device->context, &attr, &mlx5_attr) : NULL;
	if (!queue->qp)
		return errno ? -errno : -EIO;
	queue->requests = ibv_qp_to_qp_ex(queue->qp);
	if (!queue->requests)
		return -EOPNOTSUPP;
	queue->mlx5_requests = mlx5->qp_ex_from_ibv_qp_ex(queue->requests);
	return queue_connect(queue->qp, &device->info);
}

void sluice_umr_queue_close(struct sluice_umr_queue *queue)
{
	if (queue->qp)
		ibv_destroy_qp(queue->qp);
	if (queue->cq)
		ibv_destroy_cq(queue->cq);
}

/* Posts what has been built, of which only the last is signalled, and waits for that one. */
static int queue_finish(struct sluice_umr_queue *queue)
{
	uint64_t deadline_ns = sluice_monotonic_ns() + TIMEOUT_NS;
	int err = ibv_wr_complete(queue->requests);

	while (!err) {
		bool late = sluice_monotonic_ns() > deadline_ns;
		struct ibv_wc completion;
		int count = ibv_poll_cq(queue->cq, 1, &completion);

		if (count)
			return count < 0 || completion.status != IBV_WC_SUCCESS ? -EIO : 0;
		if (late)
			err = ETIMEDOUT;
	}
	return -err;
}

static void program_leaf(struct sluice_umr_queue *queue, const struct sluice_umr_plan *plan,
			 const struct sluice_umr_leaf *leaf, struct mlx5dv_mkey *key,
			 unsigned int access)
{
	const struct sluice_umr_entry *entry = plan->entries + leaf->first;
	struct mlx5dv_mr_interleaved repeated[SLUICE_UMR_ENTRIES];
	struct ibv_sge list[SLUICE_UMR_ENTRIES];

	if (leaf->repeat) {
		for (uint32_t i = 0; i < leaf->count; i++, entry++)
			repeated[i] = (struct mlx5dv_mr_interleaved){ entry->addr, entry->len,
								      leaf->stride - entry->len,
								      entry->lkey };
		mlx5dv_wr_mr_interleaved(queue->mlx5_requests, key, access, leaf->repeat,
					 leaf->count, repeated);
	} else {
		for (uint32_t i = 0; i < leaf->count; i++, entry++)
			list[i] = (struct ibv_sge){ entry->addr, entry->len, entry->lkey };
		mlx5dv_wr_mr_list(queue->mlx5_requests, key, access, leaf->count, list);
	}
}

int sluice_umr_queue_program(struct sluice_umr_queue *queue, const struct sluice_umr_plan *plan,
			     struct mlx5dv_mkey *const *keys, unsigned int access)
{
	struct ibv_sge leaves[SLUICE_UMR_ENTRIES];
	uint32_t count = plan->leaf_count;

	ibv_wr_start(queue->requests);
	queue->requests->wr_flags = IBV_SEND_INLINE | (count == 1 ? IBV_SEND_SIGNALED : 0);
	for (uint32_t i = 0; i < count; i++) {
		program_leaf(queue, plan, &plan->leaves[i], keys[i], access);
		leaves[i] = (struct ibv_sge){ 0, plan->leaves[i].len, keys[i]->lkey };
	}
	if (count > 1) {
		queue->requests->wr_flags |= IBV_SEND_SIGNALED;
		mlx5dv_wr_mr_list(queue->mlx5_requests, keys[count], access, count, leaves);
	}
	return queue_finish(queue);
}

int sluice_umr_queue_invalidate(struct sluice_umr_queue *queue, struct mlx5dv_mkey *const *keys,
				size_t count)
{
	ibv_wr_start(queue->requests);
	while (count--) {
		queue->requests->wr_flags = count ? 0 : IBV_SEND_SIGNALED;
		ibv_wr_local_inv(queue->requests, keys[count]->rkey);
	}
	return queue_finish(queue);
}

int sluice_umr_queue_copy(struct sluice_umr_queue *queue, bool write, struct ibv_sge local,
			  uint64_t remote_addr, uint32_t rkey)
{
	ibv_wr_start(queue->requests);
	queue->requests->wr_flags = IBV_SEND_SIGNALED;
	if (write)
		ibv_wr_rdma_write(queue->requests, rkey, remote_addr);
	else
		ibv_wr_rdma_read(queue->requests, rkey, remote_addr);
	ibv_wr_set_sge(queue->requests, local.lkey, local.addr, local.length);
	return queue_finish(queue);
}
