/*
 * Runs a traced job again in a model, with other protocols. Costing messages one by one cannot
 * tell whether a rank that is freed sooner gains anything, or merely waits somewhere else.
 */
#pragma once

#include "tune/classes.h"

struct sluice_scripted_message {
	uint32_t member[2]; /* the receiver, then the sender */
	uint32_t class;
	uint32_t chunks;	  /* that a bulk needs, each waiting for room */
	uint8_t traced, fallback; /* protocols: as traced, and where the plan's cannot apply */
	uint8_t possible;	  /* a bit for each protocol */
	bool confirmed, one_sided, offloaded;
	bool shares;	   /* a receiver that is waiting anyway does half of a write */
	bool acknowledged; /* a bulk's buffer is free only once the receiver has it all */
	int64_t call_ns[2], latency_ns, memcpy_ns, hybrid_ns, bulk_ns, one_sided_ns;
};

/* An end is 2 * its message's index, plus 1 for the send. */
struct sluice_script_step {
	int64_t compute_ns; /* before it */
	uint32_t end;
	bool waits;  /* for the end; otherwise it posts it */
	bool joined; /* the next step belongs to the same wait */
};

/* What each endpoint did, with the time inside the provider taken out. */
struct sluice_script {
	struct sluice_scripted_message *messages;
	struct sluice_script_step *steps;
	uint32_t *first; /* member m has steps first[m] to first[m + 1] - 1 */
	size_t message_count, member_count;
	double traced_inside_ns; /* what was taken out */
};

/* Of a long trace it takes a few stretches, spread evenly. */
void sluice_script_make(struct sluice_script *script, struct sluice_classes *classes);
void sluice_script_free(struct sluice_script *script);
/* About how many bytes making one takes. */
uint64_t sluice_script_memory(const struct sluice_timeline *timeline);

/*
 * Whether waiting for something that has already completed makes progress depends on the MPI, and
 * a trace does not tell. So a job is replayed both ways.
 */
enum sluice_manner {
	SLUICE_POLLS_ALWAYS,
	SLUICE_POLLS_WHEN_BLOCKED,
	SLUICE_MANNERS
};

struct sluice_replay_outcome {
	double inside_ns[SLUICE_MANNERS]; /* over all members */
	size_t unfinished;		  /* members that would wait for ever */
	size_t effort;			  /* events that it took to find out */
};

/* Each class goes by its rule's protocol, or as it was traced. */
struct sluice_replay_outcome sluice_replay(const struct sluice_script *script,
					   const struct sluice_class *classes);
