#include "host.h"

#include <sys/resource.h>
#include <unistd.h>

#include "mem/monitor.h"
#include "wrap.h"

struct sim_host sim_host;

SIM_WRAP(unsigned int, sluice_host_local_ranks, (void))
{
	return sim_host.local_ranks;
}

SIM_WRAP(int, getrlimit, (int resource, struct rlimit *limit))
{
	if (resource != RLIMIT_MEMLOCK)
		return real_getrlimit(resource, limit);
	*limit = (struct rlimit){ RLIM_INFINITY, RLIM_INFINITY };
	return 0;
}

/* Every rank's cache counts against this one process's share of memory. */
SIM_WRAP(long, sysconf, (int name))
{
	return name == _SC_PHYS_PAGES ? 1L << 40 : real_sysconf(name);
}

int sluice_monitor_join(struct sluice_monitor_reader *reader)
{
	reader->generation = 1;
	return 0;
}

void sluice_monitor_leave(struct sluice_monitor_reader *reader)
{
}

bool sluice_monitor_inherited(const struct sluice_monitor_reader *reader)
{
	return false;
}

int sluice_monitor_watch(struct sluice_span span, struct sluice_span *watched)
{
	*watched = span;
	return 0;
}

bool sluice_monitor_could_watch(struct sluice_span span)
{
	return true;
}

_Atomic uint32_t *sluice_monitor_epoch(void)
{
	static _Atomic uint32_t epoch;

	return &epoch;
}

void sluice_monitor_delay_next(uint32_t delay_ns)
{
}

bool sluice_monitor_next(struct sluice_monitor_reader *reader, struct sluice_span *changed)
{
	return false;
}

enum sluice_monitor_verdict sluice_monitor_probe(uintptr_t address)
{
	return SLUICE_MONITOR_CURRENT;
}
