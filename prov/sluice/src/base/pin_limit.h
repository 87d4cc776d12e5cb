/* How the memory that an endpoint may pin is divided. The registration cache has its own budget. */
#pragma once

#include "base/compiler.h"

/* In a small job: the verbs link's buffers and rings, RC's bounce buffers, and its queue pairs. */
#define SLUICE_PIN_LIMIT (3 * SLUICE_MIB)
#define SLUICE_PIN_LIMIT_LINK (1920 * SLUICE_KIB)
#define SLUICE_PIN_LIMIT_PAIRS (384 * SLUICE_KIB)
/* Each further rail: the same, but its link keeps its first buffers unless traffic fails over. */
#define SLUICE_PIN_LIMIT_RAIL (1728 * SLUICE_KIB)
/* A large job adds to the receive queue and to the queue pairs, up to this in all. */
#define SLUICE_PIN_LIMIT_LARGE (16 * SLUICE_MIB)
#define SLUICE_SMALL_JOB 32

/* Enough for the 26 neighbours of a cell in a three-dimensional grid, and a reduction tree. */
#define SLUICE_MAX_PAIRS 48
#define SLUICE_MAX_RINGS 26
/* What irdma pins for an RC queue pair; and a pair's message rings with their completions. */
#define SLUICE_PINNED_PER_PAIR (24 * SLUICE_KIB)
#define SLUICE_PINNED_PER_RING (184 * SLUICE_KIB)

struct sluice_pin_extra {
	size_t receive_bytes, pair_bytes;
};

/* What an endpoint may pin beyond SLUICE_PIN_LIMIT, in a job of that many ranks. */
struct sluice_pin_extra sluice_pin_extra(size_t ranks);
