/* Searches for the number of datagrams in flight at which loss starts. It sends nothing itself. */
#pragma once

#include "qualify/trial.h"

/* The window to try next, or 0 when the search is over. */
uint32_t sluice_sweep_next(const struct sluice_sweep *sweep);
void sluice_sweep_add(struct sluice_sweep *sweep, const struct sluice_sweep_point *point);

/* Whether even single datagrams mostly failed to arrive, which leaves nothing to search. */
bool sluice_sweep_is_cut_off(const struct sluice_sweep *sweep);
