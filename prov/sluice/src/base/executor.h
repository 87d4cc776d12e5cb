/*
 * An executor runs blocking tasks on threads of its own. A device uses executors for its
 * control operations, each of which is a firmware command that the whole node queues for.
 */
#pragma once

#include <stdatomic.h>

#include "base/list.h"

struct sluice_task {
	void (*run)(struct sluice_task *task);

	/* The rest belongs to the executor. */
	atomic_bool pending;
	bool running;
	uint64_t took_ns;
	struct sluice_list link;
};

/* The simulator has its own kind. */
struct sluice_executor {
	void (*submit)(struct sluice_executor *executor, struct sluice_task *task);
	/*
	 * Returns when the task is not pending. With `cancel`, one that has not begun never runs.
	 */
	void (*wait)(struct sluice_executor *executor, struct sluice_task *task, bool cancel);
};

/* Up to `width` tasks run at once. Threads start as they are needed. NULL without memory. */
struct sluice_executor *sluice_executor_open(unsigned int width);
/* No task may be pending. */
void sluice_executor_close(struct sluice_executor *base);

/* Once this is false, all that the task has written can be read. */
static inline bool sluice_task_is_pending(struct sluice_task *task)
{
	return atomic_load_explicit(&task->pending, memory_order_acquire);
}

/* With no executor, the task runs at once, and is not timed. */
static inline void sluice_task_submit(struct sluice_executor *executor, struct sluice_task *task)
{
	task->took_ns = 0;
	if (executor)
		executor->submit(executor, task);
	else
		task->run(task);
}

static inline void sluice_task_wait(struct sluice_executor *executor, struct sluice_task *task,
				    bool cancel)
{
	if (sluice_task_is_pending(task))
		executor->wait(executor, task, cancel);
}
