/* Users' buffers for the property tests. Each is spoilt and freed as soon as the user may. */
#include "model.h"

#define FILLER 0xee
#define SPOILT 0xdd
#define GUARD 0xcc
#define GAP 24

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

struct sluice_shape *buffer_shape(const struct sluice_part *parts, size_t count)
{
	double failure = sim_heap.failure;
	struct sluice_shape *shape;

	sim_heap.failure = 0;
	sim_check(!sluice_shape_indexed(parts, count, &shape));
	sim_heap.failure = failure;
	return shape;
}

void buffer_create(struct buffer *buffer, size_t len, const char *bytes, bool in_pieces)
{
	bool shaped = in_pieces && sim_chance(0.5), even = sim_chance(0.3);
	size_t most = shaped && sim_chance(0.3) ? MODEL_MAX_PIECES : SLUICE_IOV_LIMIT;
	size_t count = in_pieces ? 1 + sim_below(1 + sim_below(most)) : 1, at = 0;
	struct sluice_part parts[MODEL_MAX_PIECES];

	*buffer = (struct buffer){ .memory = sim_resize(NULL, len + count * GAP),
				   .iov = sim_resize(NULL, count * sizeof(struct iovec)),
				   .count = count,
				   .len = len };
	for (size_t i = 0; i < count; i++) {
		size_t mean = (len - at) / (count - i);
		size_t piece = even || i + 1 == count ? mean : sim_below(2 * mean + 1);
		char *base = buffer->memory + at + i * GAP;

		if (bytes)
			memcpy(base, bytes + at, piece);
		else
			memset(base, FILLER, piece);
		memset(base + piece, GUARD, GAP);
		buffer->iov[i] = (struct iovec){ base, piece };
		parts[i] = (struct sluice_part){ base - buffer->memory, piece, NULL };
		at += piece;
	}
	if (shaped)
		buffer->shape = buffer_shape(parts, count);
}

struct sluice_layout buffer_layout(const struct buffer *buffer)
{
	struct sluice_layout layout = { 0 };

	if (buffer->shape)
		sluice_layout_shaped(&layout, buffer->memory, buffer->shape);
	else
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
		unsigned char *gap =
			(unsigned char *)buffer->iov[i].iov_base + buffer->iov[i].iov_len;

		sim_check(gap[0] == GUARD && !memcmp(gap, gap + 1, GAP - 1));
		memset(buffer->iov[i].iov_base, SPOILT, buffer->iov[i].iov_len);
	}
	sluice_shape_put(buffer->shape);
	sim_free(buffer->iov);
	sim_free(buffer->memory);
	*buffer = (struct buffer){ 0 };
}
