#include "qualify/timing.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"
#include "link/verbs/device.h"
#include "qualify/rail.h"

#define QKEY 0x54696d65
#define GRH_LEN 40
#define MTU_MAX 4096
#define ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)
#define ACK_TIMEOUT 17 /* half a second */
#define RETRIES 7

/* A control operation can take a millisecond, and a transfer a thousandth of that. */
#define CONTROL_SAMPLES 5
#define TRANSFER_SAMPLES 101
#define WRITE_BYTES SLUICE_MIB
#define WRITE_DEPTH 4
#define WRITE_NS (100 * SLUICE_MS)

/* What a rank tells the others. */
struct card {
	struct sluice_addr addr; /* with its UD queue pair */
	uint64_t buffer;
	uint32_t rkey, mtu;
	uint32_t outgoing[CONTROL_SAMPLES], incoming[CONTROL_SAMPLES];
};

static_assert(sizeof(struct card) <= SLUICE_ITEM_MAX, "a card is one item");

struct timer {
	struct sluice_job *job;
	struct sluice_settings settings;
	struct sluice_device *device;
	char *buffer; /* contents do not matter, so every transfer has it at both ends */
	struct ibv_mr *mr;
	struct ibv_cq *sent, *received;
	struct ibv_qp *ud, *outgoing[CONTROL_SAMPLES], *incoming[CONTROL_SAMPLES];
	struct ibv_ah *ah;
	struct card source, target;
};

static void require(struct timer *timer, const char *call, int error)
{
	if (error)
		sluice_job_fail(timer->job, "%s: %s", call, strerror(error));
}

static void *made(struct timer *timer, const char *call, void *object)
{
	if (!object)
		sluice_job_fail(timer->job, "%s: %s", call, strerror(errno));
	return object;
}

static int compare_times(const void *left, const void *right)
{
	const uint64_t *a = left, *b = right;

	return (*a > *b) - (*a < *b);
}

static void record(struct timer *timer, int value, uint64_t *times_ns, size_t count)
{
	qsort(times_ns, count, sizeof(*times_ns), compare_times);
	timer->job->values[value] = sluice_max(times_ns[count / 2], 1);
}

static struct ibv_mr *register_buffer(struct timer *timer, size_t len)
{
	return made(timer, "ibv_reg_mr",
		    sluice_device_register(timer->device, timer->buffer, len, ACCESS));
}

static void time_registration(struct timer *timer, int value, size_t len)
{
	uint64_t times_ns[CONTROL_SAMPLES];

	for (int i = 0; i < CONTROL_SAMPLES; i++) {
		uint64_t start_ns = sluice_monotonic_ns();
		struct ibv_mr *mr = register_buffer(timer, len);

		times_ns[i] = sluice_monotonic_ns() - start_ns;
		require(timer, "ibv_dereg_mr", ibv_dereg_mr(mr));
	}
	record(timer, value, times_ns, CONTROL_SAMPLES);
}

static struct ibv_qp *create_qp(struct timer *timer, enum ibv_qp_type type, uint32_t receives)
{
	struct ibv_qp_init_attr init = { .send_cq = timer->sent,
					 .recv_cq = timer->received,
					 .qp_type = type,
					 .sq_sig_all = 1,
					 .cap = { WRITE_DEPTH, receives, 1, 1, 0 } };

	return made(timer, "ibv_create_qp", ibv_create_qp(timer->device->pd, &init));
}

static void move_qp(struct timer *timer, struct ibv_qp *qp, struct ibv_qp_attr *attr,
		    enum ibv_qp_state state, int mask)
{
	attr->qp_state = state;
	require(timer, "ibv_modify_qp", ibv_modify_qp(qp, attr, IBV_QP_STATE | mask));
}

static void open_ud(struct timer *timer)
{
	struct ibv_qp_attr attr = { .pkey_index = timer->device->info.pkey_index,
				    .port_num = timer->device->info.port,
				    .qkey = QKEY };
	struct ibv_sge sge = { (uintptr_t)timer->buffer, GRH_LEN + MTU_MAX, timer->mr->lkey };
	struct ibv_recv_wr request = { .sg_list = &sge, .num_sge = 1 }, *bad;

	timer->ud = create_qp(timer, IBV_QPT_UD, TRANSFER_SAMPLES);
	move_qp(timer, timer->ud, &attr, IBV_QPS_INIT,
		IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
	move_qp(timer, timer->ud, &attr, IBV_QPS_RTR, 0);
	move_qp(timer, timer->ud, &attr, IBV_QPS_RTS, IBV_QP_SQ_PSN);
	/* A NIC that carries datagrams reliably may hold a send until it finds a receive. */
	for (int i = 0; i < TRANSFER_SAMPLES; i++)
		require(timer, "ibv_post_recv", ibv_post_recv(timer->ud, &request, &bad));
}

static void open_queues(struct timer *timer)
{
	struct ibv_context *context = timer->device->context;

	timer->mr = register_buffer(timer, SLUICE_TIMING_LARGE_BYTES);
	timer->sent =
		made(timer, "ibv_create_cq", ibv_create_cq(context, WRITE_DEPTH, NULL, NULL, 0));
	timer->received = made(timer, "ibv_create_cq",
			       ibv_create_cq(context, TRANSFER_SAMPLES, NULL, NULL, 0));
	open_ud(timer);
}

static void exchange_cards(struct timer *timer)
{
	const struct sluice_device_info *info = &timer->device->info;
	struct sluice_job *job = timer->job;
	struct card own;

	memset(&own, 0, sizeof(own));
	memcpy(own.addr.gid, info->gid, sizeof(own.addr.gid));
	own.addr.lid = info->lid;
	own.addr.qpn = timer->ud->qp_num;
	own.buffer = (uintptr_t)timer->buffer;
	own.rkey = timer->mr->rkey;
	own.mtu = info->mtu;
	for (int i = 0; i < CONTROL_SAMPLES && timer->outgoing[i]; i++) {
		own.outgoing[i] = timer->outgoing[i]->qp_num;
		own.incoming[i] = timer->incoming[i]->qp_num;
	}
	sluice_job_share(job, &own, sizeof(own), &timer->target, job->rank + 1, 1);
	sluice_job_share(job, &own, sizeof(own), &timer->source, job->rank + job->size - 1, 1);
}

static struct ibv_ah_attr route_to(struct timer *timer, const struct card *card)
{
	const struct sluice_destination *destination =
		made(timer, "an address",
		     sluice_device_destination(timer->device, &timer->settings, &card->addr));

	return destination->attr;
}

static uint32_t mtu_to(const struct timer *timer, const struct card *card)
{
	return sluice_min(sluice_min(timer->device->info.mtu, card->mtu), MTU_MAX);
}

/* Keeps the last. */
static void time_handles(struct timer *timer)
{
	struct ibv_ah_attr attr = route_to(timer, &timer->target);
	uint64_t times_ns[CONTROL_SAMPLES];

	for (int i = 0; i < CONTROL_SAMPLES; i++) {
		uint64_t start_ns;

		if (timer->ah)
			require(timer, "ibv_destroy_ah", ibv_destroy_ah(timer->ah));
		start_ns = sluice_monotonic_ns();
		timer->ah = made(timer, "ibv_create_ah", ibv_create_ah(timer->device->pd, &attr));
		times_ns[i] = sluice_monotonic_ns() - start_ns;
	}
	record(timer, SLUICE_TIMING_HANDLE_NS, times_ns, CONTROL_SAMPLES);
}

static void post(struct timer *timer, struct ibv_qp *qp, struct ibv_send_wr request, uint32_t len)
{
	struct ibv_sge sge = { (uintptr_t)timer->buffer, len, timer->mr->lkey };
	struct ibv_send_wr *bad;

	request.sg_list = &sge;
	request.num_sge = 1;
	require(timer, "ibv_post_send", ibv_post_send(qp, &request, &bad));
}

static void await_completion(struct timer *timer)
{
	struct ibv_wc completion;
	int count;

	while (!(count = ibv_poll_cq(timer->sent, 1, &completion)))
		sluice_job_check(timer->job, "a completion");
	if (count != 1) /* irdma returns a positive errno */
		sluice_job_fail(timer->job, "ibv_poll_cq returned %d", count);
	if (completion.status)
		sluice_job_fail(timer->job, "a transfer failed: %s",
				ibv_wc_status_str(completion.status));
}

/* From post to completion, with nothing else in flight. */
static void time_transfers(struct timer *timer, int value, struct ibv_qp *qp,
			   struct ibv_send_wr request, uint32_t len)
{
	uint64_t times_ns[TRANSFER_SAMPLES];

	for (int i = 0; i < TRANSFER_SAMPLES; i++) {
		uint64_t start_ns = sluice_monotonic_ns();

		post(timer, qp, request, len);
		await_completion(timer);
		times_ns[i] = sluice_monotonic_ns() - start_ns;
	}
	record(timer, value, times_ns, TRANSFER_SAMPLES);
}

static void time_datagrams(struct timer *timer)
{
	struct ibv_send_wr request = { .opcode = IBV_WR_SEND,
				       .wr.ud = { timer->ah, timer->target.addr.qpn, QKEY } };

	time_transfers(timer, SLUICE_TIMING_SLOT_NS, timer->ud, request,
		       mtu_to(timer, &timer->target));
}

static void create_pairs(struct timer *timer)
{
	uint64_t times_ns[CONTROL_SAMPLES];

	for (int i = 0; i < CONTROL_SAMPLES; i++) {
		uint64_t start_ns = sluice_monotonic_ns();

		timer->outgoing[i] = create_qp(timer, IBV_QPT_RC, 1);
		times_ns[i] = sluice_monotonic_ns() - start_ns;
	}
	record(timer, SLUICE_TIMING_CREATE_NS, times_ns, CONTROL_SAMPLES);
}

/* Returns how long it took. */
static uint64_t connect_pair(struct timer *timer, struct ibv_qp *qp, const struct card *card,
			     uint32_t qpn)
{
	struct ibv_qp_attr attr = {
		.pkey_index = timer->device->info.pkey_index,
		.port_num = timer->device->info.port,
		.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
		.ah_attr = route_to(timer, card),
		.path_mtu = __builtin_ctz(mtu_to(timer, card) / 128),
		.dest_qp_num = qpn,
		.max_dest_rd_atomic = 1,
		.max_rd_atomic = 1,
		.timeout = ACK_TIMEOUT,
		.retry_cnt = RETRIES,
		.rnr_retry = RETRIES,
	};
	uint64_t start_ns = sluice_monotonic_ns();

	move_qp(timer, qp, &attr, IBV_QPS_INIT,
		IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
	move_qp(timer, qp, &attr, IBV_QPS_RTR,
		IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
			IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
	move_qp(timer, qp, &attr, IBV_QPS_RTS,
		IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
			IBV_QP_MAX_QP_RD_ATOMIC);
	return sluice_monotonic_ns() - start_ns;
}

static void connect_pairs(struct timer *timer)
{
	uint64_t times_ns[CONTROL_SAMPLES];

	for (int i = 0; i < CONTROL_SAMPLES; i++)
		times_ns[i] = connect_pair(timer, timer->outgoing[i], &timer->target,
					   timer->target.incoming[i]);
	record(timer, SLUICE_TIMING_CONNECT_NS, times_ns, CONTROL_SAMPLES);
}

static void time_rdma(struct timer *timer)
{
	struct ibv_send_wr request = { .opcode = IBV_WR_RDMA_READ,
				       .wr.rdma = { timer->target.buffer, timer->target.rkey } };
	struct ibv_qp *qp = timer->outgoing[0];
	uint64_t start_ns, posted = 0, done = 0;

	time_transfers(timer, SLUICE_TIMING_ROUND_TRIP_NS, qp, request, sizeof(uint64_t));
	request.opcode = IBV_WR_RDMA_WRITE;
	start_ns = sluice_monotonic_ns();
	do {
		for (; posted - done < WRITE_DEPTH &&
		       (!posted || sluice_monotonic_ns() - start_ns < WRITE_NS);
		     posted++)
			post(timer, qp, request, WRITE_BYTES);
		await_completion(timer);
	} while (++done < posted);
	timer->job->values[SLUICE_TIMING_BYTES_PER_S] =
		(uint64_t)((double)(done * WRITE_BYTES) * SLUICE_SECOND /
			   (double)(sluice_monotonic_ns() - start_ns));
}

/*
 * A driver may run one control operation at a time for the whole host, so the targets make theirs
 * while nothing is being timed.
 */
static void time_rc(struct timer *timer, bool measures)
{
	struct sluice_job *job = timer->job;

	if (measures)
		create_pairs(timer);
	sluice_job_barrier(job);
	for (int i = 0; i < CONTROL_SAMPLES; i++) {
		if (!measures)
			timer->outgoing[i] = create_qp(timer, IBV_QPT_RC, 1);
		timer->incoming[i] = create_qp(timer, IBV_QPT_RC, 1);
	}
	exchange_cards(timer);
	if (measures)
		connect_pairs(timer);
	sluice_job_barrier(job);
	connect_pair(timer, timer->incoming[0], &timer->source, timer->source.outgoing[0]);
	sluice_job_barrier(job);
	if (measures)
		time_rdma(timer);
}

static void close_queues(struct timer *timer)
{
	for (int i = 0; i < CONTROL_SAMPLES && timer->outgoing[i]; i++) {
		ibv_destroy_qp(timer->outgoing[i]);
		ibv_destroy_qp(timer->incoming[i]);
	}
	ibv_destroy_qp(timer->ud);
	if (timer->ah)
		ibv_destroy_ah(timer->ah);
	ibv_destroy_cq(timer->sent);
	ibv_destroy_cq(timer->received);
	ibv_dereg_mr(timer->mr);
}

/* RC comes last, since the values so far outlive its failure. */
void sluice_timing_job(struct sluice_job *job)
{
	SLUICE_AUTO_FREE char *memory = sluice_allocate(SLUICE_TIMING_LARGE_BYTES + 4096, 1);
	struct timer timer = { .job = job, .buffer = memory + (-(uintptr_t)memory & 4095) };
	struct sluice_device_info info = sluice_job_rail(job, &timer.settings);
	bool measures = job->order->args[SLUICE_TIMING_MEASURES];

	if (sluice_device_get(&info, &timer.device))
		sluice_job_fail(job, "cannot open %s", info.name);
	/* Page faults are no cost of the NIC's. */
	memset(timer.buffer, 1, SLUICE_TIMING_LARGE_BYTES);
	if (measures) {
		time_registration(&timer, SLUICE_TIMING_REGISTER_SMALL_NS,
				  SLUICE_TIMING_SMALL_BYTES);
		time_registration(&timer, SLUICE_TIMING_REGISTER_LARGE_NS,
				  SLUICE_TIMING_LARGE_BYTES);
	}
	sluice_job_barrier(job);
	open_queues(&timer);
	exchange_cards(&timer);
	if (measures) {
		time_handles(&timer);
		time_datagrams(&timer);
	}
	if (timer.settings.rc_pairs)
		time_rc(&timer, measures);
	sluice_job_barrier(job);
	close_queues(&timer);
	sluice_device_put(timer.device);
}
