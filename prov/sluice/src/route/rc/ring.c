/*
 * Message rings, by which a pair carries its route's packets without using UD slots. A burst of
 * datagrams is one RDMA write into the peer's ring. Its immediate data gives the length, and
 * reports what the writer has freed in its own ring; the completion also proves that every byte has
 * landed, which polling the ring's memory would not. The data is sent from the same place in a
 * mirror of that ring, so a slow peer holds nothing that others need.
 */
#include "route/rc/lane.h"

#define RING_ID ((uint64_t)1 << 63)
/* An id has the ring's number in its low byte and, for a write, its count in the next 16 bits. */
#define ID_COUNT_SHIFT 8
#define ID_COUNT_MASK ((uint64_t)UINT16_MAX << ID_COUNT_SHIFT)
#define ID_SERIAL_SHIFT 24

#define LINES (SLUICE_RC_RING_BYTES / SLUICE_RC_RING_LINE)
#define LONGEST_WRITE ((1U << 15) - 1)
#define REPOST_BATCH 8
#define SIGNAL_EVERY 16

static_assert(LINES < 1 << 11 && SLUICE_RC_RING_WRITES < 1 << 6, "the immediate data's counts");
static_assert(2 * SLUICE_RC_RING_BYTES < SLUICE_PINNED_PER_RING, "the ring's share");

static struct sluice_rc_lane *lane_of(struct sluice_connections *connections)
{
	return container_of(connections, struct sluice_rc_lane, connections);
}

static struct sluice_rc_ring *ring_of(struct sluice_connection *connection)
{
	return container_of(connection, struct sluice_rc_ring, connection);
}

static uint32_t bit_of(const struct sluice_rc_lane *lane, const struct sluice_rc_ring *ring)
{
	return 1U << (ring - lane->rings);
}

/* NULL for a completion that a destroyed pair has left behind. */
static struct sluice_rc_ring *find(struct sluice_rc_lane *lane, uint64_t id)
{
	struct sluice_rc_ring *ring = &lane->rings[(uint8_t)id % SLUICE_MAX_RINGS];

	return ring->pair && ring->id == (id & ~ID_COUNT_MASK) ? ring : NULL;
}

/* Failing the pair sends a message, which must not happen inside the flow's own send or poll. */
static SLUICE_COLD void mark_failed(struct sluice_rc_lane *lane, struct sluice_rc_ring *ring,
				    const char *cause)
{
	ring->failure = ring->failure ?: cause;
	lane->ring_failed = true;
	sluice_lane_set_active(&lane->carrier, true);
}

/* Moves a position past a write, and returns the lines that the write uses up. */
static SLUICE_INLINE uint32_t advance(uint32_t *at, size_t len)
{
	uint32_t start = *at;

	*at += sluice_align(len, SLUICE_RC_RING_LINE);
	if (*at <= SLUICE_RC_RING_BYTES - SLUICE_RC_LONGEST_DATAGRAM)
		return (*at - start) / SLUICE_RC_RING_LINE;
	*at = 0;
	return (SLUICE_RC_RING_BYTES - start) / SLUICE_RC_RING_LINE;
}

static SLUICE_INLINE bool may_write(const struct sluice_rc_ring *ring, uint32_t kept)
{
	return ring->out_writes - ring->peer_freed_writes < SLUICE_RC_RING_WRITES - kept &&
	       ring->out_writes - ring->finished_writes < SLUICE_RC_RING_WRITES && !ring->failure;
}

/* Bytes that one write may have now. The last receive is kept for a write that only reports. */
static SLUICE_INLINE uint32_t room(const struct sluice_rc_ring *ring)
{
	uint32_t used = ring->out_lines - ring->peer_freed_lines;

	if (!may_write(ring, 1) || used >= LINES)
		return 0;
	return sluice_min((LINES - used) * SLUICE_RC_RING_LINE,
			  SLUICE_RC_RING_BYTES - ring->out_at);
}

/* Replaces the receives that writes have used up, once they make a batch. */
static SLUICE_INLINE void repost(struct sluice_rc_lane *lane, struct sluice_rc_ring *ring)
{
	uint32_t spent = ring->in_writes - ring->reposted_writes;

	if (likely(spent < REPOST_BATCH))
		return;
	if (sluice_rc_port_post_receives(ring->pair->qp, ring->id, spent))
		mark_failed(lane, ring, "the device refused a receive");
	ring->reposted_writes = ring->in_writes;
}

static SLUICE_INLINE void write_out(struct sluice_rc_lane *lane, struct sluice_rc_ring *ring,
				    const void *data, size_t len, bool waking)
{
	struct sluice_rc_pair *pair = ring->pair;
	union sluice_rc_immediate immediate = { { len, ring->in_lines, ring->reposted_writes } };
	struct sluice_rc_work work = {
		.id = ring->id | (++ring->out_writes << ID_COUNT_SHIFT & ID_COUNT_MASK),
		.local = (void *)data,
		.region = len <= lane->port.inline_bytes ? NULL : ring->region,
		.remote = pair->theirs.ring + ring->out_at,
		.remote_key = pair->theirs.ring_key,
		.len = len,
		.immediate = immediate.word,
		.flags = SLUICE_RC_IMMEDIATE | SLUICE_RC_UNSIGNALED,
		.write = true,
	};

	/* A wake-up is signaled too, so that the lane notices a pair that has gone silent. */
	if (unlikely(waking || ring->out_writes - ring->signaled_writes >= SIGNAL_EVERY)) {
		work.flags = SLUICE_RC_IMMEDIATE | (waking ? SLUICE_RC_SOLICITED : 0);
		ring->signaled_writes = ring->out_writes;
		lane->signaled_rings |= bit_of(lane, ring);
		sluice_carrier_mark_busy(&lane->carrier);
	}
	if (unlikely(sluice_rc_port_post(pair->qp, &work)))
		mark_failed(lane, ring, "the device refused a request");
	ring->out_lines += advance(&ring->out_at, len);
	ring->told_lines = ring->in_lines;
	ring->told_writes = ring->reposted_writes;
	pair->path.used_ns = lane->env->clock.now_ns;
}

static bool ring_send(struct sluice_connection *connection, const void *data, size_t len,
		      bool waking)
{
	struct sluice_rc_lane *lane = lane_of(connection->set);
	struct sluice_rc_ring *ring = ring_of(connection);

	if (unlikely(len > room(ring)))
		return false;
	if (len > lane->port.inline_bytes)
		data = memcpy(ring->out + ring->out_at, data, len);
	repost(lane, ring);
	write_out(lane, ring, data, len, waking);
	return true;
}

static struct sluice_burst ring_claim(struct sluice_connection *connection, uint32_t mtu,
				      uint32_t want)
{
	struct sluice_rc_ring *ring = ring_of(connection);

	return (struct sluice_burst){ ring->out + ring->out_at, mtu,
				      sluice_min(want, sluice_min(room(ring), LONGEST_WRITE) / mtu),
				      0 };
}

static void ring_flush(struct sluice_connection *connection, size_t len)
{
	struct sluice_rc_ring *ring = ring_of(connection);

	repost(lane_of(connection->set), ring);
	write_out(lane_of(connection->set), ring, ring->out + ring->out_at, len, false);
}

/*
 * Frees what the last poll took. The route's acknowledgements report what is
 * free long before the ring fills, unless they too have had to take the link.
 */
static SLUICE_NOINLINE void replenish(struct sluice_rc_lane *lane)
{
	for (; lane->polled_rings; lane->polled_rings &= lane->polled_rings - 1) {
		struct sluice_rc_ring *ring = &lane->rings[__builtin_ctz(lane->polled_rings)];

		repost(lane, ring);
		if ((ring->reposted_writes - ring->told_writes >= SLUICE_RC_RING_WRITES * 2 / 3 ||
		     ring->in_lines - ring->told_lines >= LINES * 7 / 8) &&
		    ring->pair->state == SLUICE_RC_UP && may_write(ring, 0))
			write_out(lane, ring, NULL, 0, false);
	}
}

/* Returns 1 if the write has brought datagrams. Nothing that it says is trusted. */
static SLUICE_INLINE int take(struct sluice_rc_lane *lane, const struct sluice_rc_outcome *outcome,
			      struct sluice_arrival *arrival)
{
	union sluice_rc_immediate said = { .word = outcome->immediate };
	struct sluice_rc_ring *ring = find(lane, outcome->id);
	uint16_t first_len;

	if (unlikely(!ring || ring->failure))
		return 0;
	if (unlikely(outcome->failure || said.len > SLUICE_RC_RING_BYTES - ring->in_at)) {
		mark_failed(lane, ring, outcome->failure ?: "the peer wrote past its ring");
		return 0;
	}
	ring->peer_freed_lines += (said.freed_lines - ring->peer_freed_lines) % (1U << 11);
	ring->peer_freed_writes += (said.freed_writes - ring->peer_freed_writes) % (1U << 6);
	ring->pair->path.used_ns = lane->env->clock.now_ns;
	ring->in_writes++;
	lane->polled_rings |= bit_of(lane, ring);
	memcpy(&first_len, ring->in + ring->in_at, sizeof(first_len));
	*arrival = (struct sluice_arrival){ ring->in + ring->in_at, said.len, first_len, 0 };
	ring->in_lines += advance(&ring->in_at, said.len);
	return !!said.len;
}

static int ring_poll(struct sluice_connections *connections, struct sluice_arrival *arrivals)
{
	struct sluice_rc_outcome outcomes[SLUICE_RC_POLL_MAX];
	struct sluice_rc_lane *lane = lane_of(connections);
	int count, taken = 0;

	if (lane->polled_rings)
		replenish(lane);
	count = lane->ring_count ? sluice_rc_port_poll(lane->port.ring_cq, outcomes) : 0;
	for (int i = 0; i < count; i++)
		taken += take(lane, &outcomes[i], &arrivals[taken]);
	for (uint32_t i = 0; unlikely(count < 0) && i < lane->port.max_rings; i++) {
		if (lane->rings[i].pair)
			mark_failed(lane, &lane->rings[i], "its completion queue is broken");
	}
	return taken;
}

bool sluice_rc_ring_finished(struct sluice_rc_lane *lane, const struct sluice_rc_outcome *outcome)
{
	struct sluice_rc_ring *ring = outcome->id & RING_ID ? find(lane, outcome->id) : NULL;

	if (!ring)
		return outcome->id & RING_ID;
	if (outcome->failure)
		mark_failed(lane, ring, outcome->failure);
	ring->finished_writes +=
		(uint16_t)((outcome->id >> ID_COUNT_SHIFT) - ring->finished_writes);
	ring->pair->silent_checks = 0;
	if (ring->finished_writes == ring->signaled_writes)
		lane->signaled_rings &= ~bit_of(lane, ring);
	return true;
}

void sluice_rc_rings_init(struct sluice_rc_lane *lane)
{
	/* One datagram's room may be skipped at the ring's end, and one is for control packets. */
	lane->connections = (struct sluice_connections){
		.poll = ring_poll,
		.send = ring_send,
		.claim = ring_claim,
		.flush = ring_flush,
		.window = SLUICE_RC_RING_BYTES / SLUICE_RC_LONGEST_DATAGRAM - 2,
	};
}

void sluice_rc_ring_take(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair)
{
	struct sluice_rc_ring *ring = lane->rings;

	if (lane->ring_count == lane->port.max_rings || !pair->path.route->ops->offer ||
	    (pair->theirs.type && !pair->theirs.ring))
		return;
	while (ring->pair)
		ring++;
	*ring = (struct sluice_rc_ring){
		.connection = { &lane->connections },
		.pair = pair,
		.id = RING_ID | ++lane->serial << ID_SERIAL_SHIFT | (uint64_t)(ring - lane->rings),
	};
	pair->ring = ring;
	lane->ring_count++;
}

/* Which chunk a ring is in, and the rings that the chunk holds. */
struct chunk {
	uint32_t number, first, count;
};

static struct chunk chunk_of(const struct sluice_rc_lane *lane, const struct sluice_rc_ring *ring)
{
	uint32_t number = 31 - __builtin_clz(ring - lane->rings + 1), first = (1U << number) - 1;

	return (struct chunk){ number, first, sluice_min(first + 1, lane->port.max_rings - first) };
}

void sluice_rc_ring_map(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair)
{
	const size_t both = 2 * SLUICE_RC_RING_BYTES;
	struct sluice_rc_ring *ring = pair->ring;
	struct chunk chunk = chunk_of(lane, ring);
	struct sluice_rc_slots *slots = &lane->ring_chunks[chunk.number];

	if (!slots->region &&
	    sluice_rc_port_map(&lane->port, slots, chunk.count * both, SLUICE_REMOTE_WRITE))
		return;
	ring->region = slots->region;
	ring->in = slots->base + (ring - lane->rings - chunk.first) * both;
	ring->out = ring->in + SLUICE_RC_RING_BYTES;
	pair->ours.ring = (uintptr_t)ring->in;
	pair->ours.ring_key = sluice_rc_port_key(ring->region);
}

void sluice_rc_ring_mapped(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair)
{
	struct chunk chunk = chunk_of(lane, pair->ring);
	size_t bytes = 2 * SLUICE_RC_RING_BYTES * chunk.count;

	if (!pair->ring->region) {
		sluice_rc_ring_free(lane, pair);
	} else if (!(lane->counted_chunks & 1U << chunk.number)) {
		lane->counted_chunks |= 1U << chunk.number;
		lane->pinned_bytes += bytes;
		lane->env->counters.pinned_bytes += bytes;
	}
}

/* The peer's READY may itself come by the ring, so the route polls that from now on. */
int sluice_rc_ring_listen(struct sluice_rc_pair *pair)
{
	pair->path.route->ops->offer(pair->path.route, &pair->ring->connection);
	return sluice_rc_port_post_receives(pair->qp, pair->ring->id, SLUICE_RC_RING_WRITES);
}

void sluice_rc_ring_offer(struct sluice_rc_pair *pair)
{
	struct sluice_route *route = pair->path.route;

	pair->ring->connection.sendable = true;
	route->ops->offer(route, &pair->ring->connection);
}

void sluice_rc_ring_free(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair)
{
	struct sluice_rc_ring *ring = pair->ring;

	if (!ring)
		return;
	pair->path.route->ops->offer(pair->path.route, NULL);
	lane->signaled_rings &= ~bit_of(lane, ring);
	lane->polled_rings &= ~bit_of(lane, ring);
	lane->ring_count--;
	ring->pair = NULL;
	pair->ring = NULL;
}
