/* Lets the device reach a non-contiguous buffer: by scatter/gather lists, or by a UMR window. */
#include "route/rc/scatter.h"

#include <errno.h>
#include <infiniband/verbs.h>
#include <stdlib.h>

#include "link/verbs/umr.h"
#include "mem/stopwatch.h"

/* Without a UMR window, blocks shorter than this are cheaper to bounce than to list as SGEs. */
#define LEAST_LISTED_BLOCK (2 * SLUICE_KIB)

struct sluice_rc_scatter {
	struct sluice_window *window;
	size_t count;
	struct sluice_registration *registrations[SLUICE_IOV_LIMIT]; /* NULL for an empty iovec */
	uint32_t lkeys[SLUICE_IOV_LIMIT];
	struct ibv_sge list[SLUICE_RC_MAX_LIST];
};

void sluice_rc_scatter_put(struct sluice_rc_lane *lane, struct sluice_rc_scatter *scatter)
{
	if (scatter->window)
		sluice_umr_put(lane->port.umr, scatter->window);
	for (size_t i = 0; i < scatter->count; i++) {
		if (scatter->registrations[i])
			sluice_cache_put(lane->cache, scatter->registrations[i]);
	}
	free(scatter);
}

/* Looks up every block even after a miss, since the cache pins a buffer only once it sees reuse. */
static struct sluice_rc_scatter *pin_layout(struct sluice_rc_lane *lane,
					    const struct sluice_layout *layout, unsigned int rights)
{
	struct sluice_rc_scatter *scatter = malloc(sizeof(*scatter));
	bool iovec = layout->kind == SLUICE_IOVEC, pinned = true;

	if (!scatter)
		return NULL;
	scatter->window = NULL;
	scatter->count = iovec ? layout->iov_count : 1;
	for (size_t i = 0; i < scatter->count; i++) {
		struct iovec run = iovec ? layout->iov[i] : sluice_layout_extent(layout);
		struct sluice_registration *registration =
			run.iov_len ?
				sluice_cache_get(lane->cache, run.iov_base, run.iov_len, rights) :
				NULL;

		scatter->registrations[i] = registration;
		scatter->lkeys[i] =
			registration ? ((struct ibv_mr *)registration->handle)->lkey : 0;
		pinned &= registration || !run.iov_len;
	}
	if (pinned)
		return scatter;
	sluice_rc_scatter_put(lane, scatter);
	return NULL;
}

static bool open_window(struct sluice_rc_lane *lane, struct sluice_rc_scatter *scatter,
			const struct sluice_layout *layout, unsigned int rights)
{
	unsigned int access = IBV_ACCESS_LOCAL_WRITE |
			      (rights & SLUICE_REMOTE_READ ? IBV_ACCESS_REMOTE_READ : 0) |
			      (rights & SLUICE_REMOTE_WRITE ? IBV_ACCESS_REMOTE_WRITE : 0);
	uint64_t began_ns = sluice_phase_begin();

	scatter->window = sluice_umr_get(lane->port.umr, layout, scatter->lkeys, access);
	sluice_phase_end(SLUICE_PHASE_REGISTER, began_ns);
	return scatter->window;
}

struct sluice_rc_scatter *sluice_rc_scatter_get(struct sluice_rc_lane *lane,
						struct sluice_layout *layout)
{
	struct sluice_rc_scatter *scatter = pin_layout(lane, layout, 0);

	if (scatter && layout->scheme == SLUICE_UMR && !open_window(lane, scatter, layout, 0)) {
		layout->scheme = SLUICE_SGL;
		if (layout->len / sluice_layout_block_count(layout) < LEAST_LISTED_BLOCK) {
			sluice_rc_scatter_put(lane, scatter);
			scatter = NULL;
		}
	}
	if (!scatter)
		layout->scheme = SLUICE_PIPELINE;
	return scatter;
}

static uint32_t lkey_for(const struct sluice_rc_scatter *scatter, struct iovec block)
{
	uintptr_t start = (uintptr_t)block.iov_base;
	size_t i = 0;

	for (; i < scatter->count - 1; i++) {
		const struct sluice_registration *registration = scatter->registrations[i];

		if (registration && registration->span.start <= start &&
		    start + block.iov_len <= registration->span.end)
			break;
	}
	return scatter->lkeys[i];
}

void sluice_rc_scatter_list(const struct sluice_rc_lane *lane, struct sluice_rc_scatter *scatter,
			    struct sluice_layout *layout, size_t offset, size_t len,
			    struct sluice_rc_work *work)
{
	struct iovec blocks[SLUICE_RC_MAX_LIST];

	work->list = scatter->list;
	if (scatter->window) {
		scatter->list[0] = (struct ibv_sge){ offset, len, scatter->window->lkey };
		work->list_count = 1;
		work->len = len;
		return;
	}
	work->list_count = sluice_layout_blocks(layout, offset, len, blocks, lane->port.max_list);
	work->len = 0;
	for (uint32_t i = 0; i < work->list_count; i++) {
		scatter->list[i] =
			(struct ibv_sge){ (uintptr_t)blocks[i].iov_base, blocks[i].iov_len,
					  lkey_for(scatter, blocks[i]) };
		work->len += blocks[i].iov_len;
	}
}

int sluice_rc_scatter_expose(struct sluice_rc_lane *lane, const struct sluice_layout *layout,
			     unsigned int rights, struct sluice_exposure *exposure)
{
	struct sluice_rc_scatter *scatter = pin_layout(lane, layout, rights);

	if (!scatter)
		return -ENOBUFS;
	if (!open_window(lane, scatter, layout, rights)) {
		sluice_rc_scatter_put(lane, scatter);
		return -ENOTSUP;
	}
	exposure->key.addr = 0;
	exposure->key.token = scatter->window->rkey;
	exposure->hold = scatter;
	return 0;
}
