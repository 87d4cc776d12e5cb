/*
 * Read-ahead for short messages whose payloads stayed with their sender for lack of budget. Where a
 * one-sided copy is a system call, that call is most of their cost, so one call also fetches the
 * payloads of the neighbouring messages. Each FIN still waits for its receive.
 */
#include "proto/msg/protocol.h"

#define LONGEST (4 * SLUICE_KIB)
/* The most that an engine holds beyond the budgets, if receives do not come in order. */
#define POOL (256 * SLUICE_KIB)

struct batch {
	struct sluice_copy copy;
	struct sluice_unexpected *messages[SLUICE_IOV_LIMIT];
	struct iovec local[SLUICE_IOV_LIMIT], remote[SLUICE_IOV_LIMIT];
	size_t count;
	int err;
};

static bool is_with_sender(const struct sluice_unexpected *message)
{
	const struct sluice_wire_rts *rts = &message->rts;

	return rts->protocol == SLUICE_HYBRID && !message->payload && !message->err &&
	       rts->message.flags & SLUICE_WIRE_KEY && !rts->key.shape && rts->len > SLUICE_TINY &&
	       rts->len <= LONGEST;
}

static bool add(struct batch *batch, struct sluice_unexpected *message)
{
	const struct sluice_unexpected *first = batch->count ? batch->messages[0] : message;
	struct sluice_engine *engine = message->peer->engine;
	size_t len = message->rts.len;
	void *buffer;

	if (batch->count == SLUICE_IOV_LIMIT || message->peer != first->peer ||
	    !is_with_sender(message) || message->rts.key.lane != first->rts.key.lane ||
	    engine->read_ahead_bytes + batch->copy.len + len > POOL)
		return false;
	buffer = sluice_buffer_get(&engine->pools->buffers, len);
	if (!buffer)
		return false;
	batch->messages[batch->count] = message;
	batch->local[batch->count] = (struct iovec){ buffer, len };
	batch->remote[batch->count++] = (struct iovec){ (void *)message->rts.key.addr, len };
	batch->copy.len += len;
	return true;
}

static void batch_done(struct sluice_copy *copy, int err)
{
	container_of(copy, struct batch, copy)->err = err;
}

static bool read_batch(struct batch *batch, struct sluice_path *path)
{
	struct sluice_layout local, remote;

	sluice_layout_iovec(&local, batch->local, batch->count);
	sluice_layout_iovec(&remote, batch->remote, batch->count);
	batch->copy = (struct sluice_copy){ .layout = &local,
					    .remote = &remote,
					    .len = batch->copy.len,
					    .key = batch->messages[0]->rts.key,
					    .done = batch_done };
	return !path->lane->ops->copy(path, &batch->copy) && !batch->err;
}

void sluice_read_ahead(struct sluice_matcher *matcher, struct sluice_unexpected *message)
{
	struct sluice_engine *engine = message->peer->engine;
	struct sluice_list *newer = message->link.next, *older = message->link.prev;
	struct sluice_path *path;
	struct batch batch;
	bool read;

	if (!is_with_sender(message))
		return;
	path = sluice_peer_path_on(message->peer, message->rts.key.lane);
	batch.count = batch.copy.len = 0;
	if (!path || path->lane->id != SLUICE_LANE_CMA || !add(&batch, message))
		return;
	while (newer != &matcher->unexpected &&
	       add(&batch, container_of(newer, struct sluice_unexpected, link)))
		newer = newer->next;
	while (older != &matcher->unexpected &&
	       add(&batch, container_of(older, struct sluice_unexpected, link)))
		older = older->prev;
	read = batch.count > 1 && read_batch(&batch, path);
	for (size_t i = 0; i < batch.count; i++) {
		struct iovec buffer = batch.local[i];

		if (!read) {
			sluice_buffer_put(&engine->pools->buffers, buffer.iov_base, buffer.iov_len);
			continue;
		}
		batch.messages[i]->payload = buffer.iov_base;
		batch.messages[i]->read_ahead = true;
		engine->held_bytes += buffer.iov_len;
		engine->read_ahead_bytes += buffer.iov_len;
	}
}

void sluice_read_ahead_finish(struct sluice_unexpected *message)
{
	message->read_ahead = false;
	message->peer->engine->read_ahead_bytes -= message->rts.len;
	sluice_transfer_send_fin(message->peer, message->rts.id, SLUICE_WIRE_OK);
}
