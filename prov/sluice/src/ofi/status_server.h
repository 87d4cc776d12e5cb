/* Lets an endpoint be watched from outside: it answers `sluice stat`, and keeps its trace whole. */
#pragma once

#include "ofi/progress.h"

/* Without the domain's lock. A failure costs the view from outside, and nothing else. */
void sluice_status_server_start(struct sluice_ep *ep);
void sluice_status_server_stop(struct sluice_ep *ep);

/* For the progress thread, holding no domain's lock: at each tick, and when a socket is ready. */
void sluice_status_server_serve(uint64_t now_ns, bool ticks);
void sluice_status_server_add_descriptors(struct sluice_sleep *sleep);

/* Under the domain's lock, if it is traced: around a call that asks for completions. */
void sluice_status_server_poll_begin(struct sluice_domain *domain);
void sluice_status_server_poll_end(struct sluice_domain *domain);
