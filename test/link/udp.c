/* The UDP link on the loopback interface, as any user can run it. */
#include <errno.h>
#include <netinet/ip.h>
#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>

#include "contract.h"
#include "link/udp/state.h"

static int open_with_mtus(void **state, int a_mtu, int b_mtu)
{
	struct pair *pair = *state = pair_new();

	pair->a.settings.mtu = a_mtu;
	pair->b.settings.mtu = b_mtu;
	pair->a.settings.tclass = 0x68 | IPTOS_ECN_ECT0; /* as RoCE networks ask for */
	end_open_udp(&pair->a, "127.0.0.1");
	end_open_udp(&pair->b, "lo");
	pair_join(pair);
	return 0;
}

static int jumbo(void **state)
{
	return open_with_mtus(state, SLUICE_UNSET, SLUICE_UNSET);
}

static int ethernet(void **state)
{
	return open_with_mtus(state, 1500, 1500);
}

static int unequal(void **state)
{
	return open_with_mtus(state, SLUICE_UNSET, 1280);
}

/* Without checksums the kernel refuses GSO at each send. */
static int without_offload(void **state)
{
	struct pair *pair;

	ethernet(state);
	pair = *state;
	return setsockopt(pair->a.link->fd, SOL_SOCKET, SO_NO_CHECK, &(int){ 1 }, sizeof(int)) ||
	       setsockopt(pair->b.link->fd, SOL_UDP, UDP_GRO, &(int){ 0 }, sizeof(int));
}

static void the_smaller_mtu_holds_both_ways(void **state)
{
	struct pair *pair = *state;

	assert_in_range(pair->a.link->mtu, 1280 - 28, 9000 - 28);
	assert_int_equal(pair->a.path.mtu, 1280 - 28);
	assert_int_equal(pair->b.path.mtu, 1280 - 28);
}

static void refused_gso_loses_nothing_and_is_not_tried_again(void **state)
{
	struct pair *pair = *state;

	assert_int_equal(end_burst(&pair->a, 10, 100), 10);
	assert_false(udp_of(pair->a.link)->sock.segments);
	end_deliver(&pair->a, &pair->b);
}

static void a_closed_port_bounces(void **state)
{
	struct pair *pair = *state;

	end_close(&pair->b);
	for (int i = 0; i < 20; i++)
		assert_true(end_send(&pair->a, 100));
	until(pair->a.bounced == 20)
		end_poll(&pair->a);
	end_poll(&pair->a);
	assert_int_equal(poll(&(struct pollfd){ pair->a.link->fd, POLLIN, 0 }, 1, 0), 0);
}

static void a_dead_peer_costs_the_living_nothing(void **state)
{
	struct end *a = &((struct pair *)*state)->a, *b = &((struct pair *)*state)->b, dead;
	struct sluice_dest path;

	end_init(&dead);
	end_open_udp(&dead, "lo");
	assert_int_equal(a->link->ops->resolve(a->link, &dead.env.addr, &path), 0);
	end_close(&dead);
	for (int round = 0; round < 10; round++) {
		assert_int_equal(a->link->ops->send(a->link, &path, (char[8]){ 0 }, 8), 0);
		assert_true(round % 2 ? end_send(a, 8) : end_burst(a, 3, 8) == 3);
	}
	end_deliver(a, b);
}

static void datagrams_of_a_wrong_length_are_counted(void **state)
{
	struct end *a = &((struct pair *)*state)->a, *b = &((struct pair *)*state)->b;
	static const uint16_t stated_and_real[][2] = { { 2000, 2000 }, { 0, 0 },     { 0, 100 },
						       { 1, 1 },       { 101, 100 }, { 10, 100 } };
	uint16_t junk[1000] = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(stated_and_real); i++) {
		junk[0] = stated_and_real[i][0];
		sendto(a->link->fd, junk, stated_and_real[i][1], 0, (void *)&a->path,
		       sizeof(a->path.in));
	}
	assert_true(end_send(a, 8));
	end_deliver(a, b);
	assert_int_equal(b->env.counters.malformed, ARRAY_SIZE(stated_and_real));
}

static void earn_connected(struct pair *pair)
{
	for (int i = 0; i < 2 * SLUICE_UDP_CONNECTED_VOTES; i++) {
		assert_true(end_send(&pair->a, 8));
		end_deliver(&pair->a, &pair->b);
	}
}

static uint8_t send_on_loan(struct end *end)
{
	struct sluice_burst burst = end->link->ops->lend(end->link, &end->path, 20);

	assert_int_equal(end_flush(end, burst, 100), 20);
	return burst.loan;
}

static void lent_bursts_arrive_whole_and_the_rest_are_copied(void **state)
{
	struct pair *pair = *state;

	assert_int_equal(send_on_loan(&pair->a), 0);
	earn_connected(pair);
	for (int i = 1; i <= SLUICE_UDP_LOANS + 1; i++) {
		assert_int_equal(send_on_loan(&pair->a), i <= SLUICE_UDP_LOANS ? i : 0);
		assert_true(end_send(&pair->a, pair->a.path.mtu));
		end_deliver(&pair->a, &pair->b);
	}
	pair->a.link->ops->take_back(pair->a.link, 5, true);
	assert_int_equal(send_on_loan(&pair->a), 5);
	end_deliver(&pair->a, &pair->b);
}

static void reusing_a_loan_spoils_no_datagram_that_is_on_its_way(void **state)
{
	struct pair *pair = *state;

	earn_connected(pair);
	for (int i = 0; i < 2; i++) {
		assert_int_equal(send_on_loan(&pair->a), 1);
		pair->a.link->ops->take_back(pair->a.link, 1, false);
	}
	end_deliver(&pair->a, &pair->b);
}

static void refused_splicing_loses_nothing_and_is_given_up(void **state)
{
	struct pair *pair = *state;
	struct sluice_udp_splicer *splicer = &udp_of(pair->a.link)->splicer;
	int tries = 0;

	earn_connected(pair);
	send_on_loan(&pair->a);
	assert_int_equal(dup2(pair->b.link->wake_fd, splicer->pipe[1]), splicer->pipe[1]);
	do
		earn_connected(pair);
	while (send_on_loan(&pair->a) && ++tries < 10);
	assert_in_range(tries, 1, 9);
	end_deliver(&pair->a, &pair->b);
}

static void a_busy_peer_gets_a_connected_until_it_dies(void **state)
{
	struct pair *pair = *state;
	unsigned int before = open_descriptors();

	earn_connected(pair);
	assert_int_equal(open_descriptors(), before + 1);
	end_close(&pair->b);
	until(pair->a.bounced) {
		end_send(&pair->a, 8);
		end_poll(&pair->a);
	}
	assert_int_equal(open_descriptors(), before - 2);
}

static void assert_next_has_class(struct pair *pair)
{
	_Alignas(struct cmsghdr) char control[64];
	struct msghdr message = { .msg_control = control, .msg_controllen = sizeof(control) };
	int fd = pair->b.link->fd;

	setsockopt(fd, SOL_IP, IP_RECVTOS, &(int){ 1 }, sizeof(int));
	assert_true(end_send(&pair->a, 8));
	assert_int_equal(poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, 30000), 1);
	assert_int_equal(recvmsg(fd, &message, MSG_PEEK), 0);
	assert_int_equal(*CMSG_DATA((struct cmsghdr *)control), 0x68);
	setsockopt(fd, SOL_IP, IP_RECVTOS, &(int){ 0 }, sizeof(int));
}

static void every_datagram_carries_the_traffic_class_without_ecn(void **state)
{
	assert_next_has_class(*state);
	earn_connected(*state);
	assert_next_has_class(*state);
}

static void a_full_port_range_names_its_cure(void **state)
{
	struct end *b = &((struct pair *)*state)->b;
	int port = b->env.addr.udp_port;
	struct end late;

	end_init(&late);
	late.settings.iface = "lo";
	late.settings.ports = (struct sluice_range){ port, port };
	assert_int_equal(sluice_udp_open(&late.env, &late.link), -EADDRINUSE);
	assert_contains(end_log, "FI_SLUICE_PORTS");
	end_close(b);
	end_open_udp(&late, "lo");
	assert_int_equal(late.env.addr.udp_port, port);
	end_close(&late);
}

static void another_hosts_loopback_is_unreachable(void **state)
{
	struct end *a = &((struct pair *)*state)->a;
	struct sluice_addr addr = a->env.addr;

	addr.machine++;
	assert_int_equal(a->link->ops->resolve(a->link, &addr, &a->path), -EHOSTUNREACH);
	assert_contains(end_log, "FI_SLUICE_IFACE");
}

static void the_descriptor_limit_is_named(void **state)
{
	struct rlimit limit;
	struct end end;
	int err;

	end_init(&end);
	getrlimit(RLIMIT_NOFILE, &limit);
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 0, limit.rlim_max });
	err = sluice_udp_open(&end.env, &end.link);
	setrlimit(RLIMIT_NOFILE, &limit);
	assert_int_equal(err, -EMFILE);
	assert_contains(end_log, "ulimit -n");
}

static void closing_leaves_no_descriptor(void **state)
{
	unsigned int before = open_descriptors();

	ethernet(state);
	earn_connected(*state);
	send_on_loan(&((struct pair *)*state)->a);
	pair_free(state);
	assert_int_equal(open_descriptors(), before);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		CONTRACT_TESTS(jumbo),
		CONTRACT_TESTS(ethernet),
		PAIR_TEST(bursts_and_single_sends_keep_their_order, unequal),
		PAIR_TEST(bursts_and_single_sends_keep_their_order, without_offload),
		PAIR_TEST(refused_gso_loses_nothing_and_is_not_tried_again, without_offload),
		PAIR_TEST(the_smaller_mtu_holds_both_ways, unequal),
		PAIR_TEST(a_closed_port_bounces, ethernet),
		PAIR_TEST(a_dead_peer_costs_the_living_nothing, ethernet),
		PAIR_TEST(a_dead_peer_costs_the_living_nothing, without_offload),
		PAIR_TEST(datagrams_of_a_wrong_length_are_counted, ethernet),
		PAIR_TEST(lent_bursts_arrive_whole_and_the_rest_are_copied, ethernet),
		PAIR_TEST(reusing_a_loan_spoils_no_datagram_that_is_on_its_way, ethernet),
		PAIR_TEST(refused_splicing_loses_nothing_and_is_given_up, ethernet),
		PAIR_TEST(a_busy_peer_gets_a_connected_until_it_dies, ethernet),
		PAIR_TEST(every_datagram_carries_the_traffic_class_without_ecn, ethernet),
		PAIR_TEST(a_full_port_range_names_its_cure, ethernet),
		PAIR_TEST(another_hosts_loopback_is_unreachable, ethernet),
		cmocka_unit_test(the_descriptor_limit_is_named),
		cmocka_unit_test(closing_leaves_no_descriptor),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
