/*
 * A bulk path moves payload to or from one peer by one-sided copies, beside the route. A lane owns
 * the paths of one kind: cross-memory attach, or RC on one NIC. A peer has a path for each lane
 * that reaches it. Errors are negative errno values, and any error means: use another way.
 */
#pragma once

#include "route/route.h"

/* How keys and control messages name a lane. An RC lane's is its rail's number. */
enum sluice_lane_id {
	SLUICE_LANE_RC,
	SLUICE_LANE_CMA = 0xff
};

enum sluice_access {
	SLUICE_PEER_READS,
	SLUICE_PEER_WRITES
};

/* What a peer needs to reach an exposed buffer. It travels in envelopes. */
struct SLUICE_PACKED sluice_key {
	uint64_t addr;
	uint32_t token;
	uint8_t lane;	    /* set by proto/, as are the rest */
	uint8_t more_rails; /* a bit for each other rail on which the buffer is exposed */
	uint8_t shape;	    /* 0, or a shape whose lowest byte is at addr */
	uint32_t more_tokens[SLUICE_MAX_RAILS - 1]; /* by rail, leaving out `lane` */
};

struct sluice_exposure {
	struct sluice_key key;
	uint8_t access;		      /* set by proto/ */
	struct sluice_path *path;     /* likewise; NULL while nothing is exposed */
	void *hold;		      /* private to the lane */
	struct sluice_exposure *next; /* the same buffer's on another rail */
};

/*
 * What a peer checks at each copy to an exported region, to learn whether the export still holds.
 * Only the lane knows what its fields mean. It travels in envelopes.
 */
struct SLUICE_PACKED sluice_guard {
	uint64_t addr;
	uint32_t token, value;
	uint32_t good_for_ns;
};

/* A region that peers reach by themselves, from one access to the next, until it is closed. */
struct sluice_export {
	void *base; /* these four are set by proto/ */
	size_t len;
	bool readable, writable;
	struct sluice_key key;
	struct sluice_guard guard;
	void *hold; /* private to the lane, and NULL at first */
};

/* A one-sided copy between a local layout and a buffer that the peer exposed. */
struct sluice_copy {
	struct sluice_layout *layout; /* NULL for a read whose bytes are given to land() */
	uint64_t len;
	uint64_t from, to; /* on a rail, a `to` that is not 0 limits the copy to these bytes */
	struct sluice_key key;
	bool write;
	bool shared; /* it is half of a transfer, and the peer copies the other half */
	union {
		struct sluice_layout
			*remote; /* where the bytes lie, if not in one run at key.addr */
		void (*land)(struct sluice_copy *copy, uint64_t offset, const void *data,
			     size_t len);
	};
	const struct sluice_guard *guard; /* for an export; read only inside copy() */
	/* May run inside copy(). Even after an error, nothing touches either buffer any more. */
	void (*done)(struct sluice_copy *copy, int err);
};

/* Lives until its lane closes. */
struct sluice_path {
	const struct sluice_costs *costs;
	/* Its health: 0, or when it may be tried again after a failure or a refusal. */
	uint64_t down_until_ns;

	/* The rest is set by proto/. */
	struct sluice_lane *lane;
	struct sluice_route *route;
	struct sluice_path *next; /* to the same peer */
	uint32_t chunks;	  /* bounce buffers that the peer has yet to read */
	uint32_t demand_bytes;	  /* of recent bulks that it could carry; the lane may reset it */
	uint64_t used_ns;	  /* when it was last wanted */
	uint32_t uses;		  /* chunks and parts of stripes, until its costs are trusted */
	uint32_t test_gap_ns; /* between tests of its rail, while that does not reach the peer */
	uint64_t test_ns;
};

/* Only open_path(), expose() and copy() are required. */
struct sluice_lane_ops {
	/*
	 * Called once for a peer, unless it fails. -EHOSTUNREACH if the lane does not reach the
	 * peer, which it may take for granted if the peer's lane has `asked`.
	 */
	int (*open_path)(struct sluice_lane *lane, struct sluice_route *route, bool asked,
			 struct sluice_path **path);
	/* Whether the path works now. If not, the lane may begin to connect it. */
	bool (*connect)(struct sluice_path *path);
	int (*expose)(struct sluice_path *path, struct sluice_layout *layout, size_t len,
		      enum sluice_access access, struct sluice_exposure *exposure);
	void (*unexpose)(struct sluice_lane *lane, struct sluice_exposure *exposure);
	/* A bulk lands in this buffer, which copy() may be given another time. */
	void (*note_buffer)(struct sluice_lane *lane, const void *base, size_t len);
	int (*copy)(struct sluice_path *path, struct sluice_copy *copy);
	/*
	 * Fills in the key and the guard that are current. It is called again for each peer that
	 * asks, and after an error, which may only mean: not yet. -ESTALE means that the region has
	 * other pages now, and can be exported again only after unexport().
	 */
	int (*export)(struct sluice_path *path, struct sluice_export *export);
	/* Called until it returns true, when no peer can touch the region any more. */
	bool (*unexport)(struct sluice_lane *lane, struct sluice_export *export);
	/* Lends a bounce buffer of chunk_bytes that the peer can read. NULL if all are lent. */
	void *(*take_bounce)(struct sluice_path *path, struct sluice_exposure *exposure);
	/* `moved` is how many bytes the peer has read from it. */
	void (*give_bounce)(struct sluice_lane *lane, struct sluice_exposure *exposure,
			    size_t moved);
	/* A control message from the peer's lane, not yet validated. */
	void (*control)(struct sluice_path *path, const void *data, size_t len);
	/* The peer is gone: end its copies with `err`, and stop its access to memory. */
	void (*lost)(struct sluice_path *path, int err);
};

struct sluice_lane {
	const struct sluice_lane_ops *ops;
	uint8_t id;
	uint8_t rail_bit; /* if not 0, its paths work only while that rail reaches their peers */
	uint32_t bounce_count, chunk_bytes; /* 0 if it has no bounce buffers */
	/*
	 * Set by proto/: sends a control message to the peer's lane, in order with the route's
	 * envelopes. `flags` may be SLUICE_COMMIT_AWAITED.
	 */
	void (*tell)(struct sluice_path *path, const void *data, size_t len, unsigned int flags);
};

#define SLUICE_MAX_CONTROL 32

/* A route leaves a rail that has stopped working, so the one that it is on needs no other proof. */
static inline bool sluice_path_reaches(const struct sluice_path *path)
{
	const struct sluice_route *route = path->route;

	return !(path->lane->rail_bit & ~(route->carrier->rail_bit | route->proven_rails));
}

static inline bool sluice_path_is_usable(const struct sluice_path *path)
{
	struct sluice_clock *clock = &path->route->carrier->env->clock;

	return path->costs->copy_ps_per_byte && sluice_path_reaches(path) &&
	       (!path->down_until_ns || sluice_clock_refresh(clock) >= path->down_until_ns);
}

/* For a lane's carrier: only a poll can see that its device has finished a request. */
static inline void sluice_lane_set_active(struct sluice_carrier *carrier, bool active)
{
	if (!active) {
		carrier->idle = true;
		return;
	}
	sluice_carrier_mark_busy(carrier);
	sluice_env_poll_within(carrier->env, SLUICE_GRACE_LOCAL_NS);
}
