/* The layouts that are not one block: iovecs, walked here, and shapes. */
#include "mem/layout.h"

#include "mem/shape.h"
#include "mem/stopwatch.h"

bool sluice_layout_iovec(struct sluice_layout *layout, const struct iovec *iov, size_t count)
{
	if (count <= 1) {
		sluice_layout_contiguous(layout, count ? iov->iov_base : NULL,
					 count ? iov->iov_len : 0);
		return true;
	}
	*layout = (struct sluice_layout){
		.iov = iov, .kind = SLUICE_IOVEC, .scheme = SLUICE_SCHEMES, .iov_count = count
	};
	for (size_t i = 0; i < count; i++) {
		if (__builtin_add_overflow(layout->len, iov[i].iov_len, &layout->len))
			return false;
	}
	return true;
}

void sluice_layout_shaped(struct sluice_layout *layout, const void *base,
			  struct sluice_shape *shape)
{
	if (shape->blocks <= 1)
		sluice_layout_contiguous(layout, (void *)((uintptr_t)base + shape->low),
					 shape->len);
	else
		*layout = (struct sluice_layout){ .base = (char *)base,
						  .len = shape->len,
						  .kind = SLUICE_SHAPED,
						  .scheme = SLUICE_SCHEMES,
						  .shape = shape };
}

size_t sluice_layout_block_count(const struct sluice_layout *layout)
{
	if (layout->kind == SLUICE_SHAPED)
		return layout->shape->blocks;
	return layout->kind == SLUICE_IOVEC ? layout->iov_count : 1;
}

struct iovec sluice_layout_extent(const struct sluice_layout *layout)
{
	assert(layout->kind != SLUICE_IOVEC);
	if (layout->kind == SLUICE_CONTIGUOUS)
		return (struct iovec){ layout->base, layout->len };
	return (struct iovec){ (void *)((uintptr_t)layout->base + layout->shape->low),
			       layout->shape->high - layout->shape->low };
}

/* The unbroken run at `offset`, cut to `len`. */
static struct iovec block_at(struct sluice_layout *layout, size_t offset, size_t len)
{
	const struct iovec *iov;

	if (layout->kind == SLUICE_CONTIGUOUS)
		return (struct iovec){ layout->base + offset, len };
	if (offset < layout->iov_start) {
		layout->iov_index = 0;
		layout->iov_start = 0;
	}
	while (offset - layout->iov_start >= layout->iov[layout->iov_index].iov_len)
		layout->iov_start += layout->iov[layout->iov_index++].iov_len;
	iov = &layout->iov[layout->iov_index];
	offset -= layout->iov_start;
	return (struct iovec){ (char *)iov->iov_base + offset,
			       sluice_min(len, iov->iov_len - offset) };
}

static void iovec_gather(struct sluice_layout *layout, size_t offset, char *to, size_t len)
{
	for (size_t done = 0; done < len;) {
		struct iovec block = block_at(layout, offset + done, len - done);

		sluice_copy_bytes(to + done, block.iov_base, block.iov_len);
		done += block.iov_len;
	}
}

static void iovec_scatter(struct sluice_layout *layout, size_t offset, const char *from, size_t len)
{
	for (size_t done = 0; done < len;) {
		struct iovec block = block_at(layout, offset + done, len - done);

		sluice_copy_bytes(block.iov_base, from + done, block.iov_len);
		done += block.iov_len;
	}
}

void sluice_layout_gather_pieces(struct sluice_layout *layout, size_t offset, void *to, size_t len)
{
	uint64_t began_ns = sluice_phase_begin();

	if (layout->kind == SLUICE_SHAPED)
		sluice_shape_gather(layout->shape, layout->base, offset, to, len);
	else
		iovec_gather(layout, offset, to, len);
	sluice_phase_end(SLUICE_PHASE_PACK, began_ns);
}

void sluice_layout_scatter_pieces(struct sluice_layout *layout, size_t offset, const void *from,
				  size_t len)
{
	uint64_t began_ns = sluice_phase_begin();

	if (layout->kind == SLUICE_SHAPED)
		sluice_shape_scatter(layout->shape, layout->base, offset, from, len);
	else
		iovec_scatter(layout, offset, from, len);
	sluice_phase_end(SLUICE_PHASE_PACK, began_ns);
}

size_t sluice_layout_blocks(struct sluice_layout *layout, size_t offset, size_t len,
			    struct iovec *iov, size_t max)
{
	size_t count = 0;

	if (layout->kind == SLUICE_SHAPED) {
		uint64_t began_ns = sluice_phase_begin();

		count = sluice_shape_blocks(layout->shape, layout->base, offset, len, iov, max);
		sluice_phase_end(SLUICE_PHASE_SERIALIZE, began_ns);
		return count;
	}
	for (size_t done = 0; done < len && count < max; count++) {
		iov[count] = block_at(layout, offset + done, len - done);
		done += iov[count].iov_len;
	}
	return count;
}

void sluice_layout_copy(struct sluice_layout *to, struct sluice_layout *from, size_t len)
{
	char stage[4096]; /* stays in the first-level cache */

	if (to->kind == SLUICE_CONTIGUOUS) {
		sluice_layout_gather(from, 0, to->base, len);
	} else if (from->kind == SLUICE_CONTIGUOUS) {
		sluice_layout_scatter(to, 0, from->base, len);
	} else {
		for (size_t at = 0; at < len; at += sizeof(stage)) {
			size_t piece = sluice_min(sizeof(stage), len - at);

			sluice_layout_gather_pieces(from, at, stage, piece);
			sluice_layout_scatter_pieces(to, at, stage, piece);
		}
	}
}
