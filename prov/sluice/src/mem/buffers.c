#include "mem/buffers.h"

#include <stdlib.h>

#define SMALLEST_LOG2 6
#define LARGEST (4 * SLUICE_MIB)
#define SPARE_LIMIT (8 * SLUICE_MIB)

/* Four classes to each power of two, so at most a fifth of a buffer is waste. */
static unsigned int size_class(size_t *len)
{
	unsigned int log2;

	if (*len <= 1 << SMALLEST_LOG2) {
		*len = 1 << SMALLEST_LOG2;
		return 0;
	}
	log2 = 63 - __builtin_clzl(*len - 1);
	*len = sluice_align(*len, (size_t)1 << (log2 - 2));
	return 4 * (log2 - SMALLEST_LOG2) + (*len >> (log2 - 2)) - 4;
}

void *sluice_buffer_get(struct sluice_buffers *buffers, size_t len)
{
	void **spare, *buffer;

	if (len > LARGEST)
		return malloc(len);
	spare = &buffers->spare[size_class(&len)];
	buffer = *spare;
	if (!buffer)
		return malloc(len);
	*spare = *(void **)buffer;
	buffers->spare_bytes -= len;
	return buffer;
}

void sluice_buffer_put(struct sluice_buffers *buffers, void *buffer, size_t len)
{
	void **spare;

	if (len > LARGEST || buffers->spare_bytes + len > SPARE_LIMIT) {
		free(buffer);
		return;
	}
	spare = &buffers->spare[size_class(&len)];
	*(void **)buffer = *spare;
	*spare = buffer;
	buffers->spare_bytes += len;
}

void sluice_buffers_free(struct sluice_buffers *buffers)
{
	for (unsigned int i = 0; i < SLUICE_BUFFER_CLASSES; i++) {
		while (buffers->spare[i]) {
			void *buffer = buffers->spare[i];

			buffers->spare[i] = *(void **)buffer;
			free(buffer);
		}
	}
	buffers->spare_bytes = 0;
}
