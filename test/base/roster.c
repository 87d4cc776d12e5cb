/* The roster keeps its objects in place, and finds each by its key. */
#include "base/roster.h"

#include "../lib/unit.h"

#define MEMBERS 1000

struct member {
	uint64_t before, key, after;
};

static uint64_t key_of(uint64_t number)
{
	return number % 2 ? number : number << 40;
}

static void members_stay_in_place_while_it_grows(void **state)
{
	struct sluice_roster roster = SLUICE_ROSTER(struct member, key);
	struct member *members[MEMBERS], *member;
	int seen = 0;

	for (int i = 0; i < MEMBERS; i++) {
		assert_null(sluice_roster_find(&roster, key_of(i)));
		member = members[i] = sluice_roster_add(&roster, key_of(i));
		assert_true(member && !member->before && member->key == key_of(i) &&
			    !member->after);
		member->before = member->after = UINT64_MAX;
		for (int earlier = 0; earlier <= i; earlier++)
			assert_ptr_equal(sluice_roster_find(&roster, key_of(earlier)),
					 members[earlier]);
	}
	sluice_roster_for_each(&roster, member)
		assert_ptr_equal(member, members[seen++]);
	assert_int_equal(seen, MEMBERS);
	sluice_roster_free(&roster);
}

static void a_freed_roster_is_empty_and_usable(void **state)
{
	struct sluice_roster roster = SLUICE_ROSTER(struct member, key);

	for (int round = 0; round < 2; round++) {
		assert_null(sluice_roster_find(&roster, 7));
		assert_non_null(sluice_roster_add(&roster, 7));
		assert_non_null(sluice_roster_find(&roster, 7));
		sluice_roster_free(&roster);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(members_stay_in_place_while_it_grows),
		cmocka_unit_test(a_freed_roster_is_empty_and_usable),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
