#include "proto/core/defer.h"

#include <stdlib.h>

#include "mem/shape.h"

/* Beyond this many, an operation without FI_FENCE is refused until the queue has shortened. */
#define MOST_DEFERRED 4096

size_t sluice_deferred_bytes(const struct sluice_layout *layout, uint64_t flags)
{
	if (flags & FI_INJECT)
		return sluice_align(layout->len, sizeof(void *));
	return layout->kind == SLUICE_IOVEC ? layout->iov_count * sizeof(struct iovec) : 0;
}

int sluice_defer(struct sluice_peer *peer, uint64_t flags, size_t size, size_t storage,
		 struct sluice_deferred **deferred)
{
	struct sluice_paths *paths = sluice_peer_paths(peer);
	struct sluice_engine *engine = peer->engine;

	if (paths && paths->deferred_count >= MOST_DEFERRED && !(flags & FI_FENCE))
		return -FI_EAGAIN;
	*deferred = paths ? malloc(size + storage) : NULL;
	if (!*deferred)
		return -FI_ENOMEM;
	**deferred = (struct sluice_deferred){ .spare = (char *)*deferred + size };
	sluice_list_append(&paths->deferred, &(*deferred)->link);
	engine->holding++;
	if (paths->deferred_count++)
		return 0;
	peer->deferring = true;
	sluice_list_append(&engine->deferring, &paths->deferring);
	sluice_peer_await(peer);
	sluice_env_poll_within(engine->env, SLUICE_GRACE_LOCAL_NS);
	return 0;
}

void sluice_deferred_keep(struct sluice_deferred *deferred, struct sluice_layout *layout,
			  uint64_t flags)
{
	size_t bytes = sluice_deferred_bytes(layout, flags);

	if (flags & FI_INJECT) {
		sluice_layout_gather(layout, 0, deferred->spare, layout->len);
		sluice_layout_contiguous(layout, deferred->spare, layout->len);
	} else if (layout->kind == SLUICE_IOVEC) {
		layout->iov = memcpy(deferred->spare, layout->iov, bytes);
	} else if (layout->kind == SLUICE_SHAPED) {
		deferred->shapes[0] = sluice_shape_get(layout->shape);
	}
	deferred->spare += bytes;
}

static void remove_one(struct sluice_paths *paths, struct sluice_deferred *deferred)
{
	sluice_list_remove(&deferred->link);
	sluice_shape_put(deferred->shapes[0]);
	sluice_shape_put(deferred->shapes[1]);
	free(deferred);
	paths->peer->engine->holding--;
	if (--paths->deferred_count)
		return;
	paths->peer->deferring = false;
	sluice_list_detach(&paths->deferring);
}

static void flush(struct sluice_engine *engine)
{
	sluice_peer_await(engine->unflushed);
	engine->unflushed = NULL;
	engine->holding--;
}

void sluice_defer_flush(struct sluice_peer *peer)
{
	struct sluice_engine *engine = peer->engine;

	if (engine->unflushed == peer)
		return;
	if (engine->unflushed)
		flush(engine);
	engine->unflushed = peer;
	engine->holding++;
	sluice_env_poll_within(engine->env, SLUICE_GRACE_LOCAL_NS);
}

static bool release(struct sluice_paths *paths)
{
	struct sluice_peer *peer = paths->peer;
	struct sluice_deferred *deferred;
	bool any = false;

	sluice_list_for_each_safe(&paths->deferred, deferred, link) {
		int err = deferred->start(peer, deferred);

		/* An inject to a peer that is gone fails at once, and has nobody to tell. */
		if (err && err != peer->err) {
			peer->engine->deferred_refused |= err != -FI_EBUSY;
			break;
		}
		remove_one(paths, deferred);
		any = true;
	}
	if (!any)
		return false;
	if (paths->deferred_count)
		sluice_peer_await(peer);
	peer->asked_to_fetch = false;
	peer->engine->fetch_due = true;
	return true;
}

bool sluice_deferred_run(struct sluice_engine *engine)
{
	struct sluice_paths *paths;
	bool any = false;

	engine->deferred_refused = false;
	sluice_list_for_each_safe(&engine->deferring, paths, deferring)
		any |= release(paths);
	if (engine->unflushed)
		flush(engine);
	return any;
}

static void remove_all(struct sluice_paths *paths)
{
	struct sluice_deferred *deferred;

	sluice_list_for_each_safe(&paths->deferred, deferred, link)
		remove_one(paths, deferred);
}

void sluice_deferred_drop(struct sluice_engine *engine)
{
	struct sluice_paths *paths;

	sluice_list_for_each_safe(&engine->deferring, paths, deferring)
		remove_all(paths);
}
