/* Intrusive lists. */
#include "base/list.h"

#include "../lib/unit.h"

struct letter {
	char value;
	struct sluice_list link;
};

static const char *spell(struct sluice_list *list)
{
	static char text[8];
	struct letter *letter;
	int len = 0;

	sluice_list_for_each(list, letter, link)
		text[len++] = letter->value;
	text[len] = '\0';
	return text;
}

static void items_keep_their_order(void **state)
{
	struct letter a = { .value = 'a' }, b = { .value = 'b' }, c = { .value = 'c' };
	struct sluice_list list;

	sluice_list_init(&list);
	assert_true(sluice_list_empty(&list));
	sluice_list_append(&list, &b.link);
	sluice_list_prepend(&list, &a.link);
	sluice_list_append(&list, &c.link);
	assert_string_equal(spell(&list), "abc");
	assert_ptr_equal(sluice_list_first(&list, struct letter, link), &a);

	sluice_list_detach(&b.link);
	sluice_list_detach(&b.link);
	assert_true(sluice_list_empty(&b.link));
	assert_string_equal(spell(&list), "ac");
}

static void a_safe_walk_may_move_its_item(void **state)
{
	struct letter letters[5], *letter;
	struct sluice_list list, odd;

	sluice_list_init(&list);
	sluice_list_init(&odd);
	for (int i = 0; i < 5; i++) {
		letters[i].value = (char)('a' + i);
		sluice_list_append(&list, &letters[i].link);
	}
	sluice_list_for_each_safe(&list, letter, link) {
		if (letter->value % 2) {
			sluice_list_remove(&letter->link);
			sluice_list_append(&odd, &letter->link);
		}
	}
	assert_string_equal(spell(&list), "bd");
	assert_string_equal(spell(&odd), "ace");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(items_keep_their_order),
		cmocka_unit_test(a_safe_walk_may_move_its_item),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
