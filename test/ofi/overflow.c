/* Shared memory with no room left: in the rings of an endpoint, or in the memory of its peer. */
#include <pthread.h>
#include <unistd.h>

#include "../lib/segment.h"
#include "rig.h"
#include "route/shm/shm.h"

enum {
	SENT = 1,
	RECEIVED
};

static void exchange(struct node *from, struct node *to, size_t len)
{
	char *in = rig_buffer(len), *out = rig_pattern(len, len);

	post(fi_trecv(to->ep, in, len, NULL, from->addr, 0, 0, CONTEXT(RECEIVED)));
	post(fi_tsend(from->ep, out, len, NULL, to->addr, 0, CONTEXT(SENT)));
	await(to, RECEIVED);
	await(from, SENT);
	assert_pattern(in, len, len);
}

/* One way goes by shared memory and the other by UDP. c's sockets stand in for every holder's. */
static void a_peer_beyond_the_last_ring_is_answered_over_the_network(void **state)
{
	struct sluice_addr holder, hidden;
	const char *said;

	a = node_open((struct node_options){ 0 });
	b = node_open((struct node_options){ 0 });
	c = node_open((struct node_options){ 0 });
	memcpy(&hidden, b->name, sizeof(hidden));
	assert_true(hide_segment(&hidden));
	a->addr = node_insert(b, a->name);
	b->addr = node_insert(a, b->name);
	memcpy(&holder, c->name, sizeof(holder));
	for (int i = 0; i < SHM_MAX_PEERS; i++) {
		fi_addr_t addr;

		holder.incarnation = 1 + i;
		addr = node_insert(a, &holder);
		post(fi_tinject(a->ep, NULL, 0, addr, 0));
		rig_poll();
	}
	stderr_capture();
	for (size_t len = 1; len <= 4 * SLUICE_MIB; len *= 4) {
		exchange(b, a, len);
		exchange(a, b, len);
	}
	node_close(b);
	said = stderr_release();
	assert_contains(said, "already shares memory with 4096 living peers");
	assert_int_equal(count_lines(said), 1);
}

static atomic_bool finished;

static bool meet(void *owner, struct sluice_route *route)
{
	return false;
}

static void *keep_polling(void *argument)
{
	struct sluice_carrier *carrier = argument;

	for (; !finished; usleep(10000)) {
		carrier->env->clock.now_ns = sluice_monotonic_ns();
		carrier->ops->poll(carrier, true);
	}
	return NULL;
}

/* The peer is a bare carrier that runs, and never finds the memory to take a message. */
static void a_close_that_runs_out_of_time_says_so(void **state)
{
	static const struct sluice_upcalls upcalls = { .meet = meet };
	struct sluice_settings settings;
	struct sluice_env env = { .settings = &settings, .clock.read = sluice_clock_system };
	struct sluice_carrier *carrier;
	char *buf = rig_buffer(1000);
	pthread_t thread;
	const char *said;
	fi_addr_t addr;

	setenv("FI_SLUICE_TIMEOUT", "1", 1);
	a = node_open((struct node_options){ 0 });
	unsetenv("FI_SLUICE_TIMEOUT");
	sluice_settings_default(&settings);
	memcpy(&env.addr, a->name, sizeof(env.addr));
	env.addr.incarnation++;
	assert_int_equal(sluice_shm_open(&env, &carrier), 0);
	carrier->up = &upcalls;
	assert_int_equal(pthread_create(&thread, NULL, keep_polling, carrier), 0);

	addr = node_insert(a, &env.addr);
	/* The last is beyond the first budget, so its payload stays here. */
	for (size_t sent = 0; sent < 8 * SLUICE_KIB; sent += 1000)
		post(fi_tinject(a->ep, buf, 1000, addr, 0));
	stderr_capture();
	node_close(a);
	said = stderr_release();
	finished = true;
	pthread_join(thread, NULL);
	carrier->ops->close(carrier);
	assert_contains(said, "so completed sends may be lost");
	assert_int_equal(count_lines(said), 1);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_peer_beyond_the_last_ring_is_answered_over_the_network),
		rig_test(a_close_that_runs_out_of_time_says_so),
	};

	return rig_main(2, ((char *[]){ argv[0], "shm,udp", NULL }), tests);
}
