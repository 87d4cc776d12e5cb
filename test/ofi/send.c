/* Moving messages: every size and call, and what a completion reports and means. */
#include "rig.h"

#define GUARD 16

enum {
	SENT = 1,
	RECEIVED
};

static void transfer(struct node *from, struct node *to, size_t len, bool receiver_first)
{
	char *out = malloc(len + 1), *in = calloc(1, len + GUARD);
	struct fi_cq_err_entry entry;

	assert_true(out && in);
	fill(out, len, len);
	if (receiver_first) {
		post(fi_trecv(to->ep, in, len + GUARD, NULL, from->addr, len, 0,
			      CONTEXT(RECEIVED)));
		round_trip(to, from);
	}
	post(fi_tsend(from->ep, out, len, NULL, to->addr, len, CONTEXT(SENT)));
	if (!receiver_first) {
		round_trip(from, to);
		post(fi_trecv(to->ep, in, len + GUARD, NULL, from->addr, len, 0,
			      CONTEXT(RECEIVED)));
	}
	assert_int_equal(await(from, SENT).flags, FI_SEND | FI_TAGGED);
	memset(out, 0, len);
	entry = await(to, RECEIVED);
	assert_int_equal(entry.flags, FI_RECV | FI_TAGGED);
	assert_int_equal(entry.len, len);
	assert_int_equal(entry.tag, len);
	assert_pattern(in, len, len);
	assert_zero(in + len, GUARD);
	free(out);
	free(in);
}

static void transfer_every_size(struct node *from, struct node *to)
{
	for (size_t len = 0; len != SIZE_MAX; len = rig_next_size(len)) {
		transfer(from, to, len, true);
		transfer(from, to, len, false);
	}
}

static void every_size_arrives(void **state)
{
	open_pair();
	transfer_every_size(a, b);
}

static void every_size_arrives_with_delivery_completion(void **state)
{
	open_pair(.tx_flags = FI_DELIVERY_COMPLETE);
	transfer_every_size(a, b);
}

static void every_size_arrives_at_the_sender_itself(void **state)
{
	open_pair();
	transfer_every_size(a, a);
}

/* Where a header plus its payload crosses a cache line, an inline limit or a packet. */
static void no_small_size_is_special(void **state)
{
	size_t step = 256 / rig_scaled(256);

	open_pair();
	for (size_t len = 0; len < 9000; len += len < 300 ? step : 7 * step)
		transfer(a, b, len, len % 2);
}

static void an_injected_buffer_is_free_at_once(void **state)
{
	struct iovec iov;
	struct fi_msg msg = { .msg_iov = &iov, .iov_count = 1, .context = CONTEXT(SENT) };
	size_t limit;
	char *buf;

	open_pair();
	limit = a->info->tx_attr->inject_size;
	buf = rig_pattern(limit + 1, 0);
	iov = (struct iovec){ buf, limit };
	msg.addr = b->addr;
	assert_true(fi_inject(a->ep, buf, limit + 1, b->addr) < 0);
	assert_true(fi_tinject(a->ep, buf, limit + 1, b->addr, 0) < 0);
	for (int i = 0; i < 200; i++) {
		fill(buf, limit, i);
		post(i % 2 ? fi_inject(a->ep, buf, limit, b->addr) :
			     fi_sendmsg(a->ep, &msg, FI_INJECT));
	}
	for (int i = 0; i < 200; i++) {
		post(fi_recv(b->ep, buf, limit, NULL, FI_ADDR_UNSPEC, CONTEXT(RECEIVED)));
		assert_int_equal(await(b, RECEIVED).flags, FI_RECV | FI_MSG);
		assert_pattern(buf, limit, i);
	}
	poll_until(a->done_count >= 100);
	round_trip(a, b);
	assert_int_equal(a->done_count, 100);
}

static void cq_data_has_all_64_bits(void **state)
{
	const size_t len = rig_scaled(SLUICE_MIB);
	const uint64_t data = 0xfedcba9876543210, tag = 0x8000000000000001;
	char *out = rig_pattern(len, 1), *in = rig_buffer(len);

	open_pair();
	post(fi_injectdata(a->ep, out, 8, data, b->addr));
	post(fi_senddata(a->ep, out, len, NULL, data + 1, b->addr, CONTEXT(SENT)));
	post(fi_tinjectdata(a->ep, out, 0, data + 2, b->addr, tag));
	post(fi_tsenddata(a->ep, out, len, NULL, data + 3, b->addr, tag, CONTEXT(SENT)));
	for (int i = 0; i < 4; i++) {
		struct fi_cq_err_entry entry;

		post(i < 2 ? fi_recv(b->ep, in, len, NULL, a->addr, CONTEXT(RECEIVED)) :
			     fi_trecv(b->ep, in, len, NULL, a->addr, tag, 0, CONTEXT(RECEIVED)));
		entry = await(b, RECEIVED);
		assert_true(entry.flags & FI_REMOTE_CQ_DATA);
		assert_int_equal(entry.data, data + i);
	}
	await(a, SENT);
	await(a, SENT);
}

/* Cuts at random, into pieces of which some are empty, each in an allocation of its own. */
static void scatter(struct iovec iov[32], const char *from, size_t len, unsigned int *seed)
{
	for (int i = 0; i < 32; i++) {
		size_t piece = i == 31 ? len : i % 5 ? rand_r(seed) % (len / 8 + 1) : 0;

		iov[i] = (struct iovec){ rig_buffer(piece), piece };
		if (from) {
			memcpy(iov[i].iov_base, from, piece);
			from += piece;
		}
		len -= piece;
	}
}

static void iovecs_of_different_shapes_meet(void **state)
{
	struct iovec out[33] = { 0 }, in[33] = { 0 }, copy[32];
	unsigned int seed = 1;

	open_pair();
	for (size_t len = 5; len < rig_scaled(4 * SLUICE_MIB); len *= 5) {
		char *joined = rig_buffer(len), *end = joined;

		scatter(out, rig_pattern(len, len), len, &seed);
		scatter(in, NULL, len, &seed);
		memcpy(copy, in, sizeof(copy));
		post(fi_trecvv(b->ep, copy, NULL, 32, a->addr, 0, 0, CONTEXT(RECEIVED)));
		memcpy(copy, out, sizeof(copy));
		post(fi_tsendv(a->ep, copy, NULL, 32, b->addr, 0, CONTEXT(SENT)));
		memset(copy, 0, sizeof(copy));
		await(a, SENT);
		assert_int_equal(await(b, RECEIVED).len, len);
		for (int i = 0; i < 32; i++)
			end = mempcpy(end, in[i].iov_base, in[i].iov_len);
		assert_pattern(joined, len, len);
	}
	assert_int_equal(fi_sendv(a->ep, out, NULL, 33, b->addr, NULL), -FI_EINVAL);
	assert_int_equal(fi_recvv(b->ep, in, NULL, 33, a->addr, NULL), -FI_EINVAL);
}

static void truncate_one(size_t len, size_t room, bool receiver_first)
{
	char *out = rig_pattern(len, room), *in = rig_buffer(len);
	struct fi_cq_err_entry entry;

	if (receiver_first) {
		post(fi_trecv(b->ep, in, room, NULL, a->addr, 0, 0xff, CONTEXT(RECEIVED)));
		round_trip(b, a);
	}
	post(fi_tsenddata(a->ep, out, len, NULL, 77, b->addr, 9, CONTEXT(SENT)));
	if (!receiver_first) {
		round_trip(a, b);
		post(fi_trecv(b->ep, in, room, NULL, a->addr, 0, 0xff, CONTEXT(RECEIVED)));
	}
	entry = await_error(b, RECEIVED, FI_ETRUNC);
	await(a, SENT);
	assert_int_equal(entry.len, room);
	assert_int_equal(entry.olen, len - room);
	assert_int_equal(entry.tag, 9);
	assert_int_equal(entry.data, 77);
	assert_int_equal(entry.flags & (FI_RECV | FI_TAGGED), FI_RECV | FI_TAGGED);
	assert_pattern(in, room, room);
	assert_zero(in + room, len - room);
}

static void truncation_fills_the_buffer_and_no_more(void **state)
{
	open_pair();
	for (size_t len = 10; len < rig_scaled(4 * SLUICE_MIB); len *= 7) {
		for (int receiver_first = 0; receiver_first < 2; receiver_first++) {
			truncate_one(len, 0, receiver_first);
			truncate_one(len, len / 2, receiver_first);
			truncate_one(len, len - 1, receiver_first);
		}
	}
}

static void selective_completion_follows_the_right_flags(void **state)
{
	struct fi_msg_tagged msg = { 0 };
	char byte = 0;

	open_pair(.selective = true, .tx_flags = FI_COMPLETION);
	msg.addr = b->addr;
	/* Open MPI's acknowledgement: no flags, context or iovec. */
	post(fi_tsendmsg(a->ep, &msg, 0));
	post(fi_tsend(a->ep, &byte, 1, NULL, b->addr, 1, CONTEXT(1)));
	msg.context = CONTEXT(2);
	post(fi_tsendmsg(a->ep, &msg, FI_COMPLETION));

	post(fi_trecv(b->ep, NULL, 0, NULL, a->addr, 0, 0, CONTEXT(3)));
	post(fi_trecv(b->ep, NULL, 0, NULL, a->addr, 1, 0, CONTEXT(4)));
	msg = (struct fi_msg_tagged){ .addr = a->addr, .context = CONTEXT(5) };
	post(fi_trecvmsg(b->ep, &msg, FI_COMPLETION));
	await(a, 1);
	await(a, 2);
	await_error(b, 4, FI_ETRUNC);
	await(b, 5);
	round_trip(a, b);
	assert_int_equal(a->done_count + b->done_count, 0);
}

static void the_cq_size_limits_nothing(void **state)
{
	const uintptr_t count = rig_scaled(8000);
	uint64_t *out = rig_pattern(count * 8, 3), *in = rig_buffer(count * 8);

	open_pair(.cq_size = 100);
	b->busy = true;
	for (uintptr_t i = 0; i < count; i++)
		assert_int_equal(fi_trecv(b->ep, &in[i], 8, NULL, a->addr, i, 0, CONTEXT(i)), 0);
	for (uintptr_t i = 0; i < count; i++)
		post(fi_tsend(a->ep, &out[i], 8, NULL, b->addr, i, CONTEXT(i)));
	poll_until(a->done_count == count);
	b->busy = false;
	for (uintptr_t i = 0; i < count; i++)
		await(b, i);
	assert_pattern(in, count * 8, 3);
}

static void each_cq_format_writes_its_own_size(void **state)
{
	const size_t sizes[] = { [FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry),
				 [FI_CQ_FORMAT_MSG] = sizeof(struct fi_cq_msg_entry),
				 [FI_CQ_FORMAT_DATA] = sizeof(struct fi_cq_data_entry),
				 [FI_CQ_FORMAT_TAGGED] = sizeof(struct fi_cq_tagged_entry) };

	for (int format = FI_CQ_FORMAT_CONTEXT; format <= FI_CQ_FORMAT_TAGGED; format++) {
		char *entries = rig_buffer(256);
		size_t size = sizes[format], count = 0;
		ssize_t got;

		open_pair(.format = format);
		b->busy = true;
		for (uintptr_t i = 1; i <= 2; i++) {
			post(fi_recv(b->ep, NULL, 0, NULL, a->addr, CONTEXT(i)));
			post(fi_inject(a->ep, NULL, 0, b->addr));
		}
		poll_until((got = fi_cq_read(b->cq, entries + count * size, 3 - count)) > 0 &&
			   (count += got) == 2);
		assert_ptr_equal(((struct fi_cq_entry *)entries)->op_context, CONTEXT(1));
		assert_ptr_equal(((struct fi_cq_entry *)(entries + size))->op_context, CONTEXT(2));
		assert_zero(entries + 2 * size, 256 - 2 * size);
		assert_int_equal(fi_cq_read(b->cq, entries, 1), -FI_EAGAIN);
		assert_int_equal(fi_cq_readerr(b->cq, &(struct fi_cq_err_entry){ 0 }, 0),
				 -FI_EAGAIN);
	}
}

static void counters_count_messages_and_failures(void **state)
{
	open_pair(.counted = FI_SEND | FI_RECV, .selective = true);
	post(fi_trecv(b->ep, NULL, 0, NULL, a->addr, 0, 0, NULL));
	post(fi_trecv(b->ep, NULL, 0, NULL, a->addr, 0, 0, CONTEXT(RECEIVED)));
	post(fi_tinject(a->ep, NULL, 0, b->addr, 0));
	post(fi_tsend(a->ep, "x", 1, NULL, b->addr, 0, NULL));
	await_error(b, RECEIVED, FI_ETRUNC);
	poll_until(fi_cntr_read(a->cntr) == 2);
	assert_int_equal(fi_cntr_read(b->cntr), 1);
	assert_int_equal(fi_cntr_readerr(b->cntr), 1);
	assert_int_equal(fi_cntr_add(a->cntr, 5), 0);
	assert_int_equal(fi_cntr_read(a->cntr), 7);
	assert_int_equal(fi_cntr_set(a->cntr, 1), 0);
	assert_int_equal(fi_cntr_read(a->cntr), 1);
}

static void an_unknown_address_is_refused(void **state)
{
	open_pair();
	assert_int_equal(fi_tsend(a->ep, NULL, 0, NULL, 2, 0, NULL), -FI_EINVAL);
	assert_int_equal(fi_inject(a->ep, NULL, 0, FI_ADDR_UNSPEC), -FI_EINVAL);
	assert_int_equal(fi_trecv(a->ep, NULL, 0, NULL, 1ull << 32, 0, 0, NULL), -FI_EINVAL);
}

/* Its receive may be posted only after the fenced send has been seen. */
static void a_fence_does_not_wait_for_a_completed_send_to_match(void **state)
{
	char *out = rig_pattern(5000, 1), *in = rig_buffer(5000);
	struct fi_msg_tagged fenced = { .tag = 2, .context = CONTEXT(SENT) };

	setenv("FI_SLUICE_PROTOCOL", "hybrid", 1);
	open_pair(.more_caps = FI_FENCE);
	unsetenv("FI_SLUICE_PROTOCOL");
	post(fi_tsend(a->ep, out, 5000, NULL, b->addr, 1, CONTEXT(SENT)));
	await(a, SENT);
	fenced.addr = b->addr;
	post(fi_tsendmsg(a->ep, &fenced, FI_FENCE | FI_COMPLETION));
	await(a, SENT);
	for (uint64_t tag = 2; tag; tag--) {
		post(fi_trecv(b->ep, in, 5000, NULL, a->addr, tag, 0, CONTEXT(RECEIVED)));
		await(b, RECEIVED);
	}
	assert_pattern(in, 5000, 1);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(every_size_arrives),
		rig_test(a_fence_does_not_wait_for_a_completed_send_to_match),
		rig_test(every_size_arrives_with_delivery_completion),
		rig_test(every_size_arrives_at_the_sender_itself),
		rig_test(no_small_size_is_special),
		rig_test(an_injected_buffer_is_free_at_once),
		rig_test(cq_data_has_all_64_bits),
		rig_test(iovecs_of_different_shapes_meet),
		rig_test(truncation_fills_the_buffer_and_no_more),
		rig_test(selective_completion_follows_the_right_flags),
		rig_test(the_cq_size_limits_nothing),
		rig_test(each_cq_format_writes_its_own_size),
		rig_test(counters_count_messages_and_failures),
		rig_test(an_unknown_address_is_refused),
	};

	return rig_main(argc, argv, tests);
}
