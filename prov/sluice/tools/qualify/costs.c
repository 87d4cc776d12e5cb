/* The fourth stage: has each NIC's basic operations timed. */
#include <string.h>

#include "qualify/trial.h"

/* A healthy step takes a second, and no verdict depends on it. */
#define LIMIT_S 30

/* Returns false if the rail has no such turn, or if it failed. */
static bool take_turn(struct sluice_trial *trial, struct sluice_rail *rail, unsigned int turn)
{
	SLUICE_AUTO_GROUP struct sluice_group ends =
		sluice_rail_sample(rail, rail->site_count > 1 ? 1 : 2);
	SLUICE_AUTO_FREE char *title = sluice_rail_title(trial, rail, "NIC costs");
	bool any = false, done;

	for (size_t i = 0; i < ends.count; i++) {
		bool measures = i < rail->site_count && rail->sites[i].ordinal == turn;

		ends.members[i]->args[SLUICE_TIMING_MEASURES] = measures;
		any |= measures;
	}
	if (!any)
		return false;
	done = sluice_rail_step(trial, rail, title, SLUICE_JOB_TIMING, &ends, "", LIMIT_S);
	/* The stage before has judged RC, and jobs may well run without it. */
	if (!done)
		trial->verdicts[trial->verdict_count - 1].outcome = SLUICE_UNTESTED;
	for (size_t i = 0; i < rail->site_count; i++) {
		if (rail->sites[i].ordinal == turn)
			memcpy(rail->sites[i].costs, ends.members[i]->result.values,
			       sizeof(rail->sites[i].costs));
	}
	return done;
}

/* A host's NICs take turns, in case they share a bus or a driver's lock. */
void sluice_trial_time_nics(struct sluice_trial *trial)
{
	for (size_t i = 0; i < trial->rail_count; i++) {
		unsigned int turn = 0;

		while (!trial->rails[i].broken && take_turn(trial, &trial->rails[i], turn))
			turn++;
	}
}
