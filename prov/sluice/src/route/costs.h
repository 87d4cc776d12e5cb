/* What a way to a peer costs, for the chooser: estimates at first, and then what is measured. */
#pragma once

#include "base/compiler.h"

struct sluice_costs {
	uint32_t latency_ns;
	uint32_t bulk_ps_per_byte;
	uint32_t copy_ps_per_byte; /* 0 where there is no one-sided copy */
	uint32_t copy_setup_ns;
	uint16_t memcpy_ps_per_byte; /* 0 unless one has been timed */
	/* Cost per block of a one-sided copy; 0 where that end must be contiguous. */
	uint16_t local_block_ns, remote_block_ns, window_block_ns;
	/* If set, a device does one-sided copies; otherwise they finish inside copy(). */
	bool offloaded;
	bool posting_blocks; /* a software device, which does most of a copy inside the call */
	/*
	 * A one-sided read leaves the source's lines in two caches. If set, its owner pays about as
	 * much again as the read took, when it next fills that buffer.
	 */
	bool slows_rewriting;

	/* Those of transfers that outgrow a core's cache, where they are timed apart. */
	const struct sluice_costs *uncached;

	uint8_t samples;
	uint16_t best_bulk_ps, best_copy_ps; /* what each may cost when it is tried again */
};

/* The longest transfer whose two buffers and staging stay in the cores' own caches. */
#define SLUICE_CACHED_LEN (512 * SLUICE_KIB)

static inline const struct sluice_costs *sluice_costs_for(const struct sluice_costs *costs,
							  uint64_t len)
{
	return len > SLUICE_CACHED_LEN && costs->uncached ? costs->uncached : costs;
}

/* Each takes the time of one transfer, or of a part of it, that was long enough to time. */
void sluice_costs_timed_bulk(struct sluice_costs *costs, size_t len, uint64_t ns);
void sluice_costs_timed_copy(struct sluice_costs *costs, size_t len, uint64_t ns);
