/* The world as one endpoint's links, routes and protocols are given it. */
#pragma once

#include "base/addr.h"
#include "base/clock.h"
#include "base/counters.h"
#include "base/settings.h"

/* Of the 3 MiB that an endpoint may pin, the verbs link has this much and RC the rest. */
#define SLUICE_PIN_LIMIT (3 * SLUICE_MIB)
#define SLUICE_PIN_LIMIT_LINK (2304 * SLUICE_KIB)

struct sluice_env {
	struct sluice_clock clock;
	const struct sluice_settings *settings;
	size_t job_size;	 /* addresses that the application has inserted */
	unsigned int host_peers; /* processes on this machine that it has talked to */
	struct sluice_counters counters;
	struct sluice_addr addr; /* each link fills in its own fields as it opens */
};
