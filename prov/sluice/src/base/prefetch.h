/* Asking for a cache line that is about to be written. */
#pragma once

#include "base/compiler.h"

#if defined(__x86_64__)
#include <cpuid.h>

/* In a virtual machine this takes microseconds. */
static inline bool sluice_can_prefetch_to_write(void)
{
	unsigned int unused, features = 0;

	return __get_cpuid(0x80000001, &unused, &unused, &features, &unused) &&
	       features & bit_PRFCHW;
}

static inline void sluice_prefetch_to_write(const char *line)
{
	__asm__("prefetchw %0" : : "m"(*line));
}
#else
static inline bool sluice_can_prefetch_to_write(void)
{
	return true;
}

static inline void sluice_prefetch_to_write(const char *line)
{
	__builtin_prefetch(line, 1);
}
#endif
