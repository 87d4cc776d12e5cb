/* Talking to a peer, and finding its bulk paths. */
#pragma once

#include "proto/core/state.h"

/* Sends an envelope that must not fail: without memory, the peer is abandoned. */
void sluice_peer_tell(struct sluice_peer *peer, const void *envelope, size_t len,
		      unsigned int commit_flags);
void sluice_peer_tell_word(struct sluice_peer *peer, uint8_t type, uint8_t flags, uint32_t value);
/* Counts and drops an envelope that makes no sense. Returns true, as a handler would. */
bool sluice_peer_malformed(struct sluice_peer *peer);

/* Asks the lanes for paths if need be. NULL without memory. */
struct sluice_paths *sluice_peer_paths(struct sluice_peer *peer);
/* Whether the path works now. If not, its rail may be tested, or its lane begin to connect it. */
bool sluice_path_connect(struct sluice_path *path);
/* Likewise, and counts a transfer of that length toward the traffic that earns a connection. */
bool sluice_path_want(struct sluice_path *path, size_t len);
/* Lets each of the peer's paths begin to connect, if the traffic has earned that. */
void sluice_peer_connect(struct sluice_peer *peer);
/* The usable path whose copies cost least, or NULL. */
struct sluice_path *sluice_peer_best_path(struct sluice_peer *peer);
/* The path on the lane that a key names, or NULL. */
struct sluice_path *sluice_peer_path_on(struct sluice_peer *peer, uint8_t lane_id);
/* The costs of the best path, or without one of the route alone. */
const struct sluice_costs *sluice_peer_costs(struct sluice_peer *peer);
/* As tell() in struct sluice_lane, and the handler at the other end. */
void sluice_peer_tell_lane(struct sluice_path *path, const void *data, size_t len,
			   unsigned int flags);
sluice_handler sluice_on_control;

/* Notes that we wait for the peer to read what we sent, so that it is woken if it is computing. */
static inline void sluice_peer_await(struct sluice_peer *peer)
{
	peer->route->ops->await(peer->route);
}

/* Our sends and RMA that the peer has not finished with. */
static inline uint32_t sluice_peer_under_way(const struct sluice_peer *peer)
{
	return peer->outgoing + peer->unfetched;
}
