/* The order in which a process prefers the usable devices. */
#pragma once

#include "base/topology.h"
#include "link/verbs/verbs.h"

/* With fewer `local_ranks` than equal devices, marks those as rails. It is 0 or less if unknown. */
void sluice_device_order(struct sluice_device_info *infos, int count,
			 const struct sluice_topology *topology, unsigned int local_rank,
			 int local_ranks);
