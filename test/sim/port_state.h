/* What the simulated port's files share: port.c has its objects, and requests.c their traffic. */
#pragma once

#include <infiniband/verbs.h>

#include "port.h"
#include "route/rc/lane.h"

struct sim_cq {
	struct ibv_cq cq;
	struct sim_port *port;
	struct sluice_list entries;
	uint32_t count, size;
	bool armed; /* for any entry; else only for a solicited or failed receive */
	bool woken; /* such a receive has come, and the queue has not been emptied since */
};

struct sim_port {
	struct sluice_rc_port *base;
	struct sim_device *device;
	struct sim_cq sends, receives;
	struct sluice_list link, held; /* `held` has the registrations of sim_rc.pinning */
	bool drawn_on;
};

/* One direction of a queue pair's traffic, which leaves a piece at a time. */
struct sim_stream {
	struct sim_event event;
	struct sim_qp *qp;
	struct sluice_list requests;
};

struct sim_qp {
	struct ibv_qp qp;
	struct sim_port *port;
	struct sim_link *far; /* NULL until it is connected */
	uint32_t far_number;
	struct sim_stream out, back; /* `back` has the answers to its reads */
	struct sluice_list requests, pieces;
	uint32_t posted, retired; /* a request keeps its place until a later one is polled */
	uint32_t receives;
	uint64_t receive_id;
	bool broken;
};

static inline struct sim_qp *sim_qp_of(struct ibv_qp *qp)
{
	return container_of(qp, struct sim_qp, qp);
}

/* port.c */

/* NULL once it has been destroyed. */
struct sim_qp *sim_qp_find(uint32_t number);
/* Neither costs a command. */
struct ibv_mr *sim_region_open(struct sim_port *port, struct sluice_span span, unsigned int rights);
void sim_region_close(struct ibv_mr *mr);
/* Whether the key is one of the port's, and gives those rights to those bytes. */
bool sim_port_permits(const struct sim_port *port, uint32_t key, uintptr_t start, size_t len,
		      unsigned int rights);

/* requests.c */

void sim_requests_open(struct sim_qp *qp);
void sim_requests_close(struct sim_qp *qp);
void sim_cq_clear(struct sim_cq *cq);

/* pinning.c */

void sim_pinning_open(struct sim_port *port);
void sim_pinning_close(struct sim_port *port);
