/* The queue pair, connected to itself, that programs indirect keys. Every call waits. */
#pragma once

#include "link/verbs/mlx5.h"
#include "link/verbs/umr_plan.h"
#include "link/verbs/verbs.h"

struct sluice_umr_queue {
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_qp_ex *requests;
	struct mlx5dv_qp_ex *mlx5_requests;
};

/* All return 0 or a negative errno. After any error the queue is good only for closing. */
int sluice_umr_queue_open(struct sluice_umr_queue *queue, const struct sluice_mlx5 *mlx5,
			  struct sluice_device *device);
void sluice_umr_queue_close(struct sluice_umr_queue *queue);

/* `keys` has one for each leaf and then, if there are several, one that lists them. */
int sluice_umr_queue_program(struct sluice_umr_queue *queue, const struct sluice_umr_plan *plan,
			     struct mlx5dv_mkey *const *keys, unsigned int access);
/* A key must be invalidated before it is programmed again. */
int sluice_umr_queue_invalidate(struct sluice_umr_queue *queue, struct mlx5dv_mkey *const *keys,
				size_t count);
/* An RDMA read or write within this process. */
int sluice_umr_queue_copy(struct sluice_umr_queue *queue, bool write, struct ibv_sge local,
			  uint64_t remote_addr, uint32_t rkey);
