#include "mem/outbound.h"

#include <string.h>

#ifdef __x86_64__
#include <emmintrin.h>
#endif

#define WINDOWS_PER_TRIAL 32
/* A fill that takes longer was preempted, or took page faults. */
#define MOST_NS_PER_BYTE 1

/* The partial lines at the two ends go through the cache, since bypassing it would be slow. */
void sluice_copy_bypassing(void *to, const void *from, size_t len)
{
	size_t at = sluice_min(-(uintptr_t)to % SLUICE_CACHE_LINE, len);

	memcpy(to, from, at);
#ifdef __x86_64__
	for (size_t end = len - (len - at) % SLUICE_CACHE_LINE; at < end; at += sizeof(__m128i))
		_mm_stream_si128((void *)((char *)to + at),
				 _mm_loadu_si128((const void *)((const char *)from + at)));
#endif
	memcpy((char *)to + at, (const char *)from + at, len - at);
}

/* Bypassing must win clearly, because its reader then has to fetch every line from memory. */
static bool bypassing_pays(const struct sluice_outbound *outbound)
{
	return outbound->ps_per_byte[true] &&
	       outbound->ps_per_byte[false] > 3 * outbound->ps_per_byte[true] / 2;
}

static void end_window(struct sluice_outbound *outbound)
{
	outbound->ps_per_byte[outbound->bypassing] =
		1 + (uint64_t)outbound->timed_ns * 1000 / sluice_max(outbound->timed_bytes, 1);
	outbound->buffers = 0;
	outbound->timed_bytes = outbound->timed_ns = 0;
	outbound->bypassing = bypassing_pays(outbound);
	if (!outbound->ps_per_byte[true] || ++outbound->windows == WINDOWS_PER_TRIAL) {
		outbound->windows = 0;
		outbound->bypassing = !outbound->bypassing;
	}
}

void sluice_outbound_filled(struct sluice_outbound *outbound, uint32_t len, uint64_t ns)
{
#ifdef __x86_64__
	if (outbound->bypassing)
		_mm_sfence();
#endif
	if (sluice_outbound_is_timed(outbound)) {
		outbound->timed_bytes += len;
		outbound->timed_ns += sluice_min(ns, (uint64_t)len * MOST_NS_PER_BYTE);
	}
	if (++outbound->buffers == SLUICE_OUTBOUND_WINDOW)
		end_window(outbound);
}
