#include "contract.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

void datagrams_of_every_size_arrive_whole(void **state)
{
	struct end *a = &((struct pair *)*state)->a, *b = &((struct pair *)*state)->b;
	size_t bytes = a->path.mtu;

	assert_in_range(a->path.mtu, SLUICE_LINK_MIN_MTU, b->link->mtu);
	for (size_t len = 8; len < a->path.mtu; len += len < 230 ? 1 : 199) {
		assert_true(end_send(a, len));
		end_deliver(a, b);
		bytes += len;
	}
	assert_true(end_send(a, a->path.mtu));
	end_deliver(a, b);
	assert_int_equal(b->received_bytes, bytes);
	assert_true(end_send(b, 8));
	end_deliver(b, a);
	assert_string_equal(end_log, "");
}

void bursts_and_single_sends_keep_their_order(void **state)
{
	struct end *a = &((struct pair *)*state)->a, *b = &((struct pair *)*state)->b;
	unsigned int seed = 1;

	for (int round = 0; round < 200; round++) {
		uint32_t room = sluice_min(b->link->depth, 80) - (a->sent - b->received);
		size_t len = 8 + rand_r(&seed) % (rand_r(&seed) % 2 ? 100 : a->path.mtu - 7);

		if (room && rand_r(&seed) % 2)
			end_burst(a, 1 + rand_r(&seed) % room, len);
		else if (room)
			end_send(a, len);
		if (rand_r(&seed) % 2)
			end_poll(b);
		if (rand_r(&seed) % 4 == 0)
			end_reap(a);
	}
	end_deliver(a, b);
	assert_true(a->sent > 100);
}

/* The receiver keeps what it last polled, and each poll makes room for just that many more. */
void depth_datagrams_wait_without_loss(void **state)
{
	struct end *a = &((struct pair *)*state)->a, *b = &((struct pair *)*state)->b;

	assert_in_range(b->link->depth, 8, b->link->max_depth);
	for (int round = 0; round < 12; round++) {
		until(a->sent - b->received == b->link->depth) {
			end_send(a, a->path.mtu);
			end_reap(a);
		}
		end_poll(b);
	}
	end_deliver(a, b);
}

static bool wakes(struct end *end, int timeout_ms)
{
	return poll(&(struct pollfd){ end->link->fd, POLLIN, 0 }, 1, timeout_ms) > 0;
}

void an_arrival_wakes_a_sleeper(void **state)
{
	struct end *a = &((struct pair *)*state)->a, *b = &((struct pair *)*state)->b;

	for (int round = 0; round < 3; round++) {
		if (b->link->ops->arm)
			b->link->ops->arm(b->link, SLUICE_ALL_EVENTS);
		assert_false(wakes(b, 0));
		assert_true(end_send(a, 8));
		assert_true(wakes(b, 30000));
		end_deliver(a, b);
	}
}

void only_a_wake_up_disturbs_a_rank_that_polls(void **state)
{
	struct end *a = &((struct pair *)*state)->a, *b = &((struct pair *)*state)->b;
	struct pollfd wake = { b->link->wake_fd, POLLIN, 0 };

	for (int round = 0; round < 3; round++) {
		b->link->ops->arm(b->link, SLUICE_WAKE_UPS);
		assert_true(end_send(a, 8));
		end_deliver(a, b);
		assert_int_equal(poll(&wake, 1, 20), 0);
		assert_true(end_send_waking(a, 8));
		assert_int_equal(poll(&wake, 1, 30000), 1);
		end_deliver(a, b);
	}
}

void a_child_that_closes_leaves_the_parent_alone(void **state)
{
	struct end *a = &((struct pair *)*state)->a, *b = &((struct pair *)*state)->b;
	int status = -1;
	pid_t child;

	assert_true(end_send(a, a->path.mtu));
	child = fork();
	if (!child) {
		end_close(a);
		end_close(b);
		_exit(0);
	}
	assert_true(end_send(a, a->path.mtu));
	waitpid(child, &status, 0);
	assert_int_equal(status, 0);
	assert_true(end_send(a, a->path.mtu));
	end_deliver(a, b);
}

void an_address_without_the_link_is_unreachable(void **state)
{
	struct end *a = &((struct pair *)*state)->a, *b = &((struct pair *)*state)->b;
	struct sluice_addr addr = b->env.addr;

	addr.links = SLUICE_LINK_SHM;
	assert_int_equal(a->link->ops->resolve(a->link, &addr, &a->path), -EHOSTUNREACH);
	addr = b->env.addr;
	addr.udp_mtu = 0;
	addr.verbs_mtu = 60;
	assert_int_equal(a->link->ops->resolve(a->link, &addr, &a->path), -EHOSTUNREACH);
}
