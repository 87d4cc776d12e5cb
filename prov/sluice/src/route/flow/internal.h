/* A flow's state, and what its files call in one another. */
#pragma once

#include <stdatomic.h>

#include "base/peer_table.h"
#include "base/table.h"
#include "link/connection.h"
#include "mem/buffers.h"
#include "mem/outbound.h"
#include "mem/slab.h"
#include "route/backlog.h"
#include "route/flow/flow.h"
#include "route/flow/wire.h"

#define FLOW_HEADER_LEN sizeof(struct sluice_wire_packet)
#define FLOW_PREFIX_LEN sizeof(uint16_t)
#define FLOW_SMALL_RECORDS 88
#define FLOW_FIRST_CWND 16
/* Later packets that must arrive before one counts as lost, until a duplicate is seen. */
#define FLOW_FIRST_REORDERING 3
#define FLOW_BUSY_PEERS 32
/* A peer is offered a busy peer's window at each multiple of this many packets. */
#define FLOW_BUSY_PACKETS 8
/* As datagrams, this many hold UD slots for about as long as connecting holds the command queue. */
#define FLOW_HOT_PACKETS 64
/* The most arrivals of one poll: the link's, and its connections'. */
#define FLOW_POLL_MAX (2 * SLUICE_LINK_POLL_MAX)
#define FLOW_ACK_LATE_NS SLUICE_MS

/* A data packet that has not been acknowledged: enough to build it again. */
struct flow_packet {
	struct flow_packet *next;
	uint32_t seq;
	uint32_t order; /* of its latest transmission, among the route's */
	uint16_t records_len, bulk_len;
	bool lost; /* waits to be sent again */
	bool sent;
	uint8_t loan : 7;	/* of the burst that it ended: see lend() in link.h */
	bool announces : 1;	/* the link's new number: see sluice_flow_announce() */
	uint8_t fragments_sent; /* of the transmission that is under way */
	struct sluice_bulk *bulk;
	uint64_t offset;
	union { /* the envelopes, by records_len */
		char small[FLOW_SMALL_RECORDS];
		char *large;
	};
};

/* SACK state: the packets that have arrived beyond a missing one. */
struct flow_sack_state {
	uint32_t count, end;
	struct sluice_list held; /* by sequence number */
	uint64_t seen[SLUICE_MAX_WINDOW / 64];
};

enum flow_wants {
	WANTS_ACK = 1 << 0,
	WANTS_PROBE = 1 << 1,
	WANTS_BYE = 1 << 2,
	WANTS_WAKE = 1 << 3, /* with a probe: it is to wake the peer's progress thread */
};

/* Changed only by flow_set_state(). In the three middle states, end_ns is the next deadline. */
enum flow_state {
	FLOW_OPEN,
	FLOW_STAGGERED, /* our first packet waits for its turn */
	FLOW_CLOSING,	/* we repeat BYE until the peer answers */
	FLOW_FAILED,	/* given up, with `err` set; the layer above has yet to be told */
	FLOW_ENDED	/* it holds nothing, and at most answers a BYE */
};

/* How much of its link a route uses, which decides the receive window that we give the peer. */
enum flow_use {
	FLOW_IDLE,
	FLOW_BUSY,	/* it is in its flow's `busy_routes` */
	FLOW_CONNECTED, /* its packets take the connection */
	FLOW_USES
};

struct flow_route {
	struct sluice_route route;
	struct sluice_dest dest;
	struct sluice_connection *connection; /* what a lane has offered, or NULL */

	/* Each of these three unions is 0 in the common case, so one test covers its fields. */
	union {
		struct {
			uint8_t wants;	   /* control packets to send as soon as credit allows */
			uint8_t ack_flags; /* for the next acknowledgement */
			uint8_t state : 3;
			bool unheard : 1;      /* no word from the peer: it may lack our address */
			bool demand_known : 1; /* the peer knows we have packets queued */
			bool peer_congested : 1; /* its last packet had the CONGESTED flag */
			bool starved : 1;    /* a send was refused for lack of transmit credit */
			bool unprepared : 1; /* the link cannot send to `dest` yet */
			bool switching : 1;  /* to `connection`, once nothing is in flight */
			bool answer_by_link : 1; /* the probe that we owe an answer came that way */
			bool announcing : 1; /* it stays unheard until that packet has arrived */
			uint8_t byes_sent : 5;
			int16_t err; /* from FLOW_FAILED on */
			uint16_t lost_count;
		};
		uint64_t send_slow_path;
	};
	union {
		struct {
			uint16_t grant, peer_demand;
			uint16_t delivered_len;	 /* bytes delivered of packet next_expected */
			uint16_t failed_resends; /* resends found lost since `acked` moved */
		};
		uint64_t receive_slow_path;
	};
	union {
		struct {
			bool expected; /* the peer owes proto/ something, and is quiet */
			bool awaited;  /* we wait for the peer to read up to asked_seq */
			bool timing;
			bool recovering : 1;
			uint8_t unanswered : 7; /* slow probes in a row: see failover.c */
		};
		uint32_t ack_slow_path;
	};
	uint8_t reordering, backoff;
	uint8_t deferrals; /* of the probe timer, since it was set */
	uint8_t use;	   /* of enum flow_use */
	bool displaced;	   /* it has left a link that is preferred */
	uint8_t short_run; /* short packets sent in a row with others in flight */

	/* Sending. */
	uint32_t next_seq, acked, limit;
	uint32_t asked_seq; /* acknowledgement has been asked for up to here */
	uint32_t next_order;
	uint32_t recover_seq; /* losses before this do not reduce cwnd again */
	uint16_t in_flight;
	uint16_t cwnd, ssthresh, cwnd_credit;
	uint32_t short_sent_at;
	uint32_t timed_seq, timed_at, rtt_ns;
	uint32_t hot_mark; /* counters.packets_received when the route was last judged */
	struct flow_packet *first, *last;
	struct sluice_backlog backlog;
	struct sluice_list bulks; /* fully sent bulks, then from `current` the rest */
	struct sluice_bulk *current;
	struct sluice_list turn; /* in one of its flow's lines */

	/* Receiving. */
	uint32_t next_expected;
	uint32_t probe_seq;
	struct flow_sack_state *sack;
	struct sluice_list grant_queue;

	/* Timers; 0 is unset. */
	uint32_t heap_index; /* from 1 */
	uint32_t silent_ms;
	uint64_t wake_ns, ack_due_ns, probe_due_ns, heard_ns;
	uint64_t end_ns; /* when a failed route ends, the next BYE is due, or staggering ends */
};

/* What the flows of one endpoint share. */
struct flow_group {
	struct sluice_peer_table routes;
	struct flow *first;	     /* the rest follow by `next`, in order of preference */
	struct sluice_list partials; /* packets of which only some fragments have come */
	uint32_t partial_count;
	struct sluice_table rails;  /* by incarnation: see rails.c */
	struct sluice_link *lender; /* the link that packets have loans of, until it closes */
	struct sluice_slab packets;
	struct sluice_buffers buffers;
};

struct flow {
	struct sluice_carrier carrier;
	struct sluice_link *link;
	struct sluice_outbound loans; /* how the link's loans are filled */
	struct sluice_credits *credits;
	struct sluice_spender spender;
	struct sluice_costs costs;
	struct flow_group *group;
	struct flow *next;
	uint32_t route_count, displaced_count; /* of the routes that send on this link */
	struct flow_route *recent;	       /* of those, the one last heard from */
	bool hears_others; /* a peer has sent here for a route of another link */
	struct sluice_connections *connections; /* NULL until a lane first offers one */
	/* What waits to be sent, in this order. Connected routes need no transmit credit. */
	struct sluice_list connected, echoes, control, ready;
	struct sluice_list unprepared; /* routes that wait for the link's prepare() */
	uint32_t echo_count;
	union {
		struct {
			bool polling; /* sends wait for the end of the poll, and share packets */
			bool stalled; /* routes are in line for transmit credit */
		};
		uint16_t holding_back;
	};
	bool waiting; /* one of those lists, or `grant_queue`, may not be empty */
	uint32_t first_seq, first_depth;
	uint32_t sent, judged_sent; /* packets: now, and at the last idle check */
	uint32_t posted;	    /* those of them that the link took */
	uint32_t counted_drops;
	uint32_t generation;	     /* of the link, when its address was last announced */
	atomic_uint reaped, dropped; /* a sibling endpoint's thread may reap */

	uint32_t windows[FLOW_USES]; /* for use without asking, by route->use */
	struct flow_route *busy_routes[FLOW_BUSY_PEERS];
	uint32_t busy_count;
	uint32_t depth, granted, peers_with_demand;
	bool short_of_buffers;
	struct sluice_list grant_queue;

	struct flow_route **heap;
	uint32_t heap_count, heap_size;
	uint64_t polled_ns, resumed_ns, lossy_until_ns, idle_check_ns, stagger_ns, echo_ns;
	uint64_t slow_probe_ns;
	uint64_t congested_until_ns; /* peers do not wake us before this, so the watchdog must */
	uint64_t waking_until_ns;    /* no route is due to wake its peer later than this */

	/* After an overflow: see overflow.c. */
	size_t notify_next; /* the next address to tell, plus 1; 0 if none */
	uint64_t overflow_ns, notify_again_ns;

	char *scratch; /* one datagram */
};

static inline struct flow_route *flow_route_of(struct sluice_route *route)
{
	return container_of(route, struct flow_route, route);
}

/* The flow on whose link the route sends, and which keeps its timers and its receive window. */
static inline struct flow *flow_of(const struct flow_route *route)
{
	return container_of(route->route.carrier, struct flow, carrier);
}

static inline struct flow *flow_of_carrier(struct sluice_carrier *carrier)
{
	return container_of(carrier, struct flow, carrier);
}

static inline uint64_t flow_now(const struct flow *flow)
{
	return flow->carrier.env->clock.now_ns;
}

static inline struct sluice_counters *flow_counters(const struct flow *flow)
{
	return &flow->carrier.env->counters;
}

/*
 * A route only moves forward, except that the end of a stagger reopens it, and one that ended
 * before it had a peer to tell fails again.
 */
static inline void flow_set_state(struct flow_route *route, enum flow_state to)
{
	assert(to > route->state || (route->state == FLOW_STAGGERED && to == FLOW_OPEN) ||
	       (route->state == FLOW_ENDED && to == FLOW_FAILED && !route->route.peer));
	assert((to >= FLOW_FAILED) == !!route->err);
	route->state = to;
}

static inline bool flow_has_queue(const struct flow_route *route)
{
	return route->backlog.bytes || route->current;
}

/* Envelopes are written straight into the scratch datagram. */
static inline void *flow_envelope_room(const struct flow *flow)
{
	return flow->scratch + FLOW_HEADER_LEN + FLOW_PREFIX_LEN;
}

static inline void flow_backlog_changed(const struct flow *flow, struct flow_route *route)
{
	route->route.congested = route->backlog.bytes > SLUICE_BACKLOG_LIMIT;
	route->route.reserved = route->route.congested ? NULL : flow_envelope_room(flow);
}

static inline bool flow_is_owed(const struct flow_route *route)
{
	return route->acked != route->next_seq || flow_has_queue(route);
}

/* Whether the packet carries so little that coalescing it with others would have paid. */
static inline bool flow_packet_is_short(const struct flow_packet *packet)
{
	return packet->records_len + packet->bulk_len < SLUICE_LINK_MIN_MTU / 4;
}

/* Round trips since the latest packet of a run of short ones left; large if there was no run. */
static inline uint32_t flow_trips_since_run(struct flow *flow, const struct flow_route *route)
{
	uint32_t now_ns = (uint32_t)sluice_clock_refresh(&flow->carrier.env->clock);

	return (now_ns - route->short_sent_at) / (route->rtt_ns + 1);
}

static inline char *flow_packet_records(struct flow_packet *packet)
{
	return packet->records_len > FLOW_SMALL_RECORDS ? packet->large : packet->small;
}

static inline void flow_packet_end_loan(struct flow *flow, struct flow_packet *packet,
					bool received)
{
	struct sluice_link *lender = flow->group->lender;

	if (lender)
		lender->ops->take_back(lender, packet->loan, received);
	packet->loan = 0;
}

static inline void flow_packet_free(struct flow *flow, struct flow_packet *packet)
{
	if (unlikely(packet->loan))
		flow_packet_end_loan(flow, packet, false);
	if (unlikely(packet->records_len > FLOW_SMALL_RECORDS))
		sluice_buffer_put(&flow->group->buffers, packet->large, packet->records_len);
	sluice_slab_put(&flow->group->packets, packet);
}

/* New packets that the receiver and the network allow now. */
static inline uint32_t flow_window(const struct flow_route *route)
{
	int32_t allowed = (int32_t)(route->limit - route->next_seq),
		open = route->cwnd - route->in_flight;

	return allowed <= 0 || open <= 0 ? 0 : sluice_min(allowed, open);
}

static inline bool flow_can_send_data(const struct flow_route *route)
{
	if (route->lost_count)
		return route->in_flight < route->cwnd;
	return flow_has_queue(route) && flow_window(route);
}

/* flow.c */

int sluice_flow_route_new(struct flow *flow, const struct sluice_addr *addr,
			  struct flow_route **made);
/* Ends everything under way on a route that has been given up, and tells the owner. */
void sluice_flow_route_end(struct flow_route *route);

/* The longest envelope that fits a datagram to that destination. */
static inline uint16_t flow_max_envelope(const struct sluice_dest *dest)
{
	return dest->mtu - FLOW_HEADER_LEN - sizeof(struct sluice_addr) - FLOW_PREFIX_LEN;
}

/* failover.c */

/* False if that link cannot reach the peer, or without memory. */
bool sluice_flow_move(struct flow_route *route, struct flow *to);
/* Moves the routes of a link that has failed, or gives up those that have nowhere to go. */
void sluice_flow_evacuate(struct flow *flow);
/* Tells every peer the link's new queue pair number. */
void sluice_flow_announce(struct flow *flow);
/* Takes a known peer's queue pair number from the address in its HELLO. */
void sluice_flow_on_hello(struct flow_route *route, const void *hello);
/* Called for each slow probe: tries the other links once several have had no answer. */
void sluice_flow_suspect_link(struct flow_route *route);
/* Called regularly: tries the preferred links again, for the routes that have left them. */
void sluice_flow_retry_links(struct flow *own);
/* False if credit or the link ran out first. */
bool sluice_flow_send_echoes(struct flow *flow);
void sluice_flow_drop_echoes(struct flow *flow);
/* An ECHO has come on the link of `arrived_on`, which need not be the route's. */
void sluice_flow_on_echo(struct flow *arrived_on, struct flow_route *route,
			 const struct sluice_wire_packet *header, const char *body, size_t len);
void sluice_flow_test_rail(struct sluice_route *base, uint8_t rail);
void sluice_flow_set_displaced(struct flow_route *route, bool displaced);

/* rails.c */

/* As the link's resolve(), with the peer's address on the link's rail. */
int sluice_flow_resolve(struct flow *flow, const struct sluice_addr *addr,
			struct sluice_dest *dest);
bool sluice_flow_rail_address(struct sluice_route *base, uint8_t rail, struct sluice_addr *addr);
bool sluice_flow_knows_rails(const struct flow_route *route);
/* The body of an ECHO. The first returns its length, and the second whether it brought news. */
size_t sluice_flow_write_rails(const struct flow *flow, char *body);
bool sluice_flow_read_rails(struct flow_route *route, const char *body, size_t len);
void sluice_flow_free_rails(struct flow_group *group);

/* connect.c */

void sluice_flow_offer(struct sluice_route *base, struct sluice_connection *connection);
/*
 * Moves the route to its connection, if it has one on this link, as soon as nothing is in flight.
 */
void sluice_flow_switch(struct flow_route *route);
/* Moves the route back to its link. */
void sluice_flow_disconnect(struct flow_route *route);
/* Called at each multiple of FLOW_HOT_PACKETS received. */
void sluice_flow_judge_traffic(struct flow_route *route);
/* Whether the link can send on the route now. If not, it is getting ready. */
bool sluice_flow_prepare(struct flow_route *route);

/* overflow.c */

/* The link's receive queue has been found full. */
void sluice_flow_overflowed(struct flow *flow, uint64_t found_ns);
/* Tells a few more peers of that. */
void sluice_flow_notify_of_overflow(struct flow *flow);
/* The peer's receive queue has overflowed. */
void sluice_flow_on_overflow(struct flow_route *route);

/* fragment.c */

/* Sends what is left of a datagram that exceeds the MTU. False if it must be called again. */
bool sluice_flow_send_fragments(struct flow *flow, struct flow_route *route,
				struct flow_packet *packet, const char *datagram);
/* Returns the packet's body, for free(), once this fragment completes it. Otherwise NULL. */
char *sluice_flow_reassemble(struct flow_route *route, uint32_t seq, const char *fragment,
			     size_t *len);
/* Frees the fragments of packets that have since arrived whole, or with `all` of every packet. */
void sluice_flow_drop_fragments(struct flow_group *group, bool all);

/* send.c */

void *sluice_flow_reserve(struct sluice_route *route, size_t len);
bool sluice_flow_commit(struct sluice_route *route, size_t len, unsigned int flags);
void sluice_flow_await(struct sluice_route *base);
void sluice_flow_send_bulk(struct sluice_route *base, struct sluice_bulk *bulk);
size_t sluice_flow_room(struct sluice_route *base);

/* burst.c */

/* Lost packets first. False if credit, the link or memory ran out before anything was sent. */
bool sluice_flow_send_data(struct flow *flow, struct flow_route *route);
/* Queues a packet with no contents, ahead of any window. NULL without memory. */
struct flow_packet *sluice_flow_queue_empty(struct flow_route *route);
/* Moves past bulks that have nothing left to send. Returns whether someone waits for one. */
bool sluice_flow_retire_bulks(struct flow_route *route);

/* transmit.c */

/* Puts the route in line to send data, or a control packet. */
void sluice_flow_schedule(struct flow_route *route);
void sluice_flow_want(struct flow_route *route, enum flow_wants wants);
void sluice_flow_transmit(struct flow *flow);
/* Puts the routes back in line whose destinations the link has prepared. */
void sluice_flow_resume_prepared(struct flow *flow);
/* Sends one of the route's packets ahead of the line, and leaves it in its place. */
void sluice_flow_transmit_first(struct flow *flow, struct flow_route *route, bool header_only);

/* poll.c */

bool sluice_flow_poll(struct sluice_carrier *carrier, bool thorough);
uint64_t sluice_flow_arm(struct sluice_carrier *carrier, enum sluice_events events);
uint64_t sluice_flow_grace(struct sluice_carrier *carrier);
void sluice_flow_reap(struct sluice_spender *spender, uint64_t now_ns);

static inline bool flow_has_unreaped(struct flow *flow)
{
	return flow->link->ops->reap &&
	       flow->posted != atomic_load_explicit(&flow->reaped, memory_order_relaxed);
}

/* ack.c: the sender's handling of acknowledgements. */

void sluice_flow_start_window(struct flow_route *route);
/* Forgets what has been learnt of the network, for a route that has changed its link. */
void sluice_flow_restart_window(struct flow_route *route);
void sluice_flow_acked(struct flow_route *route, uint32_t ack);
void sluice_flow_sacked(struct flow_route *route, const struct sluice_wire_packet *header,
			const uint8_t *bitmap, size_t len);
void sluice_flow_start_timing(struct flow_route *route, uint32_t seq);

/* receive.c */

void sluice_flow_receive(struct flow *flow, const struct sluice_arrival *arrival);
/* Writes the selective acknowledgement, and returns its length. */
size_t sluice_flow_write_sack(const struct flow_route *route, uint8_t *bitmap);
void sluice_flow_drop_sack_state(struct flow_route *route);

static SLUICE_INLINE uint16_t flow_record_prefix(const char *record)
{
	uint16_t prefix;

	memcpy(&prefix, record, sizeof(prefix));
	return prefix;
}

static SLUICE_INLINE void flow_note_heard(struct flow *flow, struct flow_route *route)
{
	struct sluice_env *env = flow->carrier.env;

	env->counters.packets_received++;
	route->heard_ns = env->clock.now_ns;
	route->silent_ms = 0;
}

/* window.c: receive windows and grants. */

/* Called when the number of routes or the link's depth has changed. */
void sluice_flow_set_default_window(struct flow *flow);
void sluice_flow_note_demand(struct flow_route *route, uint16_t backlog);
void sluice_flow_make_busy(struct flow_route *route);
void sluice_flow_make_idle(struct flow_route *route);
/* Called regularly: takes the wider windows back from peers that have gone quiet. */
void sluice_flow_review_busy(struct flow *flow);
void sluice_flow_grant(struct flow *flow);
/* May hold back the first packet of a new route for a moment. */
void sluice_flow_stagger(struct flow_route *route);
void sluice_flow_end_stagger(struct flow_route *route);

/* Called for each packet that is delivered in order. */
static SLUICE_INLINE void flow_advance_expected(struct flow_route *route)
{
	if (likely(++route->next_expected % FLOW_BUSY_PACKETS))
		return;
	if (route->use == FLOW_IDLE)
		sluice_flow_make_busy(route);
	if (!(route->next_expected % FLOW_HOT_PACKETS))
		sluice_flow_judge_traffic(route);
}

static inline uint16_t flow_receive_window(const struct flow *flow, const struct flow_route *route)
{
	uint32_t allow = flow->windows[FLOW_IDLE];

	if (likely(!route->peer_demand && !route->sack) || route->use == FLOW_CONNECTED)
		return flow->windows[route->use];
	/*
	 * When we are short of buffers, a peer that holds or awaits a grant gets no default window
	 * on top.
	 */
	if (flow->short_of_buffers && (route->grant || !sluice_list_empty(&route->grant_queue)))
		allow = 0;
	allow += route->grant;
	/* In an incast, grants alone share out the queue. */
	if (route->use == FLOW_BUSY && flow->peers_with_demand <= FLOW_BUSY_PEERS / 8)
		allow = sluice_max(allow, flow->windows[FLOW_BUSY]);
	return sluice_min(allow + (route->sack ? route->sack->count : 0), SLUICE_MAX_WINDOW);
}

/* timer.c */

/* Makes room for one more route, so that setting a timer cannot fail. */
bool sluice_flow_timers_grow(struct flow *flow);
void sluice_flow_advance_timer(struct flow_route *route, uint64_t wake_ns);
void sluice_flow_cancel_timer(struct flow_route *route);
void sluice_flow_run_timers(struct flow *flow);
void sluice_flow_saw_loss(struct flow *flow);
void sluice_flow_saw_drop(struct flow *flow);
void sluice_flow_expect(struct sluice_route *base);
void sluice_flow_abandon(struct sluice_route *base, int err);

/*
 * Probe delay when nobody waits for the acknowledgement: long, so as to cost a computing peer
 * little.
 */
#define FLOW_SLOW_PROBE_NS (26 * SLUICE_MS)
/* Senders that lost packets to one full queue must not all probe it at the same moment. */
#define FLOW_PROBE_SPREAD_MASK ((1U << 23) - 1)
#define FLOW_QUICK_PROBE_NS (150 * SLUICE_US)
#define FLOW_MAX_BACKOFF 24
/*
 * A peer that we wait for is woken after two round trips and this much silence: more than a delayed
 * acknowledgement takes, and a few times what the wake-up costs the peer.
 */
#define FLOW_WAKE_AFTER_NS (40 * SLUICE_US)
#define FLOW_LONGEST_WAKE_AFTER_NS SLUICE_MS
/*
 * The wake-up delay is at least the cost of this many clock readings, since on a slow machine, such
 * as an emulated one, even a peer that polls takes longer to answer.
 */
#define FLOW_WAKE_AFTER_READINGS 1024
/* A grant is taken back from a sender that has been silent for this long. */
#define FLOW_GRANT_LIFE_NS (100 * SLUICE_MS)

/*
 * The timer heap is updated only to bring a deadline forward; one that fires early is just
 * re-armed.
 */
static inline void flow_set_timer(struct flow_route *route, uint64_t wake_ns)
{
	if (unlikely(wake_ns < route->wake_ns))
		sluice_flow_advance_timer(route, wake_ns);
}

/* Whether traffic is stalled until the peer polls, to read our packets or to send its own. */
static inline bool flow_waits_for_peer(const struct flow *flow, const struct flow_route *route)
{
	if (route->peer_demand && flow_receive_window(flow, route))
		return true;
	return route->in_flight &&
	       (route->awaited || (flow_has_queue(route) && !flow_window(route)));
}

static inline bool flow_is_lossy(const struct flow *flow)
{
	return flow_now(flow) < flow->lossy_until_ns;
}

/* How long to wait before a probe that only looks for loss. */
static inline uint64_t flow_loss_delay(const struct flow *flow, const struct flow_route *route)
{
	/*
	 * A route with a zero window only awaits a grant; quick probes would add to the overload.
	 */
	if (likely(!flow_is_lossy(flow)) || route->limit == route->acked)
		return flow->slow_probe_ns;
	return sluice_clamp(2 * (uint64_t)route->rtt_ns, FLOW_QUICK_PROBE_NS, FLOW_SLOW_PROBE_NS);
}

static inline uint64_t flow_wake_delay(const struct flow *flow, const struct flow_route *route)
{
	uint64_t least_ns = FLOW_WAKE_AFTER_READINGS * flow->carrier.env->clock.cost_ns;
	uint64_t delay_ns = sluice_min(FLOW_WAKE_AFTER_NS + 2 * (uint64_t)route->rtt_ns,
				       FLOW_LONGEST_WAKE_AFTER_NS);

	/*
	 * The whole job may be making first contact with this peer, or waiting for grants from us.
	 * Then silence is normal, and the receive queue in question has no room for probes or their
	 * answers.
	 */
	if ((route->unheard && flow->carrier.env->job_size > flow->link->max_depth) ||
	    (flow->short_of_buffers && flow->peers_with_demand > flow->depth / 2))
		delay_ns = FLOW_LONGEST_WAKE_AFTER_NS;
	return sluice_max(delay_ns, least_ns);
}

/*
 * Wake-ups and header-only packets would add to a peer's congestion. So none is sent for a while
 * after a packet flagged CONGESTED, and both ends rely on their watchdogs instead.
 */
static inline uint64_t flow_peer_congested_until(const struct flow_route *route)
{
	return route->peer_congested ? route->heard_ns + FLOW_LONGEST_WAKE_AFTER_NS : 0;
}

static inline void flow_rely_on_watchdog(struct flow *flow)
{
	flow->congested_until_ns = flow_now(flow) + FLOW_LONGEST_WAKE_AFTER_NS;
	sluice_env_poll_within(flow->carrier.env, SLUICE_GRACE_LOCAL_NS);
}

static inline void flow_set_probe(struct flow_route *route, uint64_t due_ns)
{
	route->backoff = 0;
	route->deferrals = 0;
	route->probe_due_ns = due_ns;
	flow_set_timer(route, due_ns);
}

/* Sets the probe timer for a route that waits for its peer. */
void sluice_flow_wake_peer_soon(struct flow *flow, struct flow_route *route);

static inline void flow_restart_probe(struct flow *flow, struct flow_route *route)
{
	if (unlikely(flow_waits_for_peer(flow, route)))
		sluice_flow_wake_peer_soon(flow, route);
	else
		flow_set_probe(route, flow_now(flow) + flow_loss_delay(flow, route));
}

/* Called after sending: if we now wait for the peer, its silence is timed from this moment. */
static inline void flow_note_peers_turn(struct flow *flow, struct flow_route *route)
{
	if (likely(!flow_waits_for_peer(flow, route)))
		return;
	sluice_clock_refresh(&flow->carrier.env->clock);
	sluice_flow_wake_peer_soon(flow, route);
}

static inline void flow_ack_within(const struct flow *flow, struct flow_route *route,
				   uint64_t delay_ns)
{
	route->ack_due_ns = flow_now(flow) + delay_ns;
	flow_set_timer(route, route->ack_due_ns);
}
