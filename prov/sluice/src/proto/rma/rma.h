/* RMA and atomics. Errors are as for sluice_send(). */
#pragma once

#include <rdma/fi_rma.h>

#include "mem/reduce.h"
#include "proto/core/state.h"

struct sluice_rma_request {
	struct sluice_request local;	/* of an atomic operation, the operands */
	const struct fi_rma_iov *spans; /* in bytes, which add up to the transfer's */
	size_t span_count;
	struct sluice_shape *shape; /* NULL, or the bytes to access within the only span */
	/* The rest is for atomic operations. */
	enum sluice_reduce_form form;
	unsigned int datatype, op;
	struct sluice_layout compare, result;
};

int sluice_rma_write(struct sluice_peer *peer, struct sluice_rma_request *request);
int sluice_rma_read(struct sluice_peer *peer, struct sluice_rma_request *request);
int sluice_rma_atomic(struct sluice_peer *peer, struct sluice_rma_request *request);

/*
 * Before a region closes or gets a counter, its export must end. The first call begins that, and
 * the second is then repeated, between polls, until it is true. With `hurry` it does not wait for
 * peers to agree, and their accesses fail instead. A region of NULL means all.
 */
void sluice_rma_unexport(struct sluice_engine *engine, const struct sluice_region *region);
bool sluice_rma_unexported(struct sluice_engine *engine, const struct sluice_region *region,
			   bool hurry);

/* For a closing engine: the first while its lanes exist, the second before a peer's paths go. */
void sluice_rma_close(struct sluice_engine *engine);
void sluice_rma_forget_peer(struct sluice_peer *peer);

sluice_handler sluice_on_rma, sluice_on_export, sluice_on_unexport, sluice_on_unexported;
