/*
 * What the code under test learns of its host, through the linker: the launcher's count of ranks,
 * no limit on pinned memory, and an unmap monitor. No page ever goes, since a simulated NIC reads
 * by address.
 */
#pragma once

extern struct sim_host {
	unsigned int local_ranks;
} sim_host;
