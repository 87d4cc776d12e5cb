#include "qualify/burst.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <string.h>

#include "common/text.h"
#include "link/verbs/device.h"
#include "link/verbs/irdma.h"
#include "qualify/rail.h"

#define QKEY 0x51756c79
#define GRH_LEN 40
#define MTU_MAX 4096
#define SMALL_LEN 32
#define POLL_MAX 16
#define ROUNDS 12
/* A round's datagrams all fit the receiver's queue, so that any loss lies elsewhere. */
#define RECEIVE_DEPTH (2 * SLUICE_BURST_WINDOW_MAX)
#define ROUND_DATAGRAMS 256
#define ROUND_BURSTS_MAX 64
/* A host's ranks start their bursts together, when its clock passes a multiple of this. */
#define TICK_NS (250 * SLUICE_US)
#define LAST_STRAGGLER_MS 100

/* Contents do not matter, so every send has the same buffer, and so does every receive. */
struct buffers {
	char out[MTU_MAX], in[GRH_LEN + MTU_MAX];
};

struct prober {
	struct sluice_job *job;
	struct sluice_device *device;
	struct buffers *buffers;
	struct ibv_mr *mr;
	struct ibv_cq *sent, *received;
	struct ibv_qp *qp;
	struct ibv_ah *ah;
	uint32_t target_qpn, mtu;
	struct ibv_send_wr *requests;
};

static void require(struct prober *prober, const char *call, int error)
{
	if (error)
		sluice_job_fail(prober->job, "%s: %s", call, strerror(error));
}

static void *made(struct prober *prober, const char *call, void *object)
{
	if (!object)
		sluice_job_fail(prober->job, "%s: %s", call, strerror(errno));
	return object;
}

static void post_receive(struct prober *prober)
{
	struct ibv_sge sge = { (uintptr_t)prober->buffers->in, sizeof(prober->buffers->in),
			       prober->mr->lkey };
	struct ibv_recv_wr request = { .sg_list = &sge, .num_sge = 1 }, *bad;

	require(prober, "ibv_post_recv", ibv_post_recv(prober->qp, &request, &bad));
}

static void open_queues(struct prober *prober)
{
	struct ibv_context *context = prober->device->context;
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT,
				    .pkey_index = prober->device->info.pkey_index,
				    .port_num = prober->device->info.port,
				    .qkey = QKEY };
	struct ibv_qp_init_attr init = { .qp_type = IBV_QPT_UD,
					 .sq_sig_all = 1,
					 .cap = { SLUICE_BURST_WINDOW_MAX, RECEIVE_DEPTH, 1, 1,
						  0 } };

	prober->mr = made(prober, "ibv_reg_mr",
			  ibv_reg_mr(prober->device->pd, prober->buffers, sizeof(*prober->buffers),
				     IBV_ACCESS_LOCAL_WRITE));
	init.send_cq = prober->sent =
		made(prober, "ibv_create_cq",
		     ibv_create_cq(context, SLUICE_BURST_WINDOW_MAX, NULL, NULL, 0));
	init.recv_cq = prober->received =
		made(prober, "ibv_create_cq", ibv_create_cq(context, RECEIVE_DEPTH, NULL, NULL, 0));
	prober->qp = made(prober, "ibv_create_qp", ibv_create_qp(prober->device->pd, &init));
	require(prober, "ibv_modify_qp",
		ibv_modify_qp(prober->qp, &attr,
			      IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
	attr.qp_state = IBV_QPS_RTR;
	require(prober, "ibv_modify_qp", ibv_modify_qp(prober->qp, &attr, IBV_QP_STATE));
	attr.qp_state = IBV_QPS_RTS;
	require(prober, "ibv_modify_qp",
		ibv_modify_qp(prober->qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN));
	for (int i = 0; i < RECEIVE_DEPTH; i++)
		post_receive(prober);
}

static void meet_target(struct prober *prober, const struct sluice_settings *settings)
{
	const struct sluice_device_info *info = &prober->device->info;
	struct card {
		struct sluice_addr addr;
		uint64_t mtu;
	} own = { .addr = { .lid = info->lid, .qpn = prober->qp->qp_num }, .mtu = info->mtu },
	  target;
	struct sluice_destination *destination;

	memcpy(own.addr.gid, info->gid, sizeof(own.addr.gid));
	sluice_job_share(prober->job, &own, sizeof(own), &target,
			 prober->job->order->args[SLUICE_BURST_TARGET], 1);
	destination = made(prober, "an address",
			   sluice_device_destination(prober->device, settings, &target.addr));
	sluice_device_reach(destination, true);
	prober->ah = destination->handle;
	if (!prober->ah)
		require(prober, "ibv_create_ah", EHOSTUNREACH);
	prober->target_qpn = target.addr.qpn;
	prober->mtu = sluice_min(sluice_min(own.mtu, target.mtu), MTU_MAX);
}

static int poll_queue(struct prober *prober, struct ibv_cq *cq, struct ibv_wc *completions)
{
	int count = ibv_poll_cq(cq, POLL_MAX, completions);

	if (count < 0 || count > POLL_MAX) /* irdma returns a positive errno */
		sluice_job_fail(prober->job, "ibv_poll_cq returned %d", count);
	for (int i = 0; i < count; i++) {
		if (completions[i].status)
			sluice_job_fail(prober->job, "a datagram failed: %s",
					ibv_wc_status_str(completions[i].status));
	}
	return count;
}

static void count_arrivals(struct sluice_job *job)
{
	struct prober *prober = job->context;
	struct ibv_wc completions[POLL_MAX];

	for (int count; (count = poll_queue(prober, prober->received, completions));) {
		for (int i = 0; i < count; i++) {
			job->values[SLUICE_BURST_RECEIVED]++;
			job->values[SLUICE_BURST_RECEIVED_FULL] +=
				completions[i].byte_len > GRH_LEN + SMALL_LEN;
			post_receive(prober);
		}
	}
}

static void await_tick(void)
{
	uint64_t tick = sluice_monotonic_ns() / TICK_NS;

	while (sluice_monotonic_ns() / TICK_NS == tick)
		sluice_cpu_relax();
}

/* One doorbell starts them all, and none is collected before the next tick. */
static void burst(struct prober *prober, uint32_t count, bool full)
{
	struct ibv_sge sge = { (uintptr_t)prober->buffers->out, full ? prober->mtu : SMALL_LEN,
			       prober->mr->lkey };
	uint64_t *values = prober->job->values, start_ns;
	struct ibv_wc completions[POLL_MAX] = { 0 }; /* a driver need not write vendor_err */
	struct ibv_send_wr *bad;

	for (uint32_t i = 0; i < count; i++)
		prober->requests[i] = (struct ibv_send_wr){
			.wr_id = i,
			.next = i + 1 < count ? &prober->requests[i + 1] : NULL,
			.sg_list = &sge,
			.num_sge = 1,
			.opcode = IBV_WR_SEND,
			.wr.ud = { prober->ah, prober->target_qpn, QKEY },
		};
	await_tick();
	require(prober, "ibv_post_send", ibv_post_send(prober->qp, prober->requests, &bad));
	start_ns = sluice_monotonic_ns();
	await_tick();
	values[SLUICE_BURST_SENT] += count;
	values[SLUICE_BURST_SENT_FULL] += full ? count : 0;
	while (count) {
		uint64_t asked_ns = sluice_monotonic_ns();
		int done = poll_queue(prober, prober->sent, completions);

		for (int i = 0; i < done; i++) {
			values[SLUICE_BURST_REPORTED] +=
				sluice_irdma_dropped(completions[i].vendor_err);
			completions[i].vendor_err = 0;
		}
		count -= done;
		if (done)
			continue;
		/* Only an empty poll proves a delay to be the NIC's, and not this process's. */
		values[SLUICE_BURST_LONGEST_NS] =
			sluice_max(values[SLUICE_BURST_LONGEST_NS], asked_ns - start_ns);
		sluice_job_check(prober->job, "a datagram's completion");
		sched_yield();
	}
}

static void run_rounds(struct prober *prober)
{
	struct sluice_job *job = prober->job;

	job->context = prober;
	job->idle = count_arrivals;
	for (int round = 0; round < ROUNDS; round++) {
		uint32_t share = sluice_min(
			job->order->args[round % 2 ? SLUICE_BURST_TOGETHER : SLUICE_BURST_ALONE],
			SLUICE_BURST_WINDOW_MAX);
		uint32_t bursts =
			share ? sluice_clamp(ROUND_DATAGRAMS / share, 1, ROUND_BURSTS_MAX) : 0;

		sluice_job_barrier(job);
		count_arrivals(job);
		/* One drop that the driver reports settles the question. */
		while (bursts-- && !job->values[SLUICE_BURST_REPORTED])
			burst(prober, share, round / 2 % 2);
	}
	sluice_job_barrier(job);
	poll(NULL, 0, LAST_STRAGGLER_MS);
	count_arrivals(job);
}

void sluice_burst_job(struct sluice_job *job)
{
	SLUICE_AUTO_FREE struct ibv_send_wr *requests =
		sluice_allocate(SLUICE_BURST_WINDOW_MAX, sizeof(*requests));
	SLUICE_AUTO_FREE struct buffers *buffers = sluice_allocate(1, sizeof(*buffers));
	struct prober prober = { .job = job, .buffers = buffers, .requests = requests };
	struct sluice_settings settings;
	struct sluice_device_info info = sluice_job_rail(job, &settings);

	if (sluice_device_get(&info, &prober.device))
		sluice_job_fail(job, "cannot open the RDMA device");
	open_queues(&prober);
	meet_target(&prober, &settings);
	run_rounds(&prober);
	ibv_destroy_qp(prober.qp);
	ibv_destroy_cq(prober.sent);
	ibv_destroy_cq(prober.received);
	ibv_dereg_mr(prober.mr);
	sluice_device_put(prober.device);
}
