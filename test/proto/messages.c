/* The reference matcher: two lists, searched from the front. */
#include <rdma/fi_errno.h>

#include "model.h"

#define KINDS (FI_MSG | FI_TAGGED)

static bool accepts(struct filter filter, const struct message *message)
{
	return filter.kind == (message->flags & KINDS) &&
	       (!filter.from || filter.from == message->from) &&
	       !((filter.tag ^ message->tag) & ~filter.ignore);
}

static struct filter filter_of(const struct task *task)
{
	return (struct filter){ task->peer, task->flags & KINDS, task->tag, task->ignore };
}

static struct message *find_unexpected(struct life *life, struct filter filter)
{
	struct message *message;

	sluice_list_for_each(&life->unexpected, message, link) {
		if (accepts(filter, message))
			return message;
	}
	return NULL;
}

/* False if a multi-receive buffer is too full for it, and so retires. */
static bool match(struct task *task, struct message *message)
{
	size_t room = task->buffer.len - task->used;

	if (task->flags & FI_MULTI_RECV && message->len > room && task->message) {
		sluice_list_detach(&task->posted);
		return false;
	}
	sluice_list_detach(&message->link);
	message->matched = true;
	task->message = message;
	if (task->flags & FI_MULTI_RECV) {
		message->offset = task->used;
		task->used += sluice_min(message->len, room);
		sluice_list_append(&task->carved, &message->link);
		if (task->buffer.len - task->used >= task->life->rank->engine.min_multi_recv)
			return true;
	}
	sluice_list_detach(&task->posted);
	return true;
}

void model_arrive(struct life *life, struct life *from)
{
	struct message *message;
	struct task *task;

	sluice_list_for_each(&life->coming, message, link) {
		if (message->from != from)
			continue;
		message->arrived = true;
		sluice_list_for_each_safe(&life->posted, task, posted) {
			if (accepts(filter_of(task), message) && match(task, message))
				return;
		}
		sluice_list_remove(&message->link);
		sluice_list_append(&life->unexpected, &message->link);
		return;
	}
	sim_fail("%d got a message that %d never sent", life->rank->number, from->rank->number);
}

/* An invited payload is written straight into its receive, and may overtake its envelope. */
static bool delivered(const struct message *message)
{
	struct task *task;

	if (message->arrived || message->to->state != LIFE_RUNNING)
		return true;
	sluice_list_for_each(&message->to->posted, task, posted) {
		if (accepts(filter_of(task), message) &&
		    buffer_holds(&task->buffer, message->bytes, message->len))
			return true;
	}
	return false;
}

static void send_complete(struct task *task, const struct sim_completion *completion)
{
	struct message *message = task->message;

	sim_check(completion->entry.flags == (FI_SEND | (task->flags & KINDS)));
	if (completion->err) {
		sim_check(model_broken(task->life, task->peer));
		model.failures++;
	} else {
		message->promised = task->life->state == LIFE_RUNNING;
		if (task->flags & (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE))
			sim_check(delivered(message) || model.starving);
		if (task->flags & FI_MATCH_COMPLETE)
			sim_check(message->matched || message->to->state != LIFE_RUNNING);
	}
	task_destroy(task);
}

void model_send(struct life *life, struct life *to, uint64_t flags, uint64_t tag, size_t len)
{
	struct task *task = task_create(life, to, flags, send_complete);
	struct message *message = sim_alloc(sizeof(*message));
	struct sluice_peer *peer = task_peer(task);
	struct sluice_request request = {
		.flags = flags, .tag = tag, .data = sim_random(), .context = task
	};

	*message = (struct message){ .from = life,
				     .to = to,
				     .flags = flags,
				     .tag = tag,
				     .data = request.data,
				     .bytes = buffer_pattern(len),
				     .len = len };
	sluice_list_append(&model.messages, &message->all);
	task->message = message;
	buffer_create(&task->buffer, len, message->bytes, sim_chance(0.2));
	request.layout = buffer_layout(&task->buffer);
	sim_trace("%d sends %p to %d: flags %#lx, tag %#lx, %zu bytes", life->rank->number,
		  (void *)task, to->rank->number, flags, tag, len);
	if (!task_accepted(task, peer ? sluice_send(peer, &request) : -FI_ENOMEM))
		return;
	sluice_list_append(&to->coming, &message->link);
	memset(&request, 0xdd, sizeof(request));
	if (flags & FI_INJECT)
		buffer_destroy(&task->buffer);
	if (!(flags & FI_COMPLETION)) {
		message->promised = true;
		task_destroy(task);
	}
	model_collect(life);
}

static void check_header(const struct message *message, const struct sim_completion *completion)
{
	uint64_t flags = FI_RECV | (message->flags & (KINDS | FI_REMOTE_CQ_DATA));

	sim_check((completion->entry.flags & ~FI_MULTI_RECV) == flags);
	sim_check(completion->source == message->from->addr.incarnation);
	sim_check(completion->entry.tag == message->tag);
	sim_check(!(flags & FI_REMOTE_CQ_DATA) || completion->entry.data == message->data);
}

/* Returns whether the buffer must hold the message. */
static bool check_delivery(const struct message *message, size_t room,
			   const struct sim_completion *completion)
{
	check_header(message, completion);
	if (completion->err && completion->err != -FI_ETRUNC) {
		sim_check(!model_owed(message));
		model.failures++;
		return false;
	}
	sim_check(completion->entry.len == sluice_min(message->len, room));
	sim_check(completion->olen == message->len - completion->entry.len);
	sim_check(!completion->err == (message->len <= room));
	model.truncations += message->len > room;
	return true;
}

static void check_unmatched_end(struct task *task, int err)
{
	if (err == -FI_ECANCELED) {
		sim_check(task->cancelled);
		model.cancellations++;
	} else {
		sim_check(err && task->peer && model_broken(task->life, task->peer));
		model.failures++;
	}
}

static void recv_complete(struct task *task, const struct sim_completion *completion)
{
	if (!task->message) {
		check_unmatched_end(task, completion->err);
		if (completion->err == -FI_ECANCELED &&
		    !(task->peer && model_broken(task->life, task->peer)))
			sim_check(buffer_holds(&task->buffer, NULL, 0));
	} else if (check_delivery(task->message, task->buffer.len, completion)) {
		sim_check(buffer_holds(&task->buffer, task->message->bytes, completion->entry.len));
		model.outrun_cancels += task->cancelled;
	}
	task_destroy(task);
}

static struct message *find_carved(struct task *task, const struct sim_completion *completion)
{
	char *base = task->buffer.iov[0].iov_base;
	struct message *message;

	/* Empty messages share their place with the next. */
	sluice_list_for_each(&task->carved, message, link) {
		if (base + message->offset == completion->entry.buf &&
		    !message->len == !completion->entry.len &&
		    message->from->addr.incarnation == completion->source &&
		    message->tag == completion->entry.tag &&
		    !((message->flags ^ completion->entry.flags) & FI_REMOTE_CQ_DATA) &&
		    (!(message->flags & FI_REMOTE_CQ_DATA) ||
		     message->data == completion->entry.data))
			return message;
	}
	sim_fail("a message in the wrong place of a multi-receive buffer");
}

static void multi_complete(struct task *task, const struct sim_completion *completion)
{
	if (completion->err == -FI_ECANCELED) {
		check_unmatched_end(task, completion->err);
	} else if (completion->entry.flags != FI_MULTI_RECV) {
		struct message *message = find_carved(task, completion);

		sluice_list_detach(&message->link);
		if (check_delivery(message, task->buffer.len - message->offset, completion))
			sim_check(!memcmp(completion->entry.buf, message->bytes,
					  completion->entry.len));
	}
	if (completion->entry.flags & FI_MULTI_RECV) {
		sim_check(sluice_list_empty(&task->carved) && sluice_list_empty(&task->posted));
		task_destroy(task);
	}
}

static int post(struct task *task, struct filter filter, uint64_t flags)
{
	struct sluice_request request = { .layout = buffer_layout(&task->buffer),
					  .flags = filter.kind | flags | FI_COMPLETION,
					  .tag = filter.tag,
					  .ignore = filter.ignore,
					  .context = task };

	task->flags = request.flags;
	task->tag = filter.tag;
	task->ignore = filter.ignore;
	sim_trace("%d posts %p from %d: flags %#lx, tag %#lx, ignore %#lx, %zu bytes",
		  task->life->rank->number, (void *)task,
		  filter.from ? filter.from->rank->number : -1, request.flags, filter.tag,
		  filter.ignore, task->buffer.len);
	return sluice_recv(&task->life->rank->engine,
			   filter.from ? filter.from->addr.incarnation : 0, &request);
}

void model_recv(struct life *life, struct filter filter, uint64_t flags, size_t len)
{
	bool multi = flags & FI_MULTI_RECV;
	struct task *task =
		task_create(life, filter.from, 0, multi ? multi_complete : recv_complete);
	struct message *message;
	int err;

	model_collect(life);
	buffer_create(&task->buffer, len, NULL, !multi && sim_chance(0.2));
	model.posting = task;
	err = post(task, filter, flags);
	if (!model.posting) {
		sim_check(!err);
		sim_rank_wake(life->rank);
		model_collect(life);
		return;
	}
	model.posting = NULL;
	if (!task_accepted(task, err))
		return;
	sluice_list_append(&life->posted, &task->posted);
	while (!sluice_list_empty(&task->posted) && (message = find_unexpected(life, filter)))
		match(task, message);
	model_collect(life);
}

static void peek_complete(struct task *task, const struct sim_completion *completion)
{
	if (task->message) {
		check_header(task->message, completion);
		sim_check(!completion->err && completion->entry.len == task->message->len);
	} else {
		sim_check(completion->err == -FI_ENOMSG);
	}
	/* The context of a claim lives on, to name the message. */
	if (!task->message || (task->flags & (FI_CLAIM | FI_DISCARD)) != FI_CLAIM) {
		task_destroy(task);
		return;
	}
	task->complete = NULL;
	sluice_list_append(&task->life->claimed, &task->posted);
}

void model_peek(struct life *life, struct filter filter, uint64_t flags)
{
	struct task *task = task_create(life, filter.from, 0, peek_complete);

	if (!task_accepted(task, post(task, filter, FI_PEEK | flags)))
		return;
	task->message = find_unexpected(life, filter);
	if (task->message && flags & (FI_CLAIM | FI_DISCARD))
		match(task, task->message);
	model_collect(life);
}

void model_claim(struct life *life, uint64_t flags, size_t len)
{
	struct task *task = sluice_list_first(&life->claimed, struct task, posted);
	int err;

	buffer_create(&task->buffer, len, NULL, sim_chance(0.2));
	err = post(task, filter_of(task), FI_CLAIM | flags);
	sim_rank_wake(life->rank);
	if (err) {
		sim_check(model.starving);
		buffer_destroy(&task->buffer);
		return;
	}
	sluice_list_detach(&task->posted);
	task->complete = flags & FI_DISCARD ? peek_complete : recv_complete;
	model_collect(life);
}

void model_cancel(struct task *task)
{
	struct life *life = task->life;

	if (task->cancelled)
		return;
	sim_trace("%d cancels %p", life->rank->number, (void *)task);
	task->cancelled = true;
	sim_check(sluice_cancel(&life->rank->engine, task));
	/* Another receive may yet match, while its RTR is being revoked. */
	if (task->flags & FI_MULTI_RECV)
		sluice_list_detach(&task->posted);
	sim_rank_wake(life->rank);
	model_collect(life);
}
