/* The peer table keeps its objects in place, and finds each by its key. */
#include "base/peer_table.h"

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
	struct sluice_peer_table peer_table = SLUICE_PEER_TABLE(struct member, key);
	struct member *members[MEMBERS], *member;
	int seen = 0;

	for (int i = 0; i < MEMBERS; i++) {
		assert_null(sluice_peer_table_find(&peer_table, key_of(i)));
		member = members[i] = sluice_peer_table_add(&peer_table, key_of(i));
		assert_true(member && !member->before && member->key == key_of(i) &&
			    !member->after);
		member->before = member->after = UINT64_MAX;
		for (int earlier = 0; earlier <= i; earlier++)
			assert_ptr_equal(sluice_peer_table_find(&peer_table, key_of(earlier)),
					 members[earlier]);
	}
	sluice_peer_table_for_each(&peer_table, member)
		assert_ptr_equal(member, members[seen++]);
	assert_int_equal(seen, MEMBERS);
	sluice_peer_table_free(&peer_table);
}

static void a_freed_peer_table_is_empty_and_usable(void **state)
{
	struct sluice_peer_table peer_table = SLUICE_PEER_TABLE(struct member, key);

	for (int round = 0; round < 2; round++) {
		assert_null(sluice_peer_table_find(&peer_table, 7));
		assert_non_null(sluice_peer_table_add(&peer_table, 7));
		assert_non_null(sluice_peer_table_find(&peer_table, 7));
		sluice_peer_table_free(&peer_table);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(members_stay_in_place_while_it_grows),
		cmocka_unit_test(a_freed_peer_table_is_empty_and_usable),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
