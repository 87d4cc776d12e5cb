#include "base/host.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/table.h"

uint32_t sluice_host_machine(void)
{
	int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
	char text[65] = "";
	uint32_t hash = 0;

	if (fd < 0 || read(fd, text, sizeof(text) - 1) <= 0)
		gethostname(text, sizeof(text) - 1);
	if (fd >= 0)
		close(fd);
	for (const char *c = text; *c; c++)
		hash = sluice_hash((uint64_t)hash << 8 | (uint8_t)*c);
	return hash;
}

static int first_number(const char *const *variables)
{
	for (; *variables; variables++) {
		const char *text = getenv(*variables);
		char *end;
		long number = text ? strtol(text, &end, 10) : -1;

		if (number >= 0 && number < INT32_MAX && end != text)
			return (int)number;
	}
	return -1;
}

/* Slurm lists every node's count, as in "192(x3),64". */
static unsigned int slurm_local_ranks(void)
{
	char *text = getenv("SLURM_STEP_TASKS_PER_NODE");
	long node = first_number((const char *const[]){ "SLURM_NODEID", NULL });

	while (text) {
		long count = strtol(text, &text, 10);

		node -= strncmp(text, "(x", 2) ? 1 : strtol(text + 2, &text, 10);
		if (node < 0)
			return count > 0 && count < INT32_MAX ? (unsigned int)count : 0;
		text = strchr(text, ',');
		if (text)
			text++;
	}
	return 0;
}

unsigned int sluice_host_local_ranks(void)
{
	int count = first_number((const char *const[]){
		"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "PALS_LOCAL_SIZE", NULL });

	return count > 0 ? (unsigned int)count : slurm_local_ranks();
}

int sluice_host_local_rank(void)
{
	return first_number((const char *const[]){ "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID",
						   "PALS_LOCAL_RANKID", "SLURM_LOCALID", NULL });
}

int sluice_host_rank(void)
{
	return first_number((const char *const[]){ "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK",
						   "SLURM_PROCID", NULL });
}

int sluice_host_ranks(void)
{
	return first_number((const char *const[]){ "OMPI_COMM_WORLD_SIZE", "PMI_SIZE",
						   "SLURM_STEP_NUM_TASKS", NULL });
}

/*
 * The launcher's process ID, or 0 if unknown. A launcher gives each rank a process group, which
 * holds any wrapper script too, so the launcher is the parent of the group's leader.
 */
static pid_t launcher_pid(void)
{
	char path[32], text[256] = "", *name_end;
	int fd;

	if (sluice_host_rank() < 0 || getpgrp() == getpid())
		return getppid();
	sprintf(path, "/proc/%d/stat", getpgrp());
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return 0;
	name_end = read(fd, text, sizeof(text) - 1) > 0 ? strrchr(text, ')') : NULL;
	close(fd);
	return name_end && strlen(name_end) > strlen(") S ") ?
		       (pid_t)strtol(name_end + strlen(") S "), NULL, 10) :
		       0;
}

unsigned int sluice_host_cpus(void)
{
	pid_t launcher = launcher_pid();
	cpu_set_t own, launchers;

	if (!launcher || sched_getaffinity(0, sizeof(own), &own) ||
	    sched_getaffinity(launcher, sizeof(launchers), &launchers))
		return (unsigned int)sysconf(_SC_NPROCESSORS_ONLN);
	CPU_OR(&own, &own, &launchers);
	return CPU_COUNT(&own);
}

static bool read_urandom(uint64_t *value)
{
	int fd = open("/dev/urandom", O_RDONLY | O_CLOEXEC);
	bool whole = fd >= 0 && read(fd, value, sizeof(*value)) == sizeof(*value);

	if (fd >= 0)
		close(fd);
	return whole;
}

/*
 * A sandbox may deny both getrandom() and /dev/urandom. AT_RANDOM cannot be the fallback, since
 * that would leak the stack canary.
 */
uint64_t sluice_host_random(void)
{
	uint64_t value = 0;

	if (getrandom(&value, sizeof(value), GRND_NONBLOCK) != sizeof(value) &&
	    !read_urandom(&value))
		value = (sluice_monotonic_ns() ^ (uint64_t)getpid() << 40) * 0x9e3779b97f4a7c15;
	return value ? value : 1;
}
