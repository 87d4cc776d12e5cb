/* The lane's use of the device: queue pairs, their completion queues, and pinned buffers. */
#pragma once

#include "link/verbs/verbs.h"
#include "mem/span.h"
#include "route/rc/wire.h"

/*
 * Peers read the pipeline's chunks from the shared bounce buffers. The local bounce buffers stage
 * the lane's own reads and writes, and no peer can reach them. A local slot waits only for the
 * device, never for a peer's software, so two lanes cannot deadlock.
 */
#define SLUICE_RC_CHUNK ((uint32_t)(64 * SLUICE_KIB))
#define SLUICE_RC_SHARED_BOUNCE_SLOTS 8
#define SLUICE_RC_LOCAL_BOUNCE_SLOTS 4
#define SLUICE_RC_PINNED \
	((size_t)(SLUICE_RC_SHARED_BOUNCE_SLOTS + SLUICE_RC_LOCAL_BOUNCE_SLOTS) * SLUICE_RC_CHUNK)
static_assert(SLUICE_RC_PINNED <= SLUICE_PIN_LIMIT - SLUICE_PIN_LIMIT_LINK - SLUICE_PIN_LIMIT_PAIRS,
	      "the lane's share");

/* Work requests in flight, on one pair and on all. */
#define SLUICE_RC_PAIR_DEPTH 16
#define SLUICE_RC_DEPTH 64
#define SLUICE_RC_POLL_MAX 16
/* Blocks that one request may list. With more, irdma needs larger queue entries. */
#define SLUICE_RC_MAX_LIST 6

struct ibv_qp;

struct sluice_rc_slots {
	char *base;
	struct ibv_mr *region;
	uint32_t free; /* a bit for each */
};

struct sluice_rc_port {
	struct sluice_env *env;
	struct sluice_device *device;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq, *ring_cq; /* NULL until the port is started */
	uint32_t max_rings;	     /* the lane sets this before that */
	struct sluice_rc_slots shared_bounce, local_bounce;
	struct sluice_umr *umr; /* NULL unless UMR was asked for, and works */
	uint32_t max_list;
	uint32_t max_work; /* bytes */
	uint8_t reads;	   /* RDMA reads in flight on a pair, in each direction */
	uint8_t inline_bytes;
	bool armed;
};

enum sluice_rc_work_flags {
	SLUICE_RC_IMMEDIATE = 1 << 0, /* a write that uses up a receive, and brings `immediate` */
	SLUICE_RC_SOLICITED = 1 << 1,
	SLUICE_RC_UNSIGNALED = 1 << 2, /* it has an outcome only if it fails */
};

/* One RDMA read or write. */
struct sluice_rc_work {
	uint64_t id;
	void *local;
	struct ibv_mr *region; /* NULL for an inline write */
	struct ibv_sge *list;  /* if set, replaces `local` and `region` */
	uint32_t list_count;
	uint64_t remote;
	uint32_t remote_key, len;
	uint32_t immediate;
	uint8_t flags;
	bool write;
};

struct sluice_rc_outcome {
	uint64_t id;
	const char *failure; /* NULL on success */
	uint32_t immediate;  /* of a receive */
};

/* Errors are negative errno values. Opening pins nothing, and returns the fd to sleep on. */
int sluice_rc_port_open(struct sluice_rc_port *port, struct sluice_env *env,
			struct sluice_device *device);
void sluice_rc_port_close(struct sluice_rc_port *port);
/* True in a forked child, which must not touch the parent's queue pairs and regions. */
bool sluice_rc_port_inherited(const struct sluice_rc_port *port);

/*
 * These four are control operations, which the device's executor runs without the endpoint's lock.
 */

/* Makes what a first queue pair needs. May be called again. */
int sluice_rc_port_start(struct sluice_rc_port *port);
/* Allocates and pins a buffer. */
int sluice_rc_port_map(struct sluice_rc_port *port, struct sluice_rc_slots *slots, size_t len,
		       unsigned int rights);
/* Makes a queue pair, and the HELLO that describes it. */
int sluice_rc_port_create(struct sluice_rc_port *port, struct ibv_qp **qp,
			  struct sluice_rc_hello *hello);
int sluice_rc_port_connect(struct sluice_rc_port *port, struct ibv_qp *qp,
			   const struct sluice_addr *addr, const struct sluice_rc_hello *ours,
			   const struct sluice_rc_hello *theirs);

void sluice_rc_port_unmap(struct sluice_rc_port *port, struct sluice_rc_slots *slots);
/* On return the device has stopped using the pair's buffers, though completions may still come. */
void sluice_rc_port_destroy(struct ibv_qp *qp);

int sluice_rc_port_post(struct ibv_qp *qp, const struct sluice_rc_work *work);
/* Posts receives with no buffer, at most SLUICE_RC_RING_WRITES. */
int sluice_rc_port_post_receives(struct ibv_qp *qp, uint64_t id, uint32_t count);
/* Of `cq` or `ring_cq`. Returns how many outcomes, at most SLUICE_RC_POLL_MAX. */
int sluice_rc_port_poll(struct ibv_cq *cq, struct sluice_rc_outcome *outcomes);
/* Drains the completion channel and, with `expecting`, arms it for the next finished request. */
void sluice_rc_port_arm(struct sluice_rc_port *port, bool expecting);
/* Also arms it for the next write to a ring or, with SLUICE_WAKE_UPS, the next solicited one. */
void sluice_rc_port_arm_rings(struct sluice_rc_port *port, enum sluice_events events);

/* For the registration cache, with the port as owner. A handle is a region. */
void *sluice_rc_port_pin(void *owner, struct sluice_span span, unsigned int rights);
void sluice_rc_port_unpin(void *owner, void *handle);
uint32_t sluice_rc_port_key(const struct ibv_mr *region);

/* The caller has checked that a slot is free. */
static inline uint8_t sluice_rc_slot_take(struct sluice_rc_slots *slots)
{
	uint8_t slot = (uint8_t)__builtin_ctz(slots->free);

	slots->free &= slots->free - 1;
	return slot;
}

static inline void sluice_rc_slot_give(struct sluice_rc_slots *slots, uint8_t slot)
{
	slots->free |= 1U << slot;
}

static inline char *sluice_rc_slot_data(const struct sluice_rc_slots *slots, uint8_t slot)
{
	return slots->base + (size_t)slot * SLUICE_RC_CHUNK;
}
