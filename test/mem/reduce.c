/* Checks every atomic operation and type against the C expressions that define them. */
#include <complex.h>
#include <math.h>
#include <pthread.h>
#include <rdma/fi_domain.h>
#include <string.h>
#include <sys/mman.h>

#include "../lib/unit.h"
#include "mem/reduce.h"

#define GUARD 0xa5
#define TOP(type) ((type)((unsigned __int128)1 << (sizeof(type) * 8 - 1)))
#define WIDE(value) ((unsigned __int128)(value))

/* What an operation leaves in `a`, with operand `b` and comparand `c`. */
#define EXPECT_UNORDERED                                                          \
	(op == FI_LOR		     ? a != 0 || b != 0 :                         \
	 op == FI_LAND		     ? a != 0 && b != 0 :                         \
	 op == FI_LXOR		     ? (a != 0 && b == 0) || (a == 0 && b != 0) : \
	 op == FI_ATOMIC_WRITE	     ? b :                                        \
	 op == FI_CSWAP && c == a    ? b :                                        \
	 op == FI_CSWAP_NE && c != a ? b :                                        \
				       a)
#define EXPECT_ORDERED                                                                          \
	((op == FI_MIN && b < a) || (op == FI_MAX && b > a) || (op == FI_CSWAP_LE && c <= a) || \
			 (op == FI_CSWAP_LT && c < a) || (op == FI_CSWAP_GE && c >= a) ||       \
			 (op == FI_CSWAP_GT && c > a) ?                                         \
		 b :                                                                            \
		 EXPECT_UNORDERED)
#define EXPECT_COMPLEX (op == FI_SUM ? a + b : op == FI_PROD ? a * b : EXPECT_UNORDERED)
#define EXPECT_REAL (op == FI_SUM ? a + b : op == FI_PROD ? a * b : EXPECT_ORDERED)
#define EXPECT_INTEGER                                                 \
	(op == FI_SUM	? WIDE(a) + WIDE(b) :                          \
	 op == FI_PROD	? WIDE(a) * WIDE(b) :                          \
	 op == FI_BOR	? WIDE(a) | WIDE(b) :                          \
	 op == FI_BAND	? WIDE(a) & WIDE(b) :                          \
	 op == FI_BXOR	? WIDE(a) ^ WIDE(b) :                          \
	 op == FI_MSWAP ? (WIDE(b) & WIDE(c)) | (WIDE(a) & ~WIDE(c)) : \
			  WIDE(EXPECT_ORDERED))

static bool same_real(long double a, long double b)
{
	return a == b || (isnan(a) && isnan(b));
}

#define SAME_INTEGER(a, b) ((a) == (b))
#define SAME_COMPLEX(a, b) \
	(same_real(__real__(a), __real__(b)) && same_real(__imag__(a), __imag__(b)))

static enum sluice_reduce_form form_of(unsigned int op)
{
	return op >= FI_CSWAP ? SLUICE_REDUCE_COMPARE : SLUICE_REDUCE_FETCH;
}

/* Applies `op` to one element that lies `skew` bytes off alignment, between guard bytes. */
static void apply(unsigned int datatype, unsigned int op, size_t skew, void *value,
		  const void *operand, const void *compare, size_t size)
{
	_Alignas(32) unsigned char memory[128], old[64];
	unsigned char *target = memory + 32 + skew;

	assert_int_equal(sluice_reduce_size(datatype, op, form_of(op)), size);
	memset(memory, GUARD, sizeof(memory));
	memset(old, GUARD, sizeof(old));
	memcpy(target, value, size);
	sluice_reduce(datatype, op, target, op == FI_ATOMIC_READ ? NULL : operand,
		      op >= FI_CSWAP ? compare : NULL, old + 1, 1);
	assert_memory_equal(old + 1, value, size);
	assert_true(old[size + 1] == GUARD && target[-1] == GUARD && target[size] == GUARD);
	memcpy(value, target, size);
}

/* Every triple of the given values, under each of the `op_count` operations that the type has. */
#define DEFINE_TEST(datatype, type, op_count, expect, same, ...)                                \
	static void computes_##datatype(void **state)                                           \
	{                                                                                       \
		const type values[] = { __VA_ARGS__ };                                          \
		const size_t n = ARRAY_SIZE(values);                                            \
		unsigned int ops = 0;                                                           \
                                                                                                \
		for (unsigned int op = 0; op <= FI_MSWAP; op++) {                               \
			if (!sluice_reduce_size(datatype, op, form_of(op)))                     \
				continue;                                                       \
			ops++;                                                                  \
			for (size_t i = 0; i < n * n * n * 2; i++) {                            \
				type a = values[i % n], b = values[i / n % n];                  \
				type c = values[i / n / n % n], got = a, want = (type)expect;   \
                                                                                                \
				apply(datatype, op, i / n / n / n, &got, &b, &c, sizeof(type)); \
				if (!same(got, want))                                           \
					fail_msg("operation %u, case %zu", op, i);              \
			}                                                                       \
		}                                                                               \
		assert_int_equal(ops, op_count);                                                \
	}
#define DEFINE_INTEGER(datatype, type)                                                      \
	DEFINE_TEST(datatype, type, 19, EXPECT_INTEGER, SAME_INTEGER, 0, 1, 0x5a, (type)-1, \
		    (type)-7, TOP(type), (type)~WIDE(TOP(type)))
#define DEFINE_REAL(datatype, type)                                                            \
	DEFINE_TEST(datatype, type, 15, EXPECT_REAL, same_real, 0, -0.0, 1, -2.5, (type)1 / 3, \
		    INFINITY, NAN)
#define DEFINE_COMPLEX(datatype, type) \
	DEFINE_TEST(datatype, type, 9, EXPECT_COMPLEX, SAME_COMPLEX, 0, 1, I, 1 + I, -2.5 + 3 * I)

DEFINE_INTEGER(FI_INT8, int8_t)
DEFINE_INTEGER(FI_UINT8, uint8_t)
DEFINE_INTEGER(FI_INT16, int16_t)
DEFINE_INTEGER(FI_UINT16, uint16_t)
DEFINE_INTEGER(FI_INT32, int32_t)
DEFINE_INTEGER(FI_UINT32, uint32_t)
DEFINE_INTEGER(FI_INT64, int64_t)
DEFINE_INTEGER(FI_UINT64, uint64_t)
DEFINE_INTEGER(FI_INT128, __int128)
DEFINE_INTEGER(FI_UINT128, unsigned __int128)
DEFINE_REAL(FI_FLOAT, float)
DEFINE_REAL(FI_DOUBLE, double)
DEFINE_REAL(FI_LONG_DOUBLE, long double)
DEFINE_COMPLEX(FI_FLOAT_COMPLEX, float complex)
DEFINE_COMPLEX(FI_DOUBLE_COMPLEX, double complex)
DEFINE_COMPLEX(FI_LONG_DOUBLE_COMPLEX, long double complex)

static void refuses_what_is_not_defined(void **state)
{
	assert_int_equal(sluice_reduce_size(FI_UINT128 + 1, FI_SUM, SLUICE_REDUCE_PLAIN), 0);
	assert_int_equal(sluice_reduce_size(UINT32_MAX, FI_SUM, SLUICE_REDUCE_PLAIN), 0);
	assert_int_equal(sluice_reduce_size(FI_INT32, FI_MSWAP + 1, SLUICE_REDUCE_COMPARE), 0);
	assert_int_equal(sluice_reduce_size(FI_INT32, 32 + FI_SUM, SLUICE_REDUCE_COMPARE), 0);
	assert_int_equal(sluice_reduce_size(FI_INT32, FI_SUM, 3), 0);
	assert_int_equal(sluice_reduce_size(FI_INT32, FI_ATOMIC_READ, SLUICE_REDUCE_PLAIN), 0);
	assert_int_equal(sluice_reduce_size(FI_INT32, FI_CSWAP, SLUICE_REDUCE_FETCH), 0);
	assert_int_equal(sluice_reduce_size(FI_INT32, FI_SUM, SLUICE_REDUCE_COMPARE), 0);
	assert_int_equal(sluice_reduce_size(FI_DOUBLE, FI_BXOR, SLUICE_REDUCE_PLAIN), 0);
	assert_int_equal(sluice_reduce_size(FI_FLOAT_COMPLEX, FI_MAX, SLUICE_REDUCE_PLAIN), 0);
	assert_int_equal(sluice_reduce_size(FI_INT32, FI_ATOMIC_WRITE, SLUICE_REDUCE_PLAIN), 4);
}

static void result_may_be_the_operand(void **state)
{
	int16_t target[] = { 1, 2, 3, 4 }, operand[] = { 10, 20, 30, 40 };

	sluice_reduce(FI_INT16, FI_SUM, target, operand, NULL, operand, 3);
	assert_memory_equal(target, ((int16_t[]){ 11, 22, 33, 4 }), sizeof(target));
	assert_memory_equal(operand, ((int16_t[]){ 1, 2, 3, 40 }), sizeof(operand));
}

static void reads_read_only_memory(void **state)
{
	void *page = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	assert_ptr_not_equal(page, MAP_FAILED);
	for (unsigned int datatype = 0; datatype <= FI_UINT128; datatype++) {
		char result[32] = { 1 };

		sluice_reduce(datatype, FI_ATOMIC_READ, page, NULL, NULL, result, 1);
		assert_int_equal(result[0], 0);
	}
	munmap(page, 4096);
}

enum {
	THREADS = 4,
	ROUNDS = 50000
};

struct totals {
	__int128 wide;
	uint64_t word;
	double real;
};

static void *add_ones(void *argument)
{
	static const struct totals one = { 1, 1, 1 };
	struct totals *totals = argument;

	for (int i = 0; i < ROUNDS; i++) {
		sluice_reduce(FI_INT128, FI_SUM, &totals->wide, &one.wide, NULL, NULL, 1);
		sluice_reduce(FI_DOUBLE, FI_SUM, &totals->real, &one.real, NULL, NULL, 1);
		sluice_reduce(FI_UINT64, FI_SUM, &totals->word, &one.word, NULL, NULL, 1);
		__atomic_fetch_add(&totals->word, 1, __ATOMIC_RELAXED);
	}
	return NULL;
}

static void threads_lose_no_update(void **state)
{
	struct totals totals = { 0 };
	pthread_t threads[THREADS];

	for (int i = 0; i < THREADS; i++)
		assert_int_equal(pthread_create(&threads[i], NULL, add_ones, &totals), 0);
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	assert_int_equal(totals.wide, THREADS * ROUNDS);
	assert_int_equal(totals.real, THREADS * ROUNDS);
	assert_int_equal(totals.word, 2 * THREADS * ROUNDS);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(computes_FI_INT8),
		cmocka_unit_test(computes_FI_UINT8),
		cmocka_unit_test(computes_FI_INT16),
		cmocka_unit_test(computes_FI_UINT16),
		cmocka_unit_test(computes_FI_INT32),
		cmocka_unit_test(computes_FI_UINT32),
		cmocka_unit_test(computes_FI_INT64),
		cmocka_unit_test(computes_FI_UINT64),
		cmocka_unit_test(computes_FI_INT128),
		cmocka_unit_test(computes_FI_UINT128),
		cmocka_unit_test(computes_FI_FLOAT),
		cmocka_unit_test(computes_FI_DOUBLE),
		cmocka_unit_test(computes_FI_LONG_DOUBLE),
		cmocka_unit_test(computes_FI_FLOAT_COMPLEX),
		cmocka_unit_test(computes_FI_DOUBLE_COMPLEX),
		cmocka_unit_test(computes_FI_LONG_DOUBLE_COMPLEX),
		cmocka_unit_test(refuses_what_is_not_defined),
		cmocka_unit_test(result_may_be_the_operand),
		cmocka_unit_test(reads_read_only_memory),
		cmocka_unit_test(threads_lose_no_update),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
