/* The mlx5 model's queue pairs, which program indirect keys. */
#include "state.h"

struct queue {
	struct ibv_qp_ex public;
	struct mlx5dv_qp_ex mlx5;
	struct ibv_qp_cap cap;
	uint64_t ops, mlx5_ops;
	bool building, failed;
	unsigned int outstanding, completions;
	struct ibv_send_wr request; /* a read or write that waits for its buffer */
};

static struct queue *queues[MAX_QPS];

int poll_cq(struct ibv_cq *cq, int max, struct ibv_wc *completion)
{
	LOCKED;

	for (size_t i = 0; i < MAX_QPS; i++) {
		struct queue *queue = queues[i];

		if (!queue || queue->public.qp_base.send_cq != cq)
			continue;
		if (!queue->completions || mlx5_model.fault == MLX5_MODEL_SILENT)
			return 0;
		*completion = (struct ibv_wc){ .status = queue->failed ? IBV_WC_LOC_PROT_ERR :
									 IBV_WC_SUCCESS };
		if (!--queue->completions)
			queue->outstanding = 0;
		for (size_t k = 0; k < MAX_KEYS && !queue->outstanding; k++) {
			if (keys[k] && keys[k]->pending == queue)
				keys[k]->pending = NULL;
		}
		return 1;
	}
	return real_ops.poll_cq(cq, max, completion);
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
			     struct ibv_comp_channel *channel, int comp_vector)
{
	struct ibv_cq *cq;

	if (!is_own(context))
		return REAL(ibv_create_cq)(context, cqe, cq_context, channel, comp_vector);
	REQUIRE(cq = calloc(1, sizeof(*cq)));
	cq->context = context;
	mlx5_model.objects++;
	return cq;
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
	LOCKED;

	for (size_t i = 0; i < MAX_QPS; i++)
		REQUIRE(!queues[i] || queues[i]->public.qp_base.send_cq != cq);
	if (!is_own(cq->context))
		return REAL(ibv_destroy_cq)(cq);
	mlx5_model.objects--;
	free(cq);
	return 0;
}

static struct queue *queue_of(struct ibv_qp_ex *qp)
{
	return container_of(qp, struct queue, public);
}

/* Accounts for one work request, of a kind that the queue pair was made for. */
static void queue_add(struct queue *queue, uint64_t op, uint64_t mlx5_op)
{
	REQUIRE(queue->building && !queue->request.num_sge);
	REQUIRE((queue->ops & op) == op && (queue->mlx5_ops & mlx5_op) == mlx5_op);
	REQUIRE(++queue->outstanding <= queue->cap.max_send_wr);
	queue->failed |= mlx5_model.fault == MLX5_MODEL_ERROR;
	queue->completions += queue->failed || queue->public.wr_flags & IBV_SEND_SIGNALED;
}

static void wr_start(struct ibv_qp_ex *qp)
{
	pthread_mutex_lock(&lock);
	REQUIRE(qp->qp_base.state == IBV_QPS_RTS && !queue_of(qp)->building &&
		!queue_of(qp)->failed);
	queue_of(qp)->building = true;
}

static int wr_complete(struct ibv_qp_ex *qp)
{
	REQUIRE(queue_of(qp)->building && !queue_of(qp)->request.num_sge);
	queue_of(qp)->building = false;
	return pthread_mutex_unlock(&lock);
}

static void begin_rdma(struct ibv_qp_ex *qp, enum ibv_wr_opcode opcode, uint64_t op, uint32_t rkey,
		       uint64_t addr)
{
	queue_add(queue_of(qp), op, 0);
	queue_of(qp)->request =
		(struct ibv_send_wr){ .opcode = opcode, .num_sge = 1, .wr.rdma = { addr, rkey } };
}

static void wr_rdma_read(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t addr)
{
	begin_rdma(qp, IBV_WR_RDMA_READ, IBV_QP_EX_WITH_RDMA_READ, rkey, addr);
}

static void wr_rdma_write(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t addr)
{
	begin_rdma(qp, IBV_WR_RDMA_WRITE, IBV_QP_EX_WITH_RDMA_WRITE, rkey, addr);
}

static void wr_set_sge(struct ibv_qp_ex *qp, uint32_t lkey, uint64_t addr, uint32_t length)
{
	struct ibv_send_wr request = queue_of(qp)->request;

	REQUIRE(request.num_sge);
	request.sg_list = &(struct ibv_sge){ addr, length, lkey };
	queue_of(qp)->failed |= !request_run(&request);
	queue_of(qp)->request.num_sge = 0;
}

static void wr_local_inv(struct ibv_qp_ex *qp, uint32_t rkey)
{
	struct key *key = key_find(rkey);

	queue_add(queue_of(qp), IBV_QP_EX_WITH_LOCAL_INV, 0);
	REQUIRE(key && !key->region && key->valid);
	key->valid = false;
}

/* `header` is 1 for repeated entries, whose header takes the room of one. */
static void program(struct mlx5dv_qp_ex *qp, struct mlx5dv_mkey *mkey, uint32_t access,
		    uint32_t repeat, uint16_t count, const struct mlx5dv_mr_interleaved *entries,
		    unsigned int header)
{
	struct queue *queue = container_of(qp, struct queue, mlx5);
	struct key *key = key_find(mkey->lkey);

	queue_add(queue, 0, header ? MLX5DV_QP_EX_WITH_MR_INTERLEAVED : MLX5DV_QP_EX_WITH_MR_LIST);
	REQUIRE(queue->public.wr_flags & IBV_SEND_INLINE);
	REQUIRE(key && !key->region && !key->valid && key->pd == queue->public.qp_base.pd);
	REQUIRE(repeat && count && count + header <= key->max_entries);
	REQUIRE(count + header <= (queue->cap.max_inline_data + 4) / 16);
	REQUIRE(!(access & ~KNOWN_ACCESS));
	REQUIRE(!(access & IBV_ACCESS_REMOTE_WRITE) || access & IBV_ACCESS_LOCAL_WRITE);
	key->len = 0;
	for (uint16_t i = 0; i < count; i++) {
		const struct mlx5dv_mr_interleaved *entry = &entries[i];
		const struct key *under = key_find(entry->lkey);
		uint64_t stride = (uint64_t)entry->bytes_count + entry->bytes_skip;

		REQUIRE(entry->bytes_count && (!header || stride <= UINT16_MAX));
		REQUIRE(under && under->valid && under->pd == key->pd &&
			entry->addr >= under->start);
		REQUIRE(entry->addr + (repeat - 1) * stride + entry->bytes_count <=
			under->start + under->len);
		key->entries[i] = *entry;
		key->len += (uint64_t)entry->bytes_count * repeat;
	}
	REQUIRE(key->len <= INT32_MAX);
	key->access = access;
	key->repeat = repeat;
	key->count = count;
	key->valid = true;
	key->pending = queue;
	mlx5_model.programmed++;
}

static void wr_mr_interleaved(struct mlx5dv_qp_ex *qp, struct mlx5dv_mkey *mkey, uint32_t access,
			      uint32_t repeat, uint16_t count,
			      struct mlx5dv_mr_interleaved *entries)
{
	program(qp, mkey, access, repeat, count, entries, 1);
}

static void wr_mr_list(struct mlx5dv_qp_ex *qp, struct mlx5dv_mkey *mkey, uint32_t access,
		       uint16_t count, struct ibv_sge *list)
{
	struct mlx5dv_mr_interleaved entries[MAX_ENTRIES];

	REQUIRE(count <= MAX_ENTRIES);
	for (uint16_t i = 0; i < count; i++)
		entries[i] = (struct mlx5dv_mr_interleaved){ list[i].addr, list[i].length, 0,
							     list[i].lkey };
	program(qp, mkey, access, 1, count, entries, 0);
}

/* With NULL, a free slot. */
static struct queue **queue_slot(const struct ibv_qp *qp)
{
	for (struct queue **slot = queues; slot < queues + MAX_QPS; slot++) {
		if ((*slot ? &(*slot)->public.qp_base : NULL) == qp)
			return slot;
	}
	return NULL;
}

struct ibv_qp *mlx5dv_create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *qp_attr,
				struct mlx5dv_qp_init_attr *mlx5_qp_attr)
{
	LOCKED;
	struct queue **slot = queue_slot(NULL);

	REQUIRE(qp_attr->qp_type == IBV_QPT_RC && qp_attr->send_cq && qp_attr->recv_cq);
	REQUIRE(qp_attr->comp_mask == (IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS));
	REQUIRE(mlx5_qp_attr->comp_mask == (MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS |
					    MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS));
	REQUIRE(mlx5_qp_attr->create_flags & MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE);
	if (!has_devx(context) || mlx5_model.fault == MLX5_MODEL_NO_QP) {
		errno = EOPNOTSUPP;
		return NULL;
	}
	REQUIRE(slot && (*slot = malloc(sizeof(**slot))));
	**slot = (struct queue){
		.public = { .qp_base = { .context = context,
					 .pd = qp_attr->pd,
					 .send_cq = qp_attr->send_cq,
					 .qp_num = 1000 + (slot - queues) },
			    .wr_start = wr_start,
			    .wr_complete = wr_complete,
			    .wr_rdma_read = wr_rdma_read,
			    .wr_rdma_write = wr_rdma_write,
			    .wr_set_sge = wr_set_sge,
			    .wr_local_inv = wr_local_inv },
		.mlx5 = { .wr_mr_interleaved = wr_mr_interleaved, .wr_mr_list = wr_mr_list },
		.cap = qp_attr->cap,
		.ops = qp_attr->send_ops_flags,
		.mlx5_ops = mlx5_qp_attr->send_ops_flags,
	};
	mlx5_model.objects++;
	return &(*slot)->public.qp_base;
}

struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
	return queue_slot(qp) ? (struct ibv_qp_ex *)qp : REAL(ibv_qp_to_qp_ex)(qp);
}

struct mlx5dv_qp_ex *mlx5dv_qp_ex_from_ibv_qp_ex(struct ibv_qp_ex *qp)
{
	return &queue_of(qp)->mlx5;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	static const int masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
	};

	if (!queue_slot(qp))
		return REAL(ibv_modify_qp)(qp, attr, mask);
	REQUIRE(attr->qp_state == qp->state + 1 && attr->qp_state <= IBV_QPS_RTS);
	REQUIRE(mask == (IBV_QP_STATE | masks[attr->qp_state]));
	REQUIRE(!(mask & IBV_QP_DEST_QPN) || attr->dest_qp_num == qp->qp_num);
	REQUIRE(!(mask & IBV_QP_AV) || attr->ah_attr.is_global || attr->ah_attr.dlid);
	qp->state = attr->qp_state;
	return 0;
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
	LOCKED;
	struct queue **slot = queue_slot(qp);

	if (!slot)
		return REAL(ibv_destroy_qp)(qp);
	free(*slot);
	*slot = NULL;
	mlx5_model.objects--;
	return 0;
}
