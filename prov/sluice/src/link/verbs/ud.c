/* The verbs link: sends and receives datagrams on one UD queue pair. */
#include "link/verbs/ud.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "link/verbs/irdma.h"
#include "link/verbs/port.h"

/* A longer burst would only keep the device waiting for its first datagram. */
#define BURST_DATAGRAMS 32

static struct ud_link *ud_of(struct sluice_link *link)
{
	return container_of(link, struct ud_link, link);
}

static uint64_t sends_posted(struct ud_link *ud)
{
	return atomic_load_explicit(&ud->posted, memory_order_relaxed);
}

/* Pairs with the release in ud_reap(): the device has done with these sends' slots. */
static uint64_t sends_completed(struct ud_link *ud)
{
	return atomic_load_explicit(&ud->completed, memory_order_acquire);
}

static int ud_resolve(struct sluice_link *link, const struct sluice_addr *addr,
		      struct sluice_dest *dest)
{
	struct ud_link *ud = ud_of(link);
	const struct sluice_device_info *info = &ud->device->info;
	char peer[SLUICE_ADDR_TEXT];

	if (!(addr->links & SLUICE_LINK_VERBS) || addr->verbs_mtu < IBV_MTU_1024 ||
	    addr->verbs_mtu > IBV_MTU_4096)
		return -EHOSTUNREACH;
	if (!addr->lid != !info->lid ||
	    sluice_gid_is_ipv4(addr->gid) != sluice_gid_is_ipv4(info->gid)) {
		sluice_log_once(
			"%s cannot reach %s, whose device has another kind of address; "
			"choose alike on every host with FI_SLUICE_DEVICE and FI_SLUICE_GID",
			info->name, sluice_addr_describe(addr, peer));
		return -EHOSTUNREACH;
	}
	dest->handle = sluice_device_destination(ud->device, ud->env->settings, addr);
	dest->number = addr->qpn;
	dest->mtu = sluice_min(link->mtu, 128U << addr->verbs_mtu);
	return dest->handle ? 0 : -ENOMEM;
}

static struct ibv_ah *handle_of(const struct sluice_dest *dest)
{
	struct sluice_destination *destination = dest->handle;

	return atomic_load_explicit(&destination->handle, memory_order_acquire);
}

static bool ud_prepare(struct sluice_link *link, struct sluice_dest *dest)
{
	return handle_of(dest) || sluice_device_reach(dest->handle, false);
}

/* Returns whether the destination has an address handle now. If not, `count` datagrams are lost. */
static SLUICE_COLD bool reach_or_lose(struct ud_link *ud, struct sluice_dest *dest, uint32_t count)
{
	sluice_device_reach(dest->handle, true);
	if (handle_of(dest))
		return true;
	ud->unsent += count;
	return false;
}

/* Takes back the requests from `refused` on, and returns how many they are. */
static SLUICE_COLD uint32_t unpost(struct ud_link *ud, const struct ibv_send_wr *refused, int err)
{
	uint32_t count = 0;

	for (; refused; refused = refused->next)
		count++;
	ud->posted -= count;
	if (err != ENOMEM)
		ud_suspect(ud);
	return count;
}

/* Returns how many requests the device refused. `posted` already includes the chain. */
static SLUICE_INLINE uint32_t post(struct ud_link *ud, struct ibv_send_wr *chain, uint64_t posted)
{
	struct ibv_send_wr *refused = NULL;
	int err;

	atomic_store_explicit(&ud->posted, posted, memory_order_relaxed);
	err = ibv_post_send(ud->qp, chain, &refused);
	return unlikely(err) ? unpost(ud, refused, err) : 0;
}

/* Send slots form a ring, and more are pinned only when the next one is still in flight. */
static struct sluice_burst ud_claim(struct sluice_link *link, struct sluice_dest *dest,
				    uint32_t want)
{
	struct ud_link *ud = ud_of(link);
	uint64_t completed = sends_completed(ud), in_flight = sends_posted(ud) - completed;
	uint32_t first = in_flight && ud->next_slot < ud->slot_count ? ud->next_slot : 0, count = 0;

	if (unlikely(ud->slots[first].free_at > completed)) {
		uint32_t added = ud->slot_count;

		if (sluice_ud_pin_slots(ud))
			first = added;
	}
	want = sluice_min(sluice_min(want, BURST_DATAGRAMS),
			  sluice_min(UD_SEND_DEPTH - in_flight, ud->slot_count - first));
	while (count < want && ud->slots[first + count].free_at <= completed)
		count++;
	ud->next_slot = first;
	return (struct sluice_burst){ ud->arena + (size_t)first * link->mtu, link->mtu, count, 0 };
}

static uint32_t ud_flush(struct sluice_link *link, struct sluice_dest *dest, uint32_t count,
			 size_t last_len)
{
	struct ud_link *ud = ud_of(link);
	struct ud_slot *first = &ud->slots[ud->next_slot], *last;
	uint64_t posted = sends_posted(ud);
	uint32_t refused;

	if (unlikely(!count || (!handle_of(dest) && !reach_or_lose(ud, dest, count))))
		return count;
	last = first + count - 1;
	for (struct ud_slot *slot = first; slot <= last; slot++) {
		slot->request.next = &slot[1].request;
		slot->request.send_flags = ud->send_flags;
		slot->request.wr.ud.ah = handle_of(dest);
		slot->request.wr.ud.remote_qpn = dest->number;
		slot->buffer.length = dest->mtu;
		slot->free_at = ++posted;
	}
	last->request.next = NULL;
	last->buffer.length = last_len;
	if (last_len <= ud->inline_bytes) {
		last->request.send_flags |= IBV_SEND_INLINE;
		last->free_at = 0;
	}
	refused = post(ud, &first->request, posted);
	for (uint32_t i = count - refused; unlikely(i < count); i++)
		first[i].free_at = 0;
	ud->next_slot += count - refused - (!refused && !last->free_at);
	return count - refused;
}

static SLUICE_NOINLINE int send_from_slot(struct sluice_link *link, struct sluice_dest *dest,
					  const void *data, size_t len)
{
	struct sluice_burst burst = ud_claim(link, dest, 1);

	if (!burst.count)
		return -EAGAIN;
	memcpy(burst.base, data, len);
	return ud_flush(link, dest, 1, len) ? 0 : -EAGAIN;
}

static int ud_send(struct sluice_link *link, struct sluice_dest *dest, const void *data, size_t len)
{
	struct ud_link *ud = ud_of(link);
	struct ibv_ah *handle = handle_of(dest);
	uint64_t posted = sends_posted(ud);

	if (unlikely(len > ud->inline_bytes || !handle ||
		     posted - sends_completed(ud) >= UD_SEND_DEPTH))
		return send_from_slot(link, dest, data, len);
	ud->inline_buffer.addr = (uintptr_t)data;
	ud->inline_buffer.length = len;
	ud->inline_request.wr.ud.ah = handle;
	ud->inline_request.wr.ud.remote_qpn = dest->number;
	return post(ud, &ud->inline_request, posted + 1) ? -EAGAIN : 0;
}

/* A solicited send raises an event even on a CQ that is armed for solicited completions only. */
static int ud_send_waking(struct sluice_link *link, struct sluice_dest *dest, const void *data,
			  size_t len)
{
	struct ud_link *ud = ud_of(link);
	int err;

	ud->send_flags = IBV_SEND_SIGNALED | IBV_SEND_SOLICITED;
	err = send_from_slot(link, dest, data, len);
	ud->send_flags = IBV_SEND_SIGNALED;
	return err;
}

/* On an internal error irdma returns a positive EINVAL, which looks like 22 completions. */
static uint32_t checked(struct ud_link *ud, uint32_t count)
{
	if (likely(count <= SLUICE_LINK_POLL_MAX))
		return count;
	ud_suspect(ud);
	return 0;
}

static SLUICE_INLINE uint32_t poll_queue(struct ibv_cq *cq, struct ibv_wc *completions)
{
	return ibv_poll_cq(cq, SLUICE_LINK_POLL_MAX, completions);
}

/* A driver need not write vendor_err when all is well, and stale bytes could pass for a drop. */
static SLUICE_INLINE uint32_t poll_sends(struct ud_link *ud, struct ibv_wc *completions)
{
	if (ud->reports_drops) {
		for (int i = 0; i < SLUICE_LINK_POLL_MAX; i++)
			completions[i].vendor_err = 0;
	}
	return poll_queue(ud->send_cq, completions);
}

static SLUICE_INLINE bool is_dropped(const struct ud_link *ud, const struct ibv_wc *done)
{
	return ud->reports_drops && sluice_irdma_dropped(done->vendor_err);
}

/* Drains the send CQ, starting with the `count` completions that the caller has already polled. */
static SLUICE_NOINLINE struct sluice_reaped
collect_sends(struct ud_link *ud, struct ibv_wc *completions, uint32_t count)
{
	struct sluice_reaped reaped = { 0 };

	for (;; count = poll_sends(ud, completions)) {
		count = checked(ud, count);
		for (struct ibv_wc *done = completions; done < completions + count; done++) {
			if (unlikely(done->status))
				ud_suspect(ud);
			reaped.dropped += is_dropped(ud, done);
		}
		reaped.count += count;
		if (count < SLUICE_LINK_POLL_MAX)
			return reaped;
	}
}

static struct sluice_reaped ud_reap(struct sluice_link *link)
{
	struct ibv_wc completions[SLUICE_LINK_POLL_MAX];
	struct ud_link *ud = ud_of(link);
	struct sluice_reaped reaped = { 0 };

	if (likely(ud_try_lock_reaping(ud))) {
		reaped.count = poll_sends(ud, completions);
		if (unlikely(reaped.count > 1 || (reaped.count && (completions->status ||
								   is_dropped(ud, completions)))))
			reaped = collect_sends(ud, completions, reaped.count);
		atomic_store_explicit(&ud->completed, sends_completed(ud) + reaped.count,
				      memory_order_release);
		ud_unlock_reaping(ud);
	}
	if (unlikely(atomic_load_explicit(&ud->unsent, memory_order_relaxed)))
		reaped.count += atomic_exchange(&ud->unsent, 0);
	return reaped;
}

/* The caller may still be reading the buffers on the `spent` list, so only new ones are posted. */
static void ud_deepen(struct sluice_link *link, uint32_t depth)
{
	struct ud_link *ud = ud_of(link);
	struct ibv_recv_wr *held = ud->spent, **end = &ud->spent;
	uint32_t held_count = ud->spent_count;

	ud->spent = NULL;
	ud->spent_count = 0;
	if (sluice_ud_pin_receives(ud, depth))
		ud_repost(ud);
	while (*end)
		end = &(*end)->next;
	*end = held;
	ud->spent_count += held_count;
	if (link->deepening)
		sluice_env_poll_within(ud->env, SLUICE_GRACE_TRANSFER_NS);
}

/* Called for each full batch. A receive queue that was three quarters full grows by a chunk. */
static void note_arrivals(struct ud_link *ud)
{
	ud->backlog += SLUICE_LINK_POLL_MAX;
	if (ud->backlog >= ud->link.depth / 4 * 3) {
		ud->backlog = 0;
		ud_deepen(&ud->link, ud->link.depth + 1);
	}
}

static SLUICE_COLD void discard_arrival(struct ud_link *ud, const struct ibv_wc *completion)
{
	if (completion->status)
		ud_suspect(ud);
	if (completion->status != IBV_WC_WR_FLUSH_ERR)
		ud->env->counters.malformed++;
}

/* Returns 1, or 0 if the completion holds no valid datagram. */
static SLUICE_INLINE int take_arrival(struct ud_link *ud, const struct ibv_wc *done,
				      struct sluice_arrival *arrival)
{
	struct ud_receive *receive = (struct ud_receive *)(uintptr_t)done->wr_id;
	const char *data = (const char *)(uintptr_t)receive->buffer.addr + UD_HEADER_BYTES;
	uint32_t len = done->byte_len - UD_HEADER_BYTES;

	ud_spend(ud, receive);
	ud->spent_count++;
	if (unlikely(done->status || len - 1 >= ud->link.mtu)) {
		discard_arrival(ud, done);
		return 0;
	}
	*arrival = (struct sluice_arrival){ data, len, len, 0 };
	return 1;
}

static SLUICE_NOINLINE int take_arrivals(struct ud_link *ud, const struct ibv_wc *completions,
					 uint32_t count, struct sluice_arrival *arrivals)
{
	int taken = 0;

	count = checked(ud, count);
	if (count == SLUICE_LINK_POLL_MAX)
		note_arrivals(ud);
	else
		ud->backlog = 0;
	for (uint32_t i = 0; i < count; i++)
		taken += take_arrival(ud, &completions[i], &arrivals[taken]);
	return taken;
}

static int ud_poll(struct sluice_link *link, struct sluice_arrival *arrivals)
{
	struct ibv_wc completions[SLUICE_LINK_POLL_MAX];
	struct ud_link *ud = ud_of(link);
	uint32_t count;
	int taken;

	if (unlikely(ud->spent_count >= UD_REPOST_BATCH))
		ud_repost(ud);
	count = poll_queue(ud->receive_cq, completions);
	if (likely(count <= 1)) {
		ud->backlog = 0;
		taken = count ? take_arrival(ud, completions, arrivals) : 0;
	} else {
		taken = take_arrivals(ud, completions, count, arrivals);
	}
	if (!taken && unlikely(ud->env->clock.now_ns >=
			       atomic_load_explicit(&ud->check_ns, memory_order_relaxed)))
		sluice_ud_queue_check(ud);
	return taken;
}

static void ud_arm(struct sluice_link *link, enum sluice_events events)
{
	bool all = events == SLUICE_ALL_EVENTS;
	struct ud_link *ud = ud_of(link);
	struct ibv_cq *cq;
	void *context;

	while (!ibv_get_cq_event(ud->channel, &cq, &context))
		ibv_ack_cq_events(cq, 1);
	if (ibv_req_notify_cq(ud->receive_cq, !all) || (all && ibv_req_notify_cq(ud->send_cq, 0)))
		ud_suspect(ud);
}

static void ud_close(struct sluice_link *link)
{
	struct ud_link *ud = ud_of(link);

	if (sluice_device_inherited(ud->device))
		return;
	sluice_ud_queue_close(ud);
	sluice_ud_pin_close(ud);
	free(ud);
}

static const struct sluice_link_ops ud_ops = {
	.resolve = ud_resolve,
	.prepare = ud_prepare,
	.send = ud_send,
	.send_waking = ud_send_waking,
	.claim = ud_claim,
	.flush = ud_flush,
	.poll = ud_poll,
	.reap = ud_reap,
	.deepen = ud_deepen,
	.arm = ud_arm,
	.close = ud_close,
};

int sluice_verbs_open(struct sluice_env *env, struct sluice_device *device,
		      struct sluice_link **link)
{
	const struct sluice_device_info *info = &device->info;
	struct ud_link *ud = calloc(1, sizeof(*ud));
	int err;

	if (!ud) {
		sluice_log_once("no memory for the verbs link; give the job more memory");
		return -ENOMEM;
	}
	ud->env = env;
	ud->device = device;
	ud->reports_drops = info->vendor_id == SLUICE_IRDMA_VENDOR;
	ud->send_flags = IBV_SEND_SIGNALED;
	ud->link = (struct sluice_link){
		.ops = &ud_ops,
		.kind = SLUICE_LINK_VERBS,
		.rail = env->rail_count,
		.name = info->name,
		.mtu = info->mtu,
		.latency_ns = info->lid ? 1500 : 4000,
		.ps_per_byte = info->speed_bps ? 8000000000000 / info->speed_bps : 100,
	};
	ud->inline_request = (struct ibv_send_wr){
		.sg_list = &ud->inline_buffer,
		.num_sge = 1,
		.opcode = IBV_WR_SEND,
		.send_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE,
		.wr.ud.remote_qkey = UD_QKEY,
	};
	err = sluice_ud_pin_open(ud);
	if (!err)
		err = sluice_ud_queue_open(ud);
	if (err) {
		ud_close(&ud->link);
		return err;
	}

	env->addr.links |= SLUICE_LINK_VERBS;
	sluice_ud_queue_publish(ud);
	*link = &ud->link;
	return 0;
}
