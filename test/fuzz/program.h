/*
 * The application on the two simulated ranks of the packet target: it posts what the input says,
 * and checks that the engine keeps to the memory that it was lent.
 */
#pragma once

#include "../sim/world.h"
#include "fuzz.h"

#define PROGRAM_RANKS 2

/* `secret` fills the regions that peers may not read, so it must never be seen in a packet. */
void program_start(uint64_t secret);
/* After the ranks have closed. */
void program_finish(void);

void program_send(struct sim_rank *rank, struct fuzz_input *input);
void program_receive(struct sim_rank *rank, struct fuzz_input *input);
void program_cancel(struct sim_rank *rank, struct fuzz_input *input);
void program_access(struct sim_rank *rank, struct fuzz_input *input);

/* Shows every buffer and region of the rank. */
void program_visit(const struct sim_rank *rank, void (*visit)(const void *memory, size_t len));

static inline struct sim_rank *program_other(const struct sim_rank *rank)
{
	return &sim_world.ranks[!rank->number];
}
