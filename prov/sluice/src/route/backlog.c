#include "route/backlog.h"

#include <string.h>

/* Chunks grow with the backlog: in an all-to-all, every route has one short envelope waiting. */
#define LEAST_CHUNK_BYTES 256
#define CHUNK_BYTES (4 * SLUICE_KIB)

/* Holds envelopes between head and tail, each behind its length. */
struct sluice_backlog_chunk {
	struct sluice_backlog_chunk *next;
	uint32_t head, tail, size;
	char data[];
};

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
		*chunk = (struct sluice_backlog_chunk){ .size = size };
		*(backlog->last ? &backlog->last->next : &backlog->first) = chunk;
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
	const struct sluice_backlog_chunk *chunk = backlog->first;
	uint32_t prefix;

	*len = 0;
	if (!backlog->bytes)
		return NULL;
	memcpy(&prefix, chunk->data + chunk->head, sizeof(prefix));
	*len = prefix;
	return chunk->data + chunk->head + sizeof(prefix);
}

size_t sluice_backlog_fitting(const struct sluice_backlog *backlog, size_t room)
{
	size_t total = 0;
	uint32_t len;

	for (const struct sluice_backlog_chunk *chunk = backlog->first; chunk;
	     chunk = chunk->next) {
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
	struct sluice_backlog_chunk *chunk = backlog->first;

	backlog->first = chunk->next;
	if (!backlog->first)
		backlog->last = NULL;
	free(chunk);
}

void sluice_backlog_pop(struct sluice_backlog *backlog)
{
	size_t len;

	sluice_backlog_peek(backlog, &len);
	backlog->first->head += sizeof(uint32_t) + len;
	backlog->bytes -= sizeof(uint32_t) + len;
	if (backlog->first->head == backlog->first->tail)
		drop_chunk(backlog);
}

void sluice_backlog_clear(struct sluice_backlog *backlog)
{
	while (backlog->first)
		drop_chunk(backlog);
	backlog->bytes = 0;
}
