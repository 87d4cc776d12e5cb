#include "sim.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "heap.h"

struct entry {
	uint64_t at_ns, order;
	struct sim_event *event;
};

uint64_t sim_now_ns;
bool sim_tracing;

static struct entry *queue; /* a binary heap, from index 1 */
static uint32_t queued, capacity;
static uint64_t random_state, next_order;

void sim_start(uint64_t seed)
{
	random_state = seed;
	sim_now_ns = SIM_EPOCH_NS;
	sim_tracing = getenv("SIM_TRACE");
}

void sim_finish(void)
{
	sim_check(!queued);
	sim_free(queue);
	queue = NULL;
	capacity = 0;
}

static bool earlier(const struct entry *a, const struct entry *b)
{
	return a->at_ns != b->at_ns ? a->at_ns < b->at_ns : a->order < b->order;
}

static void put(uint32_t place, struct entry entry)
{
	queue[place] = entry;
	entry.event->place = place;
}

static void sift(uint32_t place, struct entry entry)
{
	for (; place > 1 && earlier(&entry, &queue[place / 2]); place /= 2)
		put(place, queue[place / 2]);
	for (uint32_t child; (child = 2 * place) <= queued; place = child) {
		child += child < queued && earlier(&queue[child + 1], &queue[child]);
		if (!earlier(&queue[child], &entry))
			break;
		put(place, queue[child]);
	}
	put(place, entry);
}

void sim_schedule(struct sim_event *event, uint64_t at_ns)
{
	if (queued + 2 > capacity) {
		capacity = 2 * capacity + 64;
		queue = sim_resize(queue, capacity * sizeof(*queue));
	}
	event->at_ns = sluice_max(at_ns, sim_now_ns);
	sift(event->place ? event->place : ++queued,
	     (struct entry){ event->at_ns, next_order++, event });
}

void sim_cancel(struct sim_event *event)
{
	uint32_t place = event->place;

	if (!place)
		return;
	event->place = 0;
	if (place <= --queued)
		sift(place, queue[queued + 1]);
}

bool sim_step(uint64_t until_ns)
{
	struct sim_event *event;

	if (!queued || queue[1].at_ns > until_ns) {
		sim_now_ns = sluice_max(sim_now_ns, until_ns);
		return false;
	}
	event = queue[1].event;
	sim_cancel(event);
	sim_now_ns = event->at_ns;
	event->fire(event);
	return true;
}

void sim_run(uint64_t duration_ns)
{
	uint64_t until_ns = sim_now_ns + duration_ns;

	while (sim_step(until_ns))
		;
}

/* SplitMix64. */
uint64_t sim_random(void)
{
	uint64_t value = random_state += 0x9e3779b97f4a7c15;

	value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
	value = (value ^ value >> 27) * 0x94d049bb133111eb;
	return value ^ value >> 31;
}

static void print(const char *format, va_list args)
{
	fprintf(stderr, "%14.3f us  ", (double)(sim_now_ns - SIM_EPOCH_NS) / SLUICE_US);
	vfprintf(stderr, format, args);
	fputc('\n', stderr);
}

void sim_print(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	print(format, args);
	va_end(args);
}

void sim_fail(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	print(format, args);
	va_end(args);
	abort();
}
