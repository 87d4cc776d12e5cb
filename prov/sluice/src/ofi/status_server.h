/* An endpoint's status server answers `sluice stat`, and saves the endpoint's trace regularly. */
#pragma once

#include "ofi/progress.h"

/* Call without the endpoint's lock. A failure loses only `sluice stat` and the trace. */
void sluice_status_server_start(struct sluice_ep *ep);
void sluice_status_server_stop(struct sluice_ep *ep);

/* For the progress thread, holding no endpoint's lock: at each tick, and when a socket is ready. */
void sluice_status_server_serve(uint64_t now_ns, bool ticks);
void sluice_status_server_add_descriptors(struct sluice_sleep *sleep);
