/* Heap buffers, recycled by size class so that steady traffic causes no page faults. */
#pragma once

#include "base/compiler.h"

#define SLUICE_BUFFER_CLASSES 65

/* A zeroed pool is empty. */
struct sluice_buffers {
	void *spare[SLUICE_BUFFER_CLASSES];
	void *stale[SLUICE_BUFFER_CLASSES]; /* spare since before the last sweep */
	size_t spare_bytes;		    /* of both */
	uint64_t sweep_ns;
	bool any_stale; /* `stale` may hold buffers */
};

void *sluice_buffer_get(struct sluice_buffers *buffers, size_t len);
/* Whether sluice_buffer_get() would give a recycled buffer. */
bool sluice_buffers_have(const struct sluice_buffers *buffers, size_t len);
/* `len` is what the buffer was asked for with. */
void sluice_buffer_put(struct sluice_buffers *buffers, void *buffer, size_t len);
/* Frees the buffers that have been unused for a second or two. May be called at any rate. */
void sluice_buffers_sweep(struct sluice_buffers *buffers, uint64_t now_ns);
void sluice_buffers_free(struct sluice_buffers *buffers);

/* For work that is retried until memory is found, which would otherwise look like a hang. */
void sluice_log_waiting_for_memory(void);
