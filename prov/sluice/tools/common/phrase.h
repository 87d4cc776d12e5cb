/* Numbers as people read them. */
#pragma once

#include <stdint.h>

/* Each lives until the end of the full expression that made it. */
struct sluice_phrase {
	char text[40];
};

struct sluice_phrase sluice_phrase_count(uint64_t count);
struct sluice_phrase sluice_phrase_bytes(double bytes);
struct sluice_phrase sluice_phrase_time(double ns);
struct sluice_phrase sluice_phrase_share(double part, double whole);

#define AS_COUNT(count) (sluice_phrase_count(count).text)
#define AS_BYTES(bytes) (sluice_phrase_bytes((double)(bytes)).text)
#define AS_TIME(ns) (sluice_phrase_time((double)(ns)).text)
#define AS_SHARE(part, whole) (sluice_phrase_share((double)(part), (double)(whole)).text)
#define PLURAL(count) ((count) == 1 ? "" : "s")
