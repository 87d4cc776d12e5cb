/* One run of the property tests: the network that its seed chooses, and the program it plays. */
#pragma once

#include "model.h"

#define TIMEOUT_S 60
#define MOST_RANKS 6

enum trouble {
	FAULTS = 1 << 0,  /* loss, duplication, reordering, full queues, failing copies */
	OUTAGES = 1 << 1, /* partitions, and ranks that compute or are stopped */
	RESTARTS = 1 << 2,
	STARVATION = 1 << 3,
	LINKS = 1 << 4, /* ranks gain links, and links fail, are cut and return */
	PAIRS = 1 << 5, /* the lane is the real one, whose pairs fail, go silent and are evicted */
	SOME = 1 << 6,	/* each seed has only some of the others, and is brief */
	DEPARTURES = 1 << 7,   /* ranks stop calling, and nothing may wait for a timer */
	RAILS = 1 << 8,	       /* the lane is the real one, and ranks have two NICs */
	ALWAYS_LINKS = 1 << 9, /* SOME leaves LINKS in */
};

/* Beside those of enum sluice_protocol, and SLUICE_UNSET. */
enum {
	BY_RUN = SLUICE_PROTOCOLS, /* each seed forces one, or none */
	BY_MESSAGE
};

struct scenario {
	const char *name;
	int protocol;
	unsigned int troubles;
};

/* What the seed has chosen, beside the settings of the simulator. */
struct run {
	unsigned int troubles;
	bool mixed;
	size_t longest;
	uint64_t tags, gap_ns, crossings;
	double receive_share, wildcards;
	struct sim_event heal;
	uint32_t lifeline;	   /* the link that is never lost, once a rank has it */
	uint64_t moved_while_away; /* counts completions while ranks had stopped calling */
};

extern struct run run;

#define ONE_OF(...)                                        \
	({                                                 \
		const double choices_[] = { __VA_ARGS__ }; \
		choices_[sim_below(ARRAY_SIZE(choices_))]; \
	})

/* scenario.c: fills in `run` and the simulator's settings, before the world opens. */
void scenario_choose(const struct scenario *scenario);

/* program.c */
void program_play(int steps);
void program_close_rank(struct sim_rank *rank);
/* Gives each rank the link that is never lost. */
void program_add_lifelines(void);
