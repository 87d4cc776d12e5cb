/*
 * Connecting and tearing down a queue pair. Control messages are reliable and ordered, and each end
 * sends one RESET for each attempt, so a message always belongs to the attempt under way and needs
 * no generation number.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/host.h"
#include "base/log.h"
#include "route/rc/lane.h"

/* Enough for the 26 neighbours of a cell in a three-dimensional grid, and a reduction tree. */
#define MAX_PAIRS 48
/*
 * A pair that has been idle for this long gives its place to a peer that has earned one. It is
 * longer than a step of computing, or a rank with more partners than places would reconnect in
 * every step.
 */
#define EVICT_AFTER_NS (60 * SLUICE_SECOND)
/* Connecting takes at most 1/CONNECT_RARITY of the time of the device's command queue. */
#define CONNECT_RARITY 2
#define MAX_QPN 0xffffff
/* The reconnect back-off quadruples, since where RC cannot work each attempt stalls for seconds. */
#define FIRST_BACKOFF_NS SLUICE_SECOND
#define MAX_BACKOFF_NS (3600 * SLUICE_SECOND)

static uint32_t node_processes(const struct sluice_rc_lane *lane)
{
	return sluice_max(sluice_host_local_ranks(), lane->env->host_peers + 1);
}

uint32_t sluice_rc_cap(const struct sluice_rc_lane *lane)
{
	if (lane->env->settings->rc_pairs != SLUICE_UNSET)
		return lane->env->settings->rc_pairs;
	return sluice_min(MAX_PAIRS, lane->port.device->info.max_qps / 2 / node_processes(lane));
}

static bool holds_place(enum sluice_rc_state state)
{
	return state >= SLUICE_RC_ASKING && state <= SLUICE_RC_UP;
}

static void become(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair,
		   enum sluice_rc_state state)
{
	lane->places += holds_place(state) - holds_place(pair->state);
	lane->closing += (state == SLUICE_RC_CLOSING) - (pair->state == SLUICE_RC_CLOSING);
	pair->state = state;
}

struct sluice_rc_pair *sluice_rc_pair_new(struct sluice_rc_lane *lane)
{
	struct sluice_rc_pair *pair = calloc(1, sizeof(*pair));

	if (!pair)
		return NULL;
	pair->path.costs = &lane->costs;
	pair->backoff_ns = FIRST_BACKOFF_NS;
	sluice_list_init(&pair->unposted);
	sluice_list_init(&pair->posted);
	sluice_list_init(&pair->ready_link);
	sluice_list_append(&lane->pairs, &pair->link);
	return pair;
}

static void tell(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair, uint8_t type)
{
	lane->base.tell(&pair->path, &type, sizeof(type),
			type >= SLUICE_RC_RESET ? SLUICE_COMMIT_AWAITED : 0);
}

static void back_off(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair)
{
	pair->path.down_until_ns = sluice_clock_refresh(&lane->env->clock) + pair->backoff_ns;
	pair->backoff_ns = sluice_min(4 * pair->backoff_ns, MAX_BACKOFF_NS);
}

static void destroy(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair,
		    enum sluice_rc_state state)
{
	if (pair->qp)
		sluice_rc_port_destroy(pair->qp);
	pair->qp = NULL;
	pair->path.demand_bytes = 0;
	pair->path.down_until_ns = SLUICE_NEVER;
	sluice_rc_transfer_stop(lane, pair);
	become(lane, pair, state);
}

static void begin_closing(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair)
{
	destroy(lane, pair, SLUICE_RC_CLOSING);
	tell(lane, pair, SLUICE_RC_RESET);
}

/*
 * Transfers end only now, after the peer's RESET: until both queue pairs are gone, a late read or
 * write could touch a buffer that we had given back.
 */
static void end_closing(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair)
{
	back_off(lane, pair);
	become(lane, pair, SLUICE_RC_DOWN);
	sluice_rc_transfer_end(lane, pair, -ECONNRESET);
}

void sluice_rc_pair_fail(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair,
			 const char *cause)
{
	char peer[SLUICE_ADDR_TEXT];

	if (!holds_place(pair->state))
		return;
	lane->env->counters.rc_errors++;
	sluice_log_once("the RC queue pair to %s failed (%s); nothing is lost, and its data goes "
			"by UD until another connects. If this recurs, check the network, or set "
			"FI_SLUICE_RC_PAIRS=0",
			sluice_addr_describe(&pair->path.route->addr, peer), cause);
	begin_closing(lane, pair);
}

void sluice_rc_pair_lose(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair, int err)
{
	destroy(lane, pair, SLUICE_RC_GONE);
	sluice_rc_transfer_end(lane, pair, err);
}

static void explain_refusal(struct sluice_rc_lane *lane, int err)
{
	sluice_log_once_per_node("rc-refused",
				 "%s refused an RC queue pair or its %zu KiB of buffers (%s), so "
				 "some large messages go by UD; raise the limits on memory "
				 "(ulimit -l and -v), or lower FI_SLUICE_RC_PAIRS",
				 lane->port.device->info.name, SLUICE_RC_PINNED / SLUICE_KIB,
				 strerror(-err));
}

/* Closes the pair that has been idle longest, if any has been for long enough. */
static bool evict(struct sluice_rc_lane *lane)
{
	uint64_t now_ns = sluice_clock_refresh(&lane->env->clock);
	struct sluice_rc_pair *pair, *oldest = NULL;

	sluice_list_for_each(&lane->pairs, pair, link) {
		if (pair->state == SLUICE_RC_UP && !pair->in_flight && !pair->path.chunks &&
		    now_ns >= pair->path.used_ns + EVICT_AFTER_NS &&
		    (!oldest || pair->path.used_ns < oldest->path.used_ns))
			oldest = pair;
	}
	if (!oldest)
		return false;
	oldest->backoff_ns = FIRST_BACKOFF_NS;
	destroy(lane, oldest, SLUICE_RC_CLOSING);
	tell(lane, oldest, SLUICE_RC_EVICT);
	return true;
}

static bool has_room(struct sluice_rc_lane *lane)
{
	int err;

	if (lane->places >= sluice_rc_cap(lane) && !evict(lane))
		return false;
	err = sluice_rc_port_start(&lane->port);
	if (err)
		explain_refusal(lane, err);
	return !err;
}

/*
 * A node's ranks queue for one device's commands, so each spaces its requests by what all of them
 * would take. ASK is sent before a queue pair is created, so that none is wasted on a peer at its
 * cap.
 */
bool sluice_rc_pair_want(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair)
{
	uint64_t now_ns;

	if (pair->state == SLUICE_RC_UP)
		pair->path.used_ns = sluice_max(pair->path.used_ns, lane->env->clock.now_ns);
	if (pair->state != SLUICE_RC_DOWN || pair->path.demand_bytes < lane->earning_bytes)
		return pair->state == SLUICE_RC_UP;
	now_ns = sluice_clock_refresh(&lane->env->clock);
	if (now_ns < sluice_max(pair->path.down_until_ns, lane->ask_at_ns))
		return false;
	if (has_room(lane)) {
		lane->ask_at_ns =
			now_ns + CONNECT_RARITY * lane->connect_ns * (node_processes(lane) - 1);
		become(lane, pair, SLUICE_RC_ASKING);
		tell(lane, pair, SLUICE_RC_ASK);
	} else {
		back_off(lane, pair);
	}
	return false;
}

static void greet(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair)
{
	uint64_t began_ns = sluice_clock_refresh(&lane->env->clock);
	int err = sluice_rc_port_create(&lane->port, &pair->qp, &pair->ours);

	pair->create_ns = sluice_clock_refresh(&lane->env->clock) - began_ns;
	if (err) {
		explain_refusal(lane, err);
		begin_closing(lane, pair);
		return;
	}
	lane->env->counters.rc_pairs++;
	become(lane, pair, SLUICE_RC_GREETING);
	lane->base.tell(&pair->path, &pair->ours, sizeof(pair->ours), 0);
}

static bool hear_ask(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair)
{
	if (pair->state == SLUICE_RC_ASKING || (pair->state == SLUICE_RC_DOWN && has_room(lane)))
		greet(lane, pair);
	else if (pair->state == SLUICE_RC_DOWN)
		begin_closing(lane, pair);
	else
		return false;
	return true;
}

static bool hear_hello(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair,
		       const struct sluice_rc_hello *hello)
{
	uint64_t took_ns, began_ns;
	int err;

	if ((pair->state != SLUICE_RC_ASKING && pair->state != SLUICE_RC_GREETING) ||
	    !hello->reads || hello->qpn > MAX_QPN)
		return false;
	if (pair->state == SLUICE_RC_ASKING)
		greet(lane, pair);
	if (pair->state != SLUICE_RC_GREETING)
		return true;
	began_ns = sluice_clock_refresh(&lane->env->clock);
	err = sluice_rc_port_connect(&lane->port, pair->qp, &pair->path.route->addr, &pair->ours,
				     hello);
	if (err) {
		sluice_rc_pair_fail(lane, pair, strerror(-err));
		return true;
	}
	/* The least time is the one with no other rank ahead in the queue. */
	took_ns = pair->create_ns + sluice_clock_refresh(&lane->env->clock) - began_ns;
	lane->connect_ns = sluice_min(lane->connect_ns ?: took_ns, took_ns);
	become(lane, pair, SLUICE_RC_CONNECTING);
	tell(lane, pair, SLUICE_RC_READY);
	return true;
}

static bool hear_reset(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair, bool evicted)
{
	if (pair->state == SLUICE_RC_DOWN)
		return false;
	if (evicted)
		pair->backoff_ns = FIRST_BACKOFF_NS;
	else if (pair->state == SLUICE_RC_UP)
		lane->env->counters.rc_errors++;
	if (pair->state != SLUICE_RC_CLOSING)
		begin_closing(lane, pair);
	end_closing(lane, pair);
	return true;
}

bool sluice_rc_pair_hear(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair,
			 const uint8_t *control, size_t len)
{
	uint8_t type = len ? control[0] : 0;
	struct sluice_rc_hello hello;

	if (!type || type > SLUICE_RC_EVICT || len != (type == SLUICE_RC_HELLO ? sizeof(hello) : 1))
		return false;
	/* Ignore what the peer sent before it saw our RESET. */
	if (pair->state == SLUICE_RC_GONE ||
	    (pair->state == SLUICE_RC_CLOSING && type < SLUICE_RC_RESET))
		return true;
	if (type == SLUICE_RC_ASK)
		return hear_ask(lane, pair);
	if (type == SLUICE_RC_HELLO)
		return hear_hello(lane, pair, memcpy(&hello, control, sizeof(hello)));
	if (type >= SLUICE_RC_RESET)
		return hear_reset(lane, pair, type == SLUICE_RC_EVICT);
	if (pair->state != SLUICE_RC_CONNECTING)
		return false;
	become(lane, pair, SLUICE_RC_UP);
	pair->path.down_until_ns = 0;
	pair->path.used_ns = sluice_clock_refresh(&lane->env->clock);
	return true;
}
