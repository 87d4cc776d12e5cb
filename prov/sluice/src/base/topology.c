#include "base/topology.h"

#include <linux/mempolicy.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/cpulist.h"
#include "base/sysfs.h"

/* A node's `distance` file has one number for each node that is online. */
static void add_distances(struct sluice_topology *topology, const cpu_set_t *online, char *text,
			  unsigned int cpus)
{
	for (int node = 0; node < SLUICE_MAX_NUMA_NODES; node++) {
		if (CPU_ISSET(node, online))
			topology->distance[node] += cpus * strtoul(text, &text, 10);
	}
}

void sluice_topology_read(struct sluice_topology *topology, const char *folder,
			  const cpu_set_t *cpus)
{
	cpu_set_t online, shared;
	char text[4096];

	*topology = (struct sluice_topology){ .home = -1 };
	sluice_sysfs_read(text, sizeof(text), "%s/online", folder);
	online = sluice_cpulist_parse(text);
	for (int node = 0; node < SLUICE_MAX_NUMA_NODES; node++) {
		if (!CPU_ISSET(node, &online))
			continue;
		sluice_sysfs_read(text, sizeof(text), "%s/node%d/cpulist", folder, node);
		shared = sluice_cpulist_parse(text);
		topology->nodes += CPU_COUNT(&shared) > 0;
		CPU_AND(&shared, &shared, cpus);
		if (!CPU_COUNT(&shared))
			continue;
		if (CPU_EQUAL(&shared, cpus))
			topology->home = node;
		sluice_sysfs_read(text, sizeof(text), "%s/node%d/distance", folder, node);
		add_distances(topology, &online, text, CPU_COUNT(&shared));
	}
}

void sluice_topology_read_own(struct sluice_topology *topology)
{
	cpu_set_t cpus;

	if (sched_getaffinity(0, sizeof(cpus), &cpus))
		CPU_ZERO(&cpus);
	sluice_topology_read(topology, "/sys/devices/system/node", &cpus);
}

uint32_t sluice_topology_distance(const struct sluice_topology *topology, int node)
{
	return node >= 0 && node < SLUICE_MAX_NUMA_NODES ? topology->distance[node] : UINT32_MAX;
}

/*
 * Launchers place ranks on NUMA nodes in blocks or round-robin. With round-robin, a node's ranks
 * differ by multiples of the node count, so `local_rank % ties` would leave some choices unused if
 * the two counts share a factor. The mapping is therefore shifted by one each time that it would
 * repeat.
 */
unsigned int sluice_topology_spread(const struct sluice_topology *topology, unsigned int local_rank,
				    unsigned int ties)
{
	unsigned int nodes = sluice_max(topology->nodes, 1), period = nodes;

	while (period % ties)
		period += nodes;
	if (period == nodes * ties)
		return local_rank % ties;
	return (local_rank + local_rank / period) % ties;
}

void sluice_topology_place(void *pages, size_t len, int node)
{
	struct sluice_topology topology;
	uint64_t mask;

	sluice_topology_read_own(&topology);
	if (topology.home >= 0)
		node = topology.home;
	if (topology.nodes < 2 || node < 0 || node >= SLUICE_MAX_NUMA_NODES)
		return;
	/* Where a sandbox refuses this, first touch gives nearly the same. */
	mask = (uint64_t)1 << node;
	syscall(SYS_mbind, pages, len, MPOL_PREFERRED, &mask, SLUICE_MAX_NUMA_NODES + 1UL, 0);
}
