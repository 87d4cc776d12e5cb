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

#define MAX_PAIRS 1024
#define MAX_QPN 0xffffff
/* The reconnect back-off quadruples, since where RC cannot work each attempt stalls for seconds. */
#define FIRST_BACKOFF_NS SLUICE_SECOND
#define MAX_BACKOFF_NS (3600 * SLUICE_SECOND)

uint32_t sluice_rc_cap(const struct sluice_rc_lane *lane)
{
	uint32_t processes = sluice_max(sluice_host_local_ranks(), lane->env->host_peers + 1);

	if (lane->env->settings->rc_pairs != SLUICE_UNSET)
		return lane->env->settings->rc_pairs;
	return sluice_min(MAX_PAIRS, lane->port.device->info.max_qps / 2 / processes);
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

struct sluice_rc_pair *sluice_rc_pair_of(struct sluice_rc_lane *lane, struct sluice_route *route)
{
	void **state = sluice_flow_lane_state(route);
	struct sluice_rc_pair *pair = *state;

	if (pair)
		return pair;
	pair = calloc(1, sizeof(*pair));
	if (!pair)
		return NULL;
	pair->route = route;
	pair->backoff_ns = FIRST_BACKOFF_NS;
	sluice_list_init(&pair->waiting);
	sluice_list_init(&pair->offered);
	sluice_list_init(&pair->sender_link);
	sluice_list_init(&pair->unposted);
	sluice_list_init(&pair->posted);
	sluice_list_init(&pair->mover_link);
	sluice_list_append(&lane->pairs, &pair->link);
	*state = pair;
	return pair;
}

static void back_off(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair)
{
	pair->retry_at_ns = sluice_clock_refresh(&lane->env->clock) + pair->backoff_ns;
	pair->backoff_ns = sluice_min(4 * pair->backoff_ns, MAX_BACKOFF_NS);
}

static void destroy(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair,
		    enum sluice_rc_state state)
{
	if (pair->qp)
		sluice_rc_port_destroy(pair->qp);
	pair->qp = NULL;
	sluice_rc_offer_stop(lane, pair);
	sluice_rc_transfer_stop(lane, pair);
	become(lane, pair, state);
}

static void begin_closing(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair)
{
	struct sluice_rc_receipt reset = { .type = SLUICE_RC_RESET, .landed = pair->chunks_landed };

	destroy(lane, pair, SLUICE_RC_CLOSING);
	sluice_flow_send_control(pair->route, &reset, sizeof(reset), SLUICE_COMMIT_AWAITED);
}

/*
 * Transfers end only now, after the peer's RESET: until both queue pairs are gone, a late read or
 * write could touch a buffer that we had given back.
 */
static void end_closing(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair)
{
	back_off(lane, pair);
	become(lane, pair, SLUICE_RC_DOWN);
	sluice_rc_offer_end(lane, pair, 0);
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
			sluice_addr_describe(&pair->route->addr, peer), cause);
	begin_closing(lane, pair);
}

void sluice_rc_pair_lose(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair, int err)
{
	destroy(lane, pair, SLUICE_RC_GONE);
	sluice_rc_offer_end(lane, pair, err);
	sluice_rc_transfer_end(lane, pair, err);
}

void sluice_rc_pair_tell(struct sluice_rc_pair *pair, const void *control, size_t len)
{
	bool awaited = *(const uint8_t *)control == SLUICE_RC_OFFER;

	if (holds_place(pair->state))
		sluice_flow_send_control(pair->route, control, len,
					 awaited ? SLUICE_COMMIT_AWAITED : 0);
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

static bool has_room(struct sluice_rc_lane *lane)
{
	int err;

	if (lane->places >= sluice_rc_cap(lane))
		return false;
	err = sluice_rc_port_start(&lane->port);
	if (err)
		explain_refusal(lane, err);
	return !err;
}

/* ASK is sent before a queue pair is created, so that none is wasted on a peer at its cap. */
struct sluice_rc_pair *sluice_rc_pair_want(struct sluice_rc_lane *lane, struct sluice_route *route)
{
	struct sluice_rc_pair *pair = sluice_rc_pair_of(lane, route);
	const uint8_t ask = SLUICE_RC_ASK;

	if (!pair || pair->state == SLUICE_RC_UP)
		return pair;
	if (pair->state != SLUICE_RC_DOWN ||
	    sluice_clock_refresh(&lane->env->clock) < pair->retry_at_ns)
		return NULL;
	if (has_room(lane)) {
		become(lane, pair, SLUICE_RC_ASKING);
		sluice_flow_send_control(route, &ask, sizeof(ask), 0);
	} else {
		back_off(lane, pair);
	}
	return NULL;
}

static void greet(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair)
{
	int err = sluice_rc_port_create(&lane->port, &pair->qp, &pair->ours);

	if (err) {
		explain_refusal(lane, err);
		begin_closing(lane, pair);
		return;
	}
	lane->env->counters.rc_pairs++;
	become(lane, pair, SLUICE_RC_GREETING);
	sluice_rc_pair_tell(pair, &pair->ours, sizeof(pair->ours));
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
	const uint8_t ready = SLUICE_RC_READY;
	int err;

	if ((pair->state != SLUICE_RC_ASKING && pair->state != SLUICE_RC_GREETING) ||
	    !hello->reads || hello->qpn > MAX_QPN)
		return false;
	if (pair->state == SLUICE_RC_ASKING)
		greet(lane, pair);
	if (pair->state != SLUICE_RC_GREETING)
		return true;
	pair->theirs = *hello;
	err = sluice_rc_port_connect(&lane->port, pair->qp, &pair->route->addr, &pair->ours, hello);
	if (err) {
		sluice_rc_pair_fail(lane, pair, strerror(-err));
		return true;
	}
	become(lane, pair, SLUICE_RC_CONNECTING);
	sluice_rc_pair_tell(pair, &ready, sizeof(ready));
	return true;
}

static bool hear_reset(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair, uint32_t landed)
{
	bool valid;

	if (pair->state == SLUICE_RC_DOWN)
		return false;
	if (pair->state == SLUICE_RC_UP)
		lane->env->counters.rc_errors++;
	if (pair->state != SLUICE_RC_CLOSING)
		begin_closing(lane, pair);
	valid = sluice_rc_offer_release(lane, pair, landed);
	end_closing(lane, pair);
	return valid;
}

bool sluice_rc_pair_hear(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair,
			 const union sluice_rc_control *control)
{
	if (control->type == SLUICE_RC_ASK)
		return hear_ask(lane, pair);
	if (control->type == SLUICE_RC_HELLO)
		return hear_hello(lane, pair, &control->hello);
	if (control->type == SLUICE_RC_RESET)
		return hear_reset(lane, pair, control->receipt.landed);
	if (pair->state != SLUICE_RC_CONNECTING)
		return false;
	become(lane, pair, SLUICE_RC_UP);
	return true;
}
