/* Cuts a layout into what mlx5's indirect keys can describe. Arithmetic only: no device. */
#pragma once

#include "mem/layout.h"

/* As many entries as fit in one work request, with room to spare on every mlx5 device. */
#define SLUICE_UMR_ENTRIES 32

struct sluice_umr_entry {
	uint64_t addr;
	uint32_t len, lkey;
};

/* One key: a list of entries, or entries that are all repeated at one stride. */
struct sluice_umr_leaf {
	uint32_t repeat; /* 0 for a list */
	uint32_t stride;
	uint32_t first, count; /* of the plan's entries */
	uint32_t len;
};

/* With several leaves, one more key lists them. */
struct sluice_umr_plan {
	uint32_t leaf_count, entry_count;
	struct sluice_umr_leaf leaves[SLUICE_UMR_ENTRIES];
	struct sluice_umr_entry entries[SLUICE_UMR_ENTRIES * SLUICE_UMR_ENTRIES];
};

/*
 * `lkeys` has one key for each of the layout's iovecs, or one for its whole extent. False if the
 * layout is too long or has too many irregular blocks.
 */
bool sluice_umr_plan(struct sluice_umr_plan *plan, const struct sluice_layout *layout,
		     const uint32_t *lkeys);
