/* The line of counters that FI_SLUICE_STATS asks for. */
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "ofi/objects.h"

#define BYTES_PER_COUNTER 48

void sluice_stats_print(const struct sluice_ep *ep)
{
	char line[256 + SLUICE_MAX_RAILS * sizeof(ep->domain->rails->name) +
		  sizeof(struct sluice_counters) / sizeof(uint64_t) * BYTES_PER_COUNTER];
	const struct sluice_addr *addr = &ep->env.addr;
	int len = sprintf(line, "sluice: rank=%d pid=%d device=%s", sluice_addr_rank(addr),
			  (int)addr->pid, ep->env.rail_count ? ep->devices[0]->info.name : "none");

	for (int rail = 1; rail < ep->env.rail_count; rail++)
		len += sprintf(line + len, ",%s", ep->devices[rail]->info.name);
#define X(name)                                                               \
	len += snprintf(line + len, BYTES_PER_COUNTER, " " #name "=%" PRIu64, \
			ep->env.counters.name);
	SLUICE_COUNTERS(X)
#undef X
	line[len++] = '\n';
	while (write(STDERR_FILENO, line, len) < 0 && errno == EINTR)
		;
}
