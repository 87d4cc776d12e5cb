/* The set of spans, against a plain search. */
#include "mem/span.h"

#include <stdlib.h>

#include "../lib/unit.h"

#define SPANS 200

static struct sluice_span random_span(unsigned int *seed)
{
	uintptr_t start = rand_r(seed) % 2000;
	uintptr_t longest = rand_r(seed) % 20 ? 30 : 1000;

	return (struct sluice_span){ start, start + 1 + rand_r(seed) % longest };
}

static void finds_exactly_the_overlapping_members(void **state)
{
	struct sluice_span spans[SPANS] = { 0 }, *member;
	struct sluice_span_set set = { 0 };
	unsigned int seed = 1;

	for (int step = 0; step < 20000; step++) {
		struct sluice_span *fresh = &spans[rand_r(&seed) % SPANS];
		struct sluice_span query = random_span(&seed);
		int expected = 0;

		if (!fresh->end) {
			*fresh = random_span(&seed);
			assert_true(sluice_span_set_add(&set, fresh));
		}
		for (int i = 0; i < SPANS; i++)
			expected += sluice_span_overlap(spans[i], query) > 0;
		sluice_span_set_for_each(&set, query, member) {
			assert_true(sluice_span_overlap(*member, query));
			expected--;
			if (rand_r(&seed) % 4 == 0) {
				sluice_span_set_remove(&set, member);
				*member = (struct sluice_span){ 0 };
			}
		}
		assert_int_equal(expected, 0);
	}
	sluice_span_set_free(&set);
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(
		finds_exactly_the_overlapping_members) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
