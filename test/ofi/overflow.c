/* Shared memory with no room left: in the rings of an endpoint, or in the memory of its peer. */
#include <pthread.h>
#include <unistd.h>

#include "rig.h"
#include "route/shm/segment.h"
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
	struct sluice_addr holder;
	const char *said;

	rig_open(3, (struct node_options){ 0 });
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

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_peer_beyond_the_last_ring_is_answered_over_the_network),
	};

	return rig_main(2, ((char *[]){ argv[0], "shm,udp", NULL }), tests);
}
