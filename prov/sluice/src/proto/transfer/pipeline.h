/*
 * The pipeline moves a bulk from a buffer that is not exposed. It cuts the bulk into chunks, copies
 * each into a bounce buffer of one of the peer's paths, and sends a CHUNK that tells the peer to
 * read it. The CHUNK_ACK frees the buffer. A chunk that failed goes to another path, or to the
 * route, which also takes what is short or has no path.
 */
#pragma once

#include "proto/core/peer.h"

void sluice_pipeline_init(struct sluice_pipeline *pipeline);

/* As send_bulk() in route.h. */
void sluice_pipeline_send(struct sluice_peer *peer, struct sluice_bulk *bulk);
/* As room() in route.h. A bulk that the pipeline would take always needs the peer's help. */
size_t sluice_pipeline_room(struct sluice_peer *peer);

/*
 * Priming sends the first chunk before the receiver has asked for the bulk, so that one round trip
 * serves both the rendezvous and that chunk. sluice_pipeline_send() goes on from there, perhaps
 * with a new name and a shorter length; or else sluice_pipeline_forget() lets go of the bulk.
 */
bool sluice_pipeline_can_prime(struct sluice_peer *peer, size_t len);
void sluice_pipeline_prime(struct sluice_peer *peer, struct sluice_bulk *bulk);
void sluice_pipeline_forget(struct sluice_peer *peer, struct sluice_bulk *bulk);

/* Reads a chunk that some operation wants, lands it and answers. */
void sluice_pipeline_read(struct sluice_peer *peer, const struct sluice_wire_chunk *wire);
sluice_handler sluice_on_chunk_ack;

static inline bool sluice_pipeline_is_busy(const struct sluice_pipeline *pipeline)
{
	return !sluice_list_empty(&pipeline->chunks);
}

/* When sluice_pipeline_spill() is due. */
static inline uint64_t sluice_pipeline_due_ns(const struct sluice_pipeline *pipeline)
{
	return pipeline->sender_count ? pipeline->spill_ns : SLUICE_NEVER;
}

/* Gives to the routes the bulks that have waited too long for buffers which other peers hold. */
void sluice_pipeline_spill(struct sluice_engine *engine);
/* Has the routes check on the peers that hold bounce buffers. */
void sluice_pipeline_check(struct sluice_engine *engine);
/* Ends the copies, chunks and bulks of a peer whose `err` has been set. */
void sluice_pipeline_lose(struct sluice_peer *peer);
/* Frees peer->paths, once the lanes have closed. Calls no done(). */
void sluice_pipeline_free(struct sluice_peer *peer);
