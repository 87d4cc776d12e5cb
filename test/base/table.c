/* The hash table, against a plain array. */
#include "base/table.h"

#include <stdlib.h>

#include "../lib/unit.h"

static void a_zeroed_table_is_empty(void **state)
{
	struct sluice_table table = { 0 };
	void *item;

	assert_null(sluice_table_find(&table, 0));
	sluice_table_remove(&table, 0);
	sluice_table_for_each(&table, item)
		fail();
	sluice_table_free(&table);
}

/* Few keys keep the table small, so that probes wrap around its end. */
static void churn(unsigned int keys, unsigned int shift)
{
	struct sluice_table table = { 0 };
	bool *present = calloc(keys, sizeof(*present)), *item;
	unsigned int seed = keys, count = 0;

	for (int step = 0; step < 50000; step++) {
		uint64_t key = rand_r(&seed) % keys, other = rand_r(&seed) % keys;

		if (present[key])
			sluice_table_remove(&table, key << shift);
		else
			assert_int_equal(sluice_table_insert(&table, key << shift, &present[key]),
					 0);
		present[key] = !present[key];
		count += present[key] ? 1 : -1;
		assert_int_equal(table.count, count);
		assert_ptr_equal(sluice_table_find(&table, other << shift),
				 present[other] ? &present[other] : NULL);
	}
	sluice_table_for_each(&table, item) {
		assert_true(*item);
		*item = false;
		count--;
	}
	assert_int_equal(count, 0);
	sluice_table_free(&table);
	free(present);
}

static void inserts_and_removals_agree_with_an_array(void **state)
{
	for (unsigned int shift = 0; shift <= 48; shift += 12) {
		churn(6, shift);
		churn(24, shift);
		churn(3000, shift);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_zeroed_table_is_empty),
		cmocka_unit_test(inserts_and_removals_agree_with_an_array),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
