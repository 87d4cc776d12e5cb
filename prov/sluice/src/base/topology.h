/* Where this process runs among the machine's NUMA nodes. */
#pragma once

#include <sched.h>

#include "base/compiler.h"

#define SLUICE_MAX_NUMA_NODES 64

struct sluice_topology {
	unsigned int nodes; /* that have CPUs; 0 if sysfs does not tell */
	int home;	    /* the node that holds all of the process's CPUs, or -1 */
	uint32_t distance[SLUICE_MAX_NUMA_NODES]; /* to each node, summed over those CPUs */
};

/* `folder` is laid out like /sys/devices/system/node. */
void sluice_topology_read(struct sluice_topology *topology, const char *folder,
			  const cpu_set_t *cpus);
void sluice_topology_read_own(struct sluice_topology *topology);

/* Only for comparing; an unknown node is the farthest. */
uint32_t sluice_topology_distance(const struct sluice_topology *topology, int node);

/* Which of `ties` equally near devices a rank takes, so that all are used evenly. */
unsigned int sluice_topology_spread(const struct sluice_topology *topology, unsigned int local_rank,
				    unsigned int ties);

/* Asks that untouched pages come from the process's node, or if it spans several, from `node`. */
void sluice_topology_place(void *pages, size_t len, int node);
