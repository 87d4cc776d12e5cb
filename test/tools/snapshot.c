/* What sluice stat is told by real endpoints that probe, or use RMA and atomics. */
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../ofi/rig.h"
#include "base/addr.h"
#include "stat/query.h"

#define KEY 7
#define SOURCES 12

enum {
	DONE = 1,
	PROBE
};

static uint64_t id_of(const struct node *node)
{
	struct sluice_addr addr;

	memcpy(&addr, node->name, sizeof(addr));
	return sluice_status_id(&addr);
}

static struct sluice_status snapshot(const struct node *node)
{
	struct sluice_snapshot job = { 0 };
	struct sluice_status status;
	uint32_t member;

	assert_true(sluice_query_node(&job, &(long){ getpid() }, 1, RIG_PATIENCE_MS));
	member = sluice_snapshot_find(&job, id_of(node));
	assert_int_not_equal(member, SLUICE_ABSENT);
	status = job.members[member].status;
	sluice_snapshot_free(&job);
	return status;
}

/* Returns whether it found a message. */
static bool probe(fi_addr_t source, uint64_t tag)
{
	struct fi_msg_tagged message = { .addr = source, .tag = tag, .context = CONTEXT(PROBE) };

	post(fi_trecvmsg(a->ep, &message, FI_PEEK | FI_COMPLETION));
	return !await_any(a, PROBE).err;
}

/* On a loaded machine, probes may lapse before the snapshot is taken; then they are repeated. */
static bool shows_probes(const fi_addr_t *sources, size_t count, uint32_t waits,
			 struct sluice_status *status)
{
	for (size_t i = 0; i < count; i++)
		assert_false(probe(sources[i], 5));
	*status = snapshot(a);
	return status->wait_count == waits;
}

static void a_probe_is_a_wait_until_it_finds_a_message(void **state)
{
	struct sluice_status status;

	open_pair();
	poll_until(shows_probes(&b->addr, 1, 1, &status));
	assert_int_equal(sluice_wait_kind(status.waits), SLUICE_WAIT_PROBE);
	assert_int_equal(status.waits->peer_id, id_of(b));
	assert_int_equal(status.waits->tag, 5);
	post(fi_tinject(b->ep, "", 1, a->addr, 5));
	poll_until(probe(b->addr, 5));
	assert_int_equal(snapshot(a).wait_count, 0);
}

static void a_probe_that_is_not_repeated_lapses(void **state)
{
	struct sluice_status status;

	open_pair();
	poll_until(shows_probes(&(fi_addr_t){ FI_ADDR_UNSPEC }, 1, 1, &status));
	assert_int_equal(status.waits->peer_id, 0);
	poll_until(!snapshot(a).wait_count);
}

/* Naming only some would make a deadlock out of a wait that another peer can end. */
static void sources_that_do_not_fit_become_any_source(void **state)
{
	struct sluice_status status;
	fi_addr_t sources[SOURCES];
	struct sluice_addr addr;

	open_pair();
	memcpy(&addr, b->name, sizeof(addr));
	for (int i = 0; i < SOURCES; i++) {
		addr.incarnation++;
		sources[i] = node_insert(a, &addr);
	}
	poll_until(shows_probes(sources, 3, 3, &status));
	assert_int_not_equal(status.waits[2].peer_id, 0);
	poll_until(shows_probes(sources, SOURCES, 8, &status));
	assert_int_equal(status.waits[7].peer_id, 0);
}

static void both_ends_count_rma_and_atomics(void **state)
{
	char *local = rig_buffer(100000);
	struct sluice_status status;

	open_pair(.tx_flags = FI_DELIVERY_COMPLETE);
	rig_register(b, rig_buffer(100000), 100000, FI_REMOTE_READ | FI_REMOTE_WRITE, KEY);
	post(fi_write(a->ep, local, 100000, NULL, b->addr, 0, KEY, CONTEXT(DONE)));
	await(a, DONE);
	post(fi_read(a->ep, local, 3000, NULL, b->addr, 0, KEY, CONTEXT(DONE)));
	await(a, DONE);
	post(fi_atomic(a->ep, local, 2, NULL, b->addr, 0, KEY, FI_UINT64, FI_SUM, CONTEXT(DONE)));
	await(a, DONE);
	post(fi_fetch_atomic(a->ep, NULL, 1, NULL, local, NULL, b->addr, 0, KEY, FI_UINT32,
			     FI_ATOMIC_READ, CONTEXT(DONE)));
	await(a, DONE);

	status = snapshot(a);
	assert_int_equal(sluice_status_counter(&status, "rma_write_bytes"), 100000);
	assert_int_equal(sluice_status_counter(&status, "rma_read_bytes"), 3000);
	assert_int_equal(sluice_status_counter(&status, "atomic_bytes"), 20);
	assert_int_equal(sluice_status_counter(&status, "rma_served"), 0);
	status = snapshot(b);
	assert_int_equal(sluice_status_counter(&status, "rma_served"), 4);
	assert_int_equal(sluice_status_counter(&status, "rma_served_bytes"), 103020);
}

static void receive_and_stop(struct node *self, fi_addr_t parent)
{
	post(fi_trecv(self->ep, NULL, 0, NULL, parent, 0, 0, CONTEXT(DONE)));
	await(self, DONE);
	raise(SIGSTOP);
}

static void rma_to_a_stopped_peer_is_a_wait(void **state)
{
	char *local = rig_buffer(8);
	struct sluice_status status;
	struct process peer;

	open_pair(.tx_flags = FI_DELIVERY_COMPLETE);
	peer = process_start(a, receive_and_stop);
	post(fi_tinject(a->ep, NULL, 0, peer.addr, 0));
	poll_until(waitpid(peer.pid, NULL, WUNTRACED | WNOHANG) == peer.pid);
	post(fi_write(a->ep, local, 8, NULL, peer.addr, 0, KEY, CONTEXT(DONE)));
	post(fi_read(a->ep, local, 8, NULL, peer.addr, 0, KEY, CONTEXT(DONE)));
	post(fi_atomic(a->ep, local, 1, NULL, peer.addr, 0, KEY, FI_UINT64, FI_SUM, CONTEXT(DONE)));
	status = snapshot(a);
	assert_int_equal(status.wait_count, 3);
	assert_int_equal(sluice_wait_kind(&status.waits[0]), SLUICE_WAIT_WRITE);
	assert_int_equal(sluice_wait_kind(&status.waits[1]), SLUICE_WAIT_READ);
	assert_int_equal(sluice_wait_kind(&status.waits[2]), SLUICE_WAIT_ATOMIC);
	process_kill(peer);
}

static void *await_counter(void *unused)
{
	return (void *)(intptr_t)fi_cntr_wait(a->cntr, 1, RIG_PATIENCE_MS * 2);
}

/* A sleeper also polls when its timer wakes it, so one snapshot would prove nothing. */
static bool keeps_waiting(void)
{
	for (int i = 0; i < 4; i++) {
		if (snapshot(a).activity != SLUICE_POLLING)
			return false;
	}
	return true;
}

static void sleeping_on_a_counter_is_not_computing(void **state)
{
	pthread_t thread;
	void *result;

	open_pair(.counted = FI_WRITE, .wait = FI_WAIT_UNSPEC);
	a->busy = true;
	assert_int_equal(pthread_create(&thread, NULL, await_counter, NULL), 0);
	poll_until(keeps_waiting());
	assert_int_equal(fi_cntr_add(a->cntr, 1), 0);
	pthread_join(thread, &result);
	assert_null(result);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_probe_is_a_wait_until_it_finds_a_message),
		rig_test(a_probe_that_is_not_repeated_lapses),
		rig_test(sources_that_do_not_fit_become_any_source),
		rig_test(both_ends_count_rma_and_atomics),
		rig_test(rma_to_a_stopped_peer_is_a_wait),
		rig_test(sleeping_on_a_counter_is_not_computing),
	};

	return rig_main(argc, argv, tests);
}
