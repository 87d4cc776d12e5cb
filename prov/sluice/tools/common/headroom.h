/* How much more memory this process can get before it is refused, or killed. */
#pragma once

#include <stdint.h>

struct sluice_headroom {
	uint64_t bytes;
	const char *limit; /* the tightest one, for a person */
};

struct sluice_headroom sluice_headroom(void);
