/* A layout: a buffer as one byte sequence, contiguous or not. All data moves through a layout. */
#pragma once

#include <string.h>
#include <sys/uio.h>

#include "base/settings.h"
#include "mem/long_copy.h"

#define SLUICE_IOV_LIMIT 32

struct sluice_shape;

enum sluice_layout_kind {
	SLUICE_CONTIGUOUS,
	SLUICE_IOVEC,
	SLUICE_SHAPED
};

/* Borrows its iovecs or its shape. Any offset may be asked for; going forward is cheapest. */
struct sluice_layout {
	union {
		char *base; /* contiguous or shaped */
		const struct iovec *iov;
	};
	size_t len;
	uint8_t kind;	/* of enum sluice_layout_kind */
	uint8_t scheme; /* unless contiguous: the enum sluice_scheme moving it, or SLUICE_SCHEMES */
	uint16_t iov_count;
	uint16_t iov_index; /* the cursor: this iovec begins at byte iov_start */
	union {
		size_t iov_start;
		struct sluice_shape *shape;
	};
};

static inline void sluice_layout_contiguous(struct sluice_layout *layout, const void *base,
					    size_t len)
{
	layout->base = (char *)base;
	layout->len = len;
	layout->kind = SLUICE_CONTIGUOUS;
}

/* Returns false if the lengths overflow. */
bool sluice_layout_iovec(struct sluice_layout *layout, const struct iovec *iov, size_t count);

/* A shape that is one block, or none, makes a contiguous layout. */
void sluice_layout_shaped(struct sluice_layout *layout, const void *base,
			  struct sluice_shape *shape);

/* How many blocks the layout has at most. */
size_t sluice_layout_block_count(const struct sluice_layout *layout);

/* The smallest address range that holds a contiguous or shaped layout, gaps included. */
struct iovec sluice_layout_extent(const struct sluice_layout *layout);

/* Copies the first `len` bytes between two layouts in this process. */
void sluice_layout_copy(struct sluice_layout *to, struct sluice_layout *from, size_t len);

void sluice_layout_gather_pieces(struct sluice_layout *layout, size_t offset, void *to, size_t len);
void sluice_layout_scatter_pieces(struct sluice_layout *layout, size_t offset, const void *from,
				  size_t len);

/* Lists where up to `len` bytes from `offset` lie, in at most `max` iovecs. Returns how many. */
size_t sluice_layout_blocks(struct sluice_layout *layout, size_t offset, size_t len,
			    struct iovec *iov, size_t max);

/* A call to memcpy() costs more than the copy for the sizes that latency is measured at. */
static SLUICE_INLINE void sluice_copy_bytes(void *to, const void *from, size_t len)
{
	if (len - 8 <= 8) {
		memcpy(to, from, 8);
		memcpy((char *)to + len - 8, (const char *)from + len - 8, 8);
	} else if (len - 1 < SLUICE_LONG_COPY) {
		memcpy(to, from, len);
	} else if (len) {
		sluice_copy_long(to, from, len);
	}
}

/* Up to 64 bytes, with no call at all. */
static SLUICE_INLINE void sluice_copy_tiny(char *to, const void *from, size_t len)
{
	const char *bytes = from;

	if (likely(len >= 8)) {
		for (size_t at = 0; unlikely(at + 8 < len); at += 8)
			memcpy(to + at, bytes + at, 8);
		memcpy(to + len - 8, bytes + len - 8, 8);
	} else if (len >= 4) {
		memcpy(to, bytes, 4);
		memcpy(to + len - 4, bytes + len - 4, 4);
	} else if (len) {
		to[0] = bytes[0];
		to[len / 2] = bytes[len / 2];
		to[len - 1] = bytes[len - 1];
	}
}

/* Summed as integers, since an empty buffer may be NULL. */
static SLUICE_INLINE char *sluice_layout_at(const struct sluice_layout *contiguous, size_t offset)
{
	return (char *)((uintptr_t)contiguous->base + offset);
}

/* For both, offset + len lies within the layout. */
static SLUICE_INLINE void sluice_layout_gather(struct sluice_layout *layout, size_t offset,
					       void *to, size_t len)
{
	if (likely(layout->kind == SLUICE_CONTIGUOUS))
		sluice_copy_bytes(to, sluice_layout_at(layout, offset), len);
	else
		sluice_layout_gather_pieces(layout, offset, to, len);
}

static SLUICE_INLINE void sluice_layout_scatter(struct sluice_layout *layout, size_t offset,
						const void *from, size_t len)
{
	if (likely(layout->kind == SLUICE_CONTIGUOUS))
		sluice_copy_bytes(sluice_layout_at(layout, offset), from, len);
	else
		sluice_layout_scatter_pieces(layout, offset, from, len);
}
