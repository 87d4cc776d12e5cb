/* How a device is examined and used, on a mocked one with one port. */
#include "link/verbs/port.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../lib/unit.h"
#include "base/log.h"
#include "base/settings.h"
#include "link/verbs/device.h"

static struct ibv_device fake = { .name = "fake0", .transport_type = IBV_TRANSPORT_IB };
static struct ibv_context fake_context = { .device = &fake, .async_fd = -1 };
static struct ibv_port_attr fake_port;
static int destroy_failures, modify_error, query_error;
static unsigned int registered_access;
static enum ibv_fork_status fork_status;
static char said[1024];

static void keep_message(const char *message)
{
	snprintf(said, sizeof(said), "%s", message);
}

/* These stand in front of libibverbs. */
struct ibv_device **(ibv_get_device_list)(int *num_devices)
{
	static struct ibv_device *list[] = { &fake, NULL };

	return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	return &fake_context;
}

int ibv_close_device(struct ibv_context *context)
{
	return 0;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	static struct ibv_pd pd;

	return &pd;
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
	return 0;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
	*device_attr = (struct ibv_device_attr){ .phys_port_cnt = 1 };
	return query_error;
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
	return destroy_failures-- > 0 ? ETIMEDOUT : 0;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
	if (!modify_error)
		qp->state = attr->qp_state;
	return modify_error;
}

int(ibv_query_port)(struct ibv_context *context, uint8_t port_num,
		    struct _compat_ibv_port_attr *port_attr)
{
	memcpy(port_attr, &fake_port, sizeof(fake_port));
	return 0;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port_num, int index, union ibv_gid *gid)
{
	*gid = (union ibv_gid){ .raw = { 0xfe, 0x80, [15] = 1 } };
	return 0;
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	static struct ibv_ah handle;

	return &handle;
}

int ibv_destroy_ah(struct ibv_ah *ah)
{
	return 0;
}

struct ibv_mr *(ibv_reg_mr)(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	registered_access = access;
	return NULL;
}

__attribute__((visibility("default"))) struct ibv_mr *
ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned int access)
{
	assert_int_equal(iova, (uintptr_t)addr);
	registered_access = access;
	return NULL;
}

__attribute__((visibility("default"))) enum ibv_fork_status ibv_is_fork_initialized(void)
{
	return fork_status;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey)
{
	static const uint16_t keys[] = { 0x7fff, 0x8000, 0x8012, 0xffff };

	*pkey = htons(keys[index]);
	return 0;
}

/* The peer's GID differs from the port's in one byte; the first eight are the subnet. */
static bool is_global(uint8_t link_layer, uint8_t flags, int differing_byte)
{
	struct sluice_addr peer = { .lid = 8 };
	struct sluice_device_info info;
	struct sluice_settings settings;
	struct sluice_device *device;
	char why[SLUICE_WHY_TEXT];
	bool global;

	fake_port = (struct ibv_port_attr){ .state = IBV_PORT_ACTIVE,
					    .active_mtu = IBV_MTU_4096,
					    .gid_tbl_len = 1,
					    .lid = 7,
					    .link_layer = link_layer,
					    .flags = flags };
	sluice_settings_default(&settings);
	assert_true(sluice_port_examine(&fake, SLUICE_UNSET, SLUICE_UNSET, &info, why));
	assert_int_equal(sluice_device_get(&info, &device), 0);
	memcpy(peer.gid, info.gid, sizeof(peer.gid));
	peer.gid[differing_byte]++;
	global = sluice_device_destination(device, &settings, &peer)->attr.is_global;
	sluice_device_put(device);
	return global;
}

static void infiniband_needs_it_only_between_subnets(void **state)
{
	assert_false(is_global(IBV_LINK_LAYER_INFINIBAND, 0, 15));
	assert_true(is_global(IBV_LINK_LAYER_INFINIBAND, 0, 7));
}

static void a_virtual_function_needs_it_within_its_subnet(void **state)
{
	assert_true(is_global(IBV_LINK_LAYER_INFINIBAND, IBV_QPF_GRH_REQUIRED, 15));
}

static void roce_always_needs_it(void **state)
{
	assert_true(is_global(IBV_LINK_LAYER_ETHERNET, 0, 15));
}

static void a_queue_pair_that_outlives_its_destruction_is_stopped(void **state)
{
	struct ibv_qp qp = { .context = &fake_context, .state = IBV_QPS_RTS };

	sluice_log_redirect(keep_message);
	destroy_failures = 1;
	assert_false(sluice_device_destroy_qp(&qp));
	assert_int_equal(qp.state, IBV_QPS_ERR);
	assert_contains(said, "fake0 cannot destroy a queue pair");

	/* One that cannot be stopped either is waited for, unless the device has gone. */
	modify_error = ETIMEDOUT;
	destroy_failures = 2;
	assert_true(sluice_device_destroy_qp(&qp));
	destroy_failures = 2;
	query_error = EIO;
	assert_false(sluice_device_destroy_qp(&qp));
	query_error = 0;
}

static struct sluice_device *open_fake(struct sluice_device_info info)
{
	struct sluice_device *device;

	strcpy(info.name, fake.name);
	assert_int_equal(sluice_device_get(&info, &device), 0);
	sluice_log_redirect(keep_message);
	*said = '\0';
	return device;
}

static void completion_queues_spread_over_all_vectors_but_the_first(void **state)
{
	struct sluice_device *device;

	setenv("SLURM_LOCALID", "4", 1);
	device = open_fake((struct sluice_device_info){ 0 });
	fake_context.num_comp_vectors = 4;
	assert_int_equal(sluice_device_vector(device), 2);
	assert_int_equal(sluice_device_vector(device), 3);
	assert_int_equal(sluice_device_vector(device), 1);
	fake_context.num_comp_vectors = 1;
	assert_int_equal(sluice_device_vector(device), 0);
	sluice_device_put(device);
}

static uint16_t pkey_index_among(uint16_t keys)
{
	struct sluice_device_info info;
	char why[SLUICE_WHY_TEXT];

	fake_port = (struct ibv_port_attr){ .state = IBV_PORT_ACTIVE,
					    .active_mtu = IBV_MTU_4096,
					    .gid_tbl_len = 1,
					    .pkey_tbl_len = keys };
	assert_true(sluice_port_examine(&fake, SLUICE_UNSET, SLUICE_UNSET, &info, why));
	return info.pkey_index;
}

static void the_first_full_membership_is_chosen(void **state)
{
	assert_int_equal(pkey_index_among(4), 2);
	assert_int_equal(pkey_index_among(2), 0);
}

static void too_few_address_handles_are_named(void **state)
{
	struct sluice_device *device = open_fake((struct sluice_device_info){ .max_handles = 8 });
	struct sluice_settings settings;

	setenv("OMPI_COMM_WORLD_LOCAL_SIZE", "4", 1);
	sluice_settings_default(&settings);
	for (uint16_t lid = 1; lid <= 3; lid++) {
		struct sluice_addr peer = { .lid = lid };
		struct sluice_destination *destination;

		assert_string_equal(said, "");
		destination = sluice_device_destination(device, &settings, &peer);
		sluice_device_reach(destination, true);
		assert_non_null(destination->handle);
	}
	assert_contains(said, "8 address handles, too few for 4 ranks to reach 3 hosts");
	sluice_device_put(device);
}

static void ordering_is_relaxed_unless_peers_write(void **state)
{
	struct sluice_device *device = open_fake((struct sluice_device_info){ 0 });

	sluice_device_register(device, said, 1, IBV_ACCESS_REMOTE_READ);
	assert_int_equal(registered_access, IBV_ACCESS_REMOTE_READ | IBV_ACCESS_RELAXED_ORDERING);
	sluice_device_register(device, said, 1, IBV_ACCESS_REMOTE_WRITE);
	assert_int_equal(registered_access, IBV_ACCESS_REMOTE_WRITE);
	sluice_device_put(device);
}

static const char *said_at_fork(uint32_t vendor_id, enum ibv_fork_status status)
{
	struct sluice_device *device;
	pid_t child;

	fork_status = status;
	device = open_fake((struct sluice_device_info){ .vendor_id = vendor_id });
	child = fork();
	if (!child)
		_exit(0);
	assert_int_equal(waitpid(child, NULL, 0), child);
	sluice_device_put(device);
	return said;
}

static void a_fork_that_endangers_irdma_is_named(void **state)
{
	assert_string_equal(said_at_fork(0x02c9, IBV_FORK_DISABLED), "");
	assert_string_equal(said_at_fork(0x8086, IBV_FORK_UNNEEDED), "");
	assert_string_equal(said_at_fork(0x8086, IBV_FORK_ENABLED), "");
	assert_contains(said_at_fork(0x8086, IBV_FORK_DISABLED), "RDMAV_FORK_SAFE=1");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(infiniband_needs_it_only_between_subnets),
		cmocka_unit_test(a_virtual_function_needs_it_within_its_subnet),
		cmocka_unit_test(roce_always_needs_it),
		cmocka_unit_test(a_queue_pair_that_outlives_its_destruction_is_stopped),
		cmocka_unit_test(completion_queues_spread_over_all_vectors_but_the_first),
		cmocka_unit_test(the_first_full_membership_is_chosen),
		cmocka_unit_test(too_few_address_handles_are_named),
		cmocka_unit_test(ordering_is_relaxed_unless_peers_write),
		cmocka_unit_test(a_fork_that_endangers_irdma_is_named),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
