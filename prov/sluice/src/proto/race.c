/* Races the ways to move a layout against each other: see race.h. */
#include "proto/race.h"

#include <stdlib.h>

#include "base/table.h"

/* Room for some fields to each of a stencil's 26 neighbours. What is crowded out starts afresh. */
#define SETS 64
#define SET_SIZE 4
/* Uses that let the caches settle. The other six cover whole steps of 1, 2 or 3 transfers. */
#define UNTIMED_USES 2
/* A lead of less than one part in this many is noise; one of the second is beyond doubt. */
#define MARGIN 32
#define WIDE_MARGIN 8

#define HEAT_STINTS (SLUICE_RACE_HEATS * SLUICE_WAYS)
#define PROOF SLUICE_WAYS

struct race {
	uint64_t name, last_use;
	uint64_t began_ns;
	uint64_t best_ns[PROOF + 1]; /* the quickest stint, since interruptions only add */
	uint32_t uses;
	enum sluice_way winner;
};

struct sluice_races {
	uint64_t uses;
	struct race sets[SETS][SET_SIZE];
};

static struct race *race_find(struct sluice_races *races, uint64_t name)
{
	struct race *set = races->sets[sluice_hash(name) % SETS], *oldest = set;

	for (struct race *race = set; race < set + SET_SIZE; race++) {
		if (race->name == name)
			return race;
		if (race->last_use < oldest->last_use)
			oldest = race;
	}
	*oldest = (struct race){ .name = name };
	return oldest;
}

static bool beats(const struct race *race, enum sluice_way way, enum sluice_way other)
{
	return race->best_ns[way] + race->best_ns[way] / MARGIN < race->best_ns[other];
}

static bool far_ahead(uint64_t ns, uint64_t other_ns)
{
	return ns + ns / WIDE_MARGIN < other_ns;
}

/* The estimate often takes one of the other two ways. Then that way wins, as it cannot waver. */
static enum sluice_way judge(const struct race *race)
{
	bool direct = race->best_ns[SLUICE_WAY_DIRECT] < race->best_ns[SLUICE_WAY_STAGED];
	enum sluice_way better = direct ? SLUICE_WAY_DIRECT : SLUICE_WAY_STAGED;
	enum sluice_way worse = direct ? SLUICE_WAY_STAGED : SLUICE_WAY_DIRECT;

	if (beats(race, better, SLUICE_WAY_ESTIMATED) ||
	    (beats(race, better, worse) && !beats(race, SLUICE_WAY_ESTIMATED, better)))
		return better;
	return SLUICE_WAY_ESTIMATED;
}

/*
 * Two ends that exchange may judge a close race differently, and mixed ways are slower than either:
 * one end does most of the copying. Both then see the winner fail, and fall back to the same way.
 */
static enum sluice_way confirm(const struct race *race)
{
	uint64_t staged_ns = race->best_ns[SLUICE_WAY_STAGED];
	uint64_t direct_ns = race->best_ns[SLUICE_WAY_DIRECT];

	if (!far_ahead(sluice_min(staged_ns, direct_ns), race->best_ns[PROOF]))
		return race->winner;
	return far_ahead(direct_ns, staged_ns) ? SLUICE_WAY_DIRECT : SLUICE_WAY_STAGED;
}

static void end_stint(struct race *race, uint32_t stint, uint64_t now_ns)
{
	uint64_t *best_ns = &race->best_ns[stint < HEAT_STINTS ? stint % SLUICE_WAYS : PROOF];
	uint64_t ns = now_ns - race->began_ns;

	*best_ns = stint < SLUICE_WAYS || stint == HEAT_STINTS ? ns : sluice_min(*best_ns, ns);
	if (stint + 1 == HEAT_STINTS)
		race->winner = judge(race);
	else if (stint + 1 == SLUICE_RACE_USES / SLUICE_RACE_STINT)
		race->winner = confirm(race);
}

enum sluice_way sluice_race_use(struct sluice_races **races, uint64_t name,
				struct sluice_clock *clock)
{
	struct race *race;
	uint32_t use, stint;

	if (!*races)
		*races = calloc(1, sizeof(**races));
	if (!*races)
		return SLUICE_WAY_ESTIMATED;
	race = race_find(*races, name);
	race->last_use = ++(*races)->uses;
	use = race->uses++ % SLUICE_RACE_PERIOD;
	if (use > SLUICE_RACE_USES)
		return race->winner;
	stint = use / SLUICE_RACE_STINT;
	if (use && !(use % SLUICE_RACE_STINT))
		end_stint(race, stint - 1, sluice_clock_refresh(clock));
	if (use % SLUICE_RACE_STINT == UNTIMED_USES)
		race->began_ns = sluice_clock_refresh(clock);
	return stint < HEAT_STINTS ? stint % SLUICE_WAYS : race->winner;
}
