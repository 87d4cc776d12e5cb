#include "base/executor.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/thread.h"

struct executor {
	struct sluice_executor base;
	pthread_mutex_t lock;
	pthread_cond_t changed;
	struct sluice_list queue;
	unsigned int width, started, pending;
	bool stopping;
	pthread_t threads[];
};

static struct executor *executor_of(struct sluice_executor *base)
{
	return container_of(base, struct executor, base);
}

static void run_timed(struct sluice_task *task)
{
	uint64_t began_ns = sluice_monotonic_ns();

	task->run(task);
	task->took_ns = sluice_monotonic_ns() - began_ns;
}

static void *run(void *argument)
{
	struct executor *executor = argument;

	sluice_thread_ask_for_prompt_scheduling();
	pthread_mutex_lock(&executor->lock);
	while (!executor->stopping) {
		struct sluice_list *queue = &executor->queue;
		struct sluice_task *task = sluice_list_first(queue, struct sluice_task, link);

		if (sluice_list_empty(queue)) {
			pthread_cond_wait(&executor->changed, &executor->lock);
			continue;
		}
		sluice_list_remove(&task->link);
		task->running = true;
		pthread_mutex_unlock(&executor->lock);
		run_timed(task);
		pthread_mutex_lock(&executor->lock);
		task->running = false;
		executor->pending--;
		atomic_store_explicit(&task->pending, false, memory_order_release);
		pthread_cond_broadcast(&executor->changed);
	}
	pthread_mutex_unlock(&executor->lock);
	return NULL;
}

/* Where no thread can be started, the caller does the task itself. */
static void submit(struct sluice_executor *base, struct sluice_task *task)
{
	struct executor *executor = executor_of(base);

	pthread_mutex_lock(&executor->lock);
	if (executor->started < executor->width && executor->started <= executor->pending)
		executor->started += !sluice_thread_start(&executor->threads[executor->started],
							  run, executor, "sluice-control");
	if (executor->started) {
		task->pending = true;
		task->running = false;
		executor->pending++;
		sluice_list_append(&executor->queue, &task->link);
	} else {
		run_timed(task);
	}
	pthread_mutex_unlock(&executor->lock);
	pthread_cond_broadcast(&executor->changed);
}

static void wait_for(struct sluice_executor *base, struct sluice_task *task, bool cancel)
{
	struct executor *executor = executor_of(base);

	pthread_mutex_lock(&executor->lock);
	if (cancel && task->pending && !task->running) {
		sluice_list_remove(&task->link);
		task->pending = false;
		executor->pending--;
	}
	while (task->pending)
		pthread_cond_wait(&executor->changed, &executor->lock);
	pthread_mutex_unlock(&executor->lock);
}

struct sluice_executor *sluice_executor_open(unsigned int width)
{
	struct executor *executor = malloc(sizeof(*executor) + width * sizeof(pthread_t));

	if (!executor)
		return NULL;
	*executor = (struct executor){ .base = { submit, wait_for },
				       .lock = PTHREAD_MUTEX_INITIALIZER,
				       .changed = PTHREAD_COND_INITIALIZER,
				       .width = width };
	sluice_list_init(&executor->queue);
	return &executor->base;
}

void sluice_executor_close(struct sluice_executor *base)
{
	struct executor *executor;

	if (!base)
		return;
	executor = executor_of(base);
	pthread_mutex_lock(&executor->lock);
	executor->stopping = true;
	pthread_cond_broadcast(&executor->changed);
	pthread_mutex_unlock(&executor->lock);
	while (executor->started)
		pthread_join(executor->threads[--executor->started], NULL);
	free(executor);
}
