/* Sets of CPUs, as the kernel writes them: "0-3,8". */
#pragma once

#include <sched.h>
#include <stdlib.h>

#include "base/compiler.h"

/* NULL gives the empty set. */
static inline cpu_set_t sluice_cpulist_parse(const char *text)
{
	cpu_set_t set;
	char *end;

	CPU_ZERO(&set);
	for (; text && *text; text = *end == ',' ? end + 1 : NULL) {
		unsigned long first = strtoul(text, &end, 10), last = first;

		if (end == text)
			break;
		if (*end == '-')
			last = strtoul(end + 1, &end, 10);
		for (; first <= last && first < CPU_SETSIZE; first++)
			CPU_SET(first, &set);
	}
	return set;
}
