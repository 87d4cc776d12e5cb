/* Times the ways to move a layout, and picks the fastest: see autotune.h. */
#include "proto/choose/autotune.h"

#include <stdlib.h>

#include "base/table.h"

/*
 * A set-associative cache, with room for several fields to each of a stencil's 26 neighbours. An
 * evicted transfer starts tuning again.
 */
#define SETS 64
#define SET_SIZE 4
/*
 * A trial's first uses only warm the caches. The six that are timed cover whole iterations of a
 * program that makes 1, 2 or 3 such transfers in each.
 */
#define UNTIMED_USES 2
/* A lead below 1/MARGIN is noise, and a lead above 1/WIDE_MARGIN is decisive. */
#define MARGIN 32
#define WIDE_MARGIN 8

#define ROUND_TRIALS (SLUICE_AUTOTUNER_ROUNDS * SLUICE_WAYS)
#define PROOF SLUICE_WAYS

struct autotuner {
	uint64_t name, last_use;
	uint64_t began_ns;
	uint64_t best_ns[PROOF + 1]; /* the quickest trial, since interruptions only add time */
	uint32_t uses;
	enum sluice_way winner;
};

struct sluice_autotuners {
	uint64_t uses;
	struct autotuner sets[SETS][SET_SIZE];
};

static struct autotuner *autotuner_find(struct sluice_autotuners *autotuners, uint64_t name)
{
	struct autotuner *set = autotuners->sets[sluice_hash(name) % SETS], *oldest = set;

	for (struct autotuner *autotuner = set; autotuner < set + SET_SIZE; autotuner++) {
		if (autotuner->name == name)
			return autotuner;
		if (autotuner->last_use < oldest->last_use)
			oldest = autotuner;
	}
	*oldest = (struct autotuner){ .name = name };
	return oldest;
}

static bool beats(const struct autotuner *autotuner, enum sluice_way way, enum sluice_way other)
{
	return autotuner->best_ns[way] + autotuner->best_ns[way] / MARGIN <
	       autotuner->best_ns[other];
}

static bool far_ahead(uint64_t ns, uint64_t other_ns)
{
	return ns + ns / WIDE_MARGIN < other_ns;
}

/*
 * The estimate often picks the same as one of the two fixed ways. On such a tie the fixed way wins,
 * because the estimate may change from one use to the next.
 */
static enum sluice_way judge(const struct autotuner *autotuner)
{
	bool direct = autotuner->best_ns[SLUICE_WAY_DIRECT] < autotuner->best_ns[SLUICE_WAY_STAGED];
	enum sluice_way better = direct ? SLUICE_WAY_DIRECT : SLUICE_WAY_STAGED;
	enum sluice_way worse = direct ? SLUICE_WAY_STAGED : SLUICE_WAY_DIRECT;

	if (beats(autotuner, better, SLUICE_WAY_ESTIMATED) ||
	    (beats(autotuner, better, worse) && !beats(autotuner, SLUICE_WAY_ESTIMATED, better)))
		return better;
	return SLUICE_WAY_ESTIMATED;
}

/*
 * The two ends of an exchange may pick different winners when the times are close. That mix is
 * slower than either way, because one end does most of the copying. Both ends then see their winner
 * slow down in the confirming trials, and fall back to the same way.
 */
static enum sluice_way confirm(const struct autotuner *autotuner)
{
	uint64_t staged_ns = autotuner->best_ns[SLUICE_WAY_STAGED];
	uint64_t direct_ns = autotuner->best_ns[SLUICE_WAY_DIRECT];

	if (!far_ahead(sluice_min(staged_ns, direct_ns), autotuner->best_ns[PROOF]))
		return autotuner->winner;
	return far_ahead(direct_ns, staged_ns) ? SLUICE_WAY_DIRECT : SLUICE_WAY_STAGED;
}

static void end_trial(struct autotuner *autotuner, uint32_t trial, uint64_t now_ns)
{
	uint64_t *best_ns = &autotuner->best_ns[trial < ROUND_TRIALS ? trial % SLUICE_WAYS : PROOF];
	uint64_t ns = now_ns - autotuner->began_ns;

	*best_ns = trial < SLUICE_WAYS || trial == ROUND_TRIALS ? ns : sluice_min(*best_ns, ns);
	if (trial + 1 == ROUND_TRIALS)
		autotuner->winner = judge(autotuner);
	else if (trial + 1 == SLUICE_AUTOTUNER_USES / SLUICE_AUTOTUNER_TRIAL)
		autotuner->winner = confirm(autotuner);
}

enum sluice_way sluice_autotuner_use(struct sluice_autotuners **autotuners, uint64_t name,
				     struct sluice_clock *clock)
{
	struct autotuner *autotuner;
	uint32_t use, trial;

	if (!*autotuners)
		*autotuners = calloc(1, sizeof(**autotuners));
	if (!*autotuners)
		return SLUICE_WAY_ESTIMATED;
	autotuner = autotuner_find(*autotuners, name);
	autotuner->last_use = ++(*autotuners)->uses;
	use = autotuner->uses++ % SLUICE_AUTOTUNER_PERIOD;
	if (use > SLUICE_AUTOTUNER_USES)
		return autotuner->winner;
	trial = use / SLUICE_AUTOTUNER_TRIAL;
	if (use && !(use % SLUICE_AUTOTUNER_TRIAL))
		end_trial(autotuner, trial - 1, sluice_clock_refresh(clock));
	if (use % SLUICE_AUTOTUNER_TRIAL == UNTIMED_USES)
		autotuner->began_ns = sluice_clock_refresh(clock);
	return trial < ROUND_TRIALS ? trial % SLUICE_WAYS : autotuner->winner;
}
