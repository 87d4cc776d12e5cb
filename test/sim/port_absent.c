/* A build without verbs has no RC lane, and so no port. */
#include "port.h"

struct sim_rc sim_rc;
const bool sim_has_rc;

bool sim_port_has_event(const struct sim_device *device)
{
	return false;
}

bool sim_port_was_drawn_on(struct sim_device *device)
{
	return false;
}

void sim_port_finish(void)
{
}
