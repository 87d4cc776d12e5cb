/* Heap buffers, recycled by size class so that steady traffic causes no page faults. */
#pragma once

#include "base/compiler.h"

#define SLUICE_BUFFER_CLASSES 65

/* Zeroed, it is empty. */
struct sluice_buffers {
	void *spare[SLUICE_BUFFER_CLASSES];
	size_t spare_bytes;
};

void *sluice_buffer_get(struct sluice_buffers *buffers, size_t len);
/* `len` is what the buffer was asked for with. */
void sluice_buffer_put(struct sluice_buffers *buffers, void *buffer, size_t len);
void sluice_buffers_free(struct sluice_buffers *buffers);
