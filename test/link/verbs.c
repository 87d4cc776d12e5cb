/* The verbs link between the two Soft-RoCE devices that verbs.test names. */
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "contract.h"
#include "link/verbs/ud.h"

#define IRDMA_RING_BYTES (200 * SLUICE_KIB)

static const char *a_device, *b_device;
static atomic_bool executor_released;

static struct ud_link *ud_of(const struct end *end)
{
	return container_of(end->link, struct ud_link, link);
}

static int two_devices(void **state)
{
	struct pair *pair = *state = pair_new();

	end_open_verbs(&pair->a, a_device);
	end_open_verbs(&pair->b, b_device);
	pair_join(pair);
	return 0;
}

static void deepen_fully(struct sluice_link *link)
{
	link->ops->deepen(link, UINT32_MAX);
	until(!link->deepening)
		link->ops->deepen(link, 0);
}

static void buffers_start_small_and_grow_within_the_limit(void **state)
{
	struct end *a = &((struct pair *)*state)->a, *b = &((struct pair *)*state)->b;
	uint64_t idle_bytes = a->env.counters.pinned_bytes;

	assert_in_range(idle_bytes, 1, 384 * SLUICE_KIB);
	deepen_fully(b->link);
	assert_int_equal(b->link->depth, b->link->max_depth);

	while (end_send(a, 8))
		;
	assert_int_equal(a->sent, UD_SEND_DEPTH);
	assert_int_equal(a->env.counters.pinned_bytes, idle_bytes);
	end_deliver(a, b);

	until(a->sent - a->reaped >= UD_MAX_SLOTS)
		end_burst(a, 64, a->path.mtu);
	assert_int_equal(a->sent - a->reaped, UD_MAX_SLOTS);
	assert_false(end_send(a, a->path.mtu));
	end_deliver(a, b);

	deepen_fully(a->link);
	assert_in_range(a->env.counters.pinned_bytes, idle_bytes + 1,
			SLUICE_PIN_LIMIT_LINK - IRDMA_RING_BYTES);
	end_close(a);
	assert_int_equal(a->env.counters.pinned_bytes, 0);
}

static void the_receive_queue_is_sized_from_the_job(void **state)
{
	static const struct {
		const char *ranks;
		rlim_t limit, most_bytes;
		uint32_t least_depth;
	} jobs[] = {
		{ "32", RLIM_INFINITY, SLUICE_PIN_LIMIT_LINK, 200 },
		{ "768", 8 * SLUICE_MIB, 5 * SLUICE_MIB, 768 },
		{ "19200", 8 * SLUICE_MIB, 5 * SLUICE_MIB, 768 },
		{ "19200", RLIM_INFINITY, SLUICE_PIN_LIMIT_LARGE - 6 * SLUICE_MIB, 2000 },
	};
	struct rlimit before;

	assert_int_equal(getrlimit(RLIMIT_MEMLOCK, &before), 0);
	for (size_t i = 0; i < ARRAY_SIZE(jobs); i++) {
		struct pair *pair;

		setenv("OMPI_COMM_WORLD_SIZE", jobs[i].ranks, 1);
		assert_int_equal(
			setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ jobs[i].limit, RLIM_INFINITY }),
			0);
		two_devices(state);
		pair = *state;
		deepen_fully(pair->b.link);
		assert_true(pair->b.link->depth >= jobs[i].least_depth);
		assert_true(pair->b.env.counters.pinned_bytes <= jobs[i].most_bytes);
		assert_true(end_send(&pair->a, 8));
		end_deliver(&pair->a, &pair->b);
		pair_free(state);
	}
	unsetenv("OMPI_COMM_WORLD_SIZE");
	assert_int_equal(setrlimit(RLIMIT_MEMLOCK, &before), 0);
}

static void a_nearly_full_queue_deepens_by_itself(void **state)
{
	struct end *a = &((struct pair *)*state)->a, *b = &((struct pair *)*state)->b;
	uint32_t depth = b->link->depth;

	for (int i = 0; i < 200; i++) {
		assert_true(end_send(a, 8));
		end_deliver(a, b);
	}
	assert_int_equal(b->link->depth, depth);
	until(b->link->depth > depth) {
		while (a->sent - b->received < depth)
			assert_true(end_send(a, 8));
		end_deliver(a, b);
		b->link->ops->deepen(b->link, 0);
	}
}

static void endpoints_share_a_device_and_its_address_handles(void **state)
{
	struct pair *pair = *state, second;

	end_init(&second.a);
	end_init(&second.b);
	end_open_verbs(&second.a, a_device);
	end_open_verbs(&second.b, b_device);
	pair_join(&second);
	assert_ptr_equal(second.a.device, pair->a.device);
	assert_ptr_equal(second.a.path.handle, pair->a.path.handle);
	assert_null(((struct sluice_destination *)second.a.path.handle)->handle);
	assert_true(end_send(&second.a, 8));
	end_deliver(&second.a, &second.b);
	end_close(&second.a);
	end_close(&second.b);
	assert_true(end_send(&pair->a, 8));
	end_deliver(&pair->a, &pair->b);
}

struct sibling {
	struct sluice_link *link;
	atomic_uint reaped;
	atomic_bool stop;
};

static void *reap_as_sibling(void *argument)
{
	struct sibling *sibling = argument;

	while (!sibling->stop)
		sibling->reaped += sibling->link->ops->reap(sibling->link).count;
	return NULL;
}

static void a_sibling_may_reap_at_any_time(void **state)
{
	struct end *a = &((struct pair *)*state)->a, *b = &((struct pair *)*state)->b;
	static struct sibling sibling;
	pthread_t thread;

	sibling.link = a->link;
	assert_int_equal(pthread_create(&thread, NULL, reap_as_sibling, &sibling), 0);
	until(b->received >= 600) {
		end_burst(a, b->link->depth - (a->sent - b->received), 300);
		end_reap(a);
		end_poll(b);
	}
	sibling.stop = true;
	pthread_join(thread, NULL);
	a->reaped += sibling.reaped;
	end_deliver(a, b);
}

static void break_queue_pair(struct end *end)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR };

	assert_int_equal(ibv_modify_qp(ud_of(end)->qp, &attr, IBV_QP_STATE), 0);
}

static void a_broken_queue_pair_keeps_its_number_if_the_driver_allows(void **state)
{
	struct end *a = &((struct pair *)*state)->a, *b = &((struct pair *)*state)->b;
	bool is_h4d = a->device->info.ud_slots;
	uint32_t number = a->env.addr.qpn;

	assert_int_equal(end_burst(a, 5, 8), 5);
	until(b->received == 5)
		end_poll(b);
	break_queue_pair(a);
	until(ud_of(a)->qp->state == IBV_QPS_RTS) {
		end_send(a, a->path.mtu);
		end_reap(a);
		end_poll(a);
	}
	end_write_off(a, b);
	assert_int_equal(a->link->failed, 0);
	assert_int_equal(a->link->generation, is_h4d);
	assert_int_equal(a->env.addr.qpn != number, is_h4d);
	if (is_h4d)
		pair_join(*state);
	depth_datagrams_wait_without_loss(state);
	while (b->sent < a->link->depth)
		assert_true(end_send(b, 8));
	end_deliver(b, a);
}

static int refuse_receives(struct ibv_qp *qp, struct ibv_recv_wr *chain,
			   struct ibv_recv_wr **refused)
{
	*refused = chain;
	return EINVAL;
}

static void a_queue_pair_that_cannot_restart_fails_the_link(void **state)
{
	struct end *a = &((struct pair *)*state)->a;

	a->device->context->ops.post_recv = refuse_receives;
	break_queue_pair(a);
	until(a->link->failed) {
		end_send(a, 8);
		end_reap(a);
		end_poll(a);
	}
	assert_contains(end_log, "cannot be restarted");
}

static int poll_like_broken_irdma(struct ibv_cq *cq, int max, struct ibv_wc *completions)
{
	return EINVAL;
}

static void a_positive_error_is_not_taken_for_completions(void **state)
{
	struct end *a = &((struct pair *)*state)->a, *b = &((struct pair *)*state)->b;
	struct ibv_context_ops *ops = &a->device->context->ops, sound = *ops;

	assert_true(end_send(a, 8));
	ops->poll_cq = poll_like_broken_irdma;
	end_reap(a);
	end_poll(a);
	*ops = sound;
	assert_int_equal(a->reaped + a->received, 0);
	end_deliver(a, b);
}

static void sends_without_a_route_are_lost_but_reaped(void **state)
{
	struct end *a = &((struct pair *)*state)->a, *b = &((struct pair *)*state)->b;
	struct sluice_addr addr = b->env.addr;

	memcpy(&addr.gid[12], (uint8_t[]){ 203, 0, 113, 1 }, 4);
	assert_int_equal(a->link->ops->resolve(a->link, &addr, &a->path), 0);
	assert_true(end_send(a, 8));
	assert_int_equal(end_burst(a, 3, 8), 3);
	end_write_off(a, b);
	assert_contains(end_log, "finds no way to ::ffff:203.0.113.1");
}

static void another_kind_of_fabric_is_unreachable(void **state)
{
	struct end *a = &((struct pair *)*state)->a, *b = &((struct pair *)*state)->b;
	struct sluice_addr addr = b->env.addr;

	addr.lid = 7;
	assert_int_equal(a->link->ops->resolve(a->link, &addr, &a->path), -EHOSTUNREACH);
	assert_contains(end_log, "another kind of address");
}

static void a_port_that_goes_down_comes_back(void **state)
{
	struct end *a = &((struct pair *)*state)->a, *b = &((struct pair *)*state)->b;

	assert_true(end_send(a, 8));
	end_deliver(a, b);
	shell("ip link set v0 down");
	until(strstr(end_log, "went down"))
		end_poll(a);
	end_send(a, 8);
	shell("ip link set v0 up; ip neigh replace 192.0.2.2 lladdr 02:00:00:00:00:02 dev v0");
	until(b->link->ops->poll(b->link, (struct sluice_arrival[SLUICE_LINK_POLL_MAX]){ 0 })) {
		end_send(a, 8);
		end_reap(a);
		end_poll(a);
	}
	assert_int_equal(a->link->failed, 0);
}

static void closing_leaves_no_descriptor(void **state)
{
	unsigned int before = open_descriptors();

	two_devices(state);
	an_arrival_wakes_a_sleeper(state);
	pair_free(state);
	assert_int_equal(open_descriptors(), before);
}

/* Under h4d-model with 8 slots, and nothing in the environment to ask for the reports. */
static void drops_at_the_source_are_reported(void **state)
{
	struct end *a = &((struct pair *)*state)->a;

	assert_int_equal(end_burst(a, 12, 8), 12);
	until(a->reaped == 12)
		end_reap(a);
	assert_int_equal(a->dropped, 4);
}

static int (*device_poll_cq)(struct ibv_cq *cq, int max, struct ibv_wc *completions);

/* Gives the first send an error that the model does not use, and writes no other vendor_err. */
static int poll_with_another_error(struct ibv_cq *cq, int max, struct ibv_wc *completions)
{
	static bool marked;
	uint32_t stale = completions->vendor_err;
	int count = device_poll_cq(cq, 1, completions);

	completions->vendor_err = count && !marked ? 0xe0010002 : stale;
	marked |= count;
	return count;
}

static void every_hidden_error_is_a_drop(void **state)
{
	struct end *a = &((struct pair *)*state)->a;
	struct ibv_context_ops *ops = &a->device->context->ops;

	device_poll_cq = ops->poll_cq;
	ops->poll_cq = poll_with_another_error;
	assert_int_equal(end_burst(a, 4, 8), 4);
	until(a->reaped == 4)
		end_reap(a);
	assert_int_equal(a->dropped, 1);
}

/* Under h4d-model with H4D_CONTROL_US=100000. Each end makes a queue pair and starts it. */
static void control_verbs_take_their_time(void **state)
{
	uint64_t began_ns = sluice_monotonic_ns();

	two_devices(state);
	assert_true(sluice_monotonic_ns() - began_ns >= 800 * SLUICE_MS);
	pair_free(state);
}

/* Gives up in the end, so that a test which fails can still close its device. */
static void block_executor(struct sluice_task *task)
{
	for (int i = 0; i < 30000 && !executor_released; i++)
		usleep(1000);
}

static void traffic_goes_on_while_buffers_are_registered(void **state)
{
	struct end *a = &((struct pair *)*state)->a, *b = &((struct pair *)*state)->b;
	static struct sluice_task blocker = { .run = block_executor };
	uint32_t depth = a->link->depth, slots = ud_of(a)->slot_count;

	sluice_task_submit(a->device->executor, &blocker);
	a->link->ops->deepen(a->link, UINT32_MAX);
	while (end_burst(a, 64, a->path.mtu))
		;
	end_deliver(a, b);
	assert_true(end_send(b, 8));
	end_deliver(b, a);
	assert_int_equal(a->link->depth, depth);
	assert_int_equal(ud_of(a)->slot_count, slots);
	executor_released = true;
	deepen_fully(a->link);
	assert_int_equal(a->link->depth, a->link->max_depth);
	sluice_task_wait(a->device->executor, &blocker, false);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		CONTRACT_TESTS(two_devices),
		PAIR_TEST(buffers_start_small_and_grow_within_the_limit, two_devices),
		PAIR_TEST(a_nearly_full_queue_deepens_by_itself, two_devices),
		PAIR_TEST(traffic_goes_on_while_buffers_are_registered, two_devices),
		PAIR_TEST(endpoints_share_a_device_and_its_address_handles, two_devices),
		PAIR_TEST(a_sibling_may_reap_at_any_time, two_devices),
		PAIR_TEST(a_broken_queue_pair_keeps_its_number_if_the_driver_allows, two_devices),
		PAIR_TEST(a_queue_pair_that_cannot_restart_fails_the_link, two_devices),
		PAIR_TEST(a_positive_error_is_not_taken_for_completions, two_devices),
		PAIR_TEST(sends_without_a_route_are_lost_but_reaped, two_devices),
		PAIR_TEST(another_kind_of_fabric_is_unreachable, two_devices),
		PAIR_TEST(a_port_that_goes_down_comes_back, two_devices),
		cmocka_unit_test(the_receive_queue_is_sized_from_the_job),
		cmocka_unit_test(closing_leaves_no_descriptor),
	};
	const struct CMUnitTest overrun_tests[] = {
		PAIR_TEST(drops_at_the_source_are_reported, two_devices),
		PAIR_TEST(every_hidden_error_is_a_drop, two_devices),
	};
	const struct CMUnitTest slow_tests[] = {
		cmocka_unit_test(control_verbs_take_their_time),
	};

	if (argc < 3)
		return 2;
	a_device = argv[1];
	b_device = argv[2];
	if (argc > 3 && !strcmp(argv[3], "slow"))
		return cmocka_run_group_tests(slow_tests, NULL, NULL);
	if (argc > 3)
		return cmocka_run_group_tests(overrun_tests, NULL, NULL);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
