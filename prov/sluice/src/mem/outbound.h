/*
 * Filling buffers that only a device or another core will read. Ordinary stores are usually the
 * quicker way. But each must first invalidate the last reader's copy of its line, and if that
 * reader was a core on another die, stores that bypass the cache are several times quicker. So both
 * ways are timed, over windows of many buffers.
 */
#pragma once

#include "base/compiler.h"

/* A zeroed one starts with ordinary stores. */
struct sluice_outbound {
	bool bypassing;
	uint8_t buffers;	 /* filled in this window */
	uint8_t windows;	 /* since the slower way was last tried */
	uint32_t ps_per_byte[2]; /* by `bypassing`; 0 until timed */
	uint32_t timed_bytes, timed_ns;
};

#define SLUICE_OUTBOUND_WINDOW 64

/* A window's first half is not timed: it finds the lines as the other way has left them. */
static inline bool sluice_outbound_is_timed(const struct sluice_outbound *outbound)
{
	return outbound->buffers >= SLUICE_OUTBOUND_WINDOW / 2;
}

/* As memcpy(), past the cache where the processor can. */
void sluice_copy_bypassing(void *to, const void *from, size_t len);
/*
 * Must be called when a buffer is full, and before it is handed over. It has `len` bytes, at most
 * 64 KiB, which took `ns` if they were timed.
 */
void sluice_outbound_filled(struct sluice_outbound *outbound, uint32_t len, uint64_t ns);
