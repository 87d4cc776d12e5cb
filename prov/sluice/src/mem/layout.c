#include "mem/layout.h"

bool sluice_layout_iovec(struct sluice_layout *layout, const struct iovec *iov, size_t count)
{
	if (count <= 1) {
		sluice_layout_contiguous(layout, count ? iov->iov_base : NULL,
					 count ? iov->iov_len : 0);
		return true;
	}
	*layout = (struct sluice_layout){ .iov = iov, .kind = SLUICE_IOVEC, .iov_count = count };
	for (size_t i = 0; i < count; i++) {
		if (__builtin_add_overflow(layout->len, iov[i].iov_len, &layout->len))
			return false;
	}
	return true;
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

void sluice_layout_gather_pieces(struct sluice_layout *layout, size_t offset, void *to, size_t len)
{
	for (size_t done = 0; done < len;) {
		struct iovec block = block_at(layout, offset + done, len - done);

		memcpy((char *)to + done, block.iov_base, block.iov_len);
		done += block.iov_len;
	}
}

void sluice_layout_scatter_pieces(struct sluice_layout *layout, size_t offset, const void *from,
				  size_t len)
{
	for (size_t done = 0; done < len;) {
		struct iovec block = block_at(layout, offset + done, len - done);

		memcpy(block.iov_base, (const char *)from + done, block.iov_len);
		done += block.iov_len;
	}
}

size_t sluice_layout_blocks(struct sluice_layout *layout, size_t offset, size_t len,
			    struct iovec *iov, size_t max)
{
	size_t count = 0;

	for (size_t done = 0; done < len && count < max; count++) {
		iov[count] = block_at(layout, offset + done, len - done);
		done += iov[count].iov_len;
	}
	return count;
}
