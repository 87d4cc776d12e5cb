/*
 * The four schemes for a buffer that is not contiguous. Each end settles its own:
 *
 * pack      the operation works on a contiguous copy
 * pipeline  the route gathers and scatters a piece at a time; nothing here has to step in
 * sgl       a one-sided copy lists the blocks; an exposed buffer's shape is described to the peer
 * umr       the route shows the buffer, to the NIC and the peer, as if it were contiguous
 *
 * The protocols call these only for such a buffer, or for a peer's key that has a shape.
 */
#pragma once

#include "proto/protocol.h"

static inline bool sluice_scheme_needed(const struct sluice_op *op)
{
	return unlikely(op->layout.kind != SLUICE_CONTIGUOUS);
}

/* scheme.c */

/* Before the first byte leaves the buffer, or before the first of `len` comes into it. */
void sluice_scheme_begin_sending(struct sluice_op *op);
void sluice_scheme_begin_landing(struct sluice_op *op, size_t len);

/* Begins sending, and corrects `known`. Returns the protocol to force, given the user's wish. */
int sluice_scheme_depart(struct sluice_op *op, struct sluice_case *known, int forced);

/* Whether an RMA initiator should expose its buffer. `remote` is NULL for contiguous memory. */
bool sluice_scheme_rma_exposes(const struct sluice_op *op, const struct sluice_shape *remote);

/* At an RMA target: the layout that a request's shape makes of its span, which has been checked. */
enum sluice_wire_status sluice_scheme_resolve(const struct sluice_peer *peer,
					      const struct sluice_wire_rma *request,
					      const struct iovec *span,
					      struct sluice_layout *layout);

/* Fills in op->exposure. False means: use bulk. */
bool sluice_scheme_expose(struct sluice_op *op, size_t len, enum sluice_access access);

/* Readies op->copy for the route. False means: use bulk. */
bool sluice_scheme_prepare_copy(struct sluice_op *op);

/* With SLUICE_MARK_SCHEME: once the payload is in, and before anyone is told so; and at the end. */
void sluice_scheme_unpack(struct sluice_op *op);
void sluice_scheme_undo(struct sluice_op *op);

/* As an operation lets go of its buffer, counts the scheme that moved it. */
void sluice_scheme_count(const struct sluice_op *op);

/* describe.c */

/*
 * Sees that the peer has the shape, and returns its number there, or 0 if it cannot be. The number
 * is good for the next envelope; with `hold`, until it is released.
 */
uint8_t sluice_describe(struct sluice_peer *peer, const struct sluice_shape *shape, bool hold);
void sluice_describe_release(struct sluice_peer *peer, uint8_t number);
/* The shape that the peer gave that number, or NULL. The next envelope may replace it. */
struct sluice_shape *sluice_describe_find(const struct sluice_peer *peer, uint8_t number);
void sluice_describe_free(struct sluice_peer *peer);

sluice_handler sluice_on_shape;
