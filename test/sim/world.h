/*
 * A simulated job: nodes with their transmit pools, and ranks that run the real engine and flow
 * code. A rank that waits is polled whenever something could have changed, as if it were spinning.
 */
#pragma once

#include "heap.h"
#include "lane.h"
#include "port.h"
#include "proto/engine.h"
#include "route/credit/member.h"

enum sim_state {
	SIM_CLOSED,
	SIM_WAITING,   /* in the library, polling */
	SIM_COMPUTING, /* only its progress thread polls, when something wakes that */
	SIM_STOPPED,
	SIM_CLOSING
};

struct sim_rank {
	struct sim_link link, more_links[SIM_MAX_LINKS - 1];
	struct sim_device device, second_device;
	struct sim_event poll, resume;
	enum sim_state state;
	uint64_t since_ns; /* in this state */
	int number;
	struct sluice_env env;
	struct sluice_watchdog watchdog;
	struct sluice_pools pools;
	struct sluice_table regions;
	struct sluice_engine engine;
	struct sluice_comp_queue comp_queue; /* for every kind of operation */
	struct sluice_carrier *flow;	     /* of link 0 */
	struct sluice_carrier *rc;	     /* NULL without the real lane */
	struct sluice_credits *credits, *second_credits;
	void *program; /* the test's */
};

extern struct sim_world {
	/* Set between sim_world_start() and sim_world_open(). */
	struct sluice_settings settings;
	uint32_t credits; /* of each node; 0 is unlimited */
	uint32_t first_seq;
	bool devices;	 /* control operations cost commands, and the RC lane is the real one */
	bool two_rails;	 /* with `devices`: link 1 has a NIC, a pool and a lane of its own */
	bool hides_rail; /* addresses leave that one out, as they do beside UDP */
	bool shm;	 /* the ranks of a node talk by shared memory */
	size_t job_size; /* as the ranks believe it, if more than it is */
	/* Of a computing rank: no tick wakes it, nor a watchdog with a longer grace than this. */
	uint64_t longest_grace_ns;
	void (*polled)(struct sim_rank *rank); /* after each poll of a waiting rank; may post */
	void (*closed)(struct sim_rank *rank); /* just before its engine goes */

	int node_count, rank_count;
	struct sim_node *nodes; /* and after them their second NICs */
	struct sluice_pool **pools;
	struct sim_rank *ranks;
	struct sim_rank *running; /* whose turn it is, if anyone's */

	int log_lines;
	char last_line[1024];
} sim_world;

/* Resets the clock, the network, the lanes and the settings. */
void sim_world_start(uint64_t seed);
void sim_world_open(int nodes, int ranks_per_node);
/* Kills the ranks that are left, and checks that nothing leaked. */
void sim_world_finish(void);

/* Sums a counter over the ranks. */
#define sim_world_count(name) sim_world_sum(offsetof(struct sluice_counters, name))
uint64_t sim_world_sum(size_t offset);

/* Starts a new process in the rank's place. */
void sim_rank_open(struct sim_rank *rank);
/* Opens the link of that number, from 1 on. The rank starts with only link 0. */
void sim_rank_add_link(struct sim_rank *rank, uint32_t number);
/* The link's device goes away, and its endpoint is told; or it comes back. */
void sim_rank_fail_link(struct sim_rank *rank, uint32_t number, bool failed);
/* Both end by themselves. */
void sim_rank_compute(struct sim_rank *rank, uint64_t duration_ns);
void sim_rank_stop(struct sim_rank *rank, uint64_t duration_ns);
/* Changes when one of those ends. */
void sim_rank_resume_in(struct sim_rank *rank, uint64_t duration_ns);
/* Drains as fi_close() does, and becomes SIM_CLOSED in its own time. */
void sim_rank_close(struct sim_rank *rank);
void sim_rank_kill(struct sim_rank *rank);
/* Must follow any call to the rank's engine from outside a poll. */
void sim_rank_wake(struct sim_rank *rank);

/* Tagged, contiguous and with a completion; they return what the engine does. */
int sim_send(struct sim_rank *rank, const struct sim_rank *to, uint64_t tag, const void *buffer,
	     size_t len, uint64_t flags);
/* `from` may be NULL. */
int sim_recv(struct sim_rank *rank, const struct sim_rank *from, uint64_t tag, void *buffer,
	     size_t len);

struct sim_completion {
	struct fi_cq_tagged_entry entry;
	uint64_t source;
	size_t olen;
	int err;
};

bool sim_rank_read(struct sim_rank *rank, struct sim_completion *completion);
