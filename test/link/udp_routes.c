/* The UDP link between two routed hosts, which udp_routes.test lays out and names by address. */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include "contract.h"
#include "link/udp/state.h"

static const char *a_address, *b_address;
static uint32_t header_bytes;

static void enter(const char *host)
{
	int fd = open(host, O_RDONLY | O_CLOEXEC);

	assert_int_equal(setns(fd, CLONE_NEWNET), 0);
	close(fd);
}

/* Only end a may send afterwards, since the link makes sockets where the process is. */
static int routed(void **state)
{
	struct pair *pair = *state = pair_new();

	shell("ip -n r link set to-b mtu 4000");
	shell("ip -n a route flush cache; ip -n a -6 route flush cache");
	enter("/run/netns/b");
	end_open_udp(&pair->b, b_address);
	enter("/run/netns/a");
	end_open_udp(&pair->a, a_address);
	pair_join(pair);
	assert_int_equal(pair->a.path.mtu, 4000 - header_bytes);
	assert_true(end_send(&pair->a, 8));
	end_deliver(&pair->a, &pair->b);
	return 0;
}

/* The first datagram that is too large is lost at the router, which then tells the sender. */
static void narrow_the_path(struct end *a, struct end *b)
{
	shell("ip -n r link set to-b mtu 1400");
	assert_true(end_send(a, a->path.mtu));
	until(sluice_udp_socket_route_mtu(&udp_of(a->link)->sock, &a->path) < a->path.mtu)
		end_poll(a);
	end_write_off(a, b);
}

static void a_datagram_cut_for_the_old_mtu_gets_through(void **state)
{
	struct end *a = &((struct pair *)*state)->a, *b = &((struct pair *)*state)->b;
	uint32_t old_mtu = a->path.mtu;

	narrow_the_path(a, b);
	for (int i = 0; i < 3; i++) {
		assert_true(end_send(a, old_mtu));
		end_deliver(a, b);
		assert_int_equal(a->path.mtu, 1400 - header_bytes);
	}
	end_poll(a);
	assert_int_equal(a->bounced, 0);
}

static void a_burst_follows_a_narrowed_path_and_keeps_gso(void **state)
{
	struct end *a = &((struct pair *)*state)->a, *b = &((struct pair *)*state)->b;

	for (int i = 0; i < 2 * SLUICE_UDP_CONNECTED_VOTES; i++) {
		assert_true(end_send(a, 8));
		end_deliver(a, b);
	}
	narrow_the_path(a, b);
	for (int i = 0; i < 2; i++) {
		assert_int_equal(end_burst(a, 5, 1300), 5);
		end_deliver(a, b);
		assert_int_equal(a->path.mtu, 1400 - header_bytes);
	}
	assert_true(udp_of(a->link)->sock.segments);
}

static void a_missing_route_only_loses_datagrams(void **state)
{
	struct end *a = &((struct pair *)*state)->a, *b = &((struct pair *)*state)->b;
	static const char *const outages[][2] = {
		{ "ip -n a rule add unreachable; ip -n a -6 rule add unreachable",
		  "ip -n a rule del unreachable; ip -n a -6 rule del unreachable" },
		{ "ip -n r rule add prohibit; ip -n r -6 rule add prohibit",
		  "ip -n r rule del prohibit; ip -n r -6 rule del prohibit" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(outages); i++) {
		shell(outages[i][0]);
		assert_true(end_send(a, 8));
		assert_int_equal(end_burst(a, 3, 8), 3);
		shell(outages[i][1]);
		end_write_off(a, b);
		assert_int_equal(end_burst(a, 3, 8), 3);
		end_deliver(a, b);
		end_poll(a);
	}
	assert_int_equal(a->bounced, 0);
	assert_true(udp_of(a->link)->sock.segments);
}

static void a_closed_port_bounces_across_the_router(void **state)
{
	struct pair *pair = *state;

	end_close(&pair->b);
	assert_true(end_send(&pair->a, pair->a.path.mtu));
	until(pair->a.bounced)
		end_poll(&pair->a);
}

static void our_own_address_on_another_host_is_refused(void **state)
{
	struct end *a = &((struct pair *)*state)->a;
	struct sluice_addr addr = a->env.addr;

	addr.machine++;
	assert_int_equal(a->link->ops->resolve(a->link, &addr, &a->path), -EHOSTUNREACH);
	assert_contains(end_log, "both hosts have that address");
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		PAIR_TEST(bursts_and_single_sends_keep_their_order, routed),
		PAIR_TEST(depth_datagrams_wait_without_loss, routed),
		PAIR_TEST(a_datagram_cut_for_the_old_mtu_gets_through, routed),
		PAIR_TEST(a_burst_follows_a_narrowed_path_and_keeps_gso, routed),
		PAIR_TEST(a_missing_route_only_loses_datagrams, routed),
		PAIR_TEST(a_closed_port_bounces_across_the_router, routed),
		PAIR_TEST(our_own_address_on_another_host_is_refused, routed),
	};
	cpu_set_t one;

	if (argc != 3)
		return 2;
	a_address = argv[1];
	b_address = argv[2];
	header_bytes = strchr(a_address, ':') ? 48 : 28;
	/* A veth queues per CPU, so a sender that moves could overtake itself. */
	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	sched_setaffinity(0, sizeof(one), &one);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
