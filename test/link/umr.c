/* Indirect keys, against the model of mlx5. */
#include "link/verbs/umr.h"

#include <stdlib.h>

#include "../lib/unit.h"
#include "../mem/specimen.h"
#include "base/log.h"
#include "link/verbs/mlx5.h"
#include "link/verbs/umr_plan.h"
#include "mlx5/model.h"

#define ALL_ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)

static const struct specimen_maker maker = { sluice_shape_strided, sluice_shape_indexed,
					     sluice_shape_put };
static struct ibv_pd pd;
static struct sluice_device device = { .info = { .name = "mlx5_model", .port = 1 }, .pd = &pd };
static char said[512];

static void remember(const char *message)
{
	snprintf(said, sizeof(said), "%s", message);
}

static struct sluice_umr *open_with(enum mlx5_model_fault fault)
{
	mlx5_model.fault = fault;
	device.context = pd.context = sluice_mlx5_open_device(&mlx5_model.device);
	return sluice_umr_open(&device);
}

static int setup(void **state)
{
	*state = open_with(MLX5_MODEL_SOUND);
	return !*state;
}

static int teardown(void **state)
{
	sluice_umr_close(*state);
	return (int)mlx5_model.objects;
}

static struct ibv_mr *pin(void *start, size_t len)
{
	return (ibv_reg_mr)(&pd, start, len, ALL_ACCESS);
}

static void unpin(struct sluice_umr *umr, struct ibv_mr *region)
{
	sluice_umr_forget(umr, region->lkey);
	ibv_dereg_mr(region);
}

/* NULL if the layout has too many irregular blocks. */
static struct sluice_window *show(struct sluice_umr *umr, struct specimen *specimen, uint64_t *seed,
				  struct ibv_mr **region)
{
	struct iovec iov[SLUICE_IOV_LIMIT];
	uint32_t lkeys[SLUICE_IOV_LIMIT];
	struct sluice_layout layout;
	size_t count;

	specimen_allocate(specimen, seed);
	*region = pin(specimen->base + specimen->low, specimen->high - specimen->low);
	for (size_t i = 0; i < SLUICE_IOV_LIMIT; i++)
		lkeys[i] = (*region)->lkey;
	count = specimen_iovecs(specimen, iov, SLUICE_IOV_LIMIT - 1);
	if (count < SLUICE_IOV_LIMIT && specimen_random(seed, 2)) {
		iov[count] = (struct iovec){ 0 };
		sluice_layout_iovec(&layout, iov, count + 1);
	} else {
		sluice_layout_shaped(&layout, specimen->base, specimen->shape);
	}
	return sluice_umr_get(umr, &layout, lkeys, ALL_ACCESS);
}

static void random_layouts_arrive_exactly(void **state)
{
	unsigned int moved = 0;

	for (uint64_t seed = 1, n = 0; n < 400; n++) {
		size_t len = (1 + specimen_random(&seed, 400)) * (1 + specimen_random(&seed, 200));
		struct sluice_window *windows[2];
		struct ibv_mr *regions[2];
		struct specimen ends[2];
		char *wire = malloc(len);

		for (int i = 0; i < 2; i++) {
			specimen_make(&ends[i], &maker, &seed, len, true);
			windows[i] = show(*state, &ends[i], &seed, &regions[i]);
			assert_true(windows[i] || ends[i].shape->blocks > SLUICE_UMR_ENTRIES);
		}
		if (windows[0] && windows[1]) {
			assert_true(mlx5_model_access(windows[0]->rkey, 0, wire, len, false));
			assert_true(mlx5_model_access(windows[1]->rkey, 0, wire, len, true));
			assert_false(mlx5_model_access(windows[1]->rkey, len, wire, 1, true));
			specimen_expect(&ends[1], &ends[0], len);
			moved++;
		}
		for (int i = 0; i < 2; i++) {
			assert_true(specimen_intact(&ends[i]));
			if (windows[i])
				sluice_umr_put(*state, windows[i]);
			unpin(*state, regions[i]);
			specimen_free(&ends[i]);
		}
		free(wire);
	}
	assert_true(moved > 300);
}

static struct sluice_window *show_strided(struct sluice_umr *umr, const struct ibv_mr *region,
					  ptrdiff_t offset, size_t count, ptrdiff_t stride,
					  unsigned int access)
{
	struct sluice_window *window;
	struct sluice_layout layout;
	struct sluice_shape *shape;

	assert_int_equal(sluice_shape_strided(&(struct sluice_part){ offset, 8, NULL }, count,
					      stride, &shape),
			 0);
	sluice_layout_shaped(&layout, region->addr, shape);
	window = sluice_umr_get(umr, &layout, &region->lkey, access);
	sluice_shape_put(shape);
	return window;
}

static void strides_past_16_bits_become_lists(void **state)
{
	const size_t len = 1025 * (size_t)65536;
	char *memory = calloc(len, 1), wire[8];
	struct ibv_mr *region = pin(memory, len);

	for (ptrdiff_t stride = 65535; stride <= 65536; stride++) {
		unsigned int before = mlx5_model.programmed;
		struct sluice_window *window =
			show_strided(*state, region, 0, 1024, stride, ALL_ACCESS);

		assert_int_equal(mlx5_model.programmed - before, stride == 65535 ? 1 : 33);
		memcpy(memory + 1023 * stride, "the last", 8);
		assert_true(mlx5_model_access(window->rkey, 1023 * sizeof(wire), wire, 8, false));
		assert_memory_equal(wire, "the last", 8);
		sluice_umr_put(*state, window);
	}
	assert_null(show_strided(*state, region, 0, 1025, 65536, ALL_ACCESS));
	unpin(*state, region);
	free(memory);
}

static void a_window_is_reused_with_the_same_rights_only(void **state)
{
	char memory[4096] = { 0 }, byte = 1;
	struct ibv_mr *region = pin(memory, sizeof(memory));
	struct sluice_window *first =
		show_strided(*state, region, 0, 64, 32, IBV_ACCESS_REMOTE_READ);
	unsigned int programmed = mlx5_model.programmed;
	uint32_t rkey = first->rkey;
	struct sluice_window *second;

	assert_false(mlx5_model_access(rkey, 0, &byte, 1, true));
	sluice_umr_put(*state, first);
	assert_ptr_equal(show_strided(*state, region, 0, 64, 32, IBV_ACCESS_REMOTE_READ), first);
	assert_int_equal(mlx5_model.programmed, programmed);
	second = show_strided(*state, region, 0, 64, 32, ALL_ACCESS);
	assert_ptr_not_equal(second, first);
	sluice_umr_put(*state, first);
	sluice_umr_put(*state, second);
	sluice_umr_forget(*state, region->lkey);
	assert_false(mlx5_model_access(rkey, 0, &byte, 1, false));
	ibv_dereg_mr(region);
}

static void only_idle_windows_make_room(void **state)
{
	static struct sluice_window *held[1000];
	char memory[4096] = { 42 }, byte;
	struct ibv_mr *region = pin(memory, sizeof(memory));
	ptrdiff_t count = 0;

	while ((held[count] = show_strided(*state, region, count, 64, 32, ALL_ACCESS)))
		assert_true(++count < (ptrdiff_t)ARRAY_SIZE(held));
	sluice_umr_put(*state, held[7]);
	held[7] = show_strided(*state, region, count, 64, 32, ALL_ACCESS);
	assert_non_null(held[7]);
	assert_true(held[0] && mlx5_model_access(held[0]->rkey, 0, &byte, 1, false) && byte == 42);
	while (count)
		sluice_umr_put(*state, held[--count]);
	unpin(*state, region);
}

static void a_later_error_ends_its_use(void **state)
{
	char memory[4096];
	struct ibv_mr *region = pin(memory, sizeof(memory));

	mlx5_model.fault = MLX5_MODEL_ERROR;
	assert_null(show_strided(*state, region, 0, 64, 32, ALL_ACCESS));
	assert_contains(said, "stopped programming");
	mlx5_model.fault = MLX5_MODEL_SOUND;
	assert_null(show_strided(*state, region, 0, 64, 32, ALL_ACCESS));
	unpin(*state, region);
}

static void the_self_test_finds_every_fault(void **state)
{
	for (int fault = MLX5_MODEL_SOUND + 1; fault < MLX5_MODEL_FAULTS; fault++) {
		assert_null(open_with(fault));
		assert_int_equal(mlx5_model.objects, 0);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(random_layouts_arrive_exactly, setup, teardown),
		cmocka_unit_test_setup_teardown(strides_past_16_bits_become_lists, setup, teardown),
		cmocka_unit_test_setup_teardown(a_window_is_reused_with_the_same_rights_only, setup,
						teardown),
		cmocka_unit_test_setup_teardown(only_idle_windows_make_room, setup, teardown),
		cmocka_unit_test_setup_teardown(a_later_error_ends_its_use, setup, teardown),
		cmocka_unit_test(the_self_test_finds_every_fault),
	};

	sluice_log_redirect(remember);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
