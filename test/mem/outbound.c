/* Outbound buffers are filled exactly, and in the way that has been timed as quicker. */
#include "mem/outbound.h"

#include <string.h>

#include "../lib/unit.h"

#define LEN 60000
#define WINDOWS(count) ((count)*SLUICE_OUTBOUND_WINDOW)

/* Fills buffers on a machine with these speeds, and returns the percentage that bypassed. */
static int percent_bypassing(struct sluice_outbound *outbound, int buffers, uint64_t ordinary_ps,
			     uint64_t bypassing_ps)
{
	int bypassed = 0;

	for (int i = 0; i < buffers; i++) {
		bypassed += outbound->bypassing;
		sluice_outbound_filled(outbound, LEN,
				       LEN * (outbound->bypassing ? bypassing_ps : ordinary_ps) /
					       1000);
	}
	return 100 * bypassed / buffers;
}

static void the_quicker_way_wins_and_a_change_is_noticed(void **state)
{
	struct sluice_outbound outbound = { 0 };

	assert_in_range(percent_bypassing(&outbound, WINDOWS(200), 60, 50), 1, 4);
	assert_in_range(percent_bypassing(&outbound, WINDOWS(200), 400, 100), 95, 99);
	percent_bypassing(&outbound, WINDOWS(40), 50, 60);
	assert_in_range(percent_bypassing(&outbound, WINDOWS(200), 50, 60), 1, 4);
}

static void one_lost_time_slice_changes_nothing(void **state)
{
	struct sluice_outbound outbound = { 0 };

	percent_bypassing(&outbound, WINDOWS(4) - 1, 55, 60);
	sluice_outbound_filled(&outbound, LEN, 10000000);
	assert_int_equal(percent_bypassing(&outbound, WINDOWS(4), 55, 60), 0);
}

static void a_bypassing_copy_is_exact_at_any_alignment(void **state)
{
	static _Alignas(64) unsigned char from[512], to[sizeof(from)], wanted[sizeof(from)];

	for (size_t i = 0; i < sizeof(from); i++)
		from[i] = 1 + i % 251;
	for (size_t len = 0; len < 300; len++) {
		for (size_t at = 64; at < 128; at++) {
			memset(to, 0, sizeof(to));
			memset(wanted, 0, sizeof(wanted));
			memcpy(wanted + at, from + len % 64, len);
			sluice_copy_bypassing(to + at, from + len % 64, len);
			assert_memory_equal(to, wanted, sizeof(to));
		}
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_quicker_way_wins_and_a_change_is_noticed),
		cmocka_unit_test(one_lost_time_slice_changes_nothing),
		cmocka_unit_test(a_bypassing_copy_is_exact_at_any_alignment),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
