#include "mem/buffers.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"

#include "base/log.h"

#define SMALLEST_LOG2 6
#define LARGEST (4 * SLUICE_MIB)
#define SPARE_LIMIT (8 * SLUICE_MIB)
#define DISCARD_FROM (64 * SLUICE_KIB)

/* Four classes to each power of two, so at most a fifth of a buffer is waste. */
static unsigned int size_class(size_t *len)
{
	unsigned int log2;

	if (*len <= 1 << SMALLEST_LOG2) {
		*len = 1 << SMALLEST_LOG2;
		return 0;
	}
	log2 = 63 - __builtin_clzl(*len - 1);
	*len = sluice_align(*len, (size_t)1 << (log2 - 2));
	return 4 * (log2 - SMALLEST_LOG2) + (*len >> (log2 - 2)) - 4;
}

static size_t class_len(unsigned int kind)
{
	return (size_t)(4 + kind % 4) << (kind / 4 + SMALLEST_LOG2 - 2);
}

void *sluice_buffer_get(struct sluice_buffers *buffers, size_t len)
{
	void **spare, *buffer;
	unsigned int kind;

	if (len > LARGEST)
		return malloc(len);
	kind = size_class(&len);
	spare = buffers->spare[kind] ? &buffers->spare[kind] : &buffers->stale[kind];
	buffer = *spare;
	if (!buffer)
		return malloc(len);
	*spare = *(void **)buffer;
	buffers->spare_bytes -= len;
	return buffer;
}

bool sluice_buffers_have(const struct sluice_buffers *buffers, size_t len)
{
	unsigned int kind = len > LARGEST ? SLUICE_BUFFER_CLASSES : size_class(&len);

	return kind < SLUICE_BUFFER_CLASSES && (buffers->spare[kind] || buffers->stale[kind]);
}

/* Discards a large buffer's pages first: malloc keeps those of a free block below any in use. */
static void give_back(void *buffer, size_t len)
{
	size_t page = (size_t)getpagesize(), skip = -(uintptr_t)buffer % page;

	if (len >= DISCARD_FROM)
		madvise((char *)buffer + skip, (len - skip) / page * page, MADV_DONTNEED);
	free(buffer);
}

static SLUICE_NOINLINE void drop_stale(struct sluice_buffers *buffers)
{
	for (unsigned int kind = 0; kind < SLUICE_BUFFER_CLASSES; kind++) {
		while (buffers->stale[kind]) {
			void *buffer = buffers->stale[kind];

			buffers->stale[kind] = *(void **)buffer;
			buffers->spare_bytes -= class_len(kind);
			give_back(buffer, class_len(kind));
		}
	}
	buffers->any_stale = false;
}

static bool has_room(struct sluice_buffers *buffers, size_t len)
{
	if (likely(buffers->spare_bytes + len <= SPARE_LIMIT))
		return true;
	if (buffers->any_stale)
		drop_stale(buffers);
	return buffers->spare_bytes + len <= SPARE_LIMIT;
}

void sluice_buffer_put(struct sluice_buffers *buffers, void *buffer, size_t len)
{
	void **spare;

	if (len > LARGEST || !has_room(buffers, len)) {
		free(buffer);
		return;
	}
	spare = &buffers->spare[size_class(&len)];
	*(void **)buffer = *spare;
	*spare = buffer;
	buffers->spare_bytes += len;
}

static void age(struct sluice_buffers *buffers)
{
	drop_stale(buffers);
	memcpy(buffers->stale, buffers->spare, sizeof(buffers->stale));
	memset(buffers->spare, 0, sizeof(buffers->spare));
	buffers->any_stale = buffers->spare_bytes;
}

/* Sizes that were needed once would otherwise fill the pool, and leave no room for those in use. */
void sluice_buffers_sweep(struct sluice_buffers *buffers, uint64_t now_ns)
{
	if (now_ns < buffers->sweep_ns)
		return;
	buffers->sweep_ns = now_ns + SLUICE_SECOND;
	age(buffers);
}

void sluice_buffers_free(struct sluice_buffers *buffers)
{
	age(buffers);
	drop_stale(buffers);
}

SLUICE_COLD void sluice_log_waiting_for_memory(void)
{
	sluice_log_once("out of memory, so messages wait; raise the memory limit");
}
