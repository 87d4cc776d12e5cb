/*
 * Copies of a page or so and more. From about 2 KiB on, glibc's memcpy() uses "rep movsb". On AMD
 * processors that is seven times slower than a vector loop for some alignments of the two buffers,
 * such as an array of doubles entered at its second element.
 */
#pragma once

#include "base/compiler.h"

#define SLUICE_LONG_COPY (2 * SLUICE_KIB)

/* For at least SLUICE_LONG_COPY bytes. The buffers may overlap, as in a rank's send to itself. */
void sluice_copy_long(void *to, const void *from, size_t len);
