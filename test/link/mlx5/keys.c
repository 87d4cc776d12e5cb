/* The mlx5 model's device: its regions, its indirect keys, and the data that they move. */
#include "state.h"

struct mlx5_model mlx5_model = { .device.name = "mlx5_model" };

pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
struct key *keys[MAX_KEYS];
struct ibv_context_ops real_ops;
static struct ibv_context own_contexts[2]; /* without and with DEVX */

static struct key *key_new(struct ibv_pd *pd)
{
	static unsigned int made;
	size_t slot = 0;

	while (slot < MAX_KEYS && keys[slot])
		slot++;
	REQUIRE(slot < MAX_KEYS && (keys[slot] = calloc(1, sizeof(struct key))));
	keys[slot]->pd = pd;
	keys[slot]->public.lkey = keys[slot]->public.rkey = FIRST_KEY + made++;
	mlx5_model.objects++;
	return keys[slot];
}

static struct key **key_slot(uint32_t number)
{
	for (struct key **slot = keys; slot < keys + MAX_KEYS; slot++) {
		if (*slot && ((*slot)->public.lkey == number || (*slot)->public.rkey == number))
			return slot;
	}
	return NULL;
}

struct key *key_find(uint32_t number)
{
	struct key **slot = key_slot(number);

	return slot ? *slot : NULL;
}

static void key_free(uint32_t number)
{
	struct key **slot = key_slot(number);

	REQUIRE(slot);
	free(*slot);
	*slot = NULL;
	mlx5_model.objects--;
}

/* Rights are checked at every level, and no key is used before its completion has been seen. */
static bool key_access(uint32_t number, uint64_t addr, char *data, size_t len, unsigned int access,
		       int level)
{
	const struct key *key = key_find(number);
	uint64_t period;

	if (!key || !key->valid || (access & ~key->access) || addr < key->start || len > key->len ||
	    addr - key->start > key->len - len)
		return false;
	if (key->region) {
		if (access & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE))
			memcpy((void *)addr, data, len);
		else
			memcpy(data, (void *)addr, len);
		return true;
	}
	REQUIRE(!key->pending && level < MAX_LEVELS);
	if (level && mlx5_model.fault == MLX5_MODEL_NO_NESTING)
		return false;
	period = key->len / key->repeat;
	while (len) {
		const struct mlx5dv_mr_interleaved *entry = key->entries;
		uint64_t offset = addr % period, stride, piece;

		for (; offset >= entry->bytes_count; entry++)
			offset -= entry->bytes_count;
		stride = entry->bytes_count + entry->bytes_skip -
			 (mlx5_model.fault == MLX5_MODEL_WRONG_STRIDE);
		piece = sluice_min(len, entry->bytes_count - offset);
		if (!key_access(entry->lkey, entry->addr + addr / period * stride + offset, data,
				piece, access, level + 1))
			return false;
		addr += piece;
		data += piece;
		len -= piece;
	}
	return true;
}

bool mlx5_model_access(uint32_t rkey, uint64_t addr, void *data, size_t len, bool write)
{
	LOCKED;

	return key_access(rkey, addr, data, len,
			  write ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_READ, 0);
}

bool request_run(const struct ibv_send_wr *request)
{
	bool write = request->opcode != IBV_WR_RDMA_READ, good = true;
	uint64_t remote = request->wr.rdma.remote_addr;

	for (int i = 0; i < request->num_sge && good; i++) {
		const struct ibv_sge *sge = &request->sg_list[i];
		char *data = malloc(sge->length);

		REQUIRE(sge->length && data);
		good = (!write || key_access(sge->lkey, sge->addr, data, sge->length, 0, 0)) &&
		       mlx5_model_access(request->wr.rdma.rkey, remote, data, sge->length, write) &&
		       (write || key_access(sge->lkey, sge->addr, data, sge->length,
					    IBV_ACCESS_LOCAL_WRITE, 0));
		remote += sge->length;
		free(data);
	}
	return good;
}

/* On a real queue pair, the model moves the data, and an empty request brings the completion. */
int post_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **bad)
{
	LOCKED;

	for (; request; request = request->next) {
		struct ibv_send_wr one = *request;
		bool rdma = one.opcode == IBV_WR_RDMA_READ || one.opcode == IBV_WR_RDMA_WRITE ||
			    one.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
		bool indirect = rdma && one.wr.rdma.rkey >= FIRST_KEY;
		int err;

		for (int i = 0; i < one.num_sge && !(one.send_flags & IBV_SEND_INLINE); i++)
			indirect |= one.sg_list[i].lkey >= FIRST_KEY;
		if (indirect) {
			REQUIRE(rdma && request_run(&one));
			one.num_sge = 0;
			one.wr.rdma.rkey = 0;
		}
		one.next = NULL;
		err = real_ops.post_send(qp, &one, bad);
		if (err) {
			*bad = request;
			return err;
		}
	}
	return 0;
}

bool mlx5dv_is_supported(struct ibv_device *device)
{
	return mlx5_model.fault != MLX5_MODEL_NOT_MLX5;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	if (device != &mlx5_model.device)
		return REAL(ibv_open_device)(device);
	own_contexts[0].device = device;
	own_contexts[0].ops.poll_cq = poll_cq;
	return own_contexts;
}

struct ibv_context *mlx5dv_open_device(struct ibv_device *device, struct mlx5dv_context_attr *attr)
{
	struct ibv_context *context;

	REQUIRE(mlx5dv_is_supported(device));
	REQUIRE(attr->flags == MLX5DV_CONTEXT_FLAGS_DEVX && !attr->comp_mask);
	context = mlx5_model.fault == MLX5_MODEL_NO_DEVX ? NULL : ibv_open_device(device);
	if (!context)
		return NULL;
	if (is_own(context)) {
		own_contexts[1] = *context;
		context = &own_contexts[1];
	} else {
		real_ops = context->ops;
	}
	context->ops.poll_cq = poll_cq;
	context->ops.post_send = post_send;
	return context;
}

static struct ibv_mr *region_add(struct ibv_mr *region, unsigned int access)
{
	LOCKED;
	struct key *key;

	if (!region)
		return NULL;
	key = key_new(region->pd);
	if (is_own(region->context))
		region->lkey = region->rkey = key->public.lkey;
	key->public = (struct mlx5dv_mkey){ region->lkey, region->rkey };
	key->region = region;
	key->access = access;
	key->start = (uintptr_t)region->addr;
	key->len = region->length;
	key->valid = true;
	return region;
}

struct ibv_mr *(ibv_reg_mr)(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	struct ibv_mr *region;

	if (!is_own(pd->context))
		return region_add(REAL(ibv_reg_mr)(pd, addr, length, access), access);
	REQUIRE(region = malloc(sizeof(*region)));
	*region =
		(struct ibv_mr){ .context = pd->context, .pd = pd, .addr = addr, .length = length };
	return region_add(region, access);
}

/* libibverbs may call one of these from the other. */
struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
				unsigned int access)
{
	return region_add(REAL(ibv_reg_mr_iova2)(pd, addr, length, iova, access), access);
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
	LOCKED;

	for (size_t k = 0; k < MAX_KEYS; k++) {
		for (size_t i = 0; keys[k] && keys[k]->valid && i < keys[k]->count; i++)
			REQUIRE(keys[k]->entries[i].lkey != mr->lkey);
	}
	while (key_find(mr->lkey))
		key_free(mr->lkey);
	if (!is_own(mr->context))
		return REAL(ibv_dereg_mr)(mr);
	free(mr);
	return 0;
}

struct mlx5dv_mkey *mlx5dv_create_mkey(struct mlx5dv_mkey_init_attr *attr)
{
	LOCKED;
	struct key *key;

	REQUIRE(attr->create_flags == MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT);
	REQUIRE(attr->max_entries && attr->max_entries <= MAX_ENTRIES);
	if (!has_devx(attr->pd->context) || mlx5_model.fault == MLX5_MODEL_NO_KEYS) {
		errno = EOPNOTSUPP;
		return NULL;
	}
	key = key_new(attr->pd);
	key->max_entries = attr->max_entries;
	return &key->public;
}

int mlx5dv_destroy_mkey(struct mlx5dv_mkey *mkey)
{
	LOCKED;

	key_free(mkey->lkey);
	return 0;
}
