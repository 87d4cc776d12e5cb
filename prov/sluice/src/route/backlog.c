#include "route/backlog.h"

#include <string.h>

/*
 * Chunks start small and grow with the backlog, since in an all-to-all every route has just one
 * short envelope waiting.
 */
#define LEAST_CHUNK_BYTES 256
#define CHUNK_BYTES (4 * SLUICE_KIB)

/* A chunk holds envelopes between head and tail, each prefixed by its length. */
struct sluice_backlog_chunk {
	struct sluice_backlog_chunk *next;
	uint32_t head, tail, size;
	char data[];
};

static struct sluice_backlog_chunk *first_chunk(const struct sluice_backlog *backlog)
{
	return backlog->last ? backlog->last->next : NULL;
}

void *sluice_backlog_reserve(struct sluice_backlog *backlog, size_t len)
{
	struct sluice_backlog_chunk *chunk = backlog->last;

	len += sizeof(uint32_t);
	if (!chunk || chunk->size - chunk->tail < len) {
		size_t size = sluice_max(
			len, sluice_clamp(4 * backlog->bytes, LEAST_CHUNK_BYTES, CHUNK_BYTES));

		chunk = malloc(sizeof(*chunk) + size);
		if (!chunk)
			return NULL;
		*chunk = (struct sluice_backlog_chunk){ .next = chunk, .size = size };
		if (backlog->last) {
			chunk->next = backlog->last->next;
			backlog->last->next = chunk;
		}
		backlog->last = chunk;
	}
	return chunk->data + chunk->tail + sizeof(uint32_t);
}

void sluice_backlog_commit(struct sluice_backlog *backlog, size_t len)
{
	struct sluice_backlog_chunk *chunk = backlog->last;
	uint32_t prefix = len;

	memcpy(chunk->data + chunk->tail, &prefix, sizeof(prefix));
	chunk->tail += sizeof(prefix) + len;
	backlog->bytes += sizeof(prefix) + len;
}

const void *sluice_backlog_peek(const struct sluice_backlog *backlog, size_t *len)
{
	const struct sluice_backlog_chunk *chunk = first_chunk(backlog);
	uint32_t prefix;

	*len = 0;
	if (!chunk || !backlog->bytes)
		return NULL;
	memcpy(&prefix, chunk->data + chunk->head, sizeof(prefix));
	*len = prefix;
	return chunk->data + chunk->head + sizeof(prefix);
}

size_t sluice_backlog_fitting(const struct sluice_backlog *backlog, size_t room)
{
	size_t total = 0;
	uint32_t len;

	for (const struct sluice_backlog_chunk *chunk = first_chunk(backlog); chunk;
	     chunk = chunk == backlog->last ? NULL : chunk->next) {
		for (uint32_t at = chunk->head; at < chunk->tail; at += sizeof(len) + len) {
			memcpy(&len, chunk->data + at, sizeof(len));
			if (total && total + len > room)
				return total;
			total += len;
		}
	}
	return total;
}

static void drop_chunk(struct sluice_backlog *backlog)
{
	struct sluice_backlog_chunk *chunk = backlog->last->next;

	backlog->last->next = chunk->next;
	if (chunk == backlog->last)
		backlog->last = NULL;
	free(chunk);
}

void sluice_backlog_pop(struct sluice_backlog *backlog)
{
	struct sluice_backlog_chunk *chunk = backlog->last->next;
	size_t len;

	sluice_backlog_peek(backlog, &len);
	chunk->head += sizeof(uint32_t) + len;
	backlog->bytes -= sizeof(uint32_t) + len;
	if (chunk->head == chunk->tail)
		drop_chunk(backlog);
}

void sluice_backlog_clear(struct sluice_backlog *backlog)
{
	while (backlog->last)
		drop_chunk(backlog);
	backlog->bytes = 0;
}
