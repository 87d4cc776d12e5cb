/* A clock that stands still until the test moves its `now_ns`. */
#pragma once

#include "base/clock.h"

static inline uint64_t read_still_clock(struct sluice_clock *clock)
{
	return clock->now_ns;
}
