/*
 * One-sided copies, as RDMA reads and writes. Bytes move straight
 * to or from a registered buffer, and through the local bounce buffers otherwise.
 */
#include <errno.h>
#include <stdlib.h>

#include "route/rc/scatter.h"

static_assert(SLUICE_RC_DEPTH == 64, "busy_requests has a bit for each");

/* An access to an export that is no longer than this is cheaper to copy than to look up. */
#define LONGEST_UNCACHED (16 * SLUICE_KIB)
#define STARVED_CHECKS 2

static bool guard_is_next(const struct sluice_rc_transfer *transfer)
{
	return transfer->posted == transfer->end;
}

/* Whether the transfer's next request needs a local bounce buffer. */
static bool is_staged(const struct sluice_rc_transfer *transfer)
{
	return (!transfer->registration && !transfer->scatter) || guard_is_next(transfer);
}

static bool needs_slot(const struct sluice_rc_transfer *transfer)
{
	return is_staged(transfer) || transfer->len > transfer->end;
}

static bool is_inline(const struct sluice_rc_lane *lane, const struct sluice_rc_transfer *transfer)
{
	return transfer->copy->write && transfer->base && !guard_is_next(transfer) &&
	       transfer->copy->len <= lane->port.inline_bytes;
}

/* Starts a request for the transfer's next bytes, and cuts `left` to those that are in one run. */
static struct sluice_rc_request *begin_request(struct sluice_rc_lane *lane,
					       struct sluice_rc_pair *pair,
					       struct sluice_rc_transfer *transfer,
					       struct sluice_rc_work *work, uint64_t *left)
{
	unsigned int index = __builtin_ctzll(~lane->busy_requests);
	struct sluice_copy *copy = transfer->copy;

	*work = (struct sluice_rc_work){ .id = ++lane->serial * SLUICE_RC_DEPTH + index,
					 .remote = copy->key.addr + transfer->posted,
					 .remote_key = copy->key.token,
					 .write = copy->write };
	*left = transfer->end - transfer->posted;
	if (guard_is_next(transfer)) {
		work->remote = transfer->guard.addr;
		work->remote_key = transfer->guard.token;
		work->write = false;
		*left = sizeof(transfer->guard.value);
	} else if (copy->layout && copy->remote) {
		struct iovec block;

		sluice_layout_blocks(copy->remote, transfer->posted, *left, &block, 1);
		work->remote = (uintptr_t)block.iov_base;
		*left = block.iov_len;
	}
	lane->requests[index] =
		(struct sluice_rc_request){ .id = work->id, .pair = pair, .transfer = transfer };
	lane->busy_requests |= 1ULL << index;
	pair->in_flight++;
	return &lane->requests[index];
}

static void post(struct sluice_rc_lane *lane, struct sluice_rc_request *request,
		 const struct sluice_rc_work *work)
{
	request->len = work->len;
	request->posted_ns = sluice_clock_refresh(&lane->env->clock);
	if (sluice_rc_port_post(request->pair->qp, work))
		sluice_rc_pair_fail(lane, request->pair, "the device refused a request");
	else if (!work->len || work->len >= SLUICE_RC_SHORTEST_TIMED)
		request->posting_ns = sluice_min(
			sluice_clock_refresh(&lane->env->clock) - request->posted_ns, UINT32_MAX);
}

/* Posts an empty request ahead of the transfer, with the transfer's own key. */
static void time_round_trip(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair,
			    struct sluice_rc_transfer *transfer)
{
	struct sluice_rc_work work;
	uint64_t left;
	struct sluice_rc_request *request = begin_request(lane, pair, transfer, &work, &left);

	work.local = lane->port.local_bounce.base;
	work.region = lane->port.local_bounce.region;
	post(lane, request, &work);
}

/* On an idle lane, reads the first bytes of a finished transfer again, and discards them. */
static void repeat(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair,
		   struct sluice_rc_transfer *transfer)
{
	struct sluice_rc_request *request;
	struct sluice_rc_work work;
	uint64_t left;

	transfer->posted = 0;
	time_round_trip(lane, pair, transfer);
	if (pair->state != SLUICE_RC_UP)
		return;
	request = begin_request(lane, pair, transfer, &work, &left);
	request->repeats = request->staged = true;
	request->slot = sluice_rc_slot_take(&lane->port.local_bounce);
	work.len = sluice_min(left, SLUICE_RC_CHUNK);
	work.local = sluice_rc_slot_data(&lane->port.local_bounce, request->slot);
	work.region = lane->port.local_bounce.region;
	post(lane, request, &work);
}

static void post_piece(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair,
		       struct sluice_rc_transfer *transfer)
{
	struct sluice_rc_slots *local_bounce = &lane->port.local_bounce;
	struct sluice_copy *copy = transfer->copy;
	uint64_t offset = transfer->posted, left;
	struct sluice_rc_work work;
	struct sluice_rc_request *request = begin_request(lane, pair, transfer, &work, &left);

	request->staged = is_staged(transfer) && !is_inline(lane, transfer);
	if (is_inline(lane, transfer)) {
		work.len = left;
		work.local = transfer->base + offset;
	} else if (request->staged) {
		request->slot = sluice_rc_slot_take(local_bounce);
		work.len = sluice_min(left, SLUICE_RC_CHUNK);
		work.local = sluice_rc_slot_data(local_bounce, request->slot);
		work.region = local_bounce->region;
		if (work.write)
			sluice_layout_gather(copy->layout, offset, work.local, work.len);
	} else if (transfer->scatter) {
		sluice_rc_scatter_list(lane, transfer->scatter, copy->layout, offset,
				       sluice_min(left, lane->port.max_work), &work);
	} else {
		work.len = sluice_min(left, lane->port.max_work);
		work.local = transfer->base + offset;
		work.region = transfer->registration->handle;
	}
	transfer->posted += work.len;
	if (transfer->posted == transfer->len) {
		sluice_list_remove(&transfer->link);
		sluice_list_append(&pair->posted, &transfer->link);
	}
	post(lane, request, &work);
}

/* A pair leaves a local bounce buffer to the others, so that one silent peer holds up nobody. */
static bool has_slot(const struct sluice_rc_lane *lane, const struct sluice_rc_pair *pair)
{
	uint32_t free = lane->port.local_bounce.free;

	return free && (free & (free - 1) || !pair->in_flight || lane->places == 1);
}

/* Pairs take turns, a piece at a time, until none can post. */
static void post_more(struct sluice_rc_lane *lane)
{
	struct sluice_rc_pair *pair;
	struct sluice_list *at = lane->ready.next;

	while (at != &lane->ready && ~lane->busy_requests) {
		struct sluice_list *before = at->prev;
		struct sluice_rc_transfer *transfer;

		pair = container_of(at, struct sluice_rc_pair, ready_link);
		transfer = sluice_list_first(&pair->unposted, struct sluice_rc_transfer, link);
		if (pair->in_flight == SLUICE_RC_PAIR_DEPTH ||
		    (is_staged(transfer) && !has_slot(lane, pair))) {
			at = at->next;
			continue;
		}
		sluice_list_detach(at);
		pair->starved_checks = 0;
		post_piece(lane, pair, transfer);
		if (pair->state == SLUICE_RC_UP && !sluice_list_empty(&pair->unposted))
			sluice_list_append(&lane->ready, at);
		at = before->next;
	}
}

static void start(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair,
		  struct sluice_rc_transfer *transfer)
{
	sluice_list_append(&pair->unposted, &transfer->link);
	if (sluice_list_empty(&pair->ready_link))
		sluice_list_append(&lane->ready, &pair->ready_link);
	if (!lane->busy_requests && transfer->len > LONGEST_UNCACHED && !guard_is_next(transfer) &&
	    sluice_rc_costs_want_round_trip(lane))
		time_round_trip(lane, pair, transfer);
	post_more(lane);
}

/* Frees a transfer that is on no list, and returns its copy. */
static struct sluice_copy *dispose(struct sluice_rc_lane *lane, struct sluice_rc_transfer *transfer)
{
	struct sluice_copy *copy = transfer->copy;

	if (transfer->registration)
		sluice_cache_put(lane->cache, transfer->registration);
	if (transfer->scatter)
		sluice_rc_scatter_put(lane, transfer->scatter);
	free(transfer);
	return copy;
}

/*
 * A read is followed by its guard, since stale bytes can be read again. A write cannot be taken
 * back, so it waits for its guard; and in a stream of writes, one renews the guard in good time.
 */
static void plan_guard(struct sluice_rc_lane *lane, const struct sluice_rc_pair *pair,
		       struct sluice_rc_transfer *transfer)
{
	const struct sluice_copy *copy = transfer->copy;
	uint64_t now_ns = sluice_clock_refresh(&lane->env->clock);
	bool holds = copy->guard->value == pair->guard_value && now_ns < pair->guard_until_ns;

	if (holds && (!copy->write || now_ns + copy->guard->good_for_ns / 4 < pair->guard_until_ns))
		return;
	transfer->guard = *copy->guard;
	transfer->len += sizeof(copy->guard->value);
	transfer->guard_first = copy->write && !holds;
	if (transfer->guard_first)
		transfer->posted = transfer->finished = transfer->end;
}

int sluice_rc_transfer_copy(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair,
			    struct sluice_copy *copy)
{
	struct sluice_rc_transfer *transfer;

	if (!copy->len)
		return -EINVAL;
	transfer = malloc(sizeof(*transfer));
	if (!transfer)
		return -ENOMEM;
	*transfer = (struct sluice_rc_transfer){
		.end = copy->to ?: copy->len,
		.len = copy->to ?: copy->len,
		.posted = copy->from,
		.finished = copy->from,
		.copy = copy,
		.base = copy->layout ? sluice_rc_block(copy->layout, copy->len) : NULL,
	};
	if (copy->guard)
		plan_guard(lane, pair, transfer);
	if (transfer->posted == transfer->len) {
		free(transfer);
		copy->done(copy, 0);
		return 0;
	}
	if (copy->layout && copy->layout->kind != SLUICE_CONTIGUOUS &&
	    (copy->layout->scheme == SLUICE_SGL || copy->layout->scheme == SLUICE_UMR))
		transfer->scatter = sluice_rc_scatter_get(lane, copy->layout);
	else if (transfer->base && copy->from < transfer->end &&
		 (!copy->guard || copy->len > LONGEST_UNCACHED))
		transfer->registration =
			sluice_cache_get(lane->cache, transfer->base, copy->len, 0);
	if (unlikely(lane->clogged) && !pair->in_flight &&
	    (!~lane->busy_requests || (needs_slot(transfer) && !lane->port.local_bounce.free))) {
		dispose(lane, transfer);
		return -EAGAIN;
	}
	start(lane, pair, transfer);
	return 0;
}

static void retire(struct sluice_rc_lane *lane, struct sluice_rc_request *request)
{
	if (request->staged || !~lane->busy_requests)
		lane->clogged = false;
	lane->busy_requests &= ~(1ULL << (request - lane->requests));
	request->pair->in_flight--;
	request->id = 0;
}

/*
 * Copies a completed read out of its bounce buffer. The slot is freed last, because land() may
 * start other transfers.
 */
static void deliver(struct sluice_rc_lane *lane, const struct sluice_rc_request *request)
{
	struct sluice_rc_transfer *transfer = request->transfer;
	struct sluice_copy *copy = transfer->copy;
	const char *data = sluice_rc_slot_data(&lane->port.local_bounce, request->slot);
	uint64_t began_ns = sluice_clock_refresh(&lane->env->clock);
	size_t len = copy->write ? 0 : request->len;

	if (len && copy->layout)
		sluice_layout_scatter(copy->layout, transfer->finished, data, len);
	else if (len)
		copy->land(copy, transfer->finished, data, len);
	sluice_rc_costs_copied(lane, began_ns, len);
	sluice_rc_slot_give(&lane->port.local_bounce, request->slot);
}

static int check_guard(struct sluice_rc_lane *lane, const struct sluice_rc_request *request)
{
	const struct sluice_rc_transfer *transfer = request->transfer;
	bool renews = transfer->copy->write && !transfer->guard_first;
	uint32_t value;

	memcpy(&value, sluice_rc_slot_data(&lane->port.local_bounce, request->slot), sizeof(value));
	sluice_rc_slot_give(&lane->port.local_bounce, request->slot);
	request->pair->guard_value = value;
	request->pair->guard_until_ns = request->posted_ns + transfer->guard.good_for_ns;
	return renews || value == transfer->guard.value ? 0 : -ESTALE;
}

static void start_after_guard(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair,
			      struct sluice_rc_transfer *transfer)
{
	transfer->guard_first = false;
	transfer->posted = transfer->finished = transfer->copy->from;
	transfer->len = transfer->end;
	sluice_list_remove(&transfer->link);
	start(lane, pair, transfer);
}

/* For a transfer's last request. */
static bool should_repeat(struct sluice_rc_lane *lane, const struct sluice_rc_request *request)
{
	return request->transfer->registration && !request->transfer->copy->write &&
	       !lane->busy_requests && request->pair->state == SLUICE_RC_UP &&
	       sluice_rc_costs_want_repeat(lane, request->posted_ns, request->len);
}

static void complete(struct sluice_rc_lane *lane, struct sluice_rc_request *live)
{
	struct sluice_rc_request request = *live;
	struct sluice_rc_transfer *transfer = request.transfer;
	struct sluice_copy *copy;
	int err = 0;

	retire(lane, live);
	request.pair->silent_checks = 0;
	sluice_rc_costs_finished(lane, &request);
	if (!request.len)
		return;
	sluice_rc_costs_tell(lane, request.pair);
	sluice_rc_pair_note_use(lane, request.pair);
	if (request.repeats) {
		sluice_rc_slot_give(&lane->port.local_bounce, request.slot);
	} else if (transfer->finished == transfer->end) {
		err = check_guard(lane, &request);
		if (!err && transfer->guard_first && transfer->copy->from < transfer->end) {
			start_after_guard(lane, request.pair, transfer);
			return;
		}
	} else {
		if (request.staged)
			deliver(lane, &request);
		lane->env->counters.rc_bytes += request.len;
		transfer->finished += request.len;
		if (transfer->finished < transfer->len)
			return;
		if (should_repeat(lane, &request)) {
			repeat(lane, request.pair, transfer);
			return;
		}
	}

	sluice_list_remove(&transfer->link);
	copy = dispose(lane, transfer);
	copy->done(copy, err);
}

bool sluice_rc_transfer_poll(struct sluice_rc_lane *lane)
{
	struct sluice_rc_outcome outcomes[SLUICE_RC_POLL_MAX];
	int count = lane->busy_requests || lane->signaled_rings ?
			    sluice_rc_port_poll(lane->port.cq, outcomes) :
			    0;

	if (count > 0 && lane->busy_requests)
		sluice_clock_refresh(&lane->env->clock);
	for (size_t i = 0; count < 0 && i < SLUICE_RC_DEPTH; i++) {
		if (lane->requests[i].id)
			sluice_rc_pair_fail(lane, lane->requests[i].pair,
					    "its completion queue is broken");
	}
	for (int i = 0; i < count; i++) {
		struct sluice_rc_request *request =
			&lane->requests[outcomes[i].id % SLUICE_RC_DEPTH];

		if (sluice_rc_ring_finished(lane, &outcomes[i]))
			continue;
		if (!request->id || request->id != outcomes[i].id)
			continue; /* a completion from a destroyed pair */
		if (outcomes[i].failure)
			sluice_rc_pair_fail(lane, request->pair, outcomes[i].failure);
		else
			complete(lane, request);
	}
	post_more(lane);
	return count;
}

void sluice_rc_transfer_stop(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair)
{
	sluice_list_detach(&pair->ready_link);
	for (size_t i = 0; i < SLUICE_RC_DEPTH && pair->in_flight; i++) {
		struct sluice_rc_request *request = &lane->requests[i];

		if (!request->id || request->pair != pair)
			continue;
		if (request->staged)
			sluice_rc_slot_give(&lane->port.local_bounce, request->slot);
		retire(lane, request);
	}
}

static void end_all(struct sluice_rc_lane *lane, struct sluice_list *transfers, int err)
{
	struct sluice_rc_transfer *transfer;

	sluice_list_for_each_safe(transfers, transfer, link) {
		struct sluice_copy *copy;

		sluice_list_remove(&transfer->link);
		copy = dispose(lane, transfer);
		if (err)
			copy->done(copy, err);
	}
}

static struct sluice_rc_pair *find_starved(struct sluice_rc_lane *lane)
{
	struct sluice_rc_pair *pair;

	sluice_list_for_each(&lane->ready, pair, ready_link) {
		if (pair->starved_checks >= STARVED_CHECKS)
			return pair;
	}
	return NULL;
}

/*
 * Several silent pairs together can still hold every request or local bounce buffer, until they
 * fail. The copies of the others then fail instead of waiting, and their bytes take another way.
 */
void sluice_rc_transfer_check(struct sluice_rc_lane *lane)
{
	struct sluice_rc_pair *pair;

	sluice_list_for_each(&lane->ready, pair, ready_link)
		pair->starved_checks = pair->in_flight ? 0 : pair->starved_checks + 1;
	while ((pair = find_starved(lane))) {
		struct sluice_list starved;

		lane->clogged = true;
		pair->starved_checks = 0;
		sluice_list_detach(&pair->ready_link);
		/* Move them to a private list first, since a done() may start others. */
		sluice_list_init(&starved);
		while (!sluice_list_empty(&pair->unposted)) {
			struct sluice_list *first = pair->unposted.next;

			sluice_list_remove(first);
			sluice_list_append(&starved, first);
		}
		end_all(lane, &starved, -EAGAIN);
	}
}

void sluice_rc_transfer_end(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair, int err)
{
	end_all(lane, &pair->posted, err);
	end_all(lane, &pair->unposted, err);
}
