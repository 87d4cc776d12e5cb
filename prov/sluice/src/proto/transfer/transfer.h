/* The steps that long messages and RMA are built from. Each may finish `op`. */
#pragma once

#include "proto/core/peer.h"
#include "proto/transfer/finish.h"

/* transfer.c */

void sluice_transfer_begin(struct sluice_op *op, struct sluice_peer *peer);
void sluice_transfer_begin_outgoing(struct sluice_op *op, struct sluice_peer *peer);
bool sluice_transfer_expose(struct sluice_op *op, size_t len, enum sluice_access access);
/* Sends a long payload's first chunk behind its RTS, under our id, if a path can take it now. */
void sluice_transfer_prime(struct sluice_op *op);
/* Sends wire_len bytes as a bulk. */
void sluice_transfer_push(struct sluice_op *op, uint32_t name, bool urgent);
/* Sends wire_len bytes to the peer's remote_id: by a write if there is a key, else as a bulk. */
void sluice_transfer_give(struct sluice_op *op, const struct sluice_key *key);
/* Fetches wire_len bytes from the peer's remote_id: by a read if there is a key, else by a CTS. */
void sluice_transfer_take(struct sluice_op *op, const struct sluice_key *key);
/* `flags` may be SLUICE_WIRE_SHARED. */
void sluice_transfer_send_cts(struct sluice_op *op, uint8_t flags);
/* Lets payload land that comes under the peer's remote_id. */
void sluice_transfer_accept_name(struct sluice_op *op);
/* Waits for wire_len bytes, sent under our own id or, if `named`, under the peer's remote_id. */
void sluice_transfer_await(struct sluice_op *op, bool named);
void sluice_transfer_send_fin(struct sluice_peer *peer, uint32_t id,
			      enum sluice_wire_status status);
void sluice_transfer_finish_and_tell(struct sluice_op *op);
/* The operation in which a bulk of that name is to land, or NULL. */
struct sluice_op *sluice_transfer_find(struct sluice_peer *peer, uint32_t name);
bool sluice_transfer_land(struct sluice_peer *peer, uint32_t name, uint64_t offset,
			  const void *data, size_t len);

/* share.c */

/*
 * Sends a CTS for the first half of an exposed receive, and reads the second half. Returns false,
 * having done nothing, if the transfer cannot be shared.
 */
bool sluice_share_begin(struct sluice_op *op, const struct sluice_key *key);
void sluice_share_write(struct sluice_op *op, const struct sluice_wire_cts *cts);
/* Handles the sender's FIN, which says whether it wrote its half. */
void sluice_share_end(struct sluice_op *op, bool written);

/* handlers.c */

sluice_handler sluice_on_cts, sluice_on_fin, sluice_on_chunk;
