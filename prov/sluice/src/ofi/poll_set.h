/* Polling a set of endpoints, and blocking on it inside sluice or in the application's poll(). */
#pragma once

#include "ofi/progress.h"

/* Fails only for FI_WAIT_FD, or a kind that is not supported. */
int sluice_poll_set_init(struct sluice_poll_set *set, enum fi_wait_obj kind);
/* Removes the bindings that are left. */
void sluice_poll_set_free(struct sluice_poll_set *set);
int sluice_poll_set_control(struct sluice_poll_set *set, int command, void *argument);
/* Wakes the threads that sleep on the set. It needs no lock, and may be called under any. */
void sluice_poll_set_raise(struct sluice_poll_set *set);

/* The rest need the set's lock. */

/* Finds or makes the endpoint's binding. NULL without memory. */
struct sluice_binding *sluice_poll_set_bind(struct sluice_poll_set *set, struct sluice_ep *ep);
struct sluice_binding *sluice_poll_set_find(struct sluice_poll_set *set, struct sluice_ep *ep);
/* Stops polling the endpoint, which is about to close. The binding stays in the set. */
void sluice_binding_close(struct sluice_binding *binding);
/* Frees the binding with its unread completions, and the endpoint if that has closed. */
void sluice_binding_free(struct sluice_binding *binding);
void sluice_ep_put(struct sluice_ep *ep);

/* Polls each endpoint once. Returns whether anything happened. */
bool sluice_poll_set_progress(struct sluice_poll_set *set);
/* Unlocks after a poll, and lets another rank run if this one found nothing to do. */
void sluice_poll_set_unlock_idle(struct sluice_poll_set *set, bool idle);
/*
 * Makes progress until `ready` says so or the time is up, and returns the last answer. The lock is
 * released between polls. A negative time is for ever.
 */
bool sluice_poll_set_wait(struct sluice_poll_set *set, bool (*ready)(void *argument),
			  void *argument, int timeout_ms);
/* For fi_trywait(): 0 if it is safe to sleep on the set's descriptor. */
int sluice_poll_set_try(struct sluice_poll_set *set, bool (*ready)(void *argument), void *argument);
