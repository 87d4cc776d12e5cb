/*
 * Blocking until a queue or a counter is ready, inside sluice or in the application's own poll().
 */
#pragma once

#include "ofi/progress.h"

/*
 * Under the domain's lock, which it releases to sleep: makes progress until `ready` says so or
 * the time is up, and returns the last answer. `waitable` may be NULL; a negative time is for ever.
 */
bool sluice_domain_wait(struct sluice_domain *domain, struct sluice_waitable *waitable,
			bool (*ready)(void *argument), void *argument, int timeout_ms);

int sluice_waitable_init(struct sluice_waitable *waitable, struct sluice_domain *domain,
			 struct sluice_wait_signal *wait_signal, enum fi_wait_obj kind);
void sluice_waitable_free(struct sluice_waitable *waitable);
void sluice_waitable_raise(struct sluice_waitable *waitable);
/* Adds or removes an endpoint's descriptors, for FI_WAIT_FD. */
int sluice_waitable_watch(struct sluice_waitable *waitable, struct sluice_ep *ep, bool watch);
int sluice_waitable_control(struct sluice_waitable *waitable, int command, void *argument);
int sluice_waitable_try(struct sluice_waitable *waitable, bool (*ready)(void *argument),
			void *argument);
