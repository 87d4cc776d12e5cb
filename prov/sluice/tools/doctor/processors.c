/* Checks the processors: SMT, frequency governor and idle states. */
#include <string.h>

#include "base/cpulist.h"
#include "common/files.h"
#include "doctor/exam.h"

#define CPUS "%s/sys/devices/system/cpu"
/* Shallow states wake within this; C6 and its kin take from 100 to 800. */
#define WAKE_LIMIT_US 20

struct snapshot {
	unsigned int scaled, not_performance, with_idle_states, sleepy;
	long deepest_us;
	char *governor, *deepest;
};

static void count_governor(struct snapshot *snapshot, const char *cpu)
{
	char *governor = sluice_file_text("%s/cpufreq/scaling_governor", cpu);

	snapshot->scaled += !!governor;
	if (governor && strcmp(governor, "performance") != 0) {
		snapshot->not_performance++;
		free(snapshot->governor);
		snapshot->governor = governor;
	} else {
		free(governor);
	}
}

static void count_idle_states(struct snapshot *snapshot, const char *cpu)
{
	SLUICE_AUTO_STRINGS struct sluice_strings states = { 0 };
	bool sleepy = false;

	sluice_folder_list(&states, "state*", "%s/cpuidle", cpu);
	for (size_t i = 0; i < states.count; i++) {
		SLUICE_AUTO_FREE char *state = sluice_format("%s/cpuidle/%s", cpu, states.items[i]);
		long wake_us = sluice_file_number(0, "%s/latency", state);

		if (wake_us <= WAKE_LIMIT_US || sluice_file_number(0, "%s/disable", state))
			continue;
		sleepy = true;
		if (wake_us > snapshot->deepest_us) {
			snapshot->deepest_us = wake_us;
			free(snapshot->deepest);
			snapshot->deepest = sluice_file_text("%s/name", state);
		}
	}
	snapshot->with_idle_states += !!states.count;
	snapshot->sleepy += sleepy;
}

static bool leads_its_core(const char *cpu, int number)
{
	SLUICE_AUTO_FREE char *siblings = sluice_file_text("%s/topology/thread_siblings_list", cpu);

	return !siblings || strtol(siblings, NULL, 10) == number;
}

static void judge_threads(struct sluice_exam *exam)
{
	if (exam->cpus == exam->cores) {
		sluice_exam_find(exam, SLUICE_FINE, "smt", "%u cores, one thread on each",
				 exam->cores);
		return;
	}
	sluice_exam_find(exam, SLUICE_SLOW, "smt", "%u threads share %u cores", exam->cpus,
			 exam->cores);
	sluice_exam_advise(exam,
			   "a rank that polls takes cycles from the rank on its sibling thread",
			   "echo off >/sys/devices/system/cpu/smt/control, or %s",
			   exam->is_virtual ? "create the VM with one thread a core" :
					      "turn SMT (Hyper-Threading) off in the BIOS");
}

static void judge_governor(struct sluice_exam *exam, const struct snapshot *snapshot)
{
	if (!snapshot->not_performance) {
		sluice_exam_find(exam, SLUICE_FINE, "governor", "%s",
				 snapshot->scaled ? "performance" :
						    "the kernel does not set the clock speed");
		return;
	}
	sluice_exam_find(exam, SLUICE_SLOW, "governor", "%s on %u of %u CPUs", snapshot->governor,
			 snapshot->not_performance, exam->cpus);
	sluice_exam_advise(exam, "cores change speed, and every collective waits for the slowest",
			   "cpupower frequency-set --governor performance");
}

static void judge_idle_states(struct sluice_exam *exam, const struct snapshot *snapshot)
{
	if (!snapshot->sleepy) {
		sluice_exam_find(exam, SLUICE_FINE, "c-states", "%s",
				 snapshot->with_idle_states ? "only shallow ones are enabled" :
							      "the kernel uses none");
		return;
	}
	sluice_exam_find(exam, SLUICE_SLOW, "c-states",
			 "%u of %u CPUs may enter %s, which takes %ld us to leave",
			 snapshot->sleepy, exam->cpus, snapshot->deepest ?: "a deep state",
			 snapshot->deepest_us);
	sluice_exam_advise(
		exam, "a message for a sleeping rank or an interrupt waits that long",
		"cpupower idle-set --disable-by-latency %d, or turn deep C-states off in the BIOS",
		WAKE_LIMIT_US + 1);
}

void sluice_check_processors(struct sluice_exam *exam)
{
	SLUICE_AUTO_FREE char *list = sluice_file_text(CPUS "/online", exam->root);
	SLUICE_AUTO_FREE char *cpuinfo = sluice_file_text("%s/proc/cpuinfo", exam->root);
	SLUICE_AUTO_STRINGS struct sluice_strings nodes = { 0 };
	cpu_set_t online = sluice_cpulist_parse(list);
	struct snapshot snapshot = { 0 };

	sluice_folder_list(&nodes, "node[0-9]*", "%s/sys/devices/system/node", exam->root);
	exam->numa_nodes = nodes.count;
	exam->is_virtual = cpuinfo && strstr(cpuinfo, " hypervisor");
	for (int number = 0; number < CPU_SETSIZE; number++) {
		SLUICE_AUTO_FREE char *cpu = sluice_format(CPUS "/cpu%d", exam->root, number);

		if (!CPU_ISSET(number, &online))
			continue;
		exam->cpus++;
		exam->cores += leads_its_core(cpu, number);
		count_governor(&snapshot, cpu);
		count_idle_states(&snapshot, cpu);
	}
	if (!exam->cpus) {
		sluice_exam_find(exam, SLUICE_NOTE, "smt", "sysfs does not list the CPUs");
		return;
	}
	judge_threads(exam);
	judge_governor(exam, &snapshot);
	judge_idle_states(exam, &snapshot);
	free(snapshot.governor);
	free(snapshot.deepest);
}
