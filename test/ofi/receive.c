/* Which receive gets which message: order, sources, probes, cancellation and multi-receive. */
#include "rig.h"

enum {
	SENT = 1000000,
	PROBE,
	BUFFER
};

/* Sizes that different protocols carry. */
static size_t mixed_size(unsigned int i)
{
	const size_t sizes[] = { 8, 3000, 40000, rig_scaled(1500000) };

	return sizes[i % ARRAY_SIZE(sizes)];
}

static void send_pattern(struct node *from, struct node *to, uint64_t tag, size_t len,
			 uint64_t seed)
{
	void *buf = rig_pattern(len, seed);

	post(fi_tsenddata(from->ep, buf, len, NULL, seed, to->addr, tag, CONTEXT(SENT)));
}

static void *receive(fi_addr_t source, uint64_t tag, uint64_t ignore, size_t len, uintptr_t context)
{
	void *buf = rig_buffer(len);

	post(fi_trecv(b->ep, buf, len, NULL, source, tag, ignore, CONTEXT(context)));
	return buf;
}

static void probe(fi_addr_t source, uint64_t tag, uintptr_t context, uint64_t flags)
{
	struct fi_msg_tagged msg = { .addr = source, .tag = tag, .context = CONTEXT(context) };

	post(fi_trecvmsg(b->ep, &msg, flags | FI_COMPLETION));
}

static void messages_match_in_the_order_sent(void **state)
{
	void *bufs[24];

	open_pair();
	for (unsigned int i = 0; i < 10; i++)
		bufs[i] = receive(a->addr, 5, 0, mixed_size(3), i);
	for (unsigned int i = 0; i < ARRAY_SIZE(bufs); i++)
		send_pattern(a, b, 5, mixed_size(3 * i + 3), i);
	round_trip(a, b);
	for (unsigned int i = 10; i < ARRAY_SIZE(bufs); i++)
		bufs[i] = receive(a->addr, 5, 0, mixed_size(3), i);
	for (unsigned int i = 0; i < ARRAY_SIZE(bufs); i++) {
		assert_int_equal(await(b, i).data, i);
		assert_pattern(bufs[i], mixed_size(3 * i + 3), i);
		await(a, SENT);
	}
}

static void wildcards_take_their_turn_with_exact_receives(void **state)
{
	const size_t len = mixed_size(3);

	open_pair();
	receive(FI_ADDR_UNSPEC, 0x15, 0, len, 0);
	receive(a->addr, 0x15, 0, len, 1);
	receive(a->addr, 0x10, 0xf, len, 2);
	receive(a->addr, 0x25, 0, len, 99);
	receive(a->addr, 0x15, 0, len, 3);
	receive(FI_ADDR_UNSPEC, 0, 0xff, len, 4);
	for (unsigned int i = 0; i < 5; i++)
		send_pattern(a, b, 0x15, mixed_size(i + 3), i);
	for (unsigned int i = 0; i < 5; i++) {
		assert_int_equal(await(b, i).data, i);
		await(a, SENT);
	}
	assert_int_equal(b->done_count, 0);
}

static void a_directed_receive_waits_for_its_source(void **state)
{
	rig_open(3, (struct node_options){ 0 });
	receive(c->addr, 1, 0, 8, 1);
	send_pattern(a, b, 1, 8, 10);
	send_pattern(b, b, 1, 8, 11);
	round_trip(a, b);
	send_pattern(c, b, 1, 8, 12);
	assert_int_equal(await(b, 1).data, 12);
	receive(b->addr, 1, 0, 8, 2);
	assert_int_equal(await(b, 2).data, 11);
	receive(FI_ADDR_UNSPEC, 1, 0, 8, 3);
	assert_int_equal(await(b, 3).data, 10);
}

static void tagged_and_untagged_messages_never_meet(void **state)
{
	open_pair();
	post(fi_recv(b->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, CONTEXT(1)));
	post(fi_tinjectdata(a->ep, NULL, 0, 2, b->addr, 0));
	post(fi_injectdata(a->ep, NULL, 0, 1, b->addr));
	post(fi_injectdata(a->ep, NULL, 0, 3, b->addr));
	assert_int_equal(await(b, 1).data, 1);
	round_trip(a, b);
	receive(FI_ADDR_UNSPEC, 0, UINT64_MAX, 0, 2);
	assert_int_equal(await(b, 2).data, 2);
	receive(FI_ADDR_UNSPEC, 0, UINT64_MAX, 0, 3);
	rig_poll();
	assert_int_equal(b->done_count, 0);
}

/* Open MPI inserts an address only when it first names that peer. */
static void a_sender_need_not_be_in_the_address_vector(void **state)
{
	const size_t len = mixed_size(3);
	void *buf;

	a = node_open((struct node_options){ 0 });
	b = node_open((struct node_options){ 0 });
	b->addr = node_insert(a, b->name);
	send_pattern(a, b, 1, 8, 1);
	send_pattern(a, b, 2, len, 2);
	buf = receive(FI_ADDR_UNSPEC, 2, 0, len, 2);
	await(b, 2);
	assert_pattern(buf, len, 2);
	receive(node_insert(b, a->name), 1, 0, 8, 1);
	assert_int_equal(await(b, 1).data, 1);
}

static void the_source_is_reported(void **state)
{
	struct fi_cq_tagged_entry entry;
	fi_addr_t source;

	rig_open(3, (struct node_options){ .more_caps = FI_SOURCE });
	b->busy = true;
	receive(FI_ADDR_UNSPEC, 0, 0, 8, 1);
	send_pattern(c, b, 0, 8, 1);
	poll_until(fi_cq_readfrom(b->cq, &entry, 1, &source) == 1);
	assert_int_equal(source, c->addr);
}

static void a_peek_reports_and_leaves_the_message(void **state)
{
	open_pair();
	for (unsigned int i = 0; i < 4; i++) {
		struct fi_cq_err_entry entry;
		void *buf;

		probe(FI_ADDR_UNSPEC, 7, PROBE, FI_PEEK);
		await_error(b, PROBE, FI_ENOMSG);
		send_pattern(a, b, 7, mixed_size(i), i);
		round_trip(a, b);
		probe(b->addr, 7, PROBE, FI_PEEK);
		await_error(b, PROBE, FI_ENOMSG);
		probe(a->addr, 7, PROBE, FI_PEEK);
		entry = await(b, PROBE);
		assert_int_equal(entry.len, mixed_size(i));
		assert_int_equal(entry.tag, 7);
		assert_int_equal(entry.data, i);
		buf = receive(a->addr, 7, 0, mixed_size(i), 1);
		await(b, 1);
		assert_pattern(buf, mixed_size(i), i);
		await(a, SENT);
	}
}

static void claim(struct fi_context2 *context, size_t len, uint64_t seed)
{
	struct iovec iov = { rig_buffer(len), len };
	/* Open MPI names address 0 whoever sent it. */
	struct fi_msg_tagged msg = { .msg_iov = &iov, .iov_count = 1, .context = context };

	post(fi_trecvmsg(b->ep, &msg, FI_CLAIM | FI_COMPLETION));
	assert_int_equal(await(b, (uintptr_t)context).len, len);
	assert_pattern(iov.iov_base, len, seed);
}

static void a_claimed_message_belongs_to_its_context(void **state)
{
	struct fi_context2 contexts[4];

	rig_open(3, (struct node_options){ 0 });
	for (unsigned int i = 0; i < 5; i++)
		send_pattern(c, b, 7, mixed_size(i), i);
	round_trip(c, b);
	for (unsigned int i = 0; i < 4; i++) {
		probe(FI_ADDR_UNSPEC, 7, (uintptr_t)&contexts[i], FI_PEEK | FI_CLAIM);
		assert_int_equal(await(b, (uintptr_t)&contexts[i]).data, i);
	}
	receive(c->addr, 7, 0, 8, 1);
	assert_int_equal(await(b, 1).data, 4);
	for (unsigned int i = 4; i--;)
		claim(&contexts[i], mixed_size(i), i);
	poll_until(c->done_count == 5);
}

static void a_discarded_message_still_completes_its_send(void **state)
{
	struct fi_context2 context;

	open_pair();
	for (unsigned int i = 0; i < 8; i++) {
		send_pattern(a, b, 7, mixed_size(i), i);
		round_trip(a, b);
		if (i < 4) {
			probe(a->addr, 7, (uintptr_t)&context, FI_PEEK | FI_CLAIM);
			await(b, (uintptr_t)&context);
		}
		probe(a->addr, 7, (uintptr_t)&context, FI_DISCARD | (i < 4 ? FI_CLAIM : FI_PEEK));
		await(b, (uintptr_t)&context);
		await(a, SENT);
		probe(a->addr, 7, PROBE, FI_PEEK);
		await_error(b, PROBE, FI_ENOMSG);
	}
}

static void a_cancelled_receive_takes_nothing(void **state)
{
	open_pair();
	for (unsigned int i = 0; i < 8; i++) {
		size_t len = mixed_size(i);
		fi_addr_t source = i < 4 ? a->addr : FI_ADDR_UNSPEC;
		void *cancelled = receive(source, 7, 0, len, 1),
		     *kept = receive(source, 7, 0, len, 2);

		round_trip(b, a);
		assert_int_equal(fi_cancel(&b->ep->fid, CONTEXT(1)), 0);
		await_error(b, 1, FI_ECANCELED);
		send_pattern(a, b, 7, len, i);
		await(b, 2);
		await(a, SENT);
		assert_pattern(kept, len, i);
		assert_zero(cancelled, len);
		fi_cancel(&b->ep->fid, CONTEXT(2));
		round_trip(a, b);
		assert_int_equal(b->done_count, 0);
	}
}

static void post_multi_receive(void *buf, size_t len, uintptr_t context)
{
	struct iovec iov = { buf, len };
	struct fi_msg msg = {
		.msg_iov = &iov, .iov_count = 1, .addr = FI_ADDR_UNSPEC, .context = CONTEXT(context)
	};

	post(fi_recvmsg(b->ep, &msg, FI_MULTI_RECV | FI_COMPLETION));
}

/* Returns how many messages it held. */
static unsigned int drain_multi_receive(const char *buf, size_t room, size_t least,
					uintptr_t context)
{
	struct fi_cq_err_entry entry;
	unsigned int count = 0;
	size_t used = 0;

	do {
		entry = await(b, context);
		if (!(entry.flags & FI_RECV))
			break;
		assert_int_equal(entry.len, mixed_size(entry.data % 3));
		assert_in_range(entry.buf, buf, buf + room - entry.len);
		assert_pattern(entry.buf, entry.len, entry.data);
		used += entry.len;
		count++;
	} while (!(entry.flags & FI_MULTI_RECV));
	assert_true(entry.flags & FI_MULTI_RECV);
	assert_in_range(room - used, 0, least + 64 * count);
	return count;
}

static void a_multi_receive_buffer_fills_and_is_released_last(void **state)
{
	const size_t least = mixed_size(2), room = 4 * least;
	unsigned int sent = 0, received = 0;
	size_t value = 0, len = sizeof(value);
	char *buf = rig_buffer(room);

	open_pair();
	assert_int_equal(fi_setopt(&b->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least,
				   sizeof(least)),
			 0);
	assert_int_equal(
		fi_getopt(&b->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &value, &len), 0);
	assert_int_equal(value, least);
	for (uintptr_t round = 0; round < 6; round++) {
		if (round % 2 == 0)
			post_multi_receive(buf, room, BUFFER + round);
		for (; sent < received + 12; sent++) {
			void *out = rig_pattern(mixed_size(sent % 3), sent);

			post(fi_senddata(a->ep, out, mixed_size(sent % 3), NULL, sent, b->addr,
					 NULL));
		}
		round_trip(a, b);
		if (round % 2)
			post_multi_receive(buf, room, BUFFER + round);
		received += drain_multi_receive(buf, room, least, BUFFER + round);
		round_trip(a, b);
		assert_int_equal(b->done_count, 0);
	}
}

static void a_multi_receive_buffer_can_be_cancelled(void **state)
{
	char *buf = rig_buffer(SLUICE_MIB);

	open_pair();
	post_multi_receive(buf, SLUICE_MIB, BUFFER);
	post(fi_inject(a->ep, "one", 4, b->addr));
	assert_string_equal(await(b, BUFFER).buf, "one");
	assert_int_equal(fi_cancel(&b->ep->fid, CONTEXT(BUFFER)), 0);
	await_error(b, BUFFER, FI_ECANCELED);
	post(fi_inject(a->ep, "two", 4, b->addr));
	round_trip(a, b);
	assert_int_equal(b->done_count, 0);
	post_multi_receive(buf, SLUICE_MIB, BUFFER); /* MPICH closes with them posted */
	assert_string_equal(await(b, BUFFER).buf, "two");
}

static unsigned long stated(const char *text, const char *name)
{
	const char *at = strstr(text, name);

	assert_non_null(at);
	return strtoul(at + strlen(name), NULL, 10);
}

static void a_flood_is_bounded_and_blocks_no_awaited_message(void **state)
{
	const size_t len = 8000, count = rig_scaled(12000);
	char *out = rig_pattern(len, 1), *in = rig_buffer(len);

	setenv("FI_SLUICE_STATS", "1", 1);
	open_pair();
	for (size_t i = 0; i < count; i++)
		post(fi_tsend(a->ep, out, len, NULL, b->addr, i, CONTEXT(SENT)));
	round_trip(a, b);
	for (size_t i = count; i--;) {
		post(fi_trecv(b->ep, in, len, NULL, a->addr, i, 0, CONTEXT(1)));
		await(b, 1);
		assert_pattern(in, len, 1);
		memset(in, 0, len);
	}
	poll_until(a->done_count == count);
	stderr_capture();
	node_close(b);
	assert_in_range(stated(stderr_release(), " unexpected_peak="), 1, 64 * SLUICE_MIB);
	unsetenv("FI_SLUICE_STATS");
}

/* With `masks` kinds of receive, each ignoring another high bit, and two for every tag. */
static void match_a_deep_queue_backwards(int masks)
{
	const uintptr_t tags = 60;

	for (uintptr_t i = 0; i < 2 * tags; i++)
		post(fi_trecv(b->ep, NULL, 0, NULL, i % 3 ? a->addr : FI_ADDR_UNSPEC, i % tags,
			      (uint64_t)1 << (32 + i / 7 % masks), CONTEXT(1 + i)));
	for (uintptr_t tag = tags; tag--;) {
		for (uintptr_t turn = 0; turn < 2; turn++) {
			post(fi_tinjectdata(a->ep, NULL, 0, turn, b->addr, tag));
			assert_int_equal(await(b, 1 + turn * tags + tag).data, turn);
		}
	}
}

static void a_deep_queue_of_receives_keeps_its_order(void **state)
{
	open_pair();
	match_a_deep_queue_backwards(3);
	match_a_deep_queue_backwards(12); /* more than are hashed */
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(messages_match_in_the_order_sent),
		rig_test(wildcards_take_their_turn_with_exact_receives),
		rig_test(a_deep_queue_of_receives_keeps_its_order),
		rig_test(a_directed_receive_waits_for_its_source),
		rig_test(tagged_and_untagged_messages_never_meet),
		rig_test(a_sender_need_not_be_in_the_address_vector),
		rig_test(the_source_is_reported),
		rig_test(a_peek_reports_and_leaves_the_message),
		rig_test(a_claimed_message_belongs_to_its_context),
		rig_test(a_discarded_message_still_completes_its_send),
		rig_test(a_cancelled_receive_takes_nothing),
		rig_test(a_multi_receive_buffer_fills_and_is_released_last),
		rig_test(a_multi_receive_buffer_can_be_cancelled),
		rig_test(a_flood_is_bounded_and_blocks_no_awaited_message),
	};

	return rig_main(argc, argv, tests);
}
