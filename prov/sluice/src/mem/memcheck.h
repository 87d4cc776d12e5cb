/*
 * Valgrind's Memcheck does not see what a device or another process writes into ours, and would
 * take those bytes for uninitialised. Outside Valgrind this costs a few instructions.
 */
#pragma once

#include "mem/layout.h"

/* The layout's first `len` bytes have been written from outside. */
void sluice_memcheck_written(struct sluice_layout *layout, size_t len);
bool sluice_memcheck_is_running(void);
