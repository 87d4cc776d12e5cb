/*
 * Real lanes in a pretended world: it stands in for the lane's port and for the flow beneath it,
 * and takes one small step at a time, in an order that comes from a seed.
 */
#pragma once

#include "route/rc/lane.h"

#define WORLD_NODES 6

struct world_route {
	struct sluice_route route;
	struct world_node *from, *to;
	void *lane_state;
	struct sluice_list controls, datagram_bulks;
	unsigned int expectations;
};

struct world_node {
	struct sluice_env env;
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
	uint64_t now_ns, datagram_bytes, controls;
	unsigned int seed, count;
	bool forged;		   /* a HELLO may have named the wrong queue pair */
	unsigned int failure_odds; /* one request in this many fails; 0 for none */
} world;

/* land() is given the receiver's route as its peer. */
void world_open(unsigned int count, unsigned int seed, const struct sluice_upcalls *up);
void world_close(void);
unsigned int world_random(unsigned int below);
void world_step(void);
/* Steps until nothing more happens, with the time standing still. */
void world_settle(void);
/* The oldest control message still on its way, or NULL. */
union sluice_rc_control *world_next_control(struct world_route *route);
/* Whether a queue pair exists from one node to the other. */
bool world_joined(const struct world_node *from, const struct world_node *to);
