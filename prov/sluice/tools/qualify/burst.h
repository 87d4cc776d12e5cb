/*
 * The job that finds out whether a NIC loses datagrams when a given number are in flight. It uses
 * verbs directly: the provider would hold sends back, and repair the loss.
 */
#pragma once

#include "workers/job.h"

#define SLUICE_BURST_WINDOW_MAX 1024

/*
 * Its arguments, beside SLUICE_ARG_RAIL. In some rounds a site's first rank has the whole window in
 * flight, and in others all its ranks share it; no rank is the target of two.
 */
enum {
	SLUICE_BURST_TARGET,
	SLUICE_BURST_ALONE,
	SLUICE_BURST_TOGETHER
};

/* Its values. */
enum {
	SLUICE_BURST_SENT,
	SLUICE_BURST_SENT_FULL,
	SLUICE_BURST_RECEIVED,
	SLUICE_BURST_RECEIVED_FULL,
	SLUICE_BURST_REPORTED,
	SLUICE_BURST_LONGEST_NS,
};

sluice_job_fn sluice_burst_job;
