/* Reliable routes over a link's datagrams. No system calls, and the time comes from env->clock. */
#pragma once

#include "link/link.h"
#include "route/credit/credit.h"
#include "route/route.h"

struct sluice_lane;

/*
 * A lane is a faster path for bulk beside the datagrams: RC on verbs. It keeps its per-route state
 * in *sluice_flow_lane_state(), and makes upcalls through route->carrier.
 */
struct sluice_lane_ops {
	/* True if the lane takes the bulk; it may hand the rest to sluice_flow_send_bulk(). */
	bool (*send_bulk)(struct sluice_lane *lane, struct sluice_route *route,
			  struct sluice_bulk *bulk);
	/* As in struct sluice_route_ops. */
	int (*expose)(struct sluice_lane *lane, struct sluice_route *route,
		      struct sluice_layout *layout, size_t len, enum sluice_access access,
		      struct sluice_exposure *exposure);
	void (*unexpose)(struct sluice_lane *lane, struct sluice_route *route,
			 struct sluice_exposure *exposure);
	int (*copy)(struct sluice_lane *lane, struct sluice_route *route, struct sluice_copy *copy);
	/* A control message from the peer's lane, not yet validated. False without memory. */
	bool (*control)(struct sluice_lane *lane, struct sluice_route *route, const void *data,
			size_t len);
	/* The peer is gone: end its bulks and copies with `err`, and stop its access to memory. */
	void (*lost)(struct sluice_lane *lane, struct sluice_route *route, int err);
	/* As in struct sluice_carrier_ops, for all events. poll() is called only while `active`. */
	bool (*poll)(struct sluice_lane *lane);
	uint64_t (*arm)(struct sluice_lane *lane);
	void (*close)(struct sluice_lane *lane);
};

struct sluice_lane {
	const struct sluice_lane_ops *ops;
	struct sluice_costs costs;
	int fd;
	bool active;
};

struct sluice_flow_attr {
	struct sluice_link *link;
	struct sluice_lane *lane;	/* may be NULL */
	struct sluice_credits *credits; /* NULL is unlimited */
	uint32_t first_seq;		/* the same at both ends; only tests of wrapping set it */
};

/* On success the carrier owns the link and the lane, and borrows the credits. */
int sluice_flow_open(struct sluice_env *env, const struct sluice_flow_attr *attr,
		     struct sluice_carrier **carrier);

/* For lanes. */
void **sluice_flow_lane_state(struct sluice_route *route);
/*
 * Sends a control message to the peer's lane, reliably and in order with envelopes. `flags` may be
 * SLUICE_COMMIT_AWAITED.
 */
void sluice_flow_send_control(struct sluice_route *route, const void *data, size_t len,
			      unsigned int flags);
/* Sends the bulk from bulk->sent onward as datagrams. */
void sluice_flow_send_bulk(struct sluice_route *base, struct sluice_bulk *bulk);
