/* Facts about this machine and this process's place on it. */
#pragma once

#include "base/compiler.h"

/* Equal in every process and container under this running kernel. */
uint32_t sluice_host_machine(void);

/* The job's ranks on this node as the launcher tells it, or 0. */
unsigned int sluice_host_local_ranks(void);

/* This process's rank on its node, or in the whole job; -1 if no launcher tells it. */
int sluice_host_local_rank(void);
int sluice_host_rank(void);

/* How many processes the launcher started for the job; -1 if it does not tell. */
int sluice_host_ranks(void);

/* CPUs that the job's ranks share: those of this process and of its launcher. */
unsigned int sluice_host_cpus(void);

/* Unpredictable and never 0. */
uint64_t sluice_host_random(void);
