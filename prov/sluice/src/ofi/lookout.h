/* Lets an endpoint be watched from outside: it answers `sluice stat`, and keeps its trace whole. */
#pragma once

#include "ofi/objects.h"

/* Without the domain's lock. A failure costs the view from outside, and nothing else. */
void sluice_lookout_start(struct sluice_ep *ep);
void sluice_lookout_stop(struct sluice_ep *ep);

/* The backstop calls this every tick, holding no domain's lock. */
void sluice_lookout_tick(uint64_t now_ns);

/* Under the domain's lock, if it is traced: around a call that asks for completions. */
void sluice_lookout_poll_begin(struct sluice_domain *domain);
void sluice_lookout_poll_end(struct sluice_domain *domain);
