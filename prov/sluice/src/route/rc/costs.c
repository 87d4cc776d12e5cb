/*
 * What RC costs on this device. The chooser starts from the port's nominal speed, and the lane then
 * times its own requests and copies. A request is known only to have finished between two polls, so
 * an estimate moves only if it lies outside that interval: an application that computes teaches
 * nothing wrong. A sender whose peers do the reading has no requests to time, though it
 * chooses the protocol, so those peers tell it.
 */
#include "route/rc/lane.h"

#define FIRST_ROUND_TRIP_NS 8000
#define FIRST_MEMCPY_PS_PER_BYTE 100
#define FIRST_SPEED_BPS 25000000000
/* A block costs one SGE if local, one work request if remote, or one entry of an indirect key. */
#define LOCAL_BLOCK_NS 70
#define REMOTE_BLOCK_NS 280
#define WINDOW_BLOCK_NS 17
/* Each of the first few lone requests also times a round trip, and then one in this many. */
#define TIMED_ONE_IN 16
/* The first few reads that finish while nobody polls are repeated, and then one in this many. */
#define FIRST_REPEATS 16
#define REPEATED_ONE_IN 1024
/* A peer is told after this many requests, if an estimate has moved by an eighth. */
#define TELL_EVERY 16
/* Sooner while the pair is new, since the peer gives a rail more chunks as it comes to trust it. */
#define FIRST_TELL_EVERY 2
#define FIRST_REQUESTS 32

static void derive(struct sluice_rc_lane *lane)
{
	struct sluice_costs *costs = &lane->costs;

	costs->latency_ns = lane->round_trip_ns / 2;
	costs->copy_setup_ns = lane->round_trip_ns;
	/* Bulk pays for a copy on top of the wire. */
	costs->bulk_ps_per_byte = costs->copy_ps_per_byte + costs->memcpy_ps_per_byte;
}

static struct sluice_rc_measured estimates(const struct sluice_rc_lane *lane)
{
	return (struct sluice_rc_measured){ .type = SLUICE_RC_COSTS,
					    .ps_per_byte = lane->costs.copy_ps_per_byte,
					    .round_trip_ns = lane->round_trip_ns };
}

void sluice_rc_costs_init(struct sluice_rc_lane *lane)
{
	uint64_t speed_bps = lane->port.device->info.speed_bps ?: FIRST_SPEED_BPS;

	lane->round_trip_ns = FIRST_ROUND_TRIP_NS;
	lane->costs = (struct sluice_costs){
		.copy_ps_per_byte = sluice_clamp(8000 * SLUICE_SECOND / speed_bps, 1, UINT16_MAX),
		.memcpy_ps_per_byte = FIRST_MEMCPY_PS_PER_BYTE,
		.local_block_ns = LOCAL_BLOCK_NS,
		.remote_block_ns = REMOTE_BLOCK_NS,
		.window_block_ns = lane->port.umr ? WINDOW_BLOCK_NS : 0,
		.offloaded = true,
	};
	derive(lane);
	lane->nominal = estimates(lane);
	if (!sluice_rc_cap(lane))
		lane->costs.copy_ps_per_byte = 0;
}

/* Falls fast and rises by bounded steps, since a long sample may be a queue or a preemption. */
static uint32_t learn(uint32_t estimate, uint64_t least, uint64_t most, uint32_t limit)
{
	if (most < estimate)
		return sluice_max((estimate + most) / 2, 1);
	if (least > estimate)
		return sluice_min(
			estimate + (sluice_min(least, 3ULL * estimate) - estimate + 3) / 4, limit);
	return estimate;
}

bool sluice_rc_costs_want_round_trip(struct sluice_rc_lane *lane)
{
	return lane->lone_requests++ < TIMED_ONE_IN / 2 || !(lane->lone_requests % TIMED_ONE_IN);
}

/* The application now waits for this read, so it will be polling when the repeat finishes. */
bool sluice_rc_costs_want_repeat(struct sluice_rc_lane *lane, uint64_t posted_ns, uint32_t len)
{
	const struct sluice_env *env = lane->env;

	if (len < SLUICE_RC_SHORTEST_TIMED || env->away || env->polled_ns > posted_ns ||
	    env->clock.now_ns <= posted_ns + 4 * (uint64_t)lane->round_trip_ns)
		return false;
	return lane->unseen_reads++ < FIRST_REPEATS || !(lane->unseen_reads % REPEATED_ONE_IN);
}

static uint64_t since(uint64_t began_ns, uint64_t ns)
{
	return ns - sluice_min(ns, began_ns);
}

void sluice_rc_costs_finished(struct sluice_rc_lane *lane, const struct sluice_rc_request *request)
{
	uint64_t posted_ns = request->posted_ns, len = request->len;
	uint64_t now_ns = lane->env->clock.now_ns, polled_ns = lane->env->polled_ns;
	uint64_t moving_ns = posted_ns + lane->round_trip_ns;

	if (!len && now_ns > posted_ns) {
		lane->round_trip_ns =
			learn(lane->round_trip_ns,
			      sluice_max(since(posted_ns, polled_ns), request->posting_ns),
			      since(posted_ns, now_ns), SLUICE_SECOND);
	} else if (len >= SLUICE_RC_SHORTEST_TIMED) {
		/* Behind another request, its bytes began to move when that one had finished. */
		uint64_t least_ns = since(sluice_max(moving_ns, lane->finished_ns), polled_ns);
		uint64_t most_ns = since(sluice_max(moving_ns, lane->unfinished_ns), now_ns);

		least_ns = sluice_max(least_ns, since(lane->round_trip_ns, request->posting_ns));
		most_ns = sluice_max(most_ns, least_ns);
		lane->costs.posting_blocks =
			request->posting_ns > len * lane->costs.copy_ps_per_byte / 4000;
		if (most_ns)
			lane->costs.copy_ps_per_byte =
				learn(lane->costs.copy_ps_per_byte, least_ns * 1000 / len,
				      most_ns * 1000 / len, UINT16_MAX);
	}
	lane->unfinished_ns = polled_ns;
	lane->finished_ns = now_ns;
	derive(lane);
}

static bool has_moved(uint64_t told, uint64_t estimate)
{
	return 8 * estimate < 7 * told || 8 * estimate > 9 * told;
}

void sluice_rc_costs_tell(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair)
{
	const struct sluice_rc_measured *known = pair->told.type ? &pair->told : &lane->nominal;

	pair->finished_requests++;
	if (pair->finished_requests %
	    (pair->finished_requests <= FIRST_REQUESTS ? FIRST_TELL_EVERY : TELL_EVERY))
		return;
	if (!has_moved(known->ps_per_byte, lane->costs.copy_ps_per_byte) &&
	    !has_moved(known->round_trip_ns, lane->round_trip_ns))
		return;
	pair->told = estimates(lane);
	lane->base.tell(&pair->path, &pair->told, sizeof(pair->told), 0);
}

bool sluice_rc_costs_hear(struct sluice_rc_lane *lane, const uint8_t *control, size_t len)
{
	struct sluice_rc_measured measured;

	if (len != sizeof(measured))
		return false;
	memcpy(&measured, control, len);
	if (!measured.ps_per_byte || !measured.round_trip_ns ||
	    measured.round_trip_ns > SLUICE_SECOND)
		return false;
	/* A cost of 0 means that RC is off here. */
	if (!lane->costs.copy_ps_per_byte)
		return true;
	lane->costs.copy_ps_per_byte = measured.ps_per_byte;
	lane->round_trip_ns = measured.round_trip_ns;
	derive(lane);
	return true;
}

void sluice_rc_costs_copied(struct sluice_rc_lane *lane, uint64_t began_ns, size_t len)
{
	uint64_t ps;

	if (len < SLUICE_RC_SHORTEST_TIMED)
		return;
	ps = since(began_ns, sluice_clock_refresh(&lane->env->clock)) * 1000 / len;
	if (ps)
		lane->costs.memcpy_ps_per_byte =
			learn(lane->costs.memcpy_ps_per_byte, ps, ps, UINT16_MAX);
	derive(lane);
}
