/* The verbs link's state: ud.c moves datagrams, queue.c owns the queue pair, pin.c the buffers. */
#pragma once

#include "link/verbs/device.h"

#define UD_QKEY 0x51ce51ce
#define UD_SEND_DEPTH 256
#define UD_MAX_SLOTS 128
#define UD_MAX_CHUNKS 48

/* The device writes the 40-byte GRH first; the datagram starts on the next cache line. */
#define UD_HEADER_BYTES 40
#define UD_RECEIVE_LEAD SLUICE_CACHE_LINE

/* Receives are reposted in batches of this many, so up to UD_MAX_UNPOSTED may be unposted. */
#define UD_REPOST_BATCH 8
#define UD_MAX_UNPOSTED (UD_REPOST_BATCH - 1 + SLUICE_LINK_POLL_MAX)

struct ud_receive {
	struct ibv_recv_wr request;
	struct ibv_sge buffer;
};

/* Registered room for one datagram that is too large to send inline. */
struct ud_slot {
	struct ibv_send_wr request;
	struct ibv_sge buffer;
	uint64_t free_at; /* once `completed` has reached this */
};

/* A chunk of slots or receives that the device's executor is registering. */
struct ud_growth {
	struct sluice_task task;
	struct sluice_device *device;
	char *start;
	size_t len;
	int access;
	uint32_t count;	      /* of slots or receives; 0 if there is no such chunk */
	struct ibv_mr *chunk; /* the result, or NULL and `err` */
	int err;
};

struct ud_link {
	struct sluice_link link;
	struct sluice_env *env;
	struct ibv_qp *qp;
	struct ibv_cq *send_cq, *receive_cq;

	/*
	 * Sends complete in order, so two counts say which slots are free, and they are all that
	 * reap() shares with the holder of the endpoint's lock.
	 */
	_Atomic uint64_t posted, completed;
	atomic_bool reaping;	   /* a lock on send_cq and `completed` */
	_Atomic uint32_t unsent;   /* lost without a completion; reap() reports them as finished */
	_Atomic uint64_t check_ns; /* when to look at the device's health; 0 after an error */

	bool reports_drops; /* in vendor_err, as irdma does */
	uint32_t inline_bytes;
	unsigned int send_flags; /* of a datagram in a slot */
	uint32_t slot_count, next_slot;
	struct ud_slot *slots;
	struct ibv_send_wr inline_request;
	struct ibv_sge inline_buffer;

	struct ibv_recv_wr *spent; /* polled, and not yet posted again */
	uint32_t spent_count;
	uint32_t backlog; /* arrivals since a poll last emptied the queue */
	uint32_t receive_count, max_receives;
	struct ud_receive *receives;

	/*
	 * Address space for every send slot and then every receive; only pinned chunks use memory.
	 */
	char *arena;
	size_t arena_bytes, pinned_bytes;
	struct ibv_mr *chunks[UD_MAX_CHUNKS];
	uint32_t chunk_count;
	uint64_t pin_retry_ns;
	struct ud_growth new_slots, new_receives;
	uint32_t wanted_depth;

	struct sluice_device *device;
	struct ibv_comp_channel *channel;
	int64_t queue_events;
};

static inline bool ud_try_lock_reaping(struct ud_link *ud)
{
	return !atomic_exchange_explicit(&ud->reaping, true, memory_order_acquire);
}

static inline void ud_unlock_reaping(struct ud_link *ud)
{
	atomic_store_explicit(&ud->reaping, false, memory_order_release);
}

/* Makes the next empty poll check the queue pair's state. Any thread may call it. */
static inline void ud_suspect(struct ud_link *ud)
{
	atomic_store_explicit(&ud->check_ns, 0, memory_order_relaxed);
}

/* Queues a receive for ud_repost(). */
static inline void ud_spend(struct ud_link *ud, struct ud_receive *receive)
{
	receive->request.next = ud->spent;
	ud->spent = &receive->request;
}

static inline void ud_repost(struct ud_link *ud)
{
	struct ibv_recv_wr *refused = NULL;

	if (unlikely(ibv_post_recv(ud->qp, ud->spent, &refused))) {
		ud_suspect(ud);
		ud->spent = refused;
		return;
	}
	ud->spent = NULL;
	ud->spent_count = 0;
}

/* Both opens log why they fail. After either, failed or not, its close is safe. */
int sluice_ud_pin_open(struct ud_link *ud);
void sluice_ud_pin_close(struct ud_link *ud);
/*
 * Each has more slots, or receives for that depth, pinned in the background if the limits allow it,
 * and returns whether it has added some. New receives wait on `spent` to be posted.
 */
bool sluice_ud_pin_slots(struct ud_link *ud);
bool sluice_ud_pin_receives(struct ud_link *ud, uint32_t depth);

int sluice_ud_queue_open(struct ud_link *ud);
/* Puts the queue pair's address among the endpoint's. */
void sluice_ud_queue_publish(struct ud_link *ud);
void sluice_ud_queue_close(struct ud_link *ud);
/* Restarts or replaces a failed queue pair, or sets link.failed. No arrival may be in use. */
void sluice_ud_queue_check(struct ud_link *ud);
