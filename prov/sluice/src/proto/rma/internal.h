/* What the files of RMA call in one another. */
#pragma once

#include "proto/rma/rma.h"
#include "proto/transfer/transfer.h"

/* A peer's region that we have accessed, and what the peer has told of it. */
struct sluice_import {
	struct sluice_wire_export export; /* only `region` is set until it is `known` */
	uint32_t accesses;		  /* direct ones that are under way */
	uint16_t until_ask, ask_every;	  /* in accesses by message */
	bool known;
	bool worked;	  /* the last direct access did */
	bool owes_answer; /* to an UNEXPORT, once `accesses` is 0 */
};

/* request.c: accesses by message. Each returns 0, or an error and then has sent nothing. */

/* Whether the access and its answer are one envelope each, which keeps it in order. */
bool sluice_rma_fits_envelope(const struct sluice_peer *peer,
			      const struct sluice_rma_request *request, bool write);
/* `flags` may be SLUICE_WIRE_ASK. */
int sluice_rma_request_write(struct sluice_op *op, struct sluice_rma_request *request,
			     uint8_t flags);
int sluice_rma_request_read(struct sluice_op *op, struct sluice_rma_request *request,
			    uint8_t flags);
int sluice_rma_request_atomic(struct sluice_op *op, struct sluice_rma_request *request);
/* Takes over the request's buffer, or a copy of it for an inject. False without memory. */
bool sluice_rma_take_buffer(struct sluice_op *op, const struct sluice_rma_request *request);
/* For an operation that has its buffer: asks for its first `len` bytes to be moved at `addr`. */
int sluice_rma_request_part(struct sluice_op *op, uint64_t key, uint64_t addr, size_t len,
			    bool expose);

/* import.c */

/*
 * Counts an access. Returns the import if the access is within it and its path works. Otherwise
 * may set `*flags` to ask for one.
 */
struct sluice_import *sluice_import_use(struct sluice_peer *peer, const struct fi_rma_iov *span,
					bool write, uint8_t *flags);
/* Ends a direct access. After a failure the import is not used until the peer renews it. */
void sluice_import_release(struct sluice_peer *peer, struct sluice_import *import, bool failed);

/* export.c */

/* Tells a peer that has asked how to reach the region, if it can. */
void sluice_export_offer(struct sluice_peer *peer, struct sluice_region *region);
