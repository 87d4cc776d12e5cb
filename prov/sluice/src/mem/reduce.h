/* The arithmetic of libfabric's atomic operations. */
#pragma once

#include "base/compiler.h"

enum sluice_reduce_form {
	SLUICE_REDUCE_PLAIN,
	SLUICE_REDUCE_FETCH,
	SLUICE_REDUCE_COMPARE
};

/* An element's size, or 0 if fi_atomic(3) has no such enum fi_datatype, enum fi_op and form. */
size_t sluice_reduce_size(unsigned int datatype, unsigned int op, enum sluice_reduce_form form);

/*
 * Applies a valid operation to `count` elements at `target`, and stores their old values in
 * `result` unless it is NULL. No pointer need be aligned. An aligned element of up to 8 bytes
 * changes atomically for every CPU; any other, for every thread of this process. FI_ATOMIC_READ
 * reads no operand, and only the compare form reads `compare`.
 */
void sluice_reduce(unsigned int datatype, unsigned int op, void *target, const void *operand,
		   const void *compare, void *result, size_t count);
