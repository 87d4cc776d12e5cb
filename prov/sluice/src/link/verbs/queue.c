/* The life of the verbs link's queue pair: making it, restarting it after an error, ending it. */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <string.h>

#include "base/log.h"
#include "link/verbs/port.h"
#include "link/verbs/ud.h"

#define CHECK_INTERVAL_NS (100 * SLUICE_MS)

/*
 * Verbs cannot be asked for the inline limit, so these are tried in turn: H4D's limit, the E810's,
 * and what fits in one 64-byte irdma work request.
 */
static const uint32_t inline_sizes[] = { 216, 101, 39, 0 };

static bool create_qp(struct ud_link *ud)
{
	for (size_t i = 0; i < ARRAY_SIZE(inline_sizes) && !ud->qp; i++) {
		struct ibv_qp_init_attr attr = {
			.send_cq = ud->send_cq,
			.recv_cq = ud->receive_cq,
			.cap = { .max_send_wr = UD_SEND_DEPTH,
				 .max_recv_wr = ud->max_receives,
				 .max_send_sge = 1,
				 .max_recv_sge = 1,
				 .max_inline_data = inline_sizes[i] },
			.qp_type = IBV_QPT_UD,
		};

		ud->qp = ibv_create_qp(ud->device->pd, &attr);
		ud->inline_bytes = inline_sizes[i];
	}
	if (ud->qp)
		ud->device->inline_bytes = ud->inline_bytes;
	return ud->qp;
}

/* Each completion queue has an entry for every request that can be out, so neither overflows. */
static bool create_queues(struct ud_link *ud)
{
	struct ibv_context *context = ud->device->context;
	int vector = sluice_device_vector(ud->device);

	ud->channel = ibv_create_comp_channel(context);
	if (!ud->channel || fcntl(ud->channel->fd, F_SETFL, O_NONBLOCK))
		return false;
	ud->link.fd = ud->link.wake_fd = ud->channel->fd;
	ud->send_cq = ibv_create_cq(context, UD_SEND_DEPTH, NULL, ud->channel, vector);
	if (!ud->send_cq)
		return false;
	ud->receive_cq = ibv_create_cq(context, (int)ud->max_receives, NULL, ud->channel, vector);
	return ud->receive_cq && create_qp(ud);
}

/* From the reset state. Returns 0 or a positive errno. */
static int start(struct ud_link *ud)
{
	static const struct {
		enum ibv_qp_state state;
		int fields;
	} steps[] = {
		{ IBV_QPS_INIT, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY },
		{ IBV_QPS_RTR, IBV_QP_STATE },
		{ IBV_QPS_RTS, IBV_QP_STATE | IBV_QP_SQ_PSN },
	};
	struct ibv_qp_attr attr = { .qkey = UD_QKEY,
				    .pkey_index = ud->device->info.pkey_index,
				    .port_num = ud->device->info.port };

	for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
		int err;

		attr.qp_state = steps[i].state;
		err = ibv_modify_qp(ud->qp, &attr, steps[i].fields);
		if (err)
			return err;
	}
	ud_repost(ud);
	return ud->spent ? EIO : 0;
}

int sluice_ud_queue_open(struct ud_link *ud)
{
	int err;

	if (create_queues(ud))
		err = start(ud);
	else
		err = errno ? errno : EIO;
	if (err)
		sluice_log_once("cannot make a datagram queue pair on %s: %s; %s",
				ud->device->info.name, strerror(err), sluice_verbs_cure(err));
	return -err;
}

void sluice_ud_queue_publish(struct ud_link *ud)
{
	const struct sluice_device_info *info = &ud->device->info;
	struct sluice_rail_addr addr = { .qpn = ud->qp->qp_num,
					 .mtu = __builtin_ctz(info->mtu / 128),
					 .lid = info->lid };

	memcpy(addr.gid, info->gid, sizeof(addr.gid));
	sluice_env_set_rail(ud->env, ud->link.rail, &addr);
}

void sluice_ud_queue_close(struct ud_link *ud)
{
	if (ud->qp)
		sluice_device_destroy_qp(ud->qp);
	if (ud->receive_cq)
		ibv_destroy_cq(ud->receive_cq);
	if (ud->send_cq)
		ibv_destroy_cq(ud->send_cq);
	if (ud->channel)
		ibv_destroy_comp_channel(ud->channel);
}

static void discard_completions(struct ibv_cq *cq)
{
	struct ibv_wc completion;

	while (ibv_poll_cq(cq, 1, &completion) == 1)
		;
}

/* Takes back all posted sends and receives, from a queue pair that has stopped. */
static void reclaim(struct ud_link *ud)
{
	discard_completions(ud->send_cq);
	ud->unsent += ud->posted - ud->completed;
	ud->completed = ud->posted;

	discard_completions(ud->receive_cq);
	ud->spent = NULL;
	for (uint32_t i = 0; i < ud->receive_count; i++)
		ud_spend(ud, &ud->receives[i]);
}

/* The new queue pair is made first, so that ud->qp stays valid whatever fails. */
static int replace(struct ud_link *ud)
{
	struct ibv_qp *old = ud->qp;
	int err;

	ud->qp = NULL;
	if (!create_qp(ud)) {
		ud->qp = old;
		return errno ? errno : EIO;
	}
	if (!sluice_device_destroy_qp(old))
		return EBUSY;
	reclaim(ud);
	err = start(ud);
	if (err)
		return err;
	sluice_ud_queue_publish(ud);
	ud->link.generation++;
	return 0;
}

/*
 * A reset keeps the number that peers know, so it is tried first. irdma takes RESET for ERROR and
 * then refuses INIT. Reaping is locked throughout, since flushed sends may complete late.
 */
static int restart(struct ud_link *ud, bool device_gone)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RESET };
	int err;

	while (!ud_try_lock_reaping(ud))
		sched_yield();
	err = ibv_modify_qp(ud->qp, &attr, IBV_QP_STATE);
	reclaim(ud);
	if (device_gone)
		err = ENODEV;
	else if (err || start(ud))
		err = replace(ud);
	ud_unlock_reaping(ud);
	return err;
}

static bool is_running(struct ud_link *ud)
{
	struct ibv_qp_init_attr created;
	struct ibv_qp_attr attr;

	return !ibv_query_qp(ud->qp, &attr, IBV_QP_STATE, &created) && attr.qp_state == IBV_QPS_RTS;
}

void sluice_ud_queue_check(struct ud_link *ud)
{
	bool suspect = !atomic_exchange(&ud->check_ns, ud->env->clock.now_ns + CHECK_INTERVAL_NS);
	int64_t events;
	int err;

	if (ud->link.failed)
		return;
	events = sluice_device_watch(ud->device);
	if (events > ud->queue_events) {
		ud->queue_events = events;
		suspect = true;
	}
	if (events >= 0 && (!suspect || is_running(ud)))
		return;

	err = restart(ud, events < 0);
	if (!err)
		return;
	ud->link.failed = err == ENODEV ? ENODEV : EIO;
	sluice_log_once(
		"RDMA device %s failed and its queue pair cannot be restarted (%s); see the "
		"driver's messages in dmesg, and run the job again if it fails",
		ud->device->info.name, strerror(err));
}
