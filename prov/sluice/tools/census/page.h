/* What a report says, apart from how it looks: sections of sentences and tables. */
#pragma once

#include "common/text.h"

struct sluice_section {
	const char *title;
	bool alarming;
	struct sluice_strings sentences; /* they come before the table */
	const char *alignment;		 /* 'l' or 'r' for each column */
	struct sluice_strings cells;	 /* row by row, headings first */
	double *bars;			 /* by row after the headings: from 0 to 1, or none */
	size_t bar_count;
};

/* A zeroed page is empty. */
struct sluice_page {
	struct sluice_section sections[16];
	size_t count;
};

struct sluice_section *sluice_page_add(struct sluice_page *page, const char *title);
void sluice_page_free(struct sluice_page *page);

/* Starts the table. Headings and cells are strings, one for each letter of `alignment`. */
void sluice_section_table(struct sluice_section *section, const char *alignment, ...);
void sluice_section_row(struct sluice_section *section, ...);
void sluice_section_bar(struct sluice_section *section, double part, double whole);

void sluice_page_print(const struct sluice_page *page, FILE *out);

/* Short texts for people. Each lives until the end of the full expression that made it. */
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
