/* The progress thread. Call these without holding any endpoint's lock. */
#pragma once

#include "ofi/objects.h"

/* Starts the thread, if need be, so that adding an endpoint cannot fail. Logs why it fails. */
int sluice_progress_thread_reserve(void);
/* Call after the endpoint has joined or left its domain's list. Removing ends the reservation. */
void sluice_progress_thread_add(struct sluice_ep *ep);
void sluice_progress_thread_remove(struct sluice_ep *ep);
void sluice_progress_thread_stop(void);
/* Has the thread look at its endpoints again. Call it with the lock of one that has been added. */
void sluice_progress_thread_kick(void);
