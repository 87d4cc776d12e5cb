#include "mem/long_copy.h"

#include <string.h>

#ifdef __x86_64__
#include <immintrin.h>

#define WITH_AVX2 __attribute__((target("avx2")))

static inline WITH_AVX2 void copy_line(char *to, const char *from)
{
	__m256i low = _mm256_loadu_si256((const void *)from);
	__m256i high = _mm256_loadu_si256((const void *)(from + sizeof(low)));

	_mm256_storeu_si256((void *)to, low);
	_mm256_storeu_si256((void *)(to + sizeof(low)), high);
}

/* The first and last steps overlap their neighbours, so that the others store whole lines. */
static WITH_AVX2 void copy_lines(char *to, const char *from, size_t len)
{
	size_t last = len - SLUICE_CACHE_LINE;

	copy_line(to, from);
	for (size_t at = SLUICE_CACHE_LINE - (uintptr_t)to % SLUICE_CACHE_LINE; at < last;
	     at += SLUICE_CACHE_LINE)
		copy_line(to + at, from + at);
	copy_line(to + last, from + last);
}
#endif

void sluice_copy_long(void *to, const void *from, size_t len)
{
#ifdef __x86_64__
	bool apart =
		(uintptr_t)to - (uintptr_t)from >= len && (uintptr_t)from - (uintptr_t)to >= len;

	if (apart && sluice_cpu_is_amd() && __builtin_cpu_supports("avx2")) {
		copy_lines(to, from, len);
		return;
	}
#endif
	memmove(to, from, len);
}
