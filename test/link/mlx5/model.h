/*
 * A strict model of mlx5's indirect keys, after mlx5dv_create_mkey(3) and mlx5dv_wr_post(3). It
 * ends the process at any use that those forbid, or that libmlx5 would get wrong in silence.
 *
 * Built as libmlx5.so.1, it stands in for the real library. Linked to a test, it gives a device of
 * its own. Preloaded, it adds indirect keys to Soft-RoCE, between endpoints of one process.
 */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

enum mlx5_model_fault {
	MLX5_MODEL_SOUND,
	MLX5_MODEL_NOT_MLX5,
	MLX5_MODEL_NO_DEVX,
	MLX5_MODEL_NO_QP,
	MLX5_MODEL_NO_KEYS,
	MLX5_MODEL_NO_NESTING,
	MLX5_MODEL_WRONG_STRIDE,
	MLX5_MODEL_ERROR,
	MLX5_MODEL_SILENT,
	MLX5_MODEL_FAULTS
};

struct mlx5_model {
	enum mlx5_model_fault fault;
	unsigned int objects; /* keys, regions, queue pairs and completion queues alive */
	unsigned int programmed;
	struct ibv_device device;
};

extern struct mlx5_model mlx5_model;

/* What a peer's RDMA read or write does with a key. False if the device would refuse it. */
bool mlx5_model_access(uint32_t rkey, uint64_t addr, void *data, size_t len, bool write);
