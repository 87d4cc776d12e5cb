#include "base/plaintext.h"

#include <string.h>

static bool skip_bytes(struct sluice_plaintext *text, const char *bytes)
{
	size_t len = strlen(bytes);

	if ((size_t)(text->end - text->at) < len || memcmp(text->at, bytes, len) != 0)
		return false;
	text->at += len;
	return true;
}

void sluice_plaintext_open(struct sluice_plaintext *text, const void *bytes, size_t len)
{
	*text = (struct sluice_plaintext){ .at = bytes, .end = (const uint8_t *)bytes + len };
	if (skip_bytes(text, "\xff\xfe"))
		text->encoding = SLUICE_UTF16_LITTLE;
	else if (skip_bytes(text, "\xfe\xff"))
		text->encoding = SLUICE_UTF16_BIG;
}

static unsigned int next_code(struct sluice_plaintext *text)
{
	unsigned int code = *text->at++;
	int tail = (code >= 0xc2) + (code >= 0xe0);

	if (text->encoding != SLUICE_UTF8) {
		unsigned int second = text->at < text->end ? *text->at++ : 0;

		return text->encoding == SLUICE_UTF16_BIG ? code << 8 | second : second << 8 | code;
	}
	if (!tail || text->end - text->at < tail || (text->at[0] & 0xc0) != 0x80 ||
	    (text->at[tail - 1] & 0xc0) != 0x80)
		return code;
	for (code &= 0x3f >> tail; tail--;)
		code = code << 6 | (*text->at++ & 0x3f);
	return code;
}

/* Maps Unicode spaces and dashes to ASCII, and other unprintable or non-ASCII characters to '?'. */
static char next_char(struct sluice_plaintext *text)
{
	unsigned int code = next_code(text);

	if (code == '\r') {
		struct sluice_plaintext ahead = *text;

		if (ahead.at < ahead.end && next_code(&ahead) == '\n')
			*text = ahead;
		return '\n';
	}
	if (code == '\t' || code == '\f' || code == 0x1a || code == 0xa0 || code == 0xfeff ||
	    code == 0x202f || (code >= 0x2000 && code <= 0x200b))
		return ' ';
	if ((code >= 0x2010 && code <= 0x2014) || code == 0x2212)
		return '-';
	if (code == '\n' || code == SLUICE_ESCAPE || (code >= ' ' && code <= '~'))
		return (char)code;
	return '?';
}

bool sluice_plaintext_line(struct sluice_plaintext *text, char line[SLUICE_LINE_SIZE])
{
	bool comment = false, whole = true;
	size_t len = 0;
	char c;

	text->line++;
	while (text->at < text->end && (c = next_char(text)) != '\n') {
		comment |= c == '#';
		if (comment || (c == ' ' && (!len || strchr(" -", line[len - 1]))))
			continue;
		if (c == '-' && len && line[len - 1] == ' ')
			len--;
		if (len < SLUICE_LINE_SIZE - 1)
			line[len++] = c;
		else
			whole = false;
	}
	line[len] = '\0';
	return whole;
}
