#include "common/text.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

char *sluice_vformat(const char *format, va_list args)
{
	char *text;

	return sluice_require_memory(vasprintf(&text, format, args) < 0 ? NULL : text);
}

char *sluice_format(const char *format, ...)
{
	va_list args;
	char *text;

	va_start(args, format);
	text = sluice_vformat(format, args);
	va_end(args);
	return text;
}

size_t sluice_utf8_len(const char *text)
{
	static const uint32_t smallest[] = { [2] = 0x80, [3] = 0x800, [4] = 0x10000 };
	const unsigned char *bytes = (const unsigned char *)text;
	size_t len = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;
	uint32_t code = bytes[0] & (0x7fU >> len);

	if (bytes[0] < 0x80)
		return 1;
	if (bytes[0] < 0xc0 || bytes[0] > 0xf4)
		return 0;
	for (size_t i = 1; i < len; i++) {
		if ((bytes[i] & 0xc0) != 0x80)
			return 0;
		code = code << 6 | (bytes[i] & 0x3f);
	}
	if (code < smallest[len] || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff))
		return 0;
	return len;
}

void sluice_print_text(FILE *out, const char *text)
{
	while (*text) {
		const unsigned char *bytes = (const unsigned char *)text;
		size_t len = sluice_utf8_len(text);

		if (!len || bytes[0] < ' ' || bytes[0] == 0x7f ||
		    (bytes[0] == 0xc2 && bytes[1] < 0xa0))
			fputc('?', out);
		else
			fwrite(text, 1, len, out);
		text += len ?: 1;
	}
}

void sluice_print_quoted(FILE *out, const char *word)
{
	const char *c = word;

	while (isalnum((unsigned char)*c) || (*c && strchr("_-+.,:/@", *c)))
		c++;
	if (*word && !*c) {
		fputs(word, out);
		return;
	}
	fputc('\'', out);
	for (c = word; *c; c++) {
		if (*c == '\'')
			fputs("'\\''", out);
		else
			fputc(*c, out);
	}
	fputc('\'', out);
}

void sluice_strings_add(struct sluice_strings *strings, const char *format, ...)
{
	va_list args;

	strings->items = sluice_reallocate(strings->items, strings->count + 2, sizeof(char *));
	va_start(args, format);
	strings->items[strings->count++] = sluice_vformat(format, args);
	va_end(args);
	strings->items[strings->count] = NULL;
}

void sluice_strings_split(struct sluice_strings *strings, const char *text, const char *separators)
{
	while (text && *(text += strspn(text, separators))) {
		size_t len = strcspn(text, separators);

		sluice_strings_add(strings, "%.*s", (int)len, text);
		text += len;
	}
}

bool sluice_strings_has(const struct sluice_strings *strings, const char *text)
{
	for (size_t i = 0; i < strings->count; i++) {
		if (!strcmp(strings->items[i], text))
			return true;
	}
	return false;
}

char *sluice_strings_join(const struct sluice_strings *strings, const char *separator)
{
	size_t size = 1;
	char *text, *end;

	for (size_t i = 0; i < strings->count; i++)
		size += strlen(separator) + strlen(strings->items[i]);
	end = text = sluice_allocate(size, 1);
	for (size_t i = 0; i < strings->count; i++)
		end = stpcpy(stpcpy(end, i ? separator : ""), strings->items[i]);
	return text;
}

void sluice_strings_free(struct sluice_strings *strings)
{
	for (size_t i = 0; i < strings->count; i++)
		free(strings->items[i]);
	free(strings->items);
	*strings = (struct sluice_strings){ 0 };
}
