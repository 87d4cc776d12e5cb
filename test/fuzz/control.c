/*
 * A script for three real RC lanes in the world of rc_world.h. The envelopes between the
 * first two may be forged or altered. The third is a bystander, whose transfers with either must
 * stay whole.
 */
#include <errno.h>

#include "../route/rc_world.h"
#include "base/log.h"
#include "fuzz.h"
#include "mem/monitor.h"

#define NODES 3
#define BYSTANDER 2
#define MESSAGES 8
#define LONGEST (10 * (size_t)SLUICE_RC_CHUNK)

enum action {
	STEP,
	SETTLE,
	BULK,
	READ,
	FORGE,
	ALTER,
	WAIT,
	STOP,
	FAULTS,
	LOSE,
	ACTIONS
};

/* Message i is the bytes of `source` from i on. */
static struct message {
	struct world_route *route;
	struct sluice_layout layout;
	struct sluice_bulk bulk;
	struct sluice_copy copy;
	size_t landed;
	bool busy;
} messages[MESSAGES];

size_t fuzz_accepted;

static char source[LONGEST + MESSAGES];
static void *source_regions[NODES];
static bool lost;

static bool is_honest(const struct world_route *route)
{
	return !world.forged || route->from == &world.nodes[BYSTANDER] ||
	       route->to == &world.nodes[BYSTANDER];
}

static bool land(struct sluice_peer *peer, uint32_t name, uint64_t offset, const void *data,
		 size_t len)
{
	static char landed[SLUICE_RC_CHUNK];
	struct world_route *back = container_of(peer, struct world_route, peer);
	struct message *message;

	fuzz_check(len && len <= sizeof(landed) && offset <= UINT64_MAX - len);
	memcpy(landed, data, len);
	if (!is_honest(back))
		return true;
	fuzz_check(name < MESSAGES);
	message = &messages[name];
	fuzz_check(message->busy && message->route->from == back->to &&
		   message->route->to == back->from);
	fuzz_check(offset + len <= message->bulk.len &&
		   !memcmp(landed, source + name + offset, len));
	message->landed += len;
	return true;
}

static void bulk_done(struct sluice_bulk *bulk, int err)
{
	struct message *message = container_of(bulk, struct message, bulk);

	fuzz_check(message->busy);
	fuzz_check(!is_honest(message->route) || (!err && message->landed == bulk->len));
	message->busy = false;
}

/* The buffer is freed at once, so that a sanitizer sees a later write. */
static void copy_done(struct sluice_copy *copy, int err)
{
	struct message *message = container_of(copy, struct message, copy);

	fuzz_check(message->busy);
	fuzz_check(err || !memcmp(message->layout.base, (void *)copy->key.addr, copy->len));
	free(message->layout.base);
	message->busy = false;
}

static void start(struct world_route *route, bool read, struct fuzz_input *input)
{
	uint32_t name = fuzz_number(input, 1) % MESSAGES;
	size_t len = 1 + fuzz_number(input, 2) * 11 % LONGEST;
	struct sluice_lane *lane = route->from->lane;
	struct message *message = &messages[name];

	if (message->busy)
		return;
	*message = (struct message){ .route = route, .busy = true };
	sluice_layout_contiguous(&message->layout, read ? malloc(len) : source + name, len);
	if (read) {
		message->copy = (struct sluice_copy){
			.layout = &message->layout,
			.len = len,
			.key.addr = (uintptr_t)source + name,
			.key.token = sluice_rc_port_key(source_regions[route->to - world.nodes]),
			.done = copy_done
		};
		if (route->peer.err || lane->ops->copy(world_path(route), &message->copy))
			copy_done(&message->copy, -ENOTCONN);
		return;
	}
	message->bulk = (struct sluice_bulk){
		.layout = &message->layout, .len = len, .name = name, .done = bulk_done
	};
	sluice_pipeline_send(&route->peer, &message->bulk);
}

/* The copy is exactly as long as the envelope, so that a sanitizer sees any overrun. */
static void forge(struct world_route *route, struct fuzz_input *input)
{
	struct fuzz_input control = fuzz_take(input, fuzz_number(input, 1) % WORLD_ENVELOPE);
	void *copy = memcpy(malloc(control.size), control.data, control.size);

	world.forged = true;
	world_deliver(route, copy, control.size);
	free(copy);
	fuzz_check(!route->peer.paths || route->peer.paths->read_count <= SLUICE_RC_DEPTH);
}

static void alter(struct world_route *route, struct fuzz_input *input)
{
	char *envelope = world_next_envelope(route);
	size_t at = fuzz_number(input, 1) % WORLD_ENVELOPE;

	if (envelope)
		world.forged |= fuzz_spoil(fuzz_take(input, 2), envelope + at, WORLD_ENVELOPE - at);
}

static void lose_each_other(void)
{
	world.forged = true;
	for (int i = 0; i < 2 && !lost; i++)
		world_lose(&world.nodes[i].routes[!i], -ETIMEDOUT);
	lost = true;
}

static void act(struct fuzz_input *input)
{
	uint8_t choice = fuzz_number(input, 1), which = choice / ACTIONS;
	struct world_node *node = &world.nodes[which % NODES];
	struct world_route *any = &node->routes[(which + 1 + which / NODES % 2) % NODES];
	struct world_route *suspect = &world.nodes[which % 2].routes[!(which % 2)];

	switch ((enum action)(choice % ACTIONS)) {
	case STEP:
		for (int i = 0; i <= which; i++)
			world_step();
		break;
	case SETTLE:
		world_settle();
		break;
	case BULK:
	case READ:
		start(any, choice % ACTIONS == READ, input);
		break;
	case FORGE:
		forge(suspect, input);
		break;
	case ALTER:
		alter(suspect, input);
		break;
	case WAIT:
		world.now_ns += SLUICE_MS << which;
		break;
	case STOP:
		node->stopped = !node->stopped;
		break;
	case FAULTS:
		world.failure_odds = 2 * which;
		break;
	case LOSE:
		lose_each_other();
		break;
	case ACTIONS:
		break;
	}
}

/* Whatever was forged, giving the forger up ends every transfer and frees every slot. */
static void finish(void)
{
	world.failure_odds = 0;
	for (int i = 0; i < NODES; i++)
		world.nodes[i].stopped = false;
	if (world.forged)
		lose_each_other();
	for (int i = 0; i < 3; i++) {
		world.now_ns += 2 * SLUICE_SECOND;
		world_settle();
	}
	for (int i = 0; i < MESSAGES; i++)
		fuzz_check(!messages[i].busy);
	for (int i = 0; i < NODES; i++) {
		struct sluice_rc_lane *lane = world_lane(&world.nodes[i]);

		fuzz_check(!world_is_active(&world.nodes[i]) &&
			   lane->places == world.nodes[i].queue_pairs);
		fuzz_check(!lane->port.cq || __builtin_popcount(lane->port.local_bounce.free) ==
						     SLUICE_RC_LOCAL_BOUNCE_SLOTS);
		fuzz_check(world.forged || !world.nodes[i].env.counters.malformed);
		fuzz_accepted += !i && world.nodes[i].env.counters.rc_bytes;
	}
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	static struct sluice_monitor_reader reader;

	sluice_log_redirect(fuzz_ignore_message);
	/* Otherwise each input would start and stop its thread. */
	sluice_monitor_join(&reader);
	for (size_t i = 0; i < sizeof(source); i++)
		source[i] = (char)(i % 251 + i / SLUICE_RC_CHUNK);
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct sluice_upcalls upcalls = { .land = land };
	struct sluice_span span = { (uintptr_t)source, (uintptr_t)source + sizeof(source) };
	struct fuzz_input input = { data, size };

	lost = false;
	world_open(NODES, fuzz_number(&input, 1), &upcalls);
	for (int i = 0; i < NODES; i++)
		source_regions[i] = sluice_rc_port_pin(&world_lane(&world.nodes[i])->port, span,
						       SLUICE_REMOTE_READ);
	while (input.size)
		act(&input);
	finish();
	for (int i = 0; i < NODES; i++)
		sluice_rc_port_unpin(NULL, source_regions[i]);
	world_close();
	return 0;
}
