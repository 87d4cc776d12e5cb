/* Checks how near a NIC is to the CPUs that serve it: its NUMA node and its interrupts. */
#include <string.h>

#include "base/cpulist.h"
#include "common/files.h"
#include "doctor/exam.h"

struct interrupts {
	unsigned int count, near;
	cpu_set_t targets;
};

static struct interrupts count_interrupts(const struct sluice_exam *exam, const char *device,
					  const cpu_set_t *near)
{
	SLUICE_AUTO_STRINGS struct sluice_strings numbers = { 0 };
	struct interrupts interrupts = { 0 };

	sluice_folder_list(&numbers, "[0-9]*", "%s/msi_irqs", device);
	for (size_t i = 0; i < numbers.count; i++) {
		SLUICE_AUTO_FREE char *list = sluice_file_text("%s/proc/irq/%s/smp_affinity_list",
							       exam->root, numbers.items[i]);
		cpu_set_t cpus = sluice_cpulist_parse(list);

		if (!list) /* reserved, but not in use */
			continue;
		interrupts.count++;
		CPU_OR(&interrupts.targets, &interrupts.targets, &cpus);
		CPU_AND(&cpus, &cpus, near);
		interrupts.near += !!CPU_COUNT(&cpus);
	}
	return interrupts;
}

static void check_interrupts(struct sluice_exam *exam, const char *name, const char *device,
			     const char *near_list)
{
	cpu_set_t near = sluice_cpulist_parse(near_list);
	struct interrupts seen = count_interrupts(exam, device, &near);
	const char *effect;

	if (!seen.count)
		return;
	if (CPU_COUNT(&seen.targets) == 1 && seen.count > 2 && exam->cpus > 2) {
		sluice_exam_find(exam, SLUICE_SLOW, "interrupts", "%s: all %u go to one CPU", name,
				 seen.count);
		effect = "that CPU limits the node's UDP traffic and wake-ups, and its rank holds "
			 "up the job";
	} else if (2 * (uint64_t)seen.near < sluice_min(seen.count, CPU_COUNT(&near))) {
		/* A driver with a queue for every CPU rightly has far ones too. */
		sluice_exam_find(exam, SLUICE_SLOW, "interrupts",
				 "%s: only %u of %u go to CPUs near the NIC", name, seen.near,
				 seen.count);
		effect = "packets and completions cross between NUMA nodes";
	} else {
		sluice_exam_find(exam, SLUICE_FINE, "interrupts", "%s: %u, over %d CPUs", name,
				 seen.count, CPU_COUNT(&seen.targets));
		return;
	}
	sluice_exam_advise(
		exam, effect,
		"irqbalance --oneshot, or give each interrupt in /sys/bus/pci/devices/%s/msi_irqs "
		"its own CPU out of %s in /proc/irq/N/smp_affinity_list",
		basename(device), near_list && *near_list ? near_list : "all");
}

void sluice_check_locality(struct sluice_exam *exam, const char *name, const char *device)
{
	long node = sluice_file_number(-1, "%s/numa_node", device);
	SLUICE_AUTO_FREE char *near =
		sluice_file_text("%s/sys/devices/system/node/node%ld/cpulist", exam->root, node);

	if (near && *near) {
		sluice_exam_find(exam, SLUICE_FINE, "numa", "%s: on node %ld, with CPUs %s", name,
				 node, near);
	} else if (near) {
		sluice_exam_find(exam, SLUICE_SLOW, "numa",
				 "%s: on node %ld, which has no CPU online", name, node);
		sluice_exam_advise(
			exam, "all of its traffic crosses between NUMA nodes",
			"bring that node's CPUs online, or move the card to another socket's slot");
	} else if (exam->numa_nodes > 1 && !exam->is_virtual) {
		sluice_exam_find(exam, SLUICE_SLOW, "numa",
				 "%s: the firmware does not say which of %u nodes it is on", name,
				 exam->numa_nodes);
		sluice_exam_advise(
			exam, "ranks cannot find their nearest NIC, nor place buffers near it",
			"update the BIOS, or echo NODE >/sys/bus/pci/devices/%s/numa_node",
			basename(device));
	} else {
		sluice_exam_find(exam, SLUICE_FINE, "numa", "%s: %s", name,
				 exam->numa_nodes > 1 ? "the hypervisor gives it no node" :
							"the host has one node");
	}
	check_interrupts(exam, name, device, near);
}
