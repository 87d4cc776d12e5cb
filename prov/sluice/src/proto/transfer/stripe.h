/*
 * Striping divides a long one-sided copy among the rails that reach the peer, in proportion to
 * their speeds. A buffer is exposed on each rail, and one key holds the tokens for all.
 */
#pragma once

#include "proto/core/peer.h"

/* Below this, a second request costs about as much as it saves. */
#define SLUICE_SHORTEST_STRIPED (128 * SLUICE_KIB)

static inline bool sluice_stripe_applies(const struct sluice_path *path, size_t len)
{
	return len >= SLUICE_SHORTEST_STRIPED && path->lane->rail_bit &&
	       path->route->peer->paths->first->next;
}

/* The path's cost for a byte, overstated for a further rail until that has been measured. */
uint64_t sluice_stripe_ps_per_byte(const struct sluice_path *path);
/* Adds the token of another rail's key. */
void sluice_stripe_add_key(struct sluice_key *key, const struct sluice_path *path, uint32_t token);

/* Exposes a contiguous buffer, which is exposed on one rail, on as many others as will take it. */
void sluice_stripe_expose(struct sluice_exposure *exposure, struct sluice_layout *layout,
			  size_t len);
void sluice_stripe_unexpose(struct sluice_exposure *exposure);
/* Whether a rail that the key lacks is up. Those that are not may begin to connect. */
bool sluice_stripe_could_widen(struct sluice_path *path, const struct sluice_key *key, size_t len);

/* As copy() in path.h, where `path` is the key's own. If any part fails, the whole copy does. */
int sluice_stripe_copy(struct sluice_path *path, struct sluice_copy *copy);
/* Once the lanes have closed. Calls no done(). */
void sluice_stripe_free(struct sluice_paths *paths);
