/* A page for people: sections of sentences and tables, which a terminal or HTML can show. */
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
