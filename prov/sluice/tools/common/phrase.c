#include "common/phrase.h"

#include <inttypes.h>
#include <stdio.h>

struct sluice_phrase sluice_phrase_count(uint64_t count)
{
	struct sluice_phrase phrase;
	char digits[24], *next = phrase.text;
	int len = sprintf(digits, "%" PRIu64, count);

	for (int i = 0; i < len; i++) {
		if (i && (len - i) % 3 == 0)
			*next++ = ',';
		*next++ = digits[i];
	}
	*next = '\0';
	return phrase;
}

static struct sluice_phrase scale(double value, double step, const char *const *units)
{
	struct sluice_phrase phrase;

	for (; value >= step && units[1]; units++)
		value /= step;
	snprintf(phrase.text, sizeof(phrase.text), value < 99.95 ? "%.3g %s" : "%.0f %s", value,
		 *units);
	return phrase;
}

struct sluice_phrase sluice_phrase_bytes(double bytes)
{
	return scale(bytes, 1024,
		     (const char *const[]){ "B", "KiB", "MiB", "GiB", "TiB", "PiB", NULL });
}

struct sluice_phrase sluice_phrase_time(double ns)
{
	return ns ? scale(ns, 1000, (const char *const[]){ "ns", "us", "ms", "s", NULL }) :
		    (struct sluice_phrase){ "0" };
}

struct sluice_phrase sluice_phrase_share(double part, double whole)
{
	struct sluice_phrase phrase;

	snprintf(phrase.text, sizeof(phrase.text), "%.1f%%", whole > 0 ? 100 * part / whole : 0);
	return phrase;
}
