/*
 * The simulated port's work requests. A queue pair sends a piece at a time, so that pairs and
 * datagrams take turns at a node's port. Bytes are moved as late as they could be: when the last
 * piece arrives.
 */
#include "heap.h"
#include "port_state.h"

#define PIECE_BYTES (16 * SLUICE_KIB)
#define RETRY_NS (10 * SLUICE_MS)

struct request {
	struct sluice_list link, turn; /* in its queue pair, and in a stream */
	struct sluice_rc_work work;
	struct ibv_sge list[SLUICE_RC_MAX_LIST];
	uint32_t count, number;
	uint32_t sent; /* bytes */
	uint64_t posted_ns;
	bool finished;
	char inlined[];
};

struct piece {
	struct sim_event event;
	struct sluice_list link;
	struct sim_stream *stream;
	struct request *ends; /* NULL unless it is the last */
	uint32_t len;
};

struct entry {
	struct sluice_list link;
	struct sluice_rc_outcome outcome;
	uint32_t qp_number, request_number;
	uint32_t len; /* of a receive */
};

static struct sim_link *near(const struct sim_qp *qp)
{
	return qp->port->device->link;
}

static void report(struct sim_cq *cq, struct entry entry, bool waking)
{
	struct entry *added = sim_resize(NULL, sizeof(*added));
	struct sim_link *link = cq->port->device->link;

	*added = entry;
	sluice_list_append(&cq->entries, &added->link);
	sim_check(++cq->count <= cq->size);
	cq->woken |= waking;
	link->notify(link, cq->armed || waking);
}

static void retire(struct sim_qp *qp, struct request *request, const char *failure)
{
	if (failure || !(request->work.flags & SLUICE_RC_UNSIGNALED))
		report(&qp->port->sends,
		       (struct entry){ .outcome = { request->work.id, failure },
				       .qp_number = qp->qp.qp_num,
				       .request_number = request->number },
		       false);
	sluice_list_remove(&request->link);
	sim_free(request);
}

static void discard(struct piece *piece)
{
	sim_rc.moving--;
	sim_cancel(&piece->event);
	sluice_list_remove(&piece->link);
	sim_free(piece);
}

static void stop_traffic(struct sim_qp *qp)
{
	struct piece *piece;

	sim_cancel(&qp->out.event);
	sim_cancel(&qp->back.event);
	sluice_list_init(&qp->out.requests);
	sluice_list_init(&qp->back.requests);
	sluice_list_for_each_safe(&qp->pieces, piece, link)
		discard(piece);
}

/* The error state flushes both queues. One failed receive stands for all. */
static void break_pair(struct sim_qp *qp, const char *cause)
{
	struct request *request;

	sim_trace("the pair of %u to %u breaks: %s", near(qp)->id, qp->far->id, cause);
	qp->broken = true;
	stop_traffic(qp);
	sluice_list_for_each_safe(&qp->requests, request, link)
		retire(qp, request, cause);
	if (qp->receives)
		report(&qp->port->receives, (struct entry){ .outcome = { qp->receive_id, cause } },
		       true);
	qp->receives = 0;
}

static void move_bytes(const struct sim_qp *qp, struct request *request)
{
	char *remote = (char *)request->work.remote;

	for (uint32_t i = 0; i < request->count; remote += request->list[i++].length) {
		const struct ibv_sge *block = &request->list[i];
		char *local = (char *)block->addr;

		sim_check(local == request->inlined ||
			  sim_port_permits(qp->port, block->lkey, block->addr, block->length, 0));
		/* The NIC's work, so not a memcpy() to be timed. */
		if (!sim_rc.hollow || request->work.flags & SLUICE_RC_IMMEDIATE)
			memmove(request->work.write ? remote : local,
				request->work.write ? local : remote, block->length);
	}
}

/* Returns why the request failed, which may be before or after its bytes have moved. */
static const char *execute(struct sim_qp *qp, struct sim_qp *far, struct request *request)
{
	const struct sluice_rc_work *work = &request->work;

	sim_check(far->far_number == qp->qp.qp_num);
	if (sim_chance(sim_rc.failure / 2))
		return "a fault before the transfer";
	if (work->len &&
	    !sim_port_permits(far->port, work->remote_key, work->remote, work->len,
			      work->write ? SLUICE_REMOTE_WRITE : SLUICE_REMOTE_READ)) {
		sim_rc.stale_keys++;
		return "remote access error";
	}
	move_bytes(qp, request);
	if (work->flags & SLUICE_RC_IMMEDIATE) {
		sim_check(far->receives--);
		report(&far->port->receives,
		       (struct entry){ .outcome = { far->receive_id, NULL, work->immediate },
				       .len = work->len },
		       work->flags & SLUICE_RC_SOLICITED);
	} else if (work->len) {
		(*(work->write ? &sim_rc.writes : &sim_rc.reads))++;
	}
	return sim_chance(sim_rc.failure / 2) ? "a fault after the transfer" : NULL;
}

static struct piece *piece_of(struct sim_event *event)
{
	return container_of(event, struct piece, event);
}

static void forward(struct piece *piece, void (*stage)(struct sim_event *event), uint64_t at_ns)
{
	piece->event.fire = stage;
	sim_schedule(&piece->event, at_ns);
}

/* Requests complete in the order of posting. */
static void finish(struct sim_event *event)
{
	struct sim_qp *qp = piece_of(event)->stream->qp;
	struct request *request;

	piece_of(event)->ends->finished = true;
	discard(piece_of(event));
	sluice_list_for_each_safe(&qp->requests, request, link) {
		if (!request->finished)
			break;
		retire(qp, request, NULL);
	}
}

static void join(struct sim_stream *stream, struct request *request, uint64_t at_ns)
{
	sluice_list_append(&stream->requests, &request->turn);
	if (!stream->event.place)
		sim_schedule(&stream->event, at_ns);
}

static void arrive(struct sim_event *event)
{
	struct piece *piece = piece_of(event);
	struct request *request = piece->ends;
	struct sim_qp *qp = piece->stream->qp, *far = sim_qp_find(qp->far_number);
	const char *failure;

	if (!far || far->broken) {
		discard(piece);
	} else if (!request->work.write && piece->stream == &qp->out) {
		discard(piece);
		join(&qp->back, request, sim_now_ns);
	} else if ((failure = execute(qp, far, request))) {
		break_pair(qp, failure);
	} else {
		forward(piece, finish, sim_now_ns + (request->work.write ? sim_net.latency_ns : 0));
	}
}

static struct sim_node *node_at(const struct sim_stream *stream, bool source)
{
	return (source == (stream == &stream->qp->out) ? near(stream->qp) : stream->qp->far)->node;
}

static void reach_port(struct sim_event *event)
{
	struct piece *piece = piece_of(event);
	uint64_t at_ns = sim_net_cross(node_at(piece->stream, false), false, piece->len);

	if (piece->ends)
		forward(piece, arrive, at_ns);
	else
		discard(piece);
}

static bool is_down(const struct sim_link *link)
{
	return link->cut || link->link.failed;
}

static void send_piece(struct sim_event *event)
{
	struct sim_stream *stream = container_of(event, struct sim_stream, event);
	struct request *request = sluice_list_first(&stream->requests, struct request, turn);
	struct sim_qp *qp = stream->qp;
	struct piece *piece;
	uint64_t left_ns;
	uint32_t left;

	if (sluice_list_empty(&stream->requests))
		return;
	if (sim_rc.cut || is_down(near(qp)) || is_down(qp->far) ||
	    sim_links_are_parted(near(qp), qp->far)) {
		sim_schedule(event, sim_now_ns + RETRY_NS);
		return;
	}
	if (sim_now_ns < request->posted_ns) {
		sim_schedule(event, request->posted_ns);
		return;
	}
	left = request->work.write || stream == &qp->back ? request->work.len - request->sent : 0;
	piece = sim_resize(NULL, sizeof(*piece));
	*piece = (struct piece){ .stream = stream, .len = sluice_min(left, PIECE_BYTES) };
	sluice_list_append(&qp->pieces, &piece->link);
	sim_rc.moving++;
	request->sent += piece->len;
	if (piece->len == left) {
		piece->ends = request;
		sluice_list_remove(&request->turn);
	}
	left_ns = sim_net_cross(node_at(stream, true), true, piece->len);
	/* Both ports pass a long piece on as its first packet comes. */
	forward(piece, reach_port,
		left_ns + sim_net.latency_ns -
			(uint64_t)(piece->len - sluice_min(piece->len, sim_net.mtu)) *
				sim_net.ps_per_byte / 1000);
	if (!sluice_list_empty(&stream->requests))
		sim_schedule(event, left_ns);
}

int sluice_rc_port_post(struct ibv_qp *qp, const struct sluice_rc_work *work)
{
	size_t inlined = work->list || work->region ? 0 : work->len;
	struct request *request = sim_resize(NULL, sizeof(*request) + inlined);
	struct sim_qp *own = sim_qp_of(qp);

	sim_check(own->far && inlined <= own->port->base->inline_bytes);
	sim_check(++own->posted - own->retired <= SLUICE_RC_PAIR_DEPTH + SLUICE_RC_RING_WRITES);
	if (work->flags & SLUICE_RC_IMMEDIATE && work->len)
		sim_link_trace(near(own), own->far, "ring, ", work->local, work->len);
	else
		sim_trace("%u > %u: RC %s of %u bytes", near(own)->id, own->far->id,
			  work->write ? "write" : "read", work->len);
	sim_link_handle(near(own), work->flags & SLUICE_RC_IMMEDIATE ? work->len : 0);
	*request = (struct request){ .work = *work,
				     .count = work->list ? work->list_count : !!work->len,
				     .number = own->posted,
				     .posted_ns = sim_link_time(near(own)) };
	if (work->list)
		memmove(request->list, work->list, request->count * sizeof(*work->list));
	else if (work->region)
		request->list[0] =
			(struct ibv_sge){ (uintptr_t)work->local, work->len, work->region->lkey };
	else if (inlined)
		request->list[0] = (struct ibv_sge){
			(uintptr_t)memmove(request->inlined, work->local, inlined), inlined, 0
		};
	sluice_list_append(&own->requests, &request->link);
	if (own->broken)
		retire(own, request, "flushed");
	else
		join(&own->out, request, request->posted_ns);
	return 0;
}

int sluice_rc_port_post_receives(struct ibv_qp *qp, uint64_t id, uint32_t count)
{
	struct sim_qp *own = sim_qp_of(qp);

	own->receive_id = id;
	own->receives += count;
	sim_check(own->receives <= SLUICE_RC_RING_WRITES);
	return 0;
}

int sluice_rc_port_poll(struct ibv_cq *cq, struct sluice_rc_outcome *outcomes)
{
	struct sim_cq *own = container_of(cq, struct sim_cq, cq);
	struct entry *entry;
	int count = 0;

	sim_check(cq);
	sluice_list_for_each_safe(&own->entries, entry, link) {
		struct sim_qp *qp = entry->qp_number ? sim_qp_find(entry->qp_number) : NULL;

		if (count == SLUICE_RC_POLL_MAX)
			break;
		if (qp)
			qp->retired = entry->request_number;
		if (entry->len)
			sim_link_handle(own->port->device->link, entry->len);
		outcomes[count++] = entry->outcome;
		sluice_list_remove(&entry->link);
		sim_free(entry);
	}
	own->count -= count;
	own->woken &= !!own->count;
	own->port->drawn_on |= count;
	return count;
}

static bool has_event(const struct sim_cq *cq)
{
	return cq->woken || (cq->armed && cq->count);
}

bool sim_port_has_event(const struct sim_device *device)
{
	return device->port &&
	       (has_event(&device->port->sends) || has_event(&device->port->receives));
}

bool sim_port_was_drawn_on(struct sim_device *device)
{
	bool drawn_on = device->port && device->port->drawn_on;

	if (drawn_on)
		device->port->drawn_on = false;
	return drawn_on;
}

void sim_cq_clear(struct sim_cq *cq)
{
	struct entry *entry;

	sluice_list_for_each_safe(&cq->entries, entry, link)
		sim_free(entry);
}

void sim_requests_open(struct sim_qp *qp)
{
	qp->out = qp->back = (struct sim_stream){ .event.fire = send_piece, .qp = qp };
	sluice_list_init(&qp->out.requests);
	sluice_list_init(&qp->back.requests);
	sluice_list_init(&qp->requests);
	sluice_list_init(&qp->pieces);
}

/* Its completions stay in their queues. */
void sim_requests_close(struct sim_qp *qp)
{
	struct request *request;

	stop_traffic(qp);
	sluice_list_for_each_safe(&qp->requests, request, link)
		sim_free(request);
}
