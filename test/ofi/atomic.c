/* Atomics: every standard operation on every standard type, their order, and their limits. */
#include <complex.h>

#include "rig.h"

#define REMOTE (FI_REMOTE_READ | FI_REMOTE_WRITE)
#define KEY 9
#define COUNT 4

enum {
	DONE = 1
};

#define TYPES(X)                             \
	X(FI_INT8, int8_t)                   \
	X(FI_UINT8, uint8_t)                 \
	X(FI_INT16, int16_t)                 \
	X(FI_UINT16, uint16_t)               \
	X(FI_INT32, int32_t)                 \
	X(FI_UINT32, uint32_t)               \
	X(FI_INT64, int64_t)                 \
	X(FI_UINT64, uint64_t)               \
	X(FI_FLOAT, float)                   \
	X(FI_DOUBLE, double)                 \
	X(FI_FLOAT_COMPLEX, float complex)   \
	X(FI_DOUBLE_COMPLEX, double complex) \
	X(FI_LONG_DOUBLE, long double)       \
	X(FI_LONG_DOUBLE_COMPLEX, long double complex)

static void *typed(enum fi_datatype datatype, const int values[COUNT])
{
	void *buf = rig_buffer(COUNT * sizeof(long double complex));

	for (int i = 0; i < COUNT; i++) {
#define X(name, type)         \
	if (datatype == name) \
		((type *)buf)[i] = (type)values[i];
		TYPES(X)
#undef X
	}
	return buf;
}

static int element(enum fi_datatype datatype, const void *buf, int i)
{
#define X(name, type)         \
	if (datatype == name) \
		return (int)((const type *)buf)[i];
	TYPES(X)
#undef X
	return -1;
}

/* As fi_atomic(3) defines them. */
static int reference(enum fi_op op, int target, int operand, int compare)
{
	const int results[] = {
		[FI_MIN] = operand < target ? operand : target,
		[FI_MAX] = operand > target ? operand : target,
		[FI_SUM] = target + operand,
		[FI_PROD] = target * operand,
		[FI_LOR] = target || operand,
		[FI_LAND] = target && operand,
		[FI_BOR] = target | operand,
		[FI_BAND] = target & operand,
		[FI_LXOR] = !target != !operand,
		[FI_BXOR] = target ^ operand,
		[FI_ATOMIC_READ] = target,
		[FI_ATOMIC_WRITE] = operand,
		[FI_CSWAP] = compare == target ? operand : target,
		[FI_CSWAP_NE] = compare != target ? operand : target,
		[FI_CSWAP_LE] = compare <= target ? operand : target,
		[FI_CSWAP_LT] = compare < target ? operand : target,
		[FI_CSWAP_GE] = compare >= target ? operand : target,
		[FI_CSWAP_GT] = compare > target ? operand : target,
		[FI_MSWAP] = (operand & compare) | (target & ~compare),
	};

	return results[op];
}

static bool is_defined(enum fi_datatype datatype, enum fi_op op)
{
	bool bitwise = op == FI_BOR || op == FI_BAND || op == FI_BXOR || op == FI_MSWAP;
	bool ordering = op == FI_MIN || op == FI_MAX || (op >= FI_CSWAP_LE && op <= FI_CSWAP_GT);
	bool is_complex = datatype == FI_FLOAT_COMPLEX || datatype == FI_DOUBLE_COMPLEX ||
			  datatype == FI_LONG_DOUBLE_COMPLEX;

	return !(bitwise && datatype > FI_UINT64) && !(ordering && is_complex);
}

static void check_operation(void *window, enum fi_datatype datatype, enum fi_op op, bool fetch)
{
	const int targets[COUNT] = { 6, 0, 5, 3 }, operands[COUNT] = { 3, 7, 0, 9 },
		  compares[COUNT] = { 6, 2, 1, 3 };
	void *operand = typed(datatype, operands), *compare = typed(datatype, compares);
	void *result = rig_buffer(COUNT * sizeof(long double complex));
	size_t most = 0;
	int valid = op >= FI_CSWAP ? fi_compare_atomicvalid(a->ep, datatype, op, &most) :
		    fetch	   ? fi_fetch_atomicvalid(a->ep, datatype, op, &most) :
				     fi_atomicvalid(a->ep, datatype, op, &most);

	assert_int_equal(valid, is_defined(datatype, op) ? 0 : -FI_EOPNOTSUPP);
	if (valid)
		return;
	assert_true(most >= COUNT);
	memcpy(window, typed(datatype, targets), COUNT * sizeof(long double complex));
	if (op >= FI_CSWAP)
		post(fi_compare_atomic(a->ep, operand, COUNT, NULL, compare, NULL, result, NULL,
				       b->addr, 0, KEY, datatype, op, CONTEXT(DONE)));
	else if (fetch)
		post(fi_fetch_atomic(a->ep, op == FI_ATOMIC_READ ? NULL : operand, COUNT, NULL,
				     result, NULL, b->addr, 0, KEY, datatype, op, CONTEXT(DONE)));
	else
		post(fi_atomic(a->ep, operand, COUNT, NULL, b->addr, 0, KEY, datatype, op,
			       CONTEXT(DONE)));
	assert_int_equal(await(a, DONE).flags, FI_ATOMIC | (fetch ? FI_READ : FI_WRITE));
	for (int i = 0; i < COUNT; i++) {
		if (element(datatype, window, i) !=
		    reference(op, targets[i], operands[i], compares[i]))
			fail_msg("operation %d on type %d, element %d", op, datatype, i);
		assert_int_equal(element(datatype, result, i), fetch ? targets[i] : 0);
	}
}

static void every_operation_works_on_every_type(void **state)
{
	void *window = rig_buffer(COUNT * sizeof(long double complex));

	open_pair(.tx_flags = FI_DELIVERY_COMPLETE);
	rig_register(b, window, COUNT * sizeof(long double complex), REMOTE, KEY);
	for (int datatype = FI_INT8; datatype <= FI_LONG_DOUBLE_COMPLEX; datatype++) {
		for (int op = FI_MIN; op <= FI_MSWAP; op++) {
			if (op < FI_CSWAP && op != FI_ATOMIC_READ)
				check_operation(window, datatype, op, false);
			check_operation(window, datatype, op, true);
		}
	}
}

static void atomics_to_one_target_keep_their_order(void **state)
{
	const uint64_t count = rig_scaled(1000), one = 1;
	uint64_t *word = rig_buffer(8), *seen = rig_buffer(8 * count);

	open_pair();
	rig_register(b, word, 8, REMOTE, KEY);
	for (uint64_t i = 0; i < count; i++) {
		uint64_t value = 10 * i;

		post(fi_inject_atomic(a->ep, &value, 1, b->addr, 0, KEY, FI_UINT64,
				      FI_ATOMIC_WRITE));
		post(fi_inject_atomic(a->ep, &one, 1, b->addr, 0, KEY, FI_UINT64, FI_SUM));
		post(fi_fetch_atomic(a->ep, &one, 1, NULL, &seen[i], NULL, b->addr, 0, KEY,
				     FI_UINT64, FI_SUM, CONTEXT(DONE)));
	}
	poll_until(a->done_count == count);
	for (uint64_t i = 0; i < count; i++)
		assert_int_equal(seen[i], 10 * i + 1);
}

static void the_largest_count_works_through_iovecs(void **state)
{
	size_t count;
	uint32_t *window, *operand, *result;

	open_pair();
	assert_int_equal(fi_fetch_atomicvalid(a->ep, FI_UINT32, FI_BXOR, &count), 0);
	window = rig_pattern(4 * count + 4, 1);
	operand = rig_pattern(4 * count + 4, 1);
	result = rig_buffer(4 * count + 4);
	rig_register(b, window, 4 * count + 4, REMOTE, KEY);

	struct fi_ioc operands[] = { { operand, 1 }, { operand + 1, count - 1 } };
	struct fi_ioc results[] = { { result, count - 2 }, { result + count - 2, 2 } };
	struct fi_rma_ioc remote[] = { { 0, 3, KEY }, { 12, count - 3, KEY } };
	struct fi_msg_atomic msg = { operands, NULL,	  2,	   b->addr,	  remote,
				     2,	       FI_UINT32, FI_BXOR, CONTEXT(DONE), 0 };

	post(fi_fetch_atomicmsg(a->ep, &msg, results, NULL, 2, 0));
	await(a, DONE);
	assert_zero(window, 4 * count);
	assert_int_equal(window[count], operand[count]);
	assert_pattern(result, 4 * count, 1);
	assert_true(fi_fetch_atomic(a->ep, operand, count + 1, NULL, result, NULL, b->addr, 0, KEY,
				    FI_UINT32, FI_BXOR, NULL) < 0);
}

static void unknown_types_and_operations_are_refused(void **state)
{
	struct fi_atomic_attr attr;
	uint64_t word = 0;
	size_t count;

	open_pair();
	assert_true(fi_atomicvalid(a->ep, 99, FI_SUM, &count) < 0);
	assert_true(fi_atomicvalid(a->ep, FI_UINT64, 99, &count) < 0);
	assert_true(fi_atomicvalid(a->ep, FI_UINT64, FI_CSWAP, &count) < 0);
	assert_true(fi_atomicvalid(a->ep, FI_UINT64, FI_ATOMIC_READ, &count) < 0);
	assert_true(fi_compare_atomicvalid(a->ep, FI_UINT64, FI_SUM, &count) < 0);
	assert_true(fi_atomic(a->ep, &word, 1, NULL, b->addr, 0, KEY, 99, FI_SUM, NULL) < 0);
	assert_true(fi_atomic(a->ep, &word, 1, NULL, b->addr, 0, KEY, FI_DOUBLE, FI_BOR, NULL) < 0);
	assert_true(fi_atomic(a->ep, &word, 1ull << 61, NULL, b->addr, 0, KEY, FI_UINT64, FI_SUM,
			      NULL) < 0);
	assert_int_equal(fi_query_atomic(a->domain, FI_DOUBLE, FI_SUM, &attr, FI_FETCH_ATOMIC), 0);
	assert_int_equal(attr.size, sizeof(double));
}

static void a_wrong_key_range_or_right_changes_nothing(void **state)
{
	const uint64_t one = 1,
		       attempts[][2] = { { 0, KEY + 1 }, { 8, KEY }, { -8, KEY }, { 0, 1 } };
	uint64_t *memory = rig_pattern(24, 1), result = 0;

	open_pair();
	rig_register(b, memory + 1, 8, REMOTE, KEY);
	rig_register(b, memory + 1, 8, FI_REMOTE_READ, 1);
	rig_register(b, memory + 1, 8, FI_REMOTE_WRITE, 2);
	for (size_t i = 0; i < ARRAY_SIZE(attempts); i++) {
		post(fi_atomic(a->ep, &one, 1, NULL, b->addr, attempts[i][0], attempts[i][1],
			       FI_UINT64, FI_SUM, CONTEXT(DONE)));
		assert_int_not_equal(await_any(a, DONE).err, 0);
	}
	post(fi_fetch_atomic(a->ep, &one, 1, NULL, &result, NULL, b->addr, 0, 2, FI_UINT64, FI_SUM,
			     CONTEXT(DONE)));
	assert_int_not_equal(await_any(a, DONE).err, 0);
	assert_int_equal(result, 0);
	assert_pattern(memory, 24, 1);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(every_operation_works_on_every_type),
		rig_test(atomics_to_one_target_keep_their_order),
		rig_test(the_largest_count_works_through_iovecs),
		rig_test(unknown_types_and_operations_are_refused),
		rig_test(a_wrong_key_range_or_right_changes_nothing),
	};

	return rig_main(argc, argv, tests);
}
