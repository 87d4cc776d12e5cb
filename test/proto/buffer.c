/* Users' buffers for the property tests. Each is spoilt and freed as soon as the user may. */
#include "model.h"

#define FILLER 0xee
#define SPOILT 0xdd

const char *buffer_pattern(size_t len)
{
	static uint32_t words[2 * MODEL_MAX_LEN / sizeof(uint32_t)];

	if (!words[1]) {
		for (size_t i = 0; i < ARRAY_SIZE(words); i++)
			words[i] = sluice_hash(i * i + i);
	}
	sim_check(len <= MODEL_MAX_LEN);
	return (const char *)words + sim_below(MODEL_MAX_LEN);
}

void buffer_create(struct buffer *buffer, size_t len, const char *bytes, bool in_pieces)
{
	size_t at = 0;

	buffer->len = len;
	buffer->count = in_pieces ? 1 + sim_below(SLUICE_IOV_LIMIT) : 1;
	for (size_t i = 0; i < buffer->count; i++) {
		size_t piece = i + 1 < buffer->count ? sim_below((len - at) / 4 + 1) : len - at;
		void *base = sim_resize(NULL, piece + !piece);

		if (bytes)
			memcpy(base, bytes + at, piece);
		else
			memset(base, FILLER, piece);
		buffer->iov[i] = (struct iovec){ base, piece };
		at += piece;
	}
}

struct sluice_layout buffer_layout(const struct buffer *buffer)
{
	struct sluice_layout layout = { 0 };

	sim_check(sluice_layout_iovec(&layout, buffer->iov, buffer->count));
	return layout;
}

bool buffer_holds(const struct buffer *buffer, const char *bytes, size_t len)
{
	for (size_t i = 0, at = 0; i < buffer->count; at += buffer->iov[i++].iov_len) {
		const unsigned char *piece = buffer->iov[i].iov_base;
		size_t filled = sluice_min(buffer->iov[i].iov_len, len - sluice_min(len, at));
		size_t rest = buffer->iov[i].iov_len - filled;

		if (filled && memcmp(piece, bytes + at, filled) != 0)
			return false;
		if (rest && (piece[filled] != FILLER ||
			     memcmp(piece + filled, piece + filled + 1, rest - 1) != 0))
			return false;
	}
	return true;
}

void buffer_destroy(struct buffer *buffer)
{
	for (size_t i = 0; i < buffer->count; i++) {
		memset(buffer->iov[i].iov_base, SPOILT, buffer->iov[i].iov_len);
		sim_free(buffer->iov[i].iov_base);
	}
	buffer->count = 0;
}
