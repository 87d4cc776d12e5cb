/* The order of reads, writes and atomics: on request, behind a fence, and in long atomics. */
#include "rig.h"

#define REMOTE (FI_REMOTE_READ | FI_REMOTE_WRITE)
#define ORDERS (FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW)
#define KEY 7

enum {
	FIRST = 1,
	SECOND,
	THIRD,
	FOURTH
};

static void order_is_offered_only_to_callers_that_ask(void **state)
{
	a = node_open((struct node_options){ 0 });
	b = node_open((struct node_options){ .order = FI_ORDER_WAW });
	assert_int_equal(a->info->tx_attr->msg_order & ORDERS, 0);
	assert_int_equal(b->info->tx_attr->msg_order & ORDERS, ORDERS);
	assert_int_equal(b->info->rx_attr->msg_order & ORDERS, ORDERS);
}

/* A long access and a short one take different ways, so that the short one could pass. */
static void accesses_stay_in_order_on_request(void **state)
{
	const size_t len = rig_scaled(SLUICE_MIB);
	char *window = rig_buffer(len), *out = rig_buffer(len), *in = rig_buffer(len);
	uint64_t word, zero = 0;

	open_pair(.order = ORDERS);
	rig_register(b, window, len, REMOTE, KEY);
	for (int round = 0; round < 12; round++) {
		fill(out, len, round);
		b->busy = round % 2;
		post(fi_write(a->ep, out, len, NULL, b->addr, 0, KEY, CONTEXT(FIRST)));
		post(fi_read(a->ep, &word, 8, NULL, b->addr, len - 8, KEY, CONTEXT(SECOND)));
		post(fi_read(a->ep, in, len, NULL, b->addr, 0, KEY, CONTEXT(THIRD)));
		post(fi_write(a->ep, &zero, 8, NULL, b->addr, len - 8, KEY, CONTEXT(FOURTH)));
		for (int context = FIRST; context <= FOURTH; context++)
			await(a, context);
		assert_memory_equal(&word, out + len - 8, 8);
		assert_pattern(in, len, round);
		assert_zero(window + len - 8, 8);
	}
}

/* The send before the fence cannot complete until its receive is posted. */
static void a_fence_queues_its_operation_and_those_after_it(void **state)
{
	char *window = rig_buffer(16), word[8] = "fenced", text[8];
	struct fi_msg_rma fenced = { &(struct iovec){ word, 8 },
				     NULL,
				     1,
				     1,
				     &(struct fi_rma_iov){ 0, 8, KEY },
				     1,
				     CONTEXT(SECOND),
				     0 };

	open_pair(.more_caps = FI_FENCE);
	rig_register(b, window, 16, REMOTE, KEY);
	round_trip(a, b);
	post(fi_tsendmsg(a->ep,
			 &(struct fi_msg_tagged){ .addr = b->addr, .context = CONTEXT(FIRST) },
			 FI_MATCH_COMPLETE | FI_COMPLETION));
	assert_int_equal(fi_writemsg(a->ep, &fenced, FI_FENCE | FI_INJECT | FI_COMPLETION), 0);
	memcpy(word, "behind", 7);
	assert_int_equal(fi_inject(a->ep, word, 8, b->addr), 0);
	memset(word, 0, 8);
	post(fi_recv(b->ep, text, 8, NULL, a->addr, CONTEXT(THIRD)));
	for (int i = 0; i < 1000; i++)
		rig_poll();
	assert_zero(window, 16);
	assert_int_equal(b->done_count, 0);

	a->busy = true;
	post(fi_trecv(b->ep, NULL, 0, NULL, a->addr, 0, 0, CONTEXT(FOURTH)));
	await(b, THIRD);
	assert_string_equal(window, "fenced");
	assert_string_equal(text, "behind");
	a->busy = false;
	await(a, FIRST);
	await(a, SECOND);
}

static void long_atomics_stay_whole_and_in_order(void **state)
{
	const size_t count = 8192 + 3;
	uint64_t *window = rig_buffer(8 * count), *ones = rig_buffer(8 * count);
	uint64_t *seen = rig_buffer(8 * count), *swapped = rig_buffer(8 * count);
	size_t most;

	open_pair();
	assert_int_equal(fi_compare_atomicvalid(a->ep, FI_UINT64, FI_CSWAP, &most), 0);
	assert_true(most >= count);
	rig_register(b, window, 8 * count, REMOTE, KEY);
	for (size_t i = 0; i < count; i++)
		ones[i] = i + 1;
	b->busy = true;
	post(fi_atomic(a->ep, ones, count, NULL, b->addr, 8, KEY, FI_UINT64, FI_SUM,
		       CONTEXT(FOURTH)));
	post(fi_atomic(a->ep, ones, count, NULL, b->addr, 0, KEY, FI_UINT64, FI_SUM,
		       CONTEXT(FIRST)));
	post(fi_compare_atomic(a->ep, seen, count, NULL, ones, NULL, swapped, NULL, b->addr, 0, KEY,
			       FI_UINT64, FI_CSWAP, CONTEXT(SECOND)));
	await_error(a, FOURTH, FI_EACCES);
	await(a, FIRST);
	await(a, SECOND);
	assert_memory_equal(swapped, ones, 8 * count);
	assert_zero(window, 8 * count);
	memcpy(window, ones, 8 * count);
	post(fi_fetch_atomic(a->ep, NULL, count, NULL, seen, NULL, b->addr, 0, KEY, FI_UINT64,
			     FI_ATOMIC_READ, CONTEXT(THIRD)));
	await(a, THIRD);
	assert_memory_equal(seen, ones, 8 * count);
}

/* The last one breaks its promise, and its sender then computes. */
static void accesses_with_fi_more_leave_in_the_end(void **state)
{
	uint64_t *window = rig_buffer(8 * 50), *out = rig_pattern(8 * 50, 1);

	open_pair();
	rig_register(b, window, 8 * 50, REMOTE, KEY);
	for (size_t i = 0; i < 50; i++) {
		struct fi_msg_rma msg = { &(struct iovec){ &out[i], 8 },
					  NULL,
					  1,
					  b->addr,
					  &(struct fi_rma_iov){ 8 * i, 8, KEY },
					  1,
					  CONTEXT(FIRST),
					  0 };

		post(fi_writemsg(a->ep, &msg, FI_MORE | FI_COMPLETION));
	}
	a->busy = true;
	poll_until(!memcmp(window, out, 8 * 50));
	a->busy = false;
	for (size_t i = 0; i < 50; i++)
		await(a, FIRST);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(order_is_offered_only_to_callers_that_ask),
		rig_test(accesses_stay_in_order_on_request),
		rig_test(a_fence_queues_its_operation_and_those_after_it),
		rig_test(long_atomics_stay_whole_and_in_order),
		rig_test(accesses_with_fi_more_leave_in_the_end),
	};

	return rig_main(argc, argv, tests);
}
