/* Loads libmlx5. It stays loaded, as libibverbs keeps its drivers. */
#include "link/verbs/mlx5.h"

#include <dlfcn.h>
#include <pthread.h>

static struct sluice_mlx5 calls;
static bool loaded;

static void load(void)
{
	void *library = dlopen("libmlx5.so.1", RTLD_NOW | RTLD_LOCAL);

#define FIND(call) (calls.call = dlsym(library, "mlx5dv_" #call))
	loaded = library && FIND(is_supported) && FIND(open_device) && FIND(create_qp) &&
		 FIND(qp_ex_from_ibv_qp_ex) && FIND(create_mkey) && FIND(destroy_mkey);
#undef FIND
}

const struct sluice_mlx5 *sluice_mlx5_load(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, load);
	return loaded ? &calls : NULL;
}

struct ibv_context *sluice_mlx5_open_device(struct ibv_device *device)
{
	struct mlx5dv_context_attr attr = { .flags = MLX5DV_CONTEXT_FLAGS_DEVX };
	const struct sluice_mlx5 *mlx5 = sluice_mlx5_load();
	struct ibv_context *context = NULL;

	if (mlx5 && mlx5->is_supported(device))
		context = mlx5->open_device(device, &attr);
	return context ? context : ibv_open_device(device);
}
