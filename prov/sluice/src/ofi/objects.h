/*
 * The libfabric objects. Each endpoint has its own lock, and posting or polling takes no other lock
 * that two threads with separate endpoints and queues would share. Locks are taken in this order:
 * the domain's, a queue's or counter's, then endpoints'.
 */
#pragma once

#include <stdlib.h>
#include <unistd.h>

#include "base/cpu_sharing.h"
#include "base/cpu_wait.h"
#include "base/lock.h"
#include "base/spin_limit.h"
#include "link/verbs/verbs.h"
#include "ofi/abi.h"
#include "proto/engine.h"
#include "route/credit/credit.h"

#define SLUICE_MAX_MESSAGE ((size_t)1 << 46)
/* The queue size that is advertised. It is not a limit, since queues grow. */
#define SLUICE_QUEUE_SIZE 16384
#define SLUICE_OP_LIMIT ((size_t)1 << (SLUICE_OP_NUMBER_BITS - 1))
/* The top bit marks a protocol as the provider's own. */
#define SLUICE_PROTO (1U << 31 | 0x51ce)
#define SLUICE_TX_OP_FLAGS                                                       \
	(FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | \
	 FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE)
/* Orders that cost something, and are kept only for a caller that asks. Any one brings them all. */
#define SLUICE_ACCESS_ORDERS                                                            \
	(FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW | FI_ORDER_RMA_RAR | \
	 FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW)
#define SLUICE_RX_OP_FLAGS (FI_COMPLETION | FI_MULTI_RECV)

struct sluice_fabric {
	struct fid_fabric fid;
	atomic_int users;
};

/*
 * The endpoints that a completion queue or a counter polls, and the means to sleep until one of
 * them has work.
 */
struct sluice_poll_set {
	struct sluice_lock lock;
	struct sluice_list bindings; /* open ones come and go under the domain's lock too */
	bool oversubscribed;	     /* as the endpoint that was polled last */
	struct sluice_spin_limit spin_limit;
	unsigned int sleepers;

	pthread_mutex_t signal_lock; /* taken after any other */
	atomic_bool armed;	     /* a thread may be asleep on event_fd */
	bool raised;
	int event_fd; /* -1 until it is needed */
	int epoll_fd; /* for FI_WAIT_FD, else -1 */
	enum fi_wait_obj kind;
	struct sluice_wait_signal *wait_signal; /* a counter's; a queue has one in each binding */
	bool signalled_by_work; /* false if nothing raises event_fd, so sleeps must be short */
	bool interruptible;	/* a signal handler ends a wait */
};

/* An endpoint's place in a poll set. */
struct sluice_binding {
	struct sluice_poll_set *set;
	struct sluice_ep *ep;
	struct sluice_list in_set, in_ep;
	bool open; /* false once the endpoint has closed, and left completions to be read */
	/* The rest is for a completion queue, and is under the endpoint's lock. */
	struct sluice_comp_queue comp_queue;
	unsigned int reads;
	bool sole; /* the queue has no other binding, and the endpoint is open */
};

struct sluice_domain {
	struct fid_domain fid;
	struct sluice_poll_set endpoints;   /* from fi_enable() on; its lock is the domain's lock */
	struct sluice_table regions;	    /* by key; changed under sluice_domain_lock_all() */
	struct sluice_list region_counters; /* bound to a region, so they poll every endpoint */

	atomic_uint unattended; /* endpoints with that flag */

	struct sluice_fabric *fabric;
	struct sluice_settings settings;
	struct sluice_profile profile;
	struct sluice_device_info rails[SLUICE_MAX_RAILS];
	int rail_count; /* 0 without a device */
	int mr_mode;	/* SLUICE_MR_BASIC, FI_MR_PROV_KEY or 0 */
	_Atomic uint64_t next_key;
	unsigned int cpus, local_ranks;
	uint64_t review_interval_ns, review_interval_cycles, least_grace_ns;
	pid_t pid;
	atomic_int users;
};

/* In a forked child the domain is still the parent's, so closing any of it must do nothing. */
static inline bool sluice_domain_inherited(const struct sluice_domain *domain)
{
	return domain->pid != getpid();
}

/* Read under any one endpoint's lock, and changed under sluice_domain_lock_all(). */
struct sluice_av {
	struct fid_av fid;
	struct sluice_domain *domain;
	struct sluice_addr *addrs; /* a removed one has no incarnation */
	size_t count, capacity, removed, first_removed;
	struct sluice_table by_incarnation; /* index + 1; filled only once a source is asked for */
	bool indexed;
	struct sluice_lock
		index_lock; /* for readers, which fill the index; taken after any other */
	atomic_int users;
};

struct sluice_cq {
	struct fid_cq fid;
	struct fi_ops_cq ops;
	struct sluice_binding *_Atomic first; /* for the fast path; it lasts as long as the queue */
	struct sluice_domain *domain;
	struct sluice_poll_set set;
	size_t entry_size;
	unsigned int waiters, signals; /* threads in a blocking read; signals sent to them */
	bool signalled;		       /* signalled with no waiter, so the next wait returns */
	atomic_int users;
};

struct sluice_cntr {
	struct fid_cntr fid;
	struct sluice_comp_counter comp_counter;
	struct sluice_domain *domain;
	struct sluice_poll_set set;
	struct sluice_list link;	      /* in domain->region_counters, or detached */
	uint64_t seen_succeeded, seen_failed; /* by the application's last read */
	uint64_t tried_total;		      /* at the last fi_trywait() */
	atomic_int users;
};

/* The progress thread's view of an endpoint, under the thread's own lock. */
struct sluice_service {
	struct sluice_list link;
	bool signalled;		 /* there may be work */
	bool waits;		 /* ep->thread_waits, as the thread last set it */
	size_t first_fd, end_fd; /* the endpoint's range in the descriptors last slept on */
	uint64_t spin_until_ns, resume_ns, pause_ns;
	struct sluice_cpu_wait cpu_wait;
	size_t held_bytes; /* the engine's, at its lowest since the last pause */
};

struct sluice_ep {
	struct fid_ep fid;
	struct sluice_lock lock;
	uint64_t reviewed_cycles, review_interval_cycles;
	struct sluice_watchdog watchdog;
	bool oversubscribed; /* it shares its CPU, so idle polling yields */
	bool just_received;  /* the last call read a receive's completion */
	struct sluice_spin_limit spin_limit;
	struct sluice_pools pools;
	struct sluice_av *av;
	struct sluice_peer **peers; /* by fi_addr_t; NULL until first use */
	size_t peer_slots;
	size_t fast_slots, fast_receive_limit; /* 0 disables the fast path */
	uint64_t tx_flags, rx_flags;	       /* defaults for calls without a flags argument */
	uint64_t tx_always, rx_always;	       /* FI_COMPLETION, unless completions are selective */
	bool enabled, directed;
	struct sluice_engine engine;
	struct sluice_env env;

	int watchdog_fd;
	/* The progress thread uses these four without the lock. */
	_Atomic uint64_t polled_ns; /* when the application last ran a review */
	atomic_bool woken;	    /* the application must handle a wake-up */
	atomic_bool thread_waits;   /* it must then end the progress thread's pause */
	atomic_uint sleepers;	    /* threads that are asleep on it in a blocking call */
	struct sluice_service service;
	struct sluice_cpu_sharing cpu_sharing;
	atomic_bool unattended; /* see sluice_ep_set_unattended() */
	uint64_t worked_ns;

	struct sluice_domain *domain;
	struct sluice_list bindings;
	atomic_int references; /* one while it is open, and one for each binding */
	struct sluice_cq *tx_cq, *rx_cq;
	struct sluice_cntr *cntrs[SLUICE_OP_KINDS];
	struct sluice_carrier *flow; /* the last that was opened */
	struct sluice_device *devices[SLUICE_MAX_RAILS];
	struct sluice_credits *credits[SLUICE_MAX_RAILS];
	struct sluice_status_server *status_server;
};

/* As calloc(), in cache lines that no other object shares, nor the processor fetches along. */
static inline void *sluice_calloc_apart(size_t size)
{
	const size_t apart = 2 * (size_t)SLUICE_CACHE_LINE;
	void *object = aligned_alloc(apart, sluice_align(size, apart));

	return object ? memset(object, 0, size) : NULL;
}

void sluice_ep_set_timer(struct sluice_ep *ep);

/*
 * Every call unlocks with one of these two, which update the watchdog's timer, because any call may
 * be the last before the program computes.
 */
static SLUICE_INLINE void sluice_ep_unlock(struct sluice_ep *ep)
{
	if (unlikely(ep->watchdog.changed))
		sluice_ep_set_timer(ep);
	sluice_unlock(&ep->lock);
}

static SLUICE_INLINE void sluice_ep_unlock_biased(struct sluice_ep *ep)
{
	if (unlikely(ep->watchdog.changed))
		sluice_ep_set_timer(ep);
	sluice_unlock_biased(&ep->lock);
}

/* Stops all the domain's endpoints, to change something that each reads under its own lock. */
static inline void sluice_domain_lock_all(struct sluice_domain *domain)
{
	struct sluice_binding *binding;

	sluice_lock(&domain->endpoints.lock);
	sluice_list_for_each(&domain->endpoints.bindings, binding, in_set)
		sluice_lock_as_visitor(&binding->ep->lock);
}

static inline void sluice_domain_unlock_all(struct sluice_domain *domain)
{
	struct sluice_binding *binding;

	sluice_list_for_each(&domain->endpoints.bindings, binding, in_set)
		sluice_unlock(&binding->ep->lock);
	sluice_unlock(&domain->endpoints.lock);
}

extern struct fi_provider sluice_provider;

/* provider.c */
int sluice_provider_settings(struct sluice_settings *settings);
const char *sluice_describe_error(int err, char *buf, size_t len);

/* info.c */
int sluice_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		   const struct fi_info *hints, struct fi_info **list);
/* The devices that these settings allow, best first; or an error, already logged. */
int sluice_info_devices(const struct sluice_settings *settings, struct sluice_device_info *devices);

/* mr.c: returns when no peer can reach the region, or with NULL any, without our part. */
void sluice_domain_unexport(struct sluice_domain *domain, const struct sluice_region *region);

/* nic.c */
struct fid_nic *sluice_nic_new(const struct sluice_device_info *device);

/* Constructors, each in the file of its name. */
int sluice_fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **fid, void *context);
int sluice_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **fid,
		   void *context);
int sluice_domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **fid,
		       void *context);
int sluice_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **fid,
		   void *context);
int sluice_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **fid,
		   void *context);
int sluice_cntr_open(struct fid_domain *domain, struct fi_cntr_attr *attr, struct fid_cntr **fid,
		     void *context);
int sluice_ep_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **fid,
		   void *context);

/* The object behind a handle, or NULL if the handle is NULL or another provider's. */
struct sluice_fabric *sluice_fabric_from(struct fid_fabric *fid);
struct sluice_domain *sluice_domain_from(struct fid_domain *fid);

extern struct fi_ops_mr sluice_mr_ops;
extern struct fi_ops_msg sluice_msg_ops;
extern struct fi_ops_tagged sluice_tagged_ops;
extern struct fi_ops_rma sluice_rma_ops;
extern struct fi_ops_atomic sluice_atomic_ops;

int sluice_query_atomic(struct fid_domain *domain, enum fi_datatype datatype, enum fi_op op,
			struct fi_atomic_attr *attr, uint64_t flags);
fi_addr_t sluice_av_find(struct sluice_av *av, uint64_t incarnation);

/*
 * Both need the domain's lock. Attaching gives the list in which the endpoint is to report, or NULL
 * without memory. Detaching keeps the endpoint's unread completions readable.
 */
struct sluice_comp_queue *sluice_cq_attach(struct sluice_cq *cq, struct sluice_ep *ep);
void sluice_cq_detach(struct sluice_cq *cq, struct sluice_ep *ep);
/* Makes the counter poll the endpoint. Needs the domain's lock. */
int sluice_cntr_attach(struct sluice_cntr *cntr, struct sluice_ep *ep);

/* For fi_trywait(): 0 once it is safe to sleep on the object's descriptor. */
int sluice_eq_trywait(struct fid *fid);
int sluice_cq_trywait(struct fid *fid);
int sluice_cntr_trywait(struct fid *fid);

/* assemble.c: gives an endpoint its address, engine and carriers. */
int sluice_ep_assemble(struct sluice_ep *ep);
void sluice_ep_disassemble(struct sluice_ep *ep);

/* ext.c: a domain's fi_open_ops(). */
int sluice_ext_open(struct fid *fid, const char *name, uint64_t flags, void **ops, void *context);

/* stats.c */
void sluice_stats_print(const struct sluice_ep *ep);
