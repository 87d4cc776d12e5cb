/* Small helpers that the compiler provides. */
#pragma once

#include <assert.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "wire structs are used in host order");

#define likely(x) __builtin_expect(!!(x), 1)
#define unlikely(x) __builtin_expect(!!(x), 0)
#define sluice_assume(x) ((x) ? (void)0 : __builtin_unreachable())
#define SLUICE_COLD __attribute__((cold, noinline))
#define SLUICE_NOINLINE __attribute__((noinline))
#define SLUICE_INLINE inline __attribute__((always_inline))
#define SLUICE_PACKED __attribute__((packed))

#define SLUICE_CACHE_LINE 64
#define SLUICE_KIB ((size_t)1024)
#define SLUICE_MIB (SLUICE_KIB * SLUICE_KIB)

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
/* libfabric's container_of() does not parenthesise its pointer. */
#undef container_of
#define container_of(ptr, type, field) ((type *)((char *)(ptr)-offsetof(type, field)))

static inline uint64_t sluice_min(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

static inline uint64_t sluice_max(uint64_t a, uint64_t b)
{
	return a > b ? a : b;
}

static inline uint64_t sluice_clamp(uint64_t value, uint64_t low, uint64_t high)
{
	return sluice_max(low, sluice_min(value, high));
}

/* `unit` is a power of two. */
static inline uint64_t sluice_align(uint64_t value, uint64_t unit)
{
	return (value + unit - 1) & ~(unit - 1);
}

/* Compares counters that wrap. */
static inline bool sluice_before(uint32_t a, uint32_t b)
{
	return (int32_t)(a - b) < 0;
}

static inline void sluice_cpu_relax(void)
{
#if defined(__x86_64__)
	__builtin_ia32_pause();
#elif defined(__aarch64__)
	__asm__ volatile("yield");
#endif
}

static inline bool sluice_cpu_is_amd(void)
{
#ifdef __x86_64__
	return __builtin_cpu_is("amd");
#else
	return false;
#endif
}
