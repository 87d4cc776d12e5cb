/*
 * A task's run() is called as the task begins, which tells its commands. The task stays pending
 * until the last of those is over.
 */
#include "device.h"

#include "heap.h"

static struct sim_device *device_of(struct sluice_executor *executor)
{
	return container_of(executor, struct sim_device, executor);
}

/* Returns when the command is over. */
static uint64_t enqueue(struct sim_node *node, enum sim_command command, uint64_t now_ns)
{
	node->commands[command]++;
	node->command_free_ns =
		sluice_max(node->command_free_ns, now_ns) + sim_net.command_ns[command];
	return node->command_free_ns;
}

void sim_device_command(struct sim_device *device, enum sim_command command)
{
	struct sim_link *link = device->link;

	if (!device->inside) {
		link->first->cpu_free_ns = enqueue(link->node, command, sim_link_time(link));
		return;
	}
	sim_check(device->count < SIM_TASK_COMMANDS);
	device->commands[device->count++] = command;
}

static bool begin_task(struct sim_device *device, uint64_t now_ns)
{
	struct sluice_list *queue = &device->queues[!sluice_list_empty(&device->queues[1])];

	if (sluice_list_empty(queue))
		return false;
	device->running = sluice_list_first(queue, struct sluice_task, link);
	sluice_list_remove(&device->running->link);
	device->began_ns = now_ns;
	device->count = device->given = 0;
	device->inside = true;
	device->running->run(device->running);
	device->inside = false;
	return true;
}

/* What the executor's thread does when it starts, and when a command returns. */
static void take_step(struct sim_event *event)
{
	struct sim_device *device = container_of(event, struct sim_device, step);
	uint64_t now_ns = event->at_ns;

	if (!device->running && !begin_task(device, now_ns))
		return;
	if (device->given < device->count) {
		sim_schedule(event, enqueue(device->link->node, device->commands[device->given++],
					    now_ns));
		return;
	}
	device->running->took_ns = now_ns - device->began_ns;
	device->running->pending = false;
	device->running = NULL;
	device->link->notify(device->link, false);
	sim_schedule(event, now_ns);
}

static void make_handle(struct sluice_task *task)
{
	sim_device_command(container_of(task, struct sim_handle, task)->device, SIM_CREATE_HANDLE);
}

static void submit(struct sluice_executor *executor, struct sluice_task *task)
{
	struct sim_device *device = device_of(executor);

	sim_check(!task->pending);
	task->pending = true;
	sluice_list_append(&device->queues[task->run == make_handle], &task->link);
	if (!device->step.place)
		sim_schedule(&device->step, sim_link_time(device->link));
}

/* The process cannot be suspended in mid-call, so the executor's steps are taken ahead of time. */
static void wait_for(struct sluice_executor *executor, struct sluice_task *task, bool cancel)
{
	struct sim_device *device = device_of(executor);

	if (cancel && task != device->running) {
		sluice_list_remove(&task->link);
		task->pending = false;
	}
	while (task->pending) {
		device->link->first->cpu_free_ns =
			sluice_max(device->link->first->cpu_free_ns, device->step.at_ns);
		take_step(&device->step);
	}
}

bool sim_device_reach(struct sim_device *device, const struct sim_node *node, bool wait)
{
	struct sim_handle *handle = &device->handles[node->number];

	if (!handle->device) {
		*handle = (struct sim_handle){ { .run = make_handle }, device };
		sluice_task_submit(&device->executor, &handle->task);
	}
	if (wait)
		sluice_task_wait(&device->executor, &handle->task, false);
	return !handle->task.pending;
}

void sim_device_open(struct sim_device *device, struct sim_link *link, int nodes)
{
	*device = (struct sim_device){
		.device = { .info = { .name = "sim",
				      .max_qps = 1 << 20,
				      .speed_bps = 8000 * SLUICE_SECOND / sim_net_nominal_ps() },
			    .executor = &device->executor },
		.executor = { submit, wait_for },
		.link = link,
		.step.fire = take_step,
		.handles = sim_alloc(nodes * sizeof(*device->handles)),
	};
	sluice_list_init(&device->queues[0]);
	sluice_list_init(&device->queues[1]);
	link->device = device;
}

void sim_device_close(struct sim_device *device)
{
	sim_cancel(&device->step);
	sim_free(device->handles);
	device->link->device = NULL;
}
