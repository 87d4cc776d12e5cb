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

sluice_handler sluice_on_rma;
