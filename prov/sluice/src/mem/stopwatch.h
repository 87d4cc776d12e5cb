/* Adds up, for the whole process and only on request, the time that non-contiguous data takes. */
#pragma once

#include <stdatomic.h>

#include "base/compiler.h"

enum sluice_phase {
	SLUICE_PHASE_SERIALIZE,
	SLUICE_PHASE_REGISTER,
	SLUICE_PHASE_PACK,
	SLUICE_PHASES
};

extern atomic_bool sluice_stopwatch_running;

void sluice_stopwatch_start(void);
void sluice_stopwatch_stop(uint64_t sums_ns[SLUICE_PHASES]);

uint64_t sluice_stopwatch_read(void);
void sluice_stopwatch_add(enum sluice_phase phase, uint64_t since_ns);

/* These two go around the work. Phases do not nest. */
static inline uint64_t sluice_phase_begin(void)
{
	bool running = atomic_load_explicit(&sluice_stopwatch_running, memory_order_relaxed);

	return unlikely(running) ? sluice_stopwatch_read() : 0;
}

static inline void sluice_phase_end(enum sluice_phase phase, uint64_t began_ns)
{
	if (unlikely(began_ns))
		sluice_stopwatch_add(phase, began_ns);
}
