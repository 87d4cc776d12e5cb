/* Remote reads and writes: data, completion, counters, order, and the checks on the target. */
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "rig.h"

#define REMOTE (FI_REMOTE_READ | FI_REMOTE_WRITE)
#define GUARD 16
#define KEY 0x8000000000000007 /* MPICH sets the top bit */

enum {
	DONE = 1,
	OTHER
};

static void write_and_read_every_size(struct node *from, struct node *to)
{
	const size_t room = rig_scaled(4 * SLUICE_MIB) + 64;
	char *window = rig_buffer(room), *local = rig_buffer(room);

	rig_register(to, window, room, REMOTE, KEY);
	for (size_t len = 0; len != SIZE_MAX; len = rig_next_size(len)) {
		fill(local, len, len);
		post(fi_write(from->ep, local, len, NULL, to->addr, 3, KEY, CONTEXT(DONE)));
		assert_int_equal(await(from, DONE).flags, FI_RMA | FI_WRITE);
		assert_zero(window, 3);
		assert_pattern(window + 3, len, len);
		assert_zero(window + 3 + len, GUARD);

		fill(window + 3, len, len + 1);
		post(fi_read(from->ep, local, len, NULL, to->addr, 3, KEY, CONTEXT(DONE)));
		assert_int_equal(await(from, DONE).flags, FI_RMA | FI_READ);
		assert_pattern(local, len, len + 1);
		assert_zero(local + len, GUARD);
	}
	assert_int_equal(to->done_count, 0);
}

static void every_size_is_written_and_read(void **state)
{
	open_pair(.tx_flags = FI_DELIVERY_COMPLETE);
	write_and_read_every_size(a, b);
}

static void an_endpoint_reaches_its_own_memory(void **state)
{
	open_pair(.tx_flags = FI_DELIVERY_COMPLETE);
	write_and_read_every_size(a, a);
}

static void a_computing_target_serves(void **state)
{
	const size_t len = rig_scaled(SLUICE_MIB);
	char *window = rig_buffer(len), *out = rig_pattern(len, 1), *in = rig_buffer(len);
	const uint64_t zero = 0;
	uint64_t first;

	open_pair(.tx_flags = FI_DELIVERY_COMPLETE);
	rig_register(b, window, len, REMOTE, 0); /* Intel MPI uses key 0 */
	b->busy = true;
	post(fi_write(a->ep, out, len, NULL, b->addr, 0, 0, CONTEXT(DONE)));
	await(a, DONE);
	post(fi_read(a->ep, in, len, NULL, b->addr, 0, 0, CONTEXT(DONE)));
	await(a, DONE);
	assert_pattern(in, len, 1);
	post(fi_fetch_atomic(a->ep, &zero, 1, NULL, &first, NULL, b->addr, 0, 0, FI_UINT64, FI_SUM,
			     CONTEXT(DONE)));
	await(a, DONE);
	assert_pattern(&first, 8, 1);
}

static void iovecs_scatter_on_both_sides(void **state)
{
	open_pair();
	assert_true(a->info->tx_attr->rma_iov_limit >= 2);
	for (size_t unit = 3; unit < rig_scaled(SLUICE_MIB); unit *= 10) {
		char *one = rig_buffer(4 * unit), *two = rig_buffer(4 * unit);
		char *local = rig_pattern(4 * unit, unit), *joined = rig_buffer(4 * unit);
		struct iovec iov[] = { { local, 2 * unit },
				       { NULL, 0 },
				       { local + 2 * unit, 2 * unit } };
		struct fi_rma_iov remote[] = { { 2 * unit, unit, unit },
					       { 1, 3 * unit, unit + 1 } };
		struct fi_msg_rma msg = { iov, NULL, 3, b->addr, remote, 2, CONTEXT(DONE), 0 };

		rig_register(b, one, 4 * unit, REMOTE, unit);
		rig_register(b, two, 4 * unit, REMOTE, unit + 1);
		post(fi_writemsg(a->ep, &msg, FI_DELIVERY_COMPLETE));
		await(a, DONE);
		memcpy(mempcpy(joined, one + 2 * unit, unit), two + 1, 3 * unit);
		assert_pattern(joined, 4 * unit, unit);
		assert_zero(one, 2 * unit);
		assert_zero(one + 3 * unit, unit);

		memset(local, 0, 4 * unit);
		post(fi_readmsg(a->ep, &msg, 0));
		await(a, DONE);
		assert_pattern(local, 4 * unit, unit);
	}
}

static void remote_cq_data_follows_its_payload(void **state)
{
	const size_t len = rig_scaled(SLUICE_MIB);
	char *window = rig_buffer(len), *out = rig_pattern(len, 1);
	struct fi_cq_err_entry entry;

	open_pair();
	rig_register(b, window, len, REMOTE, KEY);
	post(fi_writedata(a->ep, out, len, NULL, UINT64_MAX - 1, b->addr, 0, KEY, CONTEXT(DONE)));
	entry = await(b, 0);
	assert_pattern(window, len, 1);
	assert_int_equal(entry.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
	assert_int_equal(entry.data, UINT64_MAX - 1);
	assert_int_equal(entry.len, len);
	await(a, DONE);

	post(fi_inject_writedata(a->ep, "inject", 7, 5, b->addr, 0, KEY));
	assert_int_equal(await(b, 0).data, 5);
	assert_string_equal(window, "inject");
}

/* MPICH flushes a window by waiting for this count, and asserts that it is never exceeded. */
static void the_counter_sees_every_delivered_operation_and_no_send(void **state)
{
	const size_t count = rig_scaled(2000);
	uint64_t *window = rig_buffer(8 * count), *out = rig_pattern(8 * count, 1), word;

	open_pair(.counted = FI_READ | FI_WRITE, .selective = true,
		  .tx_flags = FI_DELIVERY_COMPLETE);
	rig_register(b, window, 8 * count, REMOTE, KEY);
	for (size_t i = 0; i < count; i++) {
		word = out[i];
		post(i % 2 ? fi_inject_write(a->ep, &word, 8, b->addr, 8 * i, KEY) :
			     fi_write(a->ep, &out[i], 8, NULL, b->addr, 8 * i, KEY, NULL));
		word = 0;
	}
	b->busy = true;
	poll_until(fi_cntr_read(a->cntr) >= count);
	assert_pattern(window, 8 * count, 1);
	b->busy = false;
	post(fi_read(a->ep, &word, 8, NULL, b->addr, 0, KEY, NULL));
	poll_until(fi_cntr_read(a->cntr) > count);
	assert_int_equal(word, out[0]);
	round_trip(a, b);
	assert_int_equal(fi_cntr_read(a->cntr), count + 1);
	assert_int_equal(fi_cntr_read(b->cntr), 0);
	assert_int_equal(a->done_count, 0);
}

static void a_fence_waits_for_what_came_before(void **state)
{
	const size_t len = rig_scaled(2 * SLUICE_MIB);
	char *window = rig_buffer(len), *out = rig_buffer(len), last[8];
	struct iovec iov = { last, 8 };
	struct fi_rma_iov remote = { len - 8, 8, KEY };
	struct fi_msg_rma read_last = { &iov, NULL, 1, 1, &remote, 1, CONTEXT(OTHER), 0 };
	struct fi_msg signal = { .addr = 1, .context = CONTEXT(OTHER) };

	open_pair(.more_caps = FI_FENCE);
	rig_register(b, window, len, REMOTE, KEY);
	for (int round = 0; round < 6; round++) {
		fill(out, len, round);
		post(fi_write(a->ep, out, len, NULL, b->addr, 0, KEY, CONTEXT(DONE)));
		if (round % 2) {
			post(fi_readmsg(a->ep, &read_last, FI_FENCE));
			await(a, OTHER);
			assert_memory_equal(last, out + len - 8, 8);
		} else {
			post(fi_recv(b->ep, NULL, 0, NULL, a->addr, CONTEXT(OTHER)));
			post(fi_sendmsg(a->ep, &signal, FI_FENCE));
			await(b, OTHER);
			assert_pattern(window, len, round);
			await(a, OTHER);
		}
		await(a, DONE);
	}
}

static void assert_denied(size_t len, uint64_t offset, uint64_t write_key, uint64_t read_key)
{
	char *out = rig_pattern(len, 1), *in = rig_buffer(len);
	uint64_t errors = fi_cntr_readerr(a->cntr);

	post(fi_write(a->ep, out, len, NULL, b->addr, offset, write_key, CONTEXT(DONE)));
	assert_int_not_equal(await_any(a, DONE).err, 0);
	post(fi_read(a->ep, in, len, NULL, b->addr, offset, read_key, CONTEXT(DONE)));
	assert_int_not_equal(await_any(a, DONE).err, 0);
	assert_zero(in, len);
	assert_int_equal(fi_cntr_readerr(a->cntr), errors + 2);
}

static void a_wrong_key_range_or_right_touches_nothing(void **state)
{
	const size_t room = rig_scaled(SLUICE_MIB);
	char *memory = rig_pattern(3 * room, 2), *window = memory + room;
	struct fid_mr *closed;

	open_pair(.counted = FI_READ | FI_WRITE, .selective = true);
	rig_register(b, window, room, REMOTE, KEY);
	rig_register(b, window, room, FI_REMOTE_READ, 1);
	rig_register(b, window, room, FI_REMOTE_WRITE, 2);
	assert_int_equal(fi_mr_reg(b->domain, window, room, REMOTE, 0, 3, 0, &closed, NULL), 0);
	assert_int_equal(fi_close(&closed->fid), 0);
	for (size_t len = 8; len <= room; len *= 16) {
		assert_denied(len, 0, (uint32_t)KEY, KEY + 1);
		assert_denied(len, 0, 3, 3);
		assert_denied(len, 0, 1, 2);
		assert_denied(len, room - len + 1, KEY, KEY);
		assert_denied(len, UINT64_MAX - 3, KEY, KEY);
	}
	assert_pattern(memory, 3 * room, 2);
	assert_int_equal(fi_cntr_read(a->cntr), 0);
	post(fi_inject_write(a->ep, "fine", 5, b->addr, room - 5, KEY));
	poll_until(fi_cntr_read(a->cntr) == 1);
	assert_string_equal(window + room - 5, "fine");
}

static void a_key_names_one_region(void **state)
{
	struct fid_mr *mr;
	char byte = 0;

	open_pair();
	rig_register(b, &byte, 1, REMOTE, KEY);
	assert_int_equal(fi_mr_reg(b->domain, &byte, 1, REMOTE, 0, KEY, 0, &mr, NULL), -FI_ENOKEY);
	assert_true(fi_mr_reg(b->domain, &byte, 1, REMOTE, 0, 1, 1ull << 40, &mr, NULL) < 0);
}

static void a_dynamic_window_spans_the_address_space(void **state)
{
	char *target = rig_buffer(8);

	open_pair(.tx_flags = FI_DELIVERY_COMPLETE);
	rig_register(b, NULL, UINTPTR_MAX, REMOTE, KEY);
	post(fi_write(a->ep, "dynamic", 8, NULL, b->addr, (uintptr_t)target, KEY, CONTEXT(DONE)));
	await(a, DONE);
	assert_string_equal(target, "dynamic");
}

static struct fid_mr *counted_region(struct node *node, void *window, size_t len)
{
	struct fid_mr *mr = rig_register(node, window, len, REMOTE, KEY);

	assert_int_equal(fi_mr_bind(mr, &node->cntr->fid, FI_REMOTE_WRITE), 0);
	assert_int_equal(fi_mr_enable(mr), 0);
	return mr;
}

static void a_region_counts_each_write_once(void **state)
{
	struct iovec iov = { rig_pattern(16, 1), 16 };
	struct fi_rma_iov remote[] = { { 0, 8, KEY }, { 24, 8, KEY } };
	struct fi_msg_rma msg = { &iov, NULL, 1, 1, remote, 2, CONTEXT(DONE), 0 };

	open_pair(.more_caps = FI_RMA_EVENT, .counted = FI_SEND);
	counted_region(b, rig_buffer(32), 32);
	post(fi_writemsg(a->ep, &msg, 0));
	await(a, DONE);
	post(fi_readmsg(a->ep, &msg, 0));
	await(a, DONE);
	assert_int_equal(fi_cntr_read(b->cntr), 1);
}

#define UNFINISHED rig_scaled(16 * SLUICE_MIB)

static void stop_in_mid_write(struct node *self, fi_addr_t parent)
{
	post(fi_write(self->ep, rig_pattern(UNFINISHED, 1), UNFINISHED, NULL, parent, 0, KEY,
		      NULL));
	raise(SIGSTOP);
}

/* Returns the window, which an endpoint that reads it in by itself may have filled. */
static char *begin_unfinished_write(struct fid_mr **mr)
{
	char *window = rig_buffer(UNFINISHED);
	struct process writer;

	setenv("FI_SLUICE_TIMEOUT", "2", 1);
	a = node_open((struct node_options){ .more_caps = FI_RMA_EVENT, .counted = FI_SEND });
	unsetenv("FI_SLUICE_TIMEOUT");
	*mr = counted_region(a, window, UNFINISHED);
	writer = process_start(a, stop_in_mid_write);
	assert_int_equal(waitpid(writer.pid, NULL, WUNTRACED), writer.pid);
	for (int i = 0; i < 100; i++) {
		rig_poll();
		usleep(200);
	}
	stderr_capture();
	return window;
}

static void a_region_does_not_count_a_write_that_close_cuts_short(void **state)
{
	struct fid_mr *mr;
	char *window = begin_unfinished_write(&mr);

	assert_int_equal(fi_close(&a->ep->fid), 0);
	a->ep = NULL;
	if (pattern_mismatch(window, UNFINISHED, 1) < UNFINISHED)
		assert_int_equal(fi_cntr_read(a->cntr), 0);
}

static void closing_a_region_waits_for_the_write_under_way(void **state)
{
	char *window = rig_buffer(UNFINISHED), *out = rig_pattern(UNFINISHED, 1);
	struct fid_mr *mr;

	open_pair();
	assert_int_equal(fi_mr_reg(b->domain, window, UNFINISHED, REMOTE, 0, KEY, 0, &mr, NULL), 0);
	post(fi_write(a->ep, out, UNFINISHED, NULL, b->addr, 0, KEY, CONTEXT(DONE)));
	/* A fenceless message follows the write's request, and not its payload. */
	post(fi_recv(b->ep, NULL, 0, NULL, a->addr, CONTEXT(OTHER)));
	post(fi_inject(a->ep, NULL, 0, b->addr));
	await(b, OTHER);
	assert_int_equal(fi_close(&mr->fid), 0);
	assert_pattern(window, UNFINISHED, 1);
	await(a, DONE);
}

/* As when an exit handler finalizes. Waiting for the write would take the parent's packets. */
static void a_forked_child_closes_everything_without_touching_it(void **state)
{
	struct process child = { 0 };
	struct fid_mr *mr;

	begin_unfinished_write(&mr);
	child.pid = fork();
	if (!child.pid) {
		stderr_capture();
		_exit(fi_close(&mr->fid) || fi_close(&a->ep->fid) || fi_close(&a->cntr->fid) ||
		      fi_close(&a->cq->fid) || fi_close(&a->av->fid) || fi_close(&a->domain->fid) ||
		      fi_close(&a->fabric->fid) || *stderr_release());
	}
	process_join(child);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(every_size_is_written_and_read),
		rig_test(an_endpoint_reaches_its_own_memory),
		rig_test(a_computing_target_serves),
		rig_test(iovecs_scatter_on_both_sides),
		rig_test(remote_cq_data_follows_its_payload),
		rig_test(the_counter_sees_every_delivered_operation_and_no_send),
		rig_test(a_fence_waits_for_what_came_before),
		rig_test(a_wrong_key_range_or_right_touches_nothing),
		rig_test(a_key_names_one_region),
		rig_test(a_dynamic_window_spans_the_address_space),
		rig_test(a_region_counts_each_write_once),
		rig_test(a_region_does_not_count_a_write_that_close_cuts_short),
		rig_test(closing_a_region_waits_for_the_write_under_way),
		rig_test(a_forked_child_closes_everything_without_touching_it),
	};

	return rig_main(argc, argv, tests);
}
