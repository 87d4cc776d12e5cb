/*
 * A shape as 64-bit little-endian words, for the peer that reads or writes it in our place:
 *
 *   shape   = STRIDED count stride offset content
 *           | INDEXED count content offset...
 *           | MIXED count (offset content)...
 *   content = length | NESTED shape
 *
 * Decoding goes through the constructors, so a peer's shape passes every check that ours do.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "mem/shape.h"

#define WORD sizeof(uint64_t)
#define NESTED UINT64_MAX

static size_t content_len(const struct sluice_part *part)
{
	return WORD + (part->inner ? part->inner->encoded_len : 0);
}

size_t sluice_shape_measure_encoding(const struct sluice_shape *shape)
{
	size_t len = 2 * WORD;

	switch (shape->kind) {
	case SLUICE_SHAPE_STRIDED:
		len += 2 * WORD + content_len(&shape->each);
		break;
	case SLUICE_SHAPE_INDEXED:
		len += content_len(&shape->each) + shape->count * WORD;
		break;
	case SLUICE_SHAPE_MIXED:
		for (size_t i = 0; i < shape->count; i++)
			len += WORD + content_len(&shape->parts[i]);
		break;
	}
	return len;
}

static char *put_word(char *to, uint64_t word)
{
	memcpy(to, &word, WORD);
	return to + WORD;
}

static char *put_content(char *to, const struct sluice_part *part)
{
	if (!part->inner)
		return put_word(to, part->len);
	to = put_word(to, NESTED);
	sluice_shape_encode(part->inner, to);
	return to + part->inner->encoded_len;
}

void sluice_shape_encode(const struct sluice_shape *shape, void *to)
{
	char *at = put_word(put_word(to, shape->kind), shape->count);

	switch (shape->kind) {
	case SLUICE_SHAPE_STRIDED:
		at = put_word(put_word(at, shape->stride), shape->each.offset);
		put_content(at, &shape->each);
		break;
	case SLUICE_SHAPE_INDEXED:
		memcpy(put_content(at, &shape->each), shape->offsets, shape->count * WORD);
		break;
	case SLUICE_SHAPE_MIXED:
		for (size_t i = 0; i < shape->count; i++)
			at = put_content(put_word(at, shape->parts[i].offset), &shape->parts[i]);
		break;
	}
}

/* After its first error a reader gives zeros and makes no shape. */
struct reader {
	const char *at;
	size_t words;
	unsigned int depth;
	int err;
};

static uint64_t take_word(struct reader *reader)
{
	uint64_t word;

	if (!reader->err && !reader->words)
		reader->err = -EPROTO;
	if (reader->err)
		return 0;
	memcpy(&word, reader->at, WORD);
	reader->at += WORD;
	reader->words--;
	return word;
}

static struct sluice_shape *take_shape(struct reader *reader);

static struct sluice_part take_content(struct reader *reader, ptrdiff_t offset)
{
	uint64_t len = take_word(reader);

	if (len == NESTED)
		return (struct sluice_part){ offset, 0, take_shape(reader) };
	return (struct sluice_part){ offset, len, NULL };
}

static struct sluice_shape *take_strided(struct reader *reader, size_t count)
{
	ptrdiff_t stride = (ptrdiff_t)take_word(reader);
	struct sluice_part each = take_content(reader, (ptrdiff_t)take_word(reader));
	struct sluice_shape *shape = NULL;

	if (!reader->err)
		reader->err = sluice_shape_strided(&each, count, stride, &shape);
	sluice_shape_put(each.inner);
	return shape;
}

static struct sluice_shape *take_list(struct reader *reader, size_t count, bool alike)
{
	struct sluice_part each = { 0 }, *parts;
	struct sluice_shape *shape = NULL;
	size_t taken = 0;

	if (count > reader->words) {
		reader->err = -EPROTO;
		return NULL;
	}
	parts = malloc((count + 1) * sizeof(*parts));
	if (!parts) {
		reader->err = -ENOMEM;
		return NULL;
	}
	if (alike)
		each = take_content(reader, 0);
	while (taken < count && !reader->err) {
		each.offset = (ptrdiff_t)take_word(reader);
		parts[taken++] = alike ? each : take_content(reader, each.offset);
	}
	if (!reader->err)
		reader->err = sluice_shape_indexed(parts, taken, &shape);
	sluice_shape_put(each.inner);
	while (!alike && taken)
		sluice_shape_put(parts[--taken].inner);
	free(parts);
	return shape;
}

static struct sluice_shape *take_shape(struct reader *reader)
{
	uint64_t kind = take_word(reader), count = take_word(reader);
	struct sluice_shape *shape;

	if (!reader->err && kind > SLUICE_SHAPE_MIXED)
		reader->err = -EPROTO;
	if (!reader->err && reader->depth == SLUICE_SHAPE_MAX_DEPTH)
		reader->err = -ELOOP;
	if (reader->err)
		return NULL;
	reader->depth++;
	if (kind == SLUICE_SHAPE_STRIDED)
		shape = take_strided(reader, count);
	else
		shape = take_list(reader, count, kind == SLUICE_SHAPE_INDEXED);
	reader->depth--;
	return shape;
}

int sluice_shape_decode(const void *from, size_t len, struct sluice_shape **shape)
{
	struct reader reader = { .at = from, .words = len / WORD };
	struct sluice_shape *taken;

	if (len > SLUICE_SHAPE_MAX_ENCODED)
		return -E2BIG;
	taken = take_shape(&reader);
	if (reader.err)
		return reader.err;
	if (reader.words || len % WORD) {
		sluice_shape_put(taken);
		return -EPROTO;
	}
	*shape = taken;
	return 0;
}
