/*
 * Fabrics as they really are, as an application sees them. In the guest, where node a is the first
 * rank of its host and node b the second, so that all they say crosses the wire from v0 to v1.
 */
#include <arpa/inet.h>
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <linux/if_packet.h>
#include <net/ethernet.h>
#include <net/if.h>
#include <netinet/ip.h>
#include <netinet/udp.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../ofi/rig.h"

#define SMALL 100
#define LARGE 200000 /* enough for an RC queue pair */
#define ROCE_PORT 4791

enum {
	SENT = 1,
	RECEIVED
};

static struct ibv_qp *newest_ud_qp, *unfixable_qp;
static struct ibv_context *unfixable_device;

/* Stands in front of libibverbs, to find a queue pair and to play a driver that has failed. */
__attribute__((visibility("default"))) int ibv_modify_qp(struct ibv_qp *qp,
							 struct ibv_qp_attr *attr, int mask)
{
	typeof(ibv_modify_qp) *real = dlsym(RTLD_NEXT, "ibv_modify_qp");

	if (qp->qp_type == IBV_QPT_UD)
		newest_ud_qp = qp;
	if ((qp == unfixable_qp || qp->context == unfixable_device) &&
	    attr->qp_state != IBV_QPS_ERR)
		return EIO;
	return real(qp, attr, mask);
}

static void break_newest_ud_qp(void)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR };

	assert_int_equal(ibv_modify_qp(newest_ud_qp, &attr, IBV_QP_STATE), 0);
}

static void shell(const char *command)
{
	assert_int_equal(system(command), 0); /* NOLINT(cert-env33-c) */
}

static struct node *open_rank(const char *local_rank)
{
	setenv("SLURM_LOCALID", local_rank, 1);
	return node_open((struct node_options){ .tx_flags = FI_DELIVERY_COMPLETE });
}

static void introduce(void)
{
	a->addr = node_insert(b, a->name);
	b->addr = node_insert(a, b->name);
}

static void open_ranks(void)
{
	a = open_rank("0");
	b = open_rank("1");
	introduce();
}

static void *start_transfer(struct node *from, struct node *to, size_t len)
{
	void *in = rig_buffer(len);

	post(fi_trecv(to->ep, in, len, NULL, from->addr, 0, 0, CONTEXT(RECEIVED)));
	post(fi_tsend(from->ep, rig_pattern(len, len), len, NULL, to->addr, 0, CONTEXT(SENT)));
	return in;
}

static void finish_transfer(struct node *from, struct node *to, const void *in, size_t len)
{
	await(from, SENT);
	await(to, RECEIVED);
	assert_pattern(in, len, len);
}

static void talk(void)
{
	finish_transfer(a, b, start_transfer(a, b, SMALL), SMALL);
	finish_transfer(a, b, start_transfer(a, b, LARGE), LARGE);
	finish_transfer(b, a, start_transfer(b, a, LARGE), LARGE);
}

/* The endpoints go first, since they say goodbye over the wire as it is. */
static int tidy_up(void **state)
{
	static const char *const settings[] = { "SLURM_LOCALID",     "FI_SLUICE_TCLASS",
						"FI_SLUICE_CREDITS", "FI_SLUICE_POOL_DIR",
						"FI_SLUICE_MTU",     "FI_SLUICE_TIMEOUT" };

	rig_teardown(state);
	unfixable_qp = NULL;
	unfixable_device = NULL;
	for (size_t i = 0; i < ARRAY_SIZE(settings); i++)
		unsetenv(settings[i]);
	setenv("FI_SLUICE_LINKS", "verbs", 1);
	setenv("FI_SLUICE_IFACE", "lo", 1);
	if (*state)
		shell(*state);
	return 0;
}

/* The devices that fi_getinfo() offers, as "rxe0 rxe1 ". */
static const char *offered(uint64_t caps, const char *domain)
{
	struct fi_info *hints = fi_allocinfo(), *list;
	static char names[256];
	int len = 0;

	hints->caps = caps;
	hints->domain_attr->name = domain ? strdup(domain) : NULL;
	assert_int_equal(fi_getinfo(RIG_API, NULL, NULL, 0, hints, &list), 0);
	for (struct fi_info *info = list; info; info = info->next) {
		assert_non_null(info->nic);
		assert_string_equal(info->nic->device_attr->name, info->domain_attr->name);
		assert_int_equal(info->nic->link_attr->mtu, 4096);
		len += snprintf(names + len, sizeof(names) - len, "%s ", info->domain_attr->name);
	}
	fi_freeinfo(list);
	fi_freeinfo(hints);
	return names;
}

static void each_device_is_a_domain_but_a_rank_is_offered_its_own(void **state)
{
	assert_string_equal(offered(FI_TAGGED, NULL), "rxe0 rxe1 ");
	setenv("SLURM_LOCALID", "1", 1);
	assert_string_equal(offered(0, NULL), "rxe1 rxe0 ");
	assert_string_equal(offered(FI_TAGGED, NULL), "rxe1 ");
	assert_string_equal(offered(FI_TAGGED, "rxe0"), "rxe0 ");
}

static int tap_wire(void)
{
	struct sockaddr_ll wire = { .sll_family = AF_PACKET,
				    .sll_protocol = htons(ETH_P_IP),
				    .sll_ifindex = (int)if_nametoindex("v1") };
	int tap = socket(AF_PACKET, SOCK_DGRAM | SOCK_NONBLOCK, 0);

	setsockopt(tap, SOL_SOCKET, SO_RCVBUFFORCE, &(int){ 8 << 20 }, sizeof(int));
	assert_int_equal(bind(tap, (struct sockaddr *)&wire, sizeof(wire)), 0);
	return tap;
}

static void ranks_spread_with_a_pool_for_each_device_and_keep_their_class(void **state)
{
	struct {
		struct iphdr ip;
		struct udphdr udp;
	} packet;
	size_t bytes = 0;
	int tap = tap_wire();

	assert_int_equal(mkdir("pools", 0700), 0);
	setenv("FI_SLUICE_POOL_DIR", "pools", 1);
	setenv("FI_SLUICE_CREDITS", "32", 1);
	setenv("FI_SLUICE_TCLASS", "104", 1);
	open_ranks();
	assert_string_equal(a->info->domain_attr->name, "rxe0");
	assert_string_equal(b->info->domain_attr->name, "rxe1");
	assert_int_equal(count_entries("pools"), 2);
	talk();
	while (recv(tap, &packet, sizeof(packet), 0) == sizeof(packet)) {
		if (packet.ip.protocol != IPPROTO_UDP || packet.udp.dest != htons(ROCE_PORT))
			continue;
		assert_int_equal(packet.ip.tos, 104);
		bytes += ntohs(packet.ip.tot_len);
	}
	close(tap);
	assert_true(bytes > LARGE);
}

/* To this node, the machine is another, and has no RDMA device. */
static struct node *open_plain_host(void)
{
	static const char *const hidden[] = { "/sys/class/infiniband", "/dev/infiniband",
					      "/sys/class/infiniband_verbs" };
	const char *boot_id = "/proc/sys/kernel/random/boot_id";
	struct node *node;

	assert_int_equal(mount("/proc/sys/kernel/random/uuid", boot_id, NULL, MS_BIND, NULL), 0);
	for (size_t i = 0; i < ARRAY_SIZE(hidden); i++)
		assert_int_equal(mount("none", hidden[i], "tmpfs", 0, NULL), 0);
	node = open_rank("0");
	for (size_t i = 0; i < ARRAY_SIZE(hidden); i++)
		assert_int_equal(umount(hidden[i]), 0);
	assert_int_equal(umount(boot_id), 0);
	return node;
}

static void a_host_without_rdma_is_reached_by_udp_or_named(void **state)
{
	c = open_rank("0");
	unsetenv("FI_SLUICE_LINKS");
	setenv("FI_SLUICE_IFACE", "v0", 1);
	a = open_rank("0");
	setenv("FI_SLUICE_IFACE", "v1", 1);
	b = open_plain_host();
	assert_string_equal(a->info->domain_attr->name, "rxe0");
	assert_string_equal(b->info->domain_attr->name, "udp");
	introduce();
	stderr_capture();
	talk();
	assert_string_equal(stderr_release(), "");

	stderr_capture();
	assert_int_equal(fi_tinject(c->ep, NULL, 0, node_insert(c, b->name), 0), -FI_EHOSTUNREACH);
	assert_contains(stderr_release(), "the same FI_SLUICE_LINKS");
}

static void unequal_mtus_need_no_setting(void **state)
{
	*state = "ip link set v1 mtu 4200";
	shell("ip link set v1 mtu 1500");
	open_ranks();
	talk();
}

static void poll_for(uint64_t duration_ns)
{
	uint64_t end_ns = sluice_monotonic_ns() + duration_ns;

	poll_until(sluice_monotonic_ns() > end_ns);
}

static void a_transfer_outlasts_a_port_that_goes_down(void **state)
{
	void *in;

	open_ranks();
	talk();
	stderr_capture();
	a->busy = true;
	shell("ip link set v0 down");
	in = start_transfer(a, b, LARGE);
	a->busy = false;
	poll_for(SLUICE_SECOND);
	assert_int_equal(a->done_count + b->done_count, 0);
	shell("ip link set v0 up; ip neigh replace 192.0.2.2 lladdr 02:00:00:00:00:02 dev v0");
	finish_transfer(a, b, in, LARGE);
	talk();
	assert_contains(stderr_release(), "went down");
}

/* Once the ranks have seen a wide port. The queue keeps the drops from the sender's driver. */
static void open_ranks_and_narrow_the_wire(void **state)
{
	open_ranks();
	*state = "ip link set v1 mtu 4200; tc qdisc del dev v0 root";
	shell("tc qdisc add dev v0 root netem delay 100us && ip link set v1 mtu 1500");
}

static void a_path_that_drops_large_packets_is_named(void **state)
{
	open_ranks_and_narrow_the_wire(state);
	stderr_capture();
	start_transfer(a, b, 3000);
	await_error(a, SENT, FI_EMSGSIZE);
	assert_contains(stderr_release(), "set FI_SLUICE_MTU");
}

static void a_lower_mtu_gets_through_it(void **state)
{
	setenv("FI_SLUICE_MTU", "1500", 1);
	open_ranks_and_narrow_the_wire(state);
	stderr_capture();
	talk();
	assert_string_equal(stderr_release(), "");
}

static void devices_that_are_not_joined_are_named(void **state)
{
	*state = "tc qdisc del dev v0 root";
	shell("tc qdisc add dev v0 root netem loss 100%");
	setenv("FI_SLUICE_TIMEOUT", "1", 1);
	open_ranks();
	b->busy = true;
	stderr_capture();
	post(fi_tsend(a->ep, "x", 1, NULL, b->addr, 0, CONTEXT(SENT)));
	await_error(a, SENT, FI_ETIMEDOUT);
	assert_contains(stderr_release(), "FI_SLUICE_DEVICE");
}

static void a_queue_pair_error_loses_nothing(void **state)
{
	open_ranks();
	for (size_t len = SMALL; len <= LARGE; len *= 40) {
		void *to_a = start_transfer(b, a, len), *to_b = start_transfer(a, b, len);

		break_newest_ud_qp();
		finish_transfer(b, a, to_a, len);
		finish_transfer(a, b, to_b, len);
	}
}

static void a_queue_pair_that_cannot_restart_is_replaced(void **state)
{
	open_ranks();
	talk();
	for (size_t len = SMALL; len <= LARGE; len *= 40) {
		void *to_a = start_transfer(b, a, len), *to_b = start_transfer(a, b, len);
		uint32_t number = newest_ud_qp->qp_num;

		unfixable_qp = newest_ud_qp;
		break_newest_ud_qp();
		finish_transfer(b, a, to_a, len);
		finish_transfer(a, b, to_b, len);
		talk();
		assert_int_not_equal(newest_ud_qp->qp_num, number);
	}
}

static void a_failed_device_fails_its_operations(void **state)
{
	setenv("FI_SLUICE_TIMEOUT", "1", 1);
	open_ranks();
	stderr_capture();
	unfixable_device = newest_ud_qp->context;
	break_newest_ud_qp();
	post(fi_tsend(b->ep, "x", 1, NULL, a->addr, 0, CONTEXT(SENT)));
	assert_int_not_equal(await_any(b, SENT).err, 0);
	assert_contains(stderr_release(), "RDMA device rxe1 failed");
}

#define fabric_test(test) cmocka_unit_test_teardown(test, tidy_up)

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		fabric_test(each_device_is_a_domain_but_a_rank_is_offered_its_own),
		fabric_test(ranks_spread_with_a_pool_for_each_device_and_keep_their_class),
		fabric_test(a_host_without_rdma_is_reached_by_udp_or_named),
		fabric_test(unequal_mtus_need_no_setting),
		fabric_test(a_lower_mtu_gets_through_it),
		fabric_test(a_path_that_drops_large_packets_is_named),
		fabric_test(a_transfer_outlasts_a_port_that_goes_down),
		fabric_test(devices_that_are_not_joined_are_named),
		fabric_test(a_queue_pair_error_loses_nothing),
		fabric_test(a_queue_pair_that_cannot_restart_is_replaced),
		fabric_test(a_failed_device_fails_its_operations),
	};

	return rig_main(argc, argv, tests);
}
