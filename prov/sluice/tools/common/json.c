#include "common/json.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "common/text.h"

static void write_quoted(FILE *out, const char *text)
{
	fputc('"', out);
	while (*text) {
		size_t len = sluice_utf8_len(text);

		if (!len)
			fputs("\\ufffd", out);
		else if (*text == '"' || *text == '\\')
			fprintf(out, "\\%c", *text);
		else if ((unsigned char)*text < ' ' || strchr("<\x7f", *text))
			fprintf(out, "\\u%04x", *text);
		else
			fwrite(text, 1, len, out);
		text += len ?: 1;
	}
	fputc('"', out);
}

static void break_line(struct sluice_json *json)
{
	if (!json->one_line)
		fprintf(json->out, "\n%*s", 2 * (int)json->depth, "");
}

static void start_value(struct sluice_json *json, const char *key)
{
	if (json->depth) {
		if (json->follows_value)
			fputc(',', json->out);
		break_line(json);
	}
	if (key) {
		write_quoted(json->out, key);
		fputs(json->one_line ? ":" : ": ", json->out);
	}
	json->follows_value = true;
}

static void open_level(struct sluice_json *json, const char *key, bool array)
{
	start_value(json, key);
	fputc(array ? '[' : '{', json->out);
	json->arrays = json->arrays << 1 | array;
	json->depth++;
	json->follows_value = false;
}

void sluice_json_object(struct sluice_json *json, const char *key)
{
	open_level(json, key, false);
}

void sluice_json_array(struct sluice_json *json, const char *key)
{
	open_level(json, key, true);
}

void sluice_json_end(struct sluice_json *json)
{
	json->depth--;
	if (json->follows_value)
		break_line(json);
	fputc(json->arrays & 1 ? ']' : '}', json->out);
	json->arrays >>= 1;
	json->follows_value = true;
	if (!json->depth)
		fputc('\n', json->out);
}

void sluice_json_string(struct sluice_json *json, const char *key, const char *value)
{
	start_value(json, key);
	if (value)
		write_quoted(json->out, value);
	else
		fputs("null", json->out);
}

void sluice_json_int(struct sluice_json *json, const char *key, int64_t value)
{
	start_value(json, key);
	fprintf(json->out, "%" PRId64, value);
}

void sluice_json_uint(struct sluice_json *json, const char *key, uint64_t value)
{
	start_value(json, key);
	fprintf(json->out, "%" PRIu64, value);
}

void sluice_json_double(struct sluice_json *json, const char *key, double value)
{
	start_value(json, key);
	if (isfinite(value))
		fprintf(json->out, "%.9g", value);
	else
		fputs("null", json->out);
}
