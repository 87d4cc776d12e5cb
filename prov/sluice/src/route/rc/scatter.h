/* Lets the device reach a non-contiguous buffer: by scatter/gather lists, or by a UMR window. */
#pragma once

#include "route/rc/lane.h"

/* The registrations of one layout, and its window if it has one. */
struct sluice_rc_scatter;

/*
 * Returns NULL until every block is pinned. layout->scheme is SGL or UMR on entry, and on return is
 * the scheme that can actually be used.
 */
struct sluice_rc_scatter *sluice_rc_scatter_get(struct sluice_rc_lane *lane,
						struct sluice_layout *layout);
void sluice_rc_scatter_put(struct sluice_rc_lane *lane, struct sluice_rc_scatter *scatter);

/* Points `work` at up to `len` bytes from `offset`, as many as one request can list. */
void sluice_rc_scatter_list(const struct sluice_rc_lane *lane, struct sluice_rc_scatter *scatter,
			    struct sluice_layout *layout, size_t offset, size_t len,
			    struct sluice_rc_work *work);

/*
 * Exposes the layout through a UMR window. The key's address is 0, which is how unexpose knows that
 * exposure->hold is a scatter.
 */
int sluice_rc_scatter_expose(struct sluice_rc_lane *lane, const struct sluice_layout *layout,
			     unsigned int rights, struct sluice_exposure *exposure);
