/* Test data that differs with its seed and its offset, so a stale or misplaced piece shows. */
#pragma once

#include <stdint.h>
#include <string.h>

static inline uint64_t pattern_word(uint64_t seed, size_t offset)
{
	uint64_t word = ((seed << 36) + seed + offset + 1) * 0x9e3779b97f4a7c15;

	return (word ^ word >> 32) | 1;
}

static inline void fill(void *buf, size_t len, uint64_t seed)
{
	size_t at = 0;
	uint64_t word;

	for (; len - at >= sizeof(word); at += sizeof(word)) {
		word = pattern_word(seed, at);
		memcpy((char *)buf + at, &word, sizeof(word));
	}
	word = pattern_word(seed, at);
	memcpy((char *)buf + at, &word, len - at);
}

/* Where the first wrong word starts, or `len`. */
static inline size_t pattern_mismatch(const void *buf, size_t len, uint64_t seed)
{
	size_t at = 0;
	uint64_t word;

	for (; len - at >= sizeof(word); at += sizeof(word)) {
		word = pattern_word(seed, at);
		if (memcmp((const char *)buf + at, &word, sizeof(word)))
			return at;
	}
	word = pattern_word(seed, at);
	return memcmp((const char *)buf + at, &word, len - at) ? at : len;
}
