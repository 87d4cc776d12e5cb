/* fi_getinfo() as each MPI calls it, and the objects that its answer opens. */
#include "rig.h"

#define ATOMIC_ORDER \
	(FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW)
#define OLD_MR_MODES (FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)

/* Frees the hints. */
static struct fi_info *answer(uint32_t version, struct fi_info *hints)
{
	struct fi_info *info;

	assert_int_equal(fi_getinfo(version, NULL, NULL, 0, hints, &info), 0);
	assert_string_equal(info->fabric_attr->prov_name, "sluice");
	assert_non_null(info->fabric_attr->name);
	assert_int_equal(info->ep_attr->type, FI_EP_RDM);
	assert_int_equal(info->mode, 0);
	assert_non_null(info->src_addr);
	assert_int_equal(info->src_addrlen, RIG_NAME_SIZE);
	assert_int_not_equal(info->ep_attr->mem_tag_format, 0);
	if (hints) {
		assert_int_equal(info->caps & hints->caps, hints->caps);
		fi_freeinfo(hints);
	}
	return info;
}

static void assert_refused(struct fi_info *hints)
{
	struct fi_info *info;

	assert_int_equal(fi_getinfo(RIG_API, NULL, NULL, 0, hints, &info), -FI_ENODATA);
	fi_freeinfo(hints);
}

static bool only_shm(void)
{
	const char *links = getenv("FI_SLUICE_LINKS");

	return links && !strcmp(links, "shm");
}

static void the_first_answer_lists_everything_and_serves_as_hints(void **state)
{
	const uint64_t caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV |
			      FI_MULTI_RECV | FI_LOCAL_COMM;
	const uint32_t intel_mpi = 0, versions[] = { intel_mpi, FI_VERSION(1, 5), fi_version() };

	for (size_t i = 0; i < ARRAY_SIZE(versions); i++) {
		struct fi_info *info = answer(versions[i], NULL);

		assert_int_equal(info->caps & caps, caps);
		assert_int_equal(info->caps & FI_REMOTE_COMM, only_shm() ? 0 : FI_REMOTE_COMM);
		assert_int_equal(info->domain_attr->caps & FI_REMOTE_COMM,
				 info->caps & FI_REMOTE_COMM);
		assert_int_equal(info->tx_attr->msg_order & ATOMIC_ORDER, ATOMIC_ORDER);
		assert_true(info->tx_attr->msg_order & info->rx_attr->msg_order & FI_ORDER_SAS);
		assert_true(info->tx_attr->iov_limit >= 32 && info->rx_attr->iov_limit >= 32);
		assert_true(info->ep_attr->max_msg_size > UINT32_MAX);
		assert_int_equal(info->domain_attr->mr_mode, 0);
		assert_int_equal(info->domain_attr->cq_data_size, 8);
		assert_int_equal(info->domain_attr->mr_key_size, 8);
		fi_freeinfo(answer(versions[i] ?: FI_VERSION(1, 5), info));
	}
}

static void a_host_may_be_named_but_not_a_service(void **state)
{
	struct fi_info *info;

	assert_int_equal(fi_getinfo(RIG_API, "127.0.0.1", "9228", 0, NULL, &info), -FI_ENODATA);
	assert_int_equal(fi_getinfo(RIG_API, "127.0.0.1", NULL, 0, NULL, &info), 0);
	assert_null(info->dest_addr);
	fi_freeinfo(info);
}

static void open_mpi_gets_what_it_asks_for(void **state)
{
	struct fi_info *hints = rig_hints(), *info;

	hints->caps = FI_TAGGED | FI_DIRECTED_RECV | FI_LOCAL_COMM | FI_REMOTE_COMM;
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->tx_attr->op_flags = FI_COMPLETION;
	hints->rx_attr->op_flags = FI_COMPLETION;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->av_type = FI_AV_MAP;
	hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
	hints->domain_attr->cq_data_size = 4;
	hints->fabric_attr->prov_name = strdup("sluice");
	info = answer(FI_VERSION(1, 5), hints);
	assert_int_equal(info->domain_attr->threading, FI_THREAD_DOMAIN);
	assert_int_equal(info->domain_attr->av_type, FI_AV_MAP);
	assert_int_equal(info->tx_attr->op_flags, FI_COMPLETION);
	assert_int_equal(info->rx_attr->op_flags, FI_COMPLETION);
	assert_true(info->ep_attr->mem_tag_format >> 63);
	assert_false(info->caps & (FI_RMA | FI_ATOMIC));
	fi_freeinfo(info);
}

static void mpich_gets_what_it_asks_for(void **state)
{
	struct fi_info *hints = rig_hints(), *info;

	hints->mode = FI_CONTEXT | FI_CONTEXT2 | FI_ASYNC_IOV | FI_RX_CQ_DATA;
	hints->tx_attr->msg_order |= ATOMIC_ORDER;
	hints->tx_attr->op_flags = FI_COMPLETION | FI_DELIVERY_COMPLETE;
	hints->domain_attr->mr_mode = OLD_MR_MODES | FI_MR_ENDPOINT;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
	hints->domain_attr->control_progress = FI_PROGRESS_MANUAL;
	hints->ep_attr->mem_tag_format = 0x00c000007fffffff;
	info = answer(fi_version(), hints);
	assert_int_equal(info->tx_attr->op_flags, FI_COMPLETION | FI_DELIVERY_COMPLETE);
	assert_int_equal(info->domain_attr->av_type, FI_AV_TABLE);
	assert_int_equal(info->domain_attr->mr_mode, 0);
	assert_int_equal(info->ep_attr->tx_ctx_cnt, 1);
	fi_freeinfo(info);
}

static struct fi_info *answer_for_handles(struct fid_fabric *fabric, struct fid_domain *domain)
{
	struct fi_info *hints = rig_hints();

	hints->fabric_attr->fabric = fabric;
	hints->domain_attr->domain = domain;
	return answer(RIG_API, hints);
}

static void expect_handles(struct fi_info *info, struct fid_fabric *fabric,
			   struct fid_domain *domain)
{
	assert_ptr_equal(info->fabric_attr->fabric, fabric);
	assert_ptr_equal(info->domain_attr->domain, domain);
	assert_true(!domain || !info->next);
	fi_freeinfo(info);
}

/* This is how Open MPI 5 shares one domain between its messages and its windows. */
static void open_handles_in_the_hints_come_back(void **state)
{
	struct fid_fabric foreign_fabric = { 0 };
	struct fid_domain foreign_domain = { 0 };

	open_pair();
	expect_handles(answer_for_handles(b->fabric, b->domain), b->fabric, b->domain);
	expect_handles(answer_for_handles(NULL, a->domain), a->fabric, a->domain);
	expect_handles(answer_for_handles(a->fabric, NULL), a->fabric, NULL);
	expect_handles(answer_for_handles(NULL, NULL), NULL, NULL);
	expect_handles(answer_for_handles(&foreign_fabric, &foreign_domain), NULL, NULL);
}

static void no_kind_of_transfer_is_added_to_the_hints(void **state)
{
	const uint64_t transfers = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC;
	struct fi_info *hints = rig_hints(), *info;

	hints->caps = FI_LOCAL_COMM;
	info = answer(RIG_API, hints);
	assert_false((info->caps | info->tx_attr->caps | info->rx_attr->caps) & transfers);
	fi_freeinfo(info);

	hints = rig_hints();
	hints->caps = FI_RMA;
	hints->tx_attr->caps = FI_WRITE;
	info = answer(RIG_API, hints);
	assert_int_equal(info->tx_attr->caps, FI_RMA | FI_WRITE);
	fi_freeinfo(info);
}

static void object_counts_meet_the_hints(void **state)
{
	struct fi_info *hints = rig_hints(), *info;

	hints->domain_attr->mr_cnt = 1000000;
	hints->domain_attr->cq_cnt = 2000000;
	hints->domain_attr->ep_cnt = 1;
	hints->domain_attr->max_err_data = 64;
	info = answer(RIG_API, hints);
	assert_int_equal(info->domain_attr->mr_cnt, 1000000);
	assert_int_equal(info->domain_attr->cq_cnt, 2000000);
	assert_true(info->domain_attr->ep_cnt > 1);
	assert_int_equal(info->domain_attr->max_err_data, 64);
	fi_freeinfo(info);
}

static void the_answer_has_the_traffic_class_in_use(void **state)
{
	struct fi_info *hints = rig_hints(), *info;

	hints->domain_attr->tclass = FI_TC_LOW_LATENCY;
	info = answer(RIG_API, hints);
	assert_int_equal(info->domain_attr->tclass, FI_TC_BEST_EFFORT);
	fi_freeinfo(info);

	setenv("FI_SLUICE_TCLASS", "106", 1);
	info = answer(RIG_API, NULL);
	unsetenv("FI_SLUICE_TCLASS");
	assert_int_equal(info->domain_attr->tclass, fi_tc_dscp_set(26));
	assert_int_equal(info->tx_attr->tclass, fi_tc_dscp_set(26));
	fi_freeinfo(info);
}

static void what_does_not_work_is_not_offered(void **state)
{
	const uint64_t caps[] = { FI_HMEM, FI_MULTICAST, FI_COLLECTIVE, FI_TRIGGER, 1ull << 45 };
	const enum fi_ep_type types[] = { FI_EP_MSG, FI_EP_DGRAM };
	struct fi_info *hints;

	for (size_t i = 0; i < ARRAY_SIZE(caps); i++) {
		hints = rig_hints();
		hints->caps |= caps[i];
		assert_refused(hints);
	}
	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		hints = rig_hints();
		hints->ep_attr->type = types[i];
		assert_refused(hints);
	}
	hints = rig_hints();
	hints->tx_attr->inject_size = 1u << 30;
	assert_refused(hints);
	hints = rig_hints();
	hints->rx_attr->iov_limit = 1000;
	assert_refused(hints);
	hints = rig_hints();
	hints->domain_attr->cq_data_size = 9;
	assert_refused(hints);
	hints = rig_hints();
	hints->domain_attr->name = strdup("no such domain");
	assert_refused(hints);
}

static void the_name_has_a_size_query(void **state)
{
	char name[1024];
	size_t len = 0;

	open_pair();
	assert_int_equal(fi_getname(&a->ep->fid, NULL, &len), -FI_ETOOSMALL);
	assert_in_range(len, 1, RIG_NAME_SIZE);
	len = sizeof(name);
	assert_int_equal(fi_getname(&a->ep->fid, name, &len), 0);
	assert_int_equal(len, RIG_NAME_SIZE);
	assert_memory_equal(name, a->name, len);
	assert_memory_not_equal(name, b->name, len);
}

static void an_address_vector_keeps_and_checks_names(void **state)
{
	char names[2][RIG_NAME_SIZE], text[256];
	size_t len = RIG_NAME_SIZE;
	fi_addr_t addrs[2];

	open_pair();
	assert_int_equal(fi_av_lookup(a->av, b->addr, names[1], &len), 0);
	assert_memory_equal(names[1], b->name, RIG_NAME_SIZE);
	assert_true(fi_av_lookup(a->av, 99, names[0], &len) < 0);
	len = sizeof(text);
	assert_ptr_equal(fi_av_straddr(a->av, b->name, text, &len), text);
	assert_int_equal(len, strlen(text) + 1);

	memset(names[0], 0xee, RIG_NAME_SIZE);
	stderr_capture();
	assert_int_equal(fi_av_insert(a->av, names, 2, addrs, 0, NULL), 1);
	stderr_release();
	assert_int_equal(addrs[0], FI_ADDR_NOTAVAIL);
	assert_int_not_equal(addrs[1], FI_ADDR_NOTAVAIL);
}

static void a_removed_address_can_come_back(void **state)
{
	open_pair();
	round_trip(a, b);
	assert_int_equal(fi_av_remove(a->av, &b->addr, 1, 0), 0);
	assert_int_equal(fi_tinject(a->ep, NULL, 0, b->addr, 0), -FI_EINVAL);
	b->addr = node_insert(a, b->name);
	round_trip(a, b);
}

static void objects_in_use_stay_open(void **state)
{
	open_pair();
	assert_int_equal(fi_close(&a->cq->fid), -FI_EBUSY);
	assert_int_equal(fi_close(&a->av->fid), -FI_EBUSY);
	assert_int_equal(fi_close(&a->domain->fid), -FI_EBUSY);
	assert_int_equal(fi_close(&a->fabric->fid), -FI_EBUSY);
	round_trip(a, b);
}

static void an_endpoint_needs_its_bindings(void **state)
{
	struct fid_ep *ep;

	open_pair();
	assert_int_equal(fi_endpoint(a->domain, a->info, &ep, NULL), 0);
	assert_true(fi_tsend(ep, NULL, 0, NULL, 0, 0, NULL) < 0);
	assert_true(fi_tinject(ep, NULL, 0, 0, 0) < 0);
	assert_true(fi_trecv(ep, NULL, 0, NULL, 0, 0, 0, NULL) < 0);
	assert_true(fi_write(ep, NULL, 0, NULL, 0, 0, 0, NULL) < 0);
	assert_true(fi_enable(ep) < 0);
	assert_true(fi_ep_bind(ep, &b->cq->fid, FI_RECV) < 0);
	assert_int_equal(fi_close(&ep->fid), 0);
}

static void unknown_requests_are_declined(void **state)
{
	size_t value = 0, len = sizeof(value);
	struct fid_pep *pep;
	struct fid_ep *alias;

	open_pair();
	assert_int_equal(fi_setopt(&a->ep->fid, FI_OPT_ENDPOINT, 999, &value, len),
			 -FI_ENOPROTOOPT);
	assert_int_equal(fi_getopt(&a->ep->fid, FI_OPT_ENDPOINT, 999, &value, &len),
			 -FI_ENOPROTOOPT);
	assert_int_equal(fi_passive_ep(a->fabric, a->info, &pep, NULL), -FI_ENOSYS);
	assert_int_equal(fi_connect(a->ep, b->name, NULL, 0), -FI_ENOSYS);
	assert_int_equal(fi_ep_alias(a->ep, &alias, FI_TRANSMIT), -FI_ENOSYS);
	assert_int_equal(fi_shutdown(a->ep, 0), -FI_ENOSYS);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(the_first_answer_lists_everything_and_serves_as_hints),
		rig_test(a_host_may_be_named_but_not_a_service),
		rig_test(open_mpi_gets_what_it_asks_for),
		rig_test(mpich_gets_what_it_asks_for),
		rig_test(open_handles_in_the_hints_come_back),
		rig_test(no_kind_of_transfer_is_added_to_the_hints),
		rig_test(object_counts_meet_the_hints),
		rig_test(the_answer_has_the_traffic_class_in_use),
		rig_test(what_does_not_work_is_not_offered),
		rig_test(the_name_has_a_size_query),
		rig_test(an_address_vector_keeps_and_checks_names),
		rig_test(a_removed_address_can_come_back),
		rig_test(objects_in_use_stay_open),
		rig_test(an_endpoint_needs_its_bindings),
		rig_test(unknown_requests_are_declined),
	};

	return rig_main(argc, argv, tests);
}
