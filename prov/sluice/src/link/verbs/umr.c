/* Windows: indirect keys, kept programmed for as long as there is room, and their self-test. */
#include "link/verbs/umr.h"

#include <errno.h>
#include <stdlib.h>

#include "base/list.h"
#include "base/log.h"
#include "link/verbs/umr_queue.h"
#include "mem/shape.h"

/* Making a key is a slow firmware command, so keys are reused. Enough for 16 maximal windows. */
#define MAX_KEYS (16 * (SLUICE_UMR_ENTRIES + 1))
#define ALL_ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)

struct window {
	struct sluice_window public;
	struct sluice_list link;
	unsigned int holders, access;
	uint32_t key_count, leaf_count, entry_count;
	struct mlx5dv_mkey *keys[SLUICE_UMR_ENTRIES + 1];
	struct sluice_umr_leaf leaves[SLUICE_UMR_ENTRIES];
	struct sluice_umr_entry entries[];
};

struct sluice_umr {
	const struct sluice_mlx5 *mlx5;
	struct sluice_device *device;
	struct sluice_umr_queue queue;
	int err;		    /* the queue's first error; it ends all programming */
	struct sluice_list windows; /* the most recently used first */
	size_t key_count, spare_count;
	struct mlx5dv_mkey *spares[MAX_KEYS];
	struct sluice_umr_plan plan;
};

static void window_close(struct sluice_umr *umr, struct window *window)
{
	if (!umr->err)
		umr->err =
			sluice_umr_queue_invalidate(&umr->queue, window->keys, window->key_count);
	while (window->key_count) {
		struct mlx5dv_mkey *key = window->keys[--window->key_count];

		if (umr->err)
			umr->mlx5->destroy_mkey(key);
		else
			umr->spares[umr->spare_count++] = key;
	}
	sluice_list_remove(&window->link);
	free(window);
}

static bool window_shows(const struct window *window, const struct sluice_umr_plan *plan,
			 unsigned int access)
{
	return window->access == access && window->leaf_count == plan->leaf_count &&
	       window->entry_count == plan->entry_count &&
	       !memcmp(window->entries, plan->entries,
		       plan->entry_count * sizeof(*plan->entries)) &&
	       !memcmp(window->leaves, plan->leaves, plan->leaf_count * sizeof(*plan->leaves));
}

static bool make_spare(struct sluice_umr *umr)
{
	struct mlx5dv_mkey_init_attr attr = { .pd = umr->device->pd,
					      .create_flags = MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT,
					      .max_entries = SLUICE_UMR_ENTRIES };
	struct mlx5dv_mkey *key = umr->key_count < MAX_KEYS ? umr->mlx5->create_mkey(&attr) : NULL;

	if (key) {
		umr->spares[umr->spare_count++] = key;
		umr->key_count++;
	}
	return key;
}

static bool close_oldest(struct sluice_umr *umr)
{
	for (struct sluice_list *at = umr->windows.prev; at != &umr->windows; at = at->prev) {
		struct window *window = container_of(at, struct window, link);

		if (!window->holders) {
			window_close(umr, window);
			return true;
		}
	}
	return false;
}

static struct window *window_open(struct sluice_umr *umr, unsigned int access)
{
	const struct sluice_umr_plan *plan = &umr->plan;
	size_t entry_bytes = plan->entry_count * sizeof(*plan->entries);
	uint32_t key_count = plan->leaf_count + (plan->leaf_count > 1);
	struct window *window;

	while (!umr->err && umr->spare_count < key_count) {
		if (!make_spare(umr) && !close_oldest(umr))
			return NULL;
	}
	window = umr->err ? NULL : malloc(sizeof(*window) + entry_bytes);
	if (!window)
		return NULL;
	*window = (struct window){ .access = access,
				   .leaf_count = plan->leaf_count,
				   .entry_count = plan->entry_count };
	memcpy(window->leaves, plan->leaves, plan->leaf_count * sizeof(*plan->leaves));
	memcpy(window->entries, plan->entries, entry_bytes);
	while (window->key_count < key_count) {
		struct mlx5dv_mkey *key = umr->spares[--umr->spare_count];

		window->keys[window->key_count++] = key;
		window->public = (struct sluice_window){ key->lkey, key->rkey };
	}
	sluice_list_prepend(&umr->windows, &window->link);
	umr->err = sluice_umr_queue_program(&umr->queue, plan, window->keys, access);
	if (!umr->err)
		return window;
	window_close(umr, window);
	return NULL;
}

static struct window *window_find(struct sluice_umr *umr, const struct sluice_layout *layout,
				  const uint32_t *lkeys, unsigned int access)
{
	struct window *window;

	if (!sluice_umr_plan(&umr->plan, layout, lkeys))
		return NULL;
	sluice_list_for_each(&umr->windows, window, link) {
		if (window_shows(window, &umr->plan, access)) {
			sluice_list_remove(&window->link);
			sluice_list_prepend(&umr->windows, &window->link);
			return window;
		}
	}
	return window_open(umr, access);
}

struct sluice_window *sluice_umr_get(struct sluice_umr *umr, const struct sluice_layout *layout,
				     const uint32_t *lkeys, unsigned int access)
{
	struct window *window = window_find(umr, layout, lkeys, access);

	if (window) {
		window->holders++;
		return &window->public;
	}
	if (umr->err)
		sluice_log_once(
			"%s stopped programming indirect keys (%s), so other schemes take "
			"over; unset FI_SLUICE_UMR and FI_SLUICE_LAYOUT to avoid the attempt",
			umr->device->info.name, strerror(-umr->err));
	return NULL;
}

void sluice_umr_put(struct sluice_umr *umr, struct sluice_window *window)
{
	container_of(window, struct window, public)->holders--;
}

void sluice_umr_forget(struct sluice_umr *umr, uint32_t lkey)
{
	struct window *window;

	sluice_list_for_each_safe(&umr->windows, window, link) {
		for (uint32_t i = 0; i < window->entry_count; i++) {
			if (window->entries[i].lkey == lkey) {
				assert(!window->holders);
				window_close(umr, window);
				break;
			}
		}
	}
}

/* The device copies between `spread` and `packed`; the CPU does the same in a second arena. */
struct arena {
	char spread[8192], packed[4096];
};

static int test_copy(struct sluice_umr *umr, struct sluice_shape *shape,
		     const struct ibv_mr *region, bool scatter, bool remote)
{
	struct arena *seen = region->addr, *expected = seen + 1;
	struct ibv_sge plain = { (uintptr_t)seen->packed, shape->len, region->lkey };
	struct sluice_layout layout;
	struct window *window;

	for (size_t i = 0; i < sizeof(*seen); i++)
		((char *)seen)[i] = ((char *)expected)[i] = (char)(i % 251 + scatter + 2 * remote);
	if (scatter)
		sluice_shape_scatter(shape, expected->spread, 0, expected->packed, shape->len);
	else
		sluice_shape_gather(shape, expected->spread, 0, expected->packed, shape->len);
	sluice_layout_shaped(&layout, seen->spread, shape);
	window = window_find(umr, &layout, &region->lkey, ALL_ACCESS);
	if (!window)
		return umr->err ? umr->err : -EOPNOTSUPP;
	if (remote)
		umr->err =
			sluice_umr_queue_copy(&umr->queue, scatter, plain, 0, window->public.rkey);
	else
		umr->err = sluice_umr_queue_copy(
			&umr->queue, !scatter,
			(struct ibv_sge){ 0, shape->len, window->public.lkey }, plain.addr,
			region->rkey);
	if (umr->err)
		return umr->err;
	return memcmp(seen, expected, sizeof(*seen)) ? -EBADMSG : 0;
}

/* Uses a key from both sides, in both directions, then frees it for the next test to reuse. */
static int test_shape(struct sluice_umr *umr, const struct ibv_mr *region, struct sluice_part part,
		      size_t count, ptrdiff_t stride)
{
	struct sluice_shape *shape = NULL;
	int err = sluice_shape_strided(&part, count, stride, &shape);

	for (int way = 0; way < 4 && !err; way++)
		err = test_copy(umr, shape, region, way & 1, way & 2);
	sluice_umr_forget(umr, region->lkey);
	sluice_shape_put(shape);
	return err ? err : umr->err;
}

static int self_test(struct sluice_umr *umr)
{
	const struct sluice_part unequal[] = { { 3, 5, NULL }, { 20, 24, NULL } };
	struct arena *arenas = malloc(2 * sizeof(*arenas));
	struct sluice_part pair = { 0 };
	struct ibv_mr *region;
	int err;

	region = arenas ? (ibv_reg_mr)(umr->device->pd, arenas, sizeof(*arenas), ALL_ACCESS) : NULL;
	err = region ? sluice_shape_indexed(unequal, ARRAY_SIZE(unequal), &pair.inner) : -ENOMEM;
	/* Repeated entries; a list; and, as strides cannot be negative, a list of lists. */
	if (!err)
		err = test_shape(umr, region, pair, 100, 72);
	if (!err)
		err = test_shape(umr, region, pair, SLUICE_UMR_ENTRIES / 2, 200);
	pair.offset = 8000;
	if (!err)
		err = test_shape(umr, region, pair, 100, -72);
	sluice_shape_put(pair.inner);
	if (region)
		ibv_dereg_mr(region);
	free(arenas);
	return err;
}

struct sluice_umr *sluice_umr_open(struct sluice_device *device)
{
	const struct sluice_mlx5 *mlx5 = sluice_mlx5_load();
	const char *cause = mlx5 ? "it is not an mlx5 device" : "libmlx5.so.1 cannot be loaded";
	struct sluice_umr *umr;
	int err = -ENOMEM;

	if (mlx5 && mlx5->is_supported(device->context->device)) {
		umr = calloc(1, sizeof(*umr));
		if (umr) {
			umr->mlx5 = mlx5;
			umr->device = device;
			sluice_list_init(&umr->windows);
			err = sluice_umr_queue_open(&umr->queue, mlx5, device);
			err = err ? err : self_test(umr);
			if (!err)
				return umr;
			sluice_umr_close(umr);
		}
		cause = err == -EBADMSG ? "the self-test's data arrived wrong" : strerror(-err);
	}
	sluice_log_once_per_node("umr",
				 "the umr scheme cannot work on %s (%s), so others take its place; "
				 "unset FI_SLUICE_UMR and FI_SLUICE_LAYOUT",
				 device->info.name, cause);
	return NULL;
}

void sluice_umr_close(struct sluice_umr *umr)
{
	struct window *window;

	sluice_umr_queue_close(&umr->queue);
	umr->err = -ESHUTDOWN; /* so that keys are destroyed, not invalidated */
	sluice_list_for_each_safe(&umr->windows, window, link)
		window_close(umr, window);
	while (umr->spare_count)
		umr->mlx5->destroy_mkey(umr->spares[--umr->spare_count]);
	free(umr);
}
