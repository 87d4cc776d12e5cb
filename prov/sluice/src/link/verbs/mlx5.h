/* libmlx5's calls, loaded on first use so that the provider does not depend on the library. */
#pragma once

#include <infiniband/mlx5dv.h>

struct sluice_mlx5 {
	__typeof__(mlx5dv_is_supported) *is_supported;
	__typeof__(mlx5dv_open_device) *open_device;
	__typeof__(mlx5dv_create_qp) *create_qp;
	__typeof__(mlx5dv_qp_ex_from_ibv_qp_ex) *qp_ex_from_ibv_qp_ex;
	__typeof__(mlx5dv_create_mkey) *create_mkey;
	__typeof__(mlx5dv_destroy_mkey) *destroy_mkey;
};

/* NULL if the library or one of the calls is missing. */
const struct sluice_mlx5 *sluice_mlx5_load(void);

/* As ibv_open_device(), but with the access that indirect keys need, where the device gives it. */
struct ibv_context *sluice_mlx5_open_device(struct ibv_device *device);
