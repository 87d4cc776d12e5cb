#include "common/fields.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define MAX_DEPTH 8

static bool take(struct sluice_fields *line, char c)
{
	line->at += strspn(line->at, " \t\r");
	if (*line->at != c)
		return false;
	line->at++;
	return true;
}

static bool take_escape(struct sluice_fields *line)
{
	static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
	const char *letter = *line->at ? strchr(letters, *line->at) : NULL;
	char digits[5] = "";
	unsigned long code;

	if (letter) {
		*line->free_text++ = meanings[letter - letters];
		line->at++;
		return true;
	}
	if (*line->at != 'u' || strspn(line->at + 1, "0123456789abcdefABCDEF") < 4)
		return false;
	code = strtoul(memcpy(digits, line->at + 1, 4), NULL, 16);
	*line->free_text++ = (char)(code && code < 0x80 ? code : '?');
	line->at += 5;
	return true;
}

/* A string without its quotes, or the spelling of any other scalar. */
static const char *take_scalar(struct sluice_fields *line)
{
	const char *text = line->free_text;

	if (take(line, '"')) {
		while (*line->at != '"') {
			char c = *line->at++;

			if (!c || (c == '\\' && !take_escape(line)))
				return NULL;
			if (c != '\\')
				*line->free_text++ = c;
		}
		line->at++;
	} else {
		while (isalnum((unsigned char)*line->at) || (*line->at && strchr("+-.", *line->at)))
			*line->free_text++ = *line->at++;
		if (text == line->free_text)
			return NULL;
	}
	*line->free_text++ = '\0';
	return text;
}

bool sluice_fields_parse(struct sluice_fields *line, const char *text, const char *inner)
{
	char closers[MAX_DEPTH] = "}";
	bool in_inner = false;
	int depth = 1;

	line->at = text + 1;
	line->free_text = line->text;
	line->count = 0;
	while (depth) {
		const char *key = "", *value;

		if (take(line, closers[depth - 1])) {
			depth--;
			take(line, ',');
			continue;
		}
		if (closers[depth - 1] == '}' && (!(key = take_scalar(line)) || !take(line, ':')))
			return false;
		if (take(line, '{') || take(line, '[')) {
			if (depth == MAX_DEPTH)
				return false;
			in_inner = depth == 1 ? !strcmp(key, inner) : in_inner;
			closers[depth++] = line->at[-1] == '{' ? '}' : ']';
			continue;
		}
		if (!(value = take_scalar(line)))
			return false;
		if ((depth == 1 || (depth == 2 && in_inner)) && line->count < SLUICE_FIELDS_MAX)
			line->items[line->count++] =
				(struct sluice_field){ key, value, depth == 2 };
		take(line, ',');
	}
	return !line->at[strspn(line->at, " \t\r")];
}

const char *sluice_fields_text(const struct sluice_fields *line, const char *key)
{
	for (size_t i = 0; i < line->count; i++) {
		if (!line->items[i].inner && !strcmp(line->items[i].key, key))
			return line->items[i].value;
	}
	return "";
}

uint64_t sluice_fields_number(const struct sluice_fields *line, const char *key)
{
	return strtoull(sluice_fields_text(line, key), NULL, 0);
}
