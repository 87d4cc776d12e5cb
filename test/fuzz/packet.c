/*
 * Any packets, for endpoints in any state. The input is a script for two simulated ranks, which
 * talk to each other while it forges packets between them and tampers with their own.
 *
 * A packet without the receiver's incarnation must change nothing but a counter. One with it may
 * wreck the conversation, but must touch no memory that was not lent, as program.c checks.
 */
#include <errno.h>

#include "lane.h"
#include "program.h"
#include "route/flow/internal.h"

#define MOST_STEPS 100
#define MOST_EVENTS 3000 /* in all, which keeps an input quick */
#define HEADER_LEN sizeof(struct sluice_wire_packet)
#define MTU 1472

size_t fuzz_accepted;

static struct script {
	struct fuzz_input input;
	uint64_t secret;
	int events;
	struct tampering {
		struct sim_link *from; /* NULL once it is done */
		uint8_t skipped, offset;
		struct fuzz_input flips;
	} tampering;
} script;

/* A packet may claim a message of any size, so the endpoint may well be refused the memory. */
const char *asan_options(void) __asm__("__asan_default_options")
	__attribute__((visibility("default")));
const char *asan_options(void)
{
	return "allocator_may_return_null=1:max_allocation_size_mb=32";
}

static struct flow *flow_of_rank(struct sim_rank *rank)
{
	return container_of(rank->engine.carriers[1], struct flow, carrier);
}

/* A copy of all that an endpoint is. */
static struct {
	char bytes[4 * SLUICE_MIB];
	size_t len;
	bool comparing;
} snapshot;

static void visit(const void *memory, size_t len)
{
	if (!len)
		return;
	fuzz_check(len <= sizeof(snapshot.bytes) - snapshot.len);
	if (snapshot.comparing)
		fuzz_check(!memcmp(snapshot.bytes + snapshot.len, memory, len));
	else
		memcpy(snapshot.bytes + snapshot.len, memory, len);
	snapshot.len += len;
}

static void visit_slab(const struct sluice_slab *slab)
{
	for (uint32_t i = 0; i < slab->count / SLUICE_SLAB_CHUNK; i++)
		visit(slab->chunks[i], (size_t)slab->size * SLUICE_SLAB_CHUNK);
}

static void visit_endpoint(struct sim_rank *rank, bool comparing)
{
	struct flow *flow = flow_of_rank(rank);
	struct flow_route *route;
	struct sluice_peer *peer;

	snapshot.len = 0;
	snapshot.comparing = comparing;
	rank->env.counters.strays = rank->env.counters.malformed = 0;
	visit(rank, sizeof(*rank));
	visit(flow, sizeof(*flow));
	sluice_peer_table_for_each(&flow->group->routes, route) {
		visit(route, sizeof(*route));
		visit(route->sack, route->sack ? sizeof(*route->sack) : 0);
	}
	sluice_peer_table_for_each(&rank->engine.peers, peer)
		visit(peer, sizeof(*peer));
	visit_slab(&flow->group->packets);
	visit_slab(&rank->pools.ops);
	visit_slab(&rank->pools.unexpected);
	program_visit(rank, visit);
	visit(&sim_heap, sizeof(sim_heap));
	visit(&sim_net.counts, sizeof(sim_net.counts));
}

/* The next packet that the rank expects from the other, spoilt. The caller frees it. */
static struct sluice_arrival forge(struct sim_rank *rank)
{
	const struct sluice_addr *from = &program_other(rank)->env.addr;
	struct flow_route *route =
		sluice_peer_table_find(&flow_of_rank(rank)->group->routes, from->incarnation);
	struct fuzz_input flips = fuzz_piece(&script.input, 1);
	struct fuzz_input body = fuzz_piece(&script.input, 1);
	size_t header_len = HEADER_LEN + (route ? 0 : sizeof(*from)), len = header_len + body.size;
	struct sluice_wire_packet *header = sim_resize(NULL, len);

	*header = (struct sluice_wire_packet){
		.len = len,
		.kind = SLUICE_PACKET_DATA,
		.flags = route ? 0 : SLUICE_PACKET_HELLO,
		.seq = route ? route->next_expected : sim_world.first_seq,
		.to = rank->env.addr.incarnation,
		.from = from->incarnation,
		.ack = route ? route->acked : sim_world.first_seq,
		.allow = 8,
	};
	memcpy(header + 1, from, header_len - HEADER_LEN);
	memcpy((char *)header + header_len, body.data, body.size);
	fuzz_spoil(flips, header, header_len);
	/* A length that is too small cuts it there. */
	len = sluice_clamp(header->len, 1, len);
	return (struct sluice_arrival){ .data = sim_resize(header, len), .len = len };
}

static void send_forged(struct sim_rank *rank, struct fuzz_input *input)
{
	struct sluice_arrival arrival = forge(rank);

	sim_link_inject(&rank->link, arrival.data, arrival.len);
	sim_free((void *)arrival.data);
}

/* Hands the packet straight to the decoder, since a poll would do other work too. */
static void send_stray(struct sim_rank *rank, struct fuzz_input *input)
{
	uint64_t how = fuzz_number(input, 1), incarnation = rank->env.addr.incarnation;
	struct sluice_arrival arrival = forge(rank);
	uint8_t *found;

	/* The kernel may join datagrams, or return one of ours, which names us as its sender. */
	arrival.segment = how & 0x40 ? 1 + fuzz_number(input, 1) : arrival.len;
	arrival.bounced = how & 0x80 ? ECONNREFUSED : 0;
	while ((found = memmem(arrival.data, arrival.len, &incarnation, sizeof(incarnation))))
		found[how / 8 % 8] ^= 1 << how % 8;
	visit_endpoint(rank, false);
	sluice_flow_receive(flow_of_rank(rank), &arrival);
	fuzz_check(arrival.bounced || rank->env.counters.strays + rank->env.counters.malformed);
	visit_endpoint(rank, true);
	sim_free((void *)arrival.data);
}

static struct sluice_route *route_from(struct sim_rank *rank)
{
	struct sluice_peer *peer;

	if (sluice_peer_get(&rank->engine, &program_other(rank)->env.addr, &peer) || peer->err)
		return NULL;
	return peer->route;
}

/* Unlike a forged packet, this leaves the two flows in step. */
static void send_envelope(struct sim_rank *rank, struct fuzz_input *input)
{
	struct fuzz_input envelope = fuzz_piece(input, 1);
	struct sluice_route *route = route_from(rank);
	void *room = route ? route->ops->reserve(route, envelope.size) : NULL;

	if (!room)
		return;
	memcpy(room, envelope.data, envelope.size);
	route->ops->commit(route, envelope.size, 0);
	sim_rank_wake(rank);
}

static void plan_tampering(struct sim_rank *rank, struct fuzz_input *input)
{
	script.tampering.from = &rank->link;
	script.tampering.skipped = fuzz_number(input, 1) % 8;
	script.tampering.offset = fuzz_number(input, 1);
	script.tampering.flips = fuzz_take(input, 1 + fuzz_number(input, 1) % 8);
}

static bool tap(struct sim_link *from, struct sim_link *to, const void *data, size_t len)
{
	struct tampering *tampering = &script.tampering;
	size_t offset = sluice_min(tampering->offset, len);
	char copy[MTU];

	fuzz_check(!memmem(data, len, &script.secret, sizeof(script.secret)));
	if (from != tampering->from || tampering->skipped--)
		return true;
	tampering->from = NULL;
	fuzz_spoil(tampering->flips, (char *)memcpy(copy, data, len) + offset, len - offset);
	sim_link_inject(to, copy, len);
	return false;
}

static void run_for(uint64_t duration_ns)
{
	uint64_t until_ns = sim_now_ns + duration_ns;

	while (script.events++ < MOST_EVENTS && sim_step(until_ns))
		;
}

/* From a microsecond to four seconds. */
static void run(struct sim_rank *rank, struct fuzz_input *input)
{
	run_for(SLUICE_US << fuzz_number(input, 1) % 23);
}

static void change_weather(struct sim_rank *rank, struct fuzz_input *input)
{
	uint64_t faults = fuzz_number(input, 1);

	sim_net.loss = faults & 1 ? 0.25 : 0;
	sim_net.reordering = sim_net.duplication = faults & 2 ? 0.25 : 0;
	sim_net.refusal = faults & 4 ? 0.25 : 0;
	sim_heap.failure = faults & 8 ? 0.25 : 0;
	sim_world.settings.protocol = (int)(faults / 16 % (SLUICE_PROTOCOLS + 1)) - 1;
}

static void go_away(struct sim_rank *rank, struct fuzz_input *input)
{
	uint64_t how = fuzz_number(input, 1);

	if (how == 0xff)
		sim_rank_kill(rank);
	else if (how >= 0xf0)
		sim_rank_close(rank);
	else
		sim_rank_compute(rank, SLUICE_US << how % 16);
}

static void open_world(uint64_t kind)
{
	sim_world_start(1);
	sim_net.mtu = MTU;
	sim_net.tap = tap;
	sim_net.reorder_ns = 20 * SLUICE_US;
	sim_net.bounces = kind & 1;
	sim_net.hold_ns = kind & 2 ? 2000 : 0;
	sim_net.depth = kind & 4 ? 4 : 64;
	sim_world.credits = kind & 2 ? 4 : 0;
	sim_world.first_seq = kind & 8 ? -4 : 0;
	sim_world.settings.timeout_s = 2;
	sim_world.settings.layout = (int)(kind / 64) - 1;
	sim_world_open(PROGRAM_RANKS, 1);
	for (int i = 0; i < PROGRAM_RANKS && kind & 16; i++)
		sluice_engine_add_carrier(
			&sim_world.ranks[i].engine,
			fuzz_lane_open(&sim_world.ranks[i].env, !(kind & 32), script.secret));
}

/* No input can hold its own digest, so only the endpoint can put the secret in a packet. */
static uint64_t digest(const uint8_t *data, size_t size)
{
	uint64_t sum = 0xcbf29ce484222325;

	for (size_t i = 0; i < size; i++)
		sum = (sum ^ data[i]) * 0x100000001b3;
	return sum;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static void (*const steps[])(struct sim_rank * rank, struct fuzz_input * input) = {
		run,	       program_send, program_receive, program_cancel, program_access,
		send_envelope, send_forged,  send_stray,      plan_tampering, change_weather,
		go_away,
	};

	script = (struct script){ .input = { data, size }, .secret = digest(data, size) };
	open_world(fuzz_number(&script.input, 1));
	program_start(script.secret);
	for (int i = 0; i < MOST_STEPS && script.input.size; i++) {
		uint64_t step = fuzz_number(&script.input, 1);
		struct sim_rank *rank = &sim_world.ranks[step % PROGRAM_RANKS];

		step = step / PROGRAM_RANKS % ARRAY_SIZE(steps);
		if (steps[step] == run || (rank->state != SIM_CLOSED && rank->state != SIM_CLOSING))
			steps[step](rank, &script.input);
	}
	run_for(SLUICE_MS);
	fuzz_accepted += !!sim_world_count(recvs);
	sim_heap.failure = 0;
	for (int i = 0; i < PROGRAM_RANKS; i++) {
		if (sim_world.ranks[i].state != SIM_CLOSED)
			sim_rank_kill(&sim_world.ranks[i]);
	}
	program_finish();
	sim_world_finish();
	return 0;
}
