/* Records the engine's operations in a trace, and what it waits for in a status snapshot. */
#pragma once

#include "proto/core/state.h"

/* These need engine->trace. Call the first two for a new operation, while it is being posted. */
void sluice_observe_send(struct sluice_op *op, size_t len);
void sluice_observe_receive(struct sluice_op *op);
void sluice_observe_choice(struct sluice_op *op, enum sluice_protocol protocol, uint64_t room);
/* `number` is the message's sequence number among those from its peer. */
void sluice_observe_match(struct sluice_op *op, struct sluice_peer *peer, uint32_t number);
/* Moves the trace state of a receive that is being posted to `heir`, which replaces it. */
void sluice_observe_handover(struct sluice_op *heir, const struct sluice_op *op);
/* For an operation with SLUICE_MARK_TRACED, whose completion the application is about to get. */
void sluice_observe_finish(struct sluice_op *op);

/* A probe leaves nothing posted, so only this tells a snapshot what its caller waits for. */
void sluice_observe_probe(struct sluice_engine *engine, uint64_t source, uint64_t tag, bool found);

void sluice_observe_waits(struct sluice_engine *engine, struct sluice_status *status,
			  const struct sluice_addr *(*find_address)(struct sluice_engine *engine,
								    uint64_t incarnation));
