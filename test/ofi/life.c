/* Endpoints and peers come and go: closing, stopping and dying. */
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "rig.h"

enum {
	SENT = 1,
	RECEIVED
};

#define PARTING 40

static size_t parting_size(int i)
{
	return i % 4 ? 8 : (size_t)(i + 1) * 100;
}

static void send_and_leave(struct node *self, fi_addr_t parent)
{
	for (int i = 0; i < PARTING; i++) {
		void *buf = rig_pattern(parting_size(i), i);

		if (i % 4) {
			post(fi_tinject(self->ep, buf, parting_size(i), parent, i));
		} else {
			post(fi_tsend(self->ep, buf, parting_size(i), NULL, parent, i,
				      CONTEXT(SENT)));
			await(self, SENT);
		}
	}
}

/* MPICH closes with no barrier. */
static void completed_sends_outlive_their_sender(void **state)
{
	char *buf = rig_buffer(parting_size(PARTING));
	struct process peer;

	a = node_open((struct node_options){ 0 });
	a->busy = true;
	peer = process_start(a, send_and_leave);
	process_join(peer);
	a->busy = false;
	for (int i = 0; i < PARTING; i++) {
		post(fi_trecv(a->ep, buf, parting_size(i), NULL, peer.addr, i, 0,
			      CONTEXT(RECEIVED)));
		await(a, RECEIVED);
		assert_pattern(buf, parting_size(i), i);
	}
}

/* Some protocols complete a send from a copy that the receiver has yet to fetch. */
static void a_completed_send_of_any_size_survives_the_close(void **state)
{
	for (size_t len = 16000; len < rig_scaled(4 * SLUICE_MIB); len *= 4) {
		char *out = rig_pattern(len, len), *in = rig_buffer(len);
		fi_addr_t sender;
		bool completed;

		open_pair();
		sender = a->addr;
		post(fi_tsend(a->ep, out, len, NULL, b->addr, 0, CONTEXT(SENT)));
		round_trip(a, b);
		completed = a->done_count;
		if (completed)
			memset(out, 0, len);
		node_close(a);
		post(fi_trecv(b->ep, in, len, NULL, sender, 0, 0, CONTEXT(RECEIVED)));
		if (completed) {
			await(b, RECEIVED);
			assert_pattern(in, len, len);
		}
		node_close(b);
	}
}

static void echo(struct node *self, fi_addr_t parent)
{
	for (;;) {
		struct fi_cq_tagged_entry entry;

		post(fi_trecv(self->ep, NULL, 0, NULL, parent, 0, 0, CONTEXT(RECEIVED)));
		while (fi_cq_sread(self->cq, &entry, 1, NULL, -1) != 1)
			;
		post(fi_tinject(self->ep, NULL, 0, parent, 0));
	}
}

static void ping(struct process peer)
{
	post(fi_trecv(a->ep, NULL, 0, NULL, peer.addr, 0, 0, CONTEXT(RECEIVED)));
	post(fi_tinject(a->ep, NULL, 0, peer.addr, 0));
	await(a, RECEIVED);
}

static void stop(struct process peer)
{
	kill(peer.pid, SIGSTOP);
	assert_int_equal(waitpid(peer.pid, NULL, WUNTRACED), peer.pid);
}

static void a_stopped_peer_is_waited_for_and_blocks_nobody(void **state)
{
	struct process stopped, running;
	uint64_t until_ns;

	a = node_open((struct node_options){ .tx_flags = FI_DELIVERY_COMPLETE });
	stopped = process_start(a, echo);
	running = process_start(a, echo);
	ping(stopped);
	stop(stopped);
	post(fi_tsend(a->ep, "x", 1, NULL, stopped.addr, 1, CONTEXT(SENT)));
	for (until_ns = sluice_monotonic_ns() + 300 * SLUICE_MS; sluice_monotonic_ns() < until_ns;)
		ping(running);
	assert_int_equal(a->done_count, 0);
	kill(stopped.pid, SIGCONT);
	await(a, SENT);
}

static void a_killed_peer_fails_its_operations_and_no_others(void **state)
{
	const size_t len = rig_scaled(16 * SLUICE_MIB);
	char *buf = rig_buffer(len), process[32];
	struct fi_msg_tagged silent = { .tag = 1, .context = CONTEXT(5) };
	struct process killed, running;
	const char *said;

	/* A failure is reported even where success would not be. */
	setenv("FI_SLUICE_TIMEOUT", "4", 1);
	a = node_open((struct node_options){
		.tx_flags = FI_DELIVERY_COMPLETE, .rx_flags = FI_COMPLETION, .selective = true });
	unsetenv("FI_SLUICE_TIMEOUT");
	killed = process_start(a, echo);
	running = process_start(a, echo);
	ping(killed);
	stop(killed);
	post(fi_tsend(a->ep, buf, 8, NULL, killed.addr, 1, CONTEXT(1)));
	post(fi_tsend(a->ep, buf, len, NULL, killed.addr, 1, CONTEXT(2)));
	post(fi_read(a->ep, rig_buffer(8), 8, NULL, killed.addr, 0, 0, CONTEXT(3)));
	post(fi_trecv(a->ep, rig_buffer(8), 8, NULL, killed.addr, 1, 0, CONTEXT(4)));
	silent.addr = killed.addr;
	post(fi_tsendmsg(a->ep, &silent, FI_INJECT | FI_DELIVERY_COMPLETE));
	stderr_capture();
	process_kill(killed);
	for (int context = 1; context <= 5; context++)
		assert_int_not_equal(await_any(a, context).err, 0);
	if (!fi_tsend(a->ep, buf, 8, NULL, killed.addr, 1, CONTEXT(6)))
		assert_int_not_equal(await_any(a, 6).err, 0);
	ping(running);
	said = stderr_release();
	sprintf(process, "process %d on ", killed.pid);
	assert_contains(said, process);
}

static void close_gives_up_on_a_peer_that_has_gone(void **state)
{
	struct process peer;

	setenv("FI_SLUICE_TIMEOUT", "1", 1);
	a = node_open((struct node_options){ 0 });
	unsetenv("FI_SLUICE_TIMEOUT");
	peer = process_start(a, echo);
	stop(peer);
	post(fi_tinject(a->ep, NULL, 0, peer.addr, 0));
	stderr_capture();
	node_close(a);
	assert_in_range(count_lines(stderr_release()), 0, 2);
}

static void flood(struct node *self, fi_addr_t parent)
{
	void *buf = rig_pattern(SLUICE_MIB, 1);

	for (size_t i = 0;; i++) {
		post(fi_tsend(self->ep, buf, rig_scaled(SLUICE_MIB) >> i % 16, NULL, parent, 9,
			      CONTEXT(SENT)));
		await(self, SENT);
	}
}

static void a_peer_killed_in_mid_message_corrupts_and_blocks_nothing(void **state)
{
	unsigned int seed = 1;
	struct process running;

	/* Verbs says nothing of a dead peer, so close waits out the time-out for its answers. */
	setenv("FI_SLUICE_TIMEOUT", "20", 1);
	a = node_open((struct node_options){ 0 });
	unsetenv("FI_SLUICE_TIMEOUT");
	running = process_start(a, echo);
	stderr_capture();
	for (uintptr_t round = 100; round < 100 + rig_scaled(20); round++) {
		struct process victim = process_start(a, flood);
		char *buf = rig_buffer(SLUICE_MIB);

		for (int left = rand_r(&seed) % 40; left >= 0; left--) {
			post(fi_trecv(a->ep, buf, SLUICE_MIB, NULL, victim.addr, 9, 0,
				      CONTEXT(round)));
			if (left)
				assert_pattern(buf, await(a, round).len, 1);
		}
		process_kill(victim);
		ping(running);
	}
	stderr_release();
}

static int mapped_segments(void)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[512];
	int count = 0;

	assert_non_null(maps);
	while (fgets(line, sizeof(line), maps))
		count += !!strstr(line, "/memfd:sluice");
	fclose(maps);
	return count;
}

static void a_removed_peer_leaves_no_mapping(void **state)
{
	int alone;

	a = node_open((struct node_options){ 0 });
	alone = mapped_segments();
	for (int sends = 0; sends < 2; sends++) {
		b = node_open((struct node_options){ 0 });
		b->addr = node_insert(a, b->name);
		if (sends) {
			post(fi_tinject(a->ep, NULL, 0, b->addr, 0));
			post(fi_trecv(b->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 0, 0,
				      CONTEXT(RECEIVED)));
			await(b, RECEIVED);
		}
		node_close(b);
		assert_int_equal(fi_av_remove(a->av, &(fi_addr_t){ 0 }, 1, 0), 0);
		poll_until(mapped_segments() == alone);
	}
}

static void a_peer_removed_before_first_contact_can_still_send(void **state)
{
	char *in = rig_buffer(SLUICE_MIB);

	open_pair();
	assert_int_equal(fi_av_remove(a->av, &b->addr, 1, 0), 0);
	post(fi_tsend(b->ep, rig_pattern(SLUICE_MIB, 1), SLUICE_MIB, NULL, a->addr, 0,
		      CONTEXT(SENT)));
	post(fi_trecv(a->ep, in, SLUICE_MIB, NULL, FI_ADDR_UNSPEC, 0, 0, CONTEXT(RECEIVED)));
	await(a, RECEIVED);
	await(b, SENT);
	assert_pattern(in, SLUICE_MIB, 1);
	b->addr = node_insert(a, b->name);
	round_trip(a, b);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_killed_peer_fails_its_operations_and_no_others),
		rig_test(completed_sends_outlive_their_sender),
		rig_test(a_completed_send_of_any_size_survives_the_close),
		rig_test(a_stopped_peer_is_waited_for_and_blocks_nobody),
		rig_test(close_gives_up_on_a_peer_that_has_gone),
		rig_test(a_peer_killed_in_mid_message_corrupts_and_blocks_nothing),
		rig_test(a_removed_peer_leaves_no_mapping),
		rig_test(a_peer_removed_before_first_contact_can_still_send),
	};

	return rig_main(argc, argv, tests);
}
