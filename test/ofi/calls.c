/* The seldom-used calls do what their manual pages say, and refuse bad arguments. */
#include <poll.h>

#include "rig.h"

#define REMOTE (FI_REMOTE_READ | FI_REMOTE_WRITE)
#define KEY 7

enum {
	DONE = 1,
	RECEIVED
};

static void an_event_queue_returns_what_was_written(void **state)
{
	struct fi_eq_attr attr = { .flags = FI_WRITE, .wait_obj = FI_WAIT_FD };
	struct pollfd ready = { .events = POLLIN };
	enum fi_wait_obj kind;
	struct fid_eq *eq;
	struct fid *fid;
	uint32_t type;
	char text[64];

	a = node_open((struct node_options){ 0 });
	assert_int_equal(fi_eq_open(a->fabric, &attr, &eq, NULL), 0);
	fid = &eq->fid;
	assert_int_equal(fi_domain_bind(a->domain, fid, 0), 0);
	assert_int_equal(fi_domain_bind(a->domain, &a->cq->fid, 0), -FI_EINVAL);
	assert_int_equal(fi_control(fid, FI_GETWAIT, &ready.fd), 0);
	assert_int_equal(fi_control(fid, FI_GETWAITOBJ, &kind), 0);
	assert_int_equal(kind, FI_WAIT_FD);
	assert_int_equal(fi_trywait(a->fabric, &fid, 1), 0);
	assert_int_equal(fi_eq_sread(eq, &type, text, sizeof(text), 1, 0), -FI_EAGAIN);

	assert_int_equal(fi_eq_write(eq, FI_NOTIFY, "first", 6, 0), 6);
	assert_int_equal(fi_eq_write(eq, FI_SHUTDOWN, "second", 7, 0), 7);
	assert_int_equal(fi_trywait(a->fabric, &fid, 1), -FI_EAGAIN);
	assert_int_equal(fi_eq_read(eq, &type, text, 5, 0), -FI_ETOOSMALL);
	assert_int_equal(fi_eq_read(eq, &type, text, sizeof(text), FI_PEEK), 6);
	assert_int_equal(fi_eq_read(eq, &type, text, sizeof(text), 0), 6);
	assert_string_equal(text, "first");
	assert_int_equal(poll(&ready, 1, 0), 1);
	assert_int_equal(fi_eq_sread(eq, &type, text, sizeof(text), -1, 0), 7);
	assert_int_equal(type, FI_SHUTDOWN);
	assert_int_equal(poll(&ready, 1, 0), 0);

	assert_int_equal(fi_eq_readerr(eq, &(struct fi_eq_err_entry){ 0 }, 0), -FI_EAGAIN);
	assert_string_equal(fi_eq_strerror(eq, FI_ETRUNC, NULL, NULL, 0), fi_strerror(FI_ETRUNC));
	assert_ptr_equal(fi_cq_strerror(a->cq, FI_ETRUNC, NULL, text, sizeof(text)), text);
	assert_string_equal(text, fi_strerror(FI_ETRUNC));
	assert_int_equal(fi_eq_write(eq, FI_NOTIFY, "unread", 7, 0), 7);
	assert_int_equal(fi_close(fid), 0);
}

static void a_counter_keeps_the_errors_it_is_given(void **state)
{
	a = node_open((struct node_options){ .counted = FI_SEND, .wait = FI_WAIT_YIELD });
	assert_int_equal(fi_cntr_adderr(a->cntr, 2), 0);
	assert_int_equal(fi_cntr_wait(a->cntr, 1, -1), -FI_EAVAIL);
	assert_int_equal(fi_cntr_wait(a->cntr, 1, 1), -FI_ETIMEDOUT);
	assert_int_equal(fi_cntr_readerr(a->cntr), 2);
	assert_int_equal(fi_cntr_seterr(a->cntr, 0), 0);
	assert_int_equal(fi_cntr_wait(a->cntr, 1, 1), -FI_ETIMEDOUT);
	assert_int_equal(fi_cntr_readerr(a->cntr), 0);
	assert_int_equal(fi_close(&a->cntr->fid), -FI_EBUSY);
}

static void a_counter_has_a_descriptor_to_sleep_on(void **state)
{
	struct pollfd ready = { .events = POLLIN };
	struct fid *fid;

	open_pair(.counted = FI_RECV, .wait = FI_WAIT_FD);
	fid = &b->cntr->fid;
	assert_int_equal(fi_control(fid, FI_GETWAIT, &ready.fd), 0);
	post(fi_recv(b->ep, NULL, 0, NULL, a->addr, CONTEXT(RECEIVED)));
	post(fi_send(a->ep, NULL, 0, NULL, b->addr, CONTEXT(DONE)));
	while (!fi_cntr_read(b->cntr)) {
		if (!fi_trywait(b->fabric, &fid, 1))
			assert_int_equal(poll(&ready, 1, RIG_PATIENCE_MS), 1);
	}
	fi_cntr_add(b->cntr, 1);
	assert_int_equal(fi_trywait(b->fabric, &fid, 1), -FI_EAGAIN);
}

static void default_flags_can_be_read_and_changed(void **state)
{
	uint64_t flags = FI_TRANSMIT;

	open_pair(.selective = true, .tx_flags = FI_DELIVERY_COMPLETE);
	assert_int_equal(fi_control(&a->ep->fid, FI_GETOPSFLAG, &flags), 0);
	assert_int_equal(flags, FI_DELIVERY_COMPLETE);
	flags = FI_TRANSMIT | FI_RECV;
	assert_int_equal(fi_control(&a->ep->fid, FI_SETOPSFLAG, &flags), -FI_EINVAL);
	flags = FI_TRANSMIT | FI_COMPLETION;
	assert_int_equal(fi_control(&a->ep->fid, FI_SETOPSFLAG, &flags), 0);
	post(fi_send(a->ep, NULL, 0, NULL, b->addr, CONTEXT(DONE)));
	await(a, DONE);
}

static void every_form_of_rma_and_atomic_call_reaches_a_region(void **state)
{
	uint64_t window[2] = { 0 }, operand = 5, compare = 15, result;
	struct iovec whole = { window, sizeof(window) }, word = { &operand, 8 };
	struct fi_mr_attr attr = {
		.mr_iov = &whole, .iov_count = 1, .access = REMOTE, .requested_key = KEY
	};
	struct fi_ioc operands = { &operand, 1 }, compares = { &compare, 1 },
		      results = { &result, 1 };
	struct fi_rma_ioc target = { 8, 1, KEY };
	struct fi_msg_atomic msg = { &operands, NULL,	       1, 1, &target, 1, FI_UINT64,
				     FI_SUM,	CONTEXT(DONE), 0 };
	struct fid_mr *mr;

	open_pair();
	assert_int_equal(fi_mr_regattr(b->domain, &attr, 0, &mr), 0);
	post(fi_writev(a->ep, &word, NULL, 1, b->addr, 8, KEY, CONTEXT(DONE)));
	await(a, DONE);
	post(fi_atomicv(a->ep, &operands, NULL, 1, b->addr, 8, KEY, FI_UINT64, FI_SUM,
			CONTEXT(DONE)));
	await(a, DONE);
	post(fi_atomicmsg(a->ep, &msg, 0));
	await(a, DONE);
	msg.op = FI_CSWAP;
	post(fi_compare_atomicmsg(a->ep, &msg, &compares, NULL, 1, &results, NULL, 1, 0));
	await(a, DONE);
	assert_int_equal(result, 15);
	operand = 0;
	post(fi_readv(a->ep, &word, NULL, 1, b->addr, 8, KEY, CONTEXT(DONE)));
	await(a, DONE);
	assert_int_equal(operand, 5);
	assert_int_equal(window[0], 0);
	assert_int_equal(fi_close(&mr->fid), 0);
}

static void a_basic_region_gets_a_key_of_its_own(void **state)
{
	struct fi_info *hints = rig_hints(), *info;
	struct fid_mr *first, *second;
	struct fid_domain *domain;
	char window[8];

	a = node_open((struct node_options){ 0 });
	hints->domain_attr->mr_mode = 1; /* FI_MR_BASIC, which libfabric 2 deprecates */
	assert_int_equal(fi_getinfo(RIG_API, NULL, NULL, 0, hints, &info), 0);
	assert_int_equal(fi_domain(a->fabric, info, &domain, NULL), 0);
	assert_int_equal(fi_mr_reg(domain, window, 8, REMOTE, 0, KEY, 0, &first, NULL), 0);
	assert_int_equal(fi_mr_reg(domain, window, 8, REMOTE, 0, KEY, 0, &second, NULL), 0);
	assert_int_not_equal(fi_mr_key(first), fi_mr_key(second));
	assert_int_equal(fi_close(&first->fid) | fi_close(&second->fid), 0);
	assert_int_equal(fi_close(&domain->fid), 0);
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

/* ADIOS2 sets these modes after fi_getinfo(), and requests key 0 for every region. */
static void provider_keys_never_collide(void **state)
{
	struct fid_mr *regions[3];
	struct fid_domain *domain;
	char window[8];

	a = node_open((struct node_options){ 0 });
	a->info->domain_attr->mr_mode = FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_LOCAL;
	assert_int_equal(fi_domain(a->fabric, a->info, &domain, NULL), 0);
	for (int i = 0; i < 3; i++) {
		assert_int_equal(fi_mr_reg(domain, window, 8, REMOTE, 0, 0, 0, &regions[i], NULL),
				 0);
		for (int j = 0; j < i; j++)
			assert_int_not_equal(fi_mr_key(regions[i]), fi_mr_key(regions[j]));
	}
	assert_int_equal(fi_mr_key(regions[0]), 0);
	for (int i = 0; i < 3; i++)
		assert_int_equal(fi_close(&regions[i]->fid), 0);
	assert_int_equal(fi_close(&domain->fid), 0);
}

/*
 * The target names no kind of transfer, has no completion queue and gives its region an offset,
 * and the write's span is too long. The manual allows none of that, and programs may rely on it.
 */
static void a_lax_program_keeps_working(void **state)
{
	struct fi_info *hints = rig_hints(), *info;
	uint64_t window[2] = { 0 }, value = 7;
	struct fi_rma_iov span = { 4096, sizeof(window), KEY };
	struct iovec word = { &value, 8 };
	struct fi_msg_rma msg = { &word, NULL, 1, 0, &span, 1, CONTEXT(DONE), 0 };
	size_t len = RIG_NAME_SIZE;
	char name[RIG_NAME_SIZE];
	struct fid_mr *mr;
	struct fid_ep *ep;

	open_pair();
	hints->caps = FI_LOCAL_COMM;
	assert_int_equal(fi_getinfo(RIG_API, NULL, NULL, 0, hints, &info), 0);
	assert_int_equal(fi_endpoint(b->domain, info, &ep, NULL), 0);
	assert_int_equal(fi_ep_bind(ep, &b->av->fid, 0), 0);
	assert_int_equal(fi_enable(ep), 0);
	assert_int_equal(fi_getname(&ep->fid, name, &len), 0);
	assert_int_equal(
		fi_mr_reg(b->domain, window, sizeof(window), REMOTE, span.addr, KEY, 0, &mr, NULL),
		0);
	msg.addr = node_insert(a, name);
	post(fi_writemsg(a->ep, &msg, 0));
	await(a, DONE);
	assert_int_equal(fi_close(&ep->fid) | fi_close(&mr->fid), 0);
	assert_int_equal(window[0], 7);
	assert_int_equal(window[1], 0);
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

static void objects_refuse_attributes_that_they_lack(void **state)
{
	struct fid_cntr *cntr;
	struct fid_cq *cq;
	struct fid_av *av;
	struct fid_eq *eq;
	struct fid_ep *ep;

	a = node_open((struct node_options){ 0 });
	assert_int_equal(fi_cq_open(a->domain, &(struct fi_cq_attr){ .format = 99 }, &cq, NULL),
			 -FI_EINVAL);
	assert_int_equal(fi_cq_open(a->domain, &(struct fi_cq_attr){ .flags = 1 }, &cq, NULL),
			 -FI_EBADFLAGS);
	assert_int_equal(fi_cq_open(a->domain, &(struct fi_cq_attr){ .wait_obj = 99 }, &cq, NULL),
			 -FI_ENOSYS);
	assert_int_equal(fi_eq_open(a->fabric, &(struct fi_eq_attr){ .wait_obj = 99 }, &eq, NULL),
			 -FI_ENOSYS);
	assert_int_equal(fi_eq_open(a->fabric, NULL, &eq, NULL), -FI_EINVAL);
	assert_int_equal(fi_cntr_open(a->domain, NULL, &cntr, NULL), -FI_EINVAL);
	assert_int_equal(
		fi_cntr_open(a->domain, &(struct fi_cntr_attr){ .wait_obj = 99 }, &cntr, NULL),
		-FI_ENOSYS);
	assert_int_equal(fi_av_open(a->domain, NULL, &av, NULL), -FI_EINVAL);
	assert_int_equal(fi_av_open(a->domain, &(struct fi_av_attr){ .name = "shared" }, &av, NULL),
			 -FI_ENOSYS);
	assert_int_equal(fi_endpoint(a->domain, NULL, &ep, NULL), -FI_EINVAL);
}

static void bindings_are_checked(void **state)
{
	struct fid_ep *ep;

	open_pair(.counted = FI_SEND);
	assert_int_equal(fi_ep_bind(a->ep, &a->av->fid, 0), -FI_EOPBADSTATE);
	assert_int_equal(fi_endpoint(a->domain, a->info, &ep, NULL), 0);
	assert_int_equal(fi_ep_bind(ep, &b->av->fid, 0), -FI_EINVAL);
	assert_int_equal(fi_ep_bind(ep, &a->cq->fid, 0), -FI_EBADFLAGS);
	assert_int_equal(fi_ep_bind(ep, &a->cntr->fid, FI_PEEK), -FI_EBADFLAGS);
	assert_int_equal(fi_ep_bind(ep, &a->cntr->fid, FI_SEND), 0);
	assert_int_equal(fi_ep_bind(ep, &a->cntr->fid, FI_SEND), -FI_EINVAL);
	assert_int_equal(fi_ep_bind(ep, &a->domain->fid, 0), -FI_EINVAL);
	assert_int_equal(fi_ep_bind(ep, NULL, 0), -FI_EINVAL);
	assert_int_equal(fi_domain_bind(a->domain, NULL, 0), -FI_EINVAL);
	assert_int_equal(fi_mr_bind(rig_register(a, rig_buffer(8), 8, REMOTE, KEY), NULL, 0),
			 -FI_EINVAL);
	assert_int_equal(fi_close(&ep->fid), 0);
}

/* Sandia OpenSHMEM binds its counters late, and makes progress by reading only them. */
static void a_counter_may_be_bound_after_enabling(void **state)
{
	uint64_t *window = rig_buffer(8), value = 7;

	open_pair();
	rig_register(b, window, 8, REMOTE, KEY);
	/* These give the thread the lock's bias, and with it the fast path for sends. */
	for (int i = 0; i < 300; i++)
		post(fi_tinject(a->ep, NULL, 0, b->addr, 0));
	round_trip(a, b);
	assert_int_equal(fi_cntr_open(a->domain, &(struct fi_cntr_attr){ 0 }, &a->cntr, NULL), 0);
	assert_int_equal(fi_ep_bind(a->ep, &a->cntr->fid, FI_SEND | FI_WRITE), 0);
	assert_int_equal(fi_ep_bind(a->ep, &a->cntr->fid, FI_WRITE), -FI_EINVAL);
	a->busy = true;
	post(fi_tinject(a->ep, NULL, 0, b->addr, 0));
	post(fi_inject_write(a->ep, &value, 8, b->addr, 0, KEY));
	poll_until(fi_cntr_read(a->cntr) == 2);
	assert_int_equal(*window, 7);
}

static void commit_complete_waits_for_delivery(void **state)
{
	uint64_t flags = FI_TRANSMIT | FI_COMMIT_COMPLETE;

	open_pair();
	assert_int_equal(fi_control(&a->ep->fid, FI_SETOPSFLAG, &flags), 0);
	flags = FI_TRANSMIT;
	assert_int_equal(fi_control(&a->ep->fid, FI_GETOPSFLAG, &flags), 0);
	assert_int_equal(flags, FI_COMPLETION | FI_DELIVERY_COMPLETE);
}

static void an_ignored_flag_is_reported_once(void **state)
{
	struct fi_msg_tagged msg = { .addr = 1, .context = CONTEXT(DONE) };
	const char *said;

	open_pair();
	stderr_capture();
	for (int i = 0; i < 2; i++) {
		post(fi_tsendmsg(a->ep, &msg, FI_TRIGGER));
		await(a, DONE);
	}
	said = stderr_release();
	assert_int_equal(count_lines(said), 1);
	assert_non_null(strstr(said, "FI_TRIGGER"));
}

static void a_malformed_post_starts_nothing(void **state)
{
	struct iovec many[64] = { { 0 } }, word = { many, 8 };
	struct fi_rma_iov short_span = { 0, 4, KEY };
	struct fi_msg_rma rma = { &word, NULL, 1, 1, &short_span, 1, NULL, 0 };
	struct fi_msg_tagged tagged = { .addr = 1, .context = many };
	int errors[1];

	open_pair();
	assert_int_equal(fi_sendv(a->ep, many, NULL, 64, b->addr, NULL), -FI_EINVAL);
	assert_int_equal(fi_recvv(a->ep, many, NULL, 64, b->addr, NULL), -FI_EINVAL);
	assert_int_equal(fi_writev(a->ep, many, NULL, 64, b->addr, 0, KEY, NULL), -FI_EINVAL);
	assert_int_equal(fi_writemsg(a->ep, &rma, 0), -FI_EINVAL);
	assert_int_equal(fi_inject_write(a->ep, many, SLUICE_MIB, b->addr, 0, KEY), -FI_EMSGSIZE);
	assert_int_equal(fi_trecvmsg(a->ep, &tagged, FI_DISCARD), -FI_EBADFLAGS);
	assert_int_equal(fi_trecvmsg(a->ep, &tagged, FI_CLAIM), -FI_EINVAL);
	assert_int_equal(fi_av_remove(a->av, &(fi_addr_t){ 99 }, 1, 0), -FI_EINVAL);
	assert_int_equal(fi_av_insert(a->av, many + 1, 1, NULL, FI_SYNC_ERR, errors), 0);
	assert_int_equal(errors[0], FI_EINVAL);
	round_trip(a, b);
	assert_int_equal(a->done_count + b->done_count, 0);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(an_event_queue_returns_what_was_written),
		rig_test(a_counter_keeps_the_errors_it_is_given),
		rig_test(a_counter_has_a_descriptor_to_sleep_on),
		rig_test(default_flags_can_be_read_and_changed),
		rig_test(every_form_of_rma_and_atomic_call_reaches_a_region),
		rig_test(a_basic_region_gets_a_key_of_its_own),
		rig_test(provider_keys_never_collide),
		rig_test(a_lax_program_keeps_working),
		rig_test(objects_refuse_attributes_that_they_lack),
		rig_test(bindings_are_checked),
		rig_test(a_counter_may_be_bound_after_enabling),
		rig_test(commit_complete_waits_for_delivery),
		rig_test(an_ignored_flag_is_reported_once),
		rig_test(a_malformed_post_starts_nothing),
	};

	return rig_main(argc, argv, tests);
}
