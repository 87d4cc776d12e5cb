/*
 * Copies of many pages. From about 2 KiB on, glibc's memcpy() uses "rep movsb", which on AMD
 * processors can be many times slower than its vector loop; only recent releases avoid it there.
 */
#pragma once

#include "mem/layout.h"

/* The most that one memcpy() should be given. */
static inline size_t sluice_copy_step(void)
{
#ifdef __x86_64__
	if (__builtin_cpu_is("amd"))
		return 2 * SLUICE_KIB;
#endif
	return SIZE_MAX;
}

static inline void sluice_gather_long(struct sluice_layout *layout, size_t offset, void *to,
				      size_t len)
{
	size_t step = layout->kind == SLUICE_CONTIGUOUS ? sluice_copy_step() : len;

	for (size_t done = 0, piece; done < len; done += piece) {
		piece = sluice_min(len - done, step);
		sluice_layout_gather(layout, offset + done, (char *)to + done, piece);
	}
}

static inline void sluice_scatter_long(struct sluice_layout *layout, size_t offset,
				       const void *from, size_t len)
{
	size_t step = layout->kind == SLUICE_CONTIGUOUS ? sluice_copy_step() : len;

	for (size_t done = 0, piece; done < len; done += piece) {
		piece = sluice_min(len - done, step);
		sluice_layout_scatter(layout, offset + done, (const char *)from + done, piece);
	}
}
