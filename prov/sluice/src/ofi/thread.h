/* The progress thread. No domain's lock is held around these. */
#pragma once

#include "ofi/objects.h"

/* Starts the thread, if need be, so that adding an endpoint cannot fail. Logs why it fails. */
int sluice_progress_thread_reserve(void);
/* The endpoint has joined its domain's list, or has left it. Removing ends the reservation. */
void sluice_progress_thread_add(struct sluice_ep *ep);
void sluice_progress_thread_remove(struct sluice_ep *ep);
void sluice_progress_thread_stop(void);
