/*
 * A script for two real shared-memory carriers, which send to each other while the input writes
 * over what they share: rings, their counts and doorbells, and headers. A third is a bystander,
 * whose traffic with the first must stay whole until a header is overwritten. Hellos are forged
 * too.
 */
#include <errno.h>

#include "../lib/clock.h"
#include "../lib/segment.h"
#include "base/log.h"
#include "fuzz.h"
#include "route/shm/internal.h"

#define ENDS 3
#define BYSTANDER 2
#define BULKS 4
#define LONGEST (300 * SLUICE_KIB)
#define FORGED_INCARNATION 0x100

enum action {
	POLL,
	ENVELOPE,
	BULK,
	RECORD,
	SPOIL_RECORD,
	SPOIL_RING,
	SPOIL_HEADER,
	HELLO,
	ARM,
	REFUSE,
	CLOSE,
	ACTIONS
};

/* The route only passes this type on, so here it is one end's view of another. */
struct sluice_peer {
	struct end *end;
	struct shm_route *route;
	size_t sent, received; /* bytes of envelopes and bulks */
	bool honest, lost;
};

static struct end {
	struct sluice_env env;
	struct sluice_carrier *carrier; /* NULL once closed */
	struct sluice_peer peers[ENDS];
	bool refusing; /* as without memory */
} ends[ENDS];

static struct transfer {
	struct sluice_bulk bulk;
	struct sluice_layout layout;
	struct sluice_peer *to; /* NULL when it is done */
} transfers[BULKS];

size_t fuzz_accepted;

static struct sluice_settings settings;
static char source[LONGEST];

static bool within(const void *data, size_t len, const void *base, size_t size)
{
	size_t offset = (uintptr_t)data - (uintptr_t)base;

	return offset <= size && len <= size - offset;
}

/* No sanitizer knows the bounds of a mapping. */
static bool in_ring(const struct shm_cursor *cursor, const void *data, size_t len)
{
	return within(data, len, cursor->ring->lines, (size_t)cursor->lines * SHM_LINE);
}

static bool on_meet(void *owner, struct sluice_route *route)
{
	struct end *end = owner;
	struct sluice_route *found;

	/* Nobody listens at a forged address, and its ring is not read. */
	if (route->addr.incarnation > ENDS || end->refusing ||
	    end->carrier->ops->connect(end->carrier, &route->addr, &found))
		return false;
	fuzz_check(found == route);
	route->peer = &end->peers[route->addr.incarnation - 1];
	route->peer->route = shm_route_of(route);
	return true;
}

static bool on_envelope(struct sluice_peer *peer, const void *data, size_t len)
{
	fuzz_check(!peer->lost && in_ring(&peer->route->in, data, len));
	if (peer->end->refusing)
		return false;
	fuzz_check(!peer->honest || !memcmp(data, source + len, len));
	peer->received += len;
	return true;
}

static bool on_land(struct sluice_peer *peer, uint32_t name, uint64_t offset, const void *data,
		    size_t len)
{
	const char *segment = (char *)peer->route->header;

	fuzz_check(!peer->lost && (in_ring(&peer->route->in, data, len) ||
				   (segment && within(data, len, segment + SHM_PAGES_OFFSET,
						      (size_t)SHM_PAGES * SHM_PAGE))));
	fuzz_check(!peer->honest ||
		   (offset + len <= LONGEST && !memcmp(data, source + offset, len)));
	peer->received += len;
	return true;
}

static void on_lost(struct sluice_peer *peer, struct sluice_route *route, int err)
{
	fuzz_check(!peer->lost && !peer->honest && err < 0);
	peer->lost = true;
}

static void on_done(struct sluice_bulk *bulk, int err)
{
	struct transfer *transfer = container_of(bulk, struct transfer, bulk);

	fuzz_check(transfer->to && (!err || !transfer->to->honest));
	transfer->to = NULL;
}

static void end_open(struct end *end)
{
	static const struct sluice_upcalls upcalls = { on_meet, on_envelope, on_land, on_lost };

	*end = (struct end){ .env.settings = &settings, .env.clock.read = read_still_clock };
	end->env.addr = (struct sluice_addr){ .version = SLUICE_WIRE_VERSION,
					      .incarnation = 1 + end - ends,
					      .pid = getpid() };
	fuzz_check(!sluice_shm_open(&end->env, &end->carrier));
	end->carrier->up = &upcalls;
	end->carrier->owner = end;
	for (int i = 0; i < ENDS; i++)
		end->peers[i] = (struct sluice_peer){ .end = end, .honest = true };
}

static void end_close(struct end *end)
{
	if (end->carrier)
		end->carrier->ops->close(end->carrier);
	end->carrier = NULL;
	for (int i = 0; i < BULKS; i++) {
		if (transfers[i].to && transfers[i].to->end == end)
			transfers[i].to = NULL;
	}
}

static void end_poll(struct end *end, uint64_t ns, bool thorough)
{
	end->env.clock.now_ns += ns;
	if (end->carrier)
		end->carrier->ops->poll(end->carrier, thorough);
}

static void distrust(int other)
{
	ends[0].peers[other].honest = ends[other].peers[0].honest = false;
}

static struct shm_route *route_to(struct end *from, struct end *to)
{
	struct sluice_peer *peer = &from->peers[to - ends];
	struct sluice_route *route;

	if (!from->carrier || from->carrier->ops->connect(from->carrier, &to->env.addr, &route))
		return NULL;
	route->peer = peer;
	return peer->route = shm_route_of(route);
}

static void send_envelopes(struct shm_route *route, struct fuzz_input *input)
{
	struct sluice_route *base = &route->route;
	size_t len = fuzz_number(input, 2) % (base->max_envelope + 1);

	for (int count = 1 + fuzz_number(input, 1) % 16; count--;) {
		void *room = base->ops->reserve(base, len);

		fuzz_check(room && (route->reserved_aside || in_ring(&route->out, room, len)));
		memcpy(room, source + len, len);
		if (base->ops->commit(base, len, count % 4 * SLUICE_COMMIT_AWAITED))
			base->peer->sent += len;
	}
}

static void send_bulk(struct shm_route *route, struct fuzz_input *input)
{
	uint8_t choice = fuzz_number(input, 1);
	struct transfer *transfer = &transfers[choice % BULKS];
	size_t len = fuzz_number(input, 2) * 5 % LONGEST;

	if (transfer->to)
		return;
	transfer->to = route->route.peer;
	transfer->to->sent += len;
	sluice_layout_contiguous(&transfer->layout, source, len);
	transfer->bulk = (struct sluice_bulk){
		.layout = &transfer->layout, .len = len, .confirm = choice & 0x80, .done = on_done
	};
	fuzz_check(route->route.ops->room(&route->route) <= (size_t)SHM_PAGES * SHM_PAGE);
	route->route.ops->send_bulk(&route->route, &transfer->bulk);
}

/* Writes where the reader will look next, and with the lap that it expects. */
static void forge_record(struct shm_cursor *in, struct fuzz_input *input)
{
	union shm_tag tag = { .word = fuzz_number(input, 3) };

	tag.lap = in->lap;
	fuzz_fill(input, shm_body_at(in->ring, in->line), sizeof(struct shm_bulk));
	*shm_tag_at(in->ring, in->line) = tag.word;
}

static void spoil(void *base, size_t size, struct fuzz_input *input)
{
	size_t at = fuzz_number(input, 2) % size;

	fuzz_spoil(fuzz_take(input, 4), (char *)base + at, size - at);
}

/* It differs from a sound one by the input, and comes with the second end's segment. */
static void forge_hello(struct fuzz_input *input)
{
	struct shm *from = container_of(ends[1].carrier, struct shm, carrier);
	struct shm_hello hello = { .from = ends[1].env.addr,
				   .to = ends[0].env.addr.incarnation,
				   .ring_offset = SHM_RINGS_OFFSET,
				   .ring_bytes = SHM_LARGEST_RING };

	hello.from.incarnation = 2 + fuzz_number(input, 1) % 2 * FORGED_INCARNATION;
	spoil(&hello, sizeof(hello), input);
	if (hello.from.incarnation != ends[BYSTANDER].env.addr.incarnation &&
	    hello.from.pid == ends[1].env.addr.pid)
		sluice_shm_introduce(from, &ends[0].env.addr, &hello);
}

static void attack(enum action action, int side, struct fuzz_input *input)
{
	struct shm_route *route = ends[side].carrier ? ends[side].peers[!side].route : NULL;
	struct shm_cursor *in = route && route->in.ring ? &route->in : NULL;

	distrust(1);
	if (action == SPOIL_HEADER)
		distrust(BYSTANDER);
	if (action == HELLO && ends[1].carrier)
		forge_hello(input);
	else if (action == CLOSE)
		end_close(&ends[1]);
	else if (action == RECORD && in)
		forge_record(in, input);
	else if (action == SPOIL_RECORD && in)
		spoil(in->ring->lines[in->line], (size_t)(in->lines - in->line) * SHM_LINE, input);
	else if (action == SPOIL_RING && in)
		spoil(in->ring, sizeof(*in->ring), input);
	else if (action == SPOIL_HEADER && in && route->header)
		spoil(route->header, sizeof(*route->header), input);
}

static void act(struct fuzz_input *input)
{
	uint8_t choice = fuzz_number(input, 1), which = choice / ACTIONS;
	enum action action = choice % ACTIONS;
	struct end *end = &ends[which % ENDS];
	struct shm_route *route;

	if (action == POLL) {
		end_poll(end, which / ENDS < 4 ? 0 : SLUICE_MS << 4 * (which / ENDS - 4),
			 which / ENDS % 2);
	} else if (action == ENVELOPE || action == BULK) {
		route = route_to(end, &ends[end == ends ? 1 + which / ENDS % 2 : 0]);
		if (route)
			(action == BULK ? send_bulk : send_envelopes)(route, input);
	} else if (action == ARM) {
		if (end->carrier)
			end->carrier->ops->arm(end->carrier, SLUICE_ALL_EVENTS);
	} else if (action == REFUSE) {
		end->refusing = !end->refusing;
	} else {
		attack(action, which % 2, input);
	}
}

static bool settled(void)
{
	for (int i = 0; i < BULKS; i++) {
		if (transfers[i].to)
			return false;
	}
	for (int i = 1; i < ENDS; i++) {
		const struct sluice_peer *there = &ends[0].peers[i], *back = &ends[i].peers[0];

		if (there->honest &&
		    (there->sent != back->received || back->sent != there->received))
			return false;
	}
	return true;
}

/* Whatever was overwritten, giving the peer up ends every bulk. */
static void finish(void)
{
	for (struct end *end = ends; end < ends + ENDS; end++) {
		end->refusing = false;
		for (struct sluice_peer *peer = end->peers; peer < end->peers + ENDS; peer++) {
			if (!peer->honest && peer->route && end->carrier)
				peer->route->route.ops->abandon(&peer->route->route, -ETIMEDOUT);
		}
	}
	for (int round = 0; round < 3 || !settled(); round++) {
		fuzz_check(round < 10000);
		for (int i = 0; i < ENDS; i++)
			end_poll(&ends[i], SLUICE_MS, true);
	}
	fuzz_accepted += !!ends[0].peers[1].received;
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	sluice_settings_default(&settings);
	settings.timeout_s = INT32_MAX;
	sluice_log_redirect(fuzz_ignore_message);
	for (size_t i = 0; i < sizeof(source); i++)
		source[i] = (char)(i % 251 + i / SHM_PAGE);
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct fuzz_input input = { data, size };

	for (int i = 0; i < ENDS; i++)
		end_open(&ends[i]);
	/* The input's length chooses which of the first two ends get their hellos by socket. */
	for (int i = 0; i < BYSTANDER; i++)
		fuzz_check(!(size >> i & 1) || hide_segment(&ends[i].env.addr));
	while (input.size)
		act(&input);
	finish();
	for (int i = 0; i < ENDS; i++)
		end_close(&ends[i]);
	return 0;
}
