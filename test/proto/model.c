/* The reference's processes and operations, and how it hears of arrivals and completions. */
#include "model.h"

#include "proto/engine.h"
#include "route/rc/wire.h"

struct model model;

static struct sluice_upcalls watched_upcalls;

static struct life *life_named(uint64_t incarnation)
{
	struct life *life;

	sluice_list_for_each(&model.lives, life, link) {
		if (life->addr.incarnation == incarnation)
			return life;
	}
	sim_fail("a peer that never lived");
}

/* The order of arrivals from different senders is the network's choice, so the model is told it. */
static bool watch_envelope(struct sluice_peer *peer, const void *data, size_t len)
{
	struct life *life = life_named(peer->engine->env->addr.incarnation);
	uint8_t type = *(const uint8_t *)data;

	/* A receive that polls from inside its post has found no unexpected message. */
	if (model.posting)
		sluice_list_append(&life->posted, &model.posting->posted);
	model.posting = NULL;
	model_collect(life);
	sim_trace("%d takes envelope %u from %d", life->rank->number, type,
		  life_named(peer->incarnation)->rank->number);
	if (!sluice_engine_upcalls.envelope(peer, data, len))
		return false;
	if (type == SLUICE_ENV_CONTROL)
		model.evictions += ((const uint8_t *)data)[sizeof(struct sluice_wire_control)] ==
				   SLUICE_RC_EVICT;
	if (type == SLUICE_ENV_MESSAGE || type == SLUICE_ENV_RTS)
		model_arrive(life, life_named(peer->incarnation));
	return true;
}

static struct task *task_at(struct life *life, void *context)
{
	struct task *task;

	sluice_list_for_each(&life->tasks, task, link) {
		if (task == context)
			return task;
	}
	sim_fail("%d has a completion for %p, which is not outstanding", life->rank->number,
		 context);
}

void model_collect(struct life *life)
{
	struct sim_completion completion;

	while (sim_rank_read(life->rank, &completion)) {
		struct task *task;

		sim_trace("%d completes %p: flags %#lx, %zu bytes, error %d", life->rank->number,
			  completion.entry.op_context, completion.entry.flags, completion.entry.len,
			  completion.err);
		model.completions++;
		if (completion.entry.flags & FI_REMOTE_WRITE) {
			sim_check(completion.entry.data == life->addr.incarnation);
			sim_check(!completion.err ||
				  model_broken(life, life_named(completion.source)));
			life->notices++;
			continue;
		}
		task = task_at(life, completion.entry.op_context);
		/* Closing withdraws some receives unreported, so any of the rest may match. */
		if (life->state == LIFE_RUNNING ||
		    !(completion.entry.flags & (FI_RECV | FI_MULTI_RECV)))
			task->complete(task, &completion);
		else if (!(task->flags & FI_MULTI_RECV))
			task_destroy(task);
	}
}

bool model_broken(const struct life *life, const struct life *peer)
{
	return model.starving || life->state != LIFE_RUNNING || peer->state != LIFE_RUNNING;
}

static bool gave_up(const struct life *life, const struct life *other)
{
	struct sluice_peer *peer;

	if (life->state != LIFE_RUNNING)
		return true;
	peer = sluice_peer_table_find(&life->rank->engine.peers, other->addr.incarnation);
	return peer && peer->err;
}

bool model_owed(const struct message *message)
{
	const struct life *from = message->from, *to = message->to;

	if (model.starving)
		return !gave_up(from, to) && !gave_up(to, from);
	if (to->state != LIFE_RUNNING || from->state == LIFE_KILLED)
		return false;
	return from->state == LIFE_RUNNING || message->promised;
}

struct task *task_create(struct life *life, struct life *peer, uint64_t flags,
			 void (*complete)(struct task *task,
					  const struct sim_completion *completion))
{
	struct task *task = sim_alloc(sizeof(*task));

	task->life = life;
	task->peer = peer;
	task->flags = flags;
	task->outgoing = flags;
	task->complete = complete;
	sluice_list_init(&task->posted);
	sluice_list_init(&task->carved);
	sluice_list_append(&life->tasks, &task->link);
	return task;
}

void task_destroy(struct task *task)
{
	buffer_destroy(&task->buffer);
	sluice_list_remove(&task->posted);
	sluice_list_remove(&task->link);
	sim_free(task->after);
	sim_free(task->fetched);
	sim_free(task);
}

struct sluice_peer *task_peer(struct task *task)
{
	struct sluice_peer *peer;

	return sluice_peer_get(&task->life->rank->engine, &task->peer->addr, &peer) ? NULL : peer;
}

bool task_accepted(struct task *task, int err)
{
	sim_rank_wake(task->life->rank);
	if (!err)
		return true;
	sim_trace("%d is refused %p: error %d", task->life->rank->number, (void *)task, err);
	if (err != -FI_EAGAIN && !model.starving)
		sim_check(task->peer && model_broken(task->life, task->peer));
	task_destroy(task);
	return false;
}

static void on_polled(struct sim_rank *rank)
{
	model_collect(rank->program);
}

/* Its buffers are freed before its engine closes, which must not touch them. */
static void on_closed(struct sim_rank *rank)
{
	struct life *life = rank->program;
	struct task *task;

	model_collect(life);
	life->state = life->state == LIFE_CLOSING ? LIFE_CLOSED : LIFE_KILLED;
	sim_check(!rank->env.counters.malformed);
	sluice_list_for_each_safe(&life->tasks, task, link)
		task_destroy(task);
}

struct life *model_adopt(struct sim_rank *rank)
{
	size_t bytes = MODEL_CELLS * MODEL_CELL_BYTES;
	struct life *life = sim_alloc(sizeof(*life));
	double failure = sim_heap.failure;

	life->rank = rank;
	life->addr = rank->env.addr;
	sluice_list_init(&life->tasks);
	sluice_list_init(&life->coming);
	sluice_list_init(&life->unexpected);
	sluice_list_init(&life->claimed);
	sluice_list_init(&life->posted);
	sluice_list_append(&model.lives, &life->link);

	life->expected = memcpy(sim_resize(NULL, bytes), buffer_pattern(bytes), bytes);
	life->region = (struct sluice_region){
		.base = memcpy(sim_resize(NULL, bytes), life->expected, bytes),
		.start = sim_below(UINT32_MAX),
		.len = bytes,
		.key = life->addr.incarnation,
		.access = FI_REMOTE_READ | FI_REMOTE_WRITE,
	};
	sim_heap.failure = 0;
	sim_check(!sluice_table_insert(&rank->regions, life->region.key, &life->region));
	sim_heap.failure = failure;

	rank->program = life;
	rank->engine.min_multi_recv = 1 + sim_below(2000);
	for (int i = 0; i < rank->engine.carrier_count; i++)
		rank->engine.carriers[i]->up = &watched_upcalls;
	return life;
}

void model_start(void)
{
	model = (struct model){ 0 };
	sluice_list_init(&model.lives);
	sluice_list_init(&model.messages);
	watched_upcalls = sluice_engine_upcalls;
	watched_upcalls.envelope = watch_envelope;
	sim_world.polled = on_polled;
	sim_world.closed = on_closed;
}

void model_finish(void)
{
	struct message *message;
	struct life *life;

	sluice_list_for_each_safe(&model.messages, message, all)
		sim_free(message);
	sluice_list_for_each_safe(&model.lives, life, link) {
		sim_check(!life->region.users);
		sim_free(life->region.base);
		sim_free(life->expected);
		sim_free(life);
	}
}
