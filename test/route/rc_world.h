/*
 * Real lanes and pipelines in a pretended world. It stands in for the lane's port and for the
 * route, and takes one small step at a time, in an order that comes from a seed.
 */
#pragma once

#include "proto/transfer/pipeline.h"
#include "route/rc/lane.h"

#define WORLD_NODES 6
#define WORLD_ENVELOPE 56

struct world_route {
	struct sluice_route route;
	struct world_node *from, *to;
	struct sluice_peer peer;
	struct sluice_list envelopes, datagram_bulks;
	unsigned int expectations;
};

struct world_node {
	struct sluice_env env;
	struct sluice_engine engine; /* only what the pipeline uses */
	struct sluice_carrier flow, *carrier;
	struct sluice_lane *lane;
	struct world_route routes[WORLD_NODES];
	struct sluice_list outcomes;
	unsigned int queue_pairs, regions;
	bool stopped; /* its device still runs */
	bool cannot_pin;
};

extern struct world {
	struct world_node nodes[WORLD_NODES];
	struct sluice_settings settings;
	struct sluice_list queue_pairs;
	uint64_t now_ns, datagram_bytes;
	uint64_t controls; /* packets of envelopes, all of which serve the lanes or the pipelines */
	uint64_t connect_ns; /* how long connecting a queue pair takes */
	unsigned int seed, count;
	bool forged;		   /* a HELLO may have named the wrong queue pair */
	unsigned int failure_odds; /* one request in this many fails; 0 for none */
} world;

static inline struct sluice_rc_lane *world_lane(struct world_node *node)
{
	return container_of(node->lane, struct sluice_rc_lane, base);
}

void world_open(unsigned int count, unsigned int seed, const struct sluice_upcalls *up);
void world_close(void);
unsigned int world_random(unsigned int below);
void world_step(void);
/* Steps until nothing more happens, with the time standing still. */
void world_settle(void);
/* The oldest envelope still on its way, of WORLD_ENVELOPE bytes at most; or NULL. */
char *world_next_envelope(struct world_route *route);
/* Gives an envelope to the route's own end, as if its peer had sent it. */
void world_deliver(struct world_route *route, const void *envelope, size_t len);
/* The route's end gives its peer up. */
void world_lose(struct world_route *route, int err);
/* The route's RC path, whether or not it is usable. */
struct sluice_path *world_path(struct world_route *route);
bool world_is_active(const struct world_node *node);
/* Whether a queue pair exists from one node to the other. */
bool world_joined(const struct world_node *from, const struct world_node *to);
