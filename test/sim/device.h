/*
 * A process's simulated NIC, as far as control operations go. Each is some firmware commands, for
 * which the whole node queues. They hold up whichever thread gives them: the executor's, or the
 * process's own.
 */
#pragma once

#include "link/verbs/verbs.h"
#include "net.h"

#define SIM_TASK_COMMANDS 8

/* An address handle. */
struct sim_handle {
	struct sluice_task task;
	struct sim_device *device; /* NULL until it is asked for */
};

struct sim_device {
	struct sluice_device device;
	struct sluice_executor executor;
	struct sim_link *link;
	struct sim_port *port; /* the RC lane's, while that is open */

	struct sluice_list queues[2]; /* address handles are in the second, which goes first */
	struct sluice_task *running;
	bool inside; /* its run() */
	uint64_t began_ns;
	/* The running task's commands, and how many of them the node's queue has had. */
	uint8_t commands[SIM_TASK_COMMANDS], count, given;
	struct sim_event step;

	struct sim_handle *handles; /* by node */
};

void sim_device_open(struct sim_device *device, struct sim_link *link, int nodes);
void sim_device_close(struct sim_device *device);

void sim_device_command(struct sim_device *device, enum sim_command command);
/* As sluice_device_reach(). */
bool sim_device_reach(struct sim_device *device, const struct sim_node *node, bool wait);
