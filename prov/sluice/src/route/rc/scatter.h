/* Lets the device reach a buffer that is not contiguous: by lists of its blocks, or by a window. */
#pragma once

#include "route/rc/lane.h"

/* The registrations of one layout, and its window if it has one. */
struct sluice_rc_scatter;

/* NULL until every block is pinned. Sets layout->scheme, sgl or umr on entry, to what is given. */
struct sluice_rc_scatter *sluice_rc_scatter_get(struct sluice_rc_lane *lane,
						struct sluice_layout *layout);
void sluice_rc_scatter_put(struct sluice_rc_lane *lane, struct sluice_rc_scatter *scatter);

/* Points `work` at up to `len` bytes from `offset`, as many as one request can list. */
void sluice_rc_scatter_list(const struct sluice_rc_lane *lane, struct sluice_rc_scatter *scatter,
			    struct sluice_layout *layout, size_t offset, size_t len,
			    struct sluice_rc_work *work);

/* Exposes a window. Its key has address 0, as no other has, and it holds a scatter. */
int sluice_rc_scatter_expose(struct sluice_rc_lane *lane, const struct sluice_layout *layout,
			     unsigned int rights, struct sluice_exposure *exposure);
