#include "snapshot/page.h"

#include <stdlib.h>
#include <string.h>

#include "common/term.h"

#define MAX_COLUMNS 16
#define TEXT_WIDTH 96
#define BAR_WIDTH 20

struct sluice_section *sluice_page_add(struct sluice_page *page, const char *title)
{
	assert(page->count < ARRAY_SIZE(page->sections));
	page->sections[page->count].title = title;
	return &page->sections[page->count++];
}

void sluice_page_free(struct sluice_page *page)
{
	for (size_t i = 0; i < page->count; i++) {
		sluice_strings_free(&page->sections[i].sentences);
		sluice_strings_free(&page->sections[i].cells);
		free(page->sections[i].bars);
	}
	*page = (struct sluice_page){ 0 };
}

static void add_cells(struct sluice_section *section, va_list cells)
{
	for (const char *column = section->alignment; *column; column++)
		sluice_strings_add(&section->cells, "%s", va_arg(cells, const char *));
}

void sluice_section_table(struct sluice_section *section, const char *alignment, ...)
{
	va_list headings;

	assert(strlen(alignment) <= MAX_COLUMNS);
	section->alignment = alignment;
	va_start(headings, alignment);
	add_cells(section, headings);
	va_end(headings);
}

void sluice_section_row(struct sluice_section *section, ...)
{
	va_list cells;

	va_start(cells, section);
	add_cells(section, cells);
	va_end(cells);
}

void sluice_section_bar(struct sluice_section *section, double part, double whole)
{
	section->bars = sluice_grow(section->bars, section->bar_count, sizeof(*section->bars));
	section->bars[section->bar_count++] = part <= 0 ? 0 : part < whole ? part / whole : 1;
}

static void print_wrapped(FILE *out, const char *sentence)
{
	SLUICE_AUTO_STRINGS struct sluice_strings words = { 0 };
	size_t column = 1;

	sluice_strings_split(&words, sentence, " ");
	fputc(' ', out);
	for (size_t i = 0; i < words.count; i++) {
		if (i && column + strlen(words.items[i]) >= TEXT_WIDTH) {
			fputs("\n   ", out);
			column = 3;
		}
		fputc(' ', out);
		sluice_print_text(out, words.items[i]);
		column += strlen(words.items[i]) + 1;
	}
	fputc('\n', out);
}

static void print_table(FILE *out, const struct sluice_section *section)
{
	size_t columns = strlen(section->alignment), widths[MAX_COLUMNS] = { 0 };
	char *const *cells = section->cells.items;

	for (size_t i = 0; i < section->cells.count; i++)
		widths[i % columns] = sluice_max(widths[i % columns], strlen(cells[i]));
	for (size_t row = 0; row < section->cells.count / columns; row++, cells += columns) {
		int owed = 0; /* spaces, printed only if something follows them */

		fputs(row ? "" : sluice_style(out, SLUICE_DIM), out);
		for (size_t i = 0; i < columns; i++) {
			int padding = (int)(widths[i] - strlen(cells[i]));
			bool right = section->alignment[i] == 'r';

			owed += 2 + (right ? padding : 0);
			if (*cells[i]) {
				fprintf(out, "%*s", owed, "");
				sluice_print_text(out, cells[i]);
				owed = 0;
			}
			owed += right ? 0 : padding;
		}
		if (row && row <= section->bar_count && section->bars[row - 1] * BAR_WIDTH >= 0.5)
			fprintf(out, "%*s%.*s", owed + 2, "",
				(int)(section->bars[row - 1] * BAR_WIDTH + 0.5),
				"####################");
		fprintf(out, "%s\n", row ? "" : sluice_style(out, SLUICE_PLAIN));
	}
}

void sluice_page_print(const struct sluice_page *page, FILE *out)
{
	for (size_t i = 0; i < page->count; i++) {
		const struct sluice_section *section = &page->sections[i];

		fprintf(out, "%s%s%s%s\n", i ? "\n" : "",
			sluice_style(out, section->alarming ? SLUICE_RED : SLUICE_BOLD),
			section->title, sluice_style(out, SLUICE_PLAIN));
		for (size_t j = 0; j < section->sentences.count; j++)
			print_wrapped(out, section->sentences.items[j]);
		if (section->alignment)
			print_table(out, section);
	}
}
