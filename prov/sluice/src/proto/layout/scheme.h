/*
 * The four schemes for a buffer that is not contiguous. Each end chooses its own:
 *
 * pack      the operation works on a contiguous copy
 * pipeline  the route gathers and scatters a piece at a time, with no help from this file
 * sgl       a one-sided copy lists the blocks; an exposed buffer's shape is described to the peer
 * umr       the lane shows the buffer, to the NIC and the peer, as if it were contiguous
 *
 * The protocols call these only for such a buffer, or for a peer's key that has a shape.
 */
#pragma once

#include "proto/choose/choose.h"
#include "proto/core/op.h"

static inline bool sluice_scheme_needed(const struct sluice_op *op)
{
	return unlikely(op->layout.kind != SLUICE_CONTIGUOUS);
}

/* scheme.c */

/* Call before the first byte is sent from the buffer, or the first of `len` is received into it. */
void sluice_scheme_begin_sending(struct sluice_op *op);
void sluice_scheme_begin_landing(struct sluice_op *op, size_t len);

/* Begins sending, and corrects `inputs`. Returns the protocol to force; `forced` is the user's. */
int sluice_scheme_plan_send(struct sluice_op *op, struct sluice_cost_inputs *inputs, int forced);

/* Whether an RMA initiator should expose its buffer. `remote` is NULL for contiguous memory. */
bool sluice_scheme_rma_exposes(const struct sluice_op *op, const struct sluice_shape *remote);

/* At an RMA target: builds the layout from the request's shape and its already validated span. */
enum sluice_wire_status sluice_scheme_resolve(const struct sluice_peer *peer,
					      const struct sluice_wire_rma *request,
					      const struct iovec *span,
					      struct sluice_layout *layout);

/* Has the lane fill in op->exposure. False means: use bulk. */
bool sluice_scheme_expose(struct sluice_op *op, struct sluice_path *path, size_t len,
			  enum sluice_access access);

/* Readies op->copy for the path. False means: use bulk. */
bool sluice_scheme_prepare_copy(struct sluice_op *op);

/*
 * Both need op->scheme. Unpack once the payload has arrived, before any FIN or completion.
 * Undo when the operation ends.
 */
void sluice_scheme_unpack(struct sluice_op *op);
void sluice_scheme_undo(struct sluice_op *op);

/* describe.c */

/*
 * Sends the shape to the peer unless the peer has it already. Returns its number there, or 0 on
 * failure. The number is valid for the next envelope or, with `hold`, until it is released.
 */
uint8_t sluice_describe(struct sluice_peer *peer, const struct sluice_shape *shape, bool hold);
void sluice_describe_release(struct sluice_peer *peer, uint8_t number);
/* The shape that the peer gave that number, or NULL. The next envelope may replace it. */
struct sluice_shape *sluice_describe_find(const struct sluice_peer *peer, uint8_t number);
void sluice_describe_free(struct sluice_peer *peer);

sluice_handler sluice_on_shape;
