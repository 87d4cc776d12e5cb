/* The simulator's core: a virtual clock, an event queue and seeded chance. One runs at a time. */
#pragma once

#include "base/clock.h"

/* Not 0, which the code under test may take to mean "never happened". */
#define SIM_EPOCH_NS (1000 * SLUICE_SECOND)

/* A zeroed event is not scheduled. */
struct sim_event {
	void (*fire)(struct sim_event *event);
	uint64_t at_ns;
	uint32_t place; /* in the queue, from 1 */
};

extern uint64_t sim_now_ns;

void sim_start(uint64_t seed);
/* Every event must have fired or been cancelled. */
void sim_finish(void);

/* Moves the event if it is scheduled already. Equal times fire in the order of scheduling. */
void sim_schedule(struct sim_event *event, uint64_t at_ns);
void sim_cancel(struct sim_event *event);

/* Fires the next event that is due by `until_ns`; or else moves the clock there and says false. */
bool sim_step(uint64_t until_ns);
void sim_run(uint64_t duration_ns);

uint64_t sim_random(void);

static inline uint64_t sim_below(uint64_t limit)
{
	return limit ? sim_random() % limit : 0;
}

static inline bool sim_chance(double probability)
{
	return probability > 0 && (double)(sim_random() >> 11) < probability * 0x1p53;
}

/* Aborts, saying when and why. */
_Noreturn void sim_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

#define sim_check(condition)                                                   \
	do {                                                                   \
		if (!(condition))                                              \
			sim_fail("%s:%d: %s", __FILE__, __LINE__, #condition); \
	} while (0)

/* With SIM_TRACE in the environment, tells what happens, with the time. */
extern bool sim_tracing;
void sim_print(const char *format, ...) __attribute__((format(printf, 1, 2)));

#define sim_trace(...)                          \
	do {                                    \
		if (sim_tracing)                \
			sim_print(__VA_ARGS__); \
	} while (0)
