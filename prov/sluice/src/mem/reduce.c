/*
 * The arithmetic of libfabric's atomic operations. Each family of types has one function that
 * works out an element's new value; one loop makes the change atomic.
 */
#include "mem/reduce.h"

#include <pthread.h>
#include <rdma/fi_domain.h>
#include <string.h>

union element {
	unsigned __int128 bits;
	float f;
	double d;
	long double ld;
	_Complex float cf;
	_Complex double cd;
	_Complex long double cld;
};

/* Turns `value` into what the operation leaves. Bytes past an element's size are zero on entry. */
typedef void combine_fn(enum fi_op op, union element *value, const union element *operand,
			const union element *compare);

#define OP(op) (UINT32_C(1) << (op))
#define OPS_COMPLEX                                                                               \
	(OP(FI_SUM) | OP(FI_PROD) | OP(FI_LOR) | OP(FI_LAND) | OP(FI_LXOR) | OP(FI_ATOMIC_READ) | \
	 OP(FI_ATOMIC_WRITE) | OP(FI_CSWAP) | OP(FI_CSWAP_NE))
#define OPS_REAL                                                                     \
	(OPS_COMPLEX | OP(FI_MIN) | OP(FI_MAX) | OP(FI_CSWAP_LE) | OP(FI_CSWAP_LT) | \
	 OP(FI_CSWAP_GE) | OP(FI_CSWAP_GT))
#define OPS_INTEGER (OPS_REAL | OP(FI_BOR) | OP(FI_BAND) | OP(FI_BXOR) | OP(FI_MSWAP))

/* The cases of a switch on the operation that every type has. */
#define CASES_OF_ANY(value, operand)                          \
	case FI_SUM:                                          \
		(value) += (operand);                         \
		break;                                        \
	case FI_PROD:                                         \
		(value) *= (operand);                         \
		break;                                        \
	case FI_LOR:                                          \
		(value) = (value) != 0 || (operand) != 0;     \
		break;                                        \
	case FI_LAND:                                         \
		(value) = (value) != 0 && (operand) != 0;     \
		break;                                        \
	case FI_LXOR:                                         \
		(value) = ((value) != 0) != ((operand) != 0); \
		break;

/* Whether a conditional operation stores its operand. A NaN is unequal and unordered, as in C. */
#define STORES_IF_EQUAL(op, value, compare)                                       \
	((op) == FI_ATOMIC_WRITE || ((op) == FI_CSWAP && (compare) == (value)) || \
	 ((op) == FI_CSWAP_NE && (compare) != (value)))
#define STORES_IF_ORDERED(op, value, operand, compare)                                     \
	(STORES_IF_EQUAL(op, value, compare) || ((op) == FI_MIN && (operand) < (value)) || \
	 ((op) == FI_MAX && (operand) > (value)) ||                                        \
	 ((op) == FI_CSWAP_LE && (compare) <= (value)) ||                                  \
	 ((op) == FI_CSWAP_LT && (compare) < (value)) ||                                   \
	 ((op) == FI_CSWAP_GE && (compare) >= (value)) ||                                  \
	 ((op) == FI_CSWAP_GT && (compare) > (value)))

#define DEFINE_FLOATING(field, stores)                                                          \
	static void combine_##field(enum fi_op op, union element *value,                        \
				    const union element *operand, const union element *compare) \
	{                                                                                       \
		switch (op) {                                                                   \
			CASES_OF_ANY(value->field, operand->field)                              \
		default:                                                                        \
			if (stores)                                                             \
				*value = *operand;                                              \
		}                                                                               \
	}
#define DEFINE_REAL(field) \
	DEFINE_FLOATING(field, STORES_IF_ORDERED(op, value->field, operand->field, compare->field))
#define DEFINE_COMPLEX(field) \
	DEFINE_FLOATING(field, STORES_IF_EQUAL(op, value->field, compare->field))

DEFINE_REAL(f)
DEFINE_REAL(d)
DEFINE_REAL(ld)
DEFINE_COMPLEX(cf)
DEFINE_COMPLEX(cd)
DEFINE_COMPLEX(cld)

/*
 * Integers of every width are worked on as unsigned 128-bit ones, whose low bytes come out the
 * same. Only order depends on the sign, and flipping the sign bit makes it unsigned order.
 */
static void combine_integer(enum fi_op op, unsigned __int128 *value, unsigned __int128 operand,
			    unsigned __int128 compare, unsigned __int128 sign)
{
	switch (op) {
		CASES_OF_ANY(*value, operand)
	case FI_BOR:
		*value |= operand;
		break;
	case FI_BAND:
		*value &= operand;
		break;
	case FI_BXOR:
		*value ^= operand;
		break;
	case FI_MSWAP:
		*value = (operand & compare) | (*value & ~compare);
		break;
	default:
		if (STORES_IF_ORDERED(op, *value ^ sign, operand ^ sign, compare ^ sign))
			*value = operand;
	}
}

static const struct type {
	uint32_t ops;
	uint8_t size;
	bool is_signed;
	combine_fn *combine; /* NULL for integers */
} types[] = {
	[FI_INT8] = { OPS_INTEGER, 1, true, NULL },
	[FI_UINT8] = { OPS_INTEGER, 1, false, NULL },
	[FI_INT16] = { OPS_INTEGER, 2, true, NULL },
	[FI_UINT16] = { OPS_INTEGER, 2, false, NULL },
	[FI_INT32] = { OPS_INTEGER, 4, true, NULL },
	[FI_UINT32] = { OPS_INTEGER, 4, false, NULL },
	[FI_INT64] = { OPS_INTEGER, 8, true, NULL },
	[FI_UINT64] = { OPS_INTEGER, 8, false, NULL },
	[FI_INT128] = { OPS_INTEGER, 16, true, NULL },
	[FI_UINT128] = { OPS_INTEGER, 16, false, NULL },
	[FI_FLOAT] = { OPS_REAL, sizeof(float), true, combine_f },
	[FI_DOUBLE] = { OPS_REAL, sizeof(double), true, combine_d },
	[FI_LONG_DOUBLE] = { OPS_REAL, sizeof(long double), true, combine_ld },
	[FI_FLOAT_COMPLEX] = { OPS_COMPLEX, 2 * sizeof(float), true, combine_cf },
	[FI_DOUBLE_COMPLEX] = { OPS_COMPLEX, 2 * sizeof(double), true, combine_cd },
	[FI_LONG_DOUBLE_COMPLEX] = { OPS_COMPLEX, 2 * sizeof(long double), true, combine_cld },
};

/* Guards the elements that no instruction can change at once. */
static pthread_mutex_t wide_lock = PTHREAD_MUTEX_INITIALIZER;

size_t sluice_reduce_size(unsigned int datatype, unsigned int op, enum sluice_reduce_form form)
{
	bool fits = false;

	if (datatype >= ARRAY_SIZE(types) || op > FI_MSWAP || !(types[datatype].ops & OP(op)))
		return 0;
	switch (form) {
	case SLUICE_REDUCE_PLAIN:
		fits = op < FI_CSWAP && op != FI_ATOMIC_READ;
		break;
	case SLUICE_REDUCE_FETCH:
		fits = op < FI_CSWAP;
		break;
	case SLUICE_REDUCE_COMPARE:
		fits = op >= FI_CSWAP;
		break;
	}
	return fits ? types[datatype].size : 0;
}

static SLUICE_INLINE uint64_t word_load(const void *target, size_t size)
{
	switch (size) {
	case 1:
		return __atomic_load_n((const uint8_t *)target, __ATOMIC_SEQ_CST);
	case 2:
		return __atomic_load_n((const uint16_t *)target, __ATOMIC_SEQ_CST);
	case 4:
		return __atomic_load_n((const uint32_t *)target, __ATOMIC_SEQ_CST);
	default:
		return __atomic_load_n((const uint64_t *)target, __ATOMIC_SEQ_CST);
	}
}

static SLUICE_INLINE bool word_replace(void *target, size_t size, uint64_t old, uint64_t value)
{
	switch (size) {
	case 1:
		return __sync_bool_compare_and_swap((uint8_t *)target, old, value);
	case 2:
		return __sync_bool_compare_and_swap((uint16_t *)target, old, value);
	case 4:
		return __sync_bool_compare_and_swap((uint32_t *)target, old, value);
	default:
		return __sync_bool_compare_and_swap((uint64_t *)target, old, value);
	}
}

struct job {
	const struct type *type;
	enum fi_op op;
	char *target, *result;
	const char *operand, *compare;
	size_t len;
};

/* An element that does not change is not stored, so reading needs no write access. */
static SLUICE_INLINE void job_run(const struct job *job, size_t size, bool lock_free)
{
	const struct type *type = job->type;
	unsigned __int128 sign = (unsigned __int128)type->is_signed << (size * 8 - 1) % 128;

	for (size_t at = 0; at < job->len; at += size) {
		union element old = { 0 }, operand = { 0 }, compare = { 0 }, value;
		char *target = job->target + at;

		if (job->op != FI_ATOMIC_READ)
			memcpy(&operand, job->operand + at, size);
		if (job->op >= FI_CSWAP)
			memcpy(&compare, job->compare + at, size);
		for (;;) {
			if (lock_free)
				old.bits = word_load(target, size);
			else
				memcpy(&old, target, size);
			value = old;
			if (type->combine)
				type->combine(job->op, &value, &operand, &compare);
			else
				combine_integer(job->op, &value.bits, operand.bits, compare.bits,
						sign);
			if (!memcmp(&value, &old, size))
				break;
			if (!lock_free)
				memcpy(target, &value, size);
			if (!lock_free || word_replace(target, size, old.bits, value.bits))
				break;
		}
		if (job->result)
			memcpy(job->result + at, &old, size);
	}
}

void sluice_reduce(unsigned int datatype, unsigned int op, void *target, const void *operand,
		   const void *compare, void *result, size_t count)
{
	size_t size = types[datatype].size;
	const struct job job = { .type = &types[datatype],
				 .op = op,
				 .target = target,
				 .result = result,
				 .operand = operand,
				 .compare = compare,
				 .len = count * size };

	assert(job.type->ops & OP(op));
	if (size > sizeof(uint64_t) || (uintptr_t)target & (size - 1)) {
		pthread_mutex_lock(&wide_lock);
		job_run(&job, size, false);
		pthread_mutex_unlock(&wide_lock);
	} else if (size == 8) { /* constant sizes turn the common types' copies into moves */
		job_run(&job, 8, true);
	} else if (size == 4) {
		job_run(&job, 4, true);
	} else {
		job_run(&job, size, true);
	}
}
